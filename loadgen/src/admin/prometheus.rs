//! Reads the queue and processing times of the workload's methods from a ringcall server's
//! `/metrics`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::http::HttpClient;
use crate::results::run::{ServerTime, ServerTimes};

const METRICS_PATH: &str = "/metrics";
const QUEUE_METRIC: &str = "ringcall_queue_seconds";

#[derive(Clone)]
pub struct MetricsClient {
    http: HttpClient,
    /// The `protocol` and `method` labels of each method of the workload.
    labels: Vec<String>,
}

/// The queue-time and processing-time histograms at one instant, summed over the workload's
/// methods.
pub struct MetricsSnapshot([BucketCounts; 2]);

#[derive(Default)]
struct BucketCounts {
    /// The cumulative call count for each bucket's upper bound in nanoseconds.
    cumulative_counts: BTreeMap<u64, f64>,
    seconds: f64,
}

impl MetricsClient {
    /// Returns `None` if the server responds, but is not a ringcall admin port.
    pub fn detect(http: &HttpClient, protocol: &str, methods: &[&str]) -> Result<Option<Self>> {
        let (_, page) = http.fetch_page(METRICS_PATH)?;
        let labels = methods.iter().map(|name| format!("protocol={protocol:?},method={name:?}"));
        Ok(page
            .contains(QUEUE_METRIC)
            .then(|| Self { http: http.clone(), labels: labels.collect() }))
    }

    pub fn read_snapshot(&self) -> Result<MetricsSnapshot> {
        let (_, page) = self.http.fetch_page(METRICS_PATH)?;
        ensure!(
            page.contains(QUEUE_METRIC),
            "{} has no {QUEUE_METRIC}",
            self.http.format_url(METRICS_PATH)
        );
        Ok(MetricsSnapshot(["queue", "processing"].map(|phase| self.parse_histogram(&page, phase))))
    }

    fn parse_histogram(&self, page: &str, phase: &str) -> BucketCounts {
        let prefix = format!("ringcall_{phase}_seconds_");
        let mut counts = BucketCounts::default();
        let sample = |line| {
            let (name, rest) = str::strip_prefix(line, &prefix)?.split_once('{')?;
            let (labels, value) = rest.rsplit_once("} ")?;
            self.labels.iter().find(|method_labels| labels.contains(*method_labels))?;
            let bound = labels
                .split(',')
                .find_map(|label| label.strip_prefix("le=")?.trim_matches('"').parse::<f64>().ok());
            Some((name, bound, value.parse::<f64>().ok()?))
        };
        for (name, bound, value) in page.lines().filter_map(sample) {
            match (name, bound) {
                ("bucket", Some(bound)) => {
                    *counts.cumulative_counts.entry((bound * 1e9).round() as u64).or_default() +=
                        value
                }
                ("sum", _) => counts.seconds += value,
                _ => {}
            }
        }
        counts
    }
}

impl MetricsSnapshot {
    pub fn subtract(&self, before: &Self) -> Result<ServerTimes> {
        let [queue, processing] = [0, 1].map(|phase| self.0[phase].subtract(&before.0[phase]));
        let times =
            queue.zip(processing).map(|(queue, processing)| ServerTimes { queue, processing });
        times.context("the server at --admin recorded no calls of the workload's methods")
    }
}

impl BucketCounts {
    fn subtract(&self, before: &Self) -> Option<ServerTime> {
        let new = |(&bound, count): (&u64, &f64)| {
            (bound, count - before.cumulative_counts.get(&bound).unwrap_or(&0.0))
        };
        let cumulative_counts: Vec<_> = self.cumulative_counts.iter().map(new).collect();
        let calls =
            cumulative_counts.last().map(|&(_, calls)| calls).filter(|&calls| calls > 0.0)?;
        let bound_us = |quantile: f64| {
            let bucket = cumulative_counts.iter().find(|&&(_, count)| count >= quantile * calls);
            bucket.filter(|&&(bound, _)| bound < u64::MAX).map(|&(bound, _)| bound as f64 / 1e3)
        };
        Some(ServerTime {
            calls: calls as u64,
            mean_us: (self.seconds - before.seconds) / calls * 1e6,
            p50_up_to_us: bound_us(0.5),
            p99_up_to_us: bound_us(0.99),
        })
    }
}
