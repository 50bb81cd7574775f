//! The NameNode's tree of directories. It checks no permissions.
//!
//! A change is first planned, which may fail and modifies nothing, and then applied, which cannot
//! fail. The journal is written in between, so it holds only changes that took effect.

use std::collections::{BTreeMap, HashMap};

use ringcall::{Bytes, RemoteException, class};

const NOT_EMPTY: &str = "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException";
const INVALID_PATH: &str = "org.apache.hadoop.fs.InvalidPathException";
/// HDFS's own limit, in characters.
const MAX_PATH_LENGTH: usize = 8000;
const ROOT: u64 = 1;

pub struct Directory {
    pub id: u64,
    pub owner: String,
    pub permission: u32,
    pub modified_ms: u64,
    /// Ids by name.
    pub children: BTreeMap<Bytes, u64>,
}

/// A name in the directory with the id `parent`.
pub struct Entry {
    parent: u64,
    name: Bytes,
}

/// A validated change. It is valid until the namespace is next modified.
pub enum Mutation {
    /// Creates a chain of nested directories below `parent`.
    Create {
        parent: u64,
        names: Vec<Bytes>,
        owner: String,
        permission: u32,
    },
    /// Replaces whatever `target` refers to.
    Move {
        source: Entry,
        target: Entry,
    },
    Delete(Entry),
}

impl Directory {
    fn new(id: u64, owner: &str, permission: u32, modified_ms: u64) -> Self {
        Self { id, owner: owner.into(), permission, modified_ms, children: BTreeMap::new() }
    }

    fn find_child(&self, name: &str) -> Option<u64> {
        self.children.get(name.as_bytes()).copied()
    }
}

/// Directories refer to each other by id, so that no operation recurses however deep the tree is.
pub struct Namespace {
    directories: HashMap<u64, Directory>,
    last_id: u64,
}

impl Namespace {
    pub fn new() -> Self {
        let root = Directory::new(ROOT, "hdfs", 0o755, 0);
        Self { directories: HashMap::from([(ROOT, root)]), last_id: ROOT }
    }

    pub fn get_directory(&self, id: u64) -> &Directory {
        &self.directories[&id]
    }

    pub fn find(&self, path: &str) -> Result<Option<&Directory>, RemoteException> {
        Ok(self.resolve(&split_path(path)?))
    }

    /// The ids of a directory and all its descendants.
    pub fn collect_subtree(&self, id: u64) -> Vec<u64> {
        let mut ids = vec![id];
        let mut next = 0;
        while let Some(&id) = ids.get(next) {
            ids.extend(self.get_directory(id).children.values());
            next += 1;
        }
        ids
    }

    /// `None` if `path` exists.
    pub fn plan_mkdirs(
        &self,
        path: &str,
        owner: &str,
        permission: u32,
        create_parents: bool,
    ) -> Result<Option<Mutation>, RemoteException> {
        let names = split_path(path)?;
        if !create_parents && !names.is_empty() {
            self.locate_entry(&names, path)?;
        }
        let mut parent = ROOT;
        for (index, name) in names.iter().enumerate() {
            let Some(child) = self.get_directory(parent).find_child(name) else {
                let names = names[index..].iter().map(|name| copy_name(name)).collect();
                return Ok(Some(Mutation::Create {
                    parent,
                    names,
                    owner: owner.into(),
                    permission,
                }));
            };
            parent = child;
        }
        Ok(None)
    }

    /// Plans to move `from` to exactly `to`. `overwrite` lets it replace an empty directory.
    pub fn plan_rename(
        &self,
        from: &str,
        to: &str,
        overwrite: bool,
    ) -> Result<Mutation, RemoteException> {
        let source_names = split_path(from)?;
        let target_names = split_path(to)?;
        self.resolve(&source_names).ok_or_else(|| build_not_found(from))?;
        let exists = || RemoteException::new(class::FILE_ALREADY_EXISTS, format!("{to} exists"));
        if source_names == target_names {
            return Err(exists());
        }
        if target_names.starts_with(&source_names) {
            return Err(RemoteException::io(format!("cannot move {from} into itself")));
        }
        let source = self.locate_entry(&source_names, from)?;
        let target = self.locate_entry(&target_names, to)?;
        if self.resolve(&target_names).is_some() {
            if !overwrite {
                return Err(exists());
            }
            self.plan_delete(to, false)?;
        }
        Ok(Mutation::Move { source, target })
    }

    /// `None` if `path` does not exist or is the root.
    pub fn plan_delete(
        &self,
        path: &str,
        recursive: bool,
    ) -> Result<Option<Mutation>, RemoteException> {
        let names = split_path(path)?;
        let Some(directory) = self.resolve(&names).filter(|directory| directory.id != ROOT) else {
            return Ok(None);
        };
        if !recursive && !directory.children.is_empty() {
            return Err(RemoteException::new(NOT_EMPTY, format!("{path} is not empty")));
        }
        Ok(Some(Mutation::Delete(self.locate_entry(&names, path)?)))
    }

    /// `time_ms` becomes the modification time of each directory that is created or changed.
    pub fn apply(&mut self, mutation: Mutation, time_ms: u64) {
        match mutation {
            Mutation::Create { mut parent, names, owner, permission } => {
                for name in names {
                    self.last_id += 1;
                    let id = self.last_id;
                    self.directories.insert(id, Directory::new(id, &owner, permission, time_ms));
                    self.modify_children(parent, time_ms).insert(name, id);
                    parent = id;
                }
            }
            Mutation::Move { source, target } => {
                let moved = self.unlink(&source, time_ms);
                let children = self.modify_children(target.parent, time_ms);
                if let Some(replaced) = children.insert(target.name, moved) {
                    self.directories.remove(&replaced);
                }
            }
            Mutation::Delete(entry) => {
                let deleted = self.unlink(&entry, time_ms);
                for id in self.collect_subtree(deleted) {
                    self.directories.remove(&id);
                }
            }
        }
    }

    fn resolve(&self, names: &[&str]) -> Option<&Directory> {
        let root = self.get_directory(ROOT);
        names
            .iter()
            .try_fold(root, |parent, name| parent.find_child(name).map(|id| self.get_directory(id)))
    }

    /// The entry that `path`, split into `names`, has or would have. Its parent must exist.
    fn locate_entry(&self, names: &[&str], path: &str) -> Result<Entry, RemoteException> {
        let entry = names.split_last().and_then(|(name, ancestors)| {
            Some(Entry { parent: self.resolve(ancestors)?.id, name: copy_name(name) })
        });
        entry.ok_or_else(|| build_not_found(&format!("the parent of {path}")))
    }

    /// Removes `entry`, and returns the id that it referred to.
    fn unlink(&mut self, entry: &Entry, time_ms: u64) -> u64 {
        self.modify_children(entry.parent, time_ms).remove(&entry.name).expect("the plan found it")
    }

    fn modify_children(&mut self, id: u64, time_ms: u64) -> &mut BTreeMap<Bytes, u64> {
        let directory = self.directories.get_mut(&id).expect("the plan found it");
        directory.modified_ms = time_ms;
        &mut directory.children
    }
}

pub fn build_not_found(subject: &str) -> RemoteException {
    RemoteException::file_not_found(format!("{subject} does not exist"))
}

fn split_path(path: &str) -> Result<Vec<&str>, RemoteException> {
    let invalid = |reason| Err(RemoteException::new(INVALID_PATH, reason));
    if path.chars().nth(MAX_PATH_LENGTH).is_some() {
        return invalid(format!("a path has at most {MAX_PATH_LENGTH} characters"));
    }
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    if !path.starts_with('/') || names.iter().any(|name| [".", ".."].contains(name)) {
        return invalid(format!("{path} is not an absolute path without . and .."));
    }
    Ok(names)
}

fn copy_name(name: &str) -> Bytes {
    Bytes::copy_from_slice(name.as_bytes())
}
