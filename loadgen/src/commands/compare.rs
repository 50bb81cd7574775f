//! `loadgen compare`: compares each run group with the first, which is the baseline.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::compare::comparison::Comparison;
use crate::compare::limit::Limit;
use crate::compare::run_group::RunGroup;
use crate::error::usage_error;
use crate::files::{self, OutputFile};
use crate::report::page::render_report;
use crate::results::hdr::Unit;
use crate::units;

#[derive(Args)]
pub struct CompareOptions {
    /// Result files, .hlog or .hgrm files, or directories of repeated runs. The first is the
    /// baseline; - is stdin
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Write a self-contained HTML report; - is stdout
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit 1 if a metric regresses significantly and by more than this: p99=10%, qps=5%
    #[arg(long, value_name = "METRIC=PERCENT", value_delimiter = ',')]
    fail_above: Vec<Limit>,
    /// The output format
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The unit of .hlog and .hgrm files that declare none
    #[arg(long, value_enum)]
    unit: Option<Unit>,
    /// The run-to-run noise to assume for a group of fewer than three runs
    #[arg(long, value_name = "PERCENT", default_value = "15%", value_parser = units::parse_percentage)]
    noise: f64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

pub fn run_compare(options: &CompareOptions) -> Result<()> {
    ensure!(
        options.fail_above.is_empty() || options.runs.len() > 1,
        usage_error("--fail-above requires at least two runs")
    );
    let groups = RunGroup::read_all(&options.runs, options.unit)?;
    let report_file = options.html.as_deref().map(OutputFile::validate).transpose()?;
    let limited_metrics: Vec<_> = options.fail_above.iter().map(|limit| limit.metric).collect();
    let comparison = Comparison::new(groups, &limited_metrics, options.noise);
    if let Some(report_file) = report_file {
        report_file.write(&render_report(&comparison))?;
    }
    files::print(&match options.format {
        Format::Text => comparison.to_text(),
        Format::Markdown => comparison.to_markdown(),
        Format::Json => comparison.to_json(),
    })?;
    comparison.enforce_limits(&options.fail_above)
}
