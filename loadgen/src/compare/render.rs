//! Renders a comparison as text or Markdown, and words its conclusions.

use std::collections::BTreeMap;

use super::comparison::Comparison;
use super::run_group::RunGroup;
use super::statistics::{
    ComparisonResult, MAX_SUGGESTED_RUNS, MIN_REPEATED_RUNS, format_run_count,
};
use super::subset::SubsetKind;
use super::tables::format_change;
use crate::results::sweep::{SweepAnswer, SweepOutcome};
use crate::table::{Table, escape_control, escape_markdown};
use crate::units;

/// The limit of a table of methods or users. The HTML report and JSON have all rows.
const MAX_SUBSET_ROWS: usize = 40;

enum Block {
    Heading(String),
    Paragraph(String),
    Table(Table),
    Warning(String),
}

impl Comparison {
    pub fn to_text(&self) -> String {
        let mut out = String::new();
        let mut is_adjacent = true;
        for block in self.build_blocks() {
            let is_warning = matches!(block, Block::Warning(_));
            if !is_adjacent && !is_warning {
                out.push('\n');
            }
            is_adjacent = matches!(block, Block::Heading(_));
            out += &match block {
                Block::Heading(text) | Block::Paragraph(text) => escape_control(&text) + "\n",
                Block::Table(table) => table.to_text(),
                Block::Warning(text) => format!("warning: {}\n", escape_control(&text)),
            };
        }
        out
    }

    pub fn to_markdown(&self) -> String {
        let blocks = self.build_blocks().into_iter().map(|block| match block {
            Block::Heading(text) => format!("**{}**\n", escape_markdown(&text)),
            Block::Paragraph(text) => escape_markdown(&text) + "\n",
            Block::Table(table) => table.to_markdown(),
            Block::Warning(text) => format!("> Warning: {}\n", escape_markdown(&text)),
        });
        blocks.collect::<Vec<_>>().join("\n")
    }

    fn build_blocks(&self) -> Vec<Block> {
        let mut blocks: Vec<_> = self.describe_sweeps().into_iter().map(Block::Paragraph).collect();
        blocks.push(Block::Table(self.build_metric_table()));
        if let [group] = &self.groups[..] {
            blocks.extend(
                SubsetKind::ALL
                    .map(|kind| Block::Table(group.build_subset_table(kind, MAX_SUBSET_ROWS))),
            );
        }
        for index in 1..self.groups.len() {
            let [baseline, label] = [0, index].map(|index| &self.groups[index].label);
            let result = self.overall_result(index).name();
            blocks.push(Block::Heading(format!("{label} against {baseline}: {result}")));
            blocks.push(Block::Table(self.build_difference_table(index)));
            blocks.extend(self.breakdowns.iter().map(|breakdown| {
                Block::Table(self.build_breakdown_table(breakdown, index, MAX_SUBSET_ROWS))
            }));
            blocks.extend(self.describe_needed_runs(index).map(Block::Paragraph));
        }
        blocks.extend(self.describe_intervals().map(Block::Paragraph));
        blocks.extend(self.warnings.iter().cloned().map(Block::Warning));
        blocks.retain(|block| !matches!(block, Block::Table(table) if table.is_empty()));
        blocks
    }

    /// Returns the answers of the groups that are sweeps.
    pub fn describe_sweeps(&self) -> Vec<String> {
        let describe = |group: &RunGroup| {
            let sentences = describe_sweep_answers(&group.sweep_answers);
            sentences.into_iter().map(|text| format!("{}: {text}", group.label)).collect::<Vec<_>>()
        };
        self.groups.iter().flat_map(describe).collect()
    }

    /// Says how many more runs would decide the undecided metrics of the group at `index`.
    pub fn describe_needed_runs(&self, index: usize) -> Option<String> {
        let mut changes_by_run_count = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            if let Some(difference) = row.differences[index]
                && let Some(run_count) = difference.more_runs
            {
                let change = format!("{} {}", row.metric, format_change(difference.change));
                changes_by_run_count.entry(run_count).or_default().push(change);
            }
        }
        let clauses: Vec<_> = (changes_by_run_count.iter())
            .map(|(count, changes)| {
                format!("{} for {}", format_run_count(*count), changes.join(" and "))
            })
            .collect();
        if !clauses.is_empty() {
            return Some(format!(
                "To tell these changes from noise, add to each group about {}.",
                clauses.join(", ")
            ));
        }
        let has_intervals =
            self.rows.iter().any(|row| row.differences[index].is_some_and(|it| it.range.is_some()));
        (has_intervals && self.overall_result(index) == ComparisonResult::NotDistinguishable).then(|| {
            format!("At this noise, changes so small would take over {MAX_SUGGESTED_RUNS} runs in each group to confirm.")
        })
    }

    /// Describes how the confidence intervals were estimated, or returns `None` for a single group.
    pub fn describe_intervals(&self) -> Option<String> {
        (self.groups.len() > 1).then(|| {
            if self.groups.iter().all(|group| group.runs.len() >= MIN_REPEATED_RUNS) {
                return "The intervals come from the spread of the repeated runs.".into();
            }
            format!(
                "With fewer than {MIN_REPEATED_RUNS} runs in a directory, the intervals assume {} of noise between runs.",
                units::format_percent(self.noise)
            )
        })
    }
}

/// Returns one sentence for repeated sweeps that all found the limit of one target, and otherwise a
/// sentence for each.
fn describe_sweep_answers(answers: &[SweepAnswer]) -> Vec<String> {
    let find_limit = |answer: &SweepAnswer| {
        answer.met_qps.filter(|_| {
            answer.outcome == SweepOutcome::Bounded && answer.target == answers[0].target
        })
    };
    if let Some(mut rates) = answers.iter().map(find_limit).collect::<Option<Vec<_>>>() {
        rates.sort_by(f64::total_cmp);
        if let [low, .., high] = rates[..] {
            let SweepAnswer { target, .. } = &answers[0];
            let count = rates.len();
            return vec![format!(
                "The highest rate that meets {target} is {low} to {high} calls/s in {count} sweeps."
            )];
        }
    }
    let mut sentences: Vec<_> = answers.iter().map(SweepAnswer::to_string).collect();
    sentences.dedup();
    sentences
}
