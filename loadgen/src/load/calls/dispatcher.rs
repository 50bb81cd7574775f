//! Selects the server and the connection of each call, and queues a call that has none yet.
//!
//! Each user has a queue of its own, so a user that the server throttles delays no other. When the
//! active server of a nameservice fails or is a standby, calls are suspended, and one at a time
//! tries the next server until one runs it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem};

use ringcall_io::client_stream::{self, ConnectionEvent};
use ringcall_io::reactor::{Event, StreamId};
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::client_connection::Submission;

use super::pool::{LoadStream, Pool, count_free_slots};
use super::tracker::{CallTracker, Redirect};
use crate::load::diagnostics::RunDiagnostics;
use crate::load::run_context::RunContext;
use crate::load::source::{Call, CallSource};
use crate::load::window::{NEVER, Nanos};

/// How often [`Dispatcher::open_connections`] checks whether the run has been interrupted.
const OPEN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const TOO_LATE: &str = "it could not be sent in time: the server or loadgen was too far behind";
const NO_ACTIVE_SERVER: &str = "no server of the nameservice was active and reachable";

pub struct Dispatcher<'a, S> {
    pub pool: Pool<'a>,
    pub tracker: CallTracker<S>,
    pub diagnostics: RunDiagnostics,
    /// The monotonic time from which `tracker.now` counts.
    pub epoch_ns: u64,
    /// No call is sent from this time on.
    pub abort_time: Nanos,
    context: &'a RunContext<'a>,
    /// The connections that it keeps open to each server in use. With 0 they open on demand.
    fixed_connection_count: usize,
    /// For each group of the pool, the calls that wait for one of its connections.
    queues: Vec<VecDeque<Call>>,
    /// The sum of the lengths of `queues`.
    queued_count: usize,
    /// Whether the active server is unknown.
    is_failing_over: bool,
    suspended: VecDeque<Call>,
    read_count: usize,
}

impl<'a, S: CallSource> Dispatcher<'a, S> {
    /// `connection_counts` has an entry for each user, or is empty for connections on demand.
    pub fn new(
        mut pool: Pool<'a>,
        tracker: CallTracker<S>,
        connection_counts: &[usize],
        context: &'a RunContext<'a>,
    ) -> Self {
        for (user, count) in tracker.source.get_users().iter().zip(connection_counts) {
            pool.add_user(&user.identity, *count);
        }
        Self {
            queues: vec![VecDeque::new(); pool.group_count()],
            pool,
            tracker,
            diagnostics: RunDiagnostics::default(),
            epoch_ns: 0,
            abort_time: NEVER,
            context,
            fixed_connection_count: connection_counts.iter().sum(),
            queued_count: 0,
            is_failing_over: false,
            suspended: VecDeque::new(),
            read_count: 0,
        }
    }

    /// Connects the first `user_count` users. Returns once all connections have opened, one has
    /// failed on a server that has no substitute, or the run is interrupted.
    pub fn open_connections(&mut self, user_count: usize) -> io::Result<()> {
        self.add_users(user_count);
        self.request_all_connections();
        self.pool.maintain_connections(&mut self.tracker, now_ns());
        loop {
            if let Some(server) = self.pool.unreachable_server.take() {
                self.reject_server(server);
                self.request_all_connections();
                self.pool.maintain_connections(&mut self.tracker, now_ns());
            }
            if !self.pool.has_requests()
                || self.get_connect_error().is_some()
                || self.pool.is_at_capacity
                || self.context.interrupted.load(Relaxed)
            {
                break;
            }
            self.pool.reactor.poll(Some(OPEN_POLL_INTERVAL), || false)?;
            let now_ns = now_ns();
            while let Some(event) = self.pool.reactor.next_event() {
                let Self { pool, tracker, .. } = self;
                if let Some((id, event)) =
                    client_stream::handle_event(&mut pool.reactor, event, tracker, now_ns)
                {
                    pool.update_connection(id, event, tracker, now_ns);
                }
            }
            self.pool.maintain_connections(&mut self.tracker, now_ns);
        }
        self.is_failing_over = false;
        // This sends the last connection context.
        self.pool.reactor.poll(Some(Duration::ZERO), || false)
    }

    /// The error of the latest attempt to connect to a server in use, if it failed.
    pub fn get_connect_error(&self) -> Option<&str> {
        self.list_used_servers().find_map(|server| self.pool.get_connect_error(server))
    }

    /// The connections that the active server should have and does not.
    pub fn count_missing_connections(&self) -> usize {
        let open_count = self.pool.count_open(self.tracker.routing.active);
        self.fixed_connection_count.saturating_sub(open_count)
    }

    /// The calls that are due and wait for a connection, a server or another call.
    #[inline]
    pub fn count_waiting(&self) -> usize {
        self.queued_count + self.suspended.len() + self.tracker.source.held_count()
    }

    /// The current time as the pool and its connections count it.
    #[inline]
    pub fn get_monotonic_ns(&self) -> u64 {
        self.epoch_ns + self.tracker.now
    }

    /// Sends, queues or skips a pending call. Returns true if it waits for a free slot.
    #[inline]
    pub fn dispatch(&mut self, call: Call) -> bool {
        if self.is_expired(&call) {
            self.tracker.skip_call(&call, TOO_LATE);
            return false;
        }
        let routing = &self.tracker.routing;
        if call.is_read && !routing.observers.is_empty() {
            self.read_count += 1;
            return self
                .send_to(routing.observers[self.read_count % routing.observers.len()], call);
        }
        if self.is_failing_over {
            self.suspended.push_back(call);
            return false;
        }
        self.send_to(routing.active, call)
    }

    /// Dispatches the calls that have become due or were redirected since the last time.
    #[inline]
    pub fn dispatch_ready_calls(&mut self) {
        if self.tracker.routing.server_count > 1 {
            self.update_routing();
        }
        while let Some(call) = self.tracker.ready.pop_front() {
            self.dispatch(call);
        }
    }

    /// Passes `event` to its connection, and returns what the caller must pass to
    /// [`Self::update_connection`].
    #[inline]
    pub fn handle_event(&mut self, event: Event) -> Option<(StreamId, ConnectionEvent)> {
        let now_ns = self.get_monotonic_ns();
        client_stream::handle_event(&mut self.pool.reactor, event, &mut self.tracker, now_ns)
    }

    /// Uses the free slots of connection `id` for waiting calls, or replaces it if it has failed.
    #[inline]
    pub fn update_connection(&mut self, id: StreamId, event: ConnectionEvent) {
        let Some(stream) = self.pool.reactor.peek(id) else { return };
        let group = stream.state.data.group;
        let server = usize::from(stream.state.data.server);
        let now_ns = self.get_monotonic_ns();
        let has_changed = !matches!(event, ConnectionEvent::Progressed);
        if has_changed {
            self.pool.update_connection(id, event, &mut self.tracker, now_ns);
            let is_needed = self.fixed_connection_count > 0 || !self.queues[group].is_empty();
            if is_needed && self.list_used_servers().any(|used| used == server) {
                self.pool.request_connections(group);
            }
        }
        self.pool.schedule_connection(id);
        self.send_queued_calls(group);
        self.dispatch_ready_calls();
        if has_changed || self.pool.is_at_capacity {
            self.pool.maintain_connections(&mut self.tracker, now_ns);
        }
    }

    /// In a closed loop, starts a call or a sequence for each free slot of connection `id`.
    #[inline]
    pub fn fill_slots(&mut self, id: StreamId) {
        let Some(stream) = self.pool.reactor.peek(id) else { return };
        let user = stream.state.data.user;
        let free_count = count_free_slots(stream);
        let routing = &self.tracker.routing;
        let is_direct = routing.observers.is_empty()
            && !self.is_failing_over
            && routing.active == usize::from(stream.state.data.server);
        // A sequence keeps its slot between two steps, and while an observer serves it.
        let slot_count = self.pool.count_slots(self.pool.get_group(user, routing.active));
        let start_count = slot_count.saturating_sub(self.tracker.count_pending(user));
        let now = self.tracker.now;
        if !is_direct {
            for _ in 0..start_count {
                let call = self.tracker.source.create_call(user, now);
                self.tracker.begin_call(user);
                self.dispatch(call);
            }
            return;
        }
        let stream = self.pool.reactor.get(id).expect("the stream was just found");
        for _ in 0..start_count.min(free_count) {
            let call = self.tracker.source.create_call(user, now);
            self.tracker.begin_call(user);
            send_call(stream, &mut self.tracker, call, self.epoch_ns, self.context.timeout);
        }
    }

    /// Calls [`Self::fill_slots`] for each connection to the active server that has a free slot.
    pub fn fill_all_slots(&mut self) {
        for user in 0..self.pool.user_count() {
            let group = self.pool.get_group(user as u32, self.tracker.routing.active);
            for _ in 0..self.pool.count_scheduled(group) {
                let Some(id) = self.pool.select_connection(group) else { break };
                self.fill_slots(id);
            }
        }
    }

    /// Opens connections, skips the waiting calls that are too late, and continues a failover.
    pub fn run_maintenance(&mut self) {
        let now_ns = self.get_monotonic_ns();
        self.pool.maintain_connections(&mut self.tracker, now_ns);
        if self.queued_count > 0 {
            for group in 0..self.queues.len() {
                self.send_queued_calls(group);
            }
        }
        self.dispatch_ready_calls();
        while let Some(call) = self.suspended.pop_front() {
            if !self.is_expired(&call) {
                self.send_to(self.tracker.routing.active, call);
                break;
            }
            self.tracker.skip_call(&call, NO_ACTIVE_SERVER);
        }
        self.dispatch_ready_calls();
    }

    #[inline]
    fn is_expired(&self, call: &Call) -> bool {
        let now = self.tracker.now;
        now - call.planned > self.context.get_max_send_delay() || now >= self.abort_time
    }

    /// Returns true if the call waits for a free slot.
    #[inline]
    fn send_to(&mut self, server: usize, call: Call) -> bool {
        let group = self.pool.get_group(call.user, server);
        if self.queues.get(group).is_some_and(VecDeque::is_empty)
            && let Some(id) = self.pool.select_connection(group)
        {
            self.send_on(id, call);
            return false;
        }
        self.enqueue(server, call)
    }

    #[inline]
    fn send_on(&mut self, id: StreamId, call: Call) {
        let stream = self.pool.reactor.get(id).expect("only open streams have free slots");
        send_call(stream, &mut self.tracker, call, self.epoch_ns, self.context.timeout);
    }

    #[cold]
    fn enqueue(&mut self, server: usize, call: Call) -> bool {
        self.add_users(call.user as usize + 1);
        let group = self.pool.get_group(call.user, server);
        let has_connection = self.pool.count_slots(group) > 0;
        if !has_connection {
            self.pool.request_connections(group);
            let now_ns = self.get_monotonic_ns();
            self.pool.maintain_connections(&mut self.tracker, now_ns);
        }
        if let Some(outage) = get_outage(&self.pool, &self.tracker) {
            self.tracker.skip_call(&call, outage);
            return false;
        }
        // Stalled users must not reach the limit that stops the source for all. A replay, whose
        // connections open on demand, waits instead, because later calls may depend on this one.
        let free_count = self.context.plan.max_waiting_count.saturating_sub(self.queued_count);
        if self.fixed_connection_count > 0
            && self.pool.user_count() > 1
            && self.queues[group].len() >= free_count
        {
            self.tracker.skip_call(&call, TOO_LATE);
            return false;
        }
        self.queues[group].push_back(call);
        self.queued_count += 1;
        has_connection
    }

    #[inline]
    fn send_queued_calls(&mut self, group: usize) {
        while let Some(&call) = self.queues[group].front() {
            if self.is_expired(&call) {
                self.tracker.skip_call(&call, TOO_LATE);
            } else if let Some(id) = self.pool.select_connection(group) {
                self.send_on(id, call);
            } else if let Some(outage) = get_outage(&self.pool, &self.tracker) {
                self.tracker.skip_call(&call, outage);
            } else {
                return self.pool.request_connections(group);
            }
            self.queues[group].pop_front();
            self.queued_count -= 1;
        }
    }

    /// Gives each of the first `user_count` users that is new one connection on demand.
    fn add_users(&mut self, user_count: usize) {
        let users = &self.tracker.source.get_users()[..user_count];
        for user in users.iter().skip(self.pool.user_count()) {
            self.pool.add_user(&user.identity, 1);
        }
        self.queues.resize(self.pool.group_count(), VecDeque::new());
    }

    fn list_used_servers(&self) -> impl Iterator<Item = usize> {
        let routing = &self.tracker.routing;
        [routing.active].into_iter().chain(routing.observers.iter().copied())
    }

    fn request_all_connections(&mut self) {
        for server in self.list_used_servers().collect::<Vec<_>>() {
            for user in 0..self.pool.user_count() {
                self.pool.request_connections(self.pool.get_group(user as u32, server));
            }
        }
    }

    fn update_routing(&mut self) {
        let failed = [self.pool.unreachable_server.take(), self.tracker.unresponsive_server.take()];
        for server in failed.into_iter().flatten() {
            self.reject_server(server);
        }
        for Redirect { call, is_standby } in mem::take(&mut self.tracker.redirects) {
            let server = usize::from(call.server);
            self.diagnostics.observer_redirect_count +=
                u64::from(call.is_measured && self.tracker.routing.observers.contains(&server));
            if is_standby {
                self.reject_server(server);
            }
            self.tracker.ready.push_back(Call { is_read: false, ..call });
        }
        let active = self.tracker.routing.active;
        if self.is_failing_over && self.tracker.last_response_times[active].is_some() {
            self.is_failing_over = false;
            self.tracker.ready.append(&mut self.suspended);
        }
    }

    /// Stops using `server`, and moves the calls that wait for it.
    #[cold]
    fn reject_server(&mut self, server: usize) {
        let CallTracker { routing, last_response_times, ready, .. } = &mut self.tracker;
        let name = self.pool.get_server_name(server);
        if routing.observers.contains(&server) {
            routing.observers.retain(|observer| *observer != server);
            self.diagnostics.rejected_observers.insert(name.to_string());
        } else if routing.active == server && routing.server_count > 1 {
            if last_response_times[server].is_some() {
                self.diagnostics.failed_servers.insert(name.to_string());
            }
            // An observer must become a standby before it can be active, so others are preferred.
            let mut others =
                (1..routing.server_count).map(|it| (server + it) % routing.server_count);
            let next = others.clone().find(|other| !routing.observers.contains(other));
            routing.active = next.or(others.next()).expect("there are several servers");
            routing.observers.retain(|observer| *observer != routing.active);
            last_response_times[routing.active] = None;
            self.is_failing_over = true;
        } else {
            return;
        }
        self.pool.cancel_requests(server);
        for queue in self.queues.iter_mut().skip(server).step_by(routing.server_count) {
            self.queued_count -= queue.len();
            ready.append(queue);
        }
        if self.fixed_connection_count > 0 {
            self.request_all_connections();
        }
    }
}

/// The reason that no call can be sent at all, if there is one. A nameservice fails over instead.
fn get_outage<'p, S>(pool: &'p Pool<'_>, tracker: &CallTracker<S>) -> Option<&'p str> {
    let is_down = tracker.routing.server_count == 1 && pool.count_open(0) == 0;
    pool.get_connect_error(0).filter(|_| is_down)
}

#[inline(always)]
fn send_call<S: CallSource>(
    stream: &mut LoadStream,
    tracker: &mut CallTracker<S>,
    mut call: Call,
    epoch_ns: u64,
    timeout: Nanos,
) {
    call.sent = tracker.now;
    call.server = stream.state.data.server;
    let ids = stream.state.data.allocate_ids(call.sent);
    let submission = Submission { ids, deadline_ns: epoch_ns + call.planned + timeout, call };
    client_stream::submit(stream, submission, tracker, epoch_ns + call.sent);
}
