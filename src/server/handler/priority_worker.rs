//! The threads for calls that must not wait behind others: urgent calls, and with the fair queue
//! the calls of light users while every Handler is busy.

use ringcall_io::sync::{SpmcQueue, WorkerParker};
use ringcall_io::sys::clock::now_ns;

use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::execute::run_queued_call;
use crate::server::queue::server_call::ServerCall;

/// Enough for health checks to continue beside a long HA transition and the calls that wait for it.
pub(crate) const URGENT_WORKER_COUNT: usize = 4;

/// Runs the urgent calls of all cores until the server stops.
pub(crate) fn run_urgent_worker(core_set: &CoreSet, worker_index: usize) {
    let queues: Vec<_> =
        core_set.cores.iter().map(|core| (core, &*core.context.calls.urgent)).collect();
    run_worker(core_set, &queues, &core_set.urgent_workers, worker_index);
}

/// Runs calls of a core's highest priority level until the server stops. Without this thread, a
/// light user's call would reach the head of the queue and then wait for a heavy user's call to end.
pub(crate) fn run_reserve_worker(core_set: &CoreSet, core: &Core, parker: &WorkerParker) {
    run_worker(core_set, &[(core, core.context.calls.handler.highest_level())], parker, 0);
}

/// These calls are few, so each wakes its event loop and none is batched.
fn run_worker(
    core_set: &CoreSet,
    queues: &[(&Core, &SpmcQueue<ServerCall>)],
    parker: &WorkerParker,
    worker_index: usize,
) {
    let has_calls = || queues.iter().any(|(_, queue)| !queue.is_empty());
    while !core_set.lifecycle.is_stopped() {
        let Some((origin, call)) =
            queues.iter().find_map(|(core, queue)| Some((core, queue.pop()?)))
        else {
            parker.park(worker_index, || has_calls() || core_set.lifecycle.is_stopped());
            continue;
        };
        if has_calls() {
            parker.wake_one();
        }
        run_queued_call(call, origin, now_ns(), now_ns);
        origin.context.wake_loop();
    }
    parker.wake_one();
}
