//! Limits the calls in flight on one upstream, over all cores, so that the queue forms in the gateway.
//!
//! The limit is the number of calls that the upstream has recently completed in the allowed
//! queueing delay. By Little's law, that many calls in flight take about that delay.

/// Later than every virtual time.
pub(crate) const NO_CALL: i64 = i64::MAX;

/// A user may start as many calls together as the upstream completes in this fraction of the delay.
const BATCHES_PER_WINDOW: usize = 64;

/// The kinds of slot, in the order in which they are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotKind {
    Shared,
    /// A quarter more slots, for users with no call in flight. Slow calls in every shared slot then
    /// do not stop the other users.
    Reserve,
}

/// By [`SlotKind`], the virtual time of the first waiting call that may take such a slot.
pub(crate) type WaitingTimes = [i64; 2];

pub(crate) struct Limiter {
    pub(crate) in_flight_count: usize,
    /// The virtual time of the latest call that took a shared slot.
    pub(crate) virtual_time: i64,
    /// The recent number of completions in a window.
    recent_count: usize,
    min_limit: usize,
    window_ns: u64,
    window_start_ns: u64,
    window_completion_count: usize,
    /// By core.
    waiting_times: Box<[WaitingTimes]>,
}

impl Limiter {
    pub(crate) fn new(min_limit: usize, queue_delay_ns: u64, core_count: usize) -> Self {
        Self {
            in_flight_count: 0,
            virtual_time: 0,
            recent_count: 0,
            min_limit,
            window_ns: queue_delay_ns,
            window_start_ns: 0,
            window_completion_count: 0,
            waiting_times: vec![[NO_CALL; 2]; core_count].into(),
        }
    }

    #[inline]
    pub(crate) fn get_limit(&self) -> usize {
        self.recent_count.max(self.min_limit)
    }

    /// Each user has its own upstream connection, so one call at a time from each of many users
    /// would cost a send for every call. A batch of slow calls could occupy all of the upstream's
    /// Handlers, so a user whose calls take `mean_cost_us` of over two windows gets none.
    pub(crate) fn get_batch_size(&self, mean_cost_us: i64) -> usize {
        let is_slow = mean_cost_us > (2 * self.window_ns / 1000) as i64;
        if is_slow { 1 } else { self.recent_count / BATCHES_PER_WINDOW }
    }

    /// The limit rises at once to the completions of the current window, and falls by an eighth
    /// with each window.
    pub(crate) fn record_completions(&mut self, count: usize, now_ns: u64) {
        if now_ns >= self.window_start_ns + self.window_ns {
            let window_count = (now_ns - self.window_start_ns) / self.window_ns;
            let decayed = self.recent_count as f64 * 0.875_f64.powi(window_count.min(1000) as i32);
            self.recent_count = decayed as usize;
            self.window_start_ns = now_ns;
            self.window_completion_count = 0;
        }
        self.window_completion_count += count;
        self.recent_count = self.recent_count.max(self.window_completion_count);
    }

    #[inline]
    pub(crate) fn count_shared_slots(&self) -> usize {
        self.get_limit().saturating_sub(self.in_flight_count)
    }

    #[inline]
    pub(crate) fn find_free_slot(&self) -> Option<SlotKind> {
        let limit = self.get_limit();
        if self.in_flight_count < limit {
            return Some(SlotKind::Shared);
        }
        (self.in_flight_count < limit + limit.div_ceil(4)).then_some(SlotKind::Reserve)
    }

    pub(crate) fn set_waiting_times(&mut self, core_index: usize, times: WaitingTimes) {
        self.waiting_times[core_index] = times;
    }

    /// Returns the earliest virtual time that waits for a slot of `kind` on a core other than
    /// `core_index`, with that core's index.
    pub(crate) fn find_other_waiter(
        &self,
        core_index: usize,
        kind: SlotKind,
    ) -> Option<(i64, usize)> {
        let waiters = self.waiting_times.iter().map(|times| times[kind as usize]).zip(0..);
        waiters.filter(|&(time, index)| time != NO_CALL && index != core_index).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_follows_the_completion_rate_and_returns_to_its_minimum() {
        let mut limiter = Limiter::new(20, 5_000_000, 1);
        for millisecond in 1000..1100 {
            limiter.record_completions(30, millisecond * 1_000_000);
        }
        // 30,000 calls a second, times 5 ms.
        assert_eq!(limiter.get_limit(), 150);
        limiter.record_completions(0, 1_300_000_000);
        assert_eq!(limiter.get_limit(), 20);
    }
}
