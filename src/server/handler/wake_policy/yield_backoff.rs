//! Whether an event loop yields its CPU to the thread that it has woken.
//!
//! If the loop sleeps, that thread must wake it again, and must wake a second Handler in case it
//! blocks. If the loop only yields, it runs again as soon as that thread parks or blocks, and both
//! wakes are saved. But a yield also lets any other thread on the CPU use up its time slice, so a
//! slow yield suspends yielding, with exponential backoff.

const SLOW_YIELD_NS: u64 = 500_000;
const MIN_BACKOFF_NS: u64 = 5_000_000;
const MAX_BACKOFF_NS: u64 = 10_000_000_000;
/// This many consecutive fast yields reset the backoff.
const RESET_COUNT: u32 = 100;

#[derive(Default)]
pub(crate) struct YieldBackoff {
    resume_ns: u64,
    backoff_ns: u64,
    fast_count: u32,
}

impl YieldBackoff {
    #[inline]
    pub(crate) fn may_yield(&self, now_ns: u64) -> bool {
        now_ns >= self.resume_ns
    }

    #[inline]
    pub(crate) fn record_yield(&mut self, start_ns: u64, end_ns: u64) {
        if end_ns - start_ns < SLOW_YIELD_NS {
            self.fast_count = self.fast_count.saturating_add(1);
        } else {
            let backoff_ns = if self.fast_count < RESET_COUNT { 2 * self.backoff_ns } else { 0 };
            let backoff_ns = backoff_ns.clamp(MIN_BACKOFF_NS, MAX_BACKOFF_NS);
            *self = Self { resume_ns: end_ns + backoff_ns, backoff_ns, fast_count: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yields_become_rare_when_each_is_slow() {
        let mut backoff = YieldBackoff::default();
        let mut yield_count = 0;
        for now_ns in (0..60_000).map(|ms| ms * 1_000_000) {
            if backoff.may_yield(now_ns) {
                backoff.record_yield(now_ns, now_ns + 3_000_000);
                yield_count += 1;
            }
        }
        assert!((10..20).contains(&yield_count), "{yield_count}");
    }
}
