//! Runs a call on whichever thread holds it. A panic fails only that call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Waker};

use ringcall_proto::RemoteException;

use super::body::{CallSlot, DispatchError, MethodFuture, MethodOutcome};
use super::completion::{complete_call, describe_panic};
use super::core::Core;
use super::interception::spawn_lookup;
use super::preconditions::{Precondition, check_preconditions};
use crate::server::queue::server_call::CallNode;

/// What has become of a call once its thread is free again.
pub(crate) enum Execution {
    /// It has its outcome.
    Finished(CallNode),
    /// It was deferred or suspended, and returns to its event loop later.
    Detached,
    /// The caller must drive this future, and then wake the event loop.
    Pending(MethodFuture),
    /// It must wait for an interceptor's lookup, which only a queued call can start.
    Interrupted(CallNode),
}

/// Runs a queued call and returns it to `origin`, without waking the event loop. Every thread that
/// takes calls from a queue uses this. `get_time_ns` is called once, if the call finishes here.
/// The caller must drive the returned future.
#[inline(always)]
pub(crate) fn run_queued_call(
    mut call: CallNode,
    origin: &Core,
    started_ns: u64,
    get_time_ns: impl FnOnce() -> u64,
) -> Option<MethodFuture> {
    if origin.context.allows_start(&call) {
        call.started_ns = started_ns;
        call = match execute_call(call, origin) {
            Execution::Finished(call) => call,
            Execution::Detached => return None,
            Execution::Pending(future) => return poll_first_time(future),
            Execution::Interrupted(call) => {
                spawn_lookup(call, &origin.context);
                return None;
            }
        };
        call.finished_ns = get_time_ns();
    }
    origin.context.enqueue_response(call);
    None
}

#[inline(always)]
fn execute_call(mut call: CallNode, origin: &Core) -> Execution {
    let route = &origin.routes[call.route];
    if route.has_preconditions {
        call = match check_preconditions(call, route.flags, &origin.context) {
            Precondition::Met(call) => call,
            Precondition::Completed(call) => return Execution::Finished(call),
            Precondition::Suspended => return Execution::Detached,
        };
    }
    run_method(call, origin)
}

/// Runs the interceptors and the method of a call that has met its preconditions.
#[inline(always)]
pub(crate) fn run_method(call: CallNode, origin: &Core) -> Execution {
    let route = &origin.routes[call.route];
    let mut slot = CallSlot(Some(call));
    let result = catch_unwind(AssertUnwindSafe(|| (route.body)(&mut slot, &origin.context)));
    let Some(mut call) = slot.0 else {
        return match result {
            Ok(Ok(MethodOutcome::Future(future))) => Execution::Pending(future),
            _ => Execution::Detached,
        };
    };
    let result = match result {
        Ok(Ok(MethodOutcome::Interrupted)) => return Execution::Interrupted(call),
        Ok(Ok(_)) => Ok(()),
        Ok(Err(DispatchError::Exception(exception))) => Err(exception),
        Ok(Err(DispatchError::OverloadMismatch)) => {
            Err(RemoteException::no_such_method(&call.call))
        }
        Err(_) => Err(describe_panic(&call.call)),
    };
    complete_call(&mut call, result, &origin.context.settings);
    Execution::Finished(call)
}

/// Returns the future only if it is still pending, so a call that never waits costs no task. Its
/// task polls it again at once, which registers the task's waker.
fn poll_first_time(mut future: MethodFuture) -> Option<MethodFuture> {
    let mut context = Context::from_waker(Waker::noop());
    let poll = catch_unwind(AssertUnwindSafe(|| match &mut future {
        MethodFuture::Local(future) => future.as_mut().poll(&mut context),
        MethodFuture::Send(future) => future.as_mut().poll(&mut context),
    }));
    poll.is_ok_and(|poll| poll.is_pending()).then_some(future)
}
