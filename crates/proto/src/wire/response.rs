//! The header of every frame that a server sends.

use super::field::*;
use super::frame::{IPC_VERSION, put_frame_start};
use crate::buffer::DecodeError;
use crate::buffer::Output;
use crate::exception::{ErrorCode, RemoteException, class};

const CALL_ID: u64 = make_key(1, VARINT);
const STATUS: u64 = make_key(2, VARINT);
const SERVER_VERSION: u64 = make_key(3, VARINT);
const CLASS: u64 = make_key(4, DELIMITED);
const MESSAGE: u64 = make_key(5, DELIMITED);
const CODE: u64 = make_key(6, VARINT);
const CLIENT_ID: u64 = make_key(7, DELIMITED);
const RETRY_COUNT: u64 = make_key(8, VARINT);
const STATE_ID: u64 = make_key(9, VARINT);

const SUCCESS: u64 = 0;
const ERROR: u64 = 1;
const FATAL: u64 = 2;

/// The bytes between the call ID and the client ID in the fast-path layout.
const FAST_PATH_INFIX: [u8; 6] =
    [STATUS as u8, SUCCESS as u8, SERVER_VERSION as u8, IPC_VERSION, CLIENT_ID as u8, 16];

/// Hadoop's `RpcResponseHeaderProto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHeader<'a> {
    /// The call ID of the request.
    pub call_id: i32,
    /// The client ID of the request, or empty.
    pub client_id: &'a [u8],
    /// The retry count of the request.
    pub retry_count: i32,
    /// The service's state ID, if it tracks one.
    pub state_id: Option<i64>,
    /// Absent on success. A failure has no body.
    pub failure: Option<ResponseError<'a>>,
}

/// The fields of a response whose status is ERROR or FATAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseError<'a> {
    /// Whether the server closes the connection.
    pub fatal: bool,
    /// The Java class name.
    pub class: &'a [u8],
    /// The exception message.
    pub message: &'a [u8],
    /// An [`ErrorCode`], or 0 if absent.
    pub code: i32,
}

impl<'a> ResponseHeader<'a> {
    /// Creates the header of a successful response to a control frame.
    pub fn for_control_frame(call_id: i32) -> Self {
        Self { call_id, client_id: &[], retry_count: -1, state_id: None, failure: None }
    }

    /// Decodes the header of `frame`, and returns it with the remaining bytes.
    #[inline(always)]
    pub fn decode(mut frame: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let fields = read_delimited(&mut frame).unwrap_or_default();
        if let Some(header) = Self::decode_fast_path(fields) {
            return Ok((header, frame));
        }
        let reason = "the response header is not a protobuf message with a callId and a status";
        Ok((Self::decode_general(fields).ok_or_else(|| DecodeError::malformed(reason))?, frame))
    }

    /// Decodes the most common layout: a success with a 16-byte client ID and no state ID.
    #[inline(always)]
    fn decode_fast_path(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[CALL_ID as u8])?;
        let call_id = read_varint(&mut rest)? as i32;
        let rest = <&[u8; 18]>::try_from(rest.strip_prefix(&FAST_PATH_INFIX)?).ok()?;
        let &[ref client_id @ .., 0x40, retry_count @ ..0x80] = rest else { return None };
        Some(Self {
            client_id,
            retry_count: from_zigzag(retry_count.into()),
            ..Self::for_control_frame(call_id)
        })
    }

    #[inline(always)]
    fn decode_general(mut bytes: &'a [u8]) -> Option<Self> {
        let mut call_id = None;
        let mut status = None;
        let mut state_id = None;
        let mut client_id = &[][..];
        let mut retry_count = -1;
        let mut failure = ResponseError::default();
        while !bytes.is_empty() {
            let bytes = &mut bytes;
            match read_varint(bytes)? {
                CALL_ID => call_id = Some(read_varint(bytes)? as i32),
                STATUS => status = Some(read_varint(bytes)?),
                SERVER_VERSION => _ = read_varint(bytes)?,
                CLASS => failure.class = read_delimited(bytes)?,
                MESSAGE => failure.message = read_delimited(bytes)?,
                CODE => failure.code = read_varint(bytes)? as i32,
                CLIENT_ID => client_id = read_delimited(bytes)?,
                RETRY_COUNT => retry_count = from_zigzag(read_varint(bytes)?),
                STATE_ID => state_id = Some(read_varint(bytes)? as i64),
                other => *bytes = skip_value(other, bytes)?,
            }
        }
        let failure = match status? {
            SUCCESS => None,
            ERROR => Some(failure),
            FATAL => Some(ResponseError { fatal: true, ..failure }),
            _ => return None,
        };
        Some(Self { call_id: call_id?, client_id, retry_count, state_id, failure })
    }

    /// Starts a frame with this header. The caller appends `body_len` more bytes.
    #[inline(always)]
    pub fn encode(&self, body_len: usize, out: &mut Output) {
        let (Self { failure: None, state_id: None, .. }, Ok(client_id), retry_count @ ..0x80) =
            (self, <&[u8; 16]>::try_from(self.client_id), to_zigzag(self.retry_count))
        else {
            return { *self }.encode_general(body_len, out);
        };
        // The fast path reserves the maximum size once, which avoids a capacity check per byte.
        let (id, id_len) = encode_varint32(self.call_id as u32);
        let out = out.tail();
        let header_len = 25 + id_len;
        let start = out.len();
        out.extend_from_slice(&[0; 35]);
        let frame = &mut out[start..][..35];
        frame[..4].copy_from_slice(&((1 + header_len + body_len) as u32).to_be_bytes());
        frame[4..6].copy_from_slice(&[header_len as u8, CALL_ID as u8]);
        frame[6..14].copy_from_slice(&id);
        let rest = &mut frame[6 + id_len..][..24];
        rest[..6].copy_from_slice(&FAST_PATH_INFIX);
        rest[6..22].copy_from_slice(client_id);
        rest[22..].copy_from_slice(&[RETRY_COUNT as u8, retry_count as u8]);
        out.truncate(start + 5 + header_len);
    }

    #[inline(never)]
    fn encode_general(&self, body_len: usize, out: &mut Output) {
        put_frame_start(out, body_len, |out| {
            let status = match self.failure {
                None => SUCCESS,
                Some(ResponseError { fatal: false, .. }) => ERROR,
                Some(ResponseError { fatal: true, .. }) => FATAL,
            };
            put_varint_field(out, CALL_ID, (self.call_id as u32).into());
            out.extend_from_slice(&[STATUS as u8, status as u8, SERVER_VERSION as u8, IPC_VERSION]);
            if let Some(failure) = self.failure {
                put_bytes_field(out, CLASS, failure.class);
                put_bytes_field(out, MESSAGE, failure.message);
                put_varint_field(out, CODE, failure.code as u64);
            }
            put_bytes_field(out, CLIENT_ID, self.client_id);
            put_varint_field(out, RETRY_COUNT, to_zigzag(self.retry_count).into());
            if let Some(state_id) = self.state_id {
                put_varint_field(out, STATE_ID, state_id as u64);
            }
        });
    }
}

impl<'a> From<&'a RemoteException> for ResponseError<'a> {
    fn from(exception: &'a RemoteException) -> Self {
        Self {
            fatal: exception.is_fatal(),
            class: exception.class_name().as_bytes(),
            message: exception.message().as_bytes(),
            code: exception.code() as i32,
        }
    }
}

/// The exception is never fatal, so a gateway that forwards it keeps its client's connection open.
impl From<ResponseError<'_>> for RemoteException {
    fn from(failure: ResponseError<'_>) -> Self {
        let class = if failure.class.is_empty() { class::IO.as_bytes() } else { failure.class };
        Self::new(
            String::from_utf8_lossy(class).into_owned(),
            String::from_utf8_lossy(failure.message),
        )
        .with_code(ErrorCode::try_from(failure.code).unwrap_or(ErrorCode::Application))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    /// A prost implementation of the header.
    #[derive(Clone, PartialEq, Message)]
    struct Reference {
        #[prost(uint32, required, tag = "1")]
        call_id: u32,
        #[prost(int32, required, tag = "2")]
        status: i32,
        #[prost(uint32, required, tag = "3")]
        version: u32,
        #[prost(string, optional, tag = "4")]
        class: Option<String>,
        #[prost(string, optional, tag = "5")]
        message: Option<String>,
        #[prost(int32, optional, tag = "6")]
        code: Option<i32>,
        #[prost(bytes = "vec", required, tag = "7")]
        client_id: Vec<u8>,
        #[prost(sint32, required, tag = "8")]
        retry_count: i32,
        #[prost(int64, optional, tag = "9")]
        state_id: Option<i64>,
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn header_encoding_matches_prost(
            status in 0..3,
            (call_id, client_id, retry_count, state_id) in any::<(u32, Vec<u8>, i32, Option<i64>)>(),
            (class, message, code) in any::<(String, String, i32)>(),
        ) {
            let failed = status > 0;
            let reference = Reference {
                call_id, status, version: 9, client_id, retry_count, state_id,
                class: failed.then_some(class),
                message: failed.then_some(message),
                code: failed.then_some(code),
            };
            let frame = reference.encode_length_delimited_to_vec();
            let (decoded, _) = ResponseHeader::decode(&frame).unwrap();
            prop_assert_eq!(decoded.call_id, call_id as i32);
            prop_assert_eq!(decoded.failure.map(|failure| failure.fatal), failed.then_some(status == 2));

            let mut out = Output::new();
            decoded.encode(0, &mut out);
            prop_assert_eq!(&out.into_bytes()[4..], frame);
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn fast_path_matches_general_encoding(
            (id, shift, retry_count, client_id) in (any::<u32>(), 0..32, -64..64, any::<[u8; 16]>()),
        ) {
            let header = ResponseHeader::for_control_frame((id >> shift) as i32);
            let header = ResponseHeader { retry_count, client_id: &client_id, ..header };
            let mut fast = Output::new();
            let mut general = Output::new();
            header.encode(300, &mut fast);
            header.encode_general(300, &mut general);
            let frame = fast.into_bytes();
            prop_assert_eq!(&frame, &general.into_bytes());
            prop_assert_eq!(ResponseHeader::decode_fast_path(&frame[5..]), Some(header));
        }
    }
}
