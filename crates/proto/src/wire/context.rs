//! The connection context: the frame that identifies a client before its first call.

use bytes::BufMut;
use prost::Message;

use super::frame::call_id;
use super::request::RequestHeader;
use crate::buffer::DecodeError;
use crate::buffer::Output;

/// Hadoop's `IpcConnectionContextProto`.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct ConnectionContext {
    /// The caller's identity.
    #[prost(message, optional, tag = "2")]
    pub user: Option<UserInformation>,
    /// The name of the protocol that the client will call.
    #[prost(string, optional, tag = "3")]
    pub protocol: Option<String>,
}

/// Hadoop's `UserInformationProto`.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct UserInformation {
    /// The user on whose behalf calls run.
    #[prost(string, optional, tag = "1")]
    pub effective_user: Option<String>,
    /// The authenticated user that impersonates `effective_user`, if any.
    #[prost(string, optional, tag = "2")]
    pub real_user: Option<String>,
}

impl ConnectionContext {
    /// Decodes `body`, the bytes after the request header.
    pub fn from_body(body: &[u8]) -> Result<Self, DecodeError> {
        Self::decode_length_delimited(body).map_err(DecodeError::malformed)
    }

    /// Appends a complete frame to `out`.
    pub fn put_frame(&self, client_id: &[u8], out: &mut Output) {
        let body = self.encode_length_delimited_to_vec();
        RequestHeader::for_control_frame(call_id::CONTEXT, client_id).encode(body.len(), out);
        out.put_slice(&body);
    }
}
