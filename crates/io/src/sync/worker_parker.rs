//! Parks and wakes the worker threads that share a queue.
//!
//! At most one worker is waking at a time, so a batch of work costs one wake. The worker with the
//! lowest index is woken first, because its CPU cache is the warmest.

use std::sync::OnceLock;

use super::primitives::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::primitives::atomic::{AtomicBool, AtomicUsize, fence};
use super::primitives::thread::{self, Thread};

/// Set from when a worker is selected for a wake until it runs.
const WAKING: usize = 1;
const ONE_IDLE: usize = 2;

/// The idle state of a fixed set of workers.
pub struct WorkerParker {
    /// [`WAKING`], plus [`ONE_IDLE`] for each parked worker that has not been selected.
    state: AtomicUsize,
    slots: Box<[WorkerSlot]>,
}

struct WorkerSlot {
    is_parked: AtomicBool,
    thread: OnceLock<Thread>,
}

impl WorkerParker {
    /// Creates the state for `worker_count` workers, all of them busy.
    pub fn new(worker_count: usize) -> Self {
        let create_slot =
            |_| WorkerSlot { is_parked: AtomicBool::new(false), thread: OnceLock::new() };
        Self { state: AtomicUsize::new(0), slots: (0..worker_count).map(create_slot).collect() }
    }

    /// Parks worker `index` until [`Self::wake_one`] selects it. `has_work` is evaluated after the
    /// worker counts as idle. On return the worker must check its queue, and ensure another wake if
    /// it leaves work there.
    pub fn park(&self, index: usize, has_work: impl FnOnce() -> bool) {
        let slot = &self.slots[index];
        slot.thread.get_or_init(thread::current);
        slot.is_parked.store(true, Release);
        self.state.fetch_add(ONE_IDLE, AcqRel);
        fence(SeqCst);
        if has_work() {
            self.wake_one();
        }
        while slot.is_parked.load(Acquire) {
            thread::park();
        }
        self.state.fetch_sub(WAKING, AcqRel);
        fence(SeqCst);
    }

    /// Call this after queueing work. Returns whether a worker is now waking. If none is, all are
    /// busy, and each checks the queue before it parks.
    pub fn wake_one(&self) -> bool {
        fence(SeqCst);
        let begin_wake = |state| can_wake(state).then(|| state - ONE_IDLE + WAKING);
        if let Err(state) = self.state.try_update(AcqRel, Relaxed, begin_wake) {
            return state & WAKING != 0;
        }
        // A worker counts as idle only after it has set its flag, and only the thread that has set
        // `WAKING` may clear a flag.
        let slot = self.slots.iter().find(|slot| slot.is_parked.load(Acquire));
        let slot = slot.expect("an idle thread has set its flag");
        slot.is_parked.store(false, Release);
        slot.thread.get().expect("`thread` is set before `is_parked`").unpark();
        true
    }

    /// Whether a worker has been selected and has not run yet. Reliable only after a fence.
    #[inline]
    pub fn is_waking(&self) -> bool {
        self.state.load(Relaxed) & WAKING != 0
    }

    /// Whether [`Self::wake_one`] would wake a thread.
    pub fn can_wake(&self) -> bool {
        can_wake(self.state.load(Relaxed))
    }

    /// Whether every worker is parked and none is waking.
    pub fn is_all_idle(&self) -> bool {
        self.state.load(Relaxed) == self.slots.len() * ONE_IDLE
    }

    /// The number of workers that are running or waking.
    pub fn busy_count(&self) -> usize {
        self.slots.len() - self.state.load(Relaxed) / ONE_IDLE
    }

    /// Whether no worker is parked or waking.
    pub fn is_all_busy(&self) -> bool {
        self.state.load(Relaxed) == 0
    }
}

fn can_wake(state: usize) -> bool {
    state >= ONE_IDLE && state & WAKING == 0
}
