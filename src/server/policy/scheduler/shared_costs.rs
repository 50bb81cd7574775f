//! What each user has cost the whole server, decayed.

use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::settings::FairQueue;

/// Beyond this many users, the lighter half is dropped.
const MAX_USERS: usize = 16_384;
/// The event loops get the history only of users with at least this share, so that they get few.
const HEAVY_SHARE: f64 = 0.005;

pub(crate) struct SharedCostTable(Mutex<CostTable>);

pub(crate) struct CostTable {
    pub(crate) settings: Arc<FairQueue>,
    costs: HashMap<Arc<str>, f64>,
    pub(crate) total: f64,
    /// The users with at least [`HEAVY_SHARE`], and their costs.
    pub(crate) heavy: HashMap<Arc<str>, f64>,
    /// By level, since the last decay.
    pub(crate) responses: Vec<ResponseTimes>,
    /// By level. As in Hadoop, it is the last period's mean plus the decayed previous value.
    response_times: Vec<Duration>,
    decayed_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ResponseTimes {
    pub(crate) calls: u64,
    pub(crate) sum_ns: u64,
}

/// For metrics.
pub(crate) struct CostReport {
    pub(crate) users: usize,
    pub(crate) total: f64,
    /// Name, cost and level, the heaviest first.
    pub(crate) heavy: Vec<(Arc<str>, f64, usize)>,
    pub(crate) response_times: Vec<Duration>,
}

impl SharedCostTable {
    pub(crate) fn new(settings: FairQueue, now_ns: u64) -> Self {
        let levels = settings.weights.len();
        Self(Mutex::new(CostTable {
            settings: Arc::new(settings),
            costs: HashMap::new(),
            total: 0.0,
            heavy: HashMap::new(),
            responses: vec![ResponseTimes::default(); levels],
            response_times: vec![Duration::ZERO; levels],
            decayed_ns: now_ns,
        }))
    }

    /// The levels, and what a call costs, must stay as they are.
    pub(crate) fn reconfigure(&self, settings: FairQueue) {
        self.lock().settings = Arc::new(settings);
    }

    pub(crate) fn create_report(&self, now_ns: u64) -> CostReport {
        let mut table = self.lock();
        table.decay(now_ns);
        let CostTable { settings, total, .. } = &*table;
        let line = |(user, &cost): (&Arc<str>, _)| {
            (user.clone(), cost, compute_level(settings, cost, *total))
        };
        let mut heavy: Vec<_> = table.heavy.iter().map(line).collect();
        heavy.sort_by(|a, b| b.1.total_cmp(&a.1));
        let response_times = table.response_times.clone();
        CostReport { users: table.costs.len(), total: *total, heavy, response_times }
    }

    /// For event loops, which must not wait.
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, CostTable>> {
        self.0.try_lock()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, CostTable> {
        self.0.lock()
    }
}

impl CostTable {
    pub(crate) fn charge(&mut self, user: &Arc<str>, amount: f64) {
        if self.costs.len() >= MAX_USERS {
            let mut costs: Vec<_> = self.costs.values().copied().collect();
            let (_, &mut median, _) = costs.select_nth_unstable_by(MAX_USERS / 2, f64::total_cmp);
            self.costs.retain(|_, cost| *cost > median);
        }
        let cost = self.costs.entry(user.clone()).or_default();
        *cost += amount;
        self.total += amount;
        self.heavy.insert(user.clone(), *cost);
    }

    /// Call this after charging.
    pub(crate) fn drop_light_users(&mut self) {
        self.heavy.retain(|_, cost| *cost >= 1.0_f64.max(self.total * HEAVY_SHARE));
    }

    /// Applies all the decays that are due at once, so an idle server needs no timer.
    pub(crate) fn decay(&mut self, now_ns: u64) {
        let period_ns = u64::try_from(self.settings.period.as_nanos()).unwrap_or(u64::MAX);
        let period_count @ 1.. = now_ns.saturating_sub(self.decayed_ns) / period_ns else { return };
        self.decayed_ns += period_count * period_ns;
        let first = self.settings.decay_factor;
        let later = first.powf((period_count - 1) as f64);
        self.total *= first * later;
        for costs in [&mut self.costs, &mut self.heavy] {
            costs.values_mut().for_each(|cost| *cost *= first * later);
            costs.retain(|_, cost| *cost >= 1.0);
        }
        for (time, responses) in self.response_times.iter_mut().zip(&mut self.responses) {
            let mean = Duration::from_nanos(responses.sum_ns / responses.calls.max(1));
            *time = (time.mul_f64(first) + mean).mul_f64(later);
            *responses = ResponseTimes::default();
        }
    }

    /// The highest priority level whose calls take too long. It and the lower ones back off.
    pub(crate) fn first_slow_level(&self) -> Option<usize> {
        let mut levels = self.response_times.iter().zip(&self.settings.response_times);
        let slow = levels.position(|(time, limit)| time > limit);
        slow.filter(|_| self.settings.back_off_by_response_time)
    }
}

/// The level for `part` of `whole`.
#[inline]
pub(crate) fn compute_level(settings: &FairQueue, part: f64, whole: f64) -> usize {
    settings.thresholds.iter().filter(|&&percent| part * 100.0 >= percent * whole).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_NS: u64 = 5_000_000_000;

    #[test]
    fn costs_halve_each_period_until_they_are_dropped() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        shared.lock().charge(&"a".into(), 80.0);
        shared.lock().charge(&"b".into(), 20.0);
        assert_eq!(shared.create_report(PERIOD_NS - 1).total, 100.0);
        let heavy = shared.create_report(2 * PERIOD_NS).heavy;
        assert_eq!(heavy, [("a".into(), 20.0, 3), ("b".into(), 5.0, 1)]);
        assert_eq!(shared.create_report(5 * PERIOD_NS).users, 1);
        assert_eq!(shared.create_report(u64::MAX).users, 0);
    }

    #[test]
    fn many_users_neither_grow_the_table_nor_hide_a_heavy_user() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        let mut table = shared.lock();
        for user in 0..5 * MAX_USERS {
            table.charge(&user.to_string().into(), 1.0);
            table.charge(&"heavy".into(), 2.0);
            assert!(table.costs.len() <= MAX_USERS);
        }
        table.drop_light_users();
        assert_eq!(table.heavy, [("heavy".into(), 10.0 * MAX_USERS as f64)].into());
    }
}
