//! A call on its way through the server. It leaves its origin core with a request, returns with a
//! response, and is then reused. One thread owns it at a time.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ringcall_io::reactor::{DirectSend, StreamId};
use ringcall_io::sync::QueueNode;
use ringcall_proto::buffer::{Input, Output, RequestBuffer};
use ringcall_proto::wire::{EncodeError, RequestHeader, ResponseHeader};
use ringcall_proto::{ErrorCode, RemoteException, Target};

use crate::call::{Annotations, Call, ConnectionInfo};
use crate::interceptor::{InterceptorStates, Lookup};
use crate::server::policy::flow_control::{CallCharge, MemoryBudget};
use crate::server::policy::ha::HighAvailability;
use crate::server::policy::retry_cache::CacheKey;
use crate::server::policy::scheduler::PriorityAssignment;
use crate::server::types::RouteId;

/// A call as it passes through queues.
pub(crate) type CallNode = QueueNode<ServerCall>;

/// Fields that most calls lack are boxed, so that more calls fit in the CPU's cache.
pub(crate) struct ServerCall {
    pub(crate) call: Call,
    pub(crate) stream_id: StreamId,
    pub(crate) route: RouteId,
    pub(crate) request: RequestBuffer,
    pub(crate) response: Output,
    pub(crate) outcome: CallOutcome,
    pub(crate) charge: CallCharge,
    /// Present if the result is large.
    pub(crate) result_charge: Option<Box<ResultCharge>>,
    /// Whether it counts in its connection's `deferred_count`.
    pub(crate) is_deferred: bool,
    /// Lets the thread that runs the call send the response, if it is its connection's only call.
    pub(crate) direct_send: Option<Box<DirectSend>>,
    pub(crate) started_ns: u64,
    pub(crate) finished_ns: u64,
    pub(crate) interceptor_states: InterceptorStates,
    pub(crate) interruption: Option<Box<Interruption>>,
    /// Level 0 without the fair queue.
    pub(crate) priority: PriorityAssignment,
    /// Its entry in the retry cache, while it runs.
    pub(crate) cache_key: Option<Box<CacheKey>>,
}

pub(crate) enum CallOutcome {
    /// If the call returns to the event loop in this state, the loop queues it again.
    NotStarted,
    /// `response` holds the result.
    Succeeded,
    /// It succeeded, and the thread that ran it has sent the response.
    Sent,
    Failed(RemoteException),
}

/// The state of a call from when an interceptor returns a lookup until its method starts.
pub(crate) struct Interruption {
    /// `None` once it has started.
    pub(crate) lookup: Option<Lookup>,
    /// Completes the call, so that its interceptors and its entry in the retry cache end too.
    pub(crate) fail: FailCallback,
}

type FailCallback = Box<dyn FnOnce(&mut ServerCall, RemoteException) + Send>;

/// What the Reader knows of a new call.
pub(crate) struct ParsedCall<'a> {
    pub(crate) header: &'a RequestHeader<'a>,
    pub(crate) connection: &'a Arc<ConnectionInfo>,
    pub(crate) target: &'a Arc<Target>,
    pub(crate) stream_id: StreamId,
    pub(crate) route: RouteId,
    pub(crate) request: &'a [u8],
    /// The received bytes that contain `request`.
    pub(crate) source: &'a Input<'a>,
    pub(crate) arrived_ns: u64,
}

/// Charges a result to its connection and to the server, until this is dropped.
pub(crate) struct ResultCharge {
    connection: Arc<ConnectionInfo>,
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

impl ServerCall {
    #[inline(never)]
    pub(super) fn new(parsed: &ParsedCall<'_>) -> Self {
        Self {
            call: Call::new(parsed.connection.clone(), parsed.target.clone()),
            stream_id: parsed.stream_id,
            route: parsed.route,
            request: RequestBuffer::default(),
            response: Output::new(),
            outcome: CallOutcome::NotStarted,
            charge: CallCharge::empty(),
            result_charge: None,
            is_deferred: false,
            direct_send: None,
            started_ns: 0,
            finished_ns: 0,
            interceptor_states: InterceptorStates::new(),
            interruption: None,
            priority: PriorityAssignment::default(),
            cache_key: None,
        }
    }

    #[inline(always)]
    pub(super) fn assign(
        &mut self,
        parsed: ParsedCall<'_>,
        acquire_annotations: impl FnOnce() -> Box<Annotations>,
    ) {
        self.call.assign_header(parsed.header, acquire_annotations);
        self.call.arrived_ns = parsed.arrived_ns;
        assign_arc(&mut self.call.connection, parsed.connection);
        assign_arc(&mut self.call.target, parsed.target);
        self.stream_id = parsed.stream_id;
        self.route = parsed.route;
        self.request.store(parsed.request, parsed.source);
    }

    /// Removes the call from its connection's count of calls that wait for or occupy a Handler.
    pub(crate) fn mark_deferred(&mut self) {
        self.is_deferred = true;
        self.call.connection.deferred_count.fetch_add(1, Relaxed);
    }

    /// Fails a call whose method has not started.
    #[cold]
    pub(crate) fn fail(&mut self, exception: RemoteException) {
        match self.interruption.take() {
            Some(interruption) => (interruption.fail)(self, exception),
            None => self.outcome = CallOutcome::Failed(exception),
        }
    }

    /// Ends the interceptors of a call that is discarded before its method has started.
    pub(crate) fn abandon(&mut self) {
        if self.interruption.is_some() {
            self.fail(describe_disconnection());
        }
    }

    #[inline]
    pub(crate) fn encode_response(
        &mut self,
        encode: impl FnOnce(&mut Output) -> Result<(), EncodeError>,
    ) -> Result<(), RemoteException> {
        encode(&mut self.response).map_err(|error| self.describe_send_failure(error))
    }

    #[cold]
    pub(crate) fn describe_send_failure(&self, reason: impl fmt::Display) -> RemoteException {
        RemoteException::io(format!("cannot send the result of {}: {reason}", self.call.target))
            .with_code(ErrorCode::SerializingResponse)
    }
}

impl Drop for ServerCall {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Only interceptors see this, because no response can be sent.
#[cold]
pub(crate) fn describe_disconnection() -> RemoteException {
    RemoteException::not_run("the connection closed before the method started")
}

/// The header of a successful response to `call`.
#[inline(always)]
pub(crate) fn create_response_header<'a>(
    call: &'a Call,
    ha: Option<&HighAvailability>,
) -> ResponseHeader<'a> {
    ResponseHeader {
        call_id: call.id,
        client_id: &call.client_id,
        retry_count: call.retry_count,
        state_id: ha
            .and_then(HighAvailability::state_id)
            .or_else(|| call.connection.upstream_state_id.get()),
        failure: None,
    }
}

impl ResultCharge {
    pub(crate) fn new(call: &Call, budget: &Arc<MemoryBudget>, bytes: usize) -> Self {
        call.connection.unsent_bytes.fetch_add(bytes, Relaxed);
        budget.add_result(bytes);
        Self { connection: call.connection.clone(), budget: budget.clone(), bytes }
    }
}

impl Drop for ResultCharge {
    fn drop(&mut self) {
        self.connection.unsent_bytes.fetch_sub(self.bytes, Relaxed);
        self.budget.remove_result(self.bytes);
    }
}

/// Skips the two atomic operations of a clone when the value is unchanged, as it usually is.
#[inline(always)]
fn assign_arc<T>(destination: &mut Arc<T>, value: &Arc<T>) {
    if !Arc::ptr_eq(destination, value) {
        *destination = value.clone();
    }
}
