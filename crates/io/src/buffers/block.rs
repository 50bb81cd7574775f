//! Buffers for large frames, which handlers and responses share without a copy.
//!
//! Each block is an anonymous mapping: a page becomes resident only when bytes arrive in it, and
//! unmapping returns the memory to the kernel at once.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use parking_lot::Mutex;
use rustix::param::page_size;

/// The maximum resident memory that a pool keeps for reuse, unless its owner sets less.
const MAX_POOLED_BYTES: usize = 96 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// One event loop's free blocks. Other threads return blocks too, so the per-call paths use
/// `try_lock`.
#[derive(Clone, Default)]
pub(crate) struct BlockPool {
    free: Arc<Mutex<FreeList>>,
    /// The resident memory of the blocks that are in use.
    block_bytes: Arc<AtomicUsize>,
}

struct FreeList {
    /// The most recently used last.
    mappings: Vec<Mapping>,
    /// How many of the first `mappings` have not been taken since the last trim.
    unused_count: usize,
    resident_bytes: usize,
    max_bytes: usize,
}

impl Default for FreeList {
    fn default() -> Self {
        Self {
            mappings: Vec::new(),
            unused_count: 0,
            resident_bytes: 0,
            max_bytes: MAX_POOLED_BYTES,
        }
    }
}

struct Mapping {
    memory: MmapRaw,
    resident_bytes: AtomicUsize,
}

/// A mapping that returns to its pool when dropped.
struct PooledMapping {
    mapping: Option<Mapping>,
    pool: Weak<Mutex<FreeList>>,
    block_bytes: Arc<AtomicUsize>,
}

/// An append-only buffer. Bytes never change once they are written, so slices can be shared.
pub(crate) struct Block {
    pooled: Arc<PooledMapping>,
    unread: Range<usize>,
}

/// A written range of a block.
struct BlockSlice(Arc<PooledMapping>, Range<usize>);

impl BlockPool {
    pub(crate) fn limit_pooled_bytes(&self, max_bytes: usize) {
        self.free.lock().max_bytes = max_bytes.min(MAX_POOLED_BYTES);
    }

    /// An empty block of at least `capacity` bytes.
    pub(crate) fn take(&self, capacity: usize) -> io::Result<Block> {
        let capacity = capacity.next_power_of_two();
        let pooled = self.free.try_lock().and_then(|mut free| free.take(capacity));
        let mapping = pooled.map_or_else(|| Mapping::new(capacity), Ok)?;
        self.block_bytes.fetch_add(mapping.resident_bytes(), Relaxed);
        let pool = Arc::downgrade(&self.free);
        let block_bytes = self.block_bytes.clone();
        Ok(Block {
            pooled: Arc::new(PooledMapping { mapping: Some(mapping), pool, block_bytes }),
            unread: 0..0,
        })
    }

    pub(crate) fn block_bytes(&self) -> usize {
        self.block_bytes.load(Relaxed)
    }

    pub(crate) fn clear(&self) {
        let mut free = self.free.lock();
        *free = FreeList { max_bytes: free.max_bytes, ..FreeList::default() };
    }

    /// Unmaps the blocks that have not been taken since the last call. Returns whether any block
    /// remains, free or in use.
    pub(crate) fn trim(&self) -> bool {
        let mut free = self.free.lock();
        let unused_count = free.unused_count;
        let freed_bytes: usize =
            free.mappings.drain(..unused_count).map(|mapping| mapping.resident_bytes()).sum();
        free.resident_bytes -= freed_bytes;
        free.unused_count = free.mappings.len();
        free.unused_count > 0 || Arc::weak_count(&self.free) > 0
    }
}

impl FreeList {
    fn take(&mut self, capacity: usize) -> Option<Mapping> {
        let index = self.mappings.iter().rposition(|mapping| mapping.memory.len() == capacity)?;
        self.unused_count -= usize::from(index < self.unused_count);
        let mapping = self.mappings.remove(index);
        self.resident_bytes -= mapping.resident_bytes();
        Some(mapping)
    }
}

impl Mapping {
    fn new(capacity: usize) -> io::Result<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(capacity).no_reserve_swap().map_anon()?);
        if capacity > HUGE_PAGE_BYTES {
            // Huge pages reduce page faults. The start is excluded, or a few bytes would make a
            // huge page resident.
            _ = memory.advise_range(Advice::HugePage, HUGE_PAGE_BYTES, capacity - HUGE_PAGE_BYTES);
        }
        Ok(Self { memory, resident_bytes: AtomicUsize::new(0) })
    }

    fn resident_bytes(&self) -> usize {
        self.resident_bytes.load(Relaxed)
    }
}

impl PooledMapping {
    fn mapping(&self) -> &Mapping {
        self.mapping.as_ref().expect("present until drop")
    }

    /// # Safety
    /// `range` must have been written.
    unsafe fn get_written_bytes(&self, range: &Range<usize>) -> &[u8] {
        // SAFETY: written bytes lie within the mapping, and do not change until `self` is dropped.
        unsafe {
            std::slice::from_raw_parts(self.mapping().memory.as_ptr().add(range.start), range.len())
        }
    }
}

impl Drop for PooledMapping {
    fn drop(&mut self) {
        self.block_bytes.fetch_sub(self.mapping().resident_bytes(), Relaxed);
        if let (Some(mapping), Some(pool)) = (self.mapping.take(), self.pool.upgrade())
            && let Some(mut free) = pool.try_lock()
            && free.resident_bytes + mapping.resident_bytes() <= free.max_bytes
        {
            free.resident_bytes += mapping.resident_bytes();
            free.mappings.push(mapping);
        }
    }
}

impl Block {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `unread` grows only in `fill`, over bytes that were written.
        unsafe { self.pooled.get_written_bytes(&self.unread) }
    }

    /// The unread bytes, as a reference-counted slice.
    pub(crate) fn share(&self) -> Bytes {
        Bytes::from_owner(BlockSlice(self.pooled.clone(), self.unread.clone()))
    }

    pub(crate) fn consume(&mut self, len: usize) {
        assert!(len <= self.unread.len());
        self.unread.start += len;
    }

    /// The maximum number of unread bytes.
    pub(crate) fn capacity(&self) -> usize {
        self.pooled.mapping().memory.len() - self.unread.start
    }

    /// The block's resident memory.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.pooled.mapping().resident_bytes()
    }

    /// Frees the pages that an earlier use left resident after the received bytes.
    pub(crate) fn release_unused_pages(&mut self) {
        let mapping = self.pooled.mapping();
        let kept_bytes = self.unread.end.next_multiple_of(page_size());
        let unused_bytes = mapping.resident_bytes().saturating_sub(kept_bytes);
        // SAFETY: no slice refers to bytes after `unread.end`. The range starts at a multiple of the
        // system's page size, so it shares no page with earlier bytes.
        let release_pages = || unsafe {
            mapping.memory.unchecked_advise_range(
                UncheckedAdvice::DontNeed,
                kept_bytes,
                unused_bytes,
            )
        };
        if unused_bytes > 0 && release_pages().is_ok() {
            mapping.resident_bytes.store(kept_bytes, Relaxed);
            self.pooled.block_bytes.fetch_sub(unused_bytes, Relaxed);
        }
    }

    /// Passes the spare capacity to `write`, which returns how many bytes to append. The spare
    /// capacity holds zeros or bytes of an earlier use.
    pub(crate) fn fill(
        &mut self,
        write: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mapping = self.pooled.mapping();
        let spare_bytes = mapping.memory.len() - self.unread.end;
        // SAFETY: slices cover only bytes before `unread.end`, and the mapping has no other block,
        // so this reference is exclusive. An anonymous mapping starts as zeros and is written only
        // through `&mut [u8]`, so every byte is initialized.
        let spare = unsafe {
            std::slice::from_raw_parts_mut(
                mapping.memory.as_mut_ptr().add(self.unread.end),
                spare_bytes,
            )
        };
        let len = write(spare)?;
        assert!(len <= spare_bytes);
        self.unread.end += len;
        if let added_bytes @ 1.. = self.unread.end.saturating_sub(mapping.resident_bytes()) {
            mapping.resident_bytes.store(self.unread.end, Relaxed);
            self.pooled.block_bytes.fetch_add(added_bytes, Relaxed);
        }
        Ok(len)
    }

    /// Appends `bytes`. Panics if they exceed the spare capacity.
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        _ = self.fill(|spare| {
            spare[..bytes.len()].copy_from_slice(bytes);
            Ok(bytes.len())
        });
    }
}

impl AsRef<[u8]> for BlockSlice {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range was a block's `unread`.
        unsafe { self.0.get_written_bytes(&self.1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_is_reused_only_after_its_slices_are_dropped() {
        let pool = BlockPool::default();
        let mut block = pool.take(4096).unwrap();
        block.extend(b"kept");
        let slice = block.share();
        block.extend(b" and more");
        drop(block);
        pool.take(4096).unwrap().extend(b"else");
        assert_eq!(slice, "kept");

        let address = slice.as_ptr();
        drop(slice);
        assert_eq!(pool.take(4096).unwrap().bytes().as_ptr(), address);
        assert!(pool.trim(), "recently used blocks stay");
        assert!(!pool.trim());
    }

    #[test]
    fn releasing_unused_pages_keeps_received_bytes() {
        let pool = BlockPool::default();
        let capacity = 4 * page_size();
        pool.take(capacity).unwrap().extend(&vec![1; capacity]);
        let mut block = pool.take(capacity).unwrap();
        let received = vec![2; page_size() + 1];
        block.extend(&received);
        let slice = block.share();
        block.release_unused_pages();
        assert_eq!(pool.block_bytes(), 2 * page_size());
        assert!(slice == received);
    }
}
