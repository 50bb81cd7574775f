//! The iterations of an event loop. Each sends the previous one's responses, gives the Listener and
//! the Reader what has arrived, wakes the threads for the queued calls, and runs the Responder.

mod closing;
mod forwarding;
mod maintenance;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem, thread};

use ringcall_io::IoMode;
use ringcall_io::reactor::{Event, Reactor, StreamId};
use ringcall_io::sync::{CoreQueues, WakeProtocol};
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::server_connection::FinalResponse;
use ringcall_proto::time::duration_to_ns;
use socket2::Socket;

use super::connection::{Connection, get_buffer_status, needs_timers};
use super::forwarder::Forwarder;
use super::idle_eviction::IdleEviction;
use super::listener::Listener;
use super::maintenance_schedule::MaintenanceSchedule;
use super::reader::Reader;
use super::responder::Responder;
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::handler::spawned::SpawnedCallRunner;
use crate::server::handler::wake_policy::{SpinPolicy, YieldBackoff};
use crate::server::metrics::{CloseReason, ThrottledLog};
use crate::server::policy::flow_control::{Resource, SMALL_MESSAGE_BYTES};
use crate::server::policy::timeouts::{Timers, get_check_interval};
use crate::server::queue::call_queue::CallProducer;
use crate::server::types::Stage;

/// How often the loop checks for memory or a queue slot, which other threads free without a wake.
const WAITER_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct EventLoop<'a> {
    core_set: &'a CoreSet,
    core: &'a Core,
    reactor: Reactor<Connection>,
    /// Present on the first core.
    listener: Option<Listener>,
    reader: Reader<'a>,
    responder: Responder<'a>,
    /// Present in a gateway.
    forwarder: Option<Box<Forwarder<'a>>>,
    wakes: WakeProtocol<'a, Core>,
    spawned_runner: Option<Arc<SpawnedCallRunner>>,
    spin_policy: SpinPolicy,
    yield_backoff: YieldBackoff,
    /// The connections of the last two receives.
    recent_streams: [Option<StreamId>; 2],
    /// Whether the loop has yielded to a Handler since it was last idle.
    has_yielded_to_handler: bool,
    schedule: MaintenanceSchedule,
    /// The connections to which a timeout may apply.
    timers: Vec<(StreamId, Timers)>,
    idle_eviction: IdleEviction<StreamId>,
    /// The most memory in use since the last trim, and whether the interval before was a burst.
    peak_bytes: usize,
    was_burst: bool,
    close_logs: [ThrottledLog; CloseReason::ALL.len()],
    accept_log: ThrottledLog,
    stage: Stage,
    now_ns: u64,
}

impl<'a> EventLoop<'a> {
    /// The loop that is given `listener` is the Listener.
    pub(crate) fn new(
        core_set: &'a CoreSet,
        core_index: usize,
        mode: IoMode,
        listener: Option<Socket>,
        producer: CallProducer,
        spawned_runner: Option<Arc<SpawnedCallRunner>>,
    ) -> io::Result<Self> {
        let core = &core_set.cores[core_index];
        let settings = &core_set.settings;
        let mut reactor = Reactor::new(mode, core.context.responses.loop_waker.clone())?;
        // Buffers are pooled only while requests leave most of their budget unused.
        reactor.limit_pooled_bytes(settings.limits.memory_bytes / 2 / core_set.cores.len());
        let listener = listener.map(|socket| reactor.listen(socket)).transpose()?;
        Ok(Self {
            core_set,
            core,
            reader: Reader::new(core_set, core, producer, reactor.notifier().clone()),
            reactor,
            listener: listener.map(|()| Listener::default()),
            responder: Responder::new(core),
            forwarder: core_set.gateway.as_deref().map(|gateway| {
                Forwarder::new(gateway, core_index, settings.limits.request_bytes).into()
            }),
            wakes: WakeProtocol::new(&core_set.cores, core_index),
            spawned_runner,
            spin_policy: SpinPolicy::new(settings.max_spin),
            yield_backoff: YieldBackoff::default(),
            recent_streams: [None; 2],
            has_yielded_to_handler: false,
            schedule: MaintenanceSchedule::new(get_check_interval(&settings.limits)),
            timers: Vec::new(),
            idle_eviction: IdleEviction::new(duration_to_ns(settings.limits.idle_eviction_timeout)),
            peak_bytes: 0,
            was_burst: false,
            close_logs: Default::default(),
            accept_log: ThrottledLog::default(),
            stage: Stage::Serving,
            now_ns: now_ns(),
        })
    }

    pub(crate) fn io_mode(&self) -> IoMode {
        self.reactor.mode()
    }

    /// Returns once drained or stopped, with the number of calls and responses left unfinished.
    pub(crate) fn run(mut self) -> io::Result<usize> {
        let mut timeout = None;
        loop {
            self.poll(timeout)?;
            let mut has_worked = self.reactor.has_events();
            self.run_maintenance_if_due()?;
            self.resume_waiters();
            self.process_events();
            self.add_new_connections();
            self.wake_workers();
            has_worked |= self.process_responses();
            self.forward_calls();
            if let Some(unfinished_count) = self.follow_lifecycle()? {
                return Ok(unfinished_count);
            }
            timeout = self.get_next_timeout(has_worked);
        }
    }

    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let lifecycle = &self.core_set.lifecycle;
        let drain_deadline_ns = lifecycle.drain_deadline_ns();
        let timeout = match drain_deadline_ns {
            u64::MAX => timeout,
            _ => {
                let remaining = Duration::from_nanos(drain_deadline_ns.saturating_sub(self.now_ns));
                Some(timeout.map_or(remaining, |timeout| timeout.min(remaining)))
            }
        };
        self.reactor.poll(timeout, || {
            self.wakes.has_work_for_loop()
                || !self.core.new_connections.is_empty()
                || self.core.is_eviction_requested.load(Relaxed)
                || (self.listener.is_some() && self.core_set.has_evicted.load(Relaxed))
                || self.forwarder.as_ref().is_some_and(|forwarder| forwarder.is_notified())
                || lifecycle.stage() != self.stage
                || lifecycle.drain_deadline_ns() != drain_deadline_ns
        })?;
        self.now_ns = now_ns();
        self.reader.now_ns = self.now_ns;
        self.core.context.metrics.sent_bytes.add(self.reactor.take_sent_bytes());
        self.responder.flow_control.set_buffer_memory(self.reactor.block_bytes());
        Ok(())
    }

    fn get_next_timeout(&mut self, has_worked: bool) -> Option<Duration> {
        if has_worked {
            let is_single_connection = self.recent_streams[0] == self.recent_streams[1];
            self.spin_policy.record_work(self.reader.now_ns, is_single_connection);
            self.schedule.schedule_with_trim(self.now_ns);
        }
        let is_idle = self.responder.call_count == 0 && !self.reactor.is_busy();
        let has_yielded = is_idle && mem::take(&mut self.has_yielded_to_handler);
        let forwarder_due_ns =
            self.forwarder.as_ref().map_or(u64::MAX, |f| f.get_due_ns(self.now_ns));
        if self.reader.has_queued || !self.reader.arrived_calls.is_empty() {
            Some(Duration::ZERO)
        } else if is_idle && self.spin_policy.should_spin(self.now_ns) {
            if has_yielded {
                // The Handler gets the CPU only at the next yield, so that call needs no wake.
                self.core.workers().wake_one();
            }
            Some(Duration::ZERO)
        } else if self.responder.flow_control.has_waiters() {
            Some(WAITER_POLL_INTERVAL)
        } else {
            let due_ns = self.schedule.due_ns().min(forwarder_due_ns);
            (due_ns != u64::MAX).then(|| Duration::from_nanos(due_ns.saturating_sub(self.now_ns)))
        }
    }

    fn process_events(&mut self) {
        loop {
            if self.responder.flow_control.is_constrained() && !self.reactor.is_metered() {
                self.begin_metering();
            }
            let Some(event) = self.reactor.next_event() else { return };
            let Some(event) = self.take_upstream_event(event) else { continue };
            match event {
                Event::Readable(id) => {
                    self.recent_streams = [Some(id), self.recent_streams[0]];
                    self.read_frames(id);
                    self.update_connection(id);
                }
                Event::ReceiveReady(id) => {
                    self.receive_metered(id);
                    self.update_connection(id);
                }
                Event::PartialFrame(id) | Event::Sent(id) => self.update_connection(id),
                Event::Eof(id) => {
                    if let Some(stream) = self.reactor.get(id) {
                        stream.state.has_peer_finished = true;
                    }
                    self.update_connection(id);
                }
                Event::LayerViolation(id, reason) => {
                    if let Some(stream) = self.reactor.get(id) {
                        let response = FinalResponse::for_layer_violation(&reason);
                        stream.state.begin_closing(CloseReason::Refused, response.into());
                    }
                    self.update_connection(id);
                }
                Event::Closed(id, _) => self.remove_connection(id),
                Event::Accepted(socket) => self.accept_connection(socket),
                Event::AcceptFailed(error) => self.suspend_accepting(&error),
                Event::Connected(_) => {}
            }
        }
    }

    /// From here on every receive needs a grant. The reactor also frees the unused pages of its
    /// buffers, so the connections that hold some are charged again.
    #[cold]
    fn begin_metering(&mut self) {
        tracing::debug!("requests exceed a quarter of the memory budget; receives are metered");
        self.reactor.set_metered(true);
        for &(id, _) in &self.timers {
            if let Some(stream) = self.reactor.get(id) {
                self.responder.charge_buffers(stream);
            }
        }
        self.responder.flow_control.set_buffer_memory(self.reactor.block_bytes());
    }

    fn add_new_connections(&mut self) {
        for socket in self.core.new_connections.take_all() {
            match self.add_connection(socket.into_inner()) {
                Ok(id) => self.update_connection(id),
                Err(error) => {
                    tracing::debug!("a new connection failed: {error}");
                    self.core_set.connection_count.fetch_sub(1, Relaxed);
                }
            }
        }
    }

    fn add_connection(&mut self, socket: Socket) -> io::Result<StreamId> {
        let mut peer = socket.peer_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
        peer.set_ip(peer.ip().to_canonical());
        tracing::debug!(%peer, "accepted a connection");
        self.reactor.add(socket, Connection::new(peer, self.now_ns))
    }

    fn read_frames(&mut self, id: StreamId) {
        self.reactor.read(id, |stream, input| {
            self.reader.read_frames(id, stream, input, &mut self.responder)
        });
    }

    /// Receives as much as flow control grants to a connection that it has not paused.
    fn receive_metered(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.get(id).filter(|stream| !stream.state.flow.is_paused())
        else {
            return;
        };
        let buffers = get_buffer_status(stream);
        let flow_control = &mut self.responder.flow_control;
        if let Some(max_bytes) = flow_control.grant_receive(id, &mut stream.state.flow, &buffers) {
            self.reactor.receive(id, max_bytes);
        }
    }

    /// Wakes one thread for each queue that this iteration has added to.
    fn wake_workers(&mut self) {
        let calls = &self.core.context.calls;
        let has_queued = mem::take(&mut self.reader.has_queued);
        let may_yield = self.core_set.settings.shares_cpu_with_handlers
            && self.yield_backoff.may_yield(self.now_ns);
        let mut has_woken = false;
        if has_queued {
            if let Some(waker) =
                calls.async_waker.as_ref().filter(|_| !calls.asynchronous.is_empty())
            {
                waker.wake();
                has_woken = true;
            }
            if let Some(runner) = &self.spawned_runner {
                has_woken |= !calls.spawned.is_empty();
                runner.start_dispatchers();
            }
            if !calls.urgent.is_empty() {
                self.core_set.urgent_workers.wake_one();
            }
        }
        let is_slow = calls.handler.is_slow.get();
        if self.core.has_calls() {
            let workers = self.core.workers();
            has_woken = has_queued && !is_slow && (workers.can_wake() || workers.is_waking());
            self.has_yielded_to_handler = has_woken && may_yield;
        }
        self.wakes.wake_workers(has_queued, is_slow);
        if has_woken && may_yield {
            thread::yield_now();
            let start_ns = mem::replace(&mut self.now_ns, now_ns());
            self.yield_backoff.record_yield(start_ns, self.now_ns);
        }
    }

    /// Returns whether the response queue had any call.
    fn process_responses(&mut self) -> bool {
        let mut calls = self.core.context.responses.take_all().peekable();
        let has_calls = calls.peek().is_some();
        while let Some(id) = calls.peek().map(|call| call.stream_id) {
            let mut stream = self.reactor.get(id);
            while let Some(call) = calls.next_if(|call| call.stream_id == id) {
                self.responder.receive_call(stream.as_deref_mut(), call);
            }
            self.update_connection(id);
        }
        has_calls
    }

    /// Serves the connections that wait for a shared resource, before any new input.
    fn resume_waiters(&mut self) {
        if !self.responder.flow_control.has_waiters() {
            return;
        }
        for (resource, waiter_count) in self.responder.flow_control.begin_resuming() {
            for _ in 0..waiter_count {
                let Some(id) = self.responder.flow_control.pop_waiter(resource) else { break };
                let next_call = self.reactor.peek(id).and_then(|s| s.state.overflow_queue.front());
                if resource == Resource::CallQueue
                    && next_call.is_some_and(|call| self.reader.producer.is_full_for(call))
                {
                    self.responder.flow_control.push_waiter(resource, id);
                    continue;
                }
                let Some(stream) = self.reactor.get(id) else { continue };
                self.responder.flow_control.dequeue(resource, &mut stream.state.flow);
                self.resume_connection(id);
                self.apply_flow_state(id);
            }
        }
    }

    /// Call this after every event of a connection. It resumes the connection if the event may have
    /// lifted a limit.
    fn update_connection(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.get(id) else { return };
        stream.state.last_active_ns = self.now_ns;
        if stream.state.flow.may_retry() {
            self.responder.charge_buffers(stream);
            self.resume_connection(id);
        }
        self.apply_flow_state(id);
    }

    /// Queues a paused connection's overflow calls, parses its buffered frames, and receives more of
    /// a partial one. Any of these steps can pause it again.
    fn resume_connection(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.get(id) else { return };
        stream.state.flow.resume();
        self.reader.queue_overflow_calls(id, stream, &mut self.responder);
        if !stream.state.flow.is_paused() {
            self.read_frames(id);
        }
        let has_partial_frame = self
            .reactor
            .peek(id)
            .is_some_and(|stream| (1..stream.awaited_bytes()).contains(&stream.unread_bytes()));
        if has_partial_frame && self.reactor.is_metered() {
            self.receive_metered(id);
        }
    }

    /// Charges a connection's buffers, tells the reactor whether to receive on it, starts its timers,
    /// and finishes it if it is closing and has no call in flight.
    fn apply_flow_state(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.get(id) else { return };
        self.responder.charge_buffers(stream);
        self.peak_bytes = self.peak_bytes.max(self.responder.flow_control.used_bytes());
        let connection = &stream.state;
        // A drain does not wait for a client whose handshake has not ended.
        let awaits_task = connection.handshake_task.is_some() && !self.reader.validator.is_draining;
        stream.paused = connection.flow.is_paused() || awaits_task;
        stream.report_sends =
            stream.paused || stream.send_buffer.memory_bytes() > SMALL_MESSAGE_BYTES;
        let is_closing = connection.has_peer_finished
            || !connection.is_serving()
            || self.reader.validator.is_draining;
        let is_finished = is_closing && connection.flow.call_count() == 0 && !stream.paused;
        let is_relaying = connection.protocol.is_relaying();
        if (is_finished || needs_timers(stream))
            && !mem::replace(&mut stream.state.has_timers, true)
        {
            self.timers.push((id, Timers::default()));
            self.schedule.schedule(self.now_ns);
        }
        if is_relaying {
            self.limit_relayed_responses(id);
        }
        if is_finished {
            self.finish_connection(id);
        }
    }
}
