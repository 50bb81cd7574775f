//! Names on the wire: a 16-bit length followed by that many bytes.

use crate::buffer::DecodeError;
use crate::buffer::Input;

/// Consumes a name from `bytes`, and returns it without its length prefix.
#[inline(always)]
pub(crate) fn split_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (name, rest) = rest.split_at_checked(u16::from_be_bytes(*len).into())?;
    *bytes = rest;
    Some(name)
}

/// Reads a name without decoding its characters.
#[inline(always)]
pub fn read_name<'a>(input: &mut Input<'a>) -> Result<&'a [u8], DecodeError> {
    let len = u16::from_be_bytes(input.read(size_of::<u16>())?.as_chunks().0[0]);
    input.read(len.into())
}

#[cold]
pub(super) fn unknown_class_error(name: &[u8]) -> DecodeError {
    DecodeError::malformed(format!("unknown class {}", format_name(name)))
}

/// Truncates and escapes a name from a peer, for use in an error message.
pub(super) fn format_name(name: &[u8]) -> String {
    const MAX_DISPLAYED_BYTES: usize = 200;
    String::from_utf8_lossy(&name[..name.len().min(MAX_DISPLAYED_BYTES)]).escape_debug().to_string()
}
