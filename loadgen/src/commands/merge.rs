//! `loadgen merge`: combines runs that loaded one server concurrently.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::error::usage_error;
use crate::files;
use crate::results::hdr::Unit;
use crate::results::input::read_run;
use crate::results::run::Run;
use crate::results::settings::RunSettings;
use crate::results::sum::RunSum;
use crate::save::SaveOptions;
use crate::summary::format_summary;

/// Runs are concurrent if their start times and durations differ by at most this fraction of the
/// first run's duration.
const START_TOLERANCE: f64 = 0.1;

#[derive(Args)]
pub struct MergeOptions {
    /// Result files, or .hlog or .hgrm files; - is stdin
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The unit of .hlog and .hgrm files that declare none
    #[arg(long, value_enum)]
    unit: Option<Unit>,
    #[command(flatten)]
    save: SaveOptions,
}

pub fn run_merge(options: &MergeOptions) -> Result<()> {
    let mut merger = Merger::default();
    for path in &options.runs {
        merger.add(path, read_run(path, options.unit)?)?;
    }
    let saver = options.save.prepare_saver()?;
    let mut sum = merger.finish();
    ensure!(sum.total.counts.planned() > 0, "these runs contain no calls");
    saver.save(&mut sum)?;
    files::print(&format_summary(&sum))
}

/// The accumulated sum, and the per-run data that the sum does not retain.
#[derive(Default)]
struct Merger<'a> {
    sum: RunSum,
    labels: Vec<String>,
    settings: Vec<RunSettings>,
    /// The start time and duration of each run, in seconds.
    spans: Vec<[f64; 2]>,
    /// Maps each encoded latency histogram to the files that contain it and their start times, if
    /// known.
    seen: HashMap<String, Vec<(&'a Path, Option<f64>)>>,
    is_series_missing: bool,
    has_unknown_failures: bool,
}

impl<'a> Merger<'a> {
    fn add(&mut self, path: &'a Path, mut run: Run) -> Result<()> {
        self.reject_duplicate(path, &run)?;
        self.has_unknown_failures |= !run.are_failures_known();
        if !run.are_failures_known() && run.warnings.is_empty() {
            let rate = if run.seconds > 0.0 { "" } else { ", and it holds no rate" };
            run.warnings.push(format!(
                "the file does not say which calls failed, so all count as ok{rate}"
            ));
        }
        for warning in &mut run.warnings {
            *warning = format!("{}: {warning}", files::describe_input(path));
        }
        if !run.label.is_empty() && self.labels.last() != Some(&run.label) {
            self.labels.push(run.label.clone());
        }
        self.settings.extend(run.settings.clone());
        self.spans.push([run.started, run.seconds]);
        self.is_series_missing |= run.intervals.is_empty() && run.total.counts.planned() > 0;
        self.sum.add(run);
        Ok(())
    }

    /// Rejects a run that was already added, from a copy or in another format, because it would
    /// double the rate.
    fn reject_duplicate(&mut self, path: &'a Path, run: &Run) -> Result<()> {
        let started = (!run.is_imported()).then_some(run.started);
        let candidates = self.seen.entry(run.total.histograms.latency.encode()).or_default();
        let same =
            candidates.iter().find(|(_, other)| other.zip(started).is_none_or(|(a, b)| a == b));
        if let Some((first, _)) = same {
            bail!(usage_error(format!(
                "{} and {} contain the same run",
                files::describe_input(first),
                files::describe_input(path)
            )));
        }
        candidates.push((path, started));
        Ok(())
    }

    fn were_simultaneous(&self) -> bool {
        // Another tool's file has 0 for a time that it does not state.
        let list_known = |index: usize| {
            self.spans.iter().map(move |span| span[index]).filter(|time| *time > 0.0)
        };
        let tolerance = START_TOLERANCE * list_known(1).next().unwrap_or(0.0);
        [0, 1].into_iter().all(|index| {
            let first = list_known(index).next().unwrap_or(0.0);
            list_known(index).all(|time| (time - first).abs() <= tolerance)
        })
    }

    fn finish(self) -> Run {
        let mut warnings = RunSettings::describe_differences(self.settings.iter());
        if !self.were_simultaneous() {
            warnings.push(
                "the runs did not start and end together, so the server never saw the summed rate"
                    .into(),
            );
        }
        let mut sum = self.sum.finish();
        let parts = self.settings;
        sum.label = self.labels.join(" + ");
        sum.warnings.extend(warnings);
        sum.failures_known =
            (self.has_unknown_failures || sum.is_imported()).then_some(!self.has_unknown_failures);
        if self.is_series_missing {
            sum.intervals.clear();
        }
        if let Some(total) = &mut sum.settings {
            total.connections = parts.iter().map(|part| part.connections).sum();
            total.threads = parts.iter().map(|part| part.threads).sum();
            total.qps = parts.iter().map(|part| part.qps.as_str()).collect::<Vec<_>>().join(" + ");
        }
        sum
    }
}
