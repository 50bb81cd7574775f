//! What the server sends to a client before it closes the connection.

use bytes::BufMut;

use crate::buffer::Output;
use crate::exception::{ErrorCode, RemoteException, class};
use crate::security::sasl_exception;
use crate::wire::{IPC_VERSION, ResponseHeader, call_id};

/// The last bytes that the server sends on a connection.
#[derive(Debug)]
pub struct FinalResponse {
    /// The encoded response.
    pub bytes: Output,
    /// For the log. It may contain the client's text.
    pub reason: String,
}

impl FinalResponse {
    /// A FATAL response. `ids` are the call ID and retry count of the frame that caused it.
    pub fn fatal(ids: Option<(i32, i32)>, exception: &RemoteException) -> Self {
        let (call_id, retry_count) = ids.unwrap_or((call_id::NONE, -1));
        let exception = exception.clone().into_fatal();
        let failure = Some((&exception).into());
        let mut bytes = Output::new();
        ResponseHeader { retry_count, failure, ..ResponseHeader::for_control_frame(call_id) }
            .encode(0, &mut bytes);
        Self { bytes, reason: exception.message().to_owned() }
    }

    /// For a frame that the security layer has rejected.
    pub fn for_layer_violation(reason: &str) -> Self {
        let exception = sasl_exception(reason).with_code(ErrorCode::FatalUnauthorized);
        Self::fatal(Some((call_id::SASL, -1)), &exception)
    }

    /// For a client of another protocol or IPC version, in a format that the client can read.
    pub(super) fn for_unsupported_preamble(magic: [u8; 4], version: u8) -> Self {
        let reason = match &magic {
            b"hrpc" => {
                format!("the client speaks version {version} of Hadoop IPC, not {IPC_VERSION}")
            }
            _ => format!("the client sent \"{}\", which is not Hadoop IPC", magic.escape_ascii()),
        };
        let mut bytes = Output::new();
        match (&magic, version) {
            (b"GET ", _) => {
                bytes.put_slice(b"HTTP/1.1 404 Not Found\r\nContent-type: text/plain\r\n\r\n");
                bytes.put_slice(b"This port speaks Hadoop IPC, not HTTP.\r\n");
                return Self { bytes, reason };
            }
            // Call ID 0, and the flag for a failure.
            (b"hrpc", 2) => bytes.put_slice(&[0, 0, 0, 0, 1]),
            // Call ID -1, and the status FATAL.
            (b"hrpc", 3..IPC_VERSION) => bytes.put_slice(&[0xff; 8]),
            _ => {
                let exception = RemoteException::new(class::VERSION_MISMATCH, reason);
                return Self::fatal(None, &exception.with_code(ErrorCode::FatalVersionMismatch));
            }
        }
        for text in [class::VERSION_MISMATCH, &reason] {
            bytes.put_u32(text.len() as u32);
            bytes.put_slice(text.as_bytes());
        }
        Self { bytes, reason }
    }
}
