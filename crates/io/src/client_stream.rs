//! Runs a [`ClientConnection`] on a reactor's stream, for the proxies, the gateway and loadgen.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use ringcall_proto::buffer::Input;
use ringcall_proto::client_connection::{
    Authentication, CallOwner, ClientConnection, ClientStep, ConnectionError, Submission,
    TaskResult, Transmit,
};

use crate::blocking_pool::{JoinHandle, LOOKUP_POOL};
use crate::reactor::{DetachedStream, Event, Reactor, Stream, StreamId};

/// The state of a stream with calls of type `T`, and with the owner's own data `D`.
pub struct ClientState<T, D> {
    /// The state machine.
    pub connection: ClientConnection<T>,
    /// The owner's data.
    pub data: D,
    /// The index of its address among those of the server.
    pub address_index: usize,
    handshake_task: Option<JoinHandle<TaskResult>>,
}

/// The stream of one client connection.
pub type ClientStream<T, D> = Stream<ClientState<T, D>>;
/// A reactor whose streams are all client connections.
pub type ClientReactor<T, D> = Reactor<ClientState<T, D>>;

/// The state of a stream that is a client connection. A gateway's reactor has other streams too.
pub trait HasClientState: From<ClientState<Self::Call, Self::Data>> {
    /// The type of its calls.
    type Call;
    /// The owner's data.
    type Data;

    /// It may panic if the stream is not a client connection.
    fn get_client_state(&mut self) -> &mut ClientState<Self::Call, Self::Data>;

    /// It may panic if the stream is not a client connection.
    fn into_client_state(self) -> ClientState<Self::Call, Self::Data>;
}

impl<T, D> ClientState<T, D> {
    /// The state of a connection to the server's address number `address_index`.
    pub fn new(connection: ClientConnection<T>, data: D, address_index: usize) -> Self {
        Self { connection, data, address_index, handshake_task: None }
    }
}

impl<T, D> HasClientState for ClientState<T, D> {
    type Call = T;
    type Data = D;

    #[inline(always)]
    fn get_client_state(&mut self) -> &mut Self {
        self
    }

    fn into_client_state(self) -> Self {
        self
    }
}

/// What an event has done to a connection.
pub enum ConnectionEvent {
    /// Calls may have ended or been written.
    Progressed,
    /// The handshake has finished.
    Opened(Box<Authentication>),
    /// The owner must [`close`] the connection.
    Failed(ConnectionError),
}

/// Starts connecting to the first of `addresses`, from `first_index` on, that does not fail at
/// once. If there is none, it returns the last error, which is initially `error`.
pub fn connect<S: HasClientState>(
    reactor: &mut Reactor<S>,
    addresses: &[SocketAddr],
    first_index: usize,
    mut error: Arc<io::Error>,
    create_state: impl Fn(SocketAddr) -> (ClientConnection<S::Call>, S::Data),
) -> Result<StreamId, Arc<io::Error>> {
    for (address_index, &address) in addresses.iter().enumerate().skip(first_index) {
        let (connection, data) = create_state(address);
        match reactor.connect(address, ClientState::new(connection, data, address_index).into()) {
            Ok(id) => {
                tracing::debug!(?id, %address, "a client connection is connecting");
                return Ok(id);
            }
            Err(cause) => error = cause.into(),
        }
    }
    Err(error)
}

/// Writes a call to the send buffer, or queues it until the buffer has space.
#[inline(always)]
pub fn submit<S: HasClientState>(
    stream: &mut Stream<S>,
    submission: Submission<S::Call>,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) {
    let (connection, mut transmit) = split_stream(stream);
    connection.submit(submission, &mut transmit, owner, now_ns);
    if connection.queued_count() > 0 {
        stream.report_sends = true;
    }
}

/// Passes `event` to its connection. Returns `None` if the stream has been removed.
#[inline]
pub fn handle_event<S: HasClientState>(
    reactor: &mut Reactor<S>,
    event: Event,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) -> Option<(StreamId, ConnectionEvent)> {
    let (id, step) = match event {
        Event::Readable(id) => {
            let mut step = None;
            reactor.read(id, |stream, input| {
                get_awaited_bytes(step.insert(handle_input(stream, input, owner, now_ns)))
            });
            (id, step?)
        }
        Event::Connected(id) => {
            let stream = reactor.get(id)?;
            (
                id,
                stream
                    .state
                    .get_client_state()
                    .connection
                    .handle_connected(stream.send_buffer.output(), now_ns),
            )
        }
        Event::PartialFrame(id) => {
            reactor.get(id)?.state.get_client_state().connection.record_receive(now_ns);
            return None;
        }
        Event::Sent(id) => (id, Ok(ClientStep::NeedsBytes(0))),
        Event::LayerViolation(id, reason) => (id, Err(ConnectionError::bad_response(reason))),
        Event::Closed(id, Err(error)) => (id, Err(error.into())),
        Event::Eof(id) | Event::Closed(id, Ok(())) => {
            (id, Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed it").into()))
        }
        Event::ReceiveReady(_) | Event::Accepted(_) | Event::AcceptFailed(_) => return None,
    };
    let stream = reactor.get(id)?;
    let event = match step {
        Ok(ClientStep::NeedsBytes(_)) => {
            transmit_queued(stream, owner, now_ns);
            ConnectionEvent::Progressed
        }
        Ok(ClientStep::NeedsTask(task)) => {
            let task = reactor.notifier().spawn(&LOOKUP_POOL, task, id);
            reactor.get(id)?.state.get_client_state().handshake_task = Some(task);
            ConnectionEvent::Progressed
        }
        Ok(ClientStep::Authenticated(outcome)) => {
            let (authentication, layer) = *outcome;
            tracing::debug!(?id, ?authentication, "a client connection is open");
            if let Some(layer) = layer {
                let config = stream.state.get_client_state().connection.config();
                let max_frame_bytes = config.max_response_bytes;
                stream.protect(layer, max_frame_bytes);
            }
            transmit_queued(stream, owner, now_ns);
            ConnectionEvent::Opened(Box::new(authentication))
        }
        Err(error) => ConnectionEvent::Failed(error),
    };
    Some((id, event))
}

/// Receives once on an open connection. Returns whether any bytes have arrived. After an `Err`, the
/// owner must attach the stream and [`close`] it.
pub fn receive_detached<S: HasClientState>(
    detached: &mut DetachedStream<S>,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) -> Result<bool, ConnectionError> {
    let mut step = None;
    let has_bytes = detached.receive(|stream, input| {
        get_awaited_bytes(step.insert(handle_input(stream, input, owner, now_ns)))
    });
    if has_bytes {
        detached.stream().state.get_client_state().connection.record_receive(now_ns);
    }
    step.transpose().map(|_| has_bytes)
}

/// After an `Err`, the owner must [`close`] the connection.
pub fn handle_timeout<S: HasClientState>(
    stream: &mut Stream<S>,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) -> Result<(), ConnectionError> {
    let (connection, mut transmit) = split_stream(stream);
    connection.handle_timeout(&mut transmit, owner, now_ns)?;
    stream.report_sends |= stream.state.get_client_state().connection.queued_count() > 0;
    Ok(())
}

/// Closes stream `id`, and fails its calls with `error`.
pub fn close<S: HasClientState>(
    reactor: &mut Reactor<S>,
    id: StreamId,
    error: &ConnectionError,
    owner: &mut impl CallOwner<S::Call>,
) {
    let sent_bytes = reactor.peek(id).map_or(0, Stream::sent_bytes);
    if let Some(state) = reactor.remove(id) {
        tracing::debug!(?id, %error, "a client connection is closed");
        state.into_client_state().connection.close(error, sent_bytes, owner);
    }
}

#[inline]
fn handle_input<S: HasClientState>(
    stream: &mut Stream<S>,
    input: &mut Input<'_>,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) -> Result<ClientStep, ConnectionError> {
    let ClientState { connection, handshake_task, .. } = stream.state.get_client_state();
    let output = stream.send_buffer.output();
    // A finished task is reported as a readable stream without input.
    if let Some(task) = handshake_task
        && input.rest().is_empty()
        && let Poll::Ready(result) = task.poll()
    {
        *handshake_task = None;
        return connection.handle_task_result(result.map_err(io::Error::other)?, output);
    }
    connection.handle_input(input, output, owner, now_ns)
}

#[inline]
fn get_awaited_bytes(step: &Result<ClientStep, ConnectionError>) -> usize {
    match step {
        Ok(ClientStep::NeedsBytes(len)) => *len,
        _ => 0,
    }
}

/// Writes the connection context if it is due, and as many queued calls as fit.
#[inline]
pub fn transmit_queued<S: HasClientState>(
    stream: &mut Stream<S>,
    owner: &mut impl CallOwner<S::Call>,
    now_ns: u64,
) {
    let (connection, mut transmit) = split_stream(stream);
    connection.poll_transmit(&mut transmit, owner, now_ns);
    stream.report_sends = stream.state.get_client_state().connection.queued_count() > 0;
}

#[inline(always)]
fn split_stream<S: HasClientState>(
    stream: &mut Stream<S>,
) -> (&mut ClientConnection<S::Call>, Transmit<'_>) {
    let sent_bytes = stream.sent_bytes();
    let unsent_bytes = stream.send_buffer.len();
    let output = stream.send_buffer.output();
    let transmit = Transmit { buffered_bytes: unsent_bytes - output.len(), output, sent_bytes };
    (&mut stream.state.get_client_state().connection, transmit)
}
