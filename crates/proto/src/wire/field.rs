//! Protobuf's field encoding over plain slices, for headers that are read without allocating.

pub(crate) const VARINT: u64 = 0;
pub(crate) const FIXED64: u64 = 1;
pub(crate) const DELIMITED: u64 = 2;
const START_GROUP: u64 = 3;
pub(crate) const END_GROUP: u64 = 4;
pub(crate) const FIXED32: u64 = 5;

/// Returns the key that precedes the value of field `number`.
pub(crate) const fn make_key(number: u64, wire_type: u64) -> u64 {
    number << 3 | wire_type
}

#[inline(always)]
pub(crate) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    // Varints of up to five bytes, which cover IDs and lengths, are decoded without a loop.
    if let Some(&next) = bytes.first_chunk::<4>()
        && let word = u32::from_le_bytes(next)
        && let stop_bits @ 1.. = !word & 0x8080_8080
    {
        let word = u64::from(word & (stop_bits ^ (stop_bits - 1)));
        *bytes = &bytes[stop_bits.trailing_zeros() as usize / 8 + 1..];
        let high =
            word & 0x7f | word >> 1 & 0x7f << 7 | word >> 2 & 0x7f << 14 | word >> 3 & 0x7f << 21;
        return Some(u64::from(first & 0x7f) | high << 7);
    }
    let (value, rest) = read_long_varint(first, bytes)?;
    *bytes = rest;
    Some(value)
}

fn read_long_varint(first: u8, mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = u64::from(first & 0x7f);
    for index in 1..10 {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, bytes));
        }
    }
    None
}

/// Reads a varint length prefix and returns that many bytes.
#[inline(always)]
pub(crate) fn read_delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_varint(bytes)?;
    bytes.split_off(..usize::try_from(len).ok()?)
}

/// Skips the value that follows `key`, and returns the remaining bytes.
pub(crate) fn skip_value(mut key: u64, mut bytes: &[u8]) -> Option<&[u8]> {
    let mut open_groups = 0_usize;
    loop {
        match key & 7 {
            _ if key >> 3 == 0 => return None,
            VARINT => _ = read_varint(&mut bytes)?,
            FIXED64 => bytes = bytes.get(8..)?,
            DELIMITED => _ = read_delimited(&mut bytes)?,
            START_GROUP => open_groups += 1,
            END_GROUP => open_groups = open_groups.checked_sub(1)?,
            FIXED32 => bytes = bytes.get(4..)?,
            _ => return None,
        }
        if open_groups == 0 {
            return Some(bytes);
        }
        key = read_varint(&mut bytes)?;
    }
}

/// The value of a field, by wire type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldValue<'a> {
    /// An integer, a boolean or an enum.
    Varint(u64),
    /// A string, bytes or a message.
    Delimited(&'a [u8]),
    /// A fixed-width number or a group.
    Other,
}

/// Yields the number and the value of each field of `body`, a message with its length prefix. It
/// ends at the first malformed field.
pub fn iterate_fields(mut body: &[u8]) -> impl Iterator<Item = (u32, FieldValue<'_>)> {
    let mut bytes = read_delimited(&mut body).unwrap_or_default();
    std::iter::from_fn(move || {
        let key = read_varint(&mut bytes)?;
        let value = match key & 7 {
            VARINT => FieldValue::Varint(read_varint(&mut bytes)?),
            DELIMITED => FieldValue::Delimited(read_delimited(&mut bytes)?),
            _ => {
                bytes = skip_value(key, bytes)?;
                FieldValue::Other
            }
        };
        Some((u32::try_from(key >> 3).ok()?, value))
    })
    .fuse()
}

#[inline(always)]
pub(crate) fn from_zigzag(value: u64) -> i32 {
    let value = value as u32;
    (value >> 1) as i32 ^ -((value & 1) as i32)
}

#[inline(always)]
pub(crate) fn to_zigzag(value: i32) -> u32 {
    (value << 1 ^ value >> 31) as u32
}

/// Returns the varint encoding of `value`, zero-padded to eight bytes, and its length.
#[inline(always)]
pub(crate) fn encode_varint32(value: u32) -> ([u8; 8], usize) {
    let len = (1 + (value >= 1 << 7) as usize + (value >= 1 << 14) as usize)
        + ((value >= 1 << 21) as usize + (value >= 1 << 28) as usize);
    let group = |index: u32| u64::from(value >> (7 * index) & 0x7f) << (8 * index);
    let continuation_bits = 0x8080_8080 >> (8 * (5 - len));
    ((group(0) | group(1) | group(2) | group(3) | group(4) | continuation_bits).to_le_bytes(), len)
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(crate) fn put_varint_field(out: &mut Vec<u8>, key: u64, value: u64) {
    put_varint(out, key);
    put_varint(out, value);
}

#[inline]
pub(crate) fn put_bytes_field(out: &mut Vec<u8>, key: u64, value: &[u8]) {
    put_varint_field(out, key, value.len() as u64);
    out.extend_from_slice(value);
}
