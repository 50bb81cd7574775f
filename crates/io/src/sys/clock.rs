//! The monotonic clock as an integer, for paths on which the arithmetic of `Instant` is measurable.

use std::cell::Cell;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// How long [`estimate_now_ns`] relies on the counter alone. It bounds the estimate's error.
const MAX_EXTRAPOLATED_NS: u64 = 100_000;

/// [`now_ns`] at a lower cost, for a thread that reads the time after every call. It extrapolates
/// from the processor's counter, so a reading can precede an earlier one of [`now_ns`]. The first
/// call in a process calibrates the counter.
#[inline]
pub fn estimate_now_ns() -> u64 {
    static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
    thread_local!(static ANCHOR: Cell<(u64, u64)> = const { Cell::new((0, 0)) });
    let counter = &*COUNTER;
    let (anchor_ns, anchor_ticks) = ANCHOR.get();
    let elapsed_ns = counter.delta_as_nanos(anchor_ticks, counter.raw());
    if (1..MAX_EXTRAPOLATED_NS).contains(&elapsed_ns) {
        return anchor_ns + elapsed_ns;
    }
    // In this order, a preemption between the two makes the estimate late, and never early.
    let anchor_ns = now_ns();
    ANCHOR.set((anchor_ns, counter.raw()));
    anchor_ns
}

/// The time of `CLOCK_MONOTONIC`, in nanoseconds.
#[inline]
pub fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimate_stays_close_to_the_monotonic_clock() {
        // Another thread calibrates the counter, so that this one has no reading before `start_ns`.
        std::thread::spawn(estimate_now_ns).join().unwrap();
        let end_ns = now_ns() + 100 * MAX_EXTRAPOLATED_NS;
        let start_ns = now_ns();
        loop {
            let time_ns = estimate_now_ns();
            assert!((start_ns..now_ns() + MAX_EXTRAPOLATED_NS).contains(&time_ns));
            if time_ns > end_ns {
                break;
            }
        }
    }
}
