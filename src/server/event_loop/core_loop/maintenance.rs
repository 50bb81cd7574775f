//! An event loop's periodic work: timeouts, accepting after a failure, and freeing pooled memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem};

use ringcall_io::blocking_pool::LOOKUP_POOL;

use super::EventLoop;
use crate::server::event_loop::connection::{get_connection_status, needs_timers};
use crate::server::policy::timeouts::TimeoutStatus;
use crate::server::queue::call_pool::CallPool;

/// A trim interval in which a core has used this much memory is part of a burst.
const BURST_BYTES: usize = 2 << 20;

impl EventLoop<'_> {
    #[inline]
    pub(super) fn run_maintenance_if_due(&mut self) -> io::Result<()> {
        if self.core.is_eviction_requested.load(Relaxed) {
            self.core.is_eviction_requested.store(false, Relaxed);
            if self.evict_idle_connection() {
                self.core_set.has_evicted.store(true, Relaxed);
                self.core_set.cores[0].context.wake_loop();
            }
        }
        if self.listener.is_some() && self.core_set.has_evicted.load(Relaxed) {
            self.core_set.has_evicted.store(false, Relaxed);
            self.resume_accepting()?;
        }
        match self.schedule.take_due(self.now_ns) {
            Some(elapsed) => self.run_maintenance(elapsed),
            None => Ok(()),
        }
    }

    #[cold]
    fn run_maintenance(&mut self, elapsed: Duration) -> io::Result<()> {
        self.check_timeouts(elapsed);
        self.responder.flow_control.retain_waiters(|id| self.reactor.peek(id).is_some());
        self.resume_accepting()?;
        // Metering ends only here, because each change visits every connection.
        if !self.responder.flow_control.is_constrained() {
            self.reactor.set_metered(false);
        }
        let ha = self.core_set.settings.ha.as_ref();
        if let Some(ha) = ha {
            ha.expire_suspended_calls(self.now_ns);
        }
        if self.schedule.take_due_trim(self.now_ns) && self.trim_memory() {
            self.schedule.schedule_with_trim(self.now_ns);
        }
        let may_have_suspended_calls = ha.is_some() && self.responder.call_count > 0;
        if !self.timers.is_empty() || self.reactor.is_metered() || may_have_suspended_calls {
            self.schedule.schedule(self.now_ns);
        }
        Ok(())
    }

    fn check_timeouts(&mut self, elapsed: Duration) {
        let settings = &self.core_set.settings;
        let mut all_timers = mem::take(&mut self.timers);
        all_timers.retain_mut(|&mut (id, ref mut timers)| {
            let Some(stream) = self.reactor.get(id) else { return false };
            if !needs_timers(stream) {
                stream.state.has_timers = false;
                return false;
            }
            let is_short = settings.budget.is_short_of_response_memory();
            let status = get_connection_status(stream, is_short);
            match status.map(|status| timers.check_timeouts(&status, elapsed, &settings.limits)) {
                Some(TimeoutStatus::Pending) => return true,
                Some(TimeoutStatus::Expired(reason, text)) => {
                    self.close_connection(id, reason, text)
                }
                Some(TimeoutStatus::LingerEnded) | None => self.remove_connection(id),
            }
            false
        });
        if !all_timers.is_empty() {
            self.timers = all_timers;
        }
    }

    fn resume_accepting(&mut self) -> io::Result<()> {
        match self.listener.as_mut().is_some_and(|listener| mem::take(&mut listener.is_suspended)) {
            true => self.reactor.resume_accepting(),
            false => Ok(()),
        }
    }

    /// Frees pooled buffers. Returns whether there may be more to free later.
    fn trim_memory(&mut self) -> bool {
        let has_pooled_buffers = self.reactor.trim();
        let is_burst = mem::take(&mut self.peak_bytes) >= BURST_BYTES;
        if mem::replace(&mut self.was_burst, is_burst) && !is_burst {
            self.responder.pool = CallPool::default();
            if let Some(on_burst_end) = self.core_set.settings.on_burst_end {
                LOOKUP_POOL.spawn_detached(on_burst_end);
            }
        }
        has_pooled_buffers || is_burst
    }
}
