//! Writes HdrHistogram's text formats: the interval log (`.hlog`) and the percentile
//! table (`.hgrm`).

use std::fmt::Write;
use std::time::Duration;

use clap::ValueEnum;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use super::run::{Interval, Run};

/// Neither format has a field for the unit, so loadgen declares it in a comment.
pub const UNIT_COMMENT: &str = "#[Unit: ";

/// The unit of the values in another tool's file.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Unit {
    Ns = 1,
    #[value(alias = "µs")]
    Us = 1_000,
    Ms = 1_000_000,
    S = 1_000_000_000,
}

/// Formats the intervals of `run`, in nanoseconds. A run without a time series becomes one
/// interval.
pub fn format_hlog(run: &Run) -> String {
    // The library's header has no format version and no legend, which other tools expect.
    let mut out = format!(
        "#[Histogram log format version 1.3]\n#[StartTime: {:.3} (seconds since epoch)]\n{UNIT_COMMENT}ns]\n\
         \"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n",
        run.started
    );
    let latency = run.total.histograms.latency.clone().into();
    let total_interval =
        Interval { start: 0.0, seconds: run.seconds, counts: run.total.counts, latency };
    let mut log = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut writer = IntervalLogWriterBuilder::new()
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)
        .expect("writing to a Vec cannot fail");
    for interval in run.intervals.iter().chain(run.intervals.is_empty().then_some(&total_interval))
    {
        let [start, duration] = [interval.start, interval.seconds]
            .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        writer
            .write_histogram(interval.latency.unpack().raw(), start, duration, None)
            .expect("counts are below 2^63");
    }
    out.extend(
        String::from_utf8_lossy(&log).split_inclusive('\n').filter(|line| !line.starts_with('#')),
    );
    out
}

/// Formats the percentiles of `run`, in milliseconds as HdrHistogram's plotter expects.
pub fn format_hgrm(run: &Run) -> String {
    let latency = &run.total.histograms.latency;
    let mut out = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    // Round percentiles such as p50 and p99 get rows of their own, so that they read back exactly.
    let tails = (0..).flat_map(|nines| {
        (5..=40).rev().map(move |step| f64::from(step) / 40.0 / 10_f64.powi(nines))
    });
    for tail in tails.take_while(|tail| tail * latency.count() as f64 >= 1.0).chain([0.0]) {
        let quantile = 1.0 - tail;
        let nanos = latency.at_quantile(1.0 - tail);
        let total = latency.raw().count_between(0, nanos as u64);
        _ = write!(out, "{:12.6} {quantile:14.12} {total:10}", nanos / 1e6);
        _ = if tail > 0.0 { writeln!(out, " {:14.2}", 1.0 / tail) } else { writeln!(out) };
    }
    let [mean, deviation, max] =
        [latency.mean(), latency.raw().stdev(), latency.max()].map(|nanos| nanos / 1e6);
    _ = writeln!(out, "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]");
    _ = writeln!(out, "#[Max     = {max:12.6}, Total count    = {:12}]", latency.count());
    _ = writeln!(out, "#[Buckets = {:12}, SubBuckets     = {:12}]", latency.raw().buckets(), 2048);
    out + UNIT_COMMENT + "ms]\n"
}
