//! An event loop's upstream connections: opening them, their events and timers, and closing them.

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ringcall_io::client_stream::{self, ClientState, ConnectionEvent};
use ringcall_io::reactor::{Event, Reactor, StreamId};
use ringcall_proto::client_connection::{
    ClientConnection, ConnectionError, ConnectionTarget, Submission,
};
use ringcall_proto::security::generate_random_bytes;
use ringcall_proto::security::relay::RelayedToken;
use socket2::Socket;

use super::{Forwarder, LoopContext};
use crate::server::event_loop::connection::Connection;
use crate::server::event_loop::role::{Role, UpstreamCall, UpstreamLink, WrappedUpstream};
use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::session::{ConnectionGroup, PinnedConnection, Session};
use crate::server::gateway::token_relay::UpstreamChannel;
use crate::server::metrics::Escaped;

/// Flow control does not pause an upstream connection, because other clients share it. Each call
/// has reserved memory for its response before it was sent.
const MAX_RECEIVE_BYTES: usize = 256 << 10;
/// A read then goes to the active NameNode.
const OBSERVER_TIMEOUT_NS: u64 = 10_000_000_000;

impl Forwarder<'_> {
    /// Handles an event of stream `id`, which is an upstream connection.
    #[inline]
    pub(in crate::server::event_loop) fn handle_event(
        &mut self,
        id: StreamId,
        event: Event,
        context: &mut LoopContext<'_, '_>,
    ) {
        match context.reactor.peek(id).map(|stream| &stream.state.role) {
            _ if matches!(event, Event::ReceiveReady(_)) => {
                return context.reactor.receive(id, MAX_RECEIVE_BYTES);
            }
            Some(Role::Upstream(_)) => {}
            _ => return self.handle_wrapped_event(id, event, context),
        }
        if let Some((_, ConnectionEvent::Failed(error))) =
            client_stream::handle_event(context.reactor, event, &mut self.outcomes, context.now_ns)
        {
            self.close_connection(id, &error, context);
        }
    }

    /// Returns the call if it has no connection.
    #[inline]
    pub(super) fn send_call(
        &mut self,
        call: ForwardedCall,
        context: &mut LoopContext<'_, '_>,
    ) -> Result<(), ForwardedCall> {
        let session = &*call.session;
        let link =
            UpstreamLink { upstream_index: call.upstream_index, owner_id: None, is_pinned: false };
        let id = match session.pinned {
            Some(pinned) if pinned.is_wrapped => {
                return self.send_wrapped_frame(call, pinned, context);
            }
            Some(pinned) => context.reactor.peek(pinned.stream_id).map(|_| pinned.stream_id),
            None if call.needs_isolation(self.max_shared_request_bytes) => {
                let link = UpstreamLink { owner_id: Some(call.node.stream_id), ..link };
                self.find_connection(session.get_isolated_group(), link, context)
            }
            None => self.find_connection(&session.shared_group, link, context),
        };
        let Some(id) = id else { return Err(call) };
        let deadline_ns = match call.observer_state_id {
            Some(_) => context.now_ns + OBSERVER_TIMEOUT_NS,
            None => u64::MAX,
        };
        let ids = call.get_ids();
        let submission = Submission { ids, deadline_ns, call: UpstreamCall::Forwarded(call) };
        self.submit_call(id, submission, context);
        Ok(())
    }

    /// Stream `id` must be open.
    #[inline(always)]
    pub(super) fn submit_call(
        &mut self,
        id: StreamId,
        submission: Submission<UpstreamCall>,
        context: &mut LoopContext<'_, '_>,
    ) {
        let stream = context.reactor.get(id).expect("the stream was just found or created");
        client_stream::submit(stream, submission, &mut self.outcomes, context.now_ns);
    }

    /// Returns the group's connection to an upstream, which it opens if necessary.
    #[inline]
    pub(super) fn find_connection(
        &mut self,
        group: &ConnectionGroup,
        link: UpstreamLink,
        context: &mut LoopContext<'_, '_>,
    ) -> Option<StreamId> {
        let id = &group.stream_ids[link.upstream_index];
        match context.reactor.peek(id.get()).map(|stream| &stream.state.role) {
            Some(Role::Upstream(state)) if !state.connection.is_retired() => {}
            _ => id.set(self.open_connection(group, link, context)?),
        }
        Some(id.get())
    }

    #[cold]
    fn open_connection(
        &mut self,
        group: &ConnectionGroup,
        link: UpstreamLink,
        context: &mut LoopContext<'_, '_>,
    ) -> Option<StreamId> {
        let address = self.routing.upstreams[link.upstream_index].address?;
        let target = self.create_target(group, link.upstream_index, address);
        let config = self.gateway.connection_config.clone();
        let connection = ClientConnection::new(config, target, context.now_ns);
        let result = context.reactor.connect(address, ClientState::new(connection, link, 0).into());
        self.register_connection(result, link, context.now_ns)
    }

    /// Takes over the connection on which the upstream has verified the token of client `owner_id`.
    #[cold]
    pub(super) fn adopt_connection(
        &mut self,
        token: &RelayedToken,
        session: &Session,
        owner_id: StreamId,
        context: &mut LoopContext<'_, '_>,
    ) -> PinnedConnection {
        let channel: Box<dyn Any> = token.take_channel().expect("a connection has one session");
        let channel = channel.downcast::<UpstreamChannel>().expect("the gateway created it");
        let UpstreamChannel { stream, upstream_index, address, .. } = *channel;
        let link = UpstreamLink { upstream_index, owner_id: Some(owner_id), is_pinned: true };
        let role = if token.is_wrapped() {
            let (sent_frames, overdue_frames) = Default::default();
            Role::WrappedUpstream(WrappedUpstream { link, sent_frames, overdue_frames }.into())
        } else {
            let mut config = Arc::unwrap_or_clone(self.gateway.connection_config.clone());
            config.idle_timeout = std::time::Duration::MAX;
            let target = self.create_target(&session.shared_group, upstream_index, address);
            let connection =
                ClientConnection::for_relayed_token(config.into(), target, context.now_ns);
            Role::Upstream(ClientState::new(connection, link, 0).into())
        };
        let result = add_stream(context.reactor, stream.into(), Connection::for_upstream(role));
        let stream_id =
            self.register_connection(result, link, context.now_ns).unwrap_or(StreamId::NONE);
        if let Some(stream) = context.reactor.get(stream_id).filter(|_| !token.is_wrapped()) {
            client_stream::transmit_queued(stream, &mut self.outcomes, context.now_ns);
        }
        PinnedConnection { upstream_index, stream_id, is_wrapped: token.is_wrapped() }
    }

    fn create_target(
        &self,
        group: &ConnectionGroup,
        upstream_index: usize,
        address: SocketAddr,
    ) -> ConnectionTarget {
        ConnectionTarget {
            server_name: self.gateway.options.addresses[upstream_index].as_str().into(),
            address,
            identity: group.identity.clone(),
            protocol: group.protocol.clone(),
            client_id: generate_random_bytes(),
        }
    }

    fn register_connection(
        &mut self,
        result: io::Result<StreamId>,
        link: UpstreamLink,
        now_ns: u64,
    ) -> Option<StreamId> {
        let id =
            result.inspect_err(|error| self.log_failure(link, &error.to_string(), now_ns)).ok()?;
        self.upstream_ids.push(id);
        self.schedule_sweep(now_ns);
        Some(id)
    }

    /// Runs the timers of the upstream connections, and closes those that have no more use.
    #[cold]
    pub(super) fn check_connections(&mut self, context: &mut LoopContext<'_, '_>) {
        let mut ids = std::mem::take(&mut self.upstream_ids);
        for &id in &ids {
            if let Err(error) = self.check_connection(id, context) {
                self.close_connection(id, &error, context);
            }
        }
        ids.retain(|&id| context.reactor.peek(id).is_some());
        self.upstream_ids = ids;
    }

    fn check_connection(
        &mut self,
        id: StreamId,
        context: &mut LoopContext<'_, '_>,
    ) -> Result<(), ConnectionError> {
        let Some(link) = context.reactor.peek(id).and_then(|stream| stream.state.role.get_link())
        else {
            return Ok(());
        };
        if self.routing.is_abandoned(link.upstream_index) {
            return Err(io::Error::other("it does not respond, and another is active").into());
        }
        if let Some(owner_id) = link.owner_id.filter(|_| link.is_pinned)
            && self.routing.active_index != Some(link.upstream_index)
        {
            // The client's next connection authenticates with the active upstream.
            self.disconnect_client(owner_id, "its token's upstream is no longer active", context);
        }
        let is_orphan =
            link.owner_id.is_some_and(|owner_id| context.reactor.peek(owner_id).is_none());
        let (call_count, timeout_ns) =
            match context.reactor.peek(id).map(|stream| &stream.state.role) {
                Some(Role::Upstream(state)) => {
                    let connection = &state.connection;
                    (
                        connection.in_flight_count() + connection.queued_count(),
                        connection.poll_timeout(),
                    )
                }
                _ => (self.expire_wrapped_frames(id, is_orphan, context), u64::MAX),
            };
        if is_orphan && call_count == 0 {
            return Err(ConnectionError::Idle);
        }
        if timeout_ns <= context.now_ns
            && let Some(stream) = context.reactor.get(id)
        {
            client_stream::handle_timeout(stream, &mut self.outcomes, context.now_ns)?;
        }
        Ok(())
    }

    /// Its calls fail, and a client whose token it has verified is disconnected.
    #[cold]
    pub(super) fn close_connection(
        &mut self,
        id: StreamId,
        error: &ConnectionError,
        context: &mut LoopContext<'_, '_>,
    ) {
        let Some(role) = context.reactor.peek(id).map(|stream| &stream.state.role) else { return };
        let Some(link) = role.get_link() else { return };
        let previous_count = self.outcomes.failures.len();
        if matches!(role, Role::Upstream(_)) {
            client_stream::close(context.reactor, id, error, &mut self.outcomes);
        } else {
            self.close_wrapped_connection(id, context);
        }
        if self.outcomes.failures.len() > previous_count {
            self.log_failure(link, &error.to_string(), context.now_ns);
        }
        if let Some(owner_id) = link.owner_id.filter(|_| link.is_pinned) {
            let reason = format!("the upstream connection of its token has ended: {error}");
            self.disconnect_client(owner_id, &reason, context);
        }
    }

    fn log_failure(&mut self, link: UpstreamLink, cause: &str, now_ns: u64) {
        let name = &self.gateway.options.addresses[link.upstream_index];
        let line =
            format_args!("a connection to the upstream {name} has failed: {}", Escaped(cause));
        self.failure_log.warn(now_ns, line);
    }
}

fn add_stream(
    reactor: &mut Reactor<Connection>,
    socket: Socket,
    state: Connection,
) -> io::Result<StreamId> {
    socket.set_nonblocking(true)?;
    socket.set_keepalive(true)?;
    reactor.add(socket, state)
}
