//! Small types that every part of the server uses.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// An index into a core's routes and per-method metrics.
pub(crate) type RouteId = usize;

/// The route of the fallback method, and of calls whose target is not registered.
pub(crate) const UNKNOWN_ROUTE: RouteId = 0;

/// Which thread runs a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExecutionMode {
    /// A Handler thread.
    Queued,
    /// A Handler thread starts the call, and any thread completes it.
    Deferred,
    /// The core's own single-threaded runtime.
    Async,
    /// The application's tokio runtime.
    Spawned,
    /// The event loop.
    Inline,
    /// One of the threads that are reserved for health checks and administration.
    Urgent,
    /// No thread: a gateway's event loop sends the call to an upstream.
    Forwarded,
}

impl ExecutionMode {
    /// Whether a queued call of this mode waits for a Handler. An inline call is queued only if it
    /// cannot start at once.
    #[inline]
    pub(crate) fn uses_handler(self) -> bool {
        matches!(self, Self::Queued | Self::Deferred | Self::Inline)
    }

    /// Whether a started call releases its thread, so that the number of threads does not limit the
    /// number of started calls.
    #[inline]
    pub(crate) fn releases_thread(self) -> bool {
        matches!(self, Self::Deferred | Self::Async | Self::Spawned | Self::Forwarded)
    }
}

/// What a service declares about a method, apart from its execution mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MethodFlags {
    pub(crate) needs_uring: bool,
    pub(crate) at_most_once: bool,
    pub(crate) read_only: bool,
    /// A standby or an observer serves the method too.
    pub(crate) any_state: bool,
}

/// A server's stages, in the order in which it passes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Serving,
    /// The Listener assigns the connections in the kernel's backlog, and closes its socket.
    ClosingListener,
    Draining,
    Stopped,
}

/// A server's current stage, and the deadline of its drain. Any thread may read or advance them.
pub(crate) struct Lifecycle {
    stage: AtomicU8,
    drain_deadline_ns: AtomicU64,
}

impl Lifecycle {
    pub(crate) fn new() -> Self {
        Self { stage: AtomicU8::new(Stage::Serving as u8), drain_deadline_ns: u64::MAX.into() }
    }

    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        [Stage::Serving, Stage::ClosingListener, Stage::Draining, Stage::Stopped]
            [usize::from(self.stage.load(Acquire))]
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stage() == Stage::Stopped
    }

    /// Has no effect if the server is already at `stage` or past it.
    pub(crate) fn advance_to(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, Release);
    }

    /// `u64::MAX` until a drain begins.
    #[inline]
    pub(crate) fn drain_deadline_ns(&self) -> u64 {
        self.drain_deadline_ns.load(Relaxed)
    }

    /// The earliest deadline applies.
    pub(crate) fn limit_drain(&self, deadline_ns: u64) {
        self.drain_deadline_ns.fetch_min(deadline_ns, Relaxed);
    }
}
