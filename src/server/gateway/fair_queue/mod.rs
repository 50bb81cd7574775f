//! One core's queue for one upstream: start-time fair queueing over users, with their rate limits.
//!
//! A user's virtual time is the upstream time that it has used, in microseconds, over all cores.
//! The user with the earliest one goes next. A call is charged an estimate when it starts, and the
//! difference when it ends. A user gains no credit by being idle.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use crate::server::gateway::limiter::{Limiter, NO_CALL, SlotKind};
use crate::server::gateway::users::UserAccount;

/// A flow may run this far ahead of the next one, so that cheap calls leave in batches.
const QUANTUM_US: i64 = 1000;
const INITIAL_COST_US: i64 = 1000;
/// A throttled flow is checked at least this often, because a reload may raise its limit.
const MAX_THROTTLE_NS: u64 = 100_000_000;

pub(crate) trait QueuedCall {
    fn get_account(&self) -> &UserAccount;
    fn get_schedule(&mut self) -> &mut CallSchedule;
    fn get_arrival_ns(&self) -> u64;
}

/// The queue's part of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallSchedule {
    /// Twice the index of its user on this core, plus one if the call is essential.
    flow_index: u32,
    /// The number of calls that it stands for.
    pub(crate) weight: u32,
    estimated_cost_us: u32,
    /// Whether its user's rate limit has delayed it.
    pub(crate) is_throttled: bool,
}

pub(crate) struct FairQueue<T> {
    core_index: usize,
    upstream_index: usize,
    flows: Vec<Flow<T>>,
    /// Each flow that has calls is in exactly one of these three collections.
    new_flows: Vec<u32>,
    ready_flows: BTreeSet<(i64, u32)>,
    throttled_flows: BinaryHeap<Reverse<(u64, u32)>>,
    queued_count: usize,
    /// The slots that the limiter has yet to get back, and how many of them had a response.
    released_count: usize,
    completed_count: usize,
    /// Whether the limiter lists this core as waiting.
    is_waiting: bool,
}

/// A user has one flow for its ordinary calls, and one without a rate limit for its essential ones.
struct Flow<T> {
    calls: VecDeque<T>,
    in_flight_count: u32,
    mean_cost_us: i64,
    /// What has yet to be added to the user's virtual time.
    unpublished_cost_us: i64,
    throttled_until_ns: u64,
}

impl CallSchedule {
    /// `user_index` is small, and unique among the users that have calls on this core.
    pub(crate) fn new(user_index: usize, is_essential: bool, weight: u32) -> Self {
        let flow_index = 2 * user_index as u32 + u32::from(is_essential);
        Self { flow_index, weight, estimated_cost_us: 0, is_throttled: false }
    }

    fn is_essential(&self) -> bool {
        self.flow_index % 2 == 1
    }
}

impl<T: QueuedCall> FairQueue<T> {
    pub(crate) fn new(core_index: usize, upstream_index: usize) -> Self {
        Self {
            core_index,
            upstream_index,
            flows: Vec::new(),
            new_flows: Vec::new(),
            ready_flows: BTreeSet::new(),
            throttled_flows: BinaryHeap::new(),
            queued_count: 0,
            released_count: 0,
            completed_count: 0,
            is_waiting: false,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.queued_count
    }

    /// Whether [`Self::select_calls`] may have anything to do.
    #[inline]
    pub(crate) fn needs_selection(&self) -> bool {
        self.queued_count > 0 || self.has_released_slots() || self.is_waiting
    }

    #[inline]
    pub(crate) fn has_released_slots(&self) -> bool {
        self.released_count > 0
    }

    /// When a throttled flow may continue, or `u64::MAX`.
    #[inline]
    pub(crate) fn get_throttle_end_ns(&self) -> u64 {
        self.throttled_flows.peek().map_or(u64::MAX, |&Reverse((time_ns, _))| time_ns)
    }

    #[inline]
    pub(crate) fn push_call(&mut self, mut call: T) {
        let index = call.get_schedule().flow_index;
        if self.flows.len() <= index as usize {
            self.flows.resize_with(index as usize + 1, Flow::new);
        }
        let calls = &mut self.flows[index as usize].calls;
        if calls.is_empty() {
            self.new_flows.push(index);
        }
        calls.push_back(call);
        self.queued_count += 1;
    }

    /// Moves the calls that may start now to `selected`. Each holds slots until it is passed to
    /// [`Self::end_call`] or [`Self::cancel_call`]. Returns a core to wake for the free slots.
    pub(crate) fn select_calls(
        &mut self,
        limiter: &mut Limiter,
        now_ns: u64,
        selected: &mut Vec<T>,
    ) -> Option<usize> {
        limiter.in_flight_count -= mem::take(&mut self.released_count);
        limiter.record_completions(mem::take(&mut self.completed_count), now_ns);
        while self.get_throttle_end_ns() <= now_ns {
            self.new_flows.extend(self.throttled_flows.pop().map(|Reverse((_, index))| index));
        }
        let is_uncontended = self.ready_flows.is_empty()
            && self.queued_count <= limiter.count_shared_slots()
            && limiter.find_other_waiter(self.core_index, SlotKind::Shared).is_none();
        let mut new_flows = mem::take(&mut self.new_flows);
        for index in new_flows.drain(..) {
            let time = self.update_virtual_time(index, limiter);
            if is_uncontended {
                self.serve_flow(index, time, NO_CALL, limiter, now_ns, selected);
            } else {
                self.ready_flows.insert((time, index));
            }
        }
        self.new_flows = new_flows;
        while self.serve_earliest_flow(limiter, now_ns, selected) {}

        let get_time = |kind| self.find_earliest_flow(kind).map_or(NO_CALL, |(time, _)| time);
        let waiting_times = [SlotKind::Shared, SlotKind::Reserve].map(get_time);
        limiter.set_waiting_times(self.core_index, waiting_times);
        self.is_waiting = !self.ready_flows.is_empty();
        let (_, core_index) =
            limiter.find_other_waiter(self.core_index, limiter.find_free_slot()?)?;
        Some(core_index)
    }

    /// Frees the slots of a call that has spent `upstream_ns` in the upstream.
    #[inline]
    pub(crate) fn end_call(
        &mut self,
        schedule: &CallSchedule,
        upstream_ns: u64,
        has_response: bool,
    ) {
        let cost_us = upstream_ns.div_ceil(1000) as i64;
        let flow = self.release_slots(schedule, cost_us);
        flow.mean_cost_us += (cost_us - flow.mean_cost_us) / 4;
        self.completed_count += if has_response { schedule.weight as usize } else { 0 };
    }

    /// Frees the slots of a selected call that was not sent.
    pub(crate) fn cancel_call(&mut self, call: &mut T) {
        let schedule = *call.get_schedule();
        self.release_slots(&schedule, 0);
        if !schedule.is_essential() {
            call.get_account().refund_rate(schedule.weight);
        }
    }

    /// Removes the queued calls that satisfy `predicate`, in each flow's order, and frees the
    /// memory of empty flows.
    pub(crate) fn extract_calls(&mut self, mut predicate: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut extracted = Vec::new();
        self.new_flows.clear();
        self.ready_flows.clear();
        self.throttled_flows.clear();
        for (flow, index) in self.flows.iter_mut().zip(0..) {
            let mut calls = Vec::from(mem::take(&mut flow.calls));
            extracted.extend(calls.extract_if(.., |call| predicate(call)));
            if !calls.is_empty() {
                flow.calls = calls.into();
                self.new_flows.push(index);
            }
        }
        self.queued_count -= extracted.len();
        extracted
    }

    /// Prepares the flows of a user that has no call for the next user with its index.
    pub(crate) fn reset_user(&mut self, user_index: usize) {
        self.flows.iter_mut().skip(2 * user_index).take(2).for_each(|flow| *flow = Flow::new());
    }

    #[inline]
    fn release_slots(&mut self, schedule: &CallSchedule, cost_us: i64) -> &mut Flow<T> {
        self.released_count += schedule.weight as usize;
        let flow = &mut self.flows[schedule.flow_index as usize];
        flow.in_flight_count -= schedule.weight;
        flow.unpublished_cost_us +=
            (cost_us - i64::from(schedule.estimated_cost_us)) * i64::from(schedule.weight);
        flow
    }

    /// Returns whether another flow may be served.
    fn serve_earliest_flow(
        &mut self,
        limiter: &mut Limiter,
        now_ns: u64,
        selected: &mut Vec<T>,
    ) -> bool {
        let Some(kind) = limiter.find_free_slot() else { return false };
        let Some((listed_time, index)) = self.find_earliest_flow(kind) else { return false };
        let other_time = limiter.find_other_waiter(self.core_index, kind).map_or(NO_CALL, |w| w.0);
        if listed_time > other_time.saturating_add(QUANTUM_US) {
            return false;
        }
        self.ready_flows.remove(&(listed_time, index));
        let time = self.update_virtual_time(index, limiter);
        let next_time = self.find_earliest_flow(kind).map_or(NO_CALL, |(time, _)| time);
        let max_time = next_time.min(other_time).saturating_add(QUANTUM_US);
        if time > max_time {
            self.ready_flows.insert((time, index));
        } else {
            self.serve_flow(index, time, max_time, limiter, now_ns, selected);
        }
        true
    }

    /// Selects calls of a flow until its virtual time, now `time`, is past `max_time`, or no shared
    /// slot is free. A first batch may exceed both, as far as any slot is free.
    #[inline]
    fn serve_flow(
        &mut self,
        index: u32,
        mut time: i64,
        max_time: i64,
        limiter: &mut Limiter,
        now_ns: u64,
        selected: &mut Vec<T>,
    ) {
        let flow = &mut self.flows[index as usize];
        if limiter.count_shared_slots() > 0 {
            limiter.virtual_time = limiter.virtual_time.max(time);
        }
        let batch_end = limiter.in_flight_count + limiter.get_batch_size(flow.mean_cost_us);
        while let Some(call) = flow.calls.front_mut() {
            let schedule = *call.get_schedule();
            if !schedule.is_essential()
                && let Err(end_ns) = call.get_account().acquire_rate(schedule.weight, now_ns)
            {
                flow.throttled_until_ns = end_ns.min(now_ns + MAX_THROTTLE_NS);
                return self.throttled_flows.push(Reverse((flow.throttled_until_ns, index)));
            }
            let estimated_cost_us = flow.mean_cost_us.clamp(1, u32::MAX.into());
            *call.get_schedule() = CallSchedule {
                estimated_cost_us: estimated_cost_us as u32,
                is_throttled: schedule.is_throttled
                    || call.get_arrival_ns() < flow.throttled_until_ns,
                ..schedule
            };
            let cost_us = estimated_cost_us * i64::from(schedule.weight);
            time += cost_us;
            flow.unpublished_cost_us += cost_us;
            flow.in_flight_count += schedule.weight;
            limiter.in_flight_count += schedule.weight as usize;
            self.queued_count -= 1;
            selected.extend(flow.calls.pop_front());
            let may_continue = (time <= max_time && limiter.count_shared_slots() > 0)
                || (limiter.in_flight_count < batch_end && limiter.find_free_slot().is_some());
            if !flow.calls.is_empty() && !may_continue {
                self.ready_flows.insert((time, index));
                return;
            }
        }
    }

    fn find_earliest_flow(&self, kind: SlotKind) -> Option<(i64, u32)> {
        let may_take_slot = |&(_, index): &(i64, u32)| {
            kind == SlotKind::Shared || self.flows[index as usize].in_flight_count == 0
        };
        self.ready_flows.iter().copied().find(may_take_slot)
    }

    /// Publishes the costs of a flow that has calls, and returns its user's virtual time.
    #[inline]
    fn update_virtual_time(&mut self, index: u32, limiter: &Limiter) -> i64 {
        let flow = &mut self.flows[index as usize];
        let account = flow.calls.front().expect("a listed flow has calls").get_account();
        let shared_time = &account.virtual_times[self.upstream_index][index as usize % 2];
        // The lock of the limiter is held, so no other core accesses the time.
        let time = shared_time.load(Relaxed) + mem::take(&mut flow.unpublished_cost_us);
        let time = time.max(limiter.virtual_time);
        shared_time.store(time, Relaxed);
        time
    }
}

impl<T> Flow<T> {
    fn new() -> Self {
        Self {
            calls: VecDeque::new(),
            in_flight_count: 0,
            mean_cost_us: INITIAL_COST_US,
            unpublished_cost_us: 0,
            throttled_until_ns: 0,
        }
    }
}

#[cfg(test)]
mod tests;
