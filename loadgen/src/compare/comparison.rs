//! The metrics of several run groups, and their differences from the baseline.

use super::breakdown::Breakdown;
use super::metric::Metric;
use super::row::{MetricRow, combine_results};
use super::run_group::RunGroup;
use super::statistics::{ComparisonResult, Estimate, MIN_REPEATED_RUNS};
use super::subset::SubsetKind;
use crate::results::settings::RunSettings;
use crate::units::{self, Percentile};

pub struct Comparison {
    /// The first group is the baseline.
    pub groups: Vec<RunGroup>,
    pub warnings: Vec<String>,
    pub breakdowns: [Breakdown; 2],
    pub(super) rows: Vec<MetricRow>,
    pub(super) noise: f64,
}

impl Comparison {
    /// Compares the default percentiles, the rate and `extra_metrics`.
    pub fn new(groups: Vec<RunGroup>, extra_metrics: &[Metric], noise: f64) -> Self {
        let mut metrics = Vec::from(Percentile::DEFAULTS.map(Metric::Latency));
        metrics.extend(extra_metrics.iter().copied().chain([Metric::Rate]));
        metrics.sort_by(|a, b| a.partial_cmp(b).expect("percentiles are numbers"));
        metrics.dedup();
        let row = |metric| {
            let estimates: Vec<_> =
                groups.iter().map(|group| Estimate::new(group, metric)).collect();
            let mut row = MetricRow::new(metric, &estimates, noise);
            for (difference, group) in row.differences.iter_mut().zip(&groups) {
                difference.take_if(|_| {
                    metric == Metric::Rate && !are_rates_comparable(&groups[0], group)
                });
            }
            row
        };
        let rows = metrics.into_iter().map(row).collect();
        let breakdowns = SubsetKind::ALL.map(|kind| Breakdown::new(&groups, kind, noise));
        Self { warnings: collect_warnings(&groups), breakdowns, rows, groups, noise }
    }

    /// Combines the results of all metrics for the group at `index`.
    pub fn overall_result(&self, index: usize) -> ComparisonResult {
        combine_results(&self.rows, index)
    }
}

/// Achieved rates are comparable only if the requested rates are equal, or if sweeps chose both.
/// Another tool's rate includes its failed calls.
fn are_rates_comparable(a: &RunGroup, b: &RunGroup) -> bool {
    if [a, b].iter().any(|group| group.first.is_imported() && group.counts.failed() > 0) {
        return false;
    }
    let a = &a.first;
    let b = &b.first;
    a.asked_qps == b.asked_qps || (a.sweep.is_some() && b.sweep.is_some())
}

fn collect_warnings(groups: &[RunGroup]) -> Vec<String> {
    let runs = groups.iter().flat_map(|group| &group.runs);
    let mut warnings = RunSettings::describe_differences(runs.flat_map(|run| &run.settings));
    for group in groups {
        let label = &group.label;
        if group.counts.failed() > 0 && !group.first.is_imported() {
            let percentage = units::format_percent(group.counts.failed_fraction());
            warnings.push(format!(
                "{label}: {percentage} of the calls failed, and count as if they had timed out"
            ));
        }
        if group.runs.len() < MIN_REPEATED_RUNS
            && group.runs.iter().any(|run| run.intervals.is_empty())
        {
            warnings.push(format!(
                "{label}: the file has no time series, so its tail is less certain than shown"
            ));
        }
        let runs_with_warnings: Vec<_> =
            group.runs.iter().filter(|run| !run.warnings.is_empty()).collect();
        let scope = match group.runs.len() {
            1 => label.clone(),
            runs => format!(
                "{label} ({} of {runs} runs have warnings; the first)",
                runs_with_warnings.len()
            ),
        };
        warnings.extend(
            runs_with_warnings
                .iter()
                .take(1)
                .flat_map(|run| &run.warnings)
                .map(|text| format!("{scope}: {text}")),
        );
    }
    warnings
}
