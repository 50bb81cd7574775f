//! What all cores share about each user: its rate limit, its virtual times and its metrics.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::options::RateLimits;
use crate::server::metrics::MethodMetrics;

/// How often [`UserTable::update_loads`] is to be called.
pub(super) const LOAD_INTERVAL: Duration = Duration::from_secs(1);
/// The weight of one interval in a user's load, which gives a half-life of 21 seconds.
const LOAD_WEIGHT: f64 = 1.0 / 32.0;
const BURST_NS: u64 = 1_000_000_000;
/// Users without a connection are kept, heaviest first, up to this number.
const MAX_DISCONNECTED_USERS: usize = 1000;

pub(crate) struct UserTable {
    state: Mutex<TableState>,
    core_count: usize,
    upstream_count: usize,
}

struct TableState {
    entries: HashMap<Arc<str>, UserEntry>,
    rate_limits: RateLimits,
}

struct UserEntry {
    account: Arc<UserAccount>,
    /// The recent mean number of its calls in the upstreams.
    load: f64,
    /// Its total upstream time at the last update.
    counted_ns: u64,
}

pub(crate) struct UserAccount {
    pub(crate) name: Arc<str>,
    /// By core.
    metrics: Box<[OnceLock<Box<MethodMetrics>>]>,
    /// By upstream, for its ordinary calls and for its essential ones.
    pub(crate) virtual_times: Box<[[AtomicI64; 2]]>,
    /// 0 if it has no rate limit.
    interval_ns: AtomicU64,
    /// When the calls that it has made would have ended at exactly its rate.
    paid_until_ns: AtomicU64,
}

impl UserTable {
    pub(crate) fn new(rate_limits: RateLimits, core_count: usize, upstream_count: usize) -> Self {
        let state = Mutex::new(TableState { entries: HashMap::new(), rate_limits });
        Self { state, core_count, upstream_count }
    }

    pub(crate) fn get_account(&self, name: &str) -> Arc<UserAccount> {
        let TableState { entries, rate_limits } = &mut *self.state.lock();
        let entry = entries.entry(name.into()).or_insert_with_key(|name| {
            let account = UserAccount {
                name: name.clone(),
                metrics: (0..self.core_count).map(|_| OnceLock::new()).collect(),
                virtual_times: (0..self.upstream_count).map(|_| Default::default()).collect(),
                interval_ns: rate_limits.get_interval_ns(name).into(),
                paid_until_ns: AtomicU64::new(0),
            };
            UserEntry { account: account.into(), load: 0.0, counted_ns: 0 }
        });
        entry.account.clone()
    }

    pub(crate) fn set_rate_limits(&self, rate_limits: RateLimits) {
        let mut state = self.state.lock();
        for (name, UserEntry { account, .. }) in &state.entries {
            let interval_ns = rate_limits.get_interval_ns(name);
            if account.interval_ns.swap(interval_ns, Relaxed) != interval_ns {
                account.paid_until_ns.store(0, Relaxed);
            }
        }
        state.rate_limits = rate_limits;
    }

    /// Updates each user's load, and forgets the lightest users that have no connection.
    pub(super) fn update_loads(&self) {
        let entries = &mut self.state.lock().entries;
        let mut disconnected = Vec::new();
        for (name, entry) in entries.iter_mut() {
            entry.load = entry.get_current_load() * (1.0 - LOAD_WEIGHT);
            entry.counted_ns = entry.account.sum_upstream_ns();
            if Arc::strong_count(&entry.account) == 1 {
                disconnected.push((entry.load, name.clone()));
            }
        }
        disconnected.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        for (_, name) in disconnected.iter().skip(MAX_DISCONNECTED_USERS) {
            entries.remove(name);
        }
    }

    /// Returns up to `max_count` users with their loads, heaviest first.
    pub(crate) fn list_heaviest(&self, max_count: usize) -> Vec<(Arc<UserAccount>, f64)> {
        let state = self.state.lock();
        let describe = |entry: &UserEntry| (entry.account.clone(), entry.get_current_load());
        let mut users: Vec<_> = state.entries.values().map(describe).collect();
        drop(state);
        users.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.name.cmp(&b.0.name)));
        users.truncate(max_count);
        users
    }
}

impl UserEntry {
    fn get_current_load(&self) -> f64 {
        let added_ns = self.account.sum_upstream_ns().wrapping_sub(self.counted_ns);
        self.load + LOAD_WEIGHT * added_ns as f64 / LOAD_INTERVAL.as_nanos() as f64
    }
}

impl UserAccount {
    /// Only the event loop of `core_index` may write to the result.
    #[inline]
    pub(crate) fn get_metrics(&self, core_index: usize) -> &MethodMetrics {
        self.metrics[core_index].get_or_init(Box::default)
    }

    pub(crate) fn iter_metrics(&self) -> impl Iterator<Item = &MethodMetrics> {
        self.metrics.iter().filter_map(|metrics| metrics.get().map(|metrics| &**metrics))
    }

    /// Its limit in calls per second, if it has one.
    pub(crate) fn get_rate_limit(&self) -> Option<f64> {
        Some(self.interval_ns.load(Relaxed)).filter(|&ns| ns > 0).map(|ns| 1e9 / ns as f64)
    }

    /// Counts `call_count` calls against the rate limit, or returns when the next call may start.
    #[inline]
    pub(crate) fn acquire_rate(&self, call_count: u32, now_ns: u64) -> Result<(), u64> {
        let interval_ns @ 1.. = self.interval_ns.load(Relaxed) else { return Ok(()) };
        let credit_ns = BURST_NS.saturating_sub(interval_ns);
        let cost_ns = interval_ns.saturating_mul(call_count.into());
        let pay = |paid_until_ns: u64| {
            (paid_until_ns <= now_ns + credit_ns)
                .then(|| paid_until_ns.max(now_ns).saturating_add(cost_ns))
        };
        match self.paid_until_ns.try_update(Relaxed, Relaxed, pay) {
            Ok(_) => Ok(()),
            Err(paid_until_ns) => Err(paid_until_ns - credit_ns),
        }
    }

    /// Undoes [`Self::acquire_rate`] for calls that were not sent.
    pub(crate) fn refund_rate(&self, call_count: u32) {
        let cost_ns = self.interval_ns.load(Relaxed).saturating_mul(call_count.into());
        self.paid_until_ns.update(Relaxed, Relaxed, |time_ns| time_ns.saturating_sub(cost_ns));
    }

    fn sum_upstream_ns(&self) -> u64 {
        let sums_ns = self.iter_metrics().map(|metrics| metrics.processing_time.sum_ns.get());
        sums_ns.fold(0, u64::wrapping_add)
    }
}
