//! One metric of every run group.

use super::metric::Metric;
use super::statistics::{ComparisonResult, Difference, Estimate, compute_difference};

/// Its vectors have an entry for each run group. The first group is the baseline.
pub struct MetricRow {
    pub metric: Metric,
    pub values: Vec<Option<f64>>,
    pub differences: Vec<Option<Difference>>,
}

impl MetricRow {
    pub fn new(metric: Metric, estimates: &[Option<Estimate>], noise: f64) -> Self {
        let compare = |index: usize| {
            let baseline = estimates[0].as_ref().filter(|_| index > 0)?;
            Some(compute_difference(metric, baseline, estimates[index].as_ref()?, noise))
        };
        Self {
            metric,
            values: estimates.iter().map(|estimate| Some(estimate.as_ref()?.value)).collect(),
            differences: (0..estimates.len()).map(compare).collect(),
        }
    }
}

/// Combines the results of `rows` for the group at `index`.
pub fn combine_results(rows: &[MetricRow], index: usize) -> ComparisonResult {
    let results = rows.iter().filter_map(|row| Some(row.differences[index]?.verdict));
    results.fold(ComparisonResult::NotDistinguishable, ComparisonResult::combine)
}
