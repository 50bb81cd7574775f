//! The answer of a sweep, as derived from its result.

use std::fmt;

use super::run::{Objective, Run};
use crate::units::{self, Percentile};

/// The start of the warning of a sweep whose search did not finish.
pub const ENDED_EARLY: &str = "the sweep ended early";

#[derive(Clone, Debug, PartialEq)]
pub struct SweepAnswer {
    /// The objectives, such as `p99 ≤ 1.00 ms`.
    pub target: String,
    /// The highest rate that met the target.
    pub met_qps: Option<f64>,
    pub outcome: SweepOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SweepOutcome {
    /// Some rate missed the target.
    Bounded,
    /// Every rate up to `--to` met the target.
    Unbounded,
    EndedEarly,
}

impl SweepAnswer {
    /// Returns `None` unless `run` is the result of a sweep.
    pub fn new(run: &Run) -> Option<Self> {
        let sweep = run.sweep.as_ref()?;
        let format_objective = |objective: &Objective| {
            let limit = units::format_time(objective.limit_us * 1e3);
            format!("{} ≤ {limit}", Percentile(objective.percentile))
        };
        // A merge prefixes each warning with the name of its file.
        let outcome = if run.warnings.iter().any(|warning| warning.contains(ENDED_EARLY)) {
            SweepOutcome::EndedEarly
        } else if sweep.points.iter().all(|point| point.met) {
            SweepOutcome::Unbounded
        } else {
            SweepOutcome::Bounded
        };
        let met_rates = sweep.points.iter().filter(|point| point.met).map(|point| point.asked_qps);
        Some(Self {
            target: sweep.slo.iter().map(format_objective).collect::<Vec<_>>().join(" and "),
            met_qps: met_rates.reduce(f64::max),
            outcome,
        })
    }
}

impl fmt::Display for SweepAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        match (self.outcome, self.met_qps) {
            (SweepOutcome::EndedEarly, rate) => {
                write!(f, "The sweep ended early, so the highest rate is not known.")?;
                rate.map_or(Ok(()), |rate| write!(f, " {target} held at {rate} calls/s."))
            }
            (_, None) => write!(f, "No rate that was tried meets {target}."),
            (SweepOutcome::Unbounded, Some(rate)) => {
                write!(f, "{target} holds at {rate} calls/s, the highest rate tried.")
            }
            (SweepOutcome::Bounded, Some(rate)) => {
                write!(f, "The highest rate that meets {target} is {rate} calls/s.")
            }
        }
    }
}
