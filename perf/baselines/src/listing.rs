//! The directory listing that ringcall, tarpc and tonic serve. `MockNameNode.java` has the same.

use std::sync::LazyLock;

use crate::hdfs::{DirectoryListing, FsPermission, HdfsFileStatus, hdfs_file_status};

/// The default of `dfs.ls.limit`.
const MAX_ENTRIES: usize = 1000;

static ENTRIES: LazyLock<Vec<HdfsFileStatus>> = LazyLock::new(|| {
    let create_entry = |index| HdfsFileStatus {
        path: format!("part-{index:05}.parquet").into(),
        ..create_file_status(index)
    };
    (0..MAX_ENTRIES as u64).map(create_entry).collect()
});

/// Returns the listing of `path`, whose last component is its number of entries.
pub fn create_listing(path: &str) -> Option<DirectoryListing> {
    let entries = ENTRIES.get(..path.rsplit_once('/')?.1.parse().ok()?)?;
    Some(DirectoryListing { partial_listing: entries.to_vec(), remaining_entries: 0 })
}

/// Returns the status of a file, with the fields that a NameNode sets.
pub fn create_file_status(index: u64) -> HdfsFileStatus {
    HdfsFileStatus {
        file_type: hdfs_file_status::FileType::IsFile.into(),
        length: 128 << 20,
        permission: FsPermission { perm: 0o644 },
        owner: "alice".into(),
        group: "supergroup".into(),
        modification_time: 1_700_000_000_000 + index,
        access_time: 1_700_000_000_000 + index,
        block_replication: Some(3),
        blocksize: Some(128 << 20),
        file_id: Some(16_386 + index),
        children_num: Some(0),
        storage_policy: Some(0),
        flags: Some(0),
        ..HdfsFileStatus::default()
    }
}

/// Returns the path of a directory with `entry_count` entries.
pub fn format_directory_path(entry_count: usize) -> String {
    format!("/warehouse/events/{entry_count}")
}
