//! The Reader: parses a connection's bytes into calls, runs the inline ones, and queues the rest.

mod forwarding;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bytes::Buf;
use ringcall_io::blocking_pool::LOOKUP_POOL;
use ringcall_io::reactor::{StreamId, StreamNotifier};
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::buffer::Input;
use ringcall_proto::server_connection::{
    FinalResponse, HeaderLayout, Request, SecurityStage, Step,
};
use ringcall_proto::wire::{FrameStatus, LENGTH_BYTES, RequestHeader, ResponseHeader};
use ringcall_proto::{Engine, ErrorCode, RemoteException, Target};

use super::call_validator::CallValidator;
use super::connection::{ClientStream, Connection};
use super::method_cache::MethodCache;
use super::responder::Responder;
use crate::call::ConnectionInfo;
use crate::server::config::settings::ServerSettings;
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::execute::{Execution, run_method};
use crate::server::dispatch::preconditions::try_meet_preconditions;
use crate::server::dispatch::router::{Route, RouteCache, Router, Routing};
use crate::server::metrics::{CloseReason, ServerEvent, ThrottledLog};
use crate::server::policy::flow_control::Resource;
use crate::server::policy::scheduler::BackOff;
use crate::server::queue::call_queue::CallProducer;
use crate::server::queue::server_call::{CallNode, ParsedCall};
use crate::server::types::{ExecutionMode, RouteId, UNKNOWN_ROUTE};

/// Inline calls that hold the event loop for longer than this are logged.
const MAX_INLINE_NS: u64 = 10_000_000;

pub(super) struct Reader<'a> {
    core: &'a Core,
    settings: &'a ServerSettings,
    router: &'a Router,
    routes: &'a [Route],
    pub(super) producer: CallProducer,
    notifier: StreamNotifier,
    route_cache: RouteCache,
    /// Present in a gateway.
    pub(super) method_cache: Option<MethodCache<'a>>,
    /// In a gateway, the calls that the forwarder has yet to take.
    pub(super) arrived_calls: Vec<ArrivedCall>,
    inline_batch: InlineBatch,
    blocking_log: ThrottledLog,
    pub(super) validator: CallValidator<'a>,
    /// When this iteration's bytes arrived.
    pub(super) now_ns: u64,
    /// Whether this iteration has queued a call.
    pub(super) has_queued: bool,
}

/// A tracked call for a gateway's forwarder.
pub(super) struct ArrivedCall {
    pub(super) node: CallNode,
    /// Whether flow control has reserved memory for its response.
    pub(super) is_admitted: bool,
}

/// Consecutive inline calls of one method from one receive. They are timed together and share the
/// mean, because reading the clock would be a large part of such a call's cost.
#[derive(Default)]
struct InlineBatch {
    route: RouteId,
    call_count: u64,
    start_ns: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        core_set: &'a CoreSet,
        core: &'a Core,
        producer: CallProducer,
        notifier: StreamNotifier,
    ) -> Self {
        Self {
            core,
            settings: &core_set.settings,
            router: &core_set.router,
            routes: &core.routes,
            producer,
            notifier,
            route_cache: RouteCache::default(),
            method_cache: (core_set.gateway.as_deref())
                .map(|gateway| MethodCache::new(gateway, &core_set.router)),
            arrived_calls: Vec::new(),
            inline_batch: InlineBatch::default(),
            blocking_log: ThrottledLog::default(),
            validator: CallValidator::new(&core.context.metrics),
            now_ns: 0,
            has_queued: false,
        }
    }

    /// Consumes frames until none is complete or the connection is paused. Returns how many bytes
    /// `input` must hold for the next step; 0 if that does not depend on more bytes.
    pub(super) fn read_frames(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
        responder: &mut Responder<'_>,
    ) -> usize {
        match self.method_cache {
            None => self.read_frames_as::<false>(id, stream, input, responder),
            Some(_) => self.read_frames_as::<true>(id, stream, input, responder),
        }
    }

    fn read_frames_as<const IS_GATEWAY: bool>(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
        responder: &mut Responder<'_>,
    ) -> usize {
        let max_frame_bytes = self.settings.limits.request_bytes;
        let initial_bytes = input.remaining();
        let awaited_bytes = loop {
            let connection = &mut stream.state;
            let is_consumed = !input.has_remaining() && connection.handshake_task.is_none();
            if is_consumed || !connection.is_serving() {
                input.advance(input.remaining());
                break LENGTH_BYTES;
            }
            let is_admitted = connection.overflow_queue.is_empty()
                && responder.flow_control.admit_frame(
                    id,
                    &mut connection.flow,
                    stream.send_buffer.len(),
                    || connection.info.as_ref().map_or(0, |info| info.deferred_count.load(Relaxed)),
                    || peek_frame_bytes(input),
                );
            if !is_admitted {
                break 0;
            }
            let mut rest = Input::new(input.rest());
            if !IS_GATEWAY
                && let Some(request) = connection.protocol.parse_call(
                    &mut rest,
                    max_frame_bytes,
                    HeaderLayout::Minimal,
                )
                && let Some(route) = self.route_cache.get(request.engine, request.body)
            {
                input.advance(request.frame_bytes);
                let target = &self.routes[route.0].target;
                self.dispatch_call(id, stream, request, (route, target), input, responder);
                continue;
            }
            let was_call = match IS_GATEWAY {
                false => self.dispatch_slow_path(id, stream, input, responder),
                true => self.forward_call(id, stream, input, responder),
            };
            if !was_call && let Some(awaited_bytes) = self.advance_protocol(id, stream, input) {
                break awaited_bytes;
            }
        };
        if input.remaining() < initial_bytes {
            stream.state.flow.record_consumed_frames();
            let consumed_bytes = initial_bytes - input.remaining();
            self.core.context.metrics.received_bytes.add(consumed_bytes as u64);
        }
        self.end_inline_batch();
        awaited_bytes
    }

    /// Queues the calls that wait on a connection, until flow control pauses it again.
    pub(super) fn queue_overflow_calls(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        responder: &mut Responder<'_>,
    ) {
        while let Some(call) = stream.state.overflow_queue.pop_front() {
            if let Err(call) = self.try_queue(id, &mut stream.state, call, responder) {
                responder.hold_call(stream, call);
                // It stays ahead of the connection's later calls.
                return stream.state.overflow_queue.rotate_right(1);
            }
        }
    }

    /// Returns whether the next frame was a call. It is separate from the main loop, which is
    /// faster when the compiler knows that the route is cached and the header has no optional field.
    #[inline(never)]
    fn dispatch_slow_path(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
        responder: &mut Responder<'_>,
    ) -> bool {
        let limit = self.settings.limits.request_bytes;
        let Some(request) = stream.state.protocol.parse_call(input, limit, HeaderLayout::Any)
        else {
            return false;
        };
        let Request { engine, body, .. } = request;
        let (routing, target_len) = match self.route_cache.get(engine, body) {
            Some((route, target_len)) => (Routing::Method(route), target_len),
            None => self.route_call(engine, body),
        };
        let (route, target) = match &routing {
            Routing::Method(route) => (*route, &self.routes[*route].target),
            Routing::Fallback(target) => (UNKNOWN_ROUTE, target),
            Routing::Rejected(exception) => {
                responder.write_error(stream, copy_ids(&request.header), UNKNOWN_ROUTE, exception);
                return true;
            }
        };
        self.dispatch_call(id, stream, request, ((route, target_len), target), input, responder);
        true
    }

    /// Handles what is not a call: the handshake, a ping, or an incomplete or invalid frame. Returns
    /// `Some` with the bytes that it waits for if reading must stop.
    #[inline(never)]
    fn advance_protocol(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
    ) -> Option<usize> {
        let ServerSettings { limits, security, .. } = self.settings;
        let metrics = &self.core.context.metrics;
        let connection = &mut stream.state;
        let output = stream.send_buffer.output();
        let step = match connection.handshake_task.as_ref().map(|task| task.poll()) {
            None => connection.protocol.handle_input(
                input,
                limits.request_bytes,
                security,
                output,
                self.now_ns,
            ),
            Some(Poll::Pending) => return Some(0),
            Some(Poll::Ready(result)) => {
                connection.handshake_task = None;
                match result {
                    Ok(result) => connection.protocol.handle_task_result(result, output),
                    Err(error) => {
                        let code = ErrorCode::FatalUnknown;
                        let exception =
                            RemoteException::protocol_violation(code, error.to_string());
                        Step::Rejected(FinalResponse::fatal(None, &exception).into(), None)
                    }
                }
            }
        };
        match step {
            Step::Handled => {}
            Step::NeedsBytes(bytes) => return Some(bytes),
            Step::NeedsTask(task) => {
                connection.handshake_task =
                    Some(self.notifier.spawn(&LOOKUP_POOL, task, id).into());
                return Some(0);
            }
            Step::Authenticated(layer) => {
                metrics.count_event(ServerEvent::Authenticated);
                if let Some(layer) = layer {
                    stream.protect(*layer, limits.request_bytes);
                    return Some(0);
                }
            }
            Step::Authorized(caller) => {
                tracing::debug!(peer = %caller.peer, user = ?caller.user, "the handshake has ended");
                metrics.count_event(ServerEvent::Authorized);
                connection.info = Some(Arc::new(ConnectionInfo::new(*caller)));
            }
            Step::Rejected(response, stage) => {
                match stage {
                    Some(SecurityStage::Authentication) => {
                        metrics.count_event(ServerEvent::NotAuthenticated);
                    }
                    Some(SecurityStage::Authorization) => {
                        metrics.count_event(ServerEvent::NotAuthorized);
                    }
                    None => {}
                }
                connection.begin_closing(CloseReason::Refused, response);
            }
        }
        None
    }

    #[inline(always)]
    fn dispatch_call(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        request: Request<'_>,
        ((route, target_len), target): ((RouteId, usize), &Arc<Target>),
        source: &Input<'_>,
        responder: &mut Responder<'_>,
    ) {
        let Request { header, body, frame_bytes, .. } = request;
        let Route { mode, flags, has_preconditions, .. } = self.routes[route];
        let info = stream.state.info.as_ref().expect("calls are parsed only after the handshake");
        if let Err(exception) = self.validator.check_call(info, target, &header, self.now_ns) {
            return responder.write_error(stream, copy_ids(&header), route, &exception);
        }
        let mut call = responder.pool.acquire(ParsedCall {
            header: &header,
            connection: info,
            target,
            stream_id: id,
            route,
            request: &body[target_len..],
            source,
            arrived_ns: self.now_ns,
        });
        if mode == ExecutionMode::Inline
            && responder.flow_control.allows_inline_call(&mut stream.state.flow, route)
            && (!has_preconditions || try_meet_preconditions(&mut call, flags, &self.core.context))
        {
            self.count_inline_call(route);
            call = match run_method(call, self.core) {
                Execution::Finished(call) => return responder.write_response(stream, call),
                Execution::Interrupted(call) => call,
                _ => unreachable!("an inline method does not take its call"),
            };
            // It continues as a queued call, and is timed as one.
            self.inline_batch.call_count -= 1;
        }
        // A deferred or spawned call ends on a thread of the application, which may have many to end.
        if stream.state.flow.call_count() == 0
            && !source.has_remaining()
            && matches!(mode, ExecutionMode::Queued | ExecutionMode::Async)
        {
            call.direct_send = stream.offer_direct_send().map(Box::new);
        }
        let is_too_slow = responder.track_call(stream, &mut call, mode, frame_bytes);
        if is_too_slow && self.settings.reloadable.back_off() != BackOff::Never {
            self.back_off_or_hold(stream, call, responder, true);
        } else if let Err(call) = self.try_queue(id, &mut stream.state, call, responder) {
            self.back_off_or_hold(stream, call, responder, false);
        }
    }

    /// If the call cannot be queued now, pauses its connection and returns the call.
    #[inline(always)]
    fn try_queue(
        &mut self,
        id: StreamId,
        connection: &mut Connection,
        mut call: CallNode,
        responder: &mut Responder<'_>,
    ) -> Result<(), CallNode> {
        if !responder.admit_call(id, connection, &mut call) {
            return Err(call);
        }
        if self.method_cache.is_some() {
            self.arrived_calls.push(ArrivedCall { node: call, is_admitted: true });
            return Ok(());
        }
        self.producer.push(call).inspect_err(|_| {
            responder.flow_control.wait_for(Resource::CallQueue, id, &mut connection.flow);
        })?;
        self.has_queued = true;
        Ok(())
    }

    /// Takes a new call that could not be queued, or whose priority level `is_too_slow`. It fails
    /// if back-off applies, and otherwise waits on its connection.
    #[cold]
    fn back_off_or_hold(
        &self,
        stream: &mut ClientStream,
        mut call: CallNode,
        responder: &mut Responder<'_>,
        is_too_slow: bool,
    ) {
        responder.end_direct_send(Some(stream), &mut call);
        let level_count = self.core.context.calls.handler.get_level_lengths().len();
        let disconnects = is_too_slow || call.priority.level() + 1 == level_count;
        let is_busy = is_too_slow || stream.state.flow.is_waiting_for(Resource::CallQueue);
        match self.settings.reloadable.back_off().create_exception(disconnects) {
            Some(exception) if is_busy => {
                stream.state.flow.resume();
                responder.back_off(stream, call, exception);
            }
            _ => responder.hold_call(stream, call),
        }
    }

    /// Also returns the length of the call's encoded target.
    fn route_call(&mut self, engine: Engine, body: &[u8]) -> (Routing, usize) {
        let (routing, target_len) = self.router.route_call(engine, body);
        if let Routing::Method(route) = routing {
            self.route_cache.set(engine, &body[..target_len], route);
        }
        (routing, target_len)
    }

    #[inline(always)]
    fn count_inline_call(&mut self, route: RouteId) {
        if self.inline_batch.call_count == 0 || self.inline_batch.route != route {
            let start_ns = self.end_inline_batch().unwrap_or_else(now_ns);
            self.inline_batch = InlineBatch { route, call_count: 0, start_ns };
        }
        self.inline_batch.call_count += 1;
    }

    /// Returns the current time, if it had to read the clock.
    fn end_inline_batch(&mut self) -> Option<u64> {
        let InlineBatch { route, call_count: call_count @ 1.., start_ns } =
            mem::take(&mut self.inline_batch)
        else {
            return None;
        };
        let now_ns = now_ns();
        let elapsed_ns = now_ns - start_ns;
        let metrics = &self.core.context.metrics.methods[route];
        metrics.record_times(start_ns - self.now_ns, elapsed_ns / call_count, call_count);
        if elapsed_ns > MAX_INLINE_NS {
            let line = format_args!(
                "the inline method {} held its event loop for {} ms in {call_count} call(s); if it blocks, make it queued",
                self.routes[route].target,
                elapsed_ns / 1_000_000,
            );
            self.blocking_log.warn(now_ns, line);
        }
        Some(now_ns)
    }
}

/// The header of a response to a call that is rejected before it becomes a `ServerCall`.
#[inline(always)]
fn copy_ids<'a>(header: &RequestHeader<'a>) -> ResponseHeader<'a> {
    let RequestHeader { call_id, client_id, retry_count, .. } = *header;
    ResponseHeader { call_id, client_id, retry_count, state_id: None, failure: None }
}

/// The size of the next frame with its length prefix, or `usize::MAX` if it is not yet complete.
fn peek_frame_bytes(input: &Input<'_>) -> usize {
    match input.clone().next_frame(usize::MAX) {
        FrameStatus::Complete(frame) => LENGTH_BYTES + frame.remaining(),
        _ => usize::MAX,
    }
}
