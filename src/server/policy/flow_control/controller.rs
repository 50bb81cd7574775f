//! One core's flow-control state machine. Its inputs are byte counts, and `Id` names a connection.

use std::collections::VecDeque;
use std::mem;

use ringcall_proto::buffer::MAX_SHARED_RATIO;

use super::budget::{CoreUsage, MemoryBudget};
use super::connection::{BufferStatus, CallCharge, ConnectionFlow, FlowState, Resource};
use super::estimate::SizeEstimate;
use super::size_class::{SMALL_MESSAGE_BYTES, SizeClass};
use crate::server::limits::Limits;
use crate::server::types::{ExecutionMode, RouteId};

/// What a call takes up besides its frame.
pub(super) const CALL_OVERHEAD_BYTES: usize = 512;
/// The most that one metered receive takes.
pub(super) const MAX_RECEIVE_BYTES: usize = 256 << 10;
/// What a call counts for in its connection's window until its method has sent a first response.
pub(super) const INITIAL_ESTIMATE_BYTES: usize = 16 << 10;

pub(crate) struct FlowControl<'a, Id> {
    budget: &'a MemoryBudget,
    limits: &'a Limits,
    usage: CoreUsage<'a>,
    /// By route. They apply until a connection has an estimate of its own.
    route_estimates: Box<[SizeEstimate]>,
    /// By [`Resource`], the longest-waiting connection first. Each entry has the bytes that
    /// it waits for, and may be of a closed connection.
    wait_lists: [VecDeque<(Id, usize)>; Resource::COUNT],
    /// What this core last passed to [`MemoryBudget::report_response_waiters`].
    has_response_waiters: bool,
    waiter_count: usize,
    permits: [PermitState; SizeClass::COUNT],
    /// The parts of `usage` that [`Self::set_buffer_memory`] has added.
    pinned_request_bytes: usize,
    pinned_response_bytes: usize,
}

/// This core's claim on the overcommit permit of one size class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum PermitState {
    #[default]
    None,
    Requested {
        ticket: usize,
    },
    /// The holders are a connection and the calls that it has made with the permit.
    Assigned {
        holder_count: usize,
    },
}

impl<'a, Id: Copy> FlowControl<'a, Id> {
    pub(crate) fn new(budget: &'a MemoryBudget, limits: &'a Limits, route_count: usize) -> Self {
        Self {
            budget,
            limits,
            usage: CoreUsage::new(budget),
            route_estimates: vec![SizeEstimate::default(); route_count].into(),
            wait_lists: Default::default(),
            has_response_waiters: false,
            waiter_count: 0,
            permits: Default::default(),
            pinned_request_bytes: 0,
            pinned_response_bytes: 0,
        }
    }

    /// While this holds, every receive needs [`Self::grant_receive`].
    #[inline]
    pub(crate) fn is_constrained(&self) -> bool {
        self.usage.is_constrained()
    }

    /// The bytes of this core's requests and send buffers.
    #[inline]
    pub(crate) fn used_bytes(&self) -> usize {
        self.usage.requests.bytes + self.usage.responses.bytes
    }

    /// Charges a connection for its buffers. Call it after every change to them.
    #[inline]
    pub(crate) fn update_buffers(&mut self, flow: &mut ConnectionFlow, buffers: &BufferStatus) {
        // A growing buffer has up to twice the capacity that it needs.
        let input_bytes = charge_above(buffers.input_memory_bytes, 2 * SMALL_MESSAGE_BYTES)
            .max(flow.reserved_frame_bytes);
        if input_bytes > 0 || flow.input_bytes > 0 {
            self.usage.remove_request(flow.input_class, flow.input_bytes);
            flow.input_class = get_input_class(buffers);
            flow.input_bytes = input_bytes;
            self.usage.add_request(flow.input_class, input_bytes);
        }
        let output_bytes = charge_above(buffers.output_memory_bytes, SMALL_MESSAGE_BYTES);
        self.usage.responses.bytes += output_bytes;
        self.usage.responses.bytes -= mem::replace(&mut flow.output_bytes, output_bytes);
        self.usage.synchronize();
        if let Some((class, frame_count)) = flow.permit
            && ((frame_count != flow.frame_count && input_bytes == 0) || !self.is_constrained())
        {
            flow.permit = None;
            self.release_permit(class);
        }
    }

    /// Takes the memory of this core's large receive buffers. A request or a response can keep a
    /// buffer of several times its size alive, and is charged for that here. Whatever exceeds that
    /// ratio is kept by methods.
    pub(crate) fn set_buffer_memory(&mut self, buffer_bytes: usize) {
        let request_bytes = self.usage.requests.bytes - self.pinned_request_bytes;
        let response_bytes = self.usage.responses.bytes - self.pinned_response_bytes;
        let pinned_bytes = buffer_bytes.saturating_sub(request_bytes + response_bytes);
        self.pinned_response_bytes = pinned_bytes.min(response_bytes * (MAX_SHARED_RATIO - 1));
        self.pinned_request_bytes =
            (pinned_bytes - self.pinned_response_bytes).min(request_bytes * (MAX_SHARED_RATIO - 1));
        self.usage.requests.bytes = request_bytes + self.pinned_request_bytes;
        self.usage.responses.bytes = response_bytes + self.pinned_response_bytes;
        self.usage.synchronize();
    }

    /// Releases the charges of a closed connection. Its calls keep theirs until [`Self::end_call`].
    pub(crate) fn close_connection(&mut self, flow: &mut ConnectionFlow) {
        flow.record_consumed_frames();
        self.update_buffers(flow, &BufferStatus::default());
    }

    /// Returns how many bytes a connection may receive now. `None` pauses it.
    pub(crate) fn grant_receive(
        &mut self,
        id: Id,
        flow: &mut ConnectionFlow,
        buffers: &BufferStatus,
    ) -> Option<usize> {
        if !self.is_constrained() {
            return Some(MAX_RECEIVE_BYTES);
        }
        if buffers.awaited_bytes.max(buffers.unread_bytes + 1) <= SMALL_MESSAGE_BYTES {
            return Some(SMALL_MESSAGE_BYTES - buffers.unread_bytes);
        }
        let frame_bytes = buffers.awaited_bytes.max(buffers.unread_bytes + 1);
        if flow.permit.is_none() && flow.reserved_frame_bytes < frame_bytes {
            let additional_bytes = frame_bytes.saturating_sub(flow.input_bytes);
            if !self.acquire_memory(get_input_class(buffers), additional_bytes, id, flow) {
                return None;
            }
            flow.has_priority = false;
            // A frame that exceeds the budget with the permit is charged only as it arrives.
            if flow.permit.is_none() {
                flow.reserved_frame_bytes = frame_bytes;
                self.update_buffers(flow, buffers);
            }
        }
        let missing_bytes = buffers.awaited_bytes.saturating_sub(buffers.unread_bytes);
        Some((missing_bytes + SMALL_MESSAGE_BYTES).min(MAX_RECEIVE_BYTES))
    }

    /// Whether the connection's next frame may be parsed. If not, the connection is paused.
    /// `get_deferred_count` returns how many of its calls have left their Handler with a `Reply`.
    #[inline]
    pub(crate) fn admit_frame(
        &mut self,
        id: Id,
        flow: &mut ConnectionFlow,
        unsent_bytes: usize,
        get_deferred_count: impl FnOnce() -> usize,
        get_frame_bytes: impl FnOnce() -> usize,
    ) -> bool {
        let limits = self.limits;
        if unsent_bytes > limits.connection_unsent_bytes
            || (flow.call_count > 0
                && (flow.call_count >= limits.connection_calls
                    || flow.call_bytes >= limits.connection_request_bytes))
        {
            flow.state = FlowState::AtConnectionLimit;
            return false;
        }
        if flow.call_count > 0
            && flow.handler_call_count >= limits.connection_queued_calls
            && flow.handler_call_count.saturating_sub(get_deferred_count())
                >= limits.connection_queued_calls
        {
            // No event tells the loop that a deferred call has left its Handler.
            if flow.deferrable_call_count > 0 {
                self.wait_for(Resource::CallQueue, id, flow);
            }
            flow.state = FlowState::AtConnectionLimit;
            return false;
        }
        if !self.is_constrained() {
            return true;
        }
        // A large frame was charged as it arrived. A small one becomes a call of several times its size.
        let frame_bytes = get_frame_bytes();
        frame_bytes > SMALL_MESSAGE_BYTES
            || self.acquire_memory(
                SizeClass::for_frame(frame_bytes, flow.call_count == 0),
                frame_bytes + CALL_OVERHEAD_BYTES,
                id,
                flow,
            )
    }

    /// Whether `class` has `bytes` free, or else the connection gets its permit. If neither, it is paused.
    #[cold]
    fn acquire_memory(
        &mut self,
        class: SizeClass,
        bytes: usize,
        id: Id,
        flow: &mut ConnectionFlow,
    ) -> bool {
        let resource = Resource::Request(class);
        let is_next = flow.has_priority || self.wait_lists[resource.index()].is_empty();
        if is_next && self.usage.has_memory_for(class, bytes) {
            return true;
        }
        if is_next && flow.permit.is_none() && self.is_permit_available(class) {
            self.permits[class.index()] = PermitState::Assigned { holder_count: 1 };
            flow.permit = Some((class, flow.frame_count));
            return true;
        }
        self.wait_for_bytes(resource, bytes, id, flow);
        false
    }

    /// Whether an inline call may run now. If not, it is queued like any other call.
    #[inline]
    pub(crate) fn allows_inline_call(&self, flow: &mut ConnectionFlow, route: RouteId) -> bool {
        self.budget.allows_start(true)
            || self.budget.allows_start(self.get_estimate(flow, route).is_large())
    }

    /// Charges a call that is about to leave the event loop.
    #[inline(always)]
    pub(crate) fn begin_call(
        &mut self,
        flow: &mut ConnectionFlow,
        route: RouteId,
        mode: ExecutionMode,
        frame_bytes: usize,
    ) -> CallCharge {
        let estimate = self.get_estimate(flow, route);
        // A small result is counted with its request, which saves two atomic operations.
        let result_bytes = estimate.bytes().filter(|_| !estimate.is_large()).unwrap_or(0);
        let request_bytes = frame_bytes + CALL_OVERHEAD_BYTES + result_bytes;
        let class = SizeClass::for_frame(frame_bytes, flow.call_count == 0);
        self.usage.add_request(class, request_bytes);
        flow.call_count += 1;
        flow.handler_call_count += usize::from(mode.uses_handler());
        flow.deferrable_call_count += usize::from(mode == ExecutionMode::Deferred);
        flow.call_bytes += request_bytes;
        let permit = flow.permit.map(|(class, _)| class);
        if let Some(class) = permit
            && let PermitState::Assigned { holder_count } = &mut self.permits[class.index()]
        {
            *holder_count += 1;
        }
        CallCharge { mode, class, permit, estimate, request_bytes, reserved_bytes: 0 }
    }

    /// Whether a call may enter its queue. If not, its connection is paused. The thread that takes
    /// the call checks `unsent_bytes` and the budget again.
    #[inline]
    pub(crate) fn admit_call(
        &mut self,
        id: Id,
        flow: &mut ConnectionFlow,
        route: RouteId,
        charge: &mut CallCharge,
        unsent_bytes: usize,
    ) -> bool {
        if unsent_bytes > self.limits.connection_unsent_bytes {
            flow.state = FlowState::AtConnectionLimit;
            return false;
        }
        let is_small = charge.estimate.bytes().is_some() && !charge.estimate.is_large();
        (is_small && self.budget.allows_start(false))
            || charge.mode == ExecutionMode::Urgent
            || self.reserve_response(id, flow, route, charge, unsent_bytes)
    }

    /// Reserves memory for a response that is expected to be large, or whose size is unknown.
    #[inline(never)]
    fn reserve_response(
        &mut self,
        id: Id,
        flow: &mut ConnectionFlow,
        route: RouteId,
        charge: &mut CallCharge,
        unsent_bytes: usize,
    ) -> bool {
        // No thread limits how many calls of these modes start, so the connection's window does.
        if charge.mode.releases_thread()
            && flow.reserved_bytes > 0
            && flow.reserved_bytes + unsent_bytes >= self.limits.connection_unsent_bytes
        {
            flow.state = FlowState::AtConnectionLimit;
            return false;
        }
        charge.estimate = self.get_estimate(flow, route);
        let is_large = charge.estimate.is_large();
        let resource = if is_large { Resource::LargeResponse } else { Resource::SmallResponse };
        if !self.is_available(resource, 0) {
            self.wait_for(resource, id, flow);
            return false;
        }
        charge.reserved_bytes = charge.estimate.bytes().unwrap_or(INITIAL_ESTIMATE_BYTES);
        if is_large {
            self.budget.reserve(charge.reserved_bytes);
        }
        if charge.mode.releases_thread() {
            flow.reserved_bytes += charge.reserved_bytes;
        }
        true
    }

    /// Undoes [`Self::admit_call`] for a call that has come back without starting.
    pub(crate) fn requeue_call(
        &mut self,
        flow: &mut ConnectionFlow,
        route: RouteId,
        charge: &mut CallCharge,
    ) {
        flow.reserved_bytes -= self.cancel_reservation(charge);
        charge.estimate = self.get_estimate(flow, route);
        if !flow.is_paused() {
            flow.state = FlowState::AtConnectionLimit;
        }
    }

    /// Releases a call's charge. `flow` is `None` if its connection has closed.
    #[inline]
    pub(crate) fn end_call(&mut self, flow: Option<&mut ConnectionFlow>, charge: &mut CallCharge) {
        self.usage.remove_request(charge.class, charge.request_bytes);
        let reserved_bytes = self.cancel_reservation(charge);
        if let Some(class) = charge.permit.take() {
            self.release_permit(class);
        }
        if let Some(flow) = flow {
            flow.call_count -= 1;
            flow.handler_call_count -= usize::from(charge.mode.uses_handler());
            flow.deferrable_call_count -= usize::from(charge.mode == ExecutionMode::Deferred);
            flow.call_bytes -= charge.request_bytes;
            flow.reserved_bytes -= reserved_bytes;
        }
    }

    #[inline]
    pub(crate) fn record_response(
        &mut self,
        flow: &mut ConnectionFlow,
        route: RouteId,
        response_bytes: usize,
    ) {
        let estimate = flow.get_estimate(route);
        if !estimate.stays_minimal(response_bytes) {
            estimate.record(response_bytes);
            self.route_estimates[route].record(response_bytes);
        }
    }

    /// Pauses a connection. It keeps its position if it is already on the wait list.
    #[cold]
    pub(crate) fn wait_for(&mut self, resource: Resource, id: Id, flow: &mut ConnectionFlow) {
        self.wait_for_bytes(resource, 0, id, flow);
    }

    fn wait_for_bytes(
        &mut self,
        resource: Resource,
        bytes: usize,
        id: Id,
        flow: &mut ConnectionFlow,
    ) {
        flow.has_priority = false;
        flow.state = FlowState::Waiting(resource);
        let bit = 1 << resource.index();
        if flow.wait_lists & bit == 0 {
            flow.wait_lists |= bit;
            self.wait_lists[resource.index()].push_back((id, bytes));
            self.waiter_count += 1;
        }
    }

    /// Appends a connection that has not been [dequeued](Self::dequeue) to a wait list.
    pub(crate) fn push_waiter(&mut self, resource: Resource, id: Id) {
        self.wait_lists[resource.index()].push_back((id, 0));
        self.waiter_count += 1;
    }

    /// Removes closed connections from the wait lists, which could otherwise grow without bound.
    pub(crate) fn retain_waiters(&mut self, is_open: impl Fn(Id) -> bool) {
        for wait_list in &mut self.wait_lists {
            wait_list.retain(|&(id, _)| is_open(id));
        }
        self.waiter_count = self.wait_lists.iter().map(VecDeque::len).sum();
    }

    /// Other threads free resources without an event, so the loop polls while this holds.
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.waiter_count > 0
            || self.has_response_waiters
            || self.permits.iter().any(|permit| matches!(permit, PermitState::Requested { .. }))
    }

    /// Starts a pass over the wait lists. Returns each resource with the number of times to call
    /// [`Self::pop_waiter`] for it.
    pub(crate) fn begin_resuming(&mut self) -> impl Iterator<Item = (Resource, usize)> + use<Id> {
        self.usage.synchronize();
        let has_response_waiters = [Resource::SmallResponse, Resource::LargeResponse]
            .iter()
            .any(|resource| !self.wait_lists[resource.index()].is_empty());
        if mem::replace(&mut self.has_response_waiters, has_response_waiters)
            != has_response_waiters
        {
            self.budget.report_response_waiters(has_response_waiters);
        }
        for class in SizeClass::iter() {
            let queue = self.budget.get_permit_queue(class);
            let has_waiters = !self.wait_lists[Resource::Request(class).index()].is_empty();
            if !has_waiters && self.is_permit_available(class) {
                queue.release();
                self.permits[class.index()] = PermitState::None;
            } else if has_waiters && self.permits[class.index()] == PermitState::None {
                self.permits[class.index()] =
                    PermitState::Requested { ticket: queue.take_ticket() };
            }
        }
        Resource::iter().zip(self.wait_lists.each_ref().map(VecDeque::len))
    }

    /// Removes the longest-waiting connection, if `resource` is available. Unless the connection
    /// has closed, pass it to [`Self::dequeue`] or [`Self::push_waiter`].
    pub(crate) fn pop_waiter(&mut self, resource: Resource) -> Option<Id> {
        let &(_, bytes) = self.wait_lists[resource.index()].front()?;
        let is_available = self.is_available(resource, bytes);
        let (id, _) = self.wait_lists[resource.index()].pop_front_if(|_| is_available)?;
        self.waiter_count -= 1;
        Some(id)
    }

    /// Records that [`Self::pop_waiter`] has returned this connection.
    pub(crate) fn dequeue(&self, resource: Resource, flow: &mut ConnectionFlow) {
        flow.wait_lists &= !(1 << resource.index());
        flow.has_priority = matches!(resource, Resource::Request(_));
    }

    #[inline]
    fn get_estimate(&self, flow: &mut ConnectionFlow, route: RouteId) -> SizeEstimate {
        flow.get_estimate(route).or(self.route_estimates[route])
    }

    fn is_available(&self, resource: Resource, request_bytes: usize) -> bool {
        match resource {
            // Which queue has a free slot depends on the call.
            Resource::CallQueue => true,
            Resource::SmallResponse => self.budget.allows_start(false),
            Resource::LargeResponse => self.budget.allows_reservation(),
            Resource::Request(class) => {
                !self.is_constrained()
                    || self.usage.has_memory_for(class, request_bytes)
                    || self.is_permit_available(class)
            }
        }
    }

    /// Returns the bytes that this frees in the connection's window.
    #[inline]
    fn cancel_reservation(&self, charge: &mut CallCharge) -> usize {
        let bytes @ 1.. = mem::take(&mut charge.reserved_bytes) else { return 0 };
        if charge.estimate.is_large() {
            self.budget.cancel_reservation(bytes);
        }
        if charge.mode.releases_thread() { bytes } else { 0 }
    }

    fn is_permit_available(&self, class: SizeClass) -> bool {
        matches!(self.permits[class.index()], PermitState::Requested { ticket }
            if self.budget.get_permit_queue(class).is_current(ticket))
    }

    #[cold]
    fn release_permit(&mut self, class: SizeClass) {
        let permit = &mut self.permits[class.index()];
        if let PermitState::Assigned { holder_count: holder_count @ 2.. } = permit {
            *holder_count -= 1;
        } else {
            *permit = PermitState::None;
            self.budget.get_permit_queue(class).release();
        }
    }
}

/// Returns `bytes`, or 0 if they are within what every connection may hold without a charge.
#[inline]
fn charge_above(bytes: usize, free_bytes: usize) -> usize {
    if bytes > free_bytes { bytes } else { 0 }
}

fn get_input_class(buffers: &BufferStatus) -> SizeClass {
    SizeClass::for_frame(buffers.awaited_bytes.max(buffers.unread_bytes), false)
}
