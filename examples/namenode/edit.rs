//! The journal's record. Stored journals depend on its field numbers.

use ringcall::hadoop::hdfs::{DeleteRequest, MkdirsRequest, Rename2Request, RenameRequest};
use ringcall::{Bytes, prost};

/// A change, and the call that requested it.
#[derive(prost::Message)]
#[prost(prost_path = "ringcall::prost")]
pub struct Edit {
    #[prost(string, required, tag = "1")]
    pub user: String,
    #[prost(string, required, tag = "2")]
    pub method: String,
    #[prost(bytes = "bytes", required, tag = "3")]
    pub client_id: Bytes,
    #[prost(int32, required, tag = "4")]
    pub call_id: i32,
    #[prost(oneof = "Change", tags = "5, 6, 7, 8")]
    pub change: Option<Change>,
    /// Milliseconds since the epoch. Records of release 0.1.0 have none, which counts as 0.
    #[prost(uint64, optional, tag = "9")]
    pub time_ms: Option<u64>,
}

#[derive(prost::Oneof)]
#[prost(prost_path = "ringcall::prost")]
pub enum Change {
    #[prost(message, tag = "5")]
    Mkdirs(MkdirsRequest),
    #[prost(message, tag = "6")]
    Rename(RenameRequest),
    #[prost(message, tag = "7")]
    Rename2(Rename2Request),
    #[prost(message, tag = "8")]
    Delete(DeleteRequest),
}
