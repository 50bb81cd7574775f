//! A NameNode without a namespace: each method builds a typical response, as `MockNameNode.java`
//! does.

use anyhow::Result;
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall::hadoop::hdfs::*;
use ringcall::{Configuration, Engine, Method, Protocol, Server, logging};

use super::listing::{create_file_status, create_listing};

pub fn serve(conf: &Configuration, has_retry_cache: bool) -> Result<()> {
    let create = Method::queued("create", |_, _: CreateRequest| {
        Ok(CreateResponse { fs: Some(create_file_status(0)) })
    });
    let protocol = Protocol::new(Engine::Protobuf, CLIENT_PROTOCOL, 1)
        .method(if has_retry_cache { create.at_most_once() } else { create })
        .method(Method::queued("getFileInfo", |_, _: GetFileInfoRequest| {
            Ok(GetFileInfoResponse { fs: Some(create_file_status(0)) })
        }))
        .method(Method::queued("getBlockLocations", |_, _: GetBlockLocationsRequest| {
            Ok(GetBlockLocationsResponse { locations: Some(create_located_blocks()) })
        }))
        .method(Method::queued("getListing", |_, request: GetListingRequest| {
            Ok(GetListingResponse { dir_list: create_listing(&request.src) })
        }));
    let server = Server::builder().configuration(conf).protocol(protocol).start("127.0.0.1:0")?;
    logging::write_stdout(format_args!("listening on {}", server.local_addr()));
    Ok(server.wait()?)
}

/// Returns the locations of a file with one block and three replicas.
fn create_located_blocks() -> LocatedBlocks {
    LocatedBlocks {
        file_length: 128 << 20,
        blocks: vec![create_block()],
        last_block: Some(create_block()),
        is_last_block_complete: true,
        ..LocatedBlocks::default()
    }
}

fn create_block() -> LocatedBlock {
    LocatedBlock {
        b: ExtendedBlock {
            pool_id: "BP-1234567890-10.0.0.1-1700000000000".into(),
            block_id: 1_073_741_825,
            generation_stamp: 1001,
            num_bytes: Some(128 << 20),
        },
        locs: (0..3).map(create_datanode).collect(),
        is_cached: vec![false; 3],
        storage_types: vec![StorageType::Disk.into(); 3],
        storage_i_ds: vec!["DS-0b1f6c2e-7a54-4d0c-9a3e-5f2d8c7b6a41".into(); 3],
        ..LocatedBlock::default()
    }
}

fn create_datanode(index: u32) -> DatanodeInfo {
    DatanodeInfo {
        id: DatanodeId {
            ip_addr: "10.0.0.17".into(),
            host_name: "datanode17.example.org".into(),
            datanode_uuid: "6f1c9e0a-3b7d-4e52-8c14-2a9d5e7f0b63".into(),
            xfer_port: 9866 + index,
            info_port: 9864,
            ipc_port: 9867,
            info_secure_port: Some(0),
        },
        capacity: Some(48 << 40),
        dfs_used: Some(30 << 40),
        remaining: Some(18 << 40),
        last_update: Some(1_700_000_000_000),
        xceiver_count: Some(12),
        location: Some("/rack1".into()),
        ..DatanodeInfo::default()
    }
}
