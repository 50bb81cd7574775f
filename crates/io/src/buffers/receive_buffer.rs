//! The received bytes of a stream that its owner has not consumed. An empty buffer holds no memory.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use bytes::Buf;
use ringcall_proto::buffer::Input;

use super::block::{Block, BlockPool};
use crate::backend::interface::SHARED_BUFFER_BYTES;
use crate::sys;

/// A block holds this many frames, so that one receive can deliver several.
const FRAMES_PER_BLOCK: usize = 4;
/// A block exceeds this size only if a single frame does.
const MULTI_FRAME_BLOCK_BYTES: usize = 512 << 10;
/// Fewer bytes than this never get a block, regardless of the frame length that they declare.
const MIN_BLOCK_CONTENT_BYTES: usize = SHARED_BUFFER_BYTES / 2;
/// A receive of up to this size takes no block.
pub(crate) const MAX_SMALL_RECEIVE_BYTES: usize = MIN_BLOCK_CONTENT_BYTES - 1;

#[derive(Default)]
pub(crate) struct ReceiveBuffer {
    storage: Storage,
    /// The length at which the owner can parse its next frame.
    awaited_bytes: usize,
    /// The size of the latest large frame, as an estimate of the next.
    large_frame_bytes: usize,
}

enum Storage {
    Small(Vec<u8>),
    Large(Block),
}

impl Default for Storage {
    fn default() -> Self {
        Self::Small(Vec::new())
    }
}

impl ReceiveBuffer {
    fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Small(bytes) => bytes,
            Storage::Large(block) => block.bytes(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes().len()
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        match &self.storage {
            Storage::Small(bytes) => bytes.capacity(),
            Storage::Large(block) => block.resident_bytes(),
        }
    }

    pub(crate) fn release_unused_pages(&mut self) {
        if let Storage::Large(block) = &mut self.storage {
            block.release_unused_pages();
        }
    }

    pub(crate) fn awaited_bytes(&self) -> usize {
        self.awaited_bytes
    }

    /// Whether the buffer holds the awaited bytes.
    pub(crate) fn is_ready(&self) -> bool {
        self.len() >= self.awaited_bytes.max(1)
    }

    /// Whether the frame being received is too large for the shared buffers.
    pub(crate) fn awaits_large_frame(&self) -> bool {
        self.awaited_bytes > SHARED_BUFFER_BYTES
    }

    pub(crate) fn append(&mut self, bytes: &[u8], pool: &BlockPool) -> io::Result<()> {
        let len = self.len() + bytes.len();
        match &mut self.storage {
            Storage::Small(small)
                if len < MIN_BLOCK_CONTENT_BYTES
                    || self.awaited_bytes.max(len) <= SHARED_BUFFER_BYTES =>
            {
                small.extend_from_slice(bytes);
            }
            _ => self.reserve_block(len, pool)?.extend(bytes),
        }
        Ok(())
    }

    /// Receives up to `max_bytes` without a shared buffer. Returns the byte count, and whether the
    /// socket may hold more.
    pub(crate) fn receive(
        &mut self,
        socket: BorrowedFd<'_>,
        max_bytes: usize,
        pool: &BlockPool,
    ) -> io::Result<(usize, bool)> {
        if max_bytes <= MAX_SMALL_RECEIVE_BYTES && matches!(self.storage, Storage::Small(_)) {
            // A mapping would cost far more than the copy.
            let mut spare = [const { MaybeUninit::uninit() }; MIN_BLOCK_CONTENT_BYTES];
            let bytes = sys::socket::receive_uninit(socket, &mut spare[..max_bytes])?;
            self.append(bytes, pool)?;
            return Ok((bytes.len(), bytes.len() == max_bytes));
        }
        // A receive stops at the end of a very large frame, so that its block is freed when the
        // call ends.
        let mut receive_limit = match self.awaited_bytes {
            awaited_bytes @ MULTI_FRAME_BLOCK_BYTES.. if awaited_bytes > self.len() => {
                awaited_bytes - self.len()
            }
            _ => MULTI_FRAME_BLOCK_BYTES,
        };
        let received = self.reserve_block(self.len() + 1, pool)?.fill(|spare| {
            receive_limit = receive_limit.min(spare.len()).min(max_bytes);
            sys::socket::receive(socket, &mut spare[..receive_limit])
        });
        if !self.is_ready() {
            self.shrink();
        }
        received.map(|len| (len, len == receive_limit))
    }

    /// Passes the bytes to `reader`, which advances past those that it consumes and returns how
    /// many it needs to continue.
    pub(crate) fn read(&mut self, reader: impl FnOnce(&mut Input<'_>) -> usize) {
        let awaited_bytes = match &mut self.storage {
            Storage::Small(bytes) => {
                let mut input = Input::new(bytes);
                let awaited_bytes = reader(&mut input);
                let consumed = bytes.len() - input.remaining();
                bytes.drain(..consumed);
                awaited_bytes
            }
            Storage::Large(block) => {
                let bytes = block.share();
                let mut input = Input::shared_within(&bytes, block.resident_bytes());
                let awaited_bytes = reader(&mut input);
                block.consume(bytes.len() - input.remaining());
                awaited_bytes
            }
        };
        self.set_awaited_bytes(awaited_bytes);
        self.shrink();
    }

    #[inline]
    pub(crate) fn set_awaited_bytes(&mut self, awaited_bytes: usize) {
        self.awaited_bytes = awaited_bytes;
        if self.awaits_large_frame() {
            self.large_frame_bytes = awaited_bytes;
        }
    }

    /// Moves the bytes to a new block, unless the current one can hold `len` bytes and the awaited
    /// frame.
    fn reserve_block(&mut self, len: usize, pool: &BlockPool) -> io::Result<&mut Block> {
        if !matches!(&self.storage, Storage::Large(block) if block.capacity() >= len.max(self.awaited_bytes))
        {
            let frame_bytes = self.large_frame_bytes.max(SHARED_BUFFER_BYTES);
            let mut block = pool.take(
                (FRAMES_PER_BLOCK * frame_bytes)
                    .min(MULTI_FRAME_BLOCK_BYTES)
                    .max(frame_bytes)
                    .max(len),
            )?;
            block.extend(self.bytes());
            self.storage = Storage::Large(block);
        }
        match &mut self.storage {
            Storage::Large(block) => Ok(block),
            Storage::Small(_) => unreachable!("replaced above"),
        }
    }

    fn shrink(&mut self) {
        let is_large = matches!(self.storage, Storage::Large(_));
        if self.len() == 0 || (is_large && self.len() < MIN_BLOCK_CONTENT_BYTES) {
            self.storage = Storage::Small(self.bytes().to_vec());
        }
    }
}
