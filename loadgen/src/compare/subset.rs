//! The calls of one method or one user, over all runs of a group.

use std::collections::BTreeMap;

use crate::results::histogram::{Histogram, PackedHistogram};
use crate::results::run::{CallStatistics, Counts, UserStatistics};

/// A set of calls in one run.
pub struct CallSummary {
    pub counts: Counts,
    pub no_effect: Option<u64>,
    pub qps: f64,
    pub latency: PackedHistogram,
}

impl From<CallStatistics> for CallSummary {
    fn from(CallStatistics { counts, no_effect, qps, histograms }: CallStatistics) -> Self {
        Self { counts, no_effect, qps, latency: histograms.latency.into() }
    }
}

impl From<UserStatistics> for CallSummary {
    fn from(UserStatistics { counts, qps, latency, .. }: UserStatistics) -> Self {
        Self { counts, no_effect: None, qps, latency }
    }
}

/// How the calls of a run are divided.
#[derive(Clone, Copy, PartialEq)]
pub enum SubsetKind {
    /// By method, or by step of a sequence.
    Method,
    User,
}

impl SubsetKind {
    pub const ALL: [Self; 2] = [Self::Method, Self::User];

    pub fn name(self) -> &'static str {
        match self {
            Self::Method => "method",
            Self::User => "user",
        }
    }
}

/// The subsets of one kind, in order of first appearance.
#[derive(Default)]
pub struct Subsets {
    pub entries: Vec<Subset>,
    indexes: BTreeMap<String, usize>,
}

pub struct Subset {
    pub name: String,
    /// One entry for each run that has such calls.
    pub runs: Vec<CallSummary>,
}

impl Subsets {
    pub fn add(&mut self, name: String, calls: CallSummary) {
        if calls.counts.planned() == 0 {
            return;
        }
        let index = *self.indexes.entry(name).or_insert_with_key(|name| {
            self.entries.push(Subset { name: name.clone(), runs: Vec::new() });
            self.entries.len() - 1
        });
        self.entries[index].runs.push(calls);
    }

    pub fn find(&self, name: &str) -> Option<&Subset> {
        self.indexes.get(name).map(|index| &self.entries[*index])
    }
}

impl Subset {
    pub fn sum_counts(&self) -> Counts {
        let mut counts = Counts::default();
        for run in &self.runs {
            counts += run.counts;
        }
        counts
    }

    pub fn merge_latencies(&self) -> Histogram {
        let mut latency = Histogram::default();
        for run in &self.runs {
            latency.add(&run.latency.unpack());
        }
        latency
    }
}

/// Returns the number of calls without effect, or `None` if it is unknown for any of `runs`.
pub fn sum_no_effect<'a>(runs: impl IntoIterator<Item = &'a CallSummary>) -> Option<u64> {
    runs.into_iter().try_fold(0, |sum: u64, run| Some(sum.saturating_add(run.no_effect?)))
}
