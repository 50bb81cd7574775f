//! The tables of a comparison, which every output format shares.

use super::breakdown::{Breakdown, SUBSET_METRICS, SubsetComparison};
use super::comparison::Comparison;
use super::metric::Metric;
use super::run_group::RunGroup;
use super::statistics::{ComparisonResult, Difference};
use super::subset::{SubsetKind, sum_no_effect};
use crate::table::Table;
use crate::units;

const UNKNOWN: &str = "unknown";

impl Comparison {
    /// Builds the table of metric values, with a column for each run group.
    pub fn build_metric_table(&self) -> Table {
        let groups = &self.groups;
        let mut table =
            Table::new([""].into_iter().chain(groups.iter().map(|group| group.label.as_str())));
        for row in &self.rows {
            if row.metric == Metric::Rate {
                let find_max =
                    |group: &RunGroup| (group.latency.count() > 0).then(|| group.latency.max());
                table.add_row("max", groups.iter().map(find_max).map(format_latency));
                table.add_row(
                    row.metric,
                    row.values.iter().map(|value| value.map_or("-".into(), units::format_rate)),
                );
            } else {
                table.add_row(row.metric, row.values.iter().copied().map(format_latency));
            }
        }
        table.add_row(
            "calls",
            groups.iter().map(|group| units::format_count(group.counts.planned())),
        );
        table.add_row("failed", groups.iter().map(format_failed_count));
        if groups.iter().any(|group| group.sum_no_effect().is_some()) {
            table.add_row(
                "did nothing",
                groups.iter().map(|group| format_known_count(group.sum_no_effect())),
            );
        }
        table.add_row("runs", groups.iter().map(|group| group.runs.len().to_string()));
        table
    }

    /// Builds the table of differences between the group at `index` and the baseline.
    pub fn build_difference_table(&self, index: usize) -> Table {
        let mut table = Table::new(["", "change", "99% interval", "verdict"]);
        for row in &self.rows {
            let Some(Difference { change, range, no_range, verdict, .. }) = row.differences[index]
            else {
                continue;
            };
            let reason = no_range.map_or("", <&str>::from);
            let range = range.map_or(reason.into(), |ends| ends.map(format_change).join(" to "));
            table.add_row(row.metric, [format_change(change), range, verdict.name().into()]);
        }
        table
    }

    /// Builds the table of verdicts for the group at `index`. It is empty if the group or the
    /// baseline is not divided in this way, or if it would only repeat the totals. Over `max_rows`,
    /// the subsets with a significant difference are preferred.
    pub fn build_breakdown_table(
        &self,
        breakdown: &Breakdown,
        index: usize,
        max_rows: usize,
    ) -> Table {
        let columns =
            SUBSET_METRICS.iter().flat_map(|metric| [metric.to_string(), "change".into()]);
        let kind = breakdown.kind;
        let mut table =
            Table::new([kind.name().into()].into_iter().chain(columns).chain(["verdict".into()]));
        let mut entries: Vec<_> = (breakdown.entries.iter())
            .filter(|entry| entry.rows[0].values[0].or(entry.rows[0].values[index]).is_some())
            .collect();
        let is_divided = |index: usize| !self.groups[index].subsets(kind).entries.is_empty();
        if entries.len() < 2 || !is_divided(0) || !is_divided(index) {
            return table;
        }
        if entries.len() > max_rows {
            entries.sort_by_key(|entry| {
                entry.get_result(index) == Some(ComparisonResult::NotDistinguishable)
            });
        }
        for entry in entries.iter().take(max_rows) {
            table.add_row(&entry.name, self.format_breakdown_cells(entry, index));
        }
        add_omission_row(&mut table, entries.len(), max_rows);
        table
    }

    fn format_breakdown_cells(&self, entry: &SubsetComparison, index: usize) -> Vec<String> {
        let mut cells = Vec::new();
        for row in &entry.rows {
            cells.push([0, index].map(|index| format_latency(row.values[index])).join(" → "));
            cells.push(row.differences[index].map_or("-".into(), |it| format_change(it.change)));
        }
        cells.push(match entry.get_result(index) {
            Some(result) => result.name().into(),
            None if entry.rows[0].values[0].is_some() => {
                format!("only in {}", self.groups[0].label)
            }
            None => format!("only in {}", self.groups[index].label),
        });
        cells
    }
}

impl RunGroup {
    /// Builds a table of the calls of all runs together. It is empty for fewer than two subsets.
    pub fn build_subset_table(&self, kind: SubsetKind, max_rows: usize) -> Table {
        let subsets = &self.subsets(kind).entries;
        let has_no_effect = subsets.iter().any(|subset| sum_no_effect(&subset.runs).is_some());
        let mut header =
            vec![kind.name().into(), "calls/s".into(), "calls".into(), "failed".into()];
        header.extend(has_no_effect.then(|| "did nothing".into()));
        header.extend(units::Percentile::DEFAULTS.map(|percentile| percentile.to_string()));
        header.push("max".into());
        let mut table = Table::new(header);
        if subsets.len() < 2 {
            return table;
        }
        for subset in subsets.iter().take(max_rows) {
            let qps = subset.runs.iter().map(|run| run.qps).sum::<f64>() / self.runs.len() as f64;
            let counts = subset.sum_counts();
            let latency = subset.merge_latencies();
            let mut cells = vec![units::format_rate(qps)];
            cells.extend([counts.planned(), counts.failed()].map(units::format_count));
            let no_effect = if counts.ok == 0 { Some(0) } else { sum_no_effect(&subset.runs) };
            cells.extend(has_no_effect.then(|| format_known_count(no_effect)));
            cells.extend(
                units::Percentile::DEFAULTS
                    .map(|percentile| units::format_time(latency.at_percentile(percentile))),
            );
            cells.push(units::format_time(latency.max()));
            table.add_row(&subset.name, cells);
        }
        add_omission_row(&mut table, subsets.len(), max_rows);
        table
    }
}

fn add_omission_row(table: &mut Table, row_count: usize, max_rows: usize) {
    if row_count > max_rows {
        table.add_row(format!("({} more in --html)", row_count - max_rows), []);
    }
}

fn format_failed_count(group: &RunGroup) -> String {
    match group.counts.failed() {
        count if group.are_failures_known => units::format_count(count),
        0 => UNKNOWN.into(),
        count => format!("at least {}", units::format_count(count)),
    }
}

fn format_known_count(count: Option<u64>) -> String {
    count.map_or(UNKNOWN.into(), units::format_count)
}

fn format_latency(nanos: Option<f64>) -> String {
    nanos.map_or("-".into(), units::format_time)
}

/// Formats `change` as `+12.5%`, or as a factor such as `×14` from tenfold.
pub fn format_change(change: f64) -> String {
    if change >= 9.0 {
        format!("×{}", units::format_rate(change + 1.0))
    } else {
        format!("{:+.1}%", change * 100.0)
    }
}
