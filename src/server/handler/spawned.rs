//! Runs spawned methods on the application's tokio runtime.
//!
//! A task for each call would wake a thread for each call. Instead, a *dispatcher* task starts a
//! batch of the core's queued calls, and only a call that has to wait becomes a task of its own.
//!
//! Invariant: while the queue has calls, a dispatcher is scheduled that has not started yet. So a
//! method that occupies its thread, as in `block_in_place`, keeps no other call from starting.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

use ringcall_io::sys::clock::{estimate_now_ns, now_ns};
use tokio::runtime::Handle;

use super::wake_policy::MAX_BATCH_NS;
use crate::server::dispatch::body::MethodFuture;
use crate::server::dispatch::completion::{complete_call, describe_shutdown};
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::execute::run_queued_call;

/// Schedules one core's dispatchers.
pub(crate) struct SpawnedCallRunner {
    core_set: Arc<CoreSet>,
    core_index: usize,
    runtime: Handle,
    worker_count: usize,
    /// The dispatchers that have been spawned and have not started.
    scheduled_count: AtomicUsize,
}

/// Holds one unit of `scheduled_count` until it starts or is dropped.
struct Dispatcher {
    runner: Arc<SpawnedCallRunner>,
    has_started: bool,
}

impl SpawnedCallRunner {
    pub(crate) fn new(core_set: Arc<CoreSet>, core_index: usize, runtime: Handle) -> Arc<Self> {
        let worker_count = runtime.metrics().num_workers();
        let scheduled_count = AtomicUsize::new(0);
        Arc::new(Self { core_set, core_index, runtime, worker_count, scheduled_count })
    }

    /// For the event loop, after it has queued calls. Tasks spawned from outside the runtime go to
    /// its global queue, so one connection's calls spread over its threads.
    pub(crate) fn start_dispatchers(self: &Arc<Self>) {
        // Either a dispatcher that is starting sees the calls, or this thread sees it uncounted.
        fence(SeqCst);
        let limit = self.core().context.calls.spawned.len().min(self.worker_count);
        for _ in 0..limit {
            if !self.try_schedule_dispatcher(limit) {
                break;
            }
        }
    }

    fn core(&self) -> &Core {
        &self.core_set.cores[self.core_index]
    }

    /// Returns false if `limit` dispatchers are already scheduled.
    fn try_schedule_dispatcher(self: &Arc<Self>, limit: usize) -> bool {
        let increment = |count| (count < limit).then_some(count + 1);
        let is_counted = self.scheduled_count.try_update(Relaxed, Relaxed, increment).is_ok();
        if is_counted {
            let dispatcher = Dispatcher { runner: self.clone(), has_started: false };
            self.runtime.spawn(async move { dispatcher.run() });
        }
        is_counted
    }

    fn release_count(&self) {
        self.scheduled_count.fetch_sub(1, Relaxed);
        fence(SeqCst);
    }

    /// Starts queued calls for up to [`MAX_BATCH_NS`].
    fn run_batch(self: &Arc<Self>) {
        let core = self.core();
        let queue = &core.context.calls.spawned;
        let batch_start_ns = now_ns();
        let mut time_ns = batch_start_ns;
        while let Some(call) = queue.pop() {
            if !queue.is_empty() {
                self.try_schedule_dispatcher(1);
            }
            let started_ns = time_ns.max(call.call.arrived_ns);
            if let Some(MethodFuture::Send(future)) =
                run_queued_call(call, core, started_ns, now_ns)
            {
                let context = core.context.clone();
                self.runtime.spawn(async move {
                    future.await;
                    context.wake_loop();
                });
            }
            time_ns = estimate_now_ns().max(time_ns);
            if time_ns - batch_start_ns >= MAX_BATCH_NS {
                break;
            }
        }
        core.context.wake_loop();
    }
}

impl Dispatcher {
    fn run(mut self) {
        self.has_started = true;
        self.runner.release_count();
        if !self.runner.core_set.lifecycle.is_stopped() {
            self.runner.run_batch();
        }
    }
}

impl Drop for Dispatcher {
    /// If the runtime has shut down, nothing else would take the queued calls.
    fn drop(&mut self) {
        if self.has_started {
            return;
        }
        self.runner.release_count();
        let context = &self.runner.core().context;
        while let Some(mut call) = context.calls.spawned.pop() {
            call.started_ns = now_ns();
            complete_call(&mut call, Err(describe_shutdown()), &context.settings);
            context.enqueue_response(call);
        }
        context.wake_loop();
    }
}
