//! Encoding and decoding of frames, headers and bodies, for the server, the client and loadgen.
//! This module uses no I/O, clock or thread.

mod codec;
pub(crate) mod field;
#[cfg(test)]
pub(crate) mod test_config;

mod frame;
pub mod protobuf;
pub mod writable;

mod request;
mod response;
mod target;

mod context;
pub mod sasl;

pub use crate::buffer::DecodeError;
pub use codec::{Decode, Encode, EncodeError, Raw};
pub use context::{ConnectionContext, UserInformation};
pub use field::{FieldValue, iterate_fields};
pub use frame::{AuthProtocol, IPC_VERSION, call_id, encode_preamble};
pub use frame::{FrameStatus, LENGTH_BYTES, MAX_FRAME_BYTES, PREAMBLE_BYTES};
pub use request::RequestHeader;
pub use response::{ResponseError, ResponseHeader};
pub use target::encode_target;
pub use target::{decode_target, is_delimited_message, split_target};
