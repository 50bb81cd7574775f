//! Builds the charts of the report from the run groups.

use super::chart::{Axis, Chart, Line, Style, find_value_range};
use crate::compare::run_group::RunGroup;
use crate::results::histogram::{PackedHistogram, log_edges};
use crate::results::run::Interval;
use crate::units::{self, Percentile};

const POINTS_PER_NINE: i32 = 20;
const MAX_NINES: i32 = 6;
const BINS: usize = 100;
const MAX_TIME_POINTS: usize = 240;
const MEDIAN: Percentile = Percentile(50.0);
const TAIL: Percentile = Percentile(99.0);

pub fn build_charts(groups: &[RunGroup]) -> [Chart; 5] {
    let series: Vec<_> = groups
        .iter()
        .map(|group| Interval::regroup(&group.first.intervals, MAX_TIME_POINTS))
        .collect();
    [
        build_sweep_chart(groups),
        build_percentile_chart(groups),
        build_histogram_chart(groups),
        build_latency_series_chart(groups, &series),
        build_rate_series_chart(groups, &series),
    ]
}

fn build_percentile_chart(groups: &[RunGroup]) -> Chart {
    let max_call_count = groups.iter().map(|group| group.latency.count()).max().unwrap_or(0);
    let nines = ((max_call_count as f64).log10().ceil() as i32).clamp(1, MAX_NINES);
    let lines = build_group_lines(groups, Style::Solid, |_, group| {
        let inverses = (0..=nines * POINTS_PER_NINE)
            .map(|step| 10_f64.powf(f64::from(step) / f64::from(POINTS_PER_NINE)));
        let measured = inverses.take_while(|inverse| *inverse < 1.2 * group.latency.count() as f64);
        measured.map(|inverse| (inverse, group.latency.at_quantile(1.0 - 1.0 / inverse))).collect()
    });
    let note =
        "Lower is better. Each step to the right is a tail with one tenth of the calls.".into();
    Chart {
        title: "Latency by percentile",
        note,
        x: Axis::nines(nines),
        y: Axis::log(y_values(&lines), units::format_time),
        lines,
    }
}

fn build_histogram_chart(groups: &[RunGroup]) -> Chart {
    let (low, high) = find_value_range(
        groups.iter().flat_map(|group| [group.latency.min(), group.latency.max()]),
    );
    let edges = log_edges(low, high, BINS);
    let lines = build_group_lines(groups, Style::Filled, |_, group| {
        if group.latency.count() == 0 {
            return Vec::new();
        }
        let fractions = group
            .latency
            .count_in_bins(&edges)
            .into_iter()
            .map(|count| count as f64 / group.latency.count() as f64);
        let steps = edges
            .windows(2)
            .zip(fractions)
            .flat_map(|(bin, fraction)| [(bin[0], fraction), (bin[1], fraction)]);
        [(edges[0], 0.0)].into_iter().chain(steps).chain([(edges[BINS], 0.0)]).collect()
    });
    let x = Axis::log(x_values(&lines), units::format_time);
    let y = Axis::linear(y_values(&lines), units::format_percent);
    Chart { title: "Histogram", note: "The fraction of calls at each latency.".into(), x, y, lines }
}

fn build_latency_series_chart(groups: &[RunGroup], series: &[Vec<Interval>]) -> Chart {
    let lines = build_median_and_tail_lines(groups, Style::Solid, TAIL, |index| {
        series[index].iter().map(|interval| (get_midpoint(interval), &interval.latency)).collect()
    });
    let note = format!(
        "{MEDIAN} (solid) and {TAIL} (dashed) of the calls that ended in each interval.{}",
        describe_scope(groups)
    );
    Chart {
        title: "Latency over time",
        note,
        x: build_time_axis(series),
        y: Axis::log(y_values(&lines), units::format_time),
        lines,
    }
}

fn build_rate_series_chart(groups: &[RunGroup], series: &[Vec<Interval>]) -> Chart {
    let rate = |style, count: fn(&Interval) -> u64| {
        build_group_lines(groups, style, |index, _| {
            let timed = series[index].iter().filter(|interval| interval.seconds > 0.0);
            timed
                .map(|interval| (get_midpoint(interval), count(interval) as f64 / interval.seconds))
                .collect()
        })
    };
    let mut lines = rate(Style::Dashed, |interval| interval.counts.failed());
    lines.retain(|line| line.points.iter().any(|(_, failed)| *failed > 0.0));
    let failed = if lines.is_empty() { "" } else { " (solid), and failed ones (dashed)" };
    lines.extend(rate(Style::Solid, |interval| interval.counts.ok));
    let note = format!("Successful calls per second{failed}.{}", describe_scope(groups));
    Chart {
        title: "Rate over time",
        note,
        x: build_time_axis(series),
        y: Axis::linear(y_values(&lines), units::format_rate),
        lines,
    }
}

fn build_sweep_chart(groups: &[RunGroup]) -> Chart {
    let sweep_of = |index: usize| groups[index].first.sweep.as_ref();
    let objective = (0..groups.len()).find_map(|index| sweep_of(index)?.slo.first());
    let tail = objective.map_or(TAIL, |objective| Percentile(objective.percentile));
    let mut lines = build_median_and_tail_lines(groups, Style::Marked, tail, |index| {
        let points = sweep_of(index).into_iter().flat_map(|sweep| &sweep.points);
        points.map(|point| (point.asked_qps, &point.latency)).collect()
    });
    let mut note = format!("{MEDIAN} (solid) and {tail} (dashed) at each requested rate.");
    if let Some(objective) = objective {
        let limit = objective.limit_us * 1e3;
        let (low, high) = find_value_range(x_values(&lines));
        lines.push(Line {
            name: "target".into(),
            group_index: 7,
            style: Style::Solid,
            points: vec![(low, limit), (high, limit)],
        });
        note += &format!(" The grey line is the target, {tail} ≤ {}.", units::format_time(limit));
    }
    note += describe_scope(groups);
    let x = Axis::log(x_values(&lines), units::format_rate);
    let y = Axis::log(y_values(&lines), units::format_time);
    Chart { title: "Latency by rate", note, x, y, lines }
}

fn build_group_lines(
    groups: &[RunGroup],
    style: Style,
    points: impl Fn(usize, &RunGroup) -> Vec<(f64, f64)>,
) -> Vec<Line> {
    let line = |(index, group): (usize, &RunGroup)| Line {
        name: group.label.clone(),
        group_index: index,
        style,
        points: points(index, group),
    };
    groups.iter().enumerate().map(line).collect()
}

/// Builds a median line and a tail line for each group. `histograms_of` returns a group's
/// histograms with their x values.
fn build_median_and_tail_lines<'a>(
    groups: &[RunGroup],
    median_style: Style,
    tail: Percentile,
    histograms_of: impl Fn(usize) -> Vec<(f64, &'a PackedHistogram)>,
) -> Vec<Line> {
    let lines = |(percentile, style)| {
        let lines = build_group_lines(groups, style, |index, _| {
            let unpacked = histograms_of(index).into_iter().map(|(x, packed)| (x, packed.unpack()));
            unpacked
                .filter(|(_, latency)| latency.count() > 0)
                .map(|(x, latency)| (x, latency.at_percentile(percentile)))
                .collect()
        });
        lines
            .into_iter()
            .map(move |line| Line { name: format!("{} {percentile}", line.name), ..line })
    };
    [(tail, Style::Dashed), (MEDIAN, median_style)].into_iter().flat_map(lines).collect()
}

fn build_time_axis(series: &[Vec<Interval>]) -> Axis {
    let ends = series.iter().flatten().map(|interval| interval.start + interval.seconds);
    Axis::linear(ends, |seconds| format!("{} s", (seconds * 1e3).round() / 1e3))
}

fn get_midpoint(interval: &Interval) -> f64 {
    interval.start + interval.seconds / 2.0
}

fn describe_scope(groups: &[RunGroup]) -> &'static str {
    if groups.iter().any(|group| group.runs.len() > 1) {
        " A directory shows its first run."
    } else {
        ""
    }
}

fn x_values(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.points).map(|point| point.0)
}

fn y_values(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.points).map(|point| point.1)
}
