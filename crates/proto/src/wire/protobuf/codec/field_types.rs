//! The encodings of scalar, string and `bytes` fields.

use bytes::{BufMut, Bytes};

use super::decoder::{Decoder, count_consecutive_values, read_key};
use super::varint::{
    put_key_and_length, put_key_and_varint, put_varint, read_delimited, read_varint,
};
use crate::buffer::{Output, SPLICE_BYTES};
use crate::wire::field::{DELIMITED, from_zigzag, to_zigzag};

/// An encoding of values of type `T`. Each `read` method starts after the field's key.
pub trait FieldType<T: Default> {
    /// Writes a value without a key.
    fn write_value(value: &T, output: &mut Output);

    /// Replaces `value`, or merges into it if it is a message.
    fn read(value: &mut T, bytes: &mut &[u8], decoder: &mut Decoder<'_>) -> Option<()>;

    /// Writes a field.
    #[inline(always)]
    fn write(key: u64, value: &T, output: &mut Output) {
        put_varint(key, output);
        Self::write_value(value, output);
    }

    /// Writes a field of proto3 that has no explicit presence.
    #[inline(always)]
    fn write_unless_default(key: u64, value: &T, output: &mut Output)
    where
        T: PartialEq,
    {
        if *value != T::default() {
            Self::write(key, value, output);
        }
    }

    /// Writes a packed list.
    #[inline]
    fn write_packed(key: u64, list: &[T], output: &mut Output) {
        if !list.is_empty() {
            put_varint(key, output);
            write_with_length(output, |output| {
                for value in list {
                    Self::write_value(value, output);
                }
            });
        }
    }

    /// Appends the values of a packed list, and returns the remaining bytes.
    fn read_packed<'a>(
        list: &mut Vec<T>,
        mut bytes: &'a [u8],
        decoder: &mut Decoder<'_>,
    ) -> Option<&'a [u8]> {
        let mut values = read_delimited(&mut bytes)?;
        decoder.reserve(list, Self::count_packed_values(values))?;
        while !values.is_empty() {
            Self::read(list.push_mut(T::default()), &mut values, decoder)?;
        }
        Some(bytes)
    }

    /// Returns the number of values in the contents of a packed list.
    fn count_packed_values(values: &[u8]) -> usize {
        values.iter().filter(|&&byte| byte < 0x80).count()
    }

    /// Appends one element, or all consecutive ones if they are length-delimited, so that the list
    /// is allocated once. Returns the remaining bytes.
    #[inline]
    fn read_elements<'a>(
        key: u64,
        list: &mut Vec<T>,
        mut bytes: &'a [u8],
        decoder: &mut Decoder<'_>,
    ) -> Option<&'a [u8]> {
        let count = if key & 7 == DELIMITED { count_consecutive_values(key, bytes)? } else { 1 };
        decoder.reserve(list, count)?;
        for index in 0..count {
            if index > 0 {
                read_key(&mut bytes)?;
            }
            // Unlike `push`, this constructs a large message in place.
            list.resize_with(list.len() + 1, T::default);
            Self::read(list.last_mut()?, &mut bytes, decoder)?;
        }
        Some(bytes)
    }
}

/// Writes the output of `write_contents`, preceded by its length.
#[inline(always)]
pub(super) fn write_with_length(output: &mut Output, write_contents: impl FnOnce(&mut Output)) {
    output.put_u8(0);
    let start = output.len();
    write_contents(output);
    match output.len() - start {
        // Contents this short contain no splice, so the placeholder is still in the tail.
        len @ ..0x80 => {
            let tail = output.tail();
            let index = tail.len() - len - 1;
            tail[index] = len as u8;
        }
        len => insert_wide_length(output, start - 1, len),
    }
}

#[inline(never)]
fn insert_wide_length(output: &mut Output, offset: usize, len: usize) {
    let mut prefix = [0; 10];
    let mut unused = &mut prefix[..];
    prost::encoding::encode_varint(len as u64, &mut unused);
    let prefix_len = 10 - unused.len();
    output.replace_byte(offset, &prefix[..prefix_len]);
}

/// `int32`, `int64`, `uint32`, `uint64`, `bool` and enums.
#[derive(Debug)]
pub struct Varint;
/// `sint32` and `sint64`.
#[derive(Debug)]
pub struct ZigZag;
/// `float`, `double`, and the `fixed` and `sfixed` types.
#[derive(Debug)]
pub struct Fixed;
/// `string` and `bytes`.
#[derive(Debug)]
pub struct Delimited;

macro_rules! implement_varint {
    ($encoding:ty, $type:ty, |$value:ident| $to_wire:expr, |$wire:ident| $from_wire:expr) => {
        impl FieldType<$type> for $encoding {
            #[inline(always)]
            fn write_value(&$value: &$type, output: &mut Output) {
                put_varint($to_wire, output);
            }

            #[inline(always)]
            fn write(key: u64, &$value: &$type, output: &mut Output) {
                put_key_and_varint(key, $to_wire, output);
            }

            #[inline(always)]
            fn read(value: &mut $type, bytes: &mut &[u8], _: &mut Decoder<'_>) -> Option<()> {
                let $wire = read_varint(bytes)?;
                *value = $from_wire;
                Some(())
            }
        }
    };
}

implement_varint!(Varint, bool, |value| value.into(), |wire| wire != 0);
implement_varint!(Varint, i32, |value| value as u64, |wire| wire as i32);
implement_varint!(Varint, i64, |value| value as u64, |wire| wire as i64);
implement_varint!(Varint, u32, |value| value.into(), |wire| wire as u32);
implement_varint!(Varint, u64, |value| value, |wire| wire);
implement_varint!(ZigZag, i32, |value| to_zigzag(value).into(), |wire| from_zigzag(wire));
implement_varint!(ZigZag, i64, |value| (value << 1 ^ value >> 63) as u64, |wire| {
    (wire >> 1) as i64 ^ -((wire & 1) as i64)
});

macro_rules! implement_fixed {
    ($($type:ty),+) => {$(
        impl FieldType<$type> for Fixed {
            #[inline(always)]
            fn write_value(value: &$type, output: &mut Output) {
                output.put_slice(&value.to_le_bytes());
            }

            #[inline(always)]
            fn read(value: &mut $type, bytes: &mut &[u8], _: &mut Decoder<'_>) -> Option<()> {
                let (&encoded, rest) = bytes.split_first_chunk()?;
                *value = <$type>::from_le_bytes(encoded);
                *bytes = rest;
                Some(())
            }

            fn count_packed_values(values: &[u8]) -> usize {
                values.len() / size_of::<$type>()
            }
        }
    )+};
}

implement_fixed!(f32, f64, i32, i64, u32, u64);

impl FieldType<String> for Delimited {
    #[inline(always)]
    fn write_value(value: &String, output: &mut Output) {
        put_varint(value.len() as u64, output);
        output.put_slice(value.as_bytes());
    }

    #[inline(always)]
    fn write(key: u64, value: &String, output: &mut Output) {
        put_key_and_length(key, value.len(), output);
        output.put_slice(value.as_bytes());
    }

    #[inline(always)]
    fn read(value: &mut String, bytes: &mut &[u8], _: &mut Decoder<'_>) -> Option<()> {
        *value = str::from_utf8(read_delimited(bytes)?).ok()?.to_owned();
        Some(())
    }
}

impl FieldType<Bytes> for Delimited {
    #[inline(always)]
    fn write_value(value: &Bytes, output: &mut Output) {
        put_varint(value.len() as u64, output);
        put_shared_bytes(value, output);
    }

    #[inline(always)]
    fn write(key: u64, value: &Bytes, output: &mut Output) {
        put_key_and_length(key, value.len(), output);
        put_shared_bytes(value, output);
    }

    #[inline(always)]
    fn read(value: &mut Bytes, bytes: &mut &[u8], decoder: &mut Decoder<'_>) -> Option<()> {
        *value = decoder.create_bytes(read_delimited(bytes)?);
        Some(())
    }
}

/// Copies a small value and shares a large one. A clone costs two atomic operations and often an
/// allocation.
#[inline(always)]
pub(in super::super) fn put_shared_bytes(value: &Bytes, output: &mut impl BufMut) {
    if value.len() < SPLICE_BYTES { output.put_slice(value) } else { output.put(value.clone()) }
}
