//! The server's side of the protocol on one connection: bytes in, calls out.

mod final_response;

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Buf;

pub use self::final_response::FinalResponse;
use crate::blocking_task::BlockingTask;
use crate::buffer::{Input, Output};
use crate::exception::{ErrorCode, RemoteException, class};
use crate::security::relay::WrappedFrameScanner;
use crate::security::{
    Acceptor, Caller, HANDSHAKE_FRAME_BYTES, Identity, Layer, SaslStep, ServerSecurity,
};
use crate::target::{AuthMethod, Engine};
use crate::wire::sasl::{Endpoint, SaslMessage};
use crate::wire::{
    AuthProtocol, ConnectionContext, FrameStatus, IPC_VERSION, LENGTH_BYTES, PREAMBLE_BYTES,
    RequestHeader, call_id,
};

/// The limit on each name in a connection context, which the server keeps for the connection's
/// lifetime. A Kerberos principal with the longest possible host name has about 500 bytes.
const MAX_NAME_BYTES: usize = 1 << 10;

/// One connection's handshake, and the parser of its calls.
pub struct ServerConnection {
    peer: SocketAddr,
    state: ConnectionState,
}

enum ConnectionState {
    AwaitingPreamble,
    AwaitingSasl(Box<Acceptor>),
    AwaitingContext(Box<Identity>),
    Open(AuthMethod),
    /// In a gateway, a token connection whose frames only the upstream can unwrap.
    Relaying(Box<WrappedFrameScanner>),
    /// A blocking task has the handshake's state, or the handshake has failed.
    Suspended,
}

/// The result of a frame of the handshake. Pass it to [`ServerConnection::handle_task_result`].
pub struct HandshakeResult(StageResult);

enum StageResult {
    Sasl(Result<SaslStep<Acceptor, Identity>, RemoteException>),
    Context(Result<Caller, RemoteException>),
}

/// What the caller must do after [`ServerConnection::handle_input`].
pub enum Step {
    /// Nothing: a frame or the preamble was consumed.
    Handled,
    /// The client has proved its identity. All later bytes pass through the layer, if there is one.
    Authenticated(Option<Box<Layer>>),
    /// The handshake has ended, and calls may follow.
    Authorized(Box<Caller>),
    /// Wait until the input has this many bytes.
    NeedsBytes(usize),
    /// Run the task, and give the connection no input until it has the result.
    NeedsTask(BlockingTask<HandshakeResult>),
    /// Send the response and close. With the security check that failed, if that is the cause.
    Rejected(Box<FinalResponse>, Option<SecurityStage>),
}

/// A security check of the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityStage {
    /// Who the client is.
    Authentication,
    /// Whether the client may use the server.
    Authorization,
}

/// The request headers that [`ServerConnection::parse_call`] accepts.
#[derive(Clone, Copy, Debug)]
pub enum HeaderLayout {
    /// Only the required fields, in their usual order.
    Minimal,
    /// Any valid header.
    Any,
}

/// A call, borrowed from the received bytes.
pub struct Request<'a> {
    /// The request header.
    pub header: RequestHeader<'a>,
    /// The engine that the header names.
    pub engine: Engine,
    /// The bytes that follow the header.
    pub body: &'a [u8],
    /// The size of the frame, with its length prefix.
    pub frame_bytes: usize,
}

/// A frame that a gateway must pass on unchanged.
pub struct WrappedFrame<'a> {
    /// With the length prefix.
    pub bytes: &'a [u8],
    /// The number of calls that end in it.
    pub call_count: u32,
}

impl ServerConnection {
    /// A connection that has received nothing.
    pub fn new(peer: SocketAddr) -> Self {
        Self { peer, state: ConnectionState::AwaitingPreamble }
    }

    /// The client's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Consumes the next frame if it is a valid call of at most `limit` bytes. Pass anything else to
    /// [`Self::handle_input`].
    #[inline(always)]
    pub fn parse_call<'a>(
        &self,
        input: &mut Input<'a>,
        limit: usize,
        layout: HeaderLayout,
    ) -> Option<Request<'a>> {
        let (ConnectionState::Open(_), FrameStatus::Complete(frame)) =
            (&self.state, Input::new(input.rest()).next_frame(limit))
        else {
            return None;
        };
        let (header, body) = match layout {
            HeaderLayout::Minimal => RequestHeader::decode_fast_path(frame.rest())?,
            HeaderLayout::Any => RequestHeader::decode(frame.rest()).ok()?,
        };
        let engine = match (header.call_id, header.operation, header.kind) {
            (0.., Some(0), Some(2)) => Engine::Protobuf,
            (0.., Some(0), Some(1)) => Engine::Writable,
            _ => return None,
        };
        let frame_bytes = LENGTH_BYTES + frame.remaining();
        input.advance(frame_bytes);
        Some(Request { header, engine, body, frame_bytes })
    }

    /// Whether its frames are wrapped with keys that only a gateway's upstream has. Such a client
    /// can read nothing that the gateway writes itself.
    #[inline]
    pub fn is_relaying(&self) -> bool {
        matches!(self.state, ConnectionState::Relaying(_))
    }

    /// As [`Self::parse_call`], for a connection that [is relaying](Self::is_relaying).
    pub fn parse_wrapped_frame<'a>(
        &mut self,
        input: &mut Input<'a>,
        limit: usize,
    ) -> Option<Result<WrappedFrame<'a>, RemoteException>> {
        let (ConnectionState::Relaying(scanner), FrameStatus::Complete(frame)) =
            (&mut self.state, Input::new(input.rest()).next_frame(limit))
        else {
            return None;
        };
        let bytes = input.read(LENGTH_BYTES + frame.remaining()).ok()?;
        Some(scanner.count_calls(frame.rest()).map(|call_count| WrappedFrame { bytes, call_count }))
    }

    /// Consumes the preamble or at most one frame that is not a call. The handshake's responses are
    /// written to `output`.
    pub fn handle_input(
        &mut self,
        input: &mut Input<'_>,
        limit: usize,
        security: &Arc<ServerSecurity>,
        output: &mut Output,
        now_ns: u64,
    ) -> Step {
        let state_limit = match &self.state {
            ConnectionState::AwaitingPreamble => return self.read_preamble(input, security),
            ConnectionState::Open(_) | ConnectionState::Relaying(_) => limit,
            // The connection context is wrapped too, and is for the upstream to read.
            ConnectionState::AwaitingContext(identity)
                if let Identity::RelayedToken(token) = &**identity
                    && token.is_wrapped() =>
            {
                let identity = Identity::RelayedToken(token.clone());
                self.state = ConnectionState::Suspended;
                return self.authorize_caller(
                    identity,
                    Default::default(),
                    security,
                    output,
                    now_ns,
                );
            }
            _ => limit.min(HANDSHAKE_FRAME_BYTES),
        };
        let frame = match input.next_frame(state_limit) {
            FrameStatus::Complete(frame) => frame,
            FrameStatus::Incomplete(bytes) => return Step::NeedsBytes(bytes),
            FrameStatus::InvalidLength(length) => {
                return reject(None, &describe_bad_length(length, limit));
            }
        };
        let (header, body) = match RequestHeader::decode(frame.rest()) {
            Ok(parts) => parts,
            Err(error) => return reject(None, &describe_malformed(error)),
        };
        self.read_control_frame(&header, body, security, output, now_ns).unwrap_or_else(
            |exception| reject(Some((header.call_id, header.retry_count)), &exception),
        )
    }

    /// Continues the handshake after [`Step::NeedsTask`].
    #[cold]
    pub fn handle_task_result(&mut self, result: HandshakeResult, output: &mut Output) -> Step {
        match result.0 {
            StageResult::Sasl(Ok(SaslStep::Continue(acceptor, message))) => {
                message.put_frame(Endpoint::Server, output);
                self.state = ConnectionState::AwaitingSasl(acceptor.into());
                Step::Handled
            }
            StageResult::Sasl(Ok(SaslStep::Blocking(task))) => {
                Step::NeedsTask(task.map(|result| HandshakeResult(StageResult::Sasl(result))))
            }
            StageResult::Sasl(Ok(SaslStep::Done { final_message: last, identity, layer })) => {
                if let Some(message) = last {
                    message.put_frame(Endpoint::Server, output);
                }
                let is_proven = identity != Identity::Unproven;
                self.state = ConnectionState::AwaitingContext(identity.into());
                if is_proven { Step::Authenticated(layer.map(Box::new)) } else { Step::Handled }
            }
            StageResult::Context(Ok(caller)) => {
                self.state = match caller.get_relayed_token().filter(|token| token.is_wrapped()) {
                    Some(token) => {
                        let scanner = WrappedFrameScanner::new(token.is_encrypted());
                        ConnectionState::Relaying(scanner.into())
                    }
                    None => ConnectionState::Open(caller.auth_method),
                };
                Step::Authorized(caller.into())
            }
            StageResult::Sasl(Err(exception)) => reject_unauthorized(call_id::SASL, exception),
            StageResult::Context(Err(exception)) => {
                reject_unauthorized(call_id::CONTEXT, exception)
            }
        }
    }

    #[cold]
    fn read_preamble(&mut self, input: &mut Input<'_>, security: &ServerSecurity) -> Step {
        let Some(&[magic @ .., version, _service_class, auth_protocol]) =
            input.rest().first_chunk::<PREAMBLE_BYTES>()
        else {
            return Step::NeedsBytes(PREAMBLE_BYTES);
        };
        input.advance(PREAMBLE_BYTES);
        if &magic != b"hrpc" || version != IPC_VERSION {
            return Step::Rejected(
                FinalResponse::for_unsupported_preamble(magic, version).into(),
                None,
            );
        }
        self.state = if auth_protocol == AuthProtocol::Sasl as u8 {
            ConnectionState::AwaitingSasl(Box::default())
        } else if auth_protocol != AuthProtocol::None as u8 {
            let text = format!("unknown authentication protocol {}", auth_protocol as i8);
            return reject_unauthorized(call_id::NONE, RemoteException::new(class::IPC, text));
        } else if let Err(exception) = security.check_simple() {
            return reject_unauthorized(call_id::NONE, exception);
        } else {
            ConnectionState::AwaitingContext(Identity::Unproven.into())
        };
        Step::Handled
    }

    /// Handles a frame that is not a valid call on an open connection.
    #[cold]
    fn read_control_frame(
        &mut self,
        header: &RequestHeader<'_>,
        body: &[u8],
        security: &Arc<ServerSecurity>,
        output: &mut Output,
        now_ns: u64,
    ) -> Result<Step, RemoteException> {
        let mut class = class::RPC_SERVER;
        let reason = match (header.call_id, &self.state) {
            _ if header.operation != Some(0) => "its rpcOp is not RPC_FINAL_PACKET",
            _ if !matches!(header.kind, Some(0..=2)) => "it has no known rpcKind",
            (call_id::PING, _) => return Ok(Step::Handled),
            (call_id::SASL, ConnectionState::AwaitingSasl(_))
            | (call_id::CONTEXT, ConnectionState::AwaitingContext(_)) => {
                return self.read_handshake_frame(body, security, output, now_ns);
            }
            (call_id::SASL, _) if self.is_authenticated() => {
                class = class::SASL;
                "the SASL exchange is over, and agreed on no wrapping"
            }
            (call_id::SASL, _) => "no SASL exchange is under way",
            (call_id::CONTEXT, ConnectionState::Open(_)) => "the connection already has a context",
            (call_id::CONTEXT, _) => "the SASL exchange has not ended",
            (..0, _) => "that id has no meaning",
            (_, ConnectionState::Open(_)) => "its rpcKind is not an engine",
            _ => "the connection context must come first",
        };
        let text = format!("the frame with call id {} is refused: {reason}", header.call_id);
        Err(RemoteException::new(class, text).with_code(ErrorCode::FatalInvalidRpcHeader))
    }

    fn is_authenticated(&self) -> bool {
        match &self.state {
            ConnectionState::AwaitingContext(identity) => **identity != Identity::Unproven,
            ConnectionState::Open(auth_method) => *auth_method != AuthMethod::Simple,
            _ => false,
        }
    }

    /// Handles the SASL message or the connection context that the state awaits.
    fn read_handshake_frame(
        &mut self,
        body: &[u8],
        security: &Arc<ServerSecurity>,
        output: &mut Output,
        now_ns: u64,
    ) -> Result<Step, RemoteException> {
        match mem::replace(&mut self.state, ConnectionState::Suspended) {
            ConnectionState::AwaitingSasl(acceptor) => {
                let message = SaslMessage::from_body(body).map_err(describe_malformed)?;
                let result =
                    StageResult::Sasl(acceptor.handle_message(message, self.peer.ip(), security));
                Ok(self.handle_task_result(HandshakeResult(result), output))
            }
            ConnectionState::AwaitingContext(identity) => {
                let context = ConnectionContext::from_body(body).map_err(describe_malformed)?;
                validate_name_lengths(&context)?;
                Ok(self.authorize_caller(*identity, context, security, output, now_ns))
            }
            _ => unreachable!("the caller has matched the state"),
        }
    }

    #[cold]
    fn authorize_caller(
        &mut self,
        identity: Identity,
        context: ConnectionContext,
        security: &ServerSecurity,
        output: &mut Output,
        now_ns: u64,
    ) -> Step {
        let wrap_result = |result| HandshakeResult(StageResult::Context(result));
        let caller = security.identify(identity, context, self.peer);
        match caller.map(|caller| caller.authorize(now_ns)) {
            Ok(Ok(result)) => self.handle_task_result(wrap_result(result), output),
            Ok(Err(lookup)) => Step::NeedsTask(lookup.map(wrap_result)),
            Err(exception) => self.handle_task_result(wrap_result(Err(exception)), output),
        }
    }
}

fn validate_name_lengths(context: &ConnectionContext) -> Result<(), RemoteException> {
    let user = context.user.as_ref();
    for (field, name) in [
        ("user", user.and_then(|user| user.effective_user.as_ref())),
        ("real user", user.and_then(|user| user.real_user.as_ref())),
        ("protocol", context.protocol.as_ref()),
    ] {
        if let Some(len) = name.map(String::len).filter(|&len| len > MAX_NAME_BYTES) {
            return Err(describe_malformed(format_args!(
                "the {field} name in the connection context has {len} bytes, and the limit is {MAX_NAME_BYTES}"
            )));
        }
    }
    Ok(())
}

#[cold]
fn reject(ids: Option<(i32, i32)>, exception: &RemoteException) -> Step {
    Step::Rejected(FinalResponse::fatal(ids, exception).into(), None)
}

#[cold]
fn reject_unauthorized(id: i32, exception: RemoteException) -> Step {
    let stage = match id {
        call_id::CONTEXT => SecurityStage::Authorization,
        _ => SecurityStage::Authentication,
    };
    let exception = exception.with_code(ErrorCode::FatalUnauthorized);
    Step::Rejected(FinalResponse::fatal(Some((id, -1)), &exception).into(), Some(stage))
}

#[cold]
fn describe_malformed(reason: impl ToString) -> RemoteException {
    RemoteException::protocol_violation(ErrorCode::FatalDeserializingRequest, reason.to_string())
}

#[cold]
fn describe_bad_length(length: i32, limit: usize) -> RemoteException {
    describe_malformed(match usize::try_from(length) {
        Err(_) => format!("a frame cannot have the length {length}"),
        Ok(length) if length > limit => {
            format!(
                "a frame of {length} bytes is over the limit of {limit} (ipc.maximum.data.length)"
            )
        }
        Ok(length) => format!(
            "a frame of {length} bytes is over the handshake's limit of {HANDSHAKE_FRAME_BYTES}"
        ),
    })
}
