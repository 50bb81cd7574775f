//! What an event loop knows about one of its connections.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ringcall_io::blocking_pool::JoinHandle;
use ringcall_io::client_stream::{ClientState, HasClientState};
use ringcall_io::reactor::Stream;
use ringcall_proto::server_connection::{FinalResponse, HandshakeResult, ServerConnection};

use super::role::{Role, UpstreamCall, UpstreamLink};
use crate::call::ConnectionInfo;
use crate::server::metrics::CloseReason;
use crate::server::policy::flow_control::{BufferStatus, ConnectionFlow, SMALL_MESSAGE_BYTES};
use crate::server::policy::timeouts::ConnectionStatus;
use crate::server::queue::server_call::CallNode;

pub(crate) type ClientStream = Stream<Connection>;

pub(crate) struct Connection {
    /// A gateway's upstream connection uses no other field.
    pub(super) role: Role,
    pub(super) protocol: ServerConnection,
    /// Present once the handshake has ended.
    pub(super) info: Option<Arc<ConnectionInfo>>,
    /// A step of the handshake that runs in the blocking pool. The connection is not read meanwhile.
    pub(super) handshake_task: Option<Box<JoinHandle<HandshakeResult>>>,
    pub(super) phase: Phase,
    pub(super) flow: ConnectionFlow,
    /// Parsed calls that flow control has not yet let into a queue. No frame is parsed meanwhile.
    pub(super) overflow_queue: VecDeque<CallNode>,
    /// The send buffer's part of `ConnectionInfo::unsent_bytes`.
    published_unsent_bytes: usize,
    pub(super) has_peer_finished: bool,
    /// Whether it is among the connections whose timers run.
    pub(super) has_timers: bool,
    pub(super) last_active_ns: u64,
}

pub(super) enum Phase {
    Serving,
    /// Input is discarded. The final response is sent once every call has its own.
    Closing(CloseReason, Box<FinalResponse>),
    /// All output is in the send buffer. Input is discarded until the client closes its side, so
    /// that a TCP reset cannot drop that output.
    Lingering,
}

impl Connection {
    pub(super) fn new(peer: SocketAddr, now_ns: u64) -> Self {
        Self {
            role: Role::Client(None),
            protocol: ServerConnection::new(peer),
            info: None,
            handshake_task: None,
            phase: Phase::Serving,
            flow: ConnectionFlow::default(),
            overflow_queue: VecDeque::new(),
            published_unsent_bytes: 0,
            has_peer_finished: false,
            has_timers: false,
            last_active_ns: now_ns,
        }
    }

    pub(super) fn for_upstream(role: Role) -> Self {
        Self { role, ..Self::new((Ipv4Addr::UNSPECIFIED, 0).into(), 0) }
    }

    pub(super) fn is_lingering(&self) -> bool {
        matches!(self.phase, Phase::Lingering)
    }

    #[inline]
    pub(super) fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving)
    }

    /// Has no effect on a connection that is already closing, so the first reason is reported.
    pub(super) fn begin_closing(&mut self, reason: CloseReason, response: Box<FinalResponse>) {
        if self.is_serving() {
            self.phase = Phase::Closing(reason, response);
        }
    }
}

impl From<ClientState<UpstreamCall, UpstreamLink>> for Connection {
    fn from(state: ClientState<UpstreamCall, UpstreamLink>) -> Self {
        Self::for_upstream(Role::Upstream(state.into()))
    }
}

impl HasClientState for Connection {
    type Call = UpstreamCall;
    type Data = UpstreamLink;

    #[inline(always)]
    fn get_client_state(&mut self) -> &mut ClientState<UpstreamCall, UpstreamLink> {
        let Role::Upstream(state) = &mut self.role else { unreachable!("the role was checked") };
        state
    }

    fn into_client_state(self) -> ClientState<UpstreamCall, UpstreamLink> {
        let Role::Upstream(state) = self.role else { unreachable!("the role was checked") };
        *state
    }
}

#[inline]
pub(super) fn get_buffer_status(stream: &ClientStream) -> BufferStatus {
    BufferStatus {
        unread_bytes: stream.unread_bytes(),
        awaited_bytes: stream.awaited_bytes(),
        input_memory_bytes: stream.input_memory_bytes(),
        output_memory_bytes: stream.send_buffer.memory_bytes(),
    }
}

/// Lets the threads that start the connection's calls see the size of its send buffer.
#[inline]
pub(super) fn publish_unsent_bytes(stream: &mut ClientStream) {
    let connection = &mut stream.state;
    let bytes =
        Some(stream.send_buffer.len()).filter(|&len| len > SMALL_MESSAGE_BYTES).unwrap_or(0);
    if bytes != connection.published_unsent_bytes
        && let Some(info) = &connection.info
    {
        info.unsent_bytes.fetch_add(bytes.wrapping_sub(connection.published_unsent_bytes), Relaxed);
        connection.published_unsent_bytes = bytes;
    }
}

/// Whether a timeout applies to the connection, or a reset could go unnoticed. An idle connection
/// needs no timer, so an idle server never wakes.
#[inline]
pub(super) fn needs_timers(stream: &ClientStream) -> bool {
    !stream.send_buffer.is_empty()
        || stream.unread_bytes() > 0
        || stream.paused
        || stream.state.info.is_none()
        || !stream.state.is_serving()
}

/// Returns `None` if the peer has reset the connection. Call it right after a poll, when the send
/// buffer holds only what the kernel has not taken.
pub(super) fn get_connection_status(
    stream: &ClientStream,
    is_short_of_response_memory: bool,
) -> Option<ConnectionStatus> {
    let connection = &stream.state;
    let missing_bytes = stream.awaited_bytes().saturating_sub(stream.unread_bytes());
    let mut arrived_bytes = stream.received_bytes();
    let mut is_blocked_by_server = stream.is_wrapping();
    if stream.paused {
        let socket = stream.get_receive_status()?;
        arrived_bytes += socket.queued_bytes as u64;
        // The handshake timeout also covers a lookup that hangs.
        is_blocked_by_server |= connection.handshake_task.is_none()
            && (socket.queued_bytes >= missing_bytes || !socket.is_window_open);
    }
    let is_lingering = connection.is_lingering();
    Some(ConnectionStatus {
        is_handshaking: connection.is_serving() && connection.info.is_none(),
        is_lingering,
        is_delivered: is_lingering && stream.is_delivered(),
        has_partial_frame: connection.is_serving() && stream.unread_bytes() > 0,
        is_blocked_by_server,
        frame_count: connection.flow.frame_count(),
        arrived_bytes,
        delivered_bytes: stream.delivered_bytes(),
        unsent_bytes: if stream.is_wrapping() { 0 } else { stream.send_buffer.len() },
        delays_other_calls: is_short_of_response_memory
            && stream.send_buffer.memory_bytes() > SMALL_MESSAGE_BYTES,
    })
}
