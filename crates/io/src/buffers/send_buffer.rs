//! A stream's unsent bytes.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};
use ringcall_proto::buffer::Output;

const MAX_CHUNKS_PER_SEND: usize = 64;
/// A buffer with a larger capacity is freed and not pooled.
const MAX_POOLED_BUFFER_BYTES: usize = 256 << 10;
const MAX_POOL_BYTES: usize = 4 << 20;

/// A stream's unsent bytes. All that is written in one iteration of the event loop goes in one
/// send.
#[derive(Default)]
pub struct SendBuffer {
    /// The bytes that precede `output`: spliced payloads, and the remainder of a partial send.
    frozen_chunks: VecDeque<Bytes>,
    /// The length of `frozen_chunks`, plus the bytes that a security layer has taken for wrapping.
    frozen_len: usize,
    /// The sent bytes of the first chunk, whose memory is freed only as a whole.
    sent_prefix_len: usize,
    output: Output,
    /// The length of the send in flight.
    submitted_len: usize,
}

/// The allocations of empty send buffers, so that an idle stream holds none.
#[derive(Default)]
pub(crate) struct BufferPool {
    buffers: Vec<Vec<u8>>,
    /// The sum of their capacities.
    bytes: usize,
}

impl SendBuffer {
    /// The buffer to append to.
    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    /// How many bytes are unsent.
    #[inline]
    pub fn len(&self) -> usize {
        self.frozen_len + self.output.len()
    }

    /// The memory that the unsent bytes keep alive.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.sent_prefix_len + self.len()
    }

    /// Whether every byte has been sent.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frozen_len == 0 && self.output.is_empty()
    }

    /// Whether [`Self::submit`] has any bytes to pass.
    #[inline]
    pub(crate) fn has_bytes_to_send(&self) -> bool {
        !self.output.is_empty() || !self.frozen_chunks.is_empty()
    }

    /// Moves the written bytes to `unwrapped`. They still count as unsent.
    pub(crate) fn take_for_wrapping(&mut self, unwrapped: &mut Output) {
        self.frozen_len += self.output.len();
        unwrapped.append(&mut self.output);
    }

    /// Queues `wrapped`, which replaces `len` bytes that were taken for wrapping.
    pub(crate) fn push_wrapped(&mut self, len: usize, wrapped: Bytes) {
        self.frozen_len = self.frozen_len - len + wrapped.len();
        self.frozen_chunks.push_back(wrapped);
    }

    /// Inserts `bytes` before all unsent bytes.
    pub(crate) fn push_front(&mut self, bytes: Bytes) {
        self.frozen_len += bytes.len();
        self.frozen_chunks.push_front(bytes);
    }

    /// Passes the next bytes to `send`. They do not move until the buffer is next modified.
    pub(crate) fn submit(&mut self, send: impl FnOnce(&[IoSlice<'_>])) {
        if let (true, Some(bytes)) = (self.frozen_chunks.is_empty(), self.output.contiguous()) {
            self.submitted_len = bytes.len();
            return send(&[IoSlice::new(bytes)]);
        }
        self.freeze();
        let slices: Vec<_> = self
            .frozen_chunks
            .iter()
            .take(MAX_CHUNKS_PER_SEND)
            .map(|chunk| IoSlice::new(chunk))
            .collect();
        self.submitted_len = slices.iter().map(|chunk| chunk.len()).sum();
        send(&slices);
    }

    /// Removes the first `len` bytes. Returns whether the send was complete.
    pub(crate) fn record_sent(&mut self, len: usize) -> bool {
        if self.frozen_chunks.is_empty() && len == self.output.len() {
            self.output.clear();
            return true;
        }
        self.freeze();
        self.frozen_len -= len;
        let mut remaining = len;
        while let Some(chunk) = self.frozen_chunks.pop_front_if(|chunk| chunk.len() <= remaining) {
            remaining -= chunk.len();
            self.sent_prefix_len = 0;
        }
        self.sent_prefix_len += remaining;
        match self.frozen_chunks.front_mut() {
            Some(chunk) => chunk.advance(remaining),
            None => self.frozen_chunks = VecDeque::new(),
        }
        len == self.submitted_len
    }

    pub(crate) fn freeze(&mut self) {
        self.frozen_len += self.output.len();
        self.frozen_chunks.extend(self.output.take_pieces());
    }
}

impl BufferPool {
    #[inline]
    pub(crate) fn attach(&mut self, send_buffer: &mut SendBuffer) {
        if send_buffer.output.tail().capacity() == 0 {
            let buffer = self.buffers.pop().unwrap_or_default();
            self.bytes -= buffer.capacity();
            *send_buffer.output.tail() = buffer;
        }
    }

    pub(crate) fn reclaim(&mut self, send_buffer: &mut SendBuffer) {
        if send_buffer.output.tail().is_empty() {
            let buffer = mem::take(send_buffer.output.tail());
            if (1..=MAX_POOLED_BUFFER_BYTES).contains(&buffer.capacity())
                && self.bytes + buffer.capacity() <= MAX_POOL_BYTES
            {
                self.bytes += buffer.capacity();
                self.buffers.push(buffer);
            }
        }
    }

    pub(crate) fn trim(&mut self) {
        *self = Self::default();
    }
}
