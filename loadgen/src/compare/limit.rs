//! `--fail-above`: the regression thresholds that result in exit status 1.

use std::str::FromStr;

use anyhow::{Context, Result, bail};

use super::comparison::Comparison;
use super::metric::Metric;
use super::statistics::{ComparisonResult, NoRangeReason, format_run_count};
use crate::table;
use crate::units::{self, ParseError};

/// The largest tolerated relative regression of one metric.
#[derive(Clone, Copy)]
pub struct Limit {
    pub metric: Metric,
    fraction: f64,
}

impl FromStr for Limit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (name, fraction) =
            text.split_once('=').ok_or(ParseError::Syntax("METRIC=PERCENT, such as p99=10%"))?;
        let metric =
            if name.trim() == "qps" { Metric::Rate } else { Metric::Latency(name.parse()?) };
        Ok(Self { metric, fraction: units::parse_percentage(fraction)? })
    }
}

impl Comparison {
    pub fn enforce_limits(&self, limits: &[Limit]) -> Result<()> {
        let mut violations = Vec::new();
        for limit in limits {
            let row = self
                .rows
                .iter()
                .find(|row| row.metric == limit.metric)
                .expect("each limit has a row");
            for (group, difference) in self.groups.iter().zip(&row.differences).skip(1) {
                let subject =
                    format!("{} of {}", limit.metric, table::escape_control(&group.label));
                let difference = difference
                    .with_context(|| format!("{subject} cannot be evaluated from these runs"))?;
                if difference.no_range == Some(NoRangeReason::Failed) {
                    violations.push(format!("{subject} falls among failed calls"));
                    continue;
                }
                let regression = if limit.metric == Metric::Rate {
                    -difference.change
                } else {
                    difference.change
                };
                if regression <= limit.fraction {
                    continue;
                }
                let regression = units::format_percent(regression);
                let allowed = units::format_percent(limit.fraction);
                let violation =
                    format!("{subject} is worse by {regression}, above the limit of {allowed}");
                match difference.verdict {
                    ComparisonResult::Worse => violations.push(violation),
                    _ if difference.no_range == Some(NoRangeReason::BaselineFailed) => violations
                        .push(format!(
                            "{subject} cannot be evaluated: the baseline's calls failed"
                        )),
                    _ if difference.range.is_none() => {
                        violations.push(violation + ", with too few calls to rule out noise")
                    }
                    _ => {
                        let remedy = difference.more_runs.map_or(
                            "use longer or repeated runs to narrow the interval".into(),
                            |count| {
                                format!(
                                    "about {} in each group would tell",
                                    format_run_count(count)
                                )
                            },
                        );
                        ringcall::logging::write_stderr(format_args!(
                            "loadgen: {violation}, but within noise; {remedy}"
                        ));
                    }
                }
            }
        }
        if !violations.is_empty() {
            bail!(violations.join("; "));
        }
        Ok(())
    }
}
