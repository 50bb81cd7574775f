//! Sums concurrent runs: the threads of one process, or processes on several hosts.

use std::collections::{BTreeMap, HashMap};
use std::ops::AddAssign;

use super::histogram::Histogram;
use super::run::{CallStatistics, Counts, Failure, Interval, Run, ServerTime, UserStatistics};

/// A server chooses its exception classes, so their number needs a bound.
const MAX_FAILURE_CLASSES: usize = 32;
const MAX_TEXT_CHARS: usize = 300;

/// Accumulates runs incrementally, because each holds megabytes of histograms.
#[derive(Default)]
pub struct RunSum {
    run: Option<Run>,
    series: Vec<Vec<Interval>>,
    users: Vec<UserStatistics>,
    /// Into `users`, by name.
    user_indexes: HashMap<String, usize>,
}

impl RunSum {
    /// Adds counts, rates and histograms. The label is the first run's, and the settings are the first known.
    pub fn add(&mut self, mut run: Run) {
        self.series.push(std::mem::take(&mut run.intervals));
        for user in run.users.drain(..) {
            let index = *self.user_indexes.entry(user.name.clone()).or_insert(self.users.len());
            match self.users.get_mut(index) {
                Some(existing) => *existing += &user,
                None => self.users.push(user),
            }
        }
        let Some(sum) = &mut self.run else {
            self.run = Some(run);
            return;
        };
        sum.started = sum.started.min(run.started);
        sum.seconds = sum.seconds.max(run.seconds);
        sum.interrupted |= run.interrupted;
        sum.asked_qps = sum.asked_qps.zip(run.asked_qps).map(|(a, b)| a + b);
        sum.total += &run.total;
        sum.warnings.extend(run.warnings);
        sum.hosts.extend(run.hosts);
        sum.settings = sum.settings.take().or(run.settings);
        sum.sweep = None;
        match (&mut sum.server, run.server) {
            (Some(existing), Some(added)) => {
                existing.queue += &added.queue;
                existing.processing += &added.processing;
            }
            (existing @ None, added) => *existing = added,
            (Some(_), None) => {}
        }
        for failure in run.failures {
            add_failure(&mut sum.failures, &failure.class, &failure.example, failure.count);
        }
        for method in run.methods {
            match sum.methods.iter_mut().find(|existing| existing.name == method.name) {
                Some(existing) => existing.outcome += &method.outcome,
                None => sum.methods.push(method),
            }
        }
        for lines in run.skipped {
            let existing = (sum.skipped.iter_mut())
                .find(|other| other.reason == lines.reason && other.command == lines.command);
            match existing {
                Some(existing) => existing.count = existing.count.saturating_add(lines.count),
                None => sum.skipped.push(lines),
            }
        }
    }

    pub fn finish(self) -> Run {
        let mut sum = self.run.unwrap_or_default();
        sum.users = self.users;
        sum.intervals = add_series(self.series);
        sum.failures.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        sum
    }
}

/// Counts failures under their class, keeping the first line of the first message as an example.
pub fn add_failure(failures: &mut Vec<Failure>, class: &str, message: &str, count: u64) {
    fn truncate_first_line(text: &str) -> &str {
        let line = text.lines().next().unwrap_or_default();
        line.char_indices().nth(MAX_TEXT_CHARS).map_or(line, |(end, _)| &line[..end])
    }
    let find = |class| failures.iter().position(|failure| failure.class == class);
    let class = truncate_first_line(class);
    let class = if failures.len() >= MAX_FAILURE_CLASSES && find(class).is_none() {
        "other"
    } else {
        class
    };
    match find(class) {
        Some(existing) => failures[existing].count += count,
        None => failures.push(Failure {
            class: class.into(),
            count,
            example: truncate_first_line(message).into(),
        }),
    }
}

/// Aligns the series at their starts, and sums them on the grid of the series with the longest
/// intervals.
fn add_series(mut series: Vec<Vec<Interval>>) -> Vec<Interval> {
    if series.len() == 1 {
        return series.remove(0);
    }
    let grid = series.iter().filter_map(|one| Some(one.first()?.seconds)).fold(0.0, f64::max);
    let mut cells: BTreeMap<u64, Vec<Interval>> = BTreeMap::new();
    for interval in series.into_iter().flatten() {
        cells.entry((interval.start / grid + 1e-6) as u64).or_default().push(interval);
    }
    cells.values().map(|cell| Interval::sum(cell)).collect()
}

impl Interval {
    /// One interval that covers all of `parts`.
    pub fn sum(parts: &[Self]) -> Self {
        if let [only] = parts {
            return only.clone();
        }
        let mut counts = Counts::default();
        let mut latency = Histogram::default();
        let mut start = f64::INFINITY;
        let mut end = 0.0_f64;
        for part in parts {
            counts += part.counts;
            latency.add(&part.latency.unpack());
            start = start.min(part.start);
            end = end.max(part.start + part.seconds);
        }
        Self { start, seconds: end - start, counts, latency: latency.into() }
    }

    /// Merges `series` into at most `count` intervals of approximately equal length.
    pub fn regroup(series: &[Self], count: usize) -> Vec<Self> {
        let count = count.min(series.len());
        let edge = |group| group * series.len() / count;
        (0..count).map(|group| Self::sum(&series[edge(group)..edge(group + 1)])).collect()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.ok += other.ok;
        self.errors += other.errors;
        self.timeouts += other.timeouts;
        self.unsent += other.unsent;
    }
}

impl AddAssign<&Self> for CallStatistics {
    fn add_assign(&mut self, other: &Self) {
        // The sum is unknown if it is unknown for any successful call.
        self.no_effect = match (self.no_effect, other.no_effect) {
            (Some(own), Some(added)) => Some(own.saturating_add(added)),
            (None, added) if self.counts.ok == 0 => added,
            (own, None) if other.counts.ok == 0 => own,
            _ => None,
        };
        self.counts += other.counts;
        self.qps += other.qps;
        self.histograms.latency.add(&other.histograms.latency);
        self.histograms.from_send.add(&other.histograms.from_send);
        self.histograms.ok.add(&other.histograms.ok);
        self.histograms.lateness.add(&other.histograms.lateness);
    }
}

impl AddAssign<&Self> for UserStatistics {
    fn add_assign(&mut self, other: &Self) {
        let mut latency = self.latency.unpack();
        latency.add(&other.latency.unpack());
        self.counts += other.counts;
        self.qps += other.qps;
        self.latency_us = latency.summarize();
        self.latency = latency.into();
    }
}

impl AddAssign<&Self> for ServerTime {
    fn add_assign(&mut self, other: &Self) {
        let total_us = self.mean_us * self.calls as f64 + other.mean_us * other.calls as f64;
        self.calls = self.calls.saturating_add(other.calls);
        self.mean_us = total_us / self.calls.max(1) as f64;
        // A bound that holds for each part holds for their sum.
        let higher = |a: Option<f64>, b: Option<f64>| Some(a?.max(b?));
        self.p50_up_to_us = higher(self.p50_up_to_us, other.p50_up_to_us);
        self.p99_up_to_us = higher(self.p99_up_to_us, other.p99_up_to_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::run::ServerTimes;

    fn build_series(count: u32, seconds: f64) -> Vec<Interval> {
        let interval = |index| Interval {
            start: f64::from(index) * seconds,
            seconds,
            counts: Counts { ok: 1, ..Counts::default() },
            latency: Histogram::default().into(),
        };
        (0..count).map(interval).collect()
    }

    #[test]
    fn series_are_summed_on_the_coarsest_grid() {
        let merged = add_series(vec![build_series(30, 0.1), build_series(6, 0.5)]);
        assert_eq!(merged.iter().map(|interval| interval.counts.ok).collect::<Vec<_>>(), [6; 6]);
    }

    #[test]
    fn grid_does_not_grow_with_the_run_count() {
        let mut sum = RunSum::default();
        for intervals in [build_series(6, 0.5)].into_iter().chain(vec![build_series(10, 0.3); 5]) {
            sum.add(Run { intervals, ..Run::default() });
        }
        let calls: Vec<_> = sum.finish().intervals.iter().map(|cell| cell.counts.ok).collect();
        assert_eq!(calls, [11, 11, 6, 11, 11, 6]);
    }

    #[test]
    fn server_times_are_weighted_by_their_calls() {
        let run = |(calls, mean_us)| {
            let time =
                ServerTime { calls, mean_us, p50_up_to_us: Some(mean_us), p99_up_to_us: None };
            let times = ServerTimes { queue: time.clone(), processing: time };
            Run { server: Some(times), ..Run::default() }
        };
        let mut sum = RunSum::default();
        for run in [Run::default(), run((3, 10.0)), run((1, 50.0))] {
            sum.add(run);
        }
        let queue = sum.finish().server.unwrap().queue;
        assert_eq!((queue.calls, queue.mean_us, queue.p50_up_to_us), (4, 20.0, Some(50.0)));
    }

    #[test]
    fn failure_classes_are_bounded_and_counts_are_preserved() {
        let mut failures = Vec::new();
        for class in 0..1000 {
            add_failure(&mut failures, &class.to_string(), "text\n\tat a.stack.Trace", 1);
        }
        assert_eq!(failures.len(), MAX_FAILURE_CLASSES + 1);
        assert_eq!(failures.iter().map(|failure| failure.count).sum::<u64>(), 1000);
        assert_eq!(failures[0].example, "text");
    }
}
