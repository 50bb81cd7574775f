//! Whether an idle event loop spins or sleeps.
//!
//! Waking a sleeping CPU takes about as long as the rest of a call, but a spin that ends before the
//! next call arrives is wasted. So the loop spins only while the idle gaps between calls are short.
//! It spins longer while all calls come from one connection whose client is closed-loop.

use std::time::Duration;

use ringcall_proto::time::duration_to_ns;

use super::spin_trial::SpinTrial;

/// Each wasted spin doubles the number of short gaps required before the next, between these bounds.
const MIN_SPIN_BACKOFF: u32 = 2;
const MAX_SPIN_BACKOFF: u32 = 1024;
/// The limit for any other client: about the cost of a sleep and a wake.
const SHORT_SPIN_NS: u64 = 10_000;

pub(crate) struct SpinPolicy {
    max_spin_ns: u64,
    /// The current limit: `max_spin_ns`, or a short one.
    spin_ns: u64,
    idle_since_ns: Option<u64>,
    is_spinning: bool,
    /// Consecutive gaps within `spin_ns`.
    short_gap_count: u32,
    spin_backoff: u32,
    trial: SpinTrial,
}

impl SpinPolicy {
    pub(crate) fn new(max_spin: Duration) -> Self {
        Self {
            max_spin_ns: duration_to_ns(max_spin),
            spin_ns: 0,
            idle_since_ns: None,
            is_spinning: false,
            short_gap_count: 0,
            spin_backoff: MIN_SPIN_BACKOFF,
            trial: SpinTrial::default(),
        }
    }

    /// For an iteration that ends with no call in flight and nothing to send.
    #[inline]
    pub(crate) fn should_spin(&mut self, now_ns: u64) -> bool {
        let Some(idle_since_ns) = self.idle_since_ns else {
            self.idle_since_ns = Some(now_ns);
            let expects_short_gap = self.spin_ns > 0 && self.short_gap_count >= self.spin_backoff;
            self.is_spinning = self.trial.get_forced_spin().unwrap_or(expects_short_gap);
            return self.is_spinning;
        };
        if self.is_spinning && now_ns - idle_since_ns > self.spin_ns {
            self.is_spinning = false;
            self.spin_backoff = (self.spin_backoff * 2).min(MAX_SPIN_BACKOFF);
        }
        self.is_spinning
    }

    /// For an iteration that found work at `now_ns`.
    #[inline]
    pub(crate) fn record_work(&mut self, now_ns: u64, is_single_connection: bool) {
        let Some(idle_since_ns) = self.idle_since_ns.take() else { return };
        let gap_ns = now_ns - idle_since_ns;
        self.trial.record_call(now_ns, is_single_connection && gap_ns < self.max_spin_ns);
        let is_long = self.trial.get_forced_spin() == Some(true)
            || (is_single_connection && self.trial.is_closed_loop);
        self.spin_ns = self.max_spin_ns.min(if is_long { u64::MAX } else { SHORT_SPIN_NS });
        self.short_gap_count =
            if gap_ns <= self.spin_ns { self.short_gap_count.saturating_add(1) } else { 0 };
        if self.is_spinning {
            self.spin_backoff = (self.spin_backoff / 2).max(MIN_SPIN_BACKOFF);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL_COUNT: u64 = 20_000;
    const WAKE_US: u64 = 6;

    #[derive(Clone, Copy)]
    enum Client {
        /// Calls this many microseconds after each response.
        ClosedLoop(u64),
        /// Calls at this interval.
        Paced(u64),
        /// Calls at random, at this mean interval.
        Poisson(u64),
    }

    /// For each client in order, returns the percentage of its calls that find the loop spinning,
    /// and the microseconds of wasted spins.
    fn simulate<const N: usize>(
        clients: [Client; N],
        is_single_connection: bool,
    ) -> [(u64, u64); N] {
        let mut policy = SpinPolicy::new(Duration::from_micros(50));
        let mut random = fastrand::Rng::with_seed(1);
        let mut now_us = 0;
        clients.map(|client| {
            let mut hit_count = 0;
            let mut wasted_us = 0;
            let mut planned_us = now_us;
            for _ in 0..CALL_COUNT {
                planned_us = match client {
                    Client::ClosedLoop(us) => now_us + us,
                    Client::Paced(us) => planned_us + us,
                    Client::Poisson(us) => planned_us + (-random.f64().ln() * us as f64) as u64,
                };
                let sent_us = (planned_us + random.u64(..3)).max(now_us + 1);
                let spin_us =
                    (now_us..sent_us).take_while(|us| policy.should_spin(us * 1000)).count() as u64;
                if now_us + spin_us == sent_us {
                    hit_count += 1;
                    now_us = sent_us;
                } else {
                    wasted_us += spin_us;
                    now_us = sent_us + WAKE_US;
                }
                policy.record_work(now_us * 1000, is_single_connection);
            }
            (100 * hit_count / CALL_COUNT, wasted_us)
        })
    }

    #[test]
    fn loop_spins_through_short_gaps_and_sleeps_through_long_ones() {
        let [long, short, long_again] = simulate([200, 30, 200].map(Client::ClosedLoop), true);
        assert_eq!((long, short), ((0, 0), (99, 0)));
        assert!(long_again.0 == 0 && long_again.1 < 60);
    }

    #[test]
    fn many_connections_get_only_a_short_spin() {
        let [long, short, long_again] = simulate([30, 2, 30].map(Client::ClosedLoop), false);
        assert_eq!((long, short), ((0, 0), (99, 0)));
        assert!(long_again.0 == 0 && long_again.1 < 20);
    }

    #[test]
    fn only_a_closed_loop_client_gets_a_long_spin() {
        let clients =
            [Client::Paced(30), Client::Poisson(30), Client::ClosedLoop(30), Client::Paced(30)];
        let [paced, poisson, closed_loop, paced_again] =
            simulate(clients, true).map(|(hits, _)| hits);
        assert!(paced == 0 && poisson < 5, "{paced}% and {poisson}%");
        // A trial's result outlives its client for up to a fifth of these calls.
        assert!(closed_loop >= 79 && paced_again <= 21, "{closed_loop}% and {paced_again}%");
    }
}
