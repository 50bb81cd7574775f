//! The preamble that opens a connection, and the frames that follow it.

use bytes::Buf;

use super::field::put_varint;
use crate::buffer::{Input, Output};

/// The version of Hadoop IPC.
pub const IPC_VERSION: u8 = 9;
/// The size of the preamble.
pub const PREAMBLE_BYTES: usize = 7;
/// The size of each frame's length prefix.
pub const LENGTH_BYTES: usize = 4;
/// Hadoop's default limit on a frame, in either direction.
pub const MAX_FRAME_BYTES: usize = 128 << 20;

/// The call IDs of control frames.
pub mod call_id {
    /// A fatal response to a frame whose call ID could not be decoded.
    pub const NONE: i32 = -1;
    /// The connection context.
    pub const CONTEXT: i32 = -3;
    /// A ping, which has no response.
    pub const PING: i32 = -4;
    /// A SASL message.
    pub const SASL: i32 = -33;
}

/// The preamble's last byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AuthProtocol {
    /// The connection context comes first.
    None = 0,
    /// A SASL exchange comes first.
    Sasl = 0xdf,
}

/// Returns the first bytes that a client sends on a connection.
pub const fn encode_preamble(auth: AuthProtocol) -> [u8; PREAMBLE_BYTES] {
    [b'h', b'r', b'p', b'c', IPC_VERSION, 0, auth as u8]
}

/// The result of parsing a frame at the start of a stream's bytes.
#[derive(Debug)]
pub enum FrameStatus<'a> {
    /// A complete frame, without its length prefix.
    Complete(Input<'a>),
    /// The input is incomplete. Parsing can continue once it has this many bytes in total.
    Incomplete(usize),
    /// The length prefix, which is negative or exceeds the limit.
    InvalidLength(i32),
}

impl<'a> Input<'a> {
    /// Consumes the next frame if it is complete and at most `limit` bytes long.
    #[doc(hidden)]
    #[inline]
    pub fn next_frame(&mut self, limit: usize) -> FrameStatus<'a> {
        let Some((length, rest)) = self.rest().split_first_chunk() else {
            return FrameStatus::Incomplete(LENGTH_BYTES);
        };
        let length = i32::from_be_bytes(*length);
        match usize::try_from(length) {
            Ok(len) if len <= limit && len <= rest.len() => {
                self.advance(LENGTH_BYTES + len);
                FrameStatus::Complete(self.part(&rest[..len]))
            }
            Ok(len) if len <= limit => FrameStatus::Incomplete(LENGTH_BYTES + len),
            _ => FrameStatus::InvalidLength(length),
        }
    }
}

/// Writes a frame's length and its delimited header. The caller appends `body_len` more bytes.
#[inline(always)]
pub(super) fn put_frame_start(
    out: &mut Output,
    body_len: usize,
    header: impl FnOnce(&mut Vec<u8>),
) {
    let out = out.tail();
    let start = out.len();
    let header_offset = start + LENGTH_BYTES + 1;
    out.extend_from_slice(&[0; LENGTH_BYTES + 1]);
    header(out);
    match out.len() - header_offset {
        len @ ..0x80 => out[header_offset - 1] = len as u8,
        _ => widen_header_length(out, header_offset),
    }
    let frame_len = out.len() - start - LENGTH_BYTES + body_len;
    out[start..][..LENGTH_BYTES].copy_from_slice(&(frame_len as u32).to_be_bytes());
}

#[cold]
fn widen_header_length(out: &mut Vec<u8>, header_offset: usize) {
    let mut length = Vec::new();
    put_varint(&mut length, (out.len() - header_offset) as u64);
    out.splice(header_offset - 1..header_offset, length);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_prefix_is_validated_before_the_body_arrives() {
        let parse_frame = |bytes| Input::new(bytes).next_frame(2);
        assert!(matches!(parse_frame(&[0, 0, 0]), FrameStatus::Incomplete(4)));
        assert!(matches!(parse_frame(&[0, 0, 0, 2, 7]), FrameStatus::Incomplete(6)));
        assert!(
            matches!(parse_frame(&[0, 0, 0, 2, 7, 8, 9]), FrameStatus::Complete(f) if f.rest() == [7, 8])
        );
        assert!(matches!(parse_frame(&[0, 0, 0, 3]), FrameStatus::InvalidLength(3)));
        assert!(matches!(parse_frame(&[255; 4]), FrameStatus::InvalidLength(-1)));
    }
}
