//! Runs the server's interceptors before a method, and suspends a call that waits for a lookup.
//!
//! A lookup runs as a task of the application's runtime. The call then returns to its event loop,
//! which queues it again, and the remaining interceptors and the method run in its execution mode.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::RemoteException;
use tracing::Instrument;

use super::body::{DispatchError, MethodBody, MethodFuture, MethodOutcome};
use super::completion::{complete_call, describe_panic, describe_shutdown};
use super::context::ExecutionContext;
use crate::interceptor::{CallUpdate, Lookup};
use crate::server::queue::server_call::{CallNode, Interruption, describe_disconnection};

/// Returns its call to the event loop, however the lookup's task ends.
struct SuspendedCall {
    /// `None` once the call has returned.
    call: Option<CallNode>,
    context: Arc<ExecutionContext>,
}

/// Runs the server's interceptors before `body`, and `body` inside the call's span.
pub(super) fn add_interceptors(body: MethodBody) -> MethodBody {
    Box::new(move |slot, context| {
        let call = slot.get_call();
        let lookup = match call.interruption.take().and_then(|interruption| interruption.lookup) {
            None => (context.settings.interceptors)
                .run_until_lookup(&mut call.call, &mut call.interceptor_states)
                .map_err(DispatchError::Exception)?,
            not_started => not_started,
        };
        if lookup.is_some() {
            let settings = context.settings.clone();
            call.interruption = Some(Box::new(Interruption {
                lookup,
                fail: Box::new(move |call, error| complete_call(call, Err(error), &settings)),
            }));
            return Ok(MethodOutcome::Interrupted);
        }
        let span = call.call.span();
        Ok(match span.in_scope(|| body(slot, context))? {
            MethodOutcome::Future(future) if !span.is_none() => {
                MethodOutcome::Future(match future {
                    MethodFuture::Local(inner) => {
                        MethodFuture::Local(Box::pin(inner.instrument(span)))
                    }
                    MethodFuture::Send(inner) => {
                        MethodFuture::Send(Box::pin(inner.instrument(span)))
                    }
                })
            }
            outcome => outcome,
        })
    })
}

/// Starts the lookup of an interrupted call.
#[inline(never)]
pub(super) fn spawn_lookup(mut call: CallNode, context: &Arc<ExecutionContext>) {
    let lookup = call.interruption.as_mut().and_then(|interruption| interruption.lookup.take());
    let Lookup(lookup) = lookup.expect("an interrupted call has a lookup");
    let details = call.call.clone();
    let mut suspended = SuspendedCall { call: Some(call), context: context.clone() };
    let Some(runtime) = &context.settings.runtime else {
        return suspended.resume(Err(RemoteException::not_run(
            "an interceptor's lookup needs a tokio runtime: start the server inside one, or pass \
             one to ServerBuilder::runtime",
        )));
    };
    let lookup = lookup.instrument(details.span());
    runtime.spawn(async move {
        // A local variable is dropped during a panic's unwinding, which `Drop` then detects.
        let mut suspended = suspended;
        let result = {
            let details = details;
            let mut disconnected = pin!(details.disconnected());
            let mut lookup = pin!(lookup);
            poll_fn(|context| match disconnected.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(Err(describe_disconnection())),
                Poll::Pending => lookup.as_mut().poll(context),
            })
            .await
        };
        suspended.resume(result);
    });
}

impl SuspendedCall {
    fn resume(&mut self, result: Result<CallUpdate, RemoteException>) {
        let Some(mut call) = self.call.take() else { return };
        match result {
            Ok(update) => update(&mut call.call),
            Err(exception) => {
                // The call has only waited, so all of its time counts as queue time.
                call.started_ns = now_ns();
                call.finished_ns = call.started_ns;
                complete_call(&mut call, Err(exception), &self.context.settings);
            }
        }
        self.context.enqueue_response(call);
        self.context.wake_loop();
    }
}

impl Drop for SuspendedCall {
    fn drop(&mut self) {
        if let Some(call) = &self.call {
            let exception =
                if thread::panicking() { describe_panic(&call.call) } else { describe_shutdown() };
            self.resume(Err(exception));
        }
    }
}
