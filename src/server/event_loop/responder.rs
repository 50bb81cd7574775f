//! The Responder: tracks each call from when it leaves the event loop, and writes its response into
//! its connection's send buffer. The next poll sends each buffer with one operation.

use std::sync::atomic::Ordering::{Relaxed, Release};

use ringcall_io::reactor::StreamId;
use ringcall_proto::RemoteException;
use ringcall_proto::server_connection::FinalResponse;
use ringcall_proto::wire::{ResponseError, ResponseHeader};

use super::connection::{ClientStream, Connection, get_buffer_status, publish_unsent_bytes};
use crate::server::dispatch::context::ExecutionContext;
use crate::server::dispatch::core::Core;
use crate::server::metrics::{CloseReason, MethodMetrics, ServerEvent, SlowCallLog};
use crate::server::policy::flow_control::FlowControl;
use crate::server::policy::ha::HighAvailability;
use crate::server::policy::scheduler::LocalCostTable;
use crate::server::queue::call_pool::CallPool;
use crate::server::queue::server_call::{
    CallNode, CallOutcome, ServerCall, create_response_header,
};
use crate::server::types::{ExecutionMode, RouteId};

pub(super) struct Responder<'a> {
    context: &'a ExecutionContext,
    // Every response needs these two, and reaching them through `context` is a chain of loads.
    ha: Option<&'a HighAvailability>,
    pub(super) method_metrics: &'a [MethodMetrics],
    pub(super) pool: CallPool,
    pub(super) flow_control: FlowControl<'a, StreamId>,
    /// This core's tracked calls, including those of closed connections.
    pub(super) call_count: usize,
    /// Present with the fair queue.
    costs: Option<LocalCostTable<'a>>,
    slow_call_log: SlowCallLog,
}

impl<'a> Responder<'a> {
    pub(super) fn new(core: &'a Core) -> Self {
        let context = &*core.context;
        let settings = &*context.settings;
        let create_costs = |shared| LocalCostTable::new(shared, settings.handlers_per_core);
        Self {
            context,
            ha: settings.ha.as_ref(),
            method_metrics: &context.metrics.methods,
            pool: CallPool::default(),
            flow_control: FlowControl::new(
                &settings.budget,
                &settings.limits,
                context.metrics.methods.len(),
            ),
            call_count: 0,
            costs: settings.costs.as_ref().map(create_costs),
            slow_call_log: SlowCallLog::default(),
        }
    }

    /// Charges a call that is about to leave the event loop, and assigns its priority. Returns
    /// whether that priority level is over its limit on response time.
    #[inline(always)]
    pub(super) fn track_call(
        &mut self,
        stream: &mut ClientStream,
        call: &mut ServerCall,
        mode: ExecutionMode,
        frame_bytes: usize,
    ) -> bool {
        call.charge =
            self.flow_control.begin_call(&mut stream.state.flow, call.route, mode, frame_bytes);
        self.call_count += 1;
        let Some(costs) = &mut self.costs else { return false };
        call.priority = costs.assign_priority(call.call.user(), call.call.arrived_ns);
        costs.is_over_response_time(call.priority) && mode != ExecutionMode::Urgent
    }

    /// Whether flow control lets a tracked call start. If not, its connection is paused.
    #[inline(always)]
    pub(super) fn admit_call(
        &mut self,
        id: StreamId,
        connection: &mut Connection,
        call: &mut ServerCall,
    ) -> bool {
        let ServerCall { call: details, route, charge, .. } = call;
        let unsent_bytes = details.connection.unsent_bytes.load(Relaxed);
        self.flow_control.admit_call(id, &mut connection.flow, *route, charge, unsent_bytes)
    }

    /// Fails a tracked call that the server is too busy to queue.
    #[cold]
    pub(super) fn back_off(
        &mut self,
        stream: &mut ClientStream,
        mut call: CallNode,
        exception: RemoteException,
    ) {
        self.context.metrics.count_event(ServerEvent::BackOff);
        if exception.is_fatal() {
            self.context.metrics.count_event(ServerEvent::BackOffDisconnect);
        }
        self.untrack_call(Some(stream), &mut call);
        call.fail(exception);
        self.write_response(stream, call);
    }

    /// Takes a call from the response queue. `stream` is `None` if its connection has closed.
    #[inline(always)]
    pub(super) fn receive_call(
        &mut self,
        mut stream: Option<&mut ClientStream>,
        mut call: CallNode,
    ) {
        if call.direct_send.is_some() {
            self.end_direct_send(stream.as_deref_mut(), &mut call);
        }
        match (stream, &call.outcome) {
            (Some(stream), CallOutcome::NotStarted) => self.hold_call(stream, call),
            (Some(stream), _) => {
                self.untrack_call(Some(stream), &mut call);
                self.write_response(stream, call);
            }
            (None, _) => self.drop_call(call),
        }
    }

    /// Keeps a tracked call on its connection until flow control lets it into a queue.
    #[cold]
    pub(super) fn hold_call(&mut self, stream: &mut ClientStream, mut call: CallNode) {
        let ServerCall { route, charge, .. } = &mut *call;
        self.flow_control.requeue_call(&mut stream.state.flow, *route, charge);
        stream.state.overflow_queue.push_back(call);
    }

    /// Ends a tracked call whose connection has closed.
    #[cold]
    pub(super) fn drop_call(&mut self, call: CallNode) {
        self.discard_call(None, call);
    }

    /// Counts and ends a tracked call without writing a response.
    pub(super) fn discard_call(&mut self, stream: Option<&mut ClientStream>, call: CallNode) {
        let metrics = &self.method_metrics[call.route];
        match &call.outcome {
            CallOutcome::NotStarted => metrics.dropped.add(1),
            CallOutcome::Sent => self.count_direct_send(call.route),
            CallOutcome::Succeeded => metrics.succeeded.add(1),
            CallOutcome::Failed(_) => metrics.failed.add(1),
        }
        self.release_call(stream, call);
    }

    /// Ends a tracked call without counting it.
    pub(super) fn release_call(&mut self, stream: Option<&mut ClientStream>, mut call: CallNode) {
        self.untrack_call(stream, &mut call);
        call.abandon();
        call.result_charge = None;
        self.pool.release(call);
    }

    /// Ends a tracked call that a gateway has forwarded, with the state ID of the upstream's response.
    #[inline]
    pub(super) fn write_forwarded_response(
        &mut self,
        stream: &mut ClientStream,
        mut call: CallNode,
        state_id: Option<i64>,
    ) {
        self.untrack_call(Some(stream), &mut call);
        self.write_response_with_state(stream, call, state_id);
    }

    /// Writes the response of a call that has its outcome and is not tracked.
    #[inline(always)]
    pub(super) fn write_response(&mut self, stream: &mut ClientStream, call: CallNode) {
        self.write_response_with_state(stream, call, None);
    }

    #[inline(always)]
    fn write_response_with_state(
        &mut self,
        stream: &mut ClientStream,
        mut node: CallNode,
        state_id: Option<i64>,
    ) {
        let call = &mut *node;
        let create_header = || {
            let header = create_response_header(&call.call, self.ha);
            ResponseHeader { state_id: state_id.or(header.state_id), ..header }
        };
        let mut response_bytes = call.response.len();
        match &call.outcome {
            CallOutcome::Failed(exception) => {
                response_bytes = exception.message().len();
                self.write_error(stream, create_header(), call.route, exception);
            }
            CallOutcome::Sent => {
                // The buffer holds the body twice.
                response_bytes /= 2;
                self.count_direct_send(call.route);
            }
            _ => {
                self.method_metrics[call.route].succeeded.add(1);
                create_header().encode(response_bytes, stream.send_buffer.output());
                stream.send_buffer.output().append(&mut call.response);
            }
        }
        self.flow_control.record_response(&mut stream.state.flow, call.route, response_bytes);
        if call.result_charge.is_some() {
            // In this order, so that no thread finds the bytes counted in neither place.
            self.charge_buffers(stream);
            call.result_charge = None;
        }
        self.pool.release(node);
    }

    /// Writes an error response under the IDs of `header`.
    #[cold]
    pub(super) fn write_error(
        &self,
        stream: &mut ClientStream,
        header: ResponseHeader<'_>,
        route: RouteId,
        exception: &RemoteException,
    ) {
        self.method_metrics[route].failed.add(1);
        let mut failure = ResponseError::from(exception);
        // A client fails all its calls at a FATAL response, so that follows the other responses.
        if failure.fatal && stream.state.is_serving() {
            let response =
                FinalResponse::fatal(Some((header.call_id, header.retry_count)), exception);
            return stream.state.begin_closing(CloseReason::Refused, response.into());
        }
        failure.fatal = false;
        ResponseHeader { failure: Some(failure), ..header }.encode(0, stream.send_buffer.output());
    }

    /// Reports the size of a connection's buffers to flow control and to the other threads.
    #[inline]
    pub(super) fn charge_buffers(&mut self, stream: &mut ClientStream) {
        let buffers = get_buffer_status(stream);
        self.flow_control.update_buffers(&mut stream.state.flow, &buffers);
        publish_unsent_bytes(stream);
    }

    #[inline(never)]
    pub(super) fn end_direct_send(&self, stream: Option<&mut ClientStream>, call: &mut ServerCall) {
        let Some(direct_send) = call.direct_send.take() else { return };
        self.context.metrics.sent_bytes.add(direct_send.sent_bytes() as u64);
        if let Some(stream) = stream {
            stream.end_direct_send(*direct_send);
        }
    }

    /// Releases a call's charge, and records its times if it has run.
    #[inline(always)]
    fn untrack_call(&mut self, stream: Option<&mut ClientStream>, call: &mut ServerCall) {
        self.call_count -= 1;
        self.flow_control.end_call(stream.map(|stream| &mut stream.state.flow), &mut call.charge);
        if call.is_deferred {
            call.call.connection.deferred_count.fetch_sub(1, Relaxed);
        }
        if matches!(call.outcome, CallOutcome::NotStarted) {
            if let Some(costs) = &mut self.costs {
                costs.cancel_call(call.priority);
            }
            return;
        }
        let arrived_ns = call.call.arrived_ns;
        let started_ns = call.started_ns;
        let finished_ns = call.finished_ns.max(started_ns);
        let queue_ns = started_ns - arrived_ns;
        let processing_ns = finished_ns - started_ns;
        self.method_metrics[call.route].record_times(queue_ns, processing_ns, 1);
        let threshold_ns = self.context.settings.reloadable.slow_call_ns();
        if processing_ns >= threshold_ns
            && self.slow_call_log.log_if_slow(&call.call, started_ns, finished_ns, threshold_ns)
        {
            self.context.metrics.count_event(ServerEvent::SlowCall);
        }
        if let Some(costs) = &mut self.costs {
            costs.charge_call(call.priority, [arrived_ns, started_ns, finished_ns]);
        }
    }

    fn count_direct_send(&self, route: RouteId) {
        self.method_metrics[route].succeeded.add(1);
        self.context.metrics.uncounted_responses.fetch_sub(1, Release);
    }
}
