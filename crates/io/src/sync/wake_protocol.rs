//! Which thread wakes which, so that no queued call and no response is left without a thread.
//!
//! A wake costs as much as twenty small calls, so one worker takes a whole batch. Any call may
//! block, so a worker first makes sure that another thread will find whatever it leaves behind.
//! The protocol is generic over the queues, so that loom checks this code and not a copy.

use std::cell::Cell;

use super::primitives::atomic::Ordering::{Relaxed, SeqCst};
use super::primitives::atomic::{AtomicBool, fence};
use super::worker_parker::WorkerParker;

/// One core's queues and threads: an event loop that queues calls and takes responses, and workers
/// that do the reverse.
pub trait CoreQueues {
    /// The workers that take this core's calls.
    fn workers(&self) -> &WorkerParker;

    /// An additional worker, if the core has one and a queued call is eligible for it.
    fn get_eligible_reserve(&self) -> Option<&WorkerParker>;

    /// Set while other cores' workers may take this core's calls.
    fn stealable_flag(&self) -> &HintFlag;

    /// Whether a call waits for a worker.
    fn has_calls(&self) -> bool;

    /// Whether a response waits for the event loop.
    fn has_responses(&self) -> bool;

    /// Includes a sequentially consistent fence.
    fn is_loop_asleep(&self) -> bool;

    /// Costs a system call only if the event loop is asleep.
    fn wake_loop(&self);
}

/// A flag that is read far more often than it changes.
#[derive(Debug, Default)]
pub struct HintFlag(AtomicBool);

/// The protocol as one thread of one core runs it.
#[derive(Debug)]
pub struct WakeProtocol<'a, C> {
    cores: &'a [C],
    core: &'a C,
    core_index: usize,
    /// For the event loop: since it last queued calls, it has told the other cores that all of its
    /// workers are busy.
    has_requested_workers: bool,
    /// For a worker: it has not started a call since it was last woken.
    is_newly_woken: Cell<bool>,
}

impl HintFlag {
    /// The value, with no ordering.
    #[inline]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Writes only a changed value, so that readers keep their cache line.
    #[inline]
    pub fn set(&self, value: bool) {
        if self.get() != value {
            self.0.store(value, Relaxed);
        }
    }
}

impl<'a, C: CoreQueues> WakeProtocol<'a, C> {
    /// For a thread of `cores[core_index]`.
    pub fn new(cores: &'a [C], core_index: usize) -> Self {
        Self {
            cores,
            core: &cores[core_index],
            core_index,
            has_requested_workers: false,
            is_newly_woken: Cell::new(false),
        }
    }

    /// For the event loop, after it has announced that it will sleep: whether it must not.
    pub fn has_work_for_loop(&self) -> bool {
        let workers = self.core.workers();
        let needs_wake = || {
            workers.can_wake()
                || (workers.is_all_busy()
                    && (!self.has_requested_workers
                        || self.core.get_eligible_reserve().is_some_and(WorkerParker::can_wake)))
        };
        self.core.has_responses() || (self.core.has_calls() && needs_wake())
    }

    /// For the event loop, once in each iteration: wakes one worker for all queued calls.
    /// `has_queued` says that the iteration has queued some, and `are_calls_slow` that they are
    /// worth running on another core.
    pub fn wake_workers(&mut self, has_queued: bool, are_calls_slow: bool) {
        self.has_requested_workers &= !has_queued;
        if !self.core.has_calls() {
            return self.core.stealable_flag().set(false);
        }
        let workers = self.core.workers();
        let lacks_workers = workers.is_all_busy() && !self.has_requested_workers;
        self.has_requested_workers |= lacks_workers;
        if lacks_workers || (has_queued && are_calls_slow && !workers.is_all_idle()) {
            self.request_work_stealing(self.core);
        }
        self.wake_own_worker();
    }

    /// For a worker: the next call and its origin core. `pop` takes a call from a core's queue.
    #[inline]
    pub fn find_call<T>(&self, mut pop: impl FnMut(&'a C) -> Option<T>) -> Option<(T, &'a C)> {
        match pop(self.core) {
            Some(call) => Some((call, self.core)),
            None => Self::get_other_cores(self.cores, self.core_index)
                .filter(|other| other.stealable_flag().get())
                .find_map(|other| Some((pop(other)?, other))),
        }
    }

    /// For a worker that is about to start a call of `origin`: makes sure that queued calls and
    /// finished responses do not wait for that call.
    #[inline]
    pub fn wake_backup_worker(&self, origin: &C) {
        let core = self.core;
        // An event loop that is awake checks both of its queues before it sleeps.
        if (core.has_calls() || core.has_responses())
            && core.is_loop_asleep()
            && !core.workers().is_waking()
            && !self.wake_own_worker()
        {
            self.flush_responses();
            self.request_work_stealing(core);
        } else if !std::ptr::eq(core, origin) && origin.has_calls() {
            core.workers().wake_one();
        }
        if self.is_newly_woken.replace(false) {
            self.forward_steal_requests();
        }
    }

    /// For a worker that has queued a response on `origin`. Its own core's event loop is woken at
    /// the end of the batch.
    #[inline]
    pub fn finish_call(&self, origin: &C) {
        if !std::ptr::eq(self.core, origin) {
            origin.wake_loop();
        }
    }

    /// Wakes the event loop if responses wait for it.
    pub fn flush_responses(&self) {
        if self.core.has_responses() {
            self.core.wake_loop();
        }
    }

    /// For a worker that has found no call: ends its batch, and parks it.
    pub fn park_worker(&self, worker_index: usize, is_stopped: impl Fn() -> bool) {
        // Also without a response, because the event loop may be waiting for a slot in the queue.
        self.core.wake_loop();
        self.core.workers().park(worker_index, || {
            self.core.has_calls()
                || is_stopped()
                || Self::get_other_cores(self.cores, self.core_index)
                    .any(|other| other.stealable_flag().get() && other.has_calls())
        });
        self.is_newly_woken.set(true);
    }

    /// Lets other cores take the calls of `origin` until its queue is empty, and wakes a worker on
    /// a core that can take some.
    pub fn request_work_stealing(&self, origin: &C) {
        origin.stealable_flag().set(true);
        // Either a worker that is waking or parking sees the flag, or this thread sees it idle.
        fence(SeqCst);
        // A busy core has no CPU time to give, but it may have a thread.
        let lacks_workers = origin.workers().is_all_busy();
        let origin_index = self.cores.element_offset(origin).expect("`origin` is one of `cores`");
        let available = Self::get_other_cores(self.cores, origin_index)
            .map(C::workers)
            .find(|workers| workers.is_all_idle() || (lacks_workers && workers.can_wake()));
        if let Some(workers) = available {
            workers.wake_one();
        }
    }

    /// A request for work stealing wakes one worker, or relies on one that is already waking. That
    /// worker may block in its first call, so it first repeats each request that is still open.
    fn forward_steal_requests(&self) {
        for core in self.cores {
            if core.stealable_flag().get()
                && core.workers().is_all_busy()
                && core.has_calls()
                && !self.core.workers().is_waking()
            {
                self.request_work_stealing(core);
            }
        }
    }

    /// Returns whether a regular worker is now waking. If none is, it wakes the reserve.
    fn wake_own_worker(&self) -> bool {
        let is_waking = self.core.workers().wake_one();
        if !is_waking && let Some(reserve) = self.core.get_eligible_reserve() {
            reserve.wake_one();
        }
        is_waking
    }

    /// Starts with the core after `index`, so that cores do not all pick the same one.
    fn get_other_cores(cores: &'a [C], index: usize) -> impl Iterator<Item = &'a C> {
        cores[index + 1..].iter().chain(&cores[..index])
    }
}
