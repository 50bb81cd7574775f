//! One event loop's count of what its users cost, from which it assigns each call's priority.
//!
//! Hadoop sees a call only once it has ended, so a new flood first fills the highest level. Here
//! calls in flight count too.

use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::settings::FairQueue;
use super::shared_costs::{ResponseTimes, SharedCostTable, compute_level};

/// How often a busy event loop flushes to the shared table.
const FLUSH_INTERVAL_NS: u64 = 20_000_000;
/// How soon it tries again if the shared table was locked.
const FLUSH_RETRY_NS: u64 = 1_000_000;
/// Longer names are truncated, so that they cannot take up memory.
const MAX_NAME_BYTES: usize = 256;
/// How much of the way to each call's cost the typical cost moves.
const SMOOTHING: f64 = 1.0 / 16.0;

pub(crate) struct LocalCostTable<'a> {
    shared: &'a SharedCostTable,
    settings: Arc<FairQueue>,
    /// The heavy users, and those who have called since the last flush or have calls in flight.
    users: Slab<UserCost>,
    by_name: HashMap<Arc<str>, usize>,
    /// Consecutive calls usually have the same user, and a comparison is cheaper than a hash.
    latest_index: usize,
    /// The sums over all users.
    all: UserLoad,
    /// The assumed cost of a call in flight.
    typical_cost: f64,
    /// With more calls in flight than this, a user is ranked by those too.
    max_unranked_calls: u32,
    responses: Vec<ResponseTimes>,
    first_slow_level: usize,
    next_flush_ns: u64,
}

struct UserCost {
    name: Arc<str>,
    is_service: bool,
    load: UserLoad,
    /// The part of its cost that is not yet in the shared table.
    unflushed_cost: f64,
}

#[derive(Default)]
struct UserLoad {
    cost: f64,
    in_flight_count: u32,
}

/// What a call carries from [`LocalCostTable::assign_priority`] until it is charged or cancelled.
#[derive(Clone, Copy, Default)]
pub(crate) struct PriorityAssignment {
    entry: u32,
    level: u8,
}

impl PriorityAssignment {
    #[inline]
    pub(crate) fn level(self) -> usize {
        self.level.into()
    }
}

impl<'a> LocalCostTable<'a> {
    pub(crate) fn new(shared: &'a SharedCostTable, handlers: usize) -> Self {
        let settings = shared.lock().settings.clone();
        Self {
            shared,
            users: Slab::new(),
            by_name: HashMap::default(),
            latest_index: 0,
            all: UserLoad::default(),
            typical_cost: 1.0,
            max_unranked_calls: 2 * handlers as u32,
            responses: vec![ResponseTimes::default(); settings.weights.len()],
            first_slow_level: usize::MAX,
            next_flush_ns: 0,
            settings,
        }
    }

    /// Counts a new call as in flight, and assigns its level.
    #[inline]
    pub(crate) fn assign_priority(&mut self, user: &str, now_ns: u64) -> PriorityAssignment {
        self.flush_if_due(now_ns);
        if self.users.get(self.latest_index).is_none_or(|entry| *entry.name != *user) {
            self.latest_index = self.get_user_index(user);
        }
        let UserCost { load, is_service, .. } = &mut self.users[self.latest_index];
        load.in_flight_count += 1;
        let mut assignment = PriorityAssignment { entry: self.latest_index as u32, level: 0 };
        if *is_service {
            return assignment;
        }
        self.all.in_flight_count += 1;
        let (settings, all) = (&*self.settings, &self.all);
        let expected =
            |load: &UserLoad| load.cost + f64::from(load.in_flight_count) * self.typical_cost;
        let mut rank = compute_level(settings, expected(load), expected(all));
        // Whatever the other users' history, no user may fill the highest level.
        if load.in_flight_count > self.max_unranked_calls && rank < settings.thresholds.len() {
            rank = compute_level(settings, load.in_flight_count.into(), all.in_flight_count.into())
                .max(rank)
                .max(1);
        }
        assignment.level = rank as u8;
        assignment
    }

    /// Whether the call's level, or a higher one, is over its limit on response time.
    #[inline]
    pub(crate) fn is_over_response_time(&self, assignment: PriorityAssignment) -> bool {
        assignment.level() >= self.first_slow_level
    }

    /// Ends a call that has run.
    #[inline]
    pub(crate) fn charge_call(
        &mut self,
        assignment: PriorityAssignment,
        [arrived_ns, started_ns, finished_ns]: [u64; 3],
    ) {
        self.cancel_call(assignment);
        let responses = &mut self.responses[assignment.level()];
        responses.calls += 1;
        responses.sum_ns += finished_ns - arrived_ns;
        let entry = &mut self.users[assignment.entry as usize];
        if !entry.is_service {
            let mut cost = 1.0;
            if self.settings.cost_by_time {
                cost += (finished_ns - started_ns) as f64;
                self.typical_cost += (cost - self.typical_cost) * SMOOTHING;
            }
            entry.unflushed_cost += cost;
            entry.load.cost += cost;
            self.all.cost += cost;
        }
        self.flush_if_due(finished_ns);
    }

    /// Ends a call that has not run, and so is free.
    #[inline]
    pub(crate) fn cancel_call(&mut self, assignment: PriorityAssignment) {
        let entry = &mut self.users[assignment.entry as usize];
        entry.load.in_flight_count -= 1;
        self.all.in_flight_count -= u32::from(!entry.is_service);
    }

    fn get_user_index(&mut self, user: &str) -> usize {
        let user = &user[..user.floor_char_boundary(MAX_NAME_BYTES)];
        if let Some(&index) = self.by_name.get(user) {
            return index;
        }
        let name = Arc::<str>::from(user);
        self.by_name.insert(name.clone(), self.users.vacant_key());
        let is_service = is_service(&self.settings, user);
        self.users.insert(UserCost {
            name,
            is_service,
            load: UserLoad::default(),
            unflushed_cost: 0.0,
        })
    }

    #[inline]
    fn flush_if_due(&mut self, now_ns: u64) {
        if now_ns >= self.next_flush_ns {
            self.flush_costs(now_ns);
        }
    }

    /// Adds this loop's new costs to the shared table, and reads back the totals.
    #[cold]
    fn flush_costs(&mut self, now_ns: u64) {
        let Some(mut table) = self.shared.try_lock() else {
            return self.next_flush_ns = now_ns + FLUSH_RETRY_NS;
        };
        self.next_flush_ns = now_ns + FLUSH_INTERVAL_NS;
        // New costs belong before any decay that is due, which matters after an idle period.
        for (_, entry) in self.users.iter_mut().filter(|(_, each)| each.unflushed_cost > 0.0) {
            table.charge(&entry.name, mem::take(&mut entry.unflushed_cost));
        }
        for (sum, ResponseTimes { calls, sum_ns }) in
            table.responses.iter_mut().zip(&mut self.responses)
        {
            sum.calls += mem::take(calls);
            sum.sum_ns += mem::take(sum_ns);
        }
        table.drop_light_users();
        table.decay(now_ns);

        self.settings = table.settings.clone();
        self.first_slow_level = table.first_slow_level().unwrap_or(usize::MAX);
        self.all = UserLoad { cost: table.total, in_flight_count: 0 };
        self.users.retain(|_, UserCost { name, is_service: service, load, .. }| {
            *service = is_service(&self.settings, name);
            load.cost = 0.0;
            self.all.in_flight_count += if *service { 0 } else { load.in_flight_count };
            let is_needed = load.in_flight_count > 0 || table.heavy.contains_key(name);
            is_needed || self.by_name.remove(name).is_none()
        });
        for (name, &cost) in &table.heavy {
            let index = self.get_user_index(name);
            self.users[index].load.cost = cost;
        }
    }
}

fn is_service(settings: &FairQueue, user: &str) -> bool {
    settings.service_users.iter().any(|service| service == user)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const PERIOD_NS: u64 = 5_000_000_000;

    /// Makes calls one after the other, and gives the level of the last.
    fn call(
        costs: &mut LocalCostTable<'_>,
        user: &str,
        calls: usize,
        now_ns: u64,
        took_ns: u64,
    ) -> usize {
        let one = |_| {
            let assignment = costs.assign_priority(user, now_ns);
            costs.charge_call(assignment, [now_ns, now_ns, now_ns + took_ns]);
            assignment.level()
        };
        (0..calls).map(one).fold(0, |_, level| level)
    }

    fn flood(costs: &mut LocalCostTable<'_>, user: &str, calls: usize) -> Vec<usize> {
        (0..calls).map(|_| costs.assign_priority(user, 0).level()).collect()
    }

    #[test]
    fn levels_follow_shares_and_service_users_are_left_out() {
        let settings = FairQueue { service_users: vec!["hdfs".into()], ..FairQueue::default() };
        let shared = SharedCostTable::new(settings, 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        let users = [("a", 520), ("b", 280), ("c", 150), ("d", 50), ("hdfs", 5000)];
        users.iter().for_each(|&(user, calls)| _ = call(&mut costs, user, calls, 0, 0));
        assert_eq!(
            users.map(|(user, _)| call(&mut costs, user, 1, FLUSH_INTERVAL_NS, 0)),
            [3, 2, 1, 0, 0]
        );
    }

    #[test]
    fn one_core_learns_what_another_has_counted() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        let (mut first, mut second) =
            (LocalCostTable::new(&shared, 8), LocalCostTable::new(&shared, 8));
        call(&mut second, "light", 50, 0, 0);
        call(&mut first, "heavy", 1000, 0, 0);
        call(&mut first, "heavy", 1, FLUSH_INTERVAL_NS, 0);
        assert_eq!(call(&mut second, "heavy", 1, FLUSH_INTERVAL_NS, 0), 3);
        assert_eq!(call(&mut second, "light", 1, FLUSH_INTERVAL_NS, 0), 0);
    }

    #[test]
    fn a_flood_is_demoted_before_any_of_it_has_run() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        assert_eq!(flood(&mut costs, "flooder", 100), [3; 100]);
        assert_eq!(costs.assign_priority("light", 0).level(), 0);
    }

    #[test]
    fn floods_cannot_hide_behind_history_or_each_other() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        call(&mut costs, "earlier", 100_000, 0, 0);
        for flooder in 0..20 {
            let levels = flood(&mut costs, &flooder.to_string(), 500);
            assert_eq!(levels.iter().filter(|&&level| level == 0).count(), 16);
        }
    }

    #[test]
    fn by_time_few_slow_calls_outweigh_many_quick_ones() {
        let shared =
            SharedCostTable::new(FairQueue { cost_by_time: true, ..FairQueue::default() }, 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        call(&mut costs, "slow", 10, 0, 1_000_000);
        assert_eq!(call(&mut costs, "quick", 500, 0, 1000), 0);
        assert_eq!(call(&mut costs, "slow", 1, 0, 0), 3);
    }

    #[test]
    fn a_slow_level_backs_off_until_its_response_time_has_decayed() {
        let mut settings = FairQueue { back_off_by_response_time: true, ..FairQueue::default() };
        settings.response_times[3] = Duration::from_millis(3);
        let shared = SharedCostTable::new(settings, 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        call(&mut costs, "heavy", 1000, 0, 10_000_000);
        let mut is_refused = |user, periods| {
            let assignment = costs.assign_priority(user, periods * PERIOD_NS);
            costs.cancel_call(assignment);
            costs.is_over_response_time(assignment)
        };
        assert!(is_refused("heavy", 1) && !is_refused("light", 1));
        assert!(is_refused("heavy", 2) && !is_refused("heavy", 3));
    }

    #[test]
    fn users_who_have_left_take_no_memory() {
        let shared = SharedCostTable::new(FairQueue::default(), 0);
        let mut costs = LocalCostTable::new(&shared, 8);
        (0..10_000).for_each(|user| _ = call(&mut costs, &user.to_string(), 1, 0, 0));
        call(&mut costs, "last", 1, FLUSH_INTERVAL_NS, 0);
        assert_eq!((costs.users.len(), costs.by_name.len()), (1, 1));
    }
}
