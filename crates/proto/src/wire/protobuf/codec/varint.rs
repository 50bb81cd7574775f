//! Varints, processed eight bytes at a time.

use bytes::BufMut;

const CONTINUATION_BITS: u64 = 0x8080_8080_8080_8080;

/// Reads a varint. As in prost, one that overflows 64 bits is invalid.
#[inline(always)]
pub(super) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, ref rest @ ..] = **bytes {
        *bytes = rest;
        return Some(byte.into());
    }
    let (value, len @ 1..) = decode_wide_varint(bytes) else { return None };
    *bytes = bytes.get(len..)?;
    Some(value)
}

/// Returns the value and the length of a varint that has several bytes. The length is 0 if the
/// varint is invalid.
#[inline]
fn decode_wide_varint(bytes: &[u8]) -> (u64, usize) {
    if let [low, high @ ..0x80, ..] = *bytes {
        return (u64::from(low & 0x7f) | u64::from(high) << 7, 2);
    }
    if let Some(&word) = bytes.first_chunk()
        && let word = u64::from_le_bytes(word)
        && let stop_bits @ 1.. = !word & CONTINUATION_BITS
    {
        // Gathers the 7-bit groups into 14-bit, then 28-bit groups.
        let word = word & (stop_bits ^ (stop_bits - 1));
        let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
        let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
        return (
            word & 0x0fff_ffff | word >> 32 << 28,
            stop_bits.trailing_zeros() as usize / 8 + 1,
        );
    }
    decode_varint_bytewise(bytes)
}

#[inline(never)]
fn decode_varint_bytewise(bytes: &[u8]) -> (u64, usize) {
    let mut rest = bytes;
    prost::encoding::decode_varint(&mut rest)
        .map_or((0, 0), |value| (value, bytes.len() - rest.len()))
}

/// Reads a length prefix and returns that many bytes.
#[inline(always)]
pub(super) fn read_delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_varint(bytes)?;
    bytes.split_off(..usize::try_from(len).ok()?)
}

/// Writes `key` and `value`. Callers pass a constant `key`, so only one branch on it remains.
#[inline(always)]
pub(super) fn put_key_and_varint(key: u64, value: u64, output: &mut impl BufMut) {
    match (key, value) {
        (..0x80, ..0x80) => output.put_slice(&[key as u8, value as u8]),
        (..0x4000, ..0x80) => output.put_slice(&[key as u8 | 0x80, (key >> 7) as u8, value as u8]),
        (..0x80, ..0x4000) => {
            output.put_slice(&[key as u8, value as u8 | 0x80, (value >> 7) as u8])
        }
        (..0x80, ..0x2_0000_0000_0000) => {
            let (word, len) = encode_varint_word(value);
            output.put_uint_le(word << 8 | key, len + 1);
        }
        _ => {
            put_varint(key, output);
            put_wide_varint(value, output);
        }
    }
}

/// As [`put_key_and_varint`], with less code for the lengths that are rare.
#[inline(always)]
pub(super) fn put_key_and_length(key: u64, len: usize, output: &mut impl BufMut) {
    if let (..0x80, ..0x80) = (key, len) {
        output.put_slice(&[key as u8, len as u8]);
    } else {
        put_varint(key, output);
        put_varint_bytewise(len as u64, output);
    }
}

#[inline(always)]
pub(super) fn put_varint(value: u64, output: &mut impl BufMut) {
    if value < 0x80 { output.put_u8(value as u8) } else { put_wide_varint(value, output) }
}

/// Writes a varint with one append. prost appends one byte at a time, which is slow for sizes,
/// timestamps and IDs.
#[inline]
pub(in super::super) fn put_wide_varint(value: u64, output: &mut impl BufMut) {
    if value >= 1 << 56 {
        return put_varint_bytewise(value, output);
    }
    let (word, len) = encode_varint_word(value);
    output.put_uint_le(word, len);
}

/// Returns the varint of `value`, which is below 2^56, as a little-endian word, and its length.
#[inline(always)]
fn encode_varint_word(value: u64) -> (u64, usize) {
    // Spreads the value into 28-bit, then 14-bit, then 7-bit groups, one per byte.
    let spread = value & 0x0fff_ffff | value >> 28 << 32;
    let spread = spread & 0x0000_3fff_0000_3fff | (spread & 0x0fff_c000_0fff_c000) << 2;
    let spread = spread & 0x007f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
    let len = (spread | 1).ilog2() as usize / 8 + 1;
    (spread | CONTINUATION_BITS >> 8 >> (64 - 8 * len), len)
}

#[inline(never)]
fn put_varint_bytewise(value: u64, output: &mut impl BufMut) {
    prost::encoding::encode_varint(value, output);
}
