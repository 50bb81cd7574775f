//! Drives flow control and timeouts with simulated peers, sockets and Handlers, on a fake clock.
//! `RINGCALL_SIMULATION_SEED=N` repeats one run exactly.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::budget::MemoryBudget;
use super::connection::{BufferStatus, CallCharge, ConnectionFlow};
use super::controller::{CALL_OVERHEAD_BYTES, FlowControl, MAX_RECEIVE_BYTES};
use super::size_class::{CLASS_LIMITS, SMALL_MESSAGE_BYTES};
use crate::server::limits::Limits;
use crate::server::policy::timeouts::{ConnectionStatus, TimeoutStatus, Timers};
use crate::server::types::{ExecutionMode, RouteId};

const MIB: usize = 1 << 20;
const BUDGET_BYTES: usize = 16 * MIB;
const MAX_FRAME_BYTES: usize = 24 * MIB;
const LENGTH_BYTES: usize = 4;
const SOCKET_BUFFER_BYTES: usize = 512 << 10;
const CORE_COUNT: usize = 2;
const PEERS_PER_CORE: usize = 60;
const HANDLERS_PER_CORE: usize = 2;
const STEP: Duration = Duration::from_millis(25);
const STEPS_PER_CHECK: usize = 10;
const MAX_STEPS: usize = 200_000;
/// Each route's execution mode and response size.
const ROUTES: [(ExecutionMode, usize); 6] = [
    (ExecutionMode::Queued, 100),
    (ExecutionMode::Queued, 300_000),
    (ExecutionMode::Queued, 2 * MIB),
    (ExecutionMode::Async, 100),
    (ExecutionMode::Deferred, 50_000),
    (ExecutionMode::Deferred, 2 * MIB),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Behavior {
    Prompt,
    /// Sends and reads this many bytes in each step, which is above the minimum rate.
    Slow(usize),
    /// Stops sending after this many bytes.
    Frozen(usize),
    /// Resets the connection at this step.
    Resetting(usize),
    NonReading,
}

struct SimulatedCall {
    id: usize,
    route: RouteId,
    frame_bytes: usize,
    charge: CallCharge,
    finish_step: usize,
}

struct SimulatedConnection {
    behavior: Behavior,
    /// The size and route of each frame that the server has not parsed.
    frames: VecDeque<(usize, RouteId)>,
    missing_response_count: usize,
    total_bytes: usize,
    arrived_bytes: usize,
    socket_bytes: usize,
    unread_bytes: usize,
    unsent_bytes: usize,
    delivered_bytes: usize,
    is_closed: bool,
    flow: ConnectionFlow,
    timers: Timers,
    overflow_queue: VecDeque<SimulatedCall>,
}

/// Follows the order of the real event loop.
struct SimulatedCore<'a> {
    budget: &'a MemoryBudget,
    limits: &'a Limits,
    control: FlowControl<'a, usize>,
    connections: Vec<SimulatedConnection>,
    queued: VecDeque<SimulatedCall>,
    running: Vec<SimulatedCall>,
}

/// A size up to `max_bytes` whose logarithm is uniform, or one of the two extremes.
fn pick_size(random: &mut Rng, max_bytes: usize) -> usize {
    match random.u8(..20) {
        0 => 0,
        1 => max_bytes,
        _ => (max_bytes as f64).powf(random.f64()) as usize,
    }
}

impl SimulatedConnection {
    fn generate(random: &mut Rng) -> Self {
        let (frame_count, max_bytes) = match random.u8(..8) {
            0 => (random.usize(100..400), 200),
            _ => (random.usize(1..6), MAX_FRAME_BYTES),
        };
        let frames: VecDeque<_> = (0..frame_count)
            .map(|_| (LENGTH_BYTES + pick_size(random, max_bytes), random.usize(..ROUTES.len())))
            .collect();
        let total_bytes: usize = frames.iter().map(|(bytes, _)| bytes).sum();
        let behavior = match random.u8(..8) {
            0 => Behavior::Slow(1024.max(total_bytes / 2000)),
            1 => Behavior::Frozen(random.usize(..total_bytes)),
            2 => Behavior::Resetting(random.usize(..400)),
            3 => Behavior::NonReading,
            _ => Behavior::Prompt,
        };
        Self {
            behavior,
            frames,
            missing_response_count: frame_count,
            total_bytes,
            arrived_bytes: 0,
            socket_bytes: 0,
            unread_bytes: 0,
            unsent_bytes: 0,
            delivered_bytes: 0,
            is_closed: false,
            flow: ConnectionFlow::default(),
            timers: Timers::default(),
            overflow_queue: VecDeque::new(),
        }
    }

    fn get_buffer_status(&self) -> BufferStatus {
        let frame_bytes = self.frames.front().filter(|_| self.unread_bytes >= LENGTH_BYTES);
        BufferStatus {
            unread_bytes: self.unread_bytes,
            awaited_bytes: frame_bytes.map_or(LENGTH_BYTES, |&(bytes, _)| bytes),
            input_memory_bytes: self.unread_bytes,
            output_memory_bytes: self.unsent_bytes,
        }
    }

    /// Moves bytes between the peer and the server's host.
    fn run_peer(&mut self) {
        let (send_limit, read_limit) = match self.behavior {
            Behavior::Slow(bytes) => (bytes, bytes),
            Behavior::Frozen(last_byte) => (last_byte - self.arrived_bytes, MIB),
            Behavior::NonReading => (usize::MAX, 0),
            Behavior::Prompt | Behavior::Resetting(_) => (usize::MAX, MIB),
        };
        let sent_bytes = send_limit
            .min(self.total_bytes - self.arrived_bytes)
            .min(SOCKET_BUFFER_BYTES - self.socket_bytes);
        self.arrived_bytes += sent_bytes;
        self.socket_bytes += sent_bytes;
        let read_bytes = read_limit.min(self.unsent_bytes);
        self.unsent_bytes -= read_bytes;
        self.delivered_bytes += read_bytes;
    }

    fn is_waiting_for_responses(&self) -> bool {
        self.behavior == Behavior::Prompt && self.missing_response_count + self.unsent_bytes > 0
    }
}

impl<'a> SimulatedCore<'a> {
    fn new(budget: &'a MemoryBudget, limits: &'a Limits, random: &mut Rng) -> Self {
        let mut control = FlowControl::new(budget, limits, ROUTES.len());
        // The bound is for methods whose earlier responses predict the later ones.
        for (route, (_, response_bytes)) in ROUTES.into_iter().enumerate() {
            control.record_response(&mut ConnectionFlow::default(), route, response_bytes);
        }
        let connections =
            (0..PEERS_PER_CORE).map(|_| SimulatedConnection::generate(random)).collect();
        Self { budget, limits, control, connections, queued: VecDeque::new(), running: Vec::new() }
    }

    fn run_step(&mut self, step: usize, random: &mut Rng) {
        for (resource, waiter_count) in self.control.begin_resuming() {
            for _ in 0..waiter_count {
                let Some(id) = self.control.pop_waiter(resource) else { break };
                if !self.connections[id].is_closed {
                    self.control.dequeue(resource, &mut self.connections[id].flow);
                    self.resume_connection(id);
                }
            }
        }
        for id in 0..PEERS_PER_CORE {
            let connection = &mut self.connections[id];
            if connection.is_closed {
                continue;
            }
            let unsent_bytes = connection.unsent_bytes;
            connection.run_peer();
            if connection.behavior == Behavior::Resetting(step) {
                self.close_connection(id);
                continue;
            }
            if connection.unsent_bytes < unsent_bytes {
                self.update_connection(id);
            }
            while self.receive_bytes(id) {}
            if step.is_multiple_of(STEPS_PER_CHECK) {
                self.check_timeouts(id);
            }
        }
        self.start_calls(step, random);
        self.finish_calls(step);
    }

    fn charge_buffers(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        let buffers = connection.get_buffer_status();
        self.control.update_buffers(&mut connection.flow, &buffers);
    }

    fn update_connection(&mut self, id: usize) {
        self.charge_buffers(id);
        if self.connections[id].flow.may_retry() {
            self.resume_connection(id);
        }
    }

    fn resume_connection(&mut self, id: usize) {
        self.connections[id].flow.resume();
        while let Some(call) = self.connections[id].overflow_queue.pop_front() {
            if !self.queue_call(call) {
                return self.connections[id].overflow_queue.rotate_right(1);
            }
        }
        self.read_frames(id);
        self.receive_bytes(id);
    }

    /// Returns whether it received any.
    fn receive_bytes(&mut self, id: usize) -> bool {
        let connection = &mut self.connections[id];
        if connection.flow.is_paused() || connection.socket_bytes == 0 {
            return false;
        }
        let buffers = connection.get_buffer_status();
        let Some(max_bytes) = self.control.grant_receive(id, &mut connection.flow, &buffers) else {
            return false;
        };
        let bytes = max_bytes.min(connection.socket_bytes);
        connection.socket_bytes -= bytes;
        connection.unread_bytes += bytes;
        self.read_frames(id);
        true
    }

    fn read_frames(&mut self, id: usize) {
        loop {
            let connection = &mut self.connections[id];
            let Some(&(frame_bytes, route)) = connection.frames.front() else { break };
            let is_complete = frame_bytes <= connection.unread_bytes;
            let get_frame_bytes = || if is_complete { frame_bytes } else { usize::MAX };
            let flow = &mut connection.flow;
            if connection.unread_bytes == 0
                || !connection.overflow_queue.is_empty()
                || !self.control.admit_frame(
                    id,
                    flow,
                    connection.unsent_bytes,
                    || 0,
                    get_frame_bytes,
                )
                || !is_complete
            {
                break;
            }
            connection.frames.pop_front();
            connection.unread_bytes -= frame_bytes;
            let charge = self.control.begin_call(flow, route, ROUTES[route].0, frame_bytes);
            flow.record_consumed_frames();
            self.queue_call(SimulatedCall { id, route, frame_bytes, charge, finish_step: 0 });
        }
        self.charge_buffers(id);
    }

    /// Returns whether the call entered the queue. If not, it waits on its connection.
    fn queue_call(&mut self, mut call: SimulatedCall) -> bool {
        let SimulatedConnection { flow, unsent_bytes, .. } = &mut self.connections[call.id];
        let is_admitted =
            self.control.admit_call(call.id, flow, call.route, &mut call.charge, *unsent_bytes);
        if is_admitted {
            self.queued.push_back(call)
        } else {
            self.hold_call(call)
        }
        is_admitted
    }

    fn hold_call(&mut self, mut call: SimulatedCall) {
        let connection = &mut self.connections[call.id];
        self.control.requeue_call(&mut connection.flow, call.route, &mut call.charge);
        connection.overflow_queue.push_back(call);
    }

    fn start_calls(&mut self, step: usize, random: &mut Rng) {
        for _ in 0..self.queued.len() {
            let is_on_handler = |call: &&SimulatedCall| !call.charge.mode().releases_thread();
            if self.running.iter().filter(is_on_handler).count() == HANDLERS_PER_CORE {
                break;
            }
            let Some(mut call) = self.queued.pop_front() else { break };
            let id = call.id;
            let connection = &self.connections[id];
            if connection.is_closed {
                self.control.end_call(None, &mut call.charge);
            } else if connection.unsent_bytes <= self.limits.connection_unsent_bytes
                && self.budget.allows_start(call.charge.expects_large_response())
            {
                let max_steps = if call.charge.mode().releases_thread() { 20 } else { 1 };
                call.finish_step = step + random.usize(..=max_steps);
                self.running.push(call);
            } else {
                self.hold_call(call);
                self.update_connection(id);
            }
        }
    }

    fn finish_calls(&mut self, step: usize) {
        let finished: Vec<_> =
            self.running.extract_if(.., |call| call.finish_step <= step).collect();
        for mut call in finished {
            let connection = &mut self.connections[call.id];
            if connection.is_closed {
                self.control.end_call(None, &mut call.charge);
                continue;
            }
            let (_, response_bytes) = ROUTES[call.route];
            self.control.end_call(Some(&mut connection.flow), &mut call.charge);
            self.control.record_response(&mut connection.flow, call.route, response_bytes);
            connection.unsent_bytes += response_bytes;
            connection.missing_response_count -= 1;
            self.update_connection(call.id);
        }
    }

    fn check_timeouts(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        let missing_bytes =
            connection.get_buffer_status().awaited_bytes.saturating_sub(connection.unread_bytes);
        let status = ConnectionStatus {
            has_partial_frame: connection.unread_bytes > 0,
            is_blocked_by_server: connection.flow.is_paused()
                && connection.socket_bytes >= missing_bytes.min(SOCKET_BUFFER_BYTES),
            frame_count: connection.flow.frame_count(),
            arrived_bytes: connection.arrived_bytes as u64,
            delivered_bytes: connection.delivered_bytes as u64,
            unsent_bytes: connection.unsent_bytes,
            delays_other_calls: self.budget.is_short_of_response_memory()
                && connection.unsent_bytes > SMALL_MESSAGE_BYTES,
            ..ConnectionStatus::default()
        };
        let elapsed = STEP * STEPS_PER_CHECK as u32;
        let result = connection.timers.check_timeouts(&status, elapsed, self.limits);
        if result != TimeoutStatus::Pending {
            assert_ne!(
                connection.behavior,
                Behavior::Prompt,
                "a prompt peer was closed: {result:?}"
            );
            self.close_connection(id);
        }
    }

    fn close_connection(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        for mut call in connection.overflow_queue.drain(..) {
            self.control.end_call(None, &mut call.charge);
        }
        self.control.close_connection(&mut connection.flow);
        connection.is_closed = true;
        connection.unread_bytes = 0;
        connection.unsent_bytes = 0;
    }

    /// The bytes of requests and of responses, counted without the code under test.
    fn measure_memory(&self) -> (usize, usize) {
        let overflow = self.connections.iter().flat_map(|connection| &connection.overflow_queue);
        let calls = self.queued.iter().chain(&self.running).chain(overflow);
        let call_bytes: usize = calls.map(|call| call.frame_bytes + CALL_OVERHEAD_BYTES).sum();
        (
            call_bytes + self.connections.iter().map(|each| each.unread_bytes).sum::<usize>(),
            self.connections.iter().map(|each| each.unsent_bytes).sum(),
        )
    }
}

/// Returns the number of steps, and the peak bytes of requests and of responses.
fn simulate(seed: u64) -> (usize, usize, usize) {
    println!("RINGCALL_SIMULATION_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let limits = Limits { memory_bytes: BUDGET_BYTES, ..Limits::default() };
    let budget = MemoryBudget::new(BUDGET_BYTES);
    let mut cores = [(); CORE_COUNT].map(|()| SimulatedCore::new(&budget, &limits, &mut random));

    let uncharged_bytes =
        CORE_COUNT * (PEERS_PER_CORE * 2 * SMALL_MESSAGE_BYTES + 4 * MAX_RECEIVE_BYTES);
    let overcommit_bytes = CLASS_LIMITS.iter().sum::<usize>() + MAX_FRAME_BYTES;
    let request_bound = BUDGET_BYTES + overcommit_bytes + uncharged_bytes;
    let response_bound = BUDGET_BYTES + uncharged_bytes;
    let demand_bytes: usize =
        cores.iter().flat_map(|core| &core.connections).map(|each| each.total_bytes).sum();
    assert!(demand_bytes > 10 * BUDGET_BYTES);

    let mut peak_request_bytes = 0;
    let mut peak_response_bytes = 0;
    for step in 0..MAX_STEPS {
        for core in &mut cores {
            core.run_step(step, &mut random);
        }
        let memory = cores.each_ref().map(SimulatedCore::measure_memory);
        peak_request_bytes = peak_request_bytes.max(memory.iter().map(|bytes| bytes.0).sum());
        peak_response_bytes = peak_response_bytes.max(memory.iter().map(|bytes| bytes.1).sum());
        assert!(peak_request_bytes <= request_bound, "{peak_request_bytes} bytes of requests");
        assert!(peak_response_bytes <= response_bound, "{peak_response_bytes} bytes of responses");
        let mut connections = cores.iter().flat_map(|core| &core.connections);
        if connections.any(SimulatedConnection::is_waiting_for_responses) {
            continue;
        }
        for core in &mut cores {
            for id in 0..PEERS_PER_CORE {
                core.close_connection(id);
            }
            core.finish_calls(usize::MAX);
            core.start_calls(step, &mut random);
            core.charge_buffers(0);
            assert_eq!(core.control.used_bytes(), 0, "a charge has leaked");
        }
        assert_eq!(budget.get_usage(), (0, 0));
        return (step, peak_request_bytes, peak_response_bytes);
    }
    panic!("a prompt peer's calls did not complete");
}

#[test]
fn overload_stays_within_the_bound_and_serves_every_prompt_peer() {
    let seeds = match std::env::var("RINGCALL_SIMULATION_SEED") {
        Ok(seed) => vec![seed.parse().unwrap()],
        Err(_) => (0..6).collect(),
    };
    for seed in seeds {
        let (step_count, peak_request_bytes, peak_response_bytes) = simulate(seed);
        println!(
            "{step_count} steps, peaks of {peak_request_bytes} and {peak_response_bytes} bytes"
        );
        assert!(peak_request_bytes.min(peak_response_bytes) > BUDGET_BYTES / 2, "no overload");
    }
}

#[test]
fn same_seed_gives_the_same_run() {
    assert_eq!(simulate(100), simulate(100));
}
