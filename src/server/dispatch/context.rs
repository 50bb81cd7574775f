//! What a call needs of its origin core, on whichever thread it runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::server::config::settings::ServerSettings;
use crate::server::metrics::CoreMetrics;
use crate::server::queue::call_queue::CallQueues;
use crate::server::queue::response_queue::ResponseQueue;
use crate::server::queue::server_call::{
    CallNode, CallOutcome, ServerCall, create_response_header,
};
use crate::server::types::ExecutionMode;

/// From this size on, copying a result costs more than passing it to the event loop.
const MAX_DIRECT_SEND_BYTES: usize = 32 << 10;

/// One for each core. It does not own the methods, so a [`Reply`](super::reply::Reply) can hold it.
pub(crate) struct ExecutionContext {
    pub(crate) settings: Arc<ServerSettings>,
    pub(crate) calls: CallQueues,
    pub(crate) responses: ResponseQueue,
    pub(crate) metrics: CoreMetrics,
}

impl ExecutionContext {
    /// Whether the call's connection is open and there is memory for its response. If not, the call
    /// goes back to the event loop, which drops it or queues it again later.
    #[inline]
    pub(crate) fn allows_start(&self, call: &ServerCall) -> bool {
        let connection = &call.call.connection;
        !connection.is_closed()
            && connection.unsent_bytes.load(Relaxed) <= self.settings.limits.connection_unsent_bytes
            && (self.settings.budget.allows_start(call.charge.expects_large_response())
                || call.charge.mode() == ExecutionMode::Urgent)
    }

    /// Returns a call to the event loop. The caller must then call [`Self::wake_loop`].
    #[inline(always)]
    pub(crate) fn enqueue_response(&self, mut call: CallNode) {
        if call.direct_send.is_some() {
            self.try_direct_send(&mut call);
        }
        self.responses.push(call);
    }

    #[inline]
    pub(crate) fn wake_loop(&self) {
        self.responses.loop_waker.wake();
    }

    /// Sends a small result from this thread, unless the event loop could batch it with others.
    #[inline(never)]
    fn try_direct_send(&self, call: &mut ServerCall) {
        if let (Some(direct_send), CallOutcome::Succeeded) = (&mut call.direct_send, &call.outcome)
            && let body_len @ ..MAX_DIRECT_SEND_BYTES = call.response.len()
            && self.calls.is_empty()
            && self.responses.is_empty()
        {
            direct_send.send(|| {
                call.outcome = CallOutcome::Sent;
                self.metrics.uncounted_responses.fetch_add(1, Relaxed);
                // The frame is built behind the body, in a buffer that is already in the CPU's cache.
                create_response_header(&call.call, self.settings.ha.as_ref())
                    .encode(body_len, &mut call.response);
                let buffer = call.response.make_contiguous();
                buffer.extend_from_within(..body_len);
                &buffer[body_len..]
            });
        }
    }
}
