//! A message being written, which refers to large payloads instead of copying them.

use std::{fmt, mem};

use bytes::buf::UninitSlice;
use bytes::{Buf, BufMut, Bytes};

/// Below this size a copy is cheaper than another chunk to send.
pub(crate) const SPLICE_BYTES: usize = 5 << 10;
/// From this size, `append` moves the source's buffer instead of copying it.
const MIN_MOVED_TAIL_BYTES: usize = 32 << 10;
/// At this size, `append` starts a new buffer. After glibc has freed a buffer of megabytes, it lets
/// every thread's heap retain twice that size.
const MAX_APPENDED_TAIL_BYTES: usize = 64 << 10;

/// An output buffer. Write to it through [`BufMut`]; [`BufMut::put`] of a large [`Bytes`]
/// copies nothing.
#[derive(Clone, Default)]
pub struct Output {
    /// Everything written since the last splice.
    tail: Vec<u8>,
    /// The chunks that precede `tail`. Boxed, because most messages have no splice.
    head: Option<Box<Chunks>>,
}

#[derive(Clone, Default)]
struct Chunks {
    chunks: Vec<Bytes>,
    len: usize,
}

impl Output {
    /// An empty output.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many bytes have been written.
    #[inline]
    pub fn len(&self) -> usize {
        self.tail.len() + self.head.as_ref().map_or(0, |head| head.len)
    }

    /// Whether nothing has been written.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.head.is_none()
    }

    /// Discards the contents, and keeps the capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.tail.clear();
        // The test keeps the drop, which is never inlined, out of the usual path.
        if self.head.is_some() {
            self.head = None;
        }
    }

    /// Reserves capacity for `len` more copied bytes.
    #[inline]
    pub fn reserve(&mut self, len: usize) {
        self.tail.reserve(len);
    }

    /// Moves everything from `other` to the end of this.
    #[inline(always)]
    pub fn append(&mut self, other: &mut Self) {
        if other.head.is_some() || other.tail.len() >= MIN_MOVED_TAIL_BYTES {
            self.append_chunks(other);
        } else {
            if self.tail.len() >= MAX_APPENDED_TAIL_BYTES {
                self.freeze_tail();
            }
            self.tail.extend_from_slice(&other.tail);
            other.tail.clear();
        }
    }

    #[inline(never)]
    fn append_chunks(&mut self, other: &mut Self) {
        for chunk in other.take_pieces() {
            self.put(chunk);
        }
    }

    /// Returns the contents as one contiguous buffer.
    pub fn into_bytes(mut self) -> Bytes {
        mem::take(self.make_contiguous()).into()
    }

    /// Copies the contents to one buffer, unless they are already contiguous.
    #[doc(hidden)]
    pub fn make_contiguous(&mut self) -> &mut Vec<u8> {
        if self.head.is_some() {
            self.tail = self.take_pieces().concat();
        }
        &mut self.tail
    }

    /// The buffer that the next bytes are copied to, for writers that patch in a length afterwards.
    #[inline]
    #[doc(hidden)]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// The bytes, unless they are in several chunks.
    #[inline]
    #[doc(hidden)]
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.head.is_none().then_some(&self.tail)
    }

    /// Removes the contents and returns them as nonempty chunks.
    #[doc(hidden)]
    pub fn take_pieces(&mut self) -> Vec<Bytes> {
        self.freeze_tail();
        self.head.take().map_or_else(Vec::new, |head| head.chunks)
    }

    /// Replaces the byte at `offset`, which was copied and not spliced, with the nonempty
    /// `replacement`.
    #[inline]
    pub(crate) fn replace_byte(&mut self, offset: usize, replacement: &[u8]) {
        let head_len = self.len() - self.tail.len();
        match &mut self.head {
            Some(head) if offset < head_len => head.replace_byte(offset, replacement),
            _ => {
                let index = offset - head_len;
                let end = self.tail.len();
                self.tail.extend_from_slice(&replacement[1..]);
                self.tail.copy_within(index + 1..end, index + replacement.len());
                self.tail[index..][..replacement.len()].copy_from_slice(replacement);
            }
        }
    }

    #[inline(never)]
    fn splice(&mut self, chunk: Bytes) {
        self.freeze_tail();
        self.push_chunk(chunk);
    }

    #[inline(never)]
    fn freeze_tail(&mut self) {
        let chunk = match self.tail.len() {
            0 => return,
            // A short chunk must not pin a large allocation.
            len if len < self.tail.capacity() / 2 => Bytes::copy_from_slice(&self.tail),
            _ => mem::take(&mut self.tail).into(),
        };
        self.tail.clear();
        self.push_chunk(chunk);
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        let head = self.head.get_or_insert_default();
        head.len += chunk.len();
        head.chunks.push(chunk);
    }
}

impl Chunks {
    /// Copies the chunk that contains `offset`. The search starts at the end, because the bytes
    /// after `offset` are those of one message.
    fn replace_byte(&mut self, offset: usize, replacement: &[u8]) {
        let mut start = self.len;
        self.len += replacement.len() - 1;
        for chunk in self.chunks.iter_mut().rev() {
            start -= chunk.len();
            if let Some(index) = offset.checked_sub(start) {
                *chunk = [&chunk[..index], replacement, &chunk[index + 1..]].concat().into();
                return;
            }
        }
    }
}

/// Omits the bytes, which may contain passwords.
impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("len", &self.len()).finish_non_exhaustive()
    }
}

// SAFETY: the three methods that the trait's contract covers delegate to `Vec`'s implementation.
#[expect(unsafe_code)]
unsafe impl BufMut for Output {
    #[inline]
    fn remaining_mut(&self) -> usize {
        self.tail.remaining_mut()
    }

    #[inline]
    unsafe fn advance_mut(&mut self, len: usize) {
        // SAFETY: the caller has initialized `len` bytes of `chunk_mut`, which is the tail's.
        unsafe { self.tail.advance_mut(len) }
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.tail.chunk_mut()
    }

    #[inline]
    fn put<T: Buf>(&mut self, mut source: T) {
        match source.remaining() {
            len @ SPLICE_BYTES.. => self.splice(source.copy_to_bytes(len)),
            len if len == source.chunk().len() => {
                self.tail.extend_from_slice(source.chunk());
                source.advance(len);
            }
            _ => self.tail.put(source),
        }
    }

    #[inline]
    fn put_slice(&mut self, source: &[u8]) {
        self.tail.extend_from_slice(source);
    }

    #[inline]
    fn put_u8(&mut self, byte: u8) {
        self.tail.push(byte);
    }

    /// A copy of a fixed size is one store, where any other calls `memcpy`.
    #[inline]
    fn put_uint_le(&mut self, value: u64, len: usize) {
        let end = self.tail.len() + len;
        self.tail.extend_from_slice(&value.to_le_bytes());
        self.tail.truncate(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_payload_is_spliced_in_order_without_a_copy() {
        let payload = Bytes::from(vec![1; 100_000]);
        let mut body = Output::new();
        body.put_slice(b"before");
        body.put(payload.clone());
        body.put_slice(b"after");
        let mut frame = Output::new();
        frame.put_u8(b'>');
        frame.append(&mut body);

        assert!(body.is_empty());
        assert_eq!(frame.len(), 100_012);
        assert_eq!(frame.clone().take_pieces()[1].as_ptr(), payload.as_ptr());
        assert_eq!(frame.into_bytes(), [b">before", &payload[..], b"after"].concat());
    }

    #[test]
    fn put_consumes_its_source() {
        for len in [1, SPLICE_BYTES - 1, SPLICE_BYTES] {
            let payload = Bytes::from(vec![7; len]);
            let mut contiguous = payload.clone();
            let mut chained = payload.clone().chain(&b"end"[..]);
            let mut output = Output::new();
            output.put(&mut contiguous);
            output.put(&mut chained);
            assert_eq!((contiguous.remaining(), chained.remaining()), (0, 0), "{len} bytes");
            assert_eq!(output.into_bytes(), [&payload[..], &payload[..], b"end"].concat());
        }
    }

    #[test]
    fn repeated_appends_keep_the_tail_bounded() {
        let mut all = Output::new();
        let mut expected = Vec::new();
        for byte in 0..=255 {
            let mut reply = Output::new();
            reply.put_bytes(byte, 4000);
            all.append(&mut reply);
            expected.put_bytes(byte, 4000);
            assert!(all.tail.capacity() <= 2 * MAX_APPENDED_TAIL_BYTES);
        }
        assert_eq!(all.into_bytes(), expected);
    }
}
