//! The `Message` trait, and the body encoding of its implementors.

use bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key};

use super::codec::Codec;
use super::schema::MessageSchema;
use super::{prescan, required};
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::{Decode, Encode, EncodeError};
use crate::wire::field::{DELIMITED, VARINT, put_varint, read_delimited};

/// A protobuf message that can be a request or a response. It is encoded with a length prefix.
pub trait Message: prost::Message + Default {
    /// The schema to validate before decoding, or `None` if prost's own checks suffice.
    #[doc(hidden)]
    const SCHEMA: Option<&'static MessageSchema> = None;

    /// The generated single-pass codec, or `None` if prost encodes and decodes this message.
    #[doc(hidden)]
    const CODEC: Option<Codec<Self>> = None;
}

impl<M: Message> Decode for M {
    #[inline(always)]
    fn decode(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        let mut rest = input.rest();
        let bytes = read_delimited(&mut rest).ok_or_else(DecodeError::truncated)?;
        input.advance(input.remaining() - rest.len());
        match M::CODEC {
            None => decode_with_prost(bytes, input),
            Some(codec) => match (codec.decode)(bytes, input) {
                Some(message) => Ok(message),
                None => decode_irregular_message(bytes, input),
            },
        }
    }
}

impl<M: Message> Encode for M {
    #[inline]
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError> {
        if let Some(codec) = M::CODEC {
            (codec.encode)(self, output);
        } else {
            put_varint(output.tail(), self.encoded_len() as u64);
            self.encode_raw(output);
        }
        Ok(())
    }
}

/// Decodes, or describes the error of, a message that its generated codec has not accepted.
#[cold]
#[inline(never)]
fn decode_irregular_message<'a, M: Message>(
    bytes: &'a [u8],
    input: &mut Input<'a>,
) -> Result<M, DecodeError> {
    decode_with_prost(bytes, input)
}

#[inline(always)]
fn decode_with_prost<'a, M: Message>(
    bytes: &'a [u8],
    input: &mut Input<'a>,
) -> Result<M, DecodeError> {
    if let Some(schema) = M::SCHEMA {
        validate_message(schema, bytes, input)?;
    }
    // This loop equals `prost::Message::merge`, which the compiler does not inline.
    let mut message = M::default();
    let mut fields = input.part(bytes);
    while fields.has_remaining() {
        let (tag, wire_type) = read_key(&mut fields)?;
        let merged = message.merge_field(tag, wire_type, &mut fields, DecodeContext::default());
        merged.map_err(DecodeError::malformed)?;
    }
    Ok(message)
}

/// Reads a field key. The one-byte keys of fields 1 to 15 avoid a function call into prost.
#[inline(always)]
fn read_key(fields: &mut Input<'_>) -> Result<(u32, WireType), DecodeError> {
    if let [key @ 8..0x80, ..] = *fields.rest()
        && let wire_type @ (VARINT | DELIMITED) = u64::from(key & 7)
    {
        fields.advance(1);
        let wire_type =
            if wire_type == VARINT { WireType::Varint } else { WireType::LengthDelimited };
        return Ok((u32::from(key >> 3), wire_type));
    }
    decode_key(fields).map_err(DecodeError::malformed)
}

fn validate_message(
    schema: &MessageSchema,
    bytes: &[u8],
    input: &mut Input<'_>,
) -> Result<(), DecodeError> {
    let scan = prescan::scan_message(schema, bytes)?;
    input.spend(scan.heap_bytes)?;
    if scan.is_complete { Ok(()) } else { required::check_required_fields(schema, bytes) }
}
