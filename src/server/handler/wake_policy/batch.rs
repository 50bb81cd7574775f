//! When a Handler ends a batch, and when its queue is worth another core's time.

use crate::server::types::RouteId;

/// A finished response waits at most about this long for the rest of its batch.
pub(crate) const MAX_BATCH_NS: u64 = 100_000;
/// A method that takes longer than this is worth running on another core.
const SLOW_METHOD_NS: u64 = 10_000;
/// So is any call that has waited this long.
const LONG_WAIT_NS: u64 = 1_000_000;

pub(crate) struct BatchPolicy {
    /// By route, how long the latest call took on this Handler.
    durations_ns: Box<[u64]>,
    batch_start_ns: u64,
}

/// What a Handler does before it starts a call.
pub(crate) struct CallPlan {
    pub(crate) is_slow: bool,
    /// Finished responses would wait too long for this call.
    pub(crate) ends_batch: bool,
    pub(crate) is_worth_stealing: bool,
}

impl BatchPolicy {
    pub(crate) fn new(route_count: usize) -> Self {
        Self { durations_ns: vec![0; route_count].into(), batch_start_ns: 0 }
    }

    pub(crate) fn begin(&mut self, now_ns: u64) {
        self.batch_start_ns = now_ns;
    }

    #[inline]
    pub(crate) fn plan_call(&mut self, route: RouteId, arrived_ns: u64, now_ns: u64) -> CallPlan {
        let expected_ns = self.durations_ns[route];
        let is_slow = expected_ns > SLOW_METHOD_NS;
        let ends_batch = now_ns + expected_ns > self.batch_start_ns + MAX_BATCH_NS;
        if ends_batch {
            self.begin(now_ns);
        }
        CallPlan {
            is_slow,
            ends_batch,
            is_worth_stealing: is_slow || now_ns - arrived_ns > LONG_WAIT_NS,
        }
    }

    #[inline]
    pub(crate) fn record_duration(&mut self, route: RouteId, duration_ns: u64) {
        self.durations_ns[route] = duration_ns;
    }
}
