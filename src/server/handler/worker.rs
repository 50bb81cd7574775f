//! A Handler thread: takes queued and deferred calls from its core, or steals them from another.

use ringcall_io::sync::{CoreQueues, WakeProtocol};
use ringcall_io::sys::clock::{estimate_now_ns, now_ns};

use super::wake_policy::BatchPolicy;
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::execute::run_queued_call;
use crate::server::queue::call_queue::RoundRobinCursor;
use crate::server::queue::server_call::CallNode;

pub(crate) struct Handler<'a> {
    core_set: &'a CoreSet,
    core: &'a Core,
    wakes: WakeProtocol<'a, Core>,
    worker_index: usize,
    batch: BatchPolicy,
    /// The clock is read once for each call: the end of one call is the start of the next.
    now_ns: u64,
}

impl<'a> Handler<'a> {
    pub(crate) fn new(core_set: &'a CoreSet, core_index: usize, worker_index: usize) -> Self {
        let core = &core_set.cores[core_index];
        Self {
            core_set,
            core,
            wakes: WakeProtocol::new(&core_set.cores, core_index),
            worker_index,
            batch: BatchPolicy::new(core.routes.len()),
            now_ns: estimate_now_ns(),
        }
    }

    /// Returns once the server has stopped.
    pub(crate) fn run(mut self) {
        let lifecycle = &self.core_set.lifecycle;
        let reloadable = &self.core_set.settings.reloadable;
        let mut cursor = RoundRobinCursor::default();
        while !lifecycle.is_stopped() {
            let pop = |core: &Core| core.context.calls.handler.pop(&mut cursor, reloadable);
            if let Some((call, origin)) = self.wakes.find_call(pop) {
                self.run_call(call, origin);
            } else {
                self.wakes.park_worker(self.worker_index, || lifecycle.is_stopped());
                self.now_ns = now_ns();
                self.batch.begin(self.now_ns);
            }
        }
        self.core.workers().wake_one();
    }

    #[inline(always)]
    fn run_call(&mut self, call: CallNode, origin: &Core) {
        let route = call.route;
        let started_ns = self.now_ns.max(call.call.arrived_ns);
        let plan = self.batch.plan_call(route, call.call.arrived_ns, started_ns);
        self.core.context.calls.handler.is_slow.set(plan.is_slow);
        if plan.ends_batch {
            if plan.is_worth_stealing && origin.has_calls() {
                self.wakes.request_work_stealing(origin);
            }
            self.wakes.flush_responses();
        }
        self.wakes.wake_backup_worker(origin);
        let mut finished_ns = None;
        run_queued_call(call, origin, started_ns, || *finished_ns.insert(estimate_now_ns()));
        self.wakes.finish_call(origin);
        self.now_ns = finished_ns.unwrap_or_else(estimate_now_ns).max(started_ns);
        self.batch.record_duration(route, self.now_ns - started_ns);
    }
}
