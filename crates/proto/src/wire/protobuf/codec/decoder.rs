//! The limits of one decoding, and the parts of it that depend on no field type.

use bytes::Bytes;

use super::super::prescan::{INITIAL_CAPACITY, MAX_DEPTH};
use super::varint::{read_delimited, read_varint};
use crate::buffer::Input;
use crate::wire::field::{DELIMITED, FIXED32, FIXED64, VARINT};

/// The state that the messages of one body share while they are decoded.
#[derive(Debug)]
pub struct Decoder<'a> {
    /// Positioned after the body. It has the decode budget, and the buffer that fields may share.
    input: Input<'a>,
    depth: u32,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub(super) fn new(input: Input<'a>) -> Self {
        Self { input, depth: 0 }
    }

    #[inline]
    pub(super) fn into_input(self) -> Input<'a> {
        self.input
    }

    #[inline(always)]
    pub(super) fn enter_message(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth < MAX_DEPTH).then_some(())
    }

    #[inline(always)]
    pub(super) fn leave_message(&mut self) {
        self.depth -= 1;
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, bytes: usize) -> Option<()> {
        self.input.spend(bytes).ok()
    }

    /// Charges `count` more elements of `list` to the decode budget, and then allocates them.
    #[inline]
    pub(super) fn reserve<T>(&mut self, list: &mut Vec<T>, count: usize) -> Option<()> {
        let spare_count = if list.is_empty() { INITIAL_CAPACITY - 1 } else { 0 };
        self.spend((count + spare_count).checked_mul(size_of::<T>())?)?;
        list.reserve(count);
        Some(())
    }

    #[inline(always)]
    pub(super) fn create_bytes(&self, field: &[u8]) -> Bytes {
        self.input.share_or_copy(field)
    }
}

/// Reads the key of the next field.
#[inline(always)]
pub fn read_key(bytes: &mut &[u8]) -> Option<u64> {
    read_varint(bytes)
}

/// Skips the value that follows `key`, and returns the remaining bytes. Fails on a group.
#[inline(never)]
pub fn skip_unknown_field(key: u64, mut bytes: &[u8]) -> Option<&[u8]> {
    match key & 7 {
        _ if key >> 3 == 0 || key > u32::MAX.into() => None,
        VARINT => read_varint(&mut bytes).map(|_| bytes),
        FIXED64 => bytes.get(8..),
        DELIMITED => read_delimited(&mut bytes).map(|_| bytes),
        FIXED32 => bytes.get(4..),
        _ => None,
    }
}

/// Returns the number of consecutive length-delimited values with `key`. `bytes` starts at the
/// first value, after its key.
#[inline]
pub(super) fn count_consecutive_values(key: u64, mut bytes: &[u8]) -> Option<usize> {
    let mut count = 0;
    loop {
        read_delimited(&mut bytes)?;
        count += 1;
        if bytes.is_empty() || read_key(&mut bytes)? != key {
            return Some(count);
        }
    }
}
