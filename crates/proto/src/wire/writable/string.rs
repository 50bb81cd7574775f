//! Hadoop's two string encodings, and its variable-length integers.
//!
//! Arguments, results and names are a 16-bit length and CESU-8. `Text` is a VInt and UTF-8.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use super::class::Class;
use super::limits::{check_count, to_count};
use super::name::{format_name, read_name};
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// An argument or result has at most 65,535 bytes. The field encoding is that of
/// `Text.writeString`.
impl Writable for String {
    const CLASS: Class = Class::named("java.lang.String");

    #[inline]
    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        write_text(self, output)
    }

    #[inline]
    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        read_text(input).map(Self::from)
    }

    #[inline]
    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        Self::CLASS.write(output);
        write_string(self, output)
    }

    #[inline]
    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Self::CLASS.read(input)?;
        read_string(input).map(Self::from)
    }
}

/// Writes `text` as CESU-8 with a 16-bit length prefix.
pub fn write_string(text: &str, output: &mut Output) -> Result<(), EncodeError> {
    let bytes = cesu8::to_cesu8(text);
    let len = u16::try_from(bytes.len()).map_err(|_| {
        let len = bytes.len();
        EncodeError::new(format!("a String of {len} bytes exceeds 65535; Text has no such limit"))
    })?;
    output.put_u16(len);
    output.put_slice(&bytes);
    Ok(())
}

/// Reads a string with a 16-bit length prefix.
pub fn read_string<'a>(input: &mut Input<'a>) -> Result<Cow<'a, str>, DecodeError> {
    decode_string(read_name(input)?)
}

/// Decodes CESU-8, UTF-8 or Java's modified UTF-8, as Hadoop does.
pub(crate) fn decode_string(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    cesu8::from_cesu8(bytes)
        .or_else(|_| cesu8::from_java_cesu8(bytes))
        .map_err(|_| DecodeError::malformed("a String is not valid Unicode"))
}

/// Writes `text` as UTF-8 with a VInt length prefix.
pub fn write_text(text: &str, output: &mut Output) -> Result<(), EncodeError> {
    write_vlong(to_count(text.len())?.into(), output);
    output.put_slice(text.as_bytes());
    Ok(())
}

/// Reads UTF-8 with a VInt length prefix.
pub fn read_text<'a>(input: &mut Input<'a>) -> Result<&'a str, DecodeError> {
    let len = read_vlong(input)?;
    let len = check_count(len, input.remaining())?;
    str::from_utf8(input.read(len)?).map_err(|_| DecodeError::malformed("a Text is not UTF-8"))
}

/// Returns the error for a `name` that is not a constant of the enum `class`.
#[cold]
pub fn unknown_constant_error(name: &str, class: Class) -> DecodeError {
    DecodeError::malformed(format!("enum {class} has no constant {}", format_name(name.as_bytes())))
}

/// A first byte below one of these bases encodes the sign, and its distance from the base is the
/// number of bytes that follow.
const POSITIVE_BASE: i8 = -112;
const NEGATIVE_BASE: i8 = -120;

#[inline]
pub(super) fn write_vlong(value: i64, output: &mut Output) {
    if let Ok(small @ POSITIVE_BASE..) = i8::try_from(value) {
        return output.put_i8(small);
    }
    let (base, magnitude) =
        if value < 0 { (NEGATIVE_BASE, !value) } else { (POSITIVE_BASE, value) };
    let len = 8 - magnitude.leading_zeros() as usize / 8;
    output.put_i8(base - len as i8);
    output.put_slice(&magnitude.to_be_bytes()[8 - len..]);
}

#[inline]
pub(super) fn read_vlong(input: &mut Input<'_>) -> Result<i64, DecodeError> {
    let (len, complement) = match i8::read(input)? {
        small @ POSITIVE_BASE.. => return Ok(small.into()),
        first @ NEGATIVE_BASE.. => (POSITIVE_BASE - first, 0),
        first => (NEGATIVE_BASE - first, -1),
    };
    let bytes = input.read(len as usize)?;
    Ok(bytes.iter().fold(0, |value, &byte| value << 8 | i64::from(byte)) ^ complement)
}
