//! The slow-call log of one event loop.

use std::time::Duration;

use super::throttled_log::{Escaped, ThrottledLog};
use crate::call::Call;

/// With a threshold of zero, a call is slow if it is this many standard deviations above the mean
/// of at least [`MIN_SAMPLE_COUNT`] earlier calls.
const OUTLIER_DEVIATIONS: f64 = 3.0;
const MIN_SAMPLE_COUNT: f64 = 1024.0;

#[derive(Default)]
pub(crate) struct SlowCallLog {
    sample_count: f64,
    mean_ns: f64,
    /// The sum of the squared distances from the mean.
    sum_of_squares: f64,
    log: ThrottledLog,
}

impl SlowCallLog {
    /// Takes a call that ran for at least `threshold_ns`, and returns whether it counts as slow.
    #[cold]
    pub(crate) fn log_if_slow(
        &mut self,
        call: &Call,
        started_ns: u64,
        finished_ns: u64,
        threshold_ns: u64,
    ) -> bool {
        let processing_ns = finished_ns - started_ns;
        if threshold_ns == 0 && !self.is_outlier(processing_ns as f64) {
            return false;
        }
        let context = call.caller_context().map(|label| Escaped(&label.context));
        let line = format_args!(
            "slow call: {} ran for {:.1?} after {:.1?} in the queue, for {} at {}{}",
            Escaped(&call.target.to_string()),
            Duration::from_nanos(processing_ns),
            Duration::from_nanos(started_ns - call.arrived_ns),
            Escaped(call.user()),
            call.peer(),
            context.map_or(String::new(), |context| format!(", context {context}")),
        );
        self.log.warn(finished_ns, line);
        true
    }

    /// Also adds the sample, by Welford's algorithm.
    fn is_outlier(&mut self, processing_ns: f64) -> bool {
        let distance = processing_ns - self.mean_ns;
        let is_outlier = self.sample_count >= MIN_SAMPLE_COUNT
            && distance > OUTLIER_DEVIATIONS * (self.sum_of_squares / self.sample_count).sqrt();
        self.sample_count += 1.0;
        self.mean_ns += distance / self.sample_count;
        self.sum_of_squares += distance * (processing_ns - self.mean_ns);
        is_outlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_are_detected_only_after_enough_samples() {
        let mut log = SlowCallLog::default();
        assert!(!log.is_outlier(1000.0) && !log.is_outlier(2000.0));
        assert!((0..2000).all(|index| !log.is_outlier(f64::from(900 + index % 200))));
        assert!(!log.is_outlier(1150.0) && log.is_outlier(1500.0));
    }
}
