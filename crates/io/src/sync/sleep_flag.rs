//! The handshake between a consumer thread that sleeps and the producers that queue work for it.

use super::primitives::atomic::Ordering::{Relaxed, SeqCst};
use super::primitives::atomic::{AtomicBool, fence};

/// Set while the consumer is asleep or about to sleep.
///
/// Each side writes, fences, and then reads what the other side writes. So either the consumer sees
/// the work, or the producer sees the flag. Every write is a swap, because loom does not order a
/// plain store against another thread's swap.
#[derive(Default)]
pub struct SleepFlag(AtomicBool);

impl SleepFlag {
    /// Sets the flag, and returns whether `has_work` is still false after that. In both cases the
    /// consumer must then call [`Self::mark_awake`].
    pub fn may_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.0.swap(true, Relaxed);
        fence(SeqCst);
        !has_work()
    }

    /// Clears the flag.
    pub fn mark_awake(&self) {
        self.0.swap(false, Relaxed);
    }

    /// For a producer that has queued work: whether the consumer is asleep or about to sleep.
    #[inline]
    pub fn is_asleep(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed)
    }

    /// For a producer that has queued work: clears the flag, and returns whether the caller must
    /// wake the consumer.
    pub fn claim_wake(&self) -> bool {
        self.is_asleep() && self.0.swap(false, Relaxed)
    }
}
