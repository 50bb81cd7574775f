//! `loadgen sweep`: the highest rate that meets a latency target.

use anyhow::{Result, bail, ensure};
use clap::Args;
use ringcall_proto::time::duration_to_ns;

use crate::error::usage_error;
use crate::files;
use crate::load::calls::pool::CANNOT_CONNECT;
use crate::load::options::LoadOptions;
use crate::load::runner::LoadRunner;
use crate::load::schedule::Rate;
use crate::results::run::{Objective, Run, Sweep, SweepPoint};
use crate::results::sweep::{ENDED_EARLY, SweepAnswer};
use crate::save::SaveOptions;
use crate::summary::{
    build_percentile_header, describe_failure, format_percentile_cells, format_summary,
};
use crate::table::Table;
use crate::units::{self, ParseError, Percentile};

/// The search ends when a rate that meets the target and one that misses it are this close.
const PRECISION: f64 = 1.05;
/// If the first rate misses the target, the search descends to this fraction of it.
const MIN_RATE_FRACTION: f64 = 1.0 / 8.0;

#[derive(Args)]
#[command(mut_arg("duration", |arg| arg.default_value("3s").help("How long to measure each rate")))]
pub struct SweepOptions {
    /// The target, such as p99=1ms or p50=200us,p99.9=5ms. A rate at which any call fails misses it
    #[arg(long, required = true, value_name = "PERCENTILE=TIME", value_delimiter = ',', value_parser = parse_objective)]
    slo: Vec<Objective>,
    /// The first rate to try
    #[arg(long, value_name = "RATE", default_value = "1k", value_parser = units::parse_rate)]
    from: f64,
    /// The highest rate to try
    #[arg(long, value_name = "RATE", default_value = "100M", value_parser = units::parse_rate)]
    to: f64,
    #[command(flatten)]
    load: LoadOptions,
    #[command(flatten)]
    save: SaveOptions,
}

fn parse_objective(text: &str) -> Result<Objective, ParseError> {
    let (percentile, limit) =
        text.split_once('=').ok_or(ParseError::Syntax("PERCENTILE=TIME, such as p99=1ms"))?;
    let limit_us = duration_to_ns(units::parse_positive_duration(limit)?) as f64 / 1e3;
    Ok(Objective { percentile: percentile.parse::<Percentile>()?.0, limit_us })
}

pub fn run_sweep(options: &SweepOptions) -> Result<()> {
    ensure!(options.from <= options.to, usage_error("--to must not be less than --from"));
    let mut load = LoadRunner::new(&options.load)?;
    let saver = options.save.prepare_saver()?;
    let mut search = RateSearch { from: options.from, to: options.to, met: None, missed: None };
    let mut points = Vec::new();
    // The run at the best rate, or the latest run while no rate has met the target.
    let mut retained_run = Run::default();
    // The reason that the search was aborted, unless a signal interrupted it.
    let mut abort_reason = None;

    while let Some(rate) = search.next_rate() {
        let abort_message = format!("{ENDED_EARLY}, at {} calls/s", units::format_rate(rate));
        let run = match measure_rate(&mut load, rate, &options.slo) {
            Ok(run) => run,
            Err(error) if points.is_empty() => return Err(error),
            Err(error) => {
                abort_reason = Some(format!("{abort_message}: {error:#}"));
                retained_run.warnings.extend(abort_reason.clone());
                break;
            }
        };
        let met = meets_objectives(&run, &options.slo);
        let is_final = is_final(&run);
        let interrupted = run.interrupted;
        if !is_final {
            ringcall::logging::write_stderr(format_args!(
                "{:>8} calls/s: {}",
                units::format_rate(rate),
                format_status(met)
            ));
            points.push(build_point(rate, &run, met));
            search.record(rate, met);
        } else if !interrupted {
            abort_reason = Some(format!("{abort_message}: {}", describe_failure(&run)));
        }
        let can_replace = run.total.counts.planned() > 0 || points.is_empty();
        if met || (search.met.is_none() && can_replace) {
            retained_run = run;
        }
        if is_final {
            retained_run.interrupted = interrupted;
            retained_run
                .warnings
                .push(abort_reason.clone().unwrap_or(abort_message + ": it was interrupted"));
            break;
        }
    }

    points.sort_by(|a, b| a.asked_qps.total_cmp(&b.asked_qps));
    let best_qps = search.met.filter(|_| abort_reason.is_none());
    let sweep = Sweep { slo: options.slo.clone(), best_qps, points };
    let curve = build_curve_table(&sweep).to_text();
    retained_run.sweep = Some(sweep);
    let answer = SweepAnswer::new(&retained_run).expect("the run has a sweep");
    let text = format!("{answer}\n\n{curve}\n{}", format_summary(&retained_run));
    let saved = saver.save(&mut retained_run);
    let finished = load.finish();
    files::print(&text).and(saved).and(finished)?;
    if let Some(cause) = abort_reason {
        bail!(cause);
    }
    ensure!(search.met.is_some(), "no rate met the target");
    Ok(())
}

/// Retries a missed target once, so that a transient latency spike does not end the search.
fn measure_rate(load: &mut LoadRunner, rate: f64, slo: &[Objective]) -> Result<Run> {
    let run = load.run(&Rate::steady(rate))?;
    if meets_objectives(&run, slo) || is_final(&run) {
        Ok(run)
    } else {
        load.run(&Rate::steady(rate))
    }
}

fn is_final(run: &Run) -> bool {
    run.interrupted || is_out_of_service(run)
}

/// Whether no call succeeded or the server became unreachable. Such a run does not measure its
/// rate.
fn is_out_of_service(run: &Run) -> bool {
    let is_unreachable = run.warnings.iter().any(|text| text.starts_with(CANNOT_CONNECT));
    run.total.counts.ok == 0 || (is_unreachable && !run.succeeded())
}

fn meets_objectives(run: &Run, slo: &[Objective]) -> bool {
    let is_met = |objective: &Objective| {
        run.total.histograms.latency.at_percentile(Percentile(objective.percentile))
            <= objective.limit_us * 1e3
    };
    run.succeeded() && !run.interrupted && slo.iter().all(is_met)
}

fn build_point(asked_qps: f64, run: &Run, met: bool) -> SweepPoint {
    let latency = &run.total.histograms.latency;
    let qps = run.total.qps;
    let counts = run.total.counts;
    SweepPoint {
        asked_qps,
        qps,
        met,
        counts,
        latency_us: latency.summarize(),
        latency: latency.clone().into(),
    }
}

fn format_status(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

fn build_curve_table(sweep: &Sweep) -> Table {
    let mut table = Table::new(build_percentile_header(&["asked", "reached", "target", "failed"]));
    for point in &sweep.points {
        let cells = [
            units::format_rate(point.qps),
            format_status(point.met).into(),
            units::format_count(point.counts.failed()),
        ];
        table.add_row(
            units::format_rate(point.asked_qps),
            cells.into_iter().chain(format_percentile_cells(&point.latency.unpack())),
        );
    }
    table
}

/// Doubles the rate until it misses the target, then bisects.
struct RateSearch {
    from: f64,
    to: f64,
    /// The highest rate that met the target.
    met: Option<f64>,
    /// The lowest rate that missed it.
    missed: Option<f64>,
}

impl RateSearch {
    fn next_rate(&self) -> Option<f64> {
        match (self.met, self.missed) {
            (None, None) => Some(self.from),
            (Some(met), None) => (met < self.to).then(|| self.to.min(2.0 * met)),
            (None, Some(missed)) => {
                Some(missed / 2.0).filter(|rate| *rate >= self.from * MIN_RATE_FRACTION)
            }
            (Some(met), Some(missed)) => {
                let middle = (met * missed).sqrt().round();
                (missed / met > PRECISION && met < middle && middle < missed).then_some(middle)
            }
        }
    }

    fn record(&mut self, rate: f64, met: bool) {
        *(if met { &mut self.met } else { &mut self.missed }) = Some(rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_best_rate(capacity: f64) -> Option<f64> {
        let mut search = RateSearch { from: 1e3, to: 1e6, met: None, missed: None };
        while let Some(rate) = search.next_rate() {
            search.record(rate, rate <= capacity);
        }
        search.met
    }

    #[test]
    fn search_converges_to_within_precision_of_capacity() {
        for capacity in [130.0, 999.0, 1000.0, 54_321.0, 999_999.0] {
            let best = find_best_rate(capacity).unwrap();
            assert!(best <= capacity && best * PRECISION >= capacity, "{best} for {capacity}");
        }
        assert_eq!(find_best_rate(5e6), Some(1e6));
        assert_eq!(find_best_rate(10.0), None);
    }
}
