//! io_uring's provided buffers: the kernel selects one for each receive, on any stream of the ring.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use memmap2::{MmapMut, MmapRaw};

use super::interface::SHARED_BUFFER_BYTES;

pub(crate) const GROUP_ID: u16 = 0;

/// Not a power of two, or the starts of all buffers would compete for the same cache sets.
const STRIDE_BYTES: usize = SHARED_BUFFER_BYTES + 320;
/// The kernel uses the buffers in FIFO order, so a small number stays in the CPU cache.
const INITIAL_BUFFER_COUNT: u16 = 8;

pub(crate) struct BufferRing {
    /// The ring of entries, then the buffers.
    memory: Option<MmapRaw>,
    entries: *mut BufRingEntry,
    buffers: *mut u8,
    /// For each buffer that the kernel has filled and no longer owns, the received length.
    received_lens: Box<[Option<u32>]>,
    capacity: u16,
    /// How many buffers circulate. The pages of the others have never been touched.
    active_count: u16,
    tail: u16,
}

impl BufferRing {
    /// `capacity` is a power of two.
    ///
    /// # Safety
    /// Before dropping this, unregister [`GROUP_ID`] from `ring` or call [`Self::leak`].
    pub(crate) unsafe fn register(ring: &IoUring, capacity: u16) -> io::Result<Self> {
        assert!(capacity.is_power_of_two(), "capacity {capacity} is not a power of two");
        let entries_bytes = usize::from(capacity) * size_of::<BufRingEntry>();
        let memory =
            MmapRaw::from(MmapMut::map_anon(entries_bytes + usize::from(capacity) * STRIDE_BYTES)?);
        let start = memory.as_mut_ptr();
        // SAFETY: the entries are page-aligned and zeroed, and the caller keeps them mapped.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(start as u64, capacity, GROUP_ID, 0)
        }?;
        let mut buffer_ring = Self {
            memory: Some(memory),
            entries: start.cast(),
            buffers: start.wrapping_add(entries_bytes),
            received_lens: vec![None; capacity.into()].into(),
            capacity,
            active_count: 0,
            tail: 0,
        };
        buffer_ring.grow();
        Ok(buffer_ring)
    }

    /// Doubles the active buffers if `starved_count`, the number of streams that found none, is
    /// large. A few streams with high throughput would exhaust any number of buffers.
    pub(crate) fn grow_if_needed(&mut self, starved_count: usize) {
        if starved_count > usize::from(self.active_count / 4) {
            self.grow();
        }
    }

    fn grow(&mut self) {
        let new_count = (self.active_count * 2).max(INITIAL_BUFFER_COUNT).min(self.capacity);
        for buffer in self.active_count..new_count {
            self.provide(buffer);
        }
        self.active_count = new_count;
    }

    /// Adds `buffer`, which the kernel must not own, to the ring.
    fn provide(&mut self, buffer: u16) {
        // SAFETY: the index is within the ring, and the kernel does not read an entry at or past
        // the tail. No other thread runs this ring's work, so nothing else touches the entry.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail & (self.capacity - 1))) };
        entry.set_addr(self.get_buffer_start(buffer.into()) as u64);
        entry.set_len(SHARED_BUFFER_BYTES as u32);
        entry.set_bid(buffer);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned u16 inside the first entry, written only here.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }

    /// Takes ownership of `buffer` from the kernel.
    ///
    /// # Safety
    /// A completion of this ring must have reported `len` bytes in `buffer`, and must be passed here
    /// only once.
    pub(crate) unsafe fn mark_received(&mut self, buffer: u16, len: u32) {
        self.received_lens[usize::from(buffer)] = Some(len);
    }

    /// The received bytes of `buffer`. Panics if the kernel owns it.
    pub(crate) fn get_bytes(&self, buffer: u16) -> &[u8] {
        let len = self.received_lens[usize::from(buffer)].expect("the kernel owns the buffer");
        // SAFETY: by `mark_received`, `len` bytes of the buffer are initialized. The kernel writes
        // to it again only after `release`, which cannot be called during this borrow.
        unsafe { std::slice::from_raw_parts(self.get_buffer_start(buffer.into()), len as usize) }
    }

    /// Returns `buffer` to the kernel. Panics if the kernel owns it already.
    pub(crate) fn release(&mut self, buffer: u16) {
        self.received_lens[usize::from(buffer)].take().expect("the kernel owns the buffer");
        self.provide(buffer);
    }

    /// Keeps the memory mapped permanently, because the kernel may still write to it.
    pub(crate) fn leak(&mut self) {
        _ = ManuallyDrop::new(self.memory.take());
    }

    fn get_buffer_start(&self, buffer: usize) -> *mut u8 {
        self.buffers.wrapping_add(buffer * STRIDE_BYTES)
    }
}
