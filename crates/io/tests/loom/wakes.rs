//! While a worker is idle, a blocking call delays no other call and no response.

use crate::checker::check_model;
use crate::server_model::Call::{self, Blocking, HighPriority, Quick};
use crate::server_model::{CoreConfig, StopCondition, run_server};

fn create_core(worker_count: usize, batches: &'static [&'static [Call]]) -> CoreConfig {
    CoreConfig { worker_count, has_reserve: false, are_calls_slow: false, batches }
}

/// Checks that every call that does not block gets its response while the others still block.
fn check_responses<const N: usize>(preemption_bound: usize, cores: [CoreConfig; N]) {
    check_model(preemption_bound, move || run_server(&cores, StopCondition::AfterResponses));
}

#[test]
fn blocking_call_does_not_delay_earlier_response() {
    check_responses(3, [create_core(1, &[&[Quick, Blocking]])]);
    check_responses(2, [create_core(2, &[&[Quick, Blocking]])]);
}

#[test]
fn blocking_call_does_not_delay_later_call() {
    check_responses(2, [create_core(2, &[&[Blocking, Quick]])]);
    check_responses(2, [create_core(2, &[&[Blocking], &[Quick]])]);
}

#[test]
fn reserve_worker_runs_high_priority_call_while_workers_block() {
    let inputs: [&[&[Call]]; 2] = [&[&[Blocking, HighPriority]], &[&[Blocking], &[HighPriority]]];
    for batches in inputs {
        check_responses(2, [CoreConfig { has_reserve: true, ..create_core(1, batches) }]);
    }
}

#[test]
fn shutdown_ends_every_thread() {
    let core_with_reserve = CoreConfig { has_reserve: true, ..create_core(1, &[&[HighPriority]]) };
    for core in [create_core(2, &[&[Quick]]), core_with_reserve] {
        check_model(1, move || run_server(&[core], StopCondition::Concurrent));
    }
}

#[test]
fn idle_core_steals_call_from_blocked_core() {
    check_responses(2, [create_core(1, &[&[Blocking, Quick]]), create_core(1, &[])]);
    check_responses(2, [create_core(1, &[&[Blocking], &[Quick]]), create_core(1, &[])]);
}

#[test]
fn stolen_slow_call_wakes_its_origin_loop() {
    let slow_core = CoreConfig { are_calls_slow: true, ..create_core(2, &[&[Blocking], &[Quick]]) };
    check_responses(1, [slow_core, create_core(1, &[])]);
}

#[test]
fn busy_core_steals_after_its_own_call() {
    check_responses(1, [create_core(1, &[&[Blocking, Quick]]), create_core(1, &[&[Quick]])]);
}

#[test]
fn steal_request_is_forwarded_when_woken_worker_blocks_in_its_own_call() {
    check_responses(1, [create_core(1, &[&[Blocking, Quick]]), create_core(2, &[&[Blocking]])]);
}

#[test]
fn steal_request_is_forwarded_when_stolen_call_blocks() {
    let blocked_core = create_core(1, &[&[Blocking, Blocking, Quick]]);
    check_responses(1, [blocked_core, create_core(2, &[])]);
    check_responses(1, [blocked_core, create_core(1, &[]), create_core(1, &[])]);
}
