//! A cursor over one received message.

use std::fmt;

use bytes::{Buf, Bytes};

use super::decode_error::DecodeError;

/// A field shares its message's buffer only if the buffer is at most this many times its size, so
/// that a retained field pins a bounded amount of memory.
pub const MAX_SHARED_RATIO: usize = 16;
/// Buffers up to this size are shared by fields of any size.
const ALWAYS_SHARED_BYTES: usize = 512;

/// A message may decode to this much memory, plus [`DECODED_RATIO`] times its size.
const DECODED_BASE_BYTES: usize = 1 << 20;
const DECODED_RATIO: usize = 64;

/// The unread part of a request or response.
///
/// [`Buf::copy_to_bytes`] shares the underlying buffer unless the field is much smaller than it.
#[derive(Clone)]
pub struct Input<'a> {
    rest: &'a [u8],
    /// The buffer that contains `rest`, if it can be shared.
    owner: Option<&'a Bytes>,
    /// The size of the allocation that a slice of `owner` pins.
    owner_capacity: usize,
    /// The memory that decoding may still allocate.
    decode_budget_bytes: usize,
}

impl<'a> Input<'a> {
    /// Reads from borrowed bytes. Decoded fields are copies.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let decode_budget_bytes = DECODED_BASE_BYTES + DECODED_RATIO * bytes.len();
        Self { rest: bytes, owner: None, owner_capacity: 0, decode_budget_bytes }
    }

    /// Reads from `bytes`, which decoded fields may share.
    #[inline]
    pub fn shared(bytes: &'a Bytes) -> Self {
        Self::shared_within(bytes, bytes.len())
    }

    /// As [`Self::shared`], where `bytes` is part of an allocation of `capacity` bytes.
    #[inline]
    #[doc(hidden)]
    pub fn shared_within(bytes: &'a Bytes, capacity: usize) -> Self {
        Self { owner: Some(bytes), owner_capacity: capacity, ..Self::new(bytes) }
    }

    /// Returns an input over `bytes`, a slice of the same buffer, with its own decode budget.
    #[inline]
    #[doc(hidden)]
    pub fn part(&self, bytes: &'a [u8]) -> Self {
        Self { owner: self.owner, owner_capacity: self.owner_capacity, ..Self::new(bytes) }
    }

    /// Returns the unread bytes, and the size of the allocation that they pin.
    #[doc(hidden)]
    pub fn into_shared(mut self) -> (Bytes, usize) {
        let start = self.rest.as_ptr();
        let bytes = self.copy_to_bytes(self.rest.len());
        let capacity = if bytes.as_ptr() == start { self.owner_capacity } else { bytes.len() };
        (bytes, capacity)
    }

    /// Lowers the total that [`Self::spend`] allows to at most `bytes`.
    #[inline]
    #[doc(hidden)]
    pub fn limit_decoded(mut self, bytes: usize) -> Self {
        self.decode_budget_bytes = self.decode_budget_bytes.min(bytes);
        self
    }

    /// The bytes not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads `len` bytes without copying them.
    #[inline]
    pub fn read(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or_else(DecodeError::truncated)
    }

    /// Returns `field`, a slice of the same buffer, as [`Buf::copy_to_bytes`] does.
    #[inline(always)]
    pub(crate) fn share_or_copy(&self, field: &[u8]) -> Bytes {
        let len = field.len();
        let should_share = self.owner_capacity <= ALWAYS_SHARED_BYTES.max(len * MAX_SHARED_RATIO);
        match self.owner {
            Some(owner) if should_share && len > 0 => {
                // `slice_ref` does the same, but is never inlined.
                let start = field.as_ptr().addr() - owner.as_ptr().addr();
                owner.slice(start..start + len)
            }
            _ => Bytes::copy_from_slice(field),
        }
    }

    /// Accounts for memory that decoding is about to allocate beyond the message's own bytes, such
    /// as the elements of a list. Fails once the total exceeds the message's decode budget.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.decode_budget_bytes =
            self.decode_budget_bytes.checked_sub(bytes).ok_or(DecodeError::TooLarge)?;
        Ok(())
    }
}

/// Omits the bytes, which may contain passwords.
impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("remaining", &self.rest.len()).finish_non_exhaustive()
    }
}

impl Buf for Input<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.rest
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.rest = &self.rest[len..];
    }

    #[inline(always)]
    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let (field, rest) = self.rest.split_at(len);
        self.rest = rest;
        self.share_or_copy(field)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_field_does_not_pin_a_large_buffer() {
        let buffer = Bytes::from(vec![7; 1 << 20]);
        let mut input = Input::shared(&buffer);
        let small = input.copy_to_bytes(100);
        assert!(buffer.is_unique());
        let large = input.copy_to_bytes(500_000);
        assert_eq!(large.as_ptr(), buffer[100..].as_ptr());
        assert_eq!(small, vec![7; 100]);
    }

    #[test]
    fn spend_fails_beyond_the_decode_budget() {
        let mut input = Input::new(&[0; 10]).limit_decoded(100);
        assert_eq!(input.spend(100), Ok(()));
        assert_eq!(input.spend(1), Err(DecodeError::TooLarge));
    }
}
