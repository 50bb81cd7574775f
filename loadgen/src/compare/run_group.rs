//! One column of a comparison: a single run, or a directory of repeated runs.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::subset::{CallSummary, SubsetKind, Subsets, sum_no_effect};
use crate::files;
use crate::results::hdr::Unit;
use crate::results::histogram::Histogram;
use crate::results::input::read_run;
use crate::results::run::{Counts, Failure, Interval, Run};
use crate::results::settings::RunSettings;
use crate::results::sweep::SweepAnswer;

pub struct RunGroup {
    pub label: String,
    /// The only run that is retained in full, for the details in the report.
    pub first: Run,
    /// All runs, including the first.
    pub runs: Vec<RunSummary>,
    /// The merged latency histogram of all runs.
    pub latency: Histogram,
    pub counts: Counts,
    /// If not, the failures in `counts` are lower bounds.
    pub are_failures_known: bool,
    /// One entry for each run that is a sweep.
    pub sweep_answers: Vec<SweepAnswer>,
    methods: Subsets,
    users: Subsets,
}

/// The per-run data that a comparison needs. A full [`Run`] holds megabytes of histograms.
pub struct RunSummary {
    pub total: CallSummary,
    pub intervals: Vec<Interval>,
    pub settings: Option<RunSettings>,
    pub warnings: Vec<String>,
    pub failures: Vec<Failure>,
}

impl RunGroup {
    pub fn new(first: Run) -> Self {
        let mut group = Self {
            label: first.label.clone(),
            first: first.clone(),
            runs: Vec::new(),
            latency: Histogram::default(),
            counts: Counts::default(),
            are_failures_known: true,
            sweep_answers: Vec::new(),
            methods: Subsets::default(),
            users: Subsets::default(),
        };
        group.add(first);
        group
    }

    /// Adds `run`. The group keeps its label only if all its runs have the same label.
    pub fn add(&mut self, run: Run) {
        self.are_failures_known &= run.are_failures_known();
        self.sweep_answers.extend(SweepAnswer::new(&run));
        let Run { label, total, methods, users, intervals, settings, warnings, failures, .. } = run;
        if label != self.label {
            self.label.clear();
        }
        self.latency.add(&total.histograms.latency);
        self.counts += total.counts;
        for method in methods {
            self.methods.add(method.name, method.outcome.into());
        }
        for user in users {
            self.users.add(user.name.clone(), user.into());
        }
        self.runs.push(RunSummary { total: total.into(), intervals, settings, warnings, failures });
    }

    pub fn subsets(&self, kind: SubsetKind) -> &Subsets {
        match kind {
            SubsetKind::Method => &self.methods,
            SubsetKind::User => &self.users,
        }
    }

    pub fn sum_no_effect(&self) -> Option<u64> {
        sum_no_effect(self.runs.iter().map(|run| &run.total))
    }

    /// Reads one group per path. Its label is the label of its runs, else the file name; duplicate
    /// labels are replaced by the path.
    pub fn read_all(paths: &[PathBuf], unit: Option<Unit>) -> Result<Vec<Self>> {
        let mut groups =
            paths.iter().map(|path| Self::read(path, unit)).collect::<Result<Vec<_>>>()?;
        let mut label_counts = HashMap::<_, usize>::new();
        for group in &groups {
            *label_counts.entry(group.label.clone()).or_default() += 1;
        }
        for (group, path) in groups.iter_mut().zip(paths) {
            if label_counts[&group.label] > 1 {
                group.label = path.display().to_string();
            }
        }
        Ok(groups)
    }

    fn read(path: &Path, unit: Option<Unit>) -> Result<Self> {
        let (files, name) = if path.is_dir() && !files::is_standard_stream(path) {
            (list_run_files(path)?, path.file_name())
        } else {
            (vec![path.into()], path.file_stem())
        };
        let mut group = Self::new(read_run(&files[0], unit)?);
        for file in &files[1..] {
            group.add(read_run(file, unit)?);
        }
        if group.label.is_empty() {
            group.label = files::describe_input(name.map_or(path, Path::new));
        }
        Ok(group)
    }
}

/// Lists the files of the most detailed format in `directory`, because one run may be saved in all
/// three formats.
fn list_run_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {}", directory.display()))?;
    paths.retain(|path| {
        path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    let has_extension = |path: &PathBuf, kind| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(kind))
    };
    let kind = ["json", "hlog", "hgrm"]
        .into_iter()
        .find(|kind| paths.iter().any(|path| has_extension(path, *kind)));
    paths.retain(|path| kind.is_some_and(|kind| has_extension(path, kind)));
    ensure!(!paths.is_empty(), "{} contains no .json, .hlog or .hgrm file", directory.display());
    paths.sort();
    Ok(paths)
}
