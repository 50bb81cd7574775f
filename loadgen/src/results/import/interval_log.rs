//! Reads HdrHistogram's interval log: lines of `[Tag=name,]start,length,max,histogram`.

use anyhow::{Context, Result, bail, ensure};

use super::lines::{Line, parse_number, trim_cell};
use crate::results::histogram::Histogram;
use crate::results::run::{Counts, Interval, Run};

/// The base64 form of the cookie of every compressed histogram of integers.
const HISTOGRAM_PREFIX: &str = "HIST";
/// The same for `DoubleHistogram`.
const DOUBLE_HISTOGRAM_PREFIX: &str = "DHIST";
/// The same for encoding V2, the only one that the `hdrhistogram` crate reads.
const V2_PREFIX: &str = "HISTF";
/// A larger timestamp is a time since the Unix epoch, and not since the start of the log.
const MIN_ABSOLUTE_SECONDS: f64 = 1e9;
/// A larger timestamp is in milliseconds since the Unix epoch.
const MIN_ABSOLUTE_MILLIS: f64 = 1e12;
/// The rounding error of timestamps with three decimals.
const ROUNDING_SECONDS: f64 = 0.002;

pub fn is_interval_line(line: &str) -> bool {
    let last_cell = line.rsplit_once([',', ';']).map_or("", |(_, cell)| trim_cell(cell));
    !line.starts_with('#')
        && (last_cell.starts_with(HISTOGRAM_PREFIX)
            || last_cell.starts_with(DOUBLE_HISTOGRAM_PREFIX))
}

/// Returns a run with the times, the intervals and the latencies of the log.
pub fn parse_log(lines: &[Line], unit_nanos: u64) -> Result<Run> {
    let mut intervals = parse_intervals(lines, unit_nanos)?;
    let first_start = intervals.first().context("the file contains no calls")?.start;
    let has_end_times = has_end_times(&intervals);
    let scale = if first_start >= MIN_ABSOLUTE_MILLIS { 1e-3 } else { 1.0 };
    for interval in &mut intervals {
        interval.seconds =
            (interval.seconds - if has_end_times { interval.start } else { 0.0 }) * scale;
        interval.start = (interval.start - first_start) * scale;
    }
    let started = match first_start * scale {
        absolute @ MIN_ABSOLUTE_SECONDS.. => absolute,
        relative => find_base_time(lines).map_or(0.0, |base| base + relative),
    };
    let total = Interval::sum(&intervals);
    if total.seconds == 0.0 {
        intervals.clear();
    }
    let mut run = Run { started, seconds: total.seconds, intervals, ..Run::default() };
    run.total.histograms.latency = total.latency.unpack();
    Ok(run)
}

/// Returns the intervals with their first two columns as written.
fn parse_intervals(lines: &[Line], unit_nanos: u64) -> Result<Vec<Interval>> {
    let mut intervals: Vec<Interval> = Vec::new();
    let mut first_tag = None;
    for &(number, line) in lines {
        if line.starts_with('#') || line.contains("StartTimestamp") {
            continue;
        }
        let (tag, interval) =
            parse_interval(line, unit_nanos).with_context(|| format!("line {number}"))?;
        let first_tag = *first_tag.get_or_insert(tag);
        ensure!(
            tag == first_tag,
            "line {number}: tags '{first_tag}' and '{tag}' are different series; keep one"
        );
        ensure!(
            intervals.last().is_none_or(|last| last.start <= interval.start),
            "line {number} starts before the previous interval: keep one log in a file"
        );
        intervals.push(interval);
    }
    Ok(intervals)
}

fn parse_interval(line: &str, unit_nanos: u64) -> Result<(&str, Interval)> {
    let cells: Vec<_> = line.split(',').map(trim_cell).collect();
    let tag = cells[0].strip_prefix("Tag=");
    let [start, length, _max, histogram] = cells[usize::from(tag.is_some())..] else {
        bail!("expected start,length,max,histogram, such as 0.000,1.000,2.500,HIST...");
    };
    ensure!(
        !histogram.starts_with(DOUBLE_HISTOGRAM_PREFIX),
        "a DoubleHistogram cannot be read: export its percentile table"
    );
    ensure!(
        histogram.starts_with(V2_PREFIX) || !histogram.starts_with(HISTOGRAM_PREFIX),
        "the histogram's encoding is older than V2: export its percentile table"
    );
    let latency = Histogram::decode(histogram, unit_nanos)?;
    let interval = Interval {
        start: parse_number(start)?,
        seconds: parse_number(length)?,
        counts: Counts { ok: latency.count(), ..Counts::default() },
        latency: latency.into(),
    };
    Ok((tag.unwrap_or(""), interval))
}

/// Whether the second column holds each interval's end, as some libraries write, and not its
/// length. As lengths, such values would overlap the next interval or span decades.
fn has_end_times(intervals: &[Interval]) -> bool {
    let overlaps_next = |get_end: fn(&Interval) -> f64| {
        (intervals.array_windows())
            .any(|[interval, next]| get_end(interval) > next.start + ROUNDING_SECONDS)
    };
    let is_valid_as_end = intervals.iter().all(|interval| interval.seconds >= interval.start)
        && !overlaps_next(|interval| interval.seconds);
    is_valid_as_end
        && (intervals[0].start >= MIN_ABSOLUTE_SECONDS
            || overlaps_next(|interval| interval.start + interval.seconds))
}

/// Returns the time to which relative timestamps refer, in seconds since the Unix epoch.
fn find_base_time(lines: &[Line]) -> Option<f64> {
    ["#[BaseTime:", "#[StartTime:"].into_iter().find_map(|prefix| {
        let value = lines.iter().find_map(|(_, line)| line.strip_prefix(prefix))?;
        parse_number(value.split_whitespace().next()?).ok()
    })
}
