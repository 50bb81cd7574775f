//! The time base of a run and its measurement window.

/// A duration, or a time relative to the start of the warm-up.
pub type Nanos = u64;
pub const NEVER: Nanos = Nanos::MAX;
const SECOND: Nanos = 1_000_000_000;

/// The measurement window, which follows the warm-up.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: Nanos,
    pub end: Nanos,
}

impl Window {
    /// The window of a run that lasts until its calls are exhausted.
    pub const UNBOUNDED: Self = Self { start: 0, end: NEVER };

    pub fn seconds(self) -> f64 {
        self.end.saturating_sub(self.start) as f64 / 1e9
    }

    /// The length of the time-series interval that begins at `start`: 1/20 of the window, limited to
    /// the range from 1 ms to 1 s, but at least 1/1000 of the window. In an unbounded window it
    /// grows with `start`, so that a week has under 1,000 intervals.
    pub fn get_interval_length(self, start: Nanos) -> Nanos {
        if self.end == NEVER {
            return (start / 100).max(SECOND);
        }
        let length = self.end - self.start;
        (length / 20).clamp(1_000_000, SECOND).max(length / 1000)
    }
}
