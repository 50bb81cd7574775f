//! The trait of a generated codec, and the encoding of a message as a field or as a body.

use super::decoder::Decoder;
use super::field_types::{FieldType, write_with_length};
use super::varint::read_delimited;
use crate::buffer::{Input, Output};

/// A message with a generated codec.
pub trait Fields: Default {
    /// Writes the fields in order of their numbers.
    fn write_fields(&self, output: &mut Output);

    /// Merges the fields in `bytes`. Fails unless every required field is among them.
    fn read_fields(&mut self, bytes: &[u8], decoder: &mut Decoder<'_>) -> Option<()>;
}

/// prost boxes a singular field through which a message contains itself.
impl<M: Fields> Fields for Box<M> {
    fn write_fields(&self, output: &mut Output) {
        M::write_fields(self, output);
    }

    fn read_fields(&mut self, bytes: &[u8], decoder: &mut Decoder<'_>) -> Option<()> {
        decoder.spend(size_of::<M>())?;
        M::read_fields(self, bytes, decoder)
    }
}

/// A message field.
#[derive(Debug)]
pub struct Nested;

impl<M: Fields> FieldType<M> for Nested {
    #[inline(always)]
    fn write_value(message: &M, output: &mut Output) {
        write_with_length(output, |output| message.write_fields(output));
    }

    #[inline(always)]
    fn read(message: &mut M, bytes: &mut &[u8], decoder: &mut Decoder<'_>) -> Option<()> {
        decoder.enter_message()?;
        message.read_fields(read_delimited(bytes)?, decoder)?;
        decoder.leave_message();
        Some(())
    }
}

/// The entry points of a generated codec, for a message that is a request or a response.
#[derive(Debug)]
pub struct Codec<M> {
    /// Writes the message with its length prefix.
    pub encode: fn(&M, &mut Output),
    /// Decodes a message's contents, which are a part of the input's buffer. A failure leaves the
    /// input's decode budget unchanged.
    pub decode: fn(&[u8], &mut Input<'_>) -> Option<M>,
}

impl<M: Fields> Codec<M> {
    /// The codec that `M` implements.
    pub const GENERATED: Self = Self { encode: Nested::write_value, decode: decode_body };
}

#[inline(always)]
fn decode_body<M: Fields>(bytes: &[u8], input: &mut Input<'_>) -> Option<M> {
    let mut decoder = Decoder::new(input.clone());
    let mut message = M::default();
    message.read_fields(bytes, &mut decoder)?;
    *input = decoder.into_input();
    Some(message)
}
