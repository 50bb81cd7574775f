//! The header of every frame that a client sends.

use super::field::*;
use super::frame::put_frame_start;
use crate::buffer::DecodeError;
use crate::buffer::Output;
use crate::target::Engine;

const KIND: u64 = make_key(1, VARINT);
const OPERATION: u64 = make_key(2, VARINT);
const CALL_ID: u64 = make_key(3, VARINT);
const CLIENT_ID: u64 = make_key(4, DELIMITED);
const RETRY_COUNT: u64 = make_key(5, VARINT);
const TRACE_INFO: u64 = make_key(6, DELIMITED);
const CALLER_CONTEXT: u64 = make_key(7, DELIMITED);
const STATE_ID: u64 = make_key(8, VARINT);
const AUTHORIZATION: u64 = make_key(10, DELIMITED);

/// Hadoop's `RpcRequestHeaderProto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    /// The RPC kind: 0 for built-in, or the value of an [`Engine`].
    pub kind: Option<i32>,
    /// The RPC operation. A valid client always sends 0, `RPC_FINAL_PACKET`.
    pub operation: Option<i32>,
    /// The call ID, which is negative for a control frame.
    pub call_id: i32,
    /// The client ID, normally 16 bytes.
    pub client_id: &'a [u8],
    /// The number of earlier attempts, or -1 if the field is absent.
    pub retry_count: i32,
    /// An encoded [`TraceInfo`](crate::TraceInfo).
    pub trace_info: Option<&'a [u8]>,
    /// An encoded [`CallerContext`](crate::CallerContext).
    pub caller_context: Option<&'a [u8]>,
    /// The highest state ID that the client has received.
    pub state_id: Option<i64>,
    /// The authorization header, which is opaque to the RPC layer.
    pub authorization: Option<&'a [u8]>,
}

impl<'a> RequestHeader<'a> {
    /// Creates the header of a call's first attempt.
    #[inline]
    pub fn call(engine: Engine, call_id: i32, client_id: &'a [u8]) -> Self {
        Self {
            kind: Some(engine as i32),
            operation: Some(0),
            call_id,
            client_id,
            retry_count: 0,
            trace_info: None,
            caller_context: None,
            state_id: None,
            authorization: None,
        }
    }

    /// Creates the header of a connection context, a ping or a SASL message.
    #[inline]
    pub fn for_control_frame(call_id: i32, client_id: &'a [u8]) -> Self {
        Self { retry_count: -1, ..Self::call(Engine::Protobuf, call_id, client_id) }
    }

    /// Decodes the header of `frame`, and returns it with the remaining bytes.
    #[inline(always)]
    pub fn decode(mut frame: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let reason = "the request header is not a protobuf message with a callId and a clientId";
        let header = Self::decode_general(read_delimited(&mut frame).unwrap_or_default());
        Ok((header.ok_or_else(|| DecodeError::malformed(reason))?, frame))
    }

    /// The fast path of [`Self::decode`]. It accepts only the most common layout: fields 1 to 5 in
    /// order, and no other field.
    #[inline(always)]
    pub fn decode_fast_path(mut frame: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let bytes = read_delimited(&mut frame)?;
        let &[0x08, kind @ ..0x80, 0x10, 0, 0x18, ref rest @ ..] = bytes else { return None };
        // Indexing from the end avoids a data dependency on the length of the call ID.
        let &[0x22, 16, ref client_id @ .., 0x28, retry_count @ ..0x80] =
            rest.last_chunk::<20>()?
        else {
            return None;
        };
        let mut rest = rest;
        let call_id = from_zigzag(read_varint(&mut rest).filter(|_| rest.len() == 20)?);
        let kind = Some(kind.into());
        let retry_count = from_zigzag(retry_count.into());
        Some((Self { kind, retry_count, ..Self::for_control_frame(call_id, client_id) }, frame))
    }

    #[inline(always)]
    fn decode_general(mut bytes: &'a [u8]) -> Option<Self> {
        let mut header = Self { kind: None, operation: None, ..Self::for_control_frame(0, &[]) };
        let mut call_id = None;
        let mut client_id = None;
        while !bytes.is_empty() {
            let bytes = &mut bytes;
            match read_varint(bytes)? {
                KIND => header.kind = Some(read_varint(bytes)? as i32),
                OPERATION => header.operation = Some(read_varint(bytes)? as i32),
                CALL_ID => call_id = Some(from_zigzag(read_varint(bytes)?)),
                CLIENT_ID => client_id = Some(read_delimited(bytes)?),
                RETRY_COUNT => header.retry_count = from_zigzag(read_varint(bytes)?),
                TRACE_INFO => header.trace_info = Some(read_delimited(bytes)?),
                CALLER_CONTEXT => header.caller_context = Some(read_delimited(bytes)?),
                STATE_ID => header.state_id = Some(read_varint(bytes)? as i64),
                AUTHORIZATION => header.authorization = Some(read_delimited(bytes)?),
                other => *bytes = skip_value(other, bytes)?,
            }
        }
        Some(Self { call_id: call_id?, client_id: client_id?, ..header })
    }

    /// Starts a frame with this header. The caller appends `body_len` more bytes: for a call, its
    /// [target](super::encode_target) and its request.
    #[inline(always)]
    pub fn encode(&self, body_len: usize, out: &mut Output) {
        put_frame_start(
            out,
            body_len,
            #[inline(always)]
            |out| {
                self.put_required_fields(out);
                if let Some(trace_info) = self.trace_info {
                    put_bytes_field(out, TRACE_INFO, trace_info);
                }
                if let Some(context) = self.caller_context {
                    put_bytes_field(out, CALLER_CONTEXT, context);
                }
                if let Some(state_id) = self.state_id {
                    put_varint_field(out, STATE_ID, state_id as u64);
                }
                if let Some(authorization) = self.authorization {
                    put_bytes_field(out, AUTHORIZATION, authorization);
                }
            },
        );
    }

    /// Writes fields 1 to 5. The most common layout needs only one capacity check.
    #[inline(always)]
    fn put_required_fields(&self, out: &mut Vec<u8>) {
        let (Some(kind @ 0..0x80), Some(0), Some(client_id), retry_count @ ..0x80) = (
            self.kind,
            self.operation,
            self.client_id.as_array::<16>(),
            to_zigzag(self.retry_count),
        ) else {
            return { *self }.put_irregular_fields(out);
        };
        let (id, id_len) = encode_varint32(to_zigzag(self.call_id));
        let start = out.len();
        out.extend_from_slice(&[0; 30]);
        let fields = &mut out[start..][..30];
        fields[..5].copy_from_slice(&[KIND as u8, kind as u8, OPERATION as u8, 0, CALL_ID as u8]);
        fields[5..13].copy_from_slice(&id);
        let rest = &mut fields[5 + id_len..][..20];
        rest[..2].copy_from_slice(&[CLIENT_ID as u8, 16]);
        rest[2..18].copy_from_slice(client_id);
        rest[18..].copy_from_slice(&[RETRY_COUNT as u8, retry_count as u8]);
        out.truncate(start + 25 + id_len);
    }

    #[inline(never)]
    fn put_irregular_fields(&self, out: &mut Vec<u8>) {
        if let Some(kind) = self.kind {
            put_varint_field(out, KIND, kind as u64);
        }
        if let Some(operation) = self.operation {
            put_varint_field(out, OPERATION, operation as u64);
        }
        put_varint_field(out, CALL_ID, to_zigzag(self.call_id).into());
        put_bytes_field(out, CLIENT_ID, self.client_id);
        put_varint_field(out, RETRY_COUNT, to_zigzag(self.retry_count).into());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    /// A prost implementation of the header, with two fields that `RequestHeader` skips.
    #[derive(Clone, PartialEq, Message)]
    struct Reference {
        #[prost(int32, optional, tag = "1")]
        kind: Option<i32>,
        #[prost(int32, optional, tag = "2")]
        operation: Option<i32>,
        #[prost(sint32, required, tag = "3")]
        call_id: i32,
        #[prost(bytes = "vec", required, tag = "4")]
        client_id: Vec<u8>,
        #[prost(sint32, optional, tag = "5")]
        retry_count: Option<i32>,
        #[prost(bytes = "vec", optional, tag = "6")]
        trace_info: Option<Vec<u8>>,
        #[prost(bytes = "vec", optional, tag = "7")]
        caller_context: Option<Vec<u8>>,
        #[prost(int64, optional, tag = "8")]
        state_id: Option<i64>,
        #[prost(bytes = "vec", optional, tag = "9")]
        federated_state: Option<Vec<u8>>,
        #[prost(bytes = "vec", optional, tag = "10")]
        authorization: Option<Vec<u8>>,
        #[prost(fixed64, optional, tag = "900")]
        unknown: Option<u64>,
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn header_encoding_matches_prost(
            [kind, operation, retry_count] in any::<[Option<i32>; 3]>(),
            [trace_info, caller_context, federated_state, authorization] in any::<[Option<Vec<u8>>; 4]>(),
            (call_id, client_id) in any::<(i32, Vec<u8>)>(),
            (state_id, unknown) in any::<(Option<i64>, Option<u64>)>(),
        ) {
            let reference = Reference {
                kind, operation, call_id, client_id, retry_count, trace_info,
                caller_context, state_id, federated_state, authorization, unknown,
            };
            let frame = [&reference.encode_length_delimited_to_vec()[..], b"rest"].concat();
            let (decoded, rest) = RequestHeader::decode(&frame).unwrap();
            prop_assert_eq!(rest, b"rest");

            let mut out = Output::new();
            decoded.encode(3, &mut out);
            let out = out.into_bytes();
            let retry_count = Some(retry_count.unwrap_or(-1));
            let expected = Reference { retry_count, federated_state: None, unknown: None, ..reference };
            prop_assert_eq!(&out[4..], expected.encode_length_delimited_to_vec());
            prop_assert_eq!(&out[..4], (out.len() as u32 - 4 + 3).to_be_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn fast_paths_match_general_encoding_and_decoding(
            (id, shift, retry_count, client_id) in (any::<i32>(), 0..32, -64..64, any::<[u8; 16]>()),
        ) {
            let header = RequestHeader { retry_count, ..RequestHeader::call(Engine::Writable, id >> shift, &client_id) };
            let mut out = Output::new();
            header.encode(0, &mut out);
            let frame = &out.into_bytes()[4..];
            let mut expected_fields = Vec::new();
            header.put_irregular_fields(&mut expected_fields);
            prop_assert_eq!(&frame[1..], expected_fields);
            prop_assert_eq!(RequestHeader::decode_fast_path(frame), Some((header, &[][..])));
            prop_assert_eq!(RequestHeader::decode(frame), Ok((header, &[][..])));
        }
    }

    #[test]
    fn header_without_required_fields_is_rejected() {
        assert!(RequestHeader::decode(&[4, 0x18, 2, 0x22, 0]).is_ok());
        assert!(RequestHeader::decode(&[2, 0x18, 2]).is_err());
        assert!(RequestHeader::decode(&[2, 0x22, 0]).is_err());
    }
}
