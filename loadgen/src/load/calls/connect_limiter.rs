//! Decides when a thread may open its next connection.

use crate::load::window::Nanos;

const MIN_BACKOFF: Nanos = 20_000_000;
const MAX_BACKOFF: Nanos = 1_000_000_000;
/// A server that keeps closing connections gets 100 new ones per second.
const REPLACEMENT_INTERVAL: Nanos = 10_000_000;

/// A token bucket that lets all connections be replaced at once, as after a restart, and an
/// exponential backoff after failures.
#[derive(Default)]
pub struct ConnectLimiter {
    burst: Nanos,
    /// When the bucket is full again.
    refill_time: Nanos,
    backoff: Nanos,
    /// When the next attempt may start, once that has been computed.
    next_attempt: Option<Nanos>,
}

impl ConnectLimiter {
    /// Lets `connection_count` more connections be replaced at once.
    pub fn add_capacity(&mut self, connection_count: usize) {
        self.burst += REPLACEMENT_INTERVAL * connection_count as u64;
    }

    /// Whether an attempt may start at `now`. If so, the caller must start one. Only the replacement
    /// of a lost connection uses a token.
    pub fn try_acquire(&mut self, now: Nanos, is_replacement: bool) -> bool {
        if self.next_attempt.is_none() {
            if !is_replacement {
                return true;
            }
            self.refill_time = self.refill_time.max(now) + REPLACEMENT_INTERVAL;
            self.next_attempt = Some(self.refill_time.saturating_sub(self.burst));
        }
        self.next_attempt.take_if(|time| *time <= now).is_some()
    }

    pub fn record_success(&mut self) {
        self.backoff = 0;
    }

    pub fn record_failure(&mut self, now: Nanos) {
        self.backoff = (2 * self.backoff).clamp(MIN_BACKOFF, MAX_BACKOFF);
        self.next_attempt = Some(now + self.backoff);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that the next attempt is allowed after exactly `delay`.
    #[track_caller]
    fn assert_delay(limiter: &mut ConnectLimiter, now: &mut Nanos, delay: Nanos) {
        assert!(!limiter.try_acquire(*now, true) && !limiter.try_acquire(*now + delay - 1, true));
        *now += delay;
        assert!(limiter.try_acquire(*now, true));
    }

    #[test]
    fn all_connections_are_replaced_at_once_and_further_ones_are_rate_limited() {
        let mut limiter = ConnectLimiter::default();
        limiter.add_capacity(10_000);
        let mut now = 0;
        assert!((0..10_000).all(|_| limiter.try_acquire(now, false)));
        for _restart in 0..2 {
            assert!((0..10_000).all(|_| limiter.try_acquire(now, true)));
            for _ in 0..100 {
                assert_delay(&mut limiter, &mut now, REPLACEMENT_INTERVAL);
            }
            now += 3600 * 1_000_000_000;
        }
    }

    #[test]
    fn backoff_doubles_up_to_its_limit_and_resets_after_a_success() {
        let mut limiter = ConnectLimiter::default();
        limiter.add_capacity(1);
        let mut now = 0;
        for _outage in 0..2 {
            for delay_ms in [20, 40, 80, 160, 320, 640, 1000, 1000] {
                limiter.record_failure(now);
                assert_delay(&mut limiter, &mut now, delay_ms * 1_000_000);
            }
            limiter.record_success();
        }
    }
}
