//! A gateway's part of an event loop. It takes calls from the Reader, queues them fairly, sends them
//! on the loop's own upstream connections, and gives their results to the Responder.
//!
//! This file routes calls. Each module adds one job to [`Forwarder`].

mod outcomes;
mod read_barrier;

mod completion;
mod connections;
mod observer_reads;
mod wrapped;

use std::mem::{self, MaybeUninit};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ringcall_io::reactor::{Reactor, StreamId};

use self::outcomes::Outcomes;
use self::read_barrier::ReadBarrier;
use super::connection::Connection;
use super::reader::ArrivedCall;
use super::responder::Responder;
use super::role::Role;
use crate::hadoop::{MethodClass, MethodInfo, find_method};
use crate::server::gateway::fair_queue::{CallSchedule, FairQueue};
use crate::server::gateway::forwarded_call::{ForwardedCall, ForwardingState};
use crate::server::gateway::methods::{ROUTE_COUNT, WRAPPED_ROUTE};
use crate::server::gateway::retry::{AttemptError, RetryHistory};
use crate::server::gateway::routing::Routing;
use crate::server::gateway::session::{Session, SessionFactory};
use crate::server::gateway::state::{GatewayCore, GatewayState};
use crate::server::metrics::ThrottledLog;
use crate::server::queue::server_call::ServerCall;

const SWEEP_INTERVAL_NS: u64 = 500_000_000;
/// How often held calls are checked for their next attempt.
const HOLD_INTERVAL_NS: u64 = 50_000_000;
/// A larger request gets a connection of its own, in case it is over the upstream's limit.
const MAX_SHARED_REQUEST_BYTES: usize = 1 << 20;
/// Delaying these would cost a client its leases, or hold up its reads.
const ESSENTIAL_METHODS: [&str; 2] = ["msync", "renewLease"];

pub(super) struct Forwarder<'a> {
    gateway: &'a GatewayState,
    shared: &'a GatewayCore,
    core_index: usize,
    routing: Routing,
    routing_version: u64,
    /// By route, once a call has used it.
    methods: Box<[Option<MethodTraits>]>,
    sessions: SessionFactory,
    /// By upstream.
    queues: Box<[FairQueue<ForwardedCall>]>,
    /// The calls that wait for an active upstream, or for their next attempt.
    held_calls: Vec<ForwardedCall>,
    read_barrier: ReadBarrier,
    outcomes: Outcomes,
    /// It may contain closed streams.
    upstream_ids: Vec<StreamId>,
    /// Kept for its capacity.
    selected_calls: Vec<ForwardedCall>,
    /// The allocations of calls that have ended.
    #[allow(clippy::vec_box, reason = "the boxes are reused")]
    free_states: Vec<Box<MaybeUninit<ForwardingState>>>,
    /// The client connections whose calls or buffers have changed. The event loop takes them.
    pub(super) updated_ids: Vec<StreamId>,
    /// Whether a method has been given a route. The event loop takes this.
    pub(super) has_new_route: bool,
    has_closed_client: bool,
    /// `u64::MAX` if not scheduled.
    sweep_ns: u64,
    hold_check_ns: u64,
    /// From this time of a drain on, no call is sent.
    rejection_ns: u64,
    max_shared_request_bytes: usize,
    failure_log: ThrottledLog,
}

#[derive(Clone, Copy)]
struct MethodTraits {
    info: Option<&'static MethodInfo>,
    is_essential: bool,
}

/// The parts of the event loop that the forwarder acts on.
pub(super) struct LoopContext<'a, 'b> {
    pub(super) reactor: &'b mut Reactor<Connection>,
    pub(super) responder: &'b mut Responder<'a>,
    pub(super) now_ns: u64,
}

impl<'a> Forwarder<'a> {
    pub(super) fn new(
        gateway: &'a GatewayState,
        core_index: usize,
        max_request_bytes: usize,
    ) -> Self {
        let upstream_count = gateway.options.addresses.len();
        Self {
            gateway,
            shared: &gateway.cores[core_index],
            core_index,
            routing_version: gateway.upstreams.get_version(),
            routing: gateway.upstreams.get_routing(),
            methods: vec![None; ROUTE_COUNT].into(),
            sessions: SessionFactory::default(),
            queues: (0..upstream_count).map(|index| FairQueue::new(core_index, index)).collect(),
            held_calls: Vec::new(),
            read_barrier: ReadBarrier::new(gateway),
            outcomes: Outcomes::default(),
            upstream_ids: Vec::new(),
            selected_calls: Vec::new(),
            free_states: Vec::new(),
            updated_ids: Vec::new(),
            has_new_route: false,
            has_closed_client: false,
            sweep_ns: u64::MAX,
            hold_check_ns: u64::MAX,
            rejection_ns: u64::MAX,
            max_shared_request_bytes: MAX_SHARED_REQUEST_BYTES.min(max_request_bytes / 2),
            failure_log: ThrottledLog::default(),
        }
    }

    #[inline]
    pub(super) fn is_notified(&self) -> bool {
        self.shared.is_notified.load(Relaxed)
    }

    /// When [`Self::run`] is next due without an event, or `u64::MAX`.
    #[inline]
    pub(super) fn get_due_ns(&self, now_ns: u64) -> u64 {
        let rejection_ns = if now_ns < self.rejection_ns { self.rejection_ns } else { u64::MAX };
        let throttle_ends_ns = self.queues.iter().map(FairQueue::get_throttle_end_ns);
        throttle_ends_ns.fold(self.sweep_ns.min(self.hold_check_ns).min(rejection_ns), u64::min)
    }

    /// The next sweep drops its queued calls, and closes the upstream connections that it owned.
    pub(super) fn record_closed_client(&mut self, now_ns: u64) {
        self.has_closed_client = true;
        self.schedule_sweep(now_ns);
    }

    /// Calls that are still held or queued halfway to `deadline_ns` are rejected, so that their
    /// clients learn that they did not run.
    pub(super) fn begin_drain(&mut self, deadline_ns: u64, now_ns: u64) {
        self.rejection_ns = now_ns.midpoint(deadline_ns);
    }

    /// Call this once in each iteration, after the events.
    pub(super) fn run(
        &mut self,
        arrived: &mut Vec<ArrivedCall>,
        context: &mut LoopContext<'_, '_>,
    ) {
        self.shared.clear_notification();
        if self.routing_version != self.gateway.upstreams.get_version() {
            self.follow_routing(context);
        }
        if context.now_ns >= self.sweep_ns {
            self.sweep(context);
        }
        if context.now_ns >= self.hold_check_ns {
            self.check_held_calls(context);
        }
        for call in arrived.drain(..) {
            self.accept_call(call, context);
        }
        loop {
            self.process_outcomes(context);
            self.synchronize_reads(context);
            if context.now_ns >= self.rejection_ns {
                self.reject_waiting_calls(context);
            }
            for upstream_index in 0..self.queues.len() {
                if self.queues[upstream_index].needs_selection() {
                    self.dispatch_calls(upstream_index, context);
                }
            }
            if self.outcomes.is_empty() && !self.queues.iter().any(FairQueue::has_released_slots) {
                return;
            }
        }
    }

    #[inline]
    fn accept_call(&mut self, arrived: ArrivedCall, context: &mut LoopContext<'_, '_>) {
        let ArrivedCall { node, is_admitted } = arrived;
        let session = match context.reactor.peek(node.stream_id).map(|stream| &stream.state.role) {
            Some(Role::Client(Some(session))) => session.clone(),
            Some(_) => self.open_session(&node, context),
            None => return context.responder.drop_call(node),
        };
        let MethodTraits { info, is_essential } = self.get_method_traits(&node);
        // In place of a call ID, a wrapped frame has the number of its calls.
        let weight = if node.route == WRAPPED_ROUTE { node.call.id as u32 } else { 1 };
        let allocation = self.free_states.pop().unwrap_or_else(Box::new_uninit);
        let state = ForwardingState {
            node,
            schedule: CallSchedule::new(session.user.index, is_essential, weight),
            session,
            history: None,
            observer_state_id: None,
            upstream_index: 0,
            response_state_id: None,
            is_admitted,
        };
        let call = Box::write(allocation, state);
        if self.gateway.options.reads_from_observers
            && info.is_some_and(|info| info.class == MethodClass::CoordinatedRead)
            && call.session.pinned.is_none()
        {
            self.route_read(call, context);
        } else {
            self.route_call(call, context);
        }
    }

    #[cold]
    fn open_session(
        &mut self,
        node: &ServerCall,
        context: &mut LoopContext<'_, '_>,
    ) -> Rc<Session> {
        let mut session = self.sessions.create_session(&node.call, self.gateway);
        if let Some(token) = node.call.connection.caller.get_relayed_token() {
            session.pinned = Some(self.adopt_connection(token, &session, node.stream_id, context));
        }
        let session = Rc::new(session);
        if let Some(stream) = context.reactor.get(node.stream_id) {
            stream.state.role = Role::Client(Some(session.clone()));
        }
        session
    }

    #[inline]
    fn get_method_traits(&mut self, node: &ServerCall) -> MethodTraits {
        // Every method of the table has a route of its own, so a shared route has only unknown ones.
        *self.methods[node.route].get_or_insert_with(|| {
            let info = find_method(node.call.protocol(), node.call.method());
            let is_essential = info.is_some_and(|info| ESSENTIAL_METHODS.contains(&info.name));
            MethodTraits { info, is_essential }
        })
    }

    /// Queues a call for the active upstream or its pinned one, or else holds it.
    #[inline]
    fn route_call(&mut self, call: ForwardedCall, context: &mut LoopContext<'_, '_>) {
        let pinned_index = call.session.pinned.map(|pinned| pinned.upstream_index);
        match pinned_index.or(self.routing.active_index) {
            Some(upstream_index) => self.queues[upstream_index].push_call(call),
            None => self.hold_call(call, context.now_ns),
        }
    }

    #[cold]
    fn hold_call(&mut self, mut call: ForwardedCall, now_ns: u64) {
        call.history.get_or_insert_with(|| RetryHistory::new(&self.gateway.options, now_ns).into());
        self.held_calls.push(call);
        self.shared.held_count.store(self.held_calls.len(), Relaxed);
        self.hold_check_ns = self.hold_check_ns.min(now_ns + HOLD_INTERVAL_NS);
    }

    /// Ends the held calls that have expired, and queues those whose next attempt is due.
    #[cold]
    fn check_held_calls(&mut self, context: &mut LoopContext<'_, '_>) {
        let now_ns = context.now_ns;
        self.hold_check_ns = u64::MAX;
        for call in mem::take(&mut self.held_calls) {
            let history = call.history.as_ref().expect("a held call has a history");
            if call.node.call.is_disconnected() {
                context.responder.drop_call(call.node);
            } else if history.is_expired(now_ns) {
                self.expire_call(call, None, context);
            } else if history.retry_ns <= now_ns {
                self.route_call(call, context);
            } else {
                self.hold_call(call, now_ns);
            }
        }
        self.shared.held_count.store(self.held_calls.len(), Relaxed);
        if self.routing.active_index.is_none() && !self.held_calls.is_empty() {
            // Only a change of the routing or a timeout can end the wait.
            self.hold_check_ns = now_ns + SWEEP_INTERVAL_NS;
        }
    }

    #[cold]
    fn reject_waiting_calls(&mut self, context: &mut LoopContext<'_, '_>) {
        let mut calls = mem::take(&mut self.held_calls);
        calls.append(&mut self.read_barrier.waiting_reads);
        calls.extend(self.queues.iter_mut().flat_map(|queue| queue.extract_calls(|_| true)));
        for call in calls {
            self.expire_call(call, None, context);
        }
    }

    #[cold]
    fn follow_routing(&mut self, context: &mut LoopContext<'_, '_>) {
        self.routing_version = self.gateway.upstreams.get_version();
        let previous = mem::replace(&mut self.routing, self.gateway.upstreams.get_routing());
        for upstream_index in 0..self.queues.len() {
            if self.routing.active_index != Some(upstream_index)
                && !self.is_observer(upstream_index)
            {
                for mut call in self.queues[upstream_index].extract_calls(|_| true) {
                    call.observer_state_id = None;
                    self.route_call(call, context);
                }
            } else if previous.active_index == Some(upstream_index) {
                // An active NameNode that has become an observer must get no call but a synchronized read.
                let is_for_active = |call: &ForwardedCall| call.observer_state_id.is_none();
                for call in self.queues[upstream_index].extract_calls(is_for_active) {
                    self.route_call(call, context);
                }
            }
        }
        if self.routing.active_index != previous.active_index {
            for history in self.held_calls.iter_mut().filter_map(|call| call.history.as_mut()) {
                history.retry_ns = 0;
            }
            self.check_held_calls(context);
        }
        self.check_connections(context);
    }

    /// Sends as many of an upstream's queued calls as its limiter allows.
    fn dispatch_calls(&mut self, upstream_index: usize, context: &mut LoopContext<'_, '_>) {
        let mut selected = mem::take(&mut self.selected_calls);
        let queue = &mut self.queues[upstream_index];
        let mut limiter = self.gateway.limiters[upstream_index].lock();
        let waiting_core = queue.select_calls(&mut limiter, context.now_ns, &mut selected);
        drop(limiter);
        self.shared.queued_counts[upstream_index].store(queue.len(), Relaxed);
        if let Some(core_index) = waiting_core {
            self.gateway.cores[core_index].notify();
        }
        for call in selected.drain(..) {
            self.start_call(call, upstream_index, context);
        }
        self.selected_calls = selected;
    }

    /// Memory for the response is reserved only here, so that a queued call holds none.
    #[inline]
    fn start_call(
        &mut self,
        mut call: ForwardedCall,
        upstream_index: usize,
        context: &mut LoopContext<'_, '_>,
    ) {
        let id = call.node.stream_id;
        let Some(stream) = context.reactor.get(id) else {
            self.queues[upstream_index].cancel_call(&mut call);
            return context.responder.drop_call(call.node);
        };
        if !call.is_admitted && !context.responder.admit_call(id, &mut stream.state, &mut call.node)
        {
            self.queues[upstream_index].cancel_call(&mut call);
            context.responder.hold_call(stream, call.node);
            return self.mark_updated(id);
        }
        call.is_admitted = true;
        if call.history.as_ref().is_some_and(|history| history.resend_deadline_ns <= context.now_ns)
        {
            self.queues[upstream_index].cancel_call(&mut call);
            return self.expire_call(call, None, context);
        }
        call.node.started_ns = context.now_ns;
        call.upstream_index = upstream_index;
        if let Err(call) = self.send_call(call, context) {
            self.outcomes.failures.push((call, AttemptError::NotRun));
        }
    }

    #[inline]
    fn mark_updated(&mut self, id: StreamId) {
        if self.updated_ids.last() != Some(&id) {
            self.updated_ids.push(id);
        }
    }

    fn schedule_sweep(&mut self, now_ns: u64) {
        self.sweep_ns = self.sweep_ns.min(now_ns + SWEEP_INTERVAL_NS);
    }

    /// Runs the connections' timers, and frees what closed connections have left.
    #[cold]
    fn sweep(&mut self, context: &mut LoopContext<'_, '_>) {
        self.sweep_ns = u64::MAX;
        let previous_count = self.upstream_ids.len();
        self.check_connections(context);
        let has_closed_client = mem::take(&mut self.has_closed_client);
        if has_closed_client {
            let is_dropped = |call: &ForwardedCall| call.node.call.is_disconnected();
            let reads = self.read_barrier.waiting_reads.extract_if(.., |call| is_dropped(call));
            let queued = self.queues.iter_mut().flat_map(|queue| queue.extract_calls(is_dropped));
            for call in reads.chain(queued) {
                context.responder.drop_call(call.node);
            }
        }
        for (queue, count) in self.queues.iter().zip(&self.shared.queued_counts) {
            count.store(queue.len(), Relaxed);
        }
        if has_closed_client || self.upstream_ids.len() < previous_count {
            for user_index in self.sessions.remove_unused(|id| context.reactor.peek(id).is_some()) {
                for queue in &mut self.queues {
                    queue.reset_user(user_index);
                }
            }
        }
        if !self.upstream_ids.is_empty() {
            self.schedule_sweep(context.now_ns);
        }
    }
}
