//! The I/O thread's connections: one for each server, user and protocol, opened on demand.

use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use foldhash::HashMap;
use ringcall_io::client_stream::{self, ClientReactor, ClientState, ConnectionEvent};
use ringcall_io::reactor::{DetachedStream, Event, Reactor, StreamId};
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::client_connection::{
    CallError, CallIds, CallOwner, ClientConnection, ConnectionConfig, ConnectionError,
    ConnectionTarget, Submission,
};
use ringcall_proto::time::add_duration;

use super::context::ClientContext;
use super::pending_call::{ResponseSender, Waiter};
use super::prepared_method::ConnectionKey;
use super::retry::RetryHistory;
use crate::error::Error;

pub(super) struct ConnectionPool {
    pub(super) reactor: ClientReactor<Attempt, PoolEntry>,
    pub(super) outcomes: CallOutcomes,
    /// No connection's timer is due before this.
    pub(super) next_timeout_ns: u64,
    /// The latest connection whose response a blocked thread was waiting for.
    pub(super) blocking_stream: Option<StreamId>,
    config: Arc<ConnectionConfig>,
    /// For each server, the connections that receive new calls.
    connections: Vec<HashMap<ConnectionKey, StreamId>>,
}

#[derive(Clone)]
pub(super) struct PoolEntry {
    key: ConnectionKey,
    server_index: usize,
}

/// A connection outside the pool, with what has happened to it there.
pub(super) struct DetachedConnection {
    pub(super) stream: DetachedStream<ClientState<Attempt, PoolEntry>>,
    pub(super) outcomes: CallOutcomes,
    error: Option<ConnectionError>,
}

/// One attempt of a call.
pub(super) struct Attempt {
    pub(super) sender: ResponseSender,
    pub(super) server_index: usize,
    pub(super) start_ns: u64,
    /// Present once an attempt has failed.
    pub(super) history: Option<Box<RetryHistory>>,
}

/// What has happened to calls since the I/O thread last processed this.
pub(super) struct CallOutcomes {
    context: Arc<ClientContext>,
    pub(super) waiters: Vec<Waiter>,
    pub(super) failed: Vec<(Attempt, Error)>,
    /// Calls that were not written, and need another connection to the same server.
    displaced: Vec<Attempt>,
    /// For `SubmissionQueue::release_bytes`.
    pub(super) released_bytes: usize,
}

impl Attempt {
    #[inline]
    pub(super) fn get_total_deadline_ns(&self) -> u64 {
        match &self.history {
            Some(history) => history.total_deadline_ns,
            None => self.start_ns.saturating_add(self.sender.method().total_timeout_ns),
        }
    }

    #[inline]
    pub(super) fn get_deadline_ns(&self) -> u64 {
        let deadline_ns = self.start_ns.saturating_add(self.sender.method().timeout_ns);
        deadline_ns.min(self.get_total_deadline_ns())
    }

    #[inline]
    pub(super) fn into_submission(self) -> Submission<Self> {
        Submission { ids: self.sender.get_ids(), deadline_ns: self.get_deadline_ns(), call: self }
    }

    /// The timeout that sets the deadline.
    fn get_timeout(&self) -> Duration {
        let method = self.sender.method();
        let is_total = self.get_deadline_ns() == self.get_total_deadline_ns();
        Duration::from_nanos(if is_total { method.total_timeout_ns } else { method.timeout_ns })
    }
}

impl ConnectionPool {
    pub(super) fn new(context: Arc<ClientContext>) -> io::Result<Self> {
        Ok(Self {
            reactor: Reactor::new(context.settings.io_mode, context.waker.clone())?,
            next_timeout_ns: u64::MAX,
            config: Arc::new(context.settings.connection.clone()),
            connections: vec![HashMap::default(); context.servers.len()],
            blocking_stream: None,
            outcomes: CallOutcomes::new(context),
        })
    }

    #[inline]
    pub(super) fn submit(&mut self, attempt: Attempt, now_ns: u64) {
        let key = &attempt.sender.method().connection_key;
        let id = match self.connections[attempt.server_index].get(key) {
            Some(&id) if self.accepts_calls(id) => Ok(id),
            _ => {
                let entry = PoolEntry { key: key.clone(), server_index: attempt.server_index };
                self.connect(
                    &entry,
                    0,
                    io::Error::other("its name does not resolve").into(),
                    now_ns,
                )
            }
        };
        let stream = match id {
            Ok(id) => self.reactor.get(id).expect("the stream was just found or created"),
            Err(error) => return self.outcomes.failed.push((attempt, error)),
        };
        client_stream::submit(stream, attempt.into_submission(), &mut self.outcomes, now_ns);
        self.next_timeout_ns = self.next_timeout_ns.min(stream.state.connection.poll_timeout());
    }

    pub(super) fn handle_event(&mut self, event: Event, now_ns: u64) {
        let waiter_count = self.outcomes.waiters.len();
        match client_stream::handle_event(&mut self.reactor, event, &mut self.outcomes, now_ns) {
            Some((id, ConnectionEvent::Failed(error))) => self.close(id, error, now_ns),
            Some((id, _)) => {
                self.schedule_timeout(id);
                if let [Waiter::Thread(_)] = self.outcomes.waiters[waiter_count..] {
                    self.blocking_stream = Some(id);
                }
            }
            None => {}
        }
    }

    /// Whether connection `id` could write a call at once, and has no other.
    pub(super) fn is_idle(&self, id: StreamId) -> bool {
        self.reactor.peek(id).is_some_and(|stream| stream.state.connection.is_idle())
    }

    /// See `Reactor::detach`. No call may be submitted until the connection is attached again.
    pub(super) fn detach(&mut self, id: StreamId) -> Option<DetachedConnection> {
        let stream = self.reactor.detach(id)?;
        let outcomes = CallOutcomes::new(self.outcomes.context.clone());
        Some(DetachedConnection { stream, outcomes, error: None })
    }

    pub(super) fn attach(&mut self, connection: DetachedConnection, now_ns: u64) {
        let DetachedConnection { mut stream, mut outcomes, error } = connection;
        self.outcomes.waiters.append(&mut outcomes.waiters);
        self.outcomes.failed.append(&mut outcomes.failed);
        self.outcomes.displaced.append(&mut outcomes.displaced);
        let PoolEntry { key, server_index } = stream.stream().state.data.clone();
        let id = self.reactor.attach(stream);
        self.connections[server_index].insert(key, id);
        match error {
            Some(error) => self.close(id, error, now_ns),
            None => self.schedule_timeout(id),
        }
    }

    /// Runs the timers of all connections. Returns the number of connections and calls visited.
    pub(super) fn handle_timeouts(&mut self, now_ns: u64) -> usize {
        self.next_timeout_ns = u64::MAX;
        let mut item_count = 0;
        for id in self.reactor.streams().map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(stream) = self.reactor.get(id) else { continue };
            let connection = &stream.state.connection;
            item_count += 1 + connection.in_flight_count() + connection.queued_count();
            match client_stream::handle_timeout(stream, &mut self.outcomes, now_ns) {
                Ok(()) => self.schedule_timeout(id),
                Err(error) => self.close(id, error, now_ns),
            }
        }
        item_count
    }

    /// Submits the calls that retired connections have returned. They keep their deadlines.
    pub(super) fn resubmit_displaced(&mut self, now_ns: u64) {
        while !self.outcomes.displaced.is_empty() {
            for attempt in mem::take(&mut self.outcomes.displaced) {
                self.submit(attempt, now_ns);
            }
        }
    }

    #[inline]
    fn accepts_calls(&self, id: StreamId) -> bool {
        self.reactor.peek(id).is_some_and(|stream| !stream.state.connection.is_retired())
    }

    fn schedule_timeout(&mut self, id: StreamId) {
        if let Some(stream) = self.reactor.peek(id) {
            self.next_timeout_ns = self.next_timeout_ns.min(stream.state.connection.poll_timeout());
        }
    }

    /// Starts connecting to the server's addresses from `first_index` on. If there is no such
    /// address, the error is `cause`.
    #[cold]
    fn connect(
        &mut self,
        entry: &PoolEntry,
        first_index: usize,
        cause: Arc<io::Error>,
        now_ns: u64,
    ) -> Result<StreamId, Error> {
        let PoolEntry { key, server_index } = entry;
        let context = &self.outcomes.context;
        let server = &context.servers[*server_index];
        let create_state = |address| {
            let target = ConnectionTarget {
                server_name: server.name.clone(),
                address,
                identity: key.identity.clone(),
                protocol: key.protocol.clone(),
                client_id: context.id_generator.get_client_id(0),
            };
            (ClientConnection::new(self.config.clone(), target, now_ns), entry.clone())
        };
        let addresses = server.get_addresses();
        match client_stream::connect(
            &mut self.reactor,
            &addresses,
            first_index,
            cause,
            create_state,
        ) {
            Ok(id) => {
                self.connections[*server_index].insert(key.clone(), id);
                // A connection checks for idleness only at intervals. With a short `idle_timeout`,
                // closing all the connections of one interval together would stall other calls.
                let idle_ns = add_duration(now_ns, self.config.idle_timeout);
                self.next_timeout_ns = self.next_timeout_ns.min(idle_ns);
                self.schedule_timeout(id);
                Ok(id)
            }
            Err(cause) => {
                tracing::debug!(server = %server.name, %cause, "the client cannot connect");
                server.refresh_addresses();
                Err(Error::Connect { server: server.name.clone(), cause })
            }
        }
    }

    /// The calls of a connection that never opened move to the server's next address.
    fn close(&mut self, id: StreamId, error: ConnectionError, now_ns: u64) {
        let Some(state) = self.reactor.peek(id).map(|stream| &stream.state) else { return };
        let connections = &mut self.connections[state.data.server_index];
        if connections.get(&state.data.key) == Some(&id) {
            connections.remove(&state.data.key);
        }
        let cause = match error {
            ConnectionError::Io(cause) if state.connection.is_opening() => cause,
            _ => return client_stream::close(&mut self.reactor, id, &error, &mut self.outcomes),
        };
        let Some(mut state) = self.reactor.remove(id) else { return };
        let result = self.connect(&state.data, state.address_index + 1, cause, now_ns);
        for attempt in state.connection.abandon_calls() {
            match &result {
                Ok(_) => self.submit(attempt, now_ns),
                Err(error) => self.outcomes.failed.push((attempt, error.clone())),
            }
        }
    }
}

impl DetachedConnection {
    pub(super) fn has_calls(&mut self) -> bool {
        !self.stream.stream().state.connection.is_idle()
    }

    /// Whether the pool would choose this connection for `attempt`, and it has no other call.
    pub(super) fn is_free_for(&mut self, attempt: &Attempt) -> bool {
        let ClientState { connection, data, .. } = &self.stream.stream().state;
        connection.is_idle()
            && data.server_index == attempt.server_index
            && data.key == attempt.sender.method().connection_key
    }

    /// Receives once without waiting. Returns whether any bytes have arrived.
    pub(super) fn receive(&mut self, now_ns: u64) -> bool {
        client_stream::receive_detached(&mut self.stream, &mut self.outcomes, now_ns)
            .unwrap_or_else(|error| {
                self.error = Some(error);
                true
            })
    }

    /// Whether anything has happened other than the success of a call.
    pub(super) fn needs_io_thread(&self) -> bool {
        self.error.is_some()
            || !self.outcomes.waiters.is_empty()
            || self.outcomes.has_unfinished_calls()
            || self.stream.needs_reactor()
    }
}

impl CallOutcomes {
    fn new(context: Arc<ClientContext>) -> Self {
        Self {
            context,
            waiters: Vec::new(),
            failed: Vec::new(),
            displaced: Vec::new(),
            released_bytes: 0,
        }
    }

    /// Whether a call must be resent or failed.
    pub(super) fn has_unfinished_calls(&self) -> bool {
        !self.failed.is_empty() || !self.displaced.is_empty()
    }

    /// Stops counting the call against `max_queued_bytes`.
    #[inline]
    pub(super) fn release_charge(&mut self, attempt: &mut Attempt) {
        self.released_bytes += mem::take(&mut attempt.sender.queued_bytes);
    }
}

impl CallOwner<Attempt> for CallOutcomes {
    #[inline]
    fn encode_call(&mut self, attempt: &mut Attempt, ids: &CallIds, output: &mut Output) -> bool {
        self.release_charge(attempt);
        let resend_count = attempt.history.as_deref().map_or(0, RetryHistory::get_retry_count);
        attempt.sender.encode_frame(ids, resend_count, output)
    }

    fn is_cancelled(&self, attempt: &Attempt) -> bool {
        attempt.sender.is_cancelled()
    }

    #[inline]
    fn complete_call(&mut self, attempt: Attempt, state_id: Option<i64>, body: Input<'_>) {
        self.waiters.extend(attempt.sender.succeed(state_id, body));
    }

    fn fail_call(&mut self, mut attempt: Attempt, error: CallError<'_>) {
        let get_server = || self.context.servers[attempt.server_index].name.clone();
        let error = match error {
            CallError::Remote(error) => Error::Remote(error.into()),
            CallError::Timeout { is_sent } => Error::Timeout {
                server: get_server(),
                timeout: attempt.get_timeout(),
                sent: is_sent,
            },
            CallError::Closed { error, is_sent } => describe_closure(error, get_server(), is_sent),
            CallError::Retired => return self.displaced.push(attempt),
            CallError::Cancelled => return self.release_charge(&mut attempt),
        };
        self.failed.push((attempt, error));
    }
}

fn describe_closure(error: &ConnectionError, server: Arc<str>, sent: bool) -> Error {
    let cause = match error {
        ConnectionError::Rejected(exception) => return Error::Remote(exception.clone()),
        ConnectionError::BadResponse(cause) if sent => {
            return Error::BadResponse { server, cause: cause.clone() };
        }
        ConnectionError::BadResponse(cause) => {
            Arc::new(io::Error::new(io::ErrorKind::InvalidData, &**cause))
        }
        ConnectionError::Io(cause) => cause.clone(),
        ConnectionError::Fatal(exception) => Arc::new(io::Error::other(exception.clone())),
        ConnectionError::Idle => Arc::new(io::Error::other(error.clone())),
    };
    Error::ConnectionLost { server, cause, sent }
}
