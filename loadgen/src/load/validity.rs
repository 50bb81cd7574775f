//! Warns if the results of a run are dominated by loadgen itself or by sampling error.

use std::time::Duration;

use procfs::FromRead;
use procfs::process::Schedstat;

use crate::results::run::Run;
use crate::units::{self, Percentile};

/// Send lateness causes a warning if it exceeds both this fraction of the latency and
/// [`MIN_LATENESS_NANOS`].
const MAX_LATENESS_FRACTION: f64 = 0.25;
const MIN_LATENESS_NANOS: f64 = 10_000.0;
/// A percentile with fewer samples above it is dominated by sampling error.
const MIN_TAIL_SAMPLES: u32 = 10;
const MAX_BUSY_FRACTION: f64 = 0.9;
/// The fraction of the time that a load thread may spend runnable but not running.
const MAX_RUN_DELAY_FRACTION: f64 = 0.05;

/// The scheduler statistics of a load thread.
#[derive(Clone, Copy, Default)]
pub struct CpuTimes {
    pub running: Duration,
    /// The time spent runnable while another thread used the core.
    pub waiting: Duration,
}

impl CpuTimes {
    /// Reads the totals of the calling thread. They are zero if the kernel has no scheduler
    /// statistics.
    pub fn read_current_thread() -> Self {
        Schedstat::from_file("/proc/thread-self/schedstat").map_or_else(
            |_| Self::default(),
            |statistics| Self {
                running: Duration::from_nanos(statistics.sum_exec_runtime),
                waiting: Duration::from_nanos(statistics.run_delay),
            },
        )
    }
}

/// Returns the warnings for `run`. `run_delay_fraction` is the maximum over the load threads.
pub fn check_validity(run: &Run, shared_cores: &[usize], run_delay_fraction: f64) -> Vec<String> {
    let mut warnings = Vec::new();
    if run.interrupted {
        warnings.push(format!(
            "the run was interrupted after {}",
            units::format_time(run.seconds * 1e9)
        ));
    }
    if run.total.counts.ok == 0 {
        let detail = if run.total.counts.planned() == 0 {
            "was made in the measured time"
        } else {
            "succeeded"
        };
        warnings.push(format!("no call {detail}"));
        return warnings;
    }
    if let Some(core) = shared_cores.first() {
        warnings.push(format!(
            "loadgen shares core {core} with the server; give each its own with --cores"
        ));
    } else if run_delay_fraction > MAX_RUN_DELAY_FRACTION {
        warnings.push(format!(
            "other work kept loadgen off its core for {} of the time",
            units::format_percent(run_delay_fraction)
        ));
    }
    let is_below_requested_rate =
        run.asked_qps.is_none_or(|requested| run.total.qps < 0.99 * requested);
    if is_below_requested_rate && run.hosts.iter().any(|host| host.busy > MAX_BUSY_FRACTION) {
        warnings.push(
            "loadgen was saturated, so the server may be faster than this; add --cores".into(),
        );
    }
    warnings.extend(check_lateness(run));
    warnings.extend(check_sample_count(run.total.counts.planned()));
    warnings
}

fn check_lateness(run: &Run) -> Option<String> {
    let histograms = &run.total.histograms;
    [Percentile(50.0), Percentile(99.0)].into_iter().find_map(|percentile| {
        let late = histograms.lateness.at_percentile(percentile);
        let latency = histograms.latency.at_percentile(percentile);
        (late > MIN_LATENESS_NANOS && late > MAX_LATENESS_FRACTION * latency).then(|| {
            let late = units::format_time(late);
            let latency = units::format_time(latency);
            format!(
                "loadgen itself sent {late} late at {percentile}, where the latency is {latency}"
            )
        })
    })
}

fn check_sample_count(calls: u64) -> Option<String> {
    let percentile = Percentile::DEFAULTS
        .into_iter()
        .find(|percentile| calls < percentile.min_call_count(MIN_TAIL_SAMPLES))?;
    let calls = units::format_count(calls);
    let needed = units::format_count(percentile.min_call_count(MIN_TAIL_SAMPLES));
    Some(format!("{calls} calls are too few for {percentile} and beyond; it takes {needed}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_run(calls: u64, lateness: u64) -> Run {
        let mut run = Run { asked_qps: Some(1.0), ..Run::default() };
        run.total.counts.ok = calls;
        run.total.histograms.latency.record_n(100_000, calls);
        run.total.histograms.lateness.record_n(lateness, calls);
        run
    }

    #[test]
    fn each_validity_check_produces_its_warning() {
        assert!(check_validity(&build_run(10_000, 500), &[], 0.0).is_empty());
        assert!(check_validity(&build_run(500, 500), &[], 0.0)[0].contains("too few for p99 "));
        assert!(check_validity(&build_run(10_000, 60_000), &[], 0.0)[0].contains("60 µs late"));
        assert!(check_validity(&build_run(10_000, 500), &[3], 0.0)[0].contains("shares core 3"));
        assert!(check_validity(&build_run(10_000, 500), &[], 0.5)[0].contains("50%"));
    }
}
