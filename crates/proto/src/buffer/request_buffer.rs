//! Holds one request after another, in a form that decoded fields can share.

use std::{fmt, mem};

use bytes::{Bytes, BytesMut};

use super::input::Input;

/// A request up to this size is copied. A larger one shares the buffer that it was received in.
const MAX_COPIED_BYTES: usize = 16 << 10;
const MIN_CAPACITY: usize = 128;

/// A reusable buffer. It allocates only when a request does not fit, or a field of the previous one is still in use.
#[derive(Default)]
pub struct RequestBuffer {
    copy: Bytes,
    capacity: usize,
    /// A large request and the size of the allocation that it pins. It overrides `copy`.
    shared: Option<Box<(Bytes, usize)>>,
}

impl RequestBuffer {
    /// The memory that it retains after [`Self::release_shared`].
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Replaces the contents with `request`, which is a part of `source`.
    #[inline(always)]
    pub fn store<'a>(&mut self, request: &'a [u8], source: &Input<'a>) {
        if request.len() > MAX_COPIED_BYTES {
            return self.share(request, source);
        }
        // This takes over the allocation if it is unshared, and otherwise copies the old request.
        let mut buffer = BytesMut::from(mem::take(&mut self.copy));
        if buffer.capacity() < self.capacity.max(request.len()) {
            buffer = self.allocate(request.len());
        }
        buffer.clear();
        buffer.extend_from_slice(request);
        self.copy = buffer.freeze();
    }

    /// Must be called before the next [`Self::store`].
    #[inline]
    pub fn release_shared(&mut self) {
        self.shared = None;
    }

    /// The stored request.
    #[inline(always)]
    pub fn as_input(&self) -> Input<'_> {
        match self.shared.as_deref() {
            None => Input::shared_within(&self.copy, self.capacity),
            Some((request, capacity)) => Input::shared_within(request, *capacity),
        }
    }

    #[inline(never)]
    fn share<'a>(&mut self, request: &'a [u8], source: &Input<'a>) {
        self.shared = Some(source.part(request).into_shared().into());
    }

    #[cold]
    fn allocate(&mut self, len: usize) -> BytesMut {
        self.capacity = len.max(MIN_CAPACITY).next_power_of_two();
        // Splitting makes the buffer reference-counted now, so that sharing it allocates nothing.
        BytesMut::zeroed(self.capacity).split()
    }
}

/// Omits the request, which may contain passwords.
impl fmt::Debug for RequestBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBuffer").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;

    #[test]
    fn buffer_is_reused_unless_a_field_is_kept() {
        let mut buffer = RequestBuffer::default();
        let source = Input::new(&[]);
        buffer.store(b"first", &source);
        let address = buffer.as_input().rest().as_ptr();
        buffer.store(b"second", &source);
        let field = buffer.as_input().copy_to_bytes(6);
        assert_eq!(field.as_ptr(), address);
        buffer.store(b"third", &source);
        assert_eq!((&field[..], buffer.as_input().rest()), (&b"second"[..], &b"third"[..]));
    }
}
