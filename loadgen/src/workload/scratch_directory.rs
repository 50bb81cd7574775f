//! Creates and deletes the directory of the write preset.

use anyhow::{Context, Error, Result, ensure};
use ringcall::Client;
use ringcall::hadoop::hdfs::{
    ClientProtocolProxy, DeleteRequest, FsPermission, GetFileInfoRequest, MkdirsRequest,
};
use ringcall::logging::write_stderr;

use super::write_preset::WritePreset;
use crate::table::escape_control;

const PARENT_MODE: u32 = 0o755;

/// Dropping it deletes the directory too, and reports a failure on stderr.
pub struct ScratchDirectory {
    namenode: ClientProtocolProxy,
    /// `None` while it does not exist.
    path: Option<String>,
    /// The missing ancestors that were created for it, outermost first.
    created_parents: Vec<String>,
}

impl ScratchDirectory {
    pub fn create(client: &Client, preset: &WritePreset) -> Result<Self> {
        let namenode = ClientProtocolProxy::new(client);
        let mut directory = Self { namenode, path: None, created_parents: Vec::new() };
        let path = &preset.directory;
        directory.create_all(preset).with_context(|| format!("cannot create {path}"))?;
        write_stderr(format_args!("loadgen: working in {}", escape_control(path)));
        Ok(directory)
    }

    pub fn delete(mut self) -> Result<()> {
        self.delete_all()
    }

    fn create_all(&mut self, preset: &WritePreset) -> Result<()> {
        let mut missing_parents = Vec::new();
        let mut parent = preset.parent.as_str();
        while let Some((grandparent, _)) = parent.rsplit_once('/') {
            let status = self.namenode.get_file_info(&GetFileInfoRequest { src: parent.into() });
            if status.wait().map_err(Error::msg)?.fs.is_some() {
                break;
            }
            missing_parents.push(parent);
            parent = grandparent;
        }
        for parent in missing_parents.into_iter().rev() {
            self.make_directory(parent, PARENT_MODE)?;
            self.created_parents.push(parent.into());
        }
        self.make_directory(&preset.directory, preset.mode)?;
        self.path = Some(preset.directory.clone());
        for shard in 0..preset.shard_count {
            self.make_directory(&format!("{}/{shard}", preset.directory), preset.mode)?;
        }
        Ok(())
    }

    /// It creates a parent that a concurrent run has just deleted.
    fn make_directory(&self, path: &str, mode: u32) -> Result<()> {
        let request = MkdirsRequest {
            src: path.into(),
            masked: FsPermission { perm: mode },
            create_parent: true,
            unmasked: None,
        };
        let response = self.namenode.mkdirs(&request).wait().map_err(Error::msg)?;
        ensure!(response.result, "mkdirs of {path} returned false");
        Ok(())
    }

    fn delete_all(&mut self) -> Result<()> {
        let mut parents = std::mem::take(&mut self.created_parents);
        let delete =
            |src, recursive| self.namenode.delete(&DeleteRequest { src, recursive }).wait();
        if let Some(path) = self.path.take() {
            delete(path.clone(), true).map_err(Error::msg).with_context(|| {
                format!("cannot delete {path}, which is left for `hdfs dfs -rm -r -skipTrash`")
            })?;
        }
        // This fails for a parent that something else has started to use.
        while parents.pop().is_some_and(|parent| delete(parent, false).is_ok()) {}
        Ok(())
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        if let Err(error) = self.delete_all() {
            write_stderr(format_args!("loadgen: {}", escape_control(&format!("{error:#}"))));
        }
    }
}
