//! What opens a connection: the preamble, a SASL exchange if one is needed, and the context.

use std::mem;
use std::sync::Arc;

use bytes::Buf;

use super::config::{ClientIdentity, ConnectionTarget};
use super::error::ConnectionError;
use crate::blocking_task::BlockingTask;
use crate::buffer::{Input, Output};
use crate::exception::{ErrorCode, RemoteException};
use crate::security::client::{ClientSecurity, Destination};
use crate::security::{HANDSHAKE_FRAME_BYTES, Initiator, Layer, SaslStep};
use crate::target::AuthMethod;
use crate::wire::sasl::Endpoint;
use crate::wire::{ConnectionContext, FrameStatus, UserInformation};

/// What the owner of a connection must do next.
pub enum ClientStep {
    /// Call `handle_input` once the input has this many bytes.
    NeedsBytes(usize),
    /// Run this outside the event loop, and pass the result to `handle_task_result`.
    NeedsTask(BlockingTask<TaskResult>),
    /// Pass all further input and output through the layer, if any. Then call `poll_transmit`.
    Authenticated(Box<(Authentication, Option<Layer>)>),
}

/// The result of [`ClientStep::NeedsTask`].
pub struct TaskResult(Result<SaslStep<Initiator, AuthMethod>, RemoteException>);

/// The outcome of a handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authentication {
    /// The method that client and server agreed on.
    pub method: AuthMethod,
    /// The Kerberos principal, or the owner of a delegation token.
    pub authenticated_user: Option<String>,
    /// `none`, or a value of `hadoop.rpc.protection`.
    pub protection: &'static str,
}

pub(super) struct Handshake {
    target: ConnectionTarget,
    stage: HandshakeStage,
    authenticated_user: Option<String>,
}

enum HandshakeStage {
    /// It waits for the TCP connection or for a blocking task, and the server must send nothing.
    Suspended,
    AwaitingServer(Box<Initiator>),
    Authenticated(AuthMethod),
}

impl Handshake {
    pub(super) fn new(target: ConnectionTarget) -> Self {
        Self { target, stage: HandshakeStage::Suspended, authenticated_user: None }
    }

    pub(super) fn skip_authentication(&mut self, method: AuthMethod) {
        self.stage = HandshakeStage::Authenticated(method);
    }

    pub(super) fn send_preamble(
        &mut self,
        security: &Arc<ClientSecurity>,
        output: &mut Output,
    ) -> Result<ClientStep, ConnectionError> {
        let ConnectionTarget { server_name, address, identity, protocol, .. } = &self.target;
        let destination = Destination {
            name: server_name.clone(),
            address: *address,
            has_explicit_user: identity.is_explicit,
            user: identity.user.clone(),
            protocol: protocol.clone(),
        };
        let progress = Initiator::start(security, destination, output);
        self.advance(TaskResult(Ok(progress)), output)
    }

    pub(super) fn handle_input(
        &mut self,
        input: &mut Input<'_>,
        output: &mut Output,
    ) -> Result<ClientStep, ConnectionError> {
        if !input.has_remaining() {
            return Ok(ClientStep::NeedsBytes(0));
        }
        let HandshakeStage::AwaitingServer(initiator) =
            mem::replace(&mut self.stage, HandshakeStage::Suspended)
        else {
            return Err(ConnectionError::bad_response("unexpected input during the handshake"));
        };
        match input.next_frame(HANDSHAKE_FRAME_BYTES) {
            FrameStatus::Complete(frame) => {
                self.advance(TaskResult(initiator.handle_frame(frame.rest())), output)
            }
            FrameStatus::Incomplete(len) => {
                self.stage = HandshakeStage::AwaitingServer(initiator);
                Ok(ClientStep::NeedsBytes(len))
            }
            FrameStatus::InvalidLength(len) => Err(ConnectionError::bad_response(format_args!(
                "a handshake frame of {len} bytes is outside the limit of \
                 {HANDSHAKE_FRAME_BYTES}; check that this is a Hadoop IPC port"
            ))),
        }
    }

    pub(super) fn advance(
        &mut self,
        TaskResult(result): TaskResult,
        output: &mut Output,
    ) -> Result<ClientStep, ConnectionError> {
        let progress = result.map_err(|exception| {
            ConnectionError::Rejected(exception.with_code(ErrorCode::FatalUnauthorized))
        })?;
        match progress {
            SaslStep::Continue(mut initiator, message) => {
                self.authenticated_user =
                    initiator.get_authenticated_user().or(self.authenticated_user.take());
                message.put_frame(Endpoint::Client, output);
                self.stage = HandshakeStage::AwaitingServer(initiator.into());
                Ok(ClientStep::NeedsBytes(0))
            }
            SaslStep::Blocking(task) => Ok(ClientStep::NeedsTask(task.map(TaskResult))),
            SaslStep::Done { final_message, identity: method, layer } => {
                if let Some(message) = final_message {
                    message.put_frame(Endpoint::Client, output);
                }
                self.stage = HandshakeStage::Authenticated(method);
                let protection = match &layer {
                    Some(layer) if layer.is_encrypted() => "privacy",
                    Some(_) => "integrity",
                    None if method == AuthMethod::Simple => "none",
                    None => "authentication",
                };
                let authenticated_user = self.authenticated_user.take();
                let authentication = Authentication { method, authenticated_user, protection };
                Ok(ClientStep::Authenticated(Box::new((authentication, layer))))
            }
        }
    }

    /// Writes the connection context and returns true, if authentication has finished.
    pub(super) fn try_send_context(&self, output: &mut Output) -> bool {
        let HandshakeStage::Authenticated(method) = self.stage else { return false };
        let ClientIdentity { user, real_user, is_explicit } = &*self.target.identity;
        let names =
            UserInformation { effective_user: Some(user.clone()), real_user: real_user.clone() };
        // Hadoop's server accepts a missing user, but closes the connection of an empty one.
        let user = names
            .for_auth_method(method, *is_explicit)
            .filter(|_| method != AuthMethod::Simple || !user.is_empty());
        ConnectionContext { user, protocol: Some(self.target.protocol.to_string()) }
            .put_frame(&self.target.client_id, output);
        true
    }
}
