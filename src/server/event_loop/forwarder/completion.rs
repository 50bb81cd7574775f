//! What follows an attempt: its metrics, and then the response to the client or another attempt.

use std::mem;
use std::time::Duration;

use ringcall_io::reactor::StreamId;
use ringcall_proto::RemoteException;
use ringcall_proto::server_connection::FinalResponse;
use ringcall_proto::wire::{FieldValue, iterate_fields};

use super::{Forwarder, LoopContext};
use crate::server::gateway::access_log::{AccessEntry, AccessLog};
use crate::server::gateway::forwarded_call::{ForwardedCall, ForwardingState};
use crate::server::gateway::methods::WRAPPED_ROUTE;
use crate::server::gateway::retry::{Attempt, AttemptError, FinalFailure, RetryHistory};
use crate::server::metrics::{CloseReason, MethodMetrics};
use crate::server::queue::server_call::CallOutcome;
use crate::server::types::UNKNOWN_ROUTE;

/// The access log's exception for a call whose client was disconnected in place of a response.
const CONNECTION_LOST: &str = "java.io.EOFException";
const MAX_FREE_STATES: usize = 4096;

impl Forwarder<'_> {
    #[inline]
    pub(super) fn process_outcomes(&mut self, context: &mut LoopContext<'_, '_>) {
        let mut successes = mem::take(&mut self.outcomes.successes);
        for mut call in successes.drain(..) {
            self.end_attempt(&mut call, Some(true), context);
            call.node.outcome = CallOutcome::Succeeded;
            let upstream_index = Some(call.upstream_index);
            self.respond(call, upstream_index, context);
        }
        // Nothing above reads an upstream connection, so no success has been added.
        self.outcomes.successes = successes;
        for (mut call, error) in mem::take(&mut self.outcomes.failures) {
            let has_response = matches!(error, AttemptError::Exception(_));
            self.end_attempt(&mut call, has_response.then_some(false), context);
            self.handle_failure(call, error, context);
        }
    }

    /// Frees the attempt's slots and counts it. `has_succeeded` is `None` if it had no response.
    #[inline]
    pub(super) fn end_attempt(
        &mut self,
        call: &mut ForwardingState,
        has_succeeded: Option<bool>,
        context: &LoopContext<'_, '_>,
    ) {
        call.node.finished_ns = context.now_ns;
        let upstream_index = call.upstream_index;
        let upstream_ns = context.now_ns - call.node.started_ns;
        self.queues[upstream_index].end_call(&call.schedule, upstream_ns, has_succeeded.is_some());
        let metrics = &self.shared.upstream_metrics[upstream_index];
        match has_succeeded {
            Some(has_succeeded) => count_call(metrics, call, has_succeeded),
            None => metrics.dropped.add(1),
        }
    }

    #[cold]
    fn handle_failure(
        &mut self,
        mut call: ForwardedCall,
        error: AttemptError,
        context: &mut LoopContext<'_, '_>,
    ) {
        let upstream_index = call.upstream_index;
        let options = &self.gateway.options;
        let now_ns = context.now_ns;
        // The active NameNode may accept a caller whose connection an observer rejects.
        let has_observer_failed = call.observer_state_id.is_some()
            && match &error {
                AttemptError::Exception(exception) => exception.is_fatal(),
                error => matches!(error, AttemptError::Timeout),
            };
        let is_result = error.is_result(options) && !has_observer_failed;
        if !is_result {
            self.gateway.upstreams.request_probes();
        }
        if is_result || call.session.pinned.is_some() {
            return self.fail_call(call, Some(upstream_index), error.into_final(options), context);
        }
        if has_observer_failed {
            self.suspend_observer(upstream_index, now_ns);
        }
        let attempt = Attempt {
            class: self.get_method_traits(&call.node).info.map(|info| info.class),
            has_client_id: call.node.call.client_id.len() == 16,
            is_on_observer: call.observer_state_id.take().is_some(),
            start_ns: call.node.started_ns,
        };
        let history = call.history.get_or_insert_with(|| RetryHistory::new(options, now_ns).into());
        history.record_failure(error, &attempt, options, now_ns);
        if history.is_expired(now_ns) {
            self.expire_call(call, Some(upstream_index), context);
        } else if history.retry_ns <= now_ns || self.routing.active_index != Some(upstream_index) {
            self.route_call(call, context);
        } else {
            self.hold_call(call, now_ns);
        }
    }

    /// Ends a call that may not be held or resent any longer.
    #[cold]
    pub(super) fn expire_call(
        &mut self,
        mut call: ForwardedCall,
        upstream_index: Option<usize>,
        context: &mut LoopContext<'_, '_>,
    ) {
        if upstream_index.is_none() {
            call.node.started_ns = context.now_ns;
            call.node.finished_ns = context.now_ns;
        }
        let options = &self.gateway.options;
        let failure = match call.history.take() {
            Some(history) => history.into_final(options),
            None => AttemptError::NotRun.into_final(options),
        };
        self.fail_call(call, upstream_index, failure, context);
    }

    #[cold]
    fn fail_call(
        &mut self,
        mut call: ForwardedCall,
        upstream_index: Option<usize>,
        failure: FinalFailure,
        context: &mut LoopContext<'_, '_>,
    ) {
        match failure {
            FinalFailure::Respond(exception) if call.node.route != WRAPPED_ROUTE => {
                call.node.outcome = CallOutcome::Failed(exception);
                self.respond(call, upstream_index, context);
            }
            _ => {
                let text = format!("{} has lost its upstream connection", call.node.call.target);
                self.disconnect_client(call.node.stream_id, &text, context);
                call.node.outcome =
                    CallOutcome::Failed(RemoteException::new(CONNECTION_LOST, text));
                self.end_without_response(call, upstream_index, 0, context);
            }
        }
    }

    /// Closes a client's connection once its other calls have their responses.
    #[cold]
    pub(super) fn disconnect_client(
        &mut self,
        id: StreamId,
        reason: &str,
        context: &mut LoopContext<'_, '_>,
    ) {
        if let Some(stream) = context.reactor.get(id) {
            let response = FinalResponse { bytes: Default::default(), reason: reason.into() };
            stream.state.begin_closing(CloseReason::UpstreamLost, response.into());
            self.mark_updated(id);
        }
    }

    /// Gives a call that has its outcome to the Responder.
    #[inline]
    fn respond(
        &mut self,
        mut call: ForwardedCall,
        upstream_index: Option<usize>,
        context: &mut LoopContext<'_, '_>,
    ) {
        if call.node.route == UNKNOWN_ROUTE && matches!(call.node.outcome, CallOutcome::Succeeded) {
            self.assign_route(&mut call);
        }
        self.record_call(&call, upstream_index, call.node.response.len(), context);
        let (ForwardingState { node, response_state_id, .. }, allocation) = Box::take(call);
        if self.free_states.len() < MAX_FREE_STATES {
            self.free_states.push(allocation);
        }
        let id = node.stream_id;
        match context.reactor.get(id) {
            Some(stream) => {
                context.responder.write_forwarded_response(stream, node, response_state_id)
            }
            None => context.responder.drop_call(node),
        }
        self.mark_updated(id);
    }

    /// Ends a call that has its outcome, and writes nothing to its client.
    pub(super) fn end_without_response(
        &mut self,
        call: ForwardedCall,
        upstream_index: Option<usize>,
        response_bytes: usize,
        context: &mut LoopContext<'_, '_>,
    ) {
        self.record_call(&call, upstream_index, response_bytes, context);
        let id = call.node.stream_id;
        context.responder.discard_call(context.reactor.get(id), call.node);
        self.mark_updated(id);
    }

    #[cold]
    fn assign_route(&mut self, call: &mut ForwardingState) {
        call.node.route = self.gateway.methods.find_route(&call.node.call.target, true);
        self.has_new_route |= call.node.route != UNKNOWN_ROUTE;
    }

    #[inline]
    fn record_call(
        &mut self,
        call: &ForwardingState,
        upstream_index: Option<usize>,
        response_bytes: usize,
        context: &LoopContext<'_, '_>,
    ) {
        let has_succeeded = matches!(call.node.outcome, CallOutcome::Succeeded);
        count_call(call.session.user.account.get_metrics(self.core_index), call, has_succeeded);
        if call.schedule.is_throttled {
            context.responder.method_metrics[call.node.route].throttled.add(1);
        }
        if let Some(log) = &self.gateway.access_log {
            self.log_call(&**log, call, upstream_index, response_bytes);
        }
    }

    #[inline(never)]
    fn log_call(
        &mut self,
        log: &dyn AccessLog,
        call: &ForwardingState,
        upstream_index: Option<usize>,
        response_bytes: usize,
    ) {
        let node = &call.node;
        let info = self.get_method_traits(node).info;
        let arguments = call.get_arguments();
        // Of a repeated scalar field, the upstream uses the last value.
        let find_path = |field: Option<u32>| {
            let fields = field.map(|field| iterate_fields(arguments).filter(move |f| f.0 == field));
            match fields?.last()? {
                (_, FieldValue::Delimited(path)) => Some(path),
                _ => None,
            }
        };
        log.record_call(&AccessEntry {
            call: &node.call,
            src: find_path(info.and_then(|info| info.src_field)),
            dst: find_path(info.and_then(|info| info.dst_field)),
            upstream: upstream_index.map(|index| &*self.gateway.options.addresses[index]),
            exception: match &node.outcome {
                CallOutcome::Failed(exception) => Some(exception.class_name()),
                _ => None,
            },
            queue_time: Duration::from_nanos(node.started_ns - node.call.arrived_ns),
            upstream_time: Duration::from_nanos(node.finished_ns - node.started_ns),
            request_bytes: arguments.len(),
            response_bytes,
        });
    }
}

#[inline]
fn count_call(metrics: &MethodMetrics, call: &ForwardingState, has_succeeded: bool) {
    let node = &call.node;
    (if has_succeeded { &metrics.succeeded } else { &metrics.failed }).add(1);
    metrics.record_times(
        node.started_ns - node.call.arrived_ns,
        node.finished_ns - node.started_ns,
        1,
    );
    if call.schedule.is_throttled {
        metrics.throttled.add(1);
    }
}
