//! The client's event loop. It passes submitted calls to the pool, and resends failed ones.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::ThreadId;
use std::time::Duration;
use std::{io, mem};

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::time::add_duration;

use super::context::ClientContext;
use super::pending_call::ResponseSender;
use super::pool::{Attempt, ConnectionPool, DetachedConnection};
use super::retry::RetryHistory;
use super::transport::{Transport, spawn_client_thread};
use crate::error::Error;

/// Calls have no timers of their own: one sweep visits them all when the first is due. The minimum
/// interval between sweeps grows with the number of calls, which bounds their share of the thread.
const SWEEP_INTERVAL_NS: u64 = 1_000_000;
const SWEEP_INTERVAL_NS_PER_ITEM: u64 = 1_000;
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// After a burst, vectors shrink to this capacity.
const RETAINED_CAPACITY: usize = 1024;
/// A connection that was closed during a lease can need a poll for its last bytes, one for its end,
/// and one for its security layer to report that.
const POLL_COUNT_AFTER_LEASE: usize = 3;
const NEVER: u64 = u64::MAX;

struct IoThread {
    transport: Transport,
    pool: ConnectionPool,
    batch: Vec<ResponseSender>,
    /// Calls between two attempts. The `start_ns` of each is in the future.
    delayed: Vec<Attempt>,
    /// The clock is read once in each iteration.
    now_ns: u64,
    /// When a delayed call is due, or a cancelled call must be removed.
    requested_sweep_ns: u64,
    earliest_sweep_ns: u64,
    next_trim_ns: u64,
    /// When a blocked thread last got its response through this thread.
    last_blocking_call_ns: Option<u64>,
    earliest_lease_ns: u64,
}

pub(super) fn spawn_io_thread(transport: Transport) -> io::Result<ThreadId> {
    spawn_client_thread(|| IoThread::new(transport), IoThread::run)
}

impl IoThread {
    fn new(transport: Transport) -> io::Result<Self> {
        Ok(Self {
            pool: ConnectionPool::new(transport.context.clone())?,
            transport,
            batch: Vec::new(),
            delayed: Vec::new(),
            now_ns: now_ns(),
            requested_sweep_ns: NEVER,
            earliest_sweep_ns: 0,
            next_trim_ns: NEVER,
            last_blocking_call_ns: None,
            earliest_lease_ns: 0,
        })
    }

    fn run(&mut self) -> io::Result<()> {
        while !self.transport.is_closed() {
            self.poll_until(self.get_next_sweep_ns().min(self.next_trim_ns), Transport::has_work)?;
            // Events come first, so that no new call uses a connection that has just ended.
            self.handle_events();
            if let Some(connection) = self.detach_for_lease()? {
                self.run_lease(connection)?;
            }
            self.process_outcomes();
            if self.transport.take_cancellations() {
                self.requested_sweep_ns = self.now_ns;
            }
            self.start_submitted_calls();
            if self.get_next_sweep_ns() <= self.now_ns {
                self.sweep_calls();
            }
            self.process_outcomes();
            if self.next_trim_ns <= self.now_ns {
                self.trim_buffers();
            }
        }
        tracing::debug!("the client has been dropped");
        Ok(())
    }

    fn poll_until(&mut self, wake_ns: u64, has_work: fn(&Transport) -> bool) -> io::Result<()> {
        let timeout = Duration::from_nanos(wake_ns.saturating_sub(self.now_ns));
        let has_work = || has_work(&self.transport);
        self.pool.reactor.poll((wake_ns != NEVER).then_some(timeout), has_work)?;
        self.now_ns = now_ns();
        Ok(())
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.pool.reactor.next_event() {
            self.pool.handle_event(event, self.now_ns);
            if self.next_trim_ns == NEVER {
                self.next_trim_ns = add_duration(self.now_ns, TRIM_INTERVAL);
            }
        }
    }

    /// Detaches a connection if blocking calls follow each other on it closely enough to use a lease,
    /// and this thread has nothing else to do.
    fn detach_for_lease(&mut self) -> io::Result<Option<DetachedConnection>> {
        let Some(id) = self.pool.blocking_stream.take() else { return Ok(None) };
        let duration = self.transport.context.settings.lease_duration;
        let previous_call_ns = self.last_blocking_call_ns.replace(self.now_ns);
        if previous_call_ns.is_none_or(|time_ns| add_duration(time_ns, duration) <= self.now_ns)
            || self.now_ns < self.earliest_lease_ns
            || !self.pool.is_idle(id)
            || self.pool.outcomes.has_unfinished_calls()
            || self.transport.has_work()
        {
            return Ok(None);
        }
        if let Some(stream) = self.pool.reactor.get(id) {
            stream.paused = true;
        }
        self.poll_until(self.now_ns, Transport::has_work)?;
        self.handle_events();
        Ok(self.pool.detach(id))
    }

    /// Leases `connection` to the callers, until this thread has anything to do.
    fn run_lease(&mut self, connection: DetachedConnection) -> io::Result<()> {
        let lease = self.transport.queue.lease.clone();
        self.earliest_lease_ns =
            add_duration(self.now_ns, self.transport.context.settings.lease_duration);
        let end_ns = self.earliest_lease_ns.min(self.get_next_sweep_ns());
        lease.grant(connection, end_ns);
        self.release_queued_bytes();
        self.wake_waiters();
        let has_work =
            |transport: &Transport| transport.has_work() || !transport.queue.lease.is_active();
        while self.now_ns < end_ns
            && !has_work(&self.transport)
            && !self.pool.reactor.has_events()
            && !self.pool.outcomes.has_unfinished_calls()
        {
            self.poll_until(end_ns, has_work)?;
        }
        if let Some(connection) = lease.take_connection() {
            self.now_ns = now_ns();
            self.pool.attach(connection, self.now_ns);
        }
        // What has arrived during the lease precedes new calls and timeouts.
        self.handle_events();
        for _ in 0..POLL_COUNT_AFTER_LEASE {
            self.poll_until(self.now_ns, Transport::has_work)?;
            self.handle_events();
        }
        Ok(())
    }

    fn get_next_sweep_ns(&self) -> u64 {
        self.requested_sweep_ns.min(self.pool.next_timeout_ns).max(self.earliest_sweep_ns)
    }

    fn start_submitted_calls(&mut self) {
        self.transport.queue.take_batch(&mut self.batch);
        if self.batch.capacity() > RETAINED_CAPACITY.max(4 * self.batch.len()) {
            self.batch.shrink_to(RETAINED_CAPACITY);
        }
        let server_index = self.transport.context.server_index.load(Relaxed);
        for sender in self.batch.drain(..) {
            let attempt = Attempt { sender, server_index, start_ns: self.now_ns, history: None };
            self.pool.submit(attempt, self.now_ns);
        }
    }

    /// Resends or fails each failed call, and wakes the callers that have a result.
    fn process_outcomes(&mut self) {
        self.pool.resubmit_displaced(self.now_ns);
        for (attempt, error) in mem::take(&mut self.pool.outcomes.failed) {
            self.retry_or_fail(attempt, error);
        }
        self.release_queued_bytes();
        self.wake_waiters();
    }

    fn retry_or_fail(&mut self, mut attempt: Attempt, error: Error) {
        let ClientContext { settings, servers, server_index, .. } = &*self.transport.context;
        let total_deadline_ns = attempt.get_total_deadline_ns();
        let mut history =
            attempt.history.take().unwrap_or_else(|| RetryHistory::new(total_deadline_ns).into());
        let method = attempt.sender.method();
        let attempt_ns = attempt.start_ns..self.now_ns;
        let decision = settings.retry.decide_retry(error, method.resend, attempt_ns, &mut history);
        // Of many calls that fail together, only the first changes the server.
        if decision.changes_server && server_index.load(Relaxed) == attempt.server_index {
            let next_index = (attempt.server_index + 1) % servers.len();
            tracing::debug!(server = %servers[next_index].name, "the client fails over");
            server_index.store(next_index, Relaxed);
        }
        match decision.resend_ns {
            Err(error) => {
                // A caller that sees the result must also see the queue's free capacity.
                self.pool.outcomes.release_charge(&mut attempt);
                self.release_queued_bytes();
                self.pool.outcomes.waiters.extend(attempt.sender.complete(Err(error)));
            }
            // Even a zero delay goes through the sweep, so that a call whose attempts fail at once
            // cannot keep the loop from its I/O.
            Ok(start_ns) => {
                let delay = Duration::from_nanos(start_ns - self.now_ns);
                tracing::debug!(target = %method.target, ?delay, "a call will be resent");
                self.delay_attempt(Attempt { start_ns, history: Some(history), ..attempt });
            }
        }
    }

    fn delay_attempt(&mut self, attempt: Attempt) {
        self.requested_sweep_ns = self.requested_sweep_ns.min(attempt.start_ns);
        self.delayed.push(attempt);
    }

    /// Runs all timers, and removes cancelled calls.
    fn sweep_calls(&mut self) {
        self.requested_sweep_ns = NEVER;
        let server_index = self.transport.context.server_index.load(Relaxed);
        for mut attempt in mem::take(&mut self.delayed) {
            if attempt.sender.is_cancelled() {
                self.pool.outcomes.release_charge(&mut attempt);
            } else if attempt.start_ns <= self.now_ns {
                let attempt = Attempt { server_index, start_ns: self.now_ns, ..attempt };
                self.pool.submit(attempt, self.now_ns);
            } else {
                self.delay_attempt(attempt);
            }
        }
        let item_count = self.delayed.len() + self.pool.handle_timeouts(self.now_ns);
        self.earliest_sweep_ns =
            self.now_ns + SWEEP_INTERVAL_NS + SWEEP_INTERVAL_NS_PER_ITEM * item_count as u64;
    }

    fn release_queued_bytes(&mut self) {
        if let bytes @ 1.. = mem::take(&mut self.pool.outcomes.released_bytes) {
            self.transport.queue.release_bytes(bytes);
        }
    }

    fn wake_waiters(&mut self) {
        for waiter in self.pool.outcomes.waiters.drain(..) {
            waiter.wake();
        }
    }

    fn trim_buffers(&mut self) {
        self.pool.outcomes.waiters.shrink_to(RETAINED_CAPACITY);
        let has_more = self.pool.reactor.trim();
        self.next_trim_ns = if has_more { add_duration(self.now_ns, TRIM_INTERVAL) } else { NEVER };
    }
}

impl Drop for IoThread {
    /// After a failure there are calls left. Each fails as it is dropped.
    fn drop(&mut self) {
        if let Some(connection) = self.transport.queue.lease.take_connection() {
            self.pool.attach(connection, self.now_ns);
        }
        self.wake_waiters();
    }
}
