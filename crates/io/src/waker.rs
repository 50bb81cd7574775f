//! How other threads wake an event loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sync::SleepFlag;

/// Wakes an event loop for which work has been queued. A wake makes a system call only if the loop
/// is asleep.
pub struct LoopWaker {
    /// The event loop sets this around each wait.
    pub sleep: CachePadded<SleepFlag>,
    /// It is polled edge-triggered, so it is never read.
    eventfd: OwnedFd,
}

impl LoopWaker {
    /// Creates the waker of one event loop.
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { sleep: CachePadded::default(), eventfd })
    }

    /// Wakes the event loop if it is asleep. Call this after queueing the work.
    pub fn wake(&self) {
        if self.sleep.claim_wake() {
            // The write fails only if the counter overflows, after 2^64 wakes.
            _ = rustix::io::write(&self.eventfd, &1_u64.to_ne_bytes());
        }
    }

    /// Registers the waker with the current tokio runtime. The result becomes readable at each
    /// wake.
    pub fn watch_in_tokio(&self) -> io::Result<AsyncFd<OwnedFd>> {
        // SAFETY: the `AsyncFd` owns this duplicate of the descriptor, so it stays open.
        Ok(unsafe {
            AsyncFd::register_with_interest(self.eventfd.try_clone()?, Interest::READABLE)
        }?)
    }
}

impl AsFd for LoopWaker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
