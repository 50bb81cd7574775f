//! Finds out whether a client is closed-loop: whether it waits for each response before its next call.
//!
//! Such a client calls sooner if the event loop spins, and a paced client does not. So periodically
//! the loop sleeps through a few idle gaps, spins through as many, and compares the call periods.

const SAMPLE_COUNT: usize = 24;
/// So few calls sleep for a trial that a client's p99 does not show them.
const CALLS_BETWEEN_TRIALS: u32 = 4096;
/// The share of all pairs of samples in which spinning must be faster. By chance it is faster in
/// half, and in this many in one trial of a hundred.
const SIGNIFICANT_PERCENT: usize = 70;

#[derive(Default)]
pub(super) struct SpinTrial {
    /// The result of the latest trial.
    pub(super) is_closed_loop: bool,
    calls_until_trial: u32,
    /// Times from one call to the next: first those with a sleep, then those with a spin.
    periods_ns: Vec<u64>,
    /// The start of the period being measured.
    period_start_ns: Option<u64>,
}

impl SpinTrial {
    /// For a call that ends an idle gap. `is_candidate` says that a long spin would have covered it.
    #[inline]
    pub(super) fn record_call(&mut self, now_ns: u64, is_candidate: bool) {
        if let Some(start_ns) = self.period_start_ns.take() {
            self.record_period(now_ns - start_ns);
        }
        if is_candidate {
            match self.calls_until_trial.checked_sub(1) {
                Some(call_count) => self.calls_until_trial = call_count,
                None => self.period_start_ns = Some(now_ns),
            }
        }
    }

    /// Whether to spin through the next gap, if a trial is measuring it.
    #[inline]
    pub(super) fn get_forced_spin(&self) -> Option<bool> {
        self.period_start_ns.map(|_| self.periods_ns.len() >= SAMPLE_COUNT)
    }

    #[cold]
    fn record_period(&mut self, period_ns: u64) {
        self.periods_ns.push(period_ns);
        if self.periods_ns.len() < 2 * SAMPLE_COUNT {
            return;
        }
        // A rank test, so that a pause of the machine counts as one sample like any other.
        let (with_sleep, with_spin) = self.periods_ns.split_at(SAMPLE_COUNT);
        let count_slower =
            |spin_ns| with_sleep.iter().filter(|&sleep_ns| spin_ns < sleep_ns).count();
        let faster_count: usize = with_spin.iter().map(count_slower).sum();
        self.is_closed_loop =
            100 * faster_count >= SIGNIFICANT_PERCENT * SAMPLE_COUNT * SAMPLE_COUNT;
        self.periods_ns.clear();
        self.calls_until_trial = CALLS_BETWEEN_TRIALS;
    }
}
