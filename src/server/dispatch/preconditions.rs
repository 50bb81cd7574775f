//! The checks before a method runs: the server's HA state, and the retry cache for an at-most-once
//! method. A call that must wait is suspended, and occupies no thread.

use std::sync::Arc;

use bytes::BufMut;
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::time::add_duration;

use super::completion::complete_call;
use super::context::ExecutionContext;
use crate::server::policy::ha::HaDecision;
use crate::server::policy::retry_cache::RetryDecision;
use crate::server::policy::suspension::{EncodedResult, ResumeCallback, Resumption};
use crate::server::queue::server_call::{CallNode, ServerCall};
use crate::server::types::MethodFlags;

pub(crate) enum Precondition {
    Met(CallNode),
    /// The call has its outcome, and its method must not run.
    Completed(CallNode),
    Suspended,
}

#[inline(never)]
pub(crate) fn check_preconditions(
    mut call: CallNode,
    flags: MethodFlags,
    context: &Arc<ExecutionContext>,
) -> Precondition {
    let settings = &context.settings;
    let complete = |mut call: CallNode, result| {
        complete_without_running(&mut call, result, context);
        Precondition::Completed(call)
    };
    if let Some(ha) = &settings.ha {
        match ha.decide_call(&call.call, flags) {
            HaDecision::Serve => {}
            HaDecision::Reject(exception) => return complete(call, Err(exception)),
            HaDecision::Wait { state_id } => {
                let deadline_ns = add_duration(call.call.arrived_ns, settings.limits.observer_wait);
                ha.suspend_call(state_id, deadline_ns, create_resume_callback(call, context));
                return Precondition::Suspended;
            }
        }
    }
    // A call that an interceptor has interrupted already has its entry.
    if flags.at_most_once && call.cache_key.is_none() {
        match settings.retry_cache.decide_retry(&call.call, call.call.arrived_ns) {
            RetryDecision::Run(key) => call.cache_key = key.map(Box::new),
            RetryDecision::Reject(exception) => return complete(call, Err(exception)),
            RetryDecision::Replay(result) => {
                settings.retry_cache.record_hit();
                return complete(call, result);
            }
            RetryDecision::Wait(key) => {
                settings.retry_cache.record_hit();
                settings.retry_cache.suspend(key, create_resume_callback(call, context));
                return Precondition::Suspended;
            }
        }
    }
    Precondition::Met(call)
}

/// For an inline call: whether its method may run now. If not, the call is queued for a Handler,
/// which applies [`check_preconditions`].
pub(crate) fn try_meet_preconditions(
    call: &mut ServerCall,
    flags: MethodFlags,
    context: &ExecutionContext,
) -> bool {
    let settings = &context.settings;
    if settings.ha.as_ref().is_some_and(|ha| ha.decide_call(&call.call, flags) != HaDecision::Serve)
    {
        return false;
    }
    if flags.at_most_once {
        let RetryDecision::Run(key) =
            settings.retry_cache.decide_retry(&call.call, call.call.arrived_ns)
        else {
            return false;
        };
        call.cache_key = key.map(Box::new);
    }
    true
}

fn complete_without_running(
    call: &mut ServerCall,
    result: EncodedResult,
    context: &ExecutionContext,
) {
    let result = result.map(|response| call.response.put(response));
    complete_call(call, result, &context.settings);
}

fn create_resume_callback(mut call: CallNode, context: &Arc<ExecutionContext>) -> ResumeCallback {
    let context = context.clone();
    Box::new(move |resumption| {
        if let Resumption::Complete(result) = resumption {
            // The call has only waited, so all of its time counts as queue time.
            call.started_ns = now_ns();
            call.finished_ns = call.started_ns;
            complete_without_running(&mut call, result, &context);
        }
        context.enqueue_response(call);
        context.wake_loop();
    })
}
