//! Serves a client in the same process. One thread takes the place of both the client's I/O thread
//! and the server's event loop. Methods run on the server's usual threads.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;
use std::{io, mem};

use ringcall_io::IoMode;
use ringcall_io::reactor::{Reactor, StreamId};
use ringcall_io::sync::WakeProtocol;
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::RemoteException;
use ringcall_proto::buffer::Input;
use ringcall_proto::wire::{LENGTH_BYTES, RequestHeader, ResponseError};

use super::threads::{CoreConfig, ServerThreads};
use crate::call::{Call, ConnectionInfo};
use crate::client::transport::{Transport, TransportCall, spawn_client_thread};
use crate::server::dispatch::core::CoreSet;
use crate::server::dispatch::router::Routing;
use crate::server::handler::spawned::SpawnedCallRunner;
use crate::server::policy::flow_control::CallCharge;
use crate::server::queue::call_pool::CallPool;
use crate::server::queue::call_queue::CallProducer;
use crate::server::queue::server_call::{
    CallNode, CallOutcome, ParsedCall, create_response_header,
};
use crate::server::types::{ExecutionMode, UNKNOWN_ROUTE};

/// A queue can gain a free slot without a response, so a backlog is retried at this interval.
const BACKLOG_RETRY_NS: u64 = 1_000_000;

struct InProcessLoop {
    transport: Transport,
    /// It has no streams, and only waits for the waker.
    reactor: Reactor<()>,
    core_set: Arc<CoreSet>,
    producer: CallProducer,
    runner: Option<Arc<SpawnedCallRunner>>,
    /// Each call has its own `ConnectionInfo`, whose address is the key, so that abandoning a call
    /// looks like a disconnection to its method.
    calls: HashMap<*const ConnectionInfo, (Arc<ConnectionInfo>, TransportCall)>,
    /// Calls that wait for a slot in a call queue.
    backlog: VecDeque<CallNode>,
    /// No call times out before this.
    next_deadline_ns: u64,
    _threads: ServerThreads,
}

/// Starts the threads of the only core of `core_set`, whose response queue must wake the waker of
/// `transport`. They stop once the client is dropped.
pub(super) fn spawn_in_process_loop(
    transport: Transport,
    core_set: Arc<CoreSet>,
    config: CoreConfig,
    io_mode: IoMode,
) -> io::Result<ThreadId> {
    let create = move || InProcessLoop::new(transport, core_set, config, io_mode);
    spawn_client_thread(create, InProcessLoop::run)
}

impl InProcessLoop {
    fn new(
        transport: Transport,
        core_set: Arc<CoreSet>,
        config: CoreConfig,
        io_mode: IoMode,
    ) -> io::Result<Self> {
        let reactor = Reactor::new(io_mode, transport.get_waker())?;
        let mut threads = ServerThreads::new(core_set.clone(), Vec::new());
        threads.start_urgent_workers()?;
        threads.start_method_threads(0, &[], io_mode, reactor.mode())?;
        let create_runner = |runtime| SpawnedCallRunner::new(core_set.clone(), 0, runtime);
        Ok(Self {
            transport,
            reactor,
            runner: config.runtime.map(create_runner),
            core_set,
            producer: config.producer,
            calls: HashMap::new(),
            backlog: VecDeque::new(),
            next_deadline_ns: u64::MAX,
            _threads: threads,
        })
    }

    fn run(&mut self) -> io::Result<()> {
        let core_set = self.core_set.clone();
        let context = &core_set.cores[0].context;
        let mut wakes = WakeProtocol::new(&core_set.cores, 0);
        while !self.transport.is_closed() && !self.core_set.lifecycle.is_stopped() {
            let max_wait_ns = if self.backlog.is_empty() { u64::MAX } else { BACKLOG_RETRY_NS };
            let wait_ns = self.next_deadline_ns.saturating_sub(now_ns()).min(max_wait_ns);
            let has_deadline = self.next_deadline_ns != u64::MAX || !self.backlog.is_empty();
            let has_work = || self.transport.has_work() || wakes.has_work_for_loop();
            self.reactor.poll(has_deadline.then(|| Duration::from_nanos(wait_ns)), has_work)?;
            let now_ns = now_ns();
            for call in context.responses.take_all() {
                self.receive_call(call);
            }
            if self.transport.take_cancellations() || self.next_deadline_ns <= now_ns {
                self.expire_calls(now_ns);
            }
            for call in self.transport.take_calls(now_ns) {
                match self.parse_call(&call, now_ns) {
                    Err(exception) => call.fail(exception),
                    Ok(node) => {
                        let connection = node.call.connection.clone();
                        self.next_deadline_ns = self.next_deadline_ns.min(call.deadline_ns);
                        self.calls.insert(Arc::as_ptr(&connection), (connection, call));
                        self.backlog.push_back(node);
                    }
                }
            }
            let has_queued = !self.backlog.is_empty();
            self.queue_backlog();
            wakes.wake_workers(has_queued, false);
        }
        Ok(())
    }

    fn parse_call(&self, call: &TransportCall, now_ns: u64) -> Result<CallNode, RemoteException> {
        let (header, body) = RequestHeader::decode(&call.frame[LENGTH_BYTES..])
            .map_err(|error| RemoteException::not_run(error.to_string()))?;
        let routes = &self.core_set.cores[0].routes;
        let (routing, target_len) = self.core_set.router.route_call(call.get_engine(), body);
        let (route, target) = match routing {
            Routing::Method(route) => (route, routes[route].target.clone()),
            Routing::Fallback(target) => (UNKNOWN_ROUTE, target),
            Routing::Rejected(exception) => return Err(exception),
        };
        let (identity, protocol) = call.get_connection_context();
        let mut caller = Call::builder().user(&identity.user).protocol(protocol);
        if let Some(real_user) = &identity.real_user {
            caller = caller.real_user(real_user);
        }
        let mut node = CallPool::default().acquire(ParsedCall {
            header: &header,
            connection: &caller.build().connection,
            target: &target,
            stream_id: StreamId::NONE,
            route,
            request: &body[target_len..],
            source: &Input::shared(&call.frame),
            arrived_ns: now_ns,
        });
        node.charge = CallCharge::unmetered(routes[route].mode);
        Ok(node)
    }

    /// The caller wakes the Handlers.
    fn queue_backlog(&mut self) {
        let calls = &self.core_set.cores[0].context.calls;
        for node in mem::take(&mut self.backlog) {
            let mode = node.charge.mode();
            if let Err(node) = self.producer.push(node) {
                self.backlog.push_back(node);
                continue;
            }
            match (mode, &calls.async_waker, &self.runner) {
                (ExecutionMode::Async, Some(waker), _) => waker.wake(),
                (ExecutionMode::Spawned, _, Some(runner)) => runner.start_dispatchers(),
                (ExecutionMode::Urgent, ..) => _ = self.core_set.urgent_workers.wake_one(),
                _ => {}
            }
        }
    }

    fn receive_call(&mut self, mut node: CallNode) {
        let key = Arc::as_ptr(&node.call.connection);
        if matches!(node.outcome, CallOutcome::NotStarted) && self.calls.contains_key(&key) {
            return self.backlog.push_back(node);
        }
        let Some((_, call)) = self.calls.remove(&key) else { return };
        if let CallOutcome::Failed(exception) = &node.outcome {
            // The conversion keeps only what the wire carries.
            return call.fail(ResponseError::from(exception).into());
        }
        let ha = self.core_set.settings.ha.as_ref();
        let state_id = create_response_header(&node.call, ha).state_id;
        call.complete(state_id, &mem::take(&mut node.response).into_bytes());
    }

    fn expire_calls(&mut self, now_ns: u64) {
        let expired =
            self.calls.extract_if(|_, (_, call)| call.deadline_ns <= now_ns || call.is_cancelled());
        for (_, (connection, call)) in expired {
            connection.mark_closed();
            call.time_out();
        }
        let deadlines = self.calls.values().map(|(_, call)| call.deadline_ns);
        self.next_deadline_ns = deadlines.min().unwrap_or(u64::MAX);
    }
}

impl Drop for InProcessLoop {
    fn drop(&mut self) {
        for (connection, _) in self.calls.values() {
            connection.mark_closed();
        }
    }
}
