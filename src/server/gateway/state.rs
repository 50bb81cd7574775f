//! What all of a gateway's threads share.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use ringcall_io::waker::LoopWaker;
use ringcall_proto::AuthMethod;
use ringcall_proto::client_connection::{ClientIdentity, ConnectionConfig};

use super::access_log::AccessLog;
use super::limiter::Limiter;
use super::methods::MethodRegistry;
use super::options::{GatewayOptions, RateLimits};
use super::upstreams::Upstreams;
use super::users::UserTable;
use crate::server::metrics::MethodMetrics;

pub(crate) struct GatewayState {
    pub(crate) options: GatewayOptions,
    pub(crate) connection_config: Arc<ConnectionConfig>,
    /// The user of the gateway's own calls.
    pub(crate) own_identity: Arc<ClientIdentity>,
    pub(crate) upstreams: Arc<Upstreams>,
    /// By upstream. An event loop locks one once for a batch of calls.
    pub(crate) limiters: Box<[CachePadded<Mutex<Limiter>>]>,
    pub(crate) cores: Box<[CachePadded<GatewayCore>]>,
    pub(crate) users: UserTable,
    pub(crate) methods: MethodRegistry,
    pub(crate) access_log: Option<Arc<dyn AccessLog>>,
}

/// What is known of a gateway before its cores are.
pub(crate) struct GatewayParts {
    pub(crate) options: GatewayOptions,
    pub(crate) connection_config: ConnectionConfig,
    pub(crate) own_identity: ClientIdentity,
    pub(crate) rate_limits: RateLimits,
    pub(crate) upstreams: Arc<Upstreams>,
    pub(crate) access_log: Option<Arc<dyn AccessLog>>,
}

/// What other threads use of one event loop.
pub(crate) struct GatewayCore {
    waker: Arc<LoopWaker>,
    /// The routing has changed, or an upstream has a slot for one of this core's calls.
    pub(crate) is_notified: AtomicBool,
    /// By upstream, its attempts. `dropped` counts those that had no response.
    pub(crate) upstream_metrics: Box<[MethodMetrics]>,
    /// By upstream.
    pub(crate) queued_counts: Box<[AtomicUsize]>,
    /// The calls that wait for an active upstream, or for their next attempt.
    pub(crate) held_count: AtomicUsize,
}

impl GatewayParts {
    /// How long a client's handshake may wait for an active upstream. Under SIMPLE it needs none.
    pub(crate) fn get_handshake_hold(&self) -> Duration {
        match self.connection_config.security.get_auth_method() {
            AuthMethod::Simple => Duration::ZERO,
            _ => Duration::from_nanos(self.options.hold_timeout_ns),
        }
    }
}

impl GatewayState {
    /// `wakers` are those of the event loops.
    pub(crate) fn new(parts: GatewayParts, wakers: &[Arc<LoopWaker>]) -> Self {
        let GatewayParts { options, rate_limits, upstreams, access_log, .. } = parts;
        let indexes = 0..options.addresses.len();
        let create_limiter = |_| {
            Mutex::new(Limiter::new(options.min_in_flight, options.queue_delay_ns, wakers.len()))
        };
        let create_core = |waker: &Arc<LoopWaker>| GatewayCore {
            waker: waker.clone(),
            is_notified: AtomicBool::new(false),
            upstream_metrics: indexes.clone().map(|_| MethodMetrics::default()).collect(),
            queued_counts: indexes.clone().map(|_| AtomicUsize::new(0)).collect(),
            held_count: AtomicUsize::new(0),
        };
        Self {
            connection_config: parts.connection_config.into(),
            own_identity: parts.own_identity.into(),
            upstreams,
            limiters: indexes.clone().map(create_limiter).map(CachePadded::new).collect(),
            cores: wakers.iter().map(create_core).map(CachePadded::new).collect(),
            users: UserTable::new(rate_limits, wakers.len(), indexes.len()),
            methods: MethodRegistry::new(),
            access_log,
            options,
        }
    }
}

impl GatewayCore {
    pub(crate) fn notify(&self) {
        self.is_notified.swap(true, Release);
        self.waker.wake();
    }

    #[inline]
    pub(crate) fn clear_notification(&self) {
        if self.is_notified.load(Relaxed) {
            self.is_notified.swap(false, Acquire);
        }
    }
}
