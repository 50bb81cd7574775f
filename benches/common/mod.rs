//! Setup and data that the benchmarks share.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::time::Duration;

use criterion::Criterion;
use ringcall::hadoop::hdfs::{
    DirectoryListing, FsPermission, GetListingResponse, HdfsFileStatus, hdfs_file_status,
};

/// Measures each case for `measurement_time`, unless the command line overrides it.
pub fn create_criterion(measurement_time: Duration) -> Criterion {
    let criterion = Criterion::default().sample_size(20).nresamples(10_000);
    criterion
        .warm_up_time(measurement_time / 4)
        .measurement_time(measurement_time)
        .configure_from_args()
}

/// The listing of a directory with `entry_count` output files of a job.
pub fn create_listing(entry_count: u64) -> GetListingResponse {
    let entries = (0..entry_count).map(|index| HdfsFileStatus {
        file_type: hdfs_file_status::FileType::IsFile.into(),
        path: format!("part-{index:05}.parquet").into(),
        length: 128 << 20,
        permission: FsPermission { perm: 0o644 },
        owner: "alice".into(),
        group: "supergroup".into(),
        modification_time: 1_700_000_000_000 + index,
        access_time: 1_700_000_000_000 + index,
        file_id: Some(16_386 + index),
        children_num: Some(0),
        ..HdfsFileStatus::default()
    });
    GetListingResponse {
        dir_list: Some(DirectoryListing {
            partial_listing: entries.collect(),
            remaining_entries: 0,
        }),
    }
}
