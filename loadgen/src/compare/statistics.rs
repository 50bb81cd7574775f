//! Tests whether the difference between two run groups is statistically significant.
//!
//! Calls are not independent samples: one latency spike delays thousands of them, and two runs
//! against one server differ far more than their call counts suggest. The samples are therefore
//! whole runs, or long blocks of a run if there are too few runs. All statistics use logarithms,
//! because latency noise is multiplicative.

use std::iter;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::metric::Metric;
use super::run_group::RunGroup;
use super::subset::{CallSummary, Subset};
use crate::results::histogram::Histogram;
use crate::results::run::Interval;

/// The minimum number of runs from which the run-to-run variance is estimated.
pub const MIN_REPEATED_RUNS: usize = 3;
/// No larger number of runs is suggested.
pub const MAX_SUGGESTED_RUNS: usize = 100;
/// The standard normal quantiles for a two-sided 99% interval, and for a power of 80%.
const Z_99: f64 = 2.576;
const Z_POWER: f64 = 0.842;
/// Blocks are few and long, so that adjacent blocks are nearly independent.
const BLOCKS_PER_RUN: usize = 5;
/// A smaller relative change is never significant, regardless of the variance.
const MIN_SIGNIFICANT_CHANGE: f64 = 0.02;
/// Thread placement by the kernel shifts the latency of all calls of a run by about this much.
const PLACEMENT_NANOS: f64 = 5_000.0;
/// A stall and a transient spike both affect one block. A stall changes the metric tenfold and by
/// more than this.
const STALL_NANOS: f64 = 250e6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum ComparisonResult {
    #[serde(rename = "better")]
    Better,
    #[serde(rename = "worse")]
    Worse,
    /// Only for an overall result: better in one metric and worse in another.
    #[serde(rename = "mixed")]
    Mixed,
    #[serde(rename = "not distinguishable")]
    NotDistinguishable,
}

impl ComparisonResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Mixed => "mixed",
            Self::NotDistinguishable => "not distinguishable",
        }
    }

    pub fn combine(self, other: Self) -> Self {
        match (self, other) {
            (Self::NotDistinguishable, only) | (only, Self::NotDistinguishable) => only,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

/// A relative change, where 0.3 is 30% higher.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    pub change: f64,
    /// The 99% confidence interval of the change. If it is `None`, `no_range` gives the reason.
    pub range: Option<[f64; 2]>,
    pub no_range: Option<NoRangeReason>,
    pub verdict: ComparisonResult,
    /// For a change within noise: the number of runs to add to each group, so that a real change of
    /// this size would probably be significant.
    pub more_runs: Option<usize>,
}

/// The reason that a change has no confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum NoRangeReason {
    TooFewCalls,
    Stall,
    /// The percentile falls among failed calls, so its value is the configured timeout.
    Failed,
    BaselineFailed,
}

impl From<NoRangeReason> for &str {
    fn from(reason: NoRangeReason) -> Self {
        match reason {
            NoRangeReason::TooFewCalls => "too few samples",
            NoRangeReason::Stall => "a long stall",
            NoRangeReason::Failed => "among failed calls",
            NoRangeReason::BaselineFailed => "baseline's calls failed",
        }
    }
}

/// One metric of one run group, with its variance.
pub struct Estimate {
    pub value: f64,
    /// The mean of the logarithms of the samples. It is less sensitive to one outlier block than
    /// `value`.
    log_mean_value: f64,
    /// The variance of `log_mean_value`.
    variance: f64,
    degrees_of_freedom: f64,
    run_count: usize,
    has_enough_calls: bool,
    /// In some run, the percentile falls among the failed calls.
    is_among_failed: bool,
}

impl Estimate {
    /// Returns `None` if the files of the group do not contain `metric`.
    pub fn new(group: &RunGroup, metric: Metric) -> Option<Self> {
        let evaluate_block = |block: Interval| {
            metric.evaluate(&block.latency.unpack(), block.counts.ok as f64 / block.seconds)
        };
        let blocks =
            group.runs.iter().flat_map(|run| Interval::regroup(&run.intervals, BLOCKS_PER_RUN));
        let runs: Vec<_> = group.runs.iter().map(|run| &run.total).collect();
        Self::from_runs(&runs, &group.latency, metric, blocks.filter_map(evaluate_block))
    }

    /// A subset has no time series. With too few runs, it is assumed to vary at least as much as
    /// `total`, the same metric of all calls, since a latency spike delays every method.
    pub fn for_subset(subset: &Subset, metric: Metric, total: &Self) -> Option<Self> {
        let runs: Vec<_> = subset.runs.iter().collect();
        let mut estimate =
            Self::from_runs(&runs, &subset.merge_latencies(), metric, iter::empty())?;
        if !estimate.is_repeated() {
            estimate.log_mean_value += total.log_mean_value - total.value.ln();
            if total.variance > estimate.variance {
                estimate.variance = total.variance;
                estimate.degrees_of_freedom = total.degrees_of_freedom;
            }
        }
        Some(estimate)
    }

    /// `latency` is the merged histogram of `summaries`. `block_values` are the samples if there
    /// are too few runs.
    fn from_runs(
        summaries: &[&CallSummary],
        latency: &Histogram,
        metric: Metric,
        block_values: impl Iterator<Item = f64>,
    ) -> Option<Self> {
        let evaluate_run = |run: &&CallSummary| metric.evaluate(&run.latency.unpack(), run.qps);
        let runs: Vec<f64> = summaries.iter().map(evaluate_run).collect::<Option<_>>()?;
        let samples =
            if runs.len() >= MIN_REPEATED_RUNS { runs.clone() } else { block_values.collect() };

        let value = log_mean(&runs).exp();
        let (log_mean_value, variance, degrees_of_freedom) = if samples.len() >= MIN_REPEATED_RUNS {
            let mean = log_mean(&samples);
            let count = samples.len() as f64;
            let squares: f64 = samples.iter().map(|sample| (sample.ln() - mean).powi(2)).sum();
            (mean, squares / (count - 1.0) / count, count - 1.0)
        } else {
            (value.ln(), 0.0, f64::INFINITY)
        };
        let variance = variance.max(sampling_variance(latency, metric));
        let has_enough_calls = match metric {
            Metric::Latency(percentile) => latency.count() >= percentile.min_call_count(1),
            Metric::Rate => true,
        };
        let is_among_failed = summaries.iter().any(|run| match metric {
            // The margin is for rounding: p99 is a success while exactly 1% fail.
            Metric::Latency(percentile) => {
                run.counts.failed_fraction() > 1.0 - percentile.quantile() + 1e-14
            }
            Metric::Rate => false,
        });
        Some(Self {
            value,
            log_mean_value,
            variance,
            degrees_of_freedom,
            run_count: runs.len(),
            has_enough_calls,
            is_among_failed,
        })
    }

    fn is_repeated(&self) -> bool {
        self.run_count >= MIN_REPEATED_RUNS
    }
}

/// Computes Welch's t interval, widened by `noise` if a group has too few runs to estimate the
/// run-to-run variance.
pub fn compute_difference(
    metric: Metric,
    base: &Estimate,
    other: &Estimate,
    noise: f64,
) -> Difference {
    let shift = (other.value / base.value).ln();
    let change = shift.exp_m1();
    let without_range = |reason, verdict| Difference {
        change,
        range: None,
        no_range: Some(reason),
        verdict,
        more_runs: None,
    };
    match (base.is_among_failed, other.is_among_failed) {
        (false, false) => {}
        (false, true) => return without_range(NoRangeReason::Failed, ComparisonResult::Worse),
        (true, true) => {
            return without_range(NoRangeReason::Failed, ComparisonResult::NotDistinguishable);
        }
        (true, false) => {
            let verdict = if change < 0.0 {
                ComparisonResult::Better
            } else {
                ComparisonResult::NotDistinguishable
            };
            return without_range(NoRangeReason::BaselineFailed, verdict);
        }
    }
    if !(base.has_enough_calls && other.has_enough_calls) {
        return without_range(NoRangeReason::TooFewCalls, ComparisonResult::NotDistinguishable);
    }
    let variance = base.variance + other.variance;
    let weight = |group: &Estimate| group.variance.powi(2) / group.degrees_of_freedom;
    let measured_margin =
        student_t_99(variance.powi(2) / (weight(base) + weight(other))) * variance.sqrt();
    let assumed_noise = match metric {
        _ if base.is_repeated() && other.is_repeated() => MIN_SIGNIFICANT_CHANGE,
        Metric::Latency(_) => noise.max(PLACEMENT_NANOS / base.value.max(other.value)),
        Metric::Rate => noise,
    };
    let margin = measured_margin.hypot(assumed_noise.ln_1p());
    let log_mean_shift = other.log_mean_value - base.log_mean_value;
    let low = shift.min(log_mean_shift) - margin;
    let high = shift.max(log_mean_shift) + margin;

    let is_latency = metric != Metric::Rate;
    if is_latency
        && shift.abs() > 10_f64.ln()
        && (other.value - base.value).abs() > STALL_NANOS
        && low * high <= 0.0
    {
        return without_range(
            NoRangeReason::Stall,
            if shift > 0.0 { ComparisonResult::Worse } else { ComparisonResult::Better },
        );
    }
    let verdict = match (low > 0.0, high < 0.0) {
        (false, false) => ComparisonResult::NotDistinguishable,
        (higher, _) if higher == is_latency => ComparisonResult::Worse,
        _ => ComparisonResult::Better,
    };
    let more_runs = (verdict == ComparisonResult::NotDistinguishable)
        .then(|| estimate_more_runs([base, other], shift, assumed_noise))
        .flatten();
    Difference {
        change,
        range: Some([low.exp_m1(), high.exp_m1()]),
        no_range: None,
        verdict,
        more_runs,
    }
}

/// Returns the number of runs to add to each group for an 80% chance that a true `shift` of the
/// logarithm is significant. `assumed_noise` stands in for an unmeasured run-to-run variance.
fn estimate_more_runs(groups: [&Estimate; 2], shift: f64, assumed_noise: f64) -> Option<usize> {
    // The noise is the 99% margin of the difference of two runs.
    let assumed_variance = (assumed_noise.ln_1p() / Z_99).powi(2) / 2.0;
    let min_run_count = groups[0].run_count.min(groups[1].run_count);
    let is_sufficient = |added: &usize| {
        let [(base, base_weight), (other, other_weight)] = groups.map(|group| {
            let unmeasured = if group.is_repeated() { 0.0 } else { assumed_variance };
            let run_count = (group.run_count + added) as f64;
            let variance = (group.variance * group.run_count as f64 + unmeasured) / run_count;
            (variance, variance.powi(2) / (run_count - 1.0))
        });
        let deviation = (base + other).sqrt();
        let margin = student_t_99(deviation.powi(4) / (base_weight + other_weight)) * deviation;
        margin.hypot(MIN_SIGNIFICANT_CHANGE.ln_1p()) + Z_POWER * deviation < shift.abs()
    };
    let min_added = MIN_REPEATED_RUNS.saturating_sub(min_run_count).max(1);
    (min_added..=MAX_SUGGESTED_RUNS.saturating_sub(min_run_count)).find(is_sufficient)
}

pub fn format_run_count(count: usize) -> String {
    format!("{count} more {}", if count == 1 { "run" } else { "runs" })
}

fn log_mean(values: &[f64]) -> f64 {
    values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64
}

/// The lower bound of the variance: that of the percentile's rank if all calls were independent.
fn sampling_variance(latency: &Histogram, metric: Metric) -> f64 {
    let Metric::Latency(percentile) = metric else { return 0.0 };
    let quantile = percentile.quantile();
    let deviation = (quantile * (1.0 - quantile) / latency.count() as f64).sqrt();
    let log_latency_at =
        |deviations: f64| latency.at_quantile(quantile + deviations * deviation).max(1.0).ln();
    ((log_latency_at(2.0) - log_latency_at(-2.0)) / 4.0).powi(2)
}

/// The two-sided 99% critical value of Student's t distribution.
pub(super) fn student_t_99(degrees_of_freedom: f64) -> f64 {
    // Rounding down widens the interval, which allows for the error of Welch's approximation.
    // NaN, which results if both variances are zero, gets the minimum.
    const STEPS: [f64; 12] = [120.0, 40.0, 20.0, 14.0, 10.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.5];
    let rounded = STEPS.into_iter().find(|step| degrees_of_freedom >= *step).unwrap_or(2.0);
    StudentsT::new(0.0, 1.0, rounded).expect("the parameters are positive").inverse_cdf(0.995)
}
