//! The directories in which `.proto` files and their imports are searched.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use crate::error::Error;

/// Directories in search order, each with the prefix that the import names of its files have.
#[derive(Clone, Debug, Default)]
pub(crate) struct SearchPath(Vec<(PathBuf, PathBuf)>);

impl SearchPath {
    /// Adds `include` in any form of protoc's `-I`: `DIR`, `DIR:DIR` or `PREFIX=DIR`.
    pub(crate) fn add_include(&mut self, include: &Path) -> Result<(), Error> {
        if include.exists() {
            return self.add_directory("", include);
        }
        for entry in env::split_paths(include).filter(|entry| !entry.as_os_str().is_empty()) {
            match entry.to_str().and_then(|text| text.split_once('=')) {
                Some((prefix, directory)) if !entry.exists() => {
                    self.add_directory(prefix, Path::new(directory))?;
                }
                _ => self.add_directory("", &entry)?,
            }
        }
        Ok(())
    }

    pub(crate) fn add_directory(&mut self, prefix: &str, directory: &Path) -> Result<(), Error> {
        self.0.push((prefix.into(), to_absolute_path(directory)?));
        Ok(())
    }

    /// Returns the first file with the import name `name`.
    pub(crate) fn find_file(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let mut candidates = self.0.iter().filter_map(|(prefix, directory)| {
            Some(directory.join(name.as_ref().strip_prefix(prefix).ok()?))
        });
        candidates.find(|path| path.is_file())
    }

    /// Returns the name under which other files import `file`, which is an absolute path.
    pub(crate) fn get_import_name(&self, file: &Path) -> Result<String, Error> {
        let mut names = self.0.iter().filter_map(|(prefix, directory)| {
            Some(prefix.join(file.strip_prefix(directory).ok()?).to_string_lossy().into_owned())
        });
        let name = names.find(|name| !name.contains("../")).unwrap_or_default();
        match self.find_file(&name) {
            Some(found) if is_same_file(&found, file) => Ok(name),
            Some(found) => Err(Error::new(format!(
                "{} is shadowed by {}: include a directory that contains both",
                file.display(),
                found.display()
            ))),
            None => Err(Error::new(format!("{} is not a .proto file", file.display()))),
        }
    }
}

/// Symbolic links are not resolved, so that imports are searched beside the given path.
pub(crate) fn to_absolute_path(path: &Path) -> Result<PathBuf, Error> {
    fs::metadata(path).and_then(|_| path::absolute(path)).map_err(|error| Error::read(path, &error))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().ok() == b.canonicalize().ok()
}
