//! What one core has counted. Only its event loop writes a [`Counter`]; any thread may read it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The first bucket ends at 2^8 ns, each next at twice that, and the last holds the rest.
const FIRST_BUCKET_LOG2_NS: u32 = 8;
pub(crate) const BUCKET_COUNT: usize = 30;

pub(crate) struct CoreMetrics {
    /// By route.
    pub(crate) methods: Box<[MethodMetrics]>,
    /// By [`CloseReason`].
    pub(crate) closes: [Counter; CloseReason::ALL.len()],
    /// By [`ServerEvent`].
    pub(crate) events: [Counter; ServerEvent::ALL.len()],
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    /// The calls whose responses other threads have begun to send, and that the loop has not counted.
    pub(crate) uncounted_responses: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct MethodMetrics {
    pub(crate) succeeded: Counter,
    pub(crate) failed: Counter,
    /// Calls that did not run, as their connection had closed.
    pub(crate) dropped: Counter,
    /// In a gateway, the calls that a rate limit has delayed.
    pub(crate) throttled: Counter,
    pub(crate) queue_time: Histogram,
    pub(crate) processing_time: Histogram,
}

/// Why the server closed a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloseReason {
    /// It sent a FATAL response.
    Refused,
    TooManyConnections,
    HandshakeTimeout,
    ReadTimeout,
    WriteTimeout,
    MemoryShortage,
    Shutdown,
    IdleEviction,
    /// A gateway cannot tell whether a call has run, or has lost a token's upstream connection.
    UpstreamLost,
}

/// An occurrence that has one counter and no label.
#[derive(Clone, Copy)]
pub(crate) enum ServerEvent {
    BackOff,
    BackOffDisconnect,
    SlowCall,
    Authenticated,
    NotAuthenticated,
    Authorized,
    NotAuthorized,
}

/// How the admin pages show an [`ServerEvent`].
pub(crate) struct EventNames {
    pub(crate) metric: &'static str,
    pub(crate) bean: &'static str,
    pub(crate) help: &'static str,
}

#[derive(Default)]
pub(crate) struct Histogram {
    pub(crate) buckets: [Counter; BUCKET_COUNT],
    pub(crate) sum_ns: Counter,
}

/// With one writer, adding needs no atomic instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl CoreMetrics {
    pub(crate) fn new(route_count: usize) -> Self {
        Self {
            methods: (0..route_count).map(|_| MethodMetrics::default()).collect(),
            closes: Default::default(),
            events: Default::default(),
            received_bytes: Counter::default(),
            sent_bytes: Counter::default(),
            uncounted_responses: AtomicUsize::new(0),
        }
    }

    pub(crate) fn count_event(&self, event: ServerEvent) {
        self.events[event as usize].add(1);
    }
}

impl MethodMetrics {
    /// Records `call_count` calls that each waited and ran this long.
    #[inline]
    pub(crate) fn record_times(&self, queue_ns: u64, processing_ns: u64, call_count: u64) {
        self.queue_time.record(queue_ns, call_count);
        self.processing_time.record(processing_ns, call_count);
    }
}

impl CloseReason {
    pub(crate) const ALL: [Self; 9] = [
        Self::Refused,
        Self::TooManyConnections,
        Self::HandshakeTimeout,
        Self::ReadTimeout,
        Self::WriteTimeout,
        Self::MemoryShortage,
        Self::Shutdown,
        Self::IdleEviction,
        Self::UpstreamLost,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::TooManyConnections => "too_many_connections",
            Self::HandshakeTimeout => "handshake_timeout",
            Self::ReadTimeout => "read_timeout",
            Self::WriteTimeout => "write_timeout",
            Self::MemoryShortage => "memory_shortage",
            Self::Shutdown => "shutdown",
            Self::IdleEviction => "idle_eviction",
            Self::UpstreamLost => "upstream_lost",
        }
    }
}

impl ServerEvent {
    pub(crate) const ALL: [Self; 7] = [
        Self::BackOff,
        Self::BackOffDisconnect,
        Self::SlowCall,
        Self::Authenticated,
        Self::NotAuthenticated,
        Self::Authorized,
        Self::NotAuthorized,
    ];

    pub(crate) fn names(self) -> EventNames {
        let (metric, bean, help) = match self {
            Self::BackOff => ("backoffs", "RpcClientBackoff", "Calls refused by a busy server."),
            Self::BackOffDisconnect => (
                "backoff_disconnects",
                "RpcClientBackoffDisconnected",
                "Back-offs that ended their connection.",
            ),
            Self::SlowCall => ("slow_calls", "RpcSlowCalls", "Calls that the slow-call log found."),
            Self::Authenticated => (
                "authentication_successes",
                "RpcAuthenticationSuccesses",
                "SASL handshakes that succeeded.",
            ),
            Self::NotAuthenticated => (
                "authentication_failures",
                "RpcAuthenticationFailures",
                "Clients that did not prove who they are.",
            ),
            Self::Authorized => (
                "authorization_successes",
                "RpcAuthorizationSuccesses",
                "Connections that the rules let in.",
            ),
            Self::NotAuthorized => (
                "authorization_failures",
                "RpcAuthorizationFailures",
                "Connections and calls that the rules refused.",
            ),
        };
        EventNames { metric, bean, help }
    }
}

impl Histogram {
    /// The longest time in a bucket. The last has no bound.
    pub(crate) fn bound_ns(bucket: usize) -> Option<u64> {
        (bucket + 1 < BUCKET_COUNT).then(|| 1 << (bucket as u32 + FIRST_BUCKET_LOG2_NS))
    }

    #[inline]
    fn record(&self, ns: u64, count: u64) {
        let bucket = (ns.saturating_sub(1) >> (FIRST_BUCKET_LOG2_NS - 1) | 1).ilog2() as usize;
        self.buckets[bucket.min(BUCKET_COUNT - 1)].add(count);
        self.sum_ns.add(ns * count);
    }
}

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
