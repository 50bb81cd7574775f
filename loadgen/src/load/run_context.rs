//! What the threads of one run have in common.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, SystemTime};

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::time::duration_to_ns;

use super::window::{Nanos, Window};
use crate::results::settings::RunSettings;

/// The parameters of one run.
pub struct RunPlan {
    pub window: Window,
    pub requested_qps: Option<f64>,
    pub connections: ConnectionPlan,
    /// The maximum number of calls in flight on a connection.
    pub depth: usize,
    /// While this many calls of a thread wait to be sent, the next stays in its source.
    pub max_waiting_count: usize,
    pub reports_users: bool,
    /// The settings that describe the calls.
    pub settings: RunSettings,
}

#[derive(Clone, Copy)]
pub enum ConnectionPlan {
    /// This many stay open to each server in use, divided among the threads and the users.
    Fixed(usize),
    /// Each user gets one when it has a call, and at most this many are open.
    OnDemand(usize),
}

pub struct RunContext<'a> {
    pub plan: &'a RunPlan,
    pub timeout: Nanos,
    pub interrupted: &'a AtomicBool,
    /// A thread has failed, so the others must stop.
    pub failed: AtomicBool,
    /// Some thread has opened a connection.
    pub connected: AtomicBool,
    pub ready: Barrier,
    start: OnceLock<(u64, SystemTime)>,
}

impl<'a> RunContext<'a> {
    pub fn new(
        plan: &'a RunPlan,
        timeout: Duration,
        threads: usize,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            plan,
            timeout: duration_to_ns(timeout),
            interrupted,
            failed: AtomicBool::new(false),
            connected: AtomicBool::new(false),
            ready: Barrier::new(threads),
            start: OnceLock::new(),
        }
    }

    /// When the warm-up started, on the monotonic clock and on the wall clock. The first call sets it.
    pub fn get_start(&self) -> (u64, SystemTime) {
        *self.start.get_or_init(|| (now_ns(), SystemTime::now()))
    }

    /// How long a call may wait to be sent. The rest of its timeout is the server's, or under overload every call
    /// would leave just in time to time out.
    pub fn get_max_send_delay(&self) -> Nanos {
        self.timeout / 2
    }

    /// The time since the warm-up started, if it has.
    pub fn now(&self) -> Option<Nanos> {
        self.start.get().map(|(epoch, _)| now_ns() - epoch)
    }

    /// Returns when the measured time begins, or sooner if the sender of `running` is dropped.
    pub fn wait_for_warmup(&self, running: &Receiver<()>) {
        loop {
            let remaining =
                self.now().map_or(1_000_000, |now| self.plan.window.start.saturating_sub(now));
            let wait = Duration::from_nanos(remaining);
            if remaining == 0 || running.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    pub fn should_stop(&self) -> bool {
        self.interrupted.load(Relaxed) || self.failed.load(Relaxed)
    }
}
