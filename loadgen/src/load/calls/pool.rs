//! One thread's connections, in a group for each user and server. It opens one connection at a time
//! to each server, so that the listen backlog does not overflow. Its times are those of the
//! monotonic clock.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ringcall::IoMode;
use ringcall_io::client_stream::{self, ClientReactor, ClientStream, ConnectionEvent};
use ringcall_io::reactor::{Reactor, StreamId};
use ringcall_io::waker::LoopWaker;
use ringcall_proto::client_connection::{
    CallIds, CallOwner, ClientIdentity, ConnectionError, IdGenerator,
};

use super::connect_limiter::ConnectLimiter;
use super::endpoint::Endpoint;
use crate::load::diagnostics::ConnectionLoss;
use crate::load::source::Call;
use crate::load::window::Nanos;

/// The prefix of the warning for a run whose last connection attempt failed.
pub const CANNOT_CONNECT: &str = "cannot connect";

/// A connection with this much unsent takes no call of an open loop. Templated and wrapped requests
/// are copies, so large ones would otherwise exhaust the memory long before `--depth`.
const MAX_UNSENT_BYTES: usize = 4 << 20;

pub type LoadStream = ClientStream<Call, ConnectionData>;

pub struct Pool<'a> {
    pub reactor: ClientReactor<Call, ConnectionData>,
    /// The number of lost connections, and the cause of the first loss.
    pub lost_connections: Option<(u64, ConnectionLoss)>,
    /// All connections that have ever opened.
    pub opened_count: usize,
    /// A server without connections to which the latest attempt failed.
    pub unreachable_server: Option<usize>,
    /// Whether a connection is needed, and all of `max_open_count` have calls in flight.
    pub is_at_capacity: bool,
    endpoint: &'a Endpoint,
    servers: Vec<ServerState>,
    /// Indexed by [`Self::get_group`].
    groups: Vec<Group>,
    depth: usize,
    /// To open more connections, the least recently used idle one is closed.
    max_open_count: usize,
}

#[derive(Default)]
struct ServerState {
    limiter: ConnectLimiter,
    /// The connection whose handshake has not finished.
    opening: Option<StreamId>,
    /// The error of the latest connection attempt, until one succeeds.
    connect_error: Option<String>,
    open_count: usize,
    /// The groups that are opening connections, in round-robin order.
    requested_groups: VecDeque<usize>,
}

/// The connections of one user to one server.
struct Group {
    identity: Arc<ClientIdentity>,
    target_count: usize,
    open_count: usize,
    /// The connections that it may open without the limiter, because they replace no lost one.
    unlimited_count: usize,
    is_requested: bool,
    /// The connections with a free slot, in round-robin order. One that is full or closed is removed
    /// when it reaches the front.
    scheduled: VecDeque<StreamId>,
}

pub struct ConnectionData {
    pub group: usize,
    pub user: u32,
    pub server: u16,
    /// Each connection is a client of its own. The IDs do not come from `--seed`, or a server's
    /// retry cache would take a second run for a retry of the first.
    id_generator: IdGenerator,
    next_sequence: u64,
    last_send: Nanos,
    /// The maximum number of calls in flight.
    depth: usize,
    /// Calls have timed out and the server is not reading, so more would only accumulate in memory.
    pub is_write_blocked: bool,
    is_scheduled: bool,
}

impl ConnectionData {
    #[inline]
    pub fn allocate_ids(&mut self, now: Nanos) -> CallIds {
        self.last_send = now;
        self.next_sequence += 1;
        self.id_generator.get_ids(self.next_sequence - 1)
    }
}

#[inline]
pub fn count_free_slots(stream: &LoadStream) -> usize {
    let connection = &stream.state.connection;
    let data = &stream.state.data;
    if data.is_write_blocked || connection.is_opening() || connection.is_retired() {
        return 0;
    }
    data.depth - connection.in_flight_count()
}

impl<'a> Pool<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        depth: usize,
        max_open_count: usize,
        mode: IoMode,
    ) -> io::Result<Self> {
        Ok(Self {
            reactor: Reactor::new(mode, Arc::new(LoopWaker::new()?))?,
            lost_connections: None,
            opened_count: 0,
            unreachable_server: None,
            is_at_capacity: false,
            endpoint,
            servers: endpoint.servers.iter().map(|_| ServerState::default()).collect(),
            groups: Vec::new(),
            depth,
            max_open_count,
        })
    }

    /// Adds the next user, with up to `connection_count` connections to each server.
    pub fn add_user(&mut self, identity: &Arc<ClientIdentity>, connection_count: usize) {
        for server in &mut self.servers {
            server.limiter.add_capacity(connection_count);
            self.groups.push(Group {
                identity: identity.clone(),
                target_count: connection_count,
                open_count: 0,
                unlimited_count: connection_count,
                is_requested: false,
                scheduled: VecDeque::new(),
            });
        }
    }

    #[inline]
    pub fn get_group(&self, user: u32, server: usize) -> usize {
        user as usize * self.servers.len() + server
    }

    #[inline]
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn user_count(&self) -> usize {
        self.groups.len() / self.servers.len()
    }

    /// Makes [`Self::maintain_connections`] open the connections that `group` lacks.
    pub fn request_connections(&mut self, group: usize) {
        let state = &mut self.groups[group];
        if !state.is_requested && state.open_count < state.target_count {
            state.is_requested = true;
            let server = group % self.servers.len();
            self.servers[server].requested_groups.push_back(group);
        }
    }

    /// Opens no further connection to `server` until one is requested again.
    pub fn cancel_requests(&mut self, server: usize) {
        for group in self.servers[server].requested_groups.drain(..) {
            self.groups[group].is_requested = false;
        }
    }

    pub fn has_requests(&self) -> bool {
        self.servers.iter().any(|server| !server.requested_groups.is_empty())
    }

    /// Applies the connect timeouts, and starts the next connections that are requested and due.
    pub fn maintain_connections(&mut self, owner: &mut impl CallOwner<Call>, now_ns: u64) {
        self.is_at_capacity = false;
        for server in 0..self.servers.len() {
            if let Some(id) = self.servers[server].opening {
                let stream = self.reactor.get(id).expect("`opening` is cleared on removal");
                if let Err(error) = client_stream::handle_timeout(stream, owner, now_ns) {
                    self.close(id, error, owner, now_ns);
                }
            } else if !self.servers[server].requested_groups.is_empty() {
                self.connect_next_group(server, owner, now_ns);
            }
        }
    }

    /// Handles a connection that has opened or failed.
    pub fn update_connection(
        &mut self,
        id: StreamId,
        event: ConnectionEvent,
        owner: &mut impl CallOwner<Call>,
        now_ns: u64,
    ) {
        match event {
            ConnectionEvent::Progressed => {}
            ConnectionEvent::Opened(authentication) => {
                self.endpoint.authentication.get_or_init(|| *authentication);
                self.record_open(id);
            }
            ConnectionEvent::Failed(error) => self.close(id, error, owner, now_ns),
        }
    }

    /// The number of calls that the open connections of `group` can have in flight.
    #[inline]
    pub fn count_slots(&self, group: usize) -> usize {
        self.groups[group].open_count * self.depth
    }

    pub fn get_server_name(&self, server: usize) -> &'a str {
        &self.endpoint.servers[server].name
    }

    pub fn count_open(&self, server: usize) -> usize {
        self.servers[server].open_count
    }

    /// The error of the latest attempt to connect to `server`, if it failed.
    pub fn get_connect_error(&self, server: usize) -> Option<&str> {
        self.servers[server].connect_error.as_deref()
    }

    /// The next connection of `group` in round-robin order that has a free slot.
    #[inline]
    pub fn select_connection(&mut self, group: usize) -> Option<StreamId> {
        let scheduled = &mut self.groups[group].scheduled;
        loop {
            let id = scheduled.pop_front()?;
            let Some(stream) = self.reactor.get(id) else { continue };
            let is_backed_up = stream.send_buffer.len() >= MAX_UNSENT_BYTES;
            stream.report_sends = is_backed_up;
            stream.state.data.is_scheduled = count_free_slots(stream) > 0 && !is_backed_up;
            if stream.state.data.is_scheduled {
                scheduled.push_back(id);
                return Some(id);
            }
        }
    }

    /// This many calls of [`Self::select_connection`] visit every connection with a free slot.
    pub fn count_scheduled(&self, group: usize) -> usize {
        self.groups[group].scheduled.len()
    }

    /// Call this whenever connection `id` may have gained a free slot.
    #[inline]
    pub fn schedule_connection(&mut self, id: StreamId) {
        if let Some(stream) = self.reactor.get(id)
            && !stream.state.data.is_scheduled
            && count_free_slots(stream) > 0
        {
            stream.state.data.is_scheduled = true;
            self.groups[stream.state.data.group].scheduled.push_back(id);
        }
    }

    fn connect_next_group(&mut self, server: usize, owner: &mut impl CallOwner<Call>, now_ns: u64) {
        if self.reactor.streams().len() >= self.max_open_count && !self.close_idle_connection(owner)
        {
            self.is_at_capacity = true;
            return;
        }
        let state = &mut self.servers[server];
        let group = state.requested_groups[0];
        if state.limiter.try_acquire(now_ns, self.groups[group].unlimited_count == 0) {
            state.requested_groups.rotate_left(1);
            self.connect(group, 0, io::Error::from(io::ErrorKind::AddrNotAvailable).into(), now_ns);
        }
    }

    /// Returns false if every connection is in use.
    fn close_idle_connection(&mut self, owner: &mut impl CallOwner<Call>) -> bool {
        let idle = self.reactor.streams().filter(|(_, stream)| {
            let connection = &stream.state.connection;
            !connection.is_opening() && connection.in_flight_count() == 0
        });
        let Some((id, _)) = idle.min_by_key(|(_, stream)| stream.state.data.last_send) else {
            return false;
        };
        let data = &self.reactor.peek(id).expect("the stream was just listed").state.data;
        let group = &mut self.groups[data.group];
        group.open_count -= 1;
        group.unlimited_count += 1;
        self.servers[data.server as usize].open_count -= 1;
        client_stream::close(&mut self.reactor, id, &ConnectionError::Idle, owner);
        true
    }

    /// Tries the server's addresses from `first_index` on. If there is none, the error is `cause`.
    fn connect(&mut self, group: usize, first_index: usize, cause: Arc<io::Error>, now_ns: u64) {
        let Self { reactor, endpoint, depth, groups, servers, .. } = self;
        let server = group % servers.len();
        let id_generator = IdGenerator::random();
        let create_state = |address| {
            let data = ConnectionData {
                group,
                user: (group / servers.len()) as u32,
                server: server as u16,
                id_generator,
                next_sequence: 0,
                last_send: 0,
                depth: *depth,
                is_write_blocked: false,
                is_scheduled: false,
            };
            let identity = groups[group].identity.clone();
            let client_id = id_generator.get_client_id(0);
            (endpoint.create_connection(server, address, identity, client_id, now_ns), data)
        };
        let addresses = &endpoint.servers[server].addresses;
        match client_stream::connect(reactor, addresses, first_index, cause, create_state) {
            Ok(id) => self.servers[server].opening = Some(id),
            Err(cause) => self.record_connect_error(server, &ConnectionError::Io(cause), now_ns),
        }
    }

    fn record_open(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.peek(id) else { return };
        let index = stream.state.data.group;
        let server = &mut self.servers[stream.state.data.server as usize];
        server.opening = None;
        server.open_count += 1;
        server.connect_error = None;
        server.limiter.record_success();
        let group = &mut self.groups[index];
        group.open_count += 1;
        group.unlimited_count = group.unlimited_count.saturating_sub(1);
        if group.open_count == group.target_count && group.is_requested {
            group.is_requested = false;
            let position = server.requested_groups.iter().rposition(|other| *other == index);
            server.requested_groups.remove(position.expect("a requested group is listed"));
        }
        self.opened_count += 1;
        self.schedule_connection(id);
    }

    fn close(
        &mut self,
        id: StreamId,
        error: ConnectionError,
        owner: &mut impl CallOwner<Call>,
        now_ns: u64,
    ) {
        let Some(stream) = self.reactor.peek(id) else { return };
        let next_address = stream.state.address_index + 1;
        let group = stream.state.data.group;
        let server = usize::from(stream.state.data.server);
        client_stream::close(&mut self.reactor, id, &error, owner);
        match (self.servers[server].opening.take_if(|opening| *opening == id), error) {
            (Some(_), ConnectionError::Io(cause)) => {
                self.connect(group, next_address, cause, now_ns);
            }
            (Some(_), error) => self.record_connect_error(server, &error, now_ns),
            (None, error) => {
                self.groups[group].open_count -= 1;
                self.servers[server].open_count -= 1;
                self.lost_connections.get_or_insert((0, (&error).into())).0 += 1;
            }
        }
    }

    fn record_connect_error(&mut self, server: usize, error: &ConnectionError, now_ns: u64) {
        let message = match &self.endpoint.servers[..] {
            [_] => format!("{CANNOT_CONNECT}: {error}"),
            servers => format!("{CANNOT_CONNECT} to {}: {error}", servers[server].name),
        };
        let state = &mut self.servers[server];
        state.connect_error = Some(message);
        state.limiter.record_failure(now_ns);
        if state.open_count == 0 {
            self.unreachable_server = Some(server);
        }
    }
}
