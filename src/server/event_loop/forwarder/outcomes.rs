//! Encodes calls for the upstream connections, and collects their results until the end of the
//! iteration. A result cannot go to its client at once, because the reactor is then in use.

use std::sync::LazyLock;

use bytes::BufMut;
use ringcall_proto::Engine;
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::client_connection::{CallError, CallIds, CallOwner};
use ringcall_proto::wire::{RequestHeader, encode_target};

use crate::hadoop::CLIENT_PROTOCOL;
use crate::server::event_loop::role::UpstreamCall;
use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::retry::AttemptError;
use crate::server::gateway::session::ContextCache;

/// The target of `msync`, and its empty request.
static MSYNC_BODY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let target = encode_target(Engine::Protobuf, CLIENT_PROTOCOL, 1, "msync");
    [target.expect("the protobuf engine encodes any name"), vec![0]].concat()
});

/// A state ID, if the response has one.
pub(super) type MsyncResult = Result<Option<i64>, AttemptError>;

#[derive(Default)]
pub(super) struct Outcomes {
    /// The node of each has the body of its response.
    pub(super) successes: Vec<ForwardedCall>,
    pub(super) failures: Vec<(ForwardedCall, AttemptError)>,
    pub(super) msync_result: Option<MsyncResult>,
    contexts: ContextCache,
}

impl Outcomes {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.successes.is_empty() && self.failures.is_empty() && self.msync_result.is_none()
    }
}

impl CallOwner<UpstreamCall> for Outcomes {
    #[inline]
    fn encode_call(&mut self, call: &mut UpstreamCall, ids: &CallIds, output: &mut Output) -> bool {
        match call {
            UpstreamCall::Forwarded(call) => call.encode_frame(&mut self.contexts, output),
            UpstreamCall::Msync => {
                RequestHeader::call(Engine::Protobuf, ids.call_id, ids.client_id.as_bytes())
                    .encode(MSYNC_BODY.len(), output);
                output.put_slice(&MSYNC_BODY);
            }
        }
        true
    }

    /// The call of a client that has left keeps its slot, because the upstream still works on it.
    fn is_cancelled(&self, _: &UpstreamCall) -> bool {
        false
    }

    #[inline]
    fn complete_call(&mut self, call: UpstreamCall, state_id: Option<i64>, body: Input<'_>) {
        match call {
            UpstreamCall::Forwarded(mut call) => {
                call.node.response.put(body);
                call.response_state_id = state_id;
                self.successes.push(call);
            }
            UpstreamCall::Msync => self.msync_result = Some(Ok(state_id)),
        }
    }

    fn fail_call(&mut self, call: UpstreamCall, error: CallError<'_>) {
        match call {
            UpstreamCall::Forwarded(call) => self.failures.push((call, error.into())),
            UpstreamCall::Msync => self.msync_result = Some(Err(error.into())),
        }
    }
}
