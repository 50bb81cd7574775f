//! A load thread's event loop: it sends the calls that are due, polls, and records the responses.

use std::time::Duration;
use std::{io, mem, thread};

use ringcall::IoMode;
use ringcall_io::client_stream::{self, ConnectionEvent};
use ringcall_io::reactor::StreamId;
use ringcall_io::sys::clock::now_ns;

use super::calls::dispatcher::Dispatcher;
use super::calls::pool::LoadStream;
use super::calls::tracker::CallTracker;
use super::progress::ProgressCounters;
use super::run_context::RunContext;
use super::source::{CallSource, Pacing};
use super::window::{NEVER, Nanos, Window};

const MICROSECOND: Nanos = 1_000;
const MILLISECOND: Nanos = 1_000_000;
/// The interval between checks of timeouts, missing connections and signals.
const MAINTENANCE_INTERVAL: Nanos = 10 * MILLISECOND;
/// How long calls in flight may still take after a signal.
const GRACE_PERIOD: Nanos = 1_000 * MILLISECOND;
/// On a core of its own, the loop polls this long before a call is due and after one is sent.
const POLL_SPAN: Nanos = MILLISECOND;
/// On a shared core it wakes this early, which covers a timer's usual delay.
const WAKE_EARLY: Nanos = 100 * MICROSECOND;
/// While the source waits for input, the loop sleeps this long, so that its reader can use the core.
const INPUT_POLL_INTERVAL: Nanos = 200 * MICROSECOND;
/// A backlog is sent in batches of this size, so that responses do not wait for all of it.
const MAX_CALLS_PER_ITERATION: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum WaitMode {
    /// Polls whenever a call or a response is imminent.
    Poll,
    /// Polls only just before a call is due, and only while the server is idle.
    ShareCore,
    Sleep,
}

/// Its times count from an epoch that all threads share. The current time is `tracker.now`.
pub struct Worker<'a, S> {
    pub dispatcher: Dispatcher<'a, S>,
    context: &'a RunContext<'a>,
    counters: &'a ProgressCounters,
    wait_mode: WaitMode,
    pub idle_time: Nanos,
    /// The time up to which the diagnostics include the missing connections.
    missing_counted_until: Nanos,
    /// When the next call is due. It is `NEVER` while `is_blocked`.
    next_due: Nanos,
    /// Whether the next call stays in the source, because too many calls are waiting.
    is_blocked: bool,
    /// Whether the latest such wait was for a free slot, and not for a connection to open.
    was_full: bool,
    /// When the latest such wait ended. The server, not loadgen, caused any delay before then.
    unblock_time: Nanos,
    next_maintenance: Nanos,
    next_expiry: Nanos,
}

impl<'a, S: CallSource> Worker<'a, S> {
    pub fn new(
        mut dispatcher: Dispatcher<'a, S>,
        wait_mode: WaitMode,
        context: &'a RunContext<'a>,
        counters: &'a ProgressCounters,
    ) -> Self {
        dispatcher.epoch_ns = context.get_start().0;
        dispatcher.tracker.now = now_ns() - dispatcher.epoch_ns;
        Self {
            dispatcher,
            context,
            counters,
            wait_mode,
            idle_time: 0,
            missing_counted_until: 0,
            next_due: NEVER,
            is_blocked: false,
            was_full: false,
            unblock_time: 0,
            next_maintenance: 0,
            next_expiry: 0,
        }
    }

    /// After an error too, the recorder's window ends no later than the loop.
    pub fn run(&mut self) -> io::Result<()> {
        let result = self.run_loop();
        let tracker = &mut self.dispatcher.tracker;
        tracker.recorder.window.end = tracker.recorder.window.end.min(tracker.now);
        self.record_missing_connections();
        result
    }

    fn run_loop(&mut self) -> io::Result<()> {
        let mut last_poll = 0;
        loop {
            if self.dispatcher.tracker.now >= self.next_maintenance {
                self.run_maintenance();
            }
            self.send_due_calls();
            if self.is_finished() {
                return Ok(());
            }
            let has_sends = self.dispatcher.tracker.last_send > last_poll;
            last_poll = self.dispatcher.tracker.now;
            self.dispatcher.pool.reactor.poll(Some(self.get_poll_timeout()), || false)?;
            self.read_clock();
            if !has_sends {
                self.idle_time += self.dispatcher.tracker.now - last_poll;
            }
            while let Some(event) = self.dispatcher.pool.reactor.next_event() {
                if let Some((id, event)) = self.dispatcher.handle_event(event) {
                    self.update_connection(id, event);
                }
                self.read_clock();
            }
        }
    }

    #[inline]
    fn read_clock(&mut self) {
        let tracker = &mut self.dispatcher.tracker;
        tracker.now = now_ns() - self.dispatcher.epoch_ns;
        tracker.recorder.close_elapsed_intervals(tracker.now);
    }

    fn is_finished(&self) -> bool {
        let tracker = &self.dispatcher.tracker;
        let end = tracker.recorder.window.end;
        (tracker.now >= end || end == NEVER)
            && tracker.source.is_exhausted()
            && !tracker.has_pending_calls()
    }

    fn is_filling_slots(&self) -> bool {
        let tracker = &self.dispatcher.tracker;
        tracker.source.get_pacing() == Pacing::ClosedLoop
            && tracker.now < tracker.recorder.window.end
    }

    fn send_due_calls(&mut self) {
        let dispatcher = &mut self.dispatcher;
        let now = dispatcher.tracker.now;
        let is_scheduled = dispatcher.tracker.source.get_pacing() == Pacing::Scheduled;
        if mem::take(&mut self.is_blocked) {
            self.unblock_time = now;
        }
        for _ in 0..MAX_CALLS_PER_ITERATION {
            let due = dispatcher.tracker.source.poll_due(now);
            self.next_due = due;
            if due > now {
                break;
            }
            if dispatcher.count_waiting() >= self.context.plan.max_waiting_count {
                self.is_blocked = true;
                self.was_full = dispatcher.pool.count_open(dispatcher.tracker.routing.active) > 0;
                self.next_due = NEVER;
                break;
            }
            let Some(call) = dispatcher.tracker.source.take_due_call(due) else { continue };
            dispatcher.tracker.begin_call(call.user);
            let is_sendable = now - due <= self.context.get_max_send_delay();
            let is_queued = dispatcher.dispatch(call);
            if is_scheduled && is_sendable && call.is_measured {
                let lateness = now - due.max(self.unblock_time);
                dispatcher.tracker.recorder.record_lateness(&call, lateness);
                dispatcher.diagnostics.delayed_call_count +=
                    u64::from(is_queued || (due < self.unblock_time && self.was_full));
            }
        }
        dispatcher.dispatch_ready_calls();
    }

    fn get_poll_timeout(&self) -> Duration {
        let CallTracker { in_flight_count, last_send, now, ref source, .. } =
            self.dispatcher.tracker;
        if source.is_waiting_for_input() {
            return Duration::from_nanos(INPUT_POLL_INTERVAL);
        }
        let due = self.next_due;
        let mut margin = match self.wait_mode {
            WaitMode::Poll if in_flight_count > 0 && now - last_send < POLL_SPAN => {
                return Duration::ZERO;
            }
            WaitMode::Poll => POLL_SPAN,
            WaitMode::ShareCore if in_flight_count == 0 => {
                WAKE_EARLY.min(due.saturating_sub(last_send) / 4)
            }
            WaitMode::ShareCore | WaitMode::Sleep => 0,
        };
        // epoll rounds a timeout up to a millisecond, so the loop polls for the last one, and yields
        // the core between polls.
        let is_epoll = self.dispatcher.pool.reactor.mode() == IoMode::Epoll;
        if is_epoll && self.wait_mode == WaitMode::ShareCore {
            margin += MILLISECOND;
            if due <= now + margin && last_send < now {
                thread::yield_now();
            }
        }
        let wake_time = due.saturating_sub(margin).min(self.next_maintenance);
        Duration::from_nanos(wake_time.saturating_sub(now))
    }

    #[inline]
    fn update_connection(&mut self, id: StreamId, event: ConnectionEvent) {
        if !matches!(event, ConnectionEvent::Progressed) {
            self.record_missing_connections();
        }
        self.dispatcher.update_connection(id, event);
        if self.is_filling_slots() {
            self.dispatcher.fill_slots(id);
        }
    }

    /// Call this before the number of open connections changes.
    #[cold]
    fn record_missing_connections(&mut self) {
        let now = self.dispatcher.tracker.now;
        let window = self.dispatcher.tracker.recorder.window;
        let since = mem::replace(&mut self.missing_counted_until, now);
        let span = Window { start: since.max(window.start), end: now.min(window.end) };
        self.dispatcher.diagnostics.missing_seconds +=
            self.dispatcher.count_missing_connections() as f64 * span.seconds();
    }

    #[cold]
    fn run_maintenance(&mut self) {
        let now = self.dispatcher.tracker.now;
        self.next_maintenance = now + MAINTENANCE_INTERVAL;
        self.counters.set(self.dispatcher.tracker.recorder.sum_counts());
        self.record_missing_connections();
        if self.dispatcher.abort_time == NEVER && self.context.should_stop() {
            self.end_measurement();
        }
        if now >= self.next_expiry.min(self.dispatcher.abort_time) {
            self.expire_calls();
        }
        self.dispatcher.run_maintenance();
        if self.is_filling_slots() {
            self.dispatcher.fill_all_slots();
        }
    }

    fn end_measurement(&mut self) {
        let tracker = &mut self.dispatcher.tracker;
        let window = &mut tracker.recorder.window;
        window.end = window.end.min(tracker.now);
        tracker.source.truncate(window.end);
        self.dispatcher.abort_time = tracker.now + GRACE_PERIOD;
    }

    fn expire_calls(&mut self) {
        let now_ns = self.dispatcher.get_monotonic_ns();
        let is_aborting = self.dispatcher.tracker.now >= self.dispatcher.abort_time;
        // A write-blocked connection is checked until its send buffer is empty.
        let get_expiry_ns = |stream: &LoadStream| match stream.state.data.is_write_blocked {
            true => now_ns,
            false => stream.state.connection.poll_timeout(),
        };
        // A call that is sent from now on may already have used part of its timeout.
        let mut next_expiry_ns = now_ns + self.context.timeout - self.context.get_max_send_delay();
        let mut expired = Vec::new();
        for (id, stream) in self.dispatcher.pool.reactor.streams() {
            match get_expiry_ns(stream) {
                _ if stream.state.connection.is_opening() => {}
                time_ns if time_ns <= now_ns || is_aborting => expired.push(id),
                time_ns => next_expiry_ns = next_expiry_ns.min(time_ns),
            }
        }
        for id in expired {
            let Dispatcher { pool, tracker, .. } = &mut self.dispatcher;
            let Some(stream) = pool.reactor.get(id) else { continue };
            if let Err(error) = client_stream::handle_timeout(stream, tracker, now_ns) {
                self.dispatcher.update_connection(id, ConnectionEvent::Failed(error));
                continue;
            }
            stream.state.data.is_write_blocked =
                stream.state.connection.abandoned_count() > 0 && !stream.send_buffer.is_empty();
            next_expiry_ns = next_expiry_ns.min(get_expiry_ns(stream));
            if is_aborting {
                for call in stream.state.connection.abandon_calls() {
                    tracker.interrupt_call(&call);
                }
            }
            pool.schedule_connection(id);
        }
        self.next_expiry = next_expiry_ns.saturating_sub(self.dispatcher.epoch_ns);
    }
}
