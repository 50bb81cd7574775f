//! Compares run groups for each method and for each user.

use std::collections::HashSet;

use super::metric::Metric;
use super::row::{MetricRow, combine_results};
use super::run_group::RunGroup;
use super::statistics::{ComparisonResult, Estimate};
use super::subset::SubsetKind;
use crate::units::Percentile;

/// Each further metric would add false verdicts, in proportion to the number of subsets.
pub const SUBSET_METRICS: [Metric; 2] =
    [Metric::Latency(Percentile(50.0)), Metric::Latency(Percentile(99.0))];

pub struct Breakdown {
    pub kind: SubsetKind,
    /// One entry for each name that any group has.
    pub entries: Vec<SubsetComparison>,
}

pub struct SubsetComparison {
    pub name: String,
    /// One row for each of [`SUBSET_METRICS`].
    pub rows: [MetricRow; 2],
}

impl Breakdown {
    pub fn new(groups: &[RunGroup], kind: SubsetKind, noise: f64) -> Self {
        let totals: Vec<_> = groups
            .iter()
            .map(|group| SUBSET_METRICS.map(|metric| Estimate::new(group, metric)))
            .collect();
        let compare_subset = |name: &String| {
            let rows = std::array::from_fn(|metric_index| {
                let metric = SUBSET_METRICS[metric_index];
                let estimates = groups.iter().zip(&totals).map(|(group, totals)| {
                    let subset = group.subsets(kind).find(name)?;
                    Estimate::for_subset(subset, metric, totals[metric_index].as_ref()?)
                });
                MetricRow::new(metric, &estimates.collect::<Vec<_>>(), noise)
            });
            SubsetComparison { name: name.clone(), rows }
        };
        let mut seen = HashSet::new();
        let subsets = groups.iter().flat_map(|group| &group.subsets(kind).entries);
        let names = subsets.map(|subset| &subset.name).filter(|name| seen.insert(*name));
        Self { kind, entries: names.map(compare_subset).collect() }
    }
}

impl SubsetComparison {
    /// Returns `None` unless both the baseline and the group at `index` have such calls.
    pub fn get_result(&self, index: usize) -> Option<ComparisonResult> {
        self.rows[0].differences[index].map(|_| combine_results(&self.rows, index))
    }
}
