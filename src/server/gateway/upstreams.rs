//! The upstreams' routing, which the probers write and all other threads read.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::routing::{Routing, UpstreamState};

pub(crate) struct Upstreams {
    routing: Mutex<Routing>,
    routing_changed: Condvar,
    version: AtomicU64,
    /// By upstream, its prober and whether a probe has been requested.
    probers: Box<[(OnceLock<Thread>, AtomicBool)]>,
}

impl Upstreams {
    pub(crate) fn new(count: usize) -> Self {
        Self {
            routing: Mutex::new(Routing::new(count)),
            routing_changed: Condvar::new(),
            version: AtomicU64::new(0),
            probers: (0..count).map(|_| Default::default()).collect(),
        }
    }

    pub(crate) fn get_routing(&self) -> Routing {
        self.routing.lock().clone()
    }

    /// It changes whenever the routing does.
    #[inline]
    pub(crate) fn get_version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Blocks until an upstream is active, and returns its index and address.
    pub(crate) fn wait_for_active(&self, deadline: Instant) -> Option<(usize, SocketAddr)> {
        let mut routing = self.routing.lock();
        let has_no_active = |routing: &mut Routing| routing.active_index.is_none();
        self.routing_changed.wait_while_until(&mut routing, has_no_active, deadline);
        let index = routing.active_index?;
        Some((index, routing.upstreams[index].address?))
    }

    /// Returns whether the routing has changed.
    pub(super) fn record_probe(
        &self,
        index: usize,
        state: UpstreamState,
        address: Option<SocketAddr>,
    ) -> bool {
        let mut routing = self.routing.lock();
        let previous = routing.clone();
        routing.record_probe(index, state, address);
        let has_changed = *routing != previous;
        if has_changed {
            self.version.fetch_add(1, Release);
            self.routing_changed.notify_all();
        }
        has_changed
    }

    pub(super) fn register_prober(&self, index: usize, thread: Thread) {
        _ = self.probers[index].0.set(thread);
    }

    pub(super) fn take_probe_request(&self, index: usize) -> bool {
        self.probers[index].1.swap(false, Relaxed)
    }

    /// For a failure that suggests that the routing is out of date.
    pub(crate) fn request_probes(&self) {
        for (thread, is_requested) in &self.probers {
            if !is_requested.swap(true, Relaxed)
                && let Some(thread) = thread.get()
            {
                thread.unpark();
            }
        }
    }
}
