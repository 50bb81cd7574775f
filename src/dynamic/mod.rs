//! Calls that are described at run time, as `ringcall call` and loadgen make them.
//!
//! [`ProtoProtocol::resolve`] finds a protocol's methods. A [`ProtoMethod`] converts text to
//! [`Raw`](crate::Raw) request bodies, and response bodies to text.

mod error;
mod hdfs_fields;
mod terminal;
mod well_known;

mod printer;
mod required;

mod request;

mod method;

mod protos;

mod protocol;

pub use error::Error;
pub use method::ProtoMethod;
pub use prost_reflect;
pub use protocol::{ProtoFiles, ProtoProtocol};
pub use protos::Protos;
pub use terminal::escape_for_terminal;
