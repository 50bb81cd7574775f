//! Maps the times of a log to the planned times of a replay.

use std::fmt;
use std::str::FromStr;

use crate::load::window::Nanos;
use crate::units::ParseError;

/// A time this much before the latest one is a change of the clock or the start of another log, and
/// not a slow call that was logged late.
const MAX_REORDERING_MICROS: i64 = 600_000_000;
/// A century, which leaves room to add a timeout.
const MAX_PLANNED_TIME: f64 = 3.2e18;

/// The value of `--speed`.
#[derive(Clone, Copy, PartialEq)]
pub enum Speed {
    /// A multiple of the log's own pace.
    Factor(f64),
    Max,
}

impl FromStr for Speed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().trim_end_matches(['x', '×']).parse::<f64>() {
            _ if text.trim().eq_ignore_ascii_case("max") => Ok(Self::Max),
            Ok(factor) if factor.is_finite() && factor > 0.0 => Ok(Self::Factor(factor)),
            _ => Err(ParseError::Syntax("a positive number such as 2 or 0.5, or max")),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Factor(factor) => write!(f, "{factor} × the log's"),
            Self::Max => f.write_str("max"),
        }
    }
}

/// Its planned times start at 0 and never decrease.
#[derive(Clone)]
pub struct Pace {
    factor: f64,
    latest_micros: Option<i64>,
    elapsed_micros: u64,
}

impl Pace {
    pub fn new(factor: f64) -> Self {
        Self { factor, latest_micros: None, elapsed_micros: 0 }
    }

    pub fn plan_call(&mut self, time_micros: i64) -> Nanos {
        let latest = self.latest_micros.get_or_insert(time_micros);
        let step = time_micros.saturating_sub(*latest);
        if !(-MAX_REORDERING_MICROS..0).contains(&step) {
            *latest = time_micros;
            self.elapsed_micros = self.elapsed_micros.saturating_add(step.max(0) as u64);
        }
        (self.elapsed_micros as f64 * 1e3 / self.factor).min(MAX_PLANNED_TIME) as Nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_lines_and_clock_changes_cause_no_gap_and_no_burst() {
        let mut pace = Pace::new(2.0);
        let planned =
            [7200, 7204, 7190, 7206, 3606, 3610].map(|time| pace.plan_call(time * 1_000_000));
        assert_eq!(planned, [0, 2, 2, 3, 3, 5].map(|seconds| seconds * 1_000_000_000));
    }
}
