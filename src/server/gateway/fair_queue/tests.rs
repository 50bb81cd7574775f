//! Runs the queues of several cores against a simulated FIFO upstream, on a fake clock.

use std::sync::Arc;

use ringcall_proto::config::Configuration;

use super::*;
use crate::server::gateway::options::RateLimits;
use crate::server::gateway::users::UserTable;

const MILLISECOND_NS: u64 = 1_000_000;
const HANDLER_COUNT: usize = 10;

/// Keeps `depth` calls outstanding on one core. Each takes `service_ms` in a Handler.
#[derive(Clone, Copy)]
struct Load {
    user: &'static str,
    core_index: usize,
    depth: usize,
    service_ms: u64,
    is_essential: bool,
}

struct SimulatedCall {
    account: Arc<UserAccount>,
    schedule: CallSchedule,
    load_index: usize,
    arrival_ns: u64,
    sent_ns: u64,
}

impl QueuedCall for SimulatedCall {
    fn get_account(&self) -> &UserAccount {
        &self.account
    }

    fn get_schedule(&mut self) -> &mut CallSchedule {
        &mut self.schedule
    }

    fn get_arrival_ns(&self) -> u64 {
        self.arrival_ns
    }
}

fn create_load(user: &'static str, core_index: usize, depth: usize, service_ms: u64) -> Load {
    Load { user, core_index, depth, service_ms, is_essential: false }
}

/// Returns the latencies of each load's calls over 10 seconds, in milliseconds. A core selects
/// calls only after one of its own events or a wake, so a lost wake stalls it.
fn simulate_loads(loads: &[Load], rates: &[(&str, &str)]) -> Vec<Vec<u64>> {
    let mut conf = Configuration::new();
    for (user, rate) in rates {
        conf.set(&format!("ringcall.gateway.user.{user}.rate"), rate).unwrap();
    }
    let users = UserTable::new(RateLimits::load(&conf).unwrap(), 2, 1);
    let mut limiter = Limiter::new(2 * HANDLER_COUNT, 5 * MILLISECOND_NS, 2);
    let mut queues = [0, 1].map(|core_index| FairQueue::<SimulatedCall>::new(core_index, 0));
    let create_call = |load_index: usize, arrival_ns| {
        let Load { user, is_essential, .. } = loads[load_index];
        let user_index = loads.iter().position(|load| load.user == user).unwrap();
        let schedule = CallSchedule::new(user_index, is_essential, 1);
        let account = users.get_account(user);
        SimulatedCall { account, schedule, load_index, arrival_ns, sent_ns: 0 }
    };
    for (index, load) in loads.iter().enumerate() {
        for _ in 0..load.depth {
            queues[load.core_index].push_call(create_call(index, 0));
        }
    }
    let mut upstream_queue = VecDeque::<SimulatedCall>::new();
    let mut running = Vec::<(u64, SimulatedCall)>::new();
    let mut latencies = vec![Vec::new(); loads.len()];
    let mut awake_cores = vec![0, 1];
    for now_ns in (0..10_000).map(|millisecond| millisecond * MILLISECOND_NS) {
        for (_, call) in running.extract_if(.., |(end_ns, _)| *end_ns <= now_ns) {
            let core_index = loads[call.load_index].core_index;
            queues[core_index].end_call(&call.schedule, now_ns - call.sent_ns, true);
            queues[core_index].push_call(create_call(call.load_index, now_ns));
            latencies[call.load_index].push((now_ns - call.arrival_ns) / MILLISECOND_NS);
            awake_cores.push(core_index);
        }
        awake_cores.extend((0..2).filter(|&index| queues[index].get_throttle_end_ns() <= now_ns));
        while let Some(core_index) = awake_cores.pop() {
            let mut selected = Vec::new();
            awake_cores.extend(queues[core_index].select_calls(
                &mut limiter,
                now_ns,
                &mut selected,
            ));
            upstream_queue
                .extend(selected.into_iter().map(|call| SimulatedCall { sent_ns: now_ns, ..call }));
        }
        while running.len() < HANDLER_COUNT
            && let Some(call) = upstream_queue.pop_front()
        {
            running.push((now_ns + loads[call.load_index].service_ms * MILLISECOND_NS, call));
        }
    }
    latencies
}

#[test]
fn light_user_waits_for_one_service_time_beside_a_flood_on_any_core() {
    for core_index in [0, 1] {
        let loads = [create_load("flood", 0, 500, 10), create_load("light", core_index, 1, 1)];
        let latencies = simulate_loads(&loads, &[]);
        assert!(latencies[0].len() > 9500, "the upstream was idle: {}", latencies[0].len());
        let worst_ms = latencies[1].iter().max().unwrap();
        assert!(*worst_ms <= 22, "core {core_index}: {worst_ms} ms");
    }
}

#[test]
fn user_gains_nothing_by_using_more_cores_or_more_calls() {
    let loads = [
        create_load("wide", 0, 400, 5),
        create_load("wide", 1, 400, 5),
        create_load("narrow", 1, 50, 5),
    ];
    let counts: Vec<_> = simulate_loads(&loads, &[]).iter().map(Vec::len).collect();
    let ratio = (counts[0] + counts[1]) as f64 / counts[2] as f64;
    assert!((0.9..1.1).contains(&ratio), "{counts:?}");
    assert!(counts.iter().sum::<usize>() > 19_500, "{counts:?}");
}

#[test]
fn user_with_expensive_calls_makes_fewer_of_them() {
    let loads = [create_load("expensive", 0, 100, 100), create_load("cheap", 0, 100, 2)];
    let counts: Vec<_> = simulate_loads(&loads, &[]).iter().map(Vec::len).collect();
    assert!(counts[1] > 5 * counts[0], "{counts:?}");
}

#[test]
fn rate_limit_is_shared_by_cores_and_spares_essential_calls() {
    let essential = Load { is_essential: true, ..create_load("limited", 0, 1, 1) };
    let loads = [create_load("limited", 0, 50, 1), create_load("limited", 1, 50, 1), essential];
    let latencies = simulate_loads(&loads, &[("limited", "100")]);
    // 10 seconds at the rate, and a burst of one second.
    let limited_count = latencies[0].len() + latencies[1].len();
    assert!((1095..=1100).contains(&limited_count), "{limited_count}");
    assert!(latencies[2].len() > 9900, "{}", latencies[2].len());
}

#[test]
fn users_send_in_batches_only_while_the_upstream_and_their_calls_are_fast() {
    let users = UserTable::new(RateLimits::load(&Configuration::new()).unwrap(), 1, 1);
    for (completion_count, mean_cost_us, expected_batch_size) in
        [(100, 5000, 1), (640, 5000, 10), (640, 11_000, 1)]
    {
        let mut limiter = Limiter::new(640, 5 * MILLISECOND_NS, 1);
        limiter.record_completions(completion_count, 0);
        let mut queue = FairQueue::new(0, 0);
        for load_index in (0..1000).flat_map(|user_index| [user_index; 16]) {
            let account =
                users.get_account(&format!("{completion_count} {mean_cost_us} {load_index}"));
            let schedule = CallSchedule::new(load_index, false, 1);
            queue.flows.resize_with(2 * load_index + 1, || Flow { mean_cost_us, ..Flow::new() });
            queue.push_call(SimulatedCall {
                account,
                schedule,
                load_index,
                arrival_ns: 0,
                sent_ns: 0,
            });
        }
        let mut selected = Vec::new();
        queue.select_calls(&mut limiter, 0, &mut selected);
        assert_eq!(selected.len(), 800, "the limit and its reserve");
        let mut batches = selected.chunk_by(|a, b| a.load_index == b.load_index);
        assert!(batches.all(|batch| batch.len() == expected_batch_size), "{completion_count}");
    }
}
