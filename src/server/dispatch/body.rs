//! A method with its request and response types erased.

use std::pin::Pin;
use std::sync::Arc;

use ringcall_proto::wire::{Decode, DecodeError};
use ringcall_proto::{Engine, ErrorCode, RemoteException, class};

use super::context::ExecutionContext;
use crate::call::Call;
use crate::server::queue::server_call::{CallNode, ServerCall};

/// Decodes the request and starts the method.
pub(crate) type MethodBody = Box<
    dyn Fn(&mut CallSlot, &Arc<ExecutionContext>) -> Result<MethodOutcome, DispatchError>
        + Send
        + Sync,
>;

pub(crate) enum MethodOutcome {
    /// The call is still in its slot, with its response.
    Done,
    /// The method has taken the call, and completes it later.
    Deferred,
    /// The future has taken the call. It enqueues the response, but does not wake the event loop.
    Future(MethodFuture),
    /// The call is still in its slot, and must wait for an interceptor's lookup.
    Interrupted,
}

pub(crate) enum MethodFuture {
    Local(Pin<Box<dyn Future<Output = ()>>>),
    Send(Pin<Box<dyn Future<Output = ()> + Send>>),
}

pub(crate) enum DispatchError {
    /// The request has the argument types of another overload.
    OverloadMismatch,
    Exception(RemoteException),
}

/// Holds a call outside the method's stack frames, where a panic does not drop it.
pub(crate) struct CallSlot(pub(super) Option<CallNode>);

impl CallSlot {
    #[inline]
    pub(super) fn get_call(&mut self) -> &mut ServerCall {
        self.0.as_mut().expect("a body takes its call last")
    }

    pub(super) fn take_call(&mut self) -> CallNode {
        self.0.take().expect("a body takes its call once")
    }

    /// `max_decoded_bytes` limits the memory that the request's lists and messages may take up.
    #[inline(always)]
    pub(super) fn decode_request<A: Decode>(
        &mut self,
        max_decoded_bytes: usize,
    ) -> Result<A, DispatchError> {
        let call = self.get_call();
        let mut input = call.request.as_input().limit_decoded(max_decoded_bytes);
        A::decode(&mut input).map_err(|error| describe_decode_error(&call.call, error))
    }
}

/// Returns a body that runs the first of `overloads` whose request decodes.
pub(super) fn combine_overloads(overloads: Vec<MethodBody>) -> MethodBody {
    match <[MethodBody; 1]>::try_from(overloads) {
        Ok([only]) => only,
        Err(overloads) => Box::new(move |slot, context| {
            overloads
                .iter()
                .map(|body| body(slot, context))
                .find(|result| !matches!(result, Err(DispatchError::OverloadMismatch)))
                .unwrap_or(Err(DispatchError::OverloadMismatch))
        }),
    }
}

#[cold]
fn describe_decode_error(call: &Call, error: DecodeError) -> DispatchError {
    let format_text = || format!("cannot read the request of {}: {error}", call.target);
    DispatchError::Exception(match (&error, call.engine()) {
        (DecodeError::Mismatch(_), _) => return DispatchError::OverloadMismatch,
        (DecodeError::TooLarge, _) => {
            RemoteException::not_run(format!("{} (ringcall.server.decoded.bytes)", format_text()))
        }
        (_, Engine::Protobuf) => RemoteException::new(class::INVALID_PROTOBUF, format_text()),
        (_, Engine::Writable) => {
            RemoteException::protocol_violation(ErrorCode::FatalDeserializingRequest, format_text())
        }
    })
}
