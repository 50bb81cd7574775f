//! The measurements of a run, and the JSON result file (docs/loadgen-results.md).

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, Serializer};

use super::histogram::{Histogram, LatencySummary, PackedHistogram};
use super::host::Host;
use super::settings::RunSettings;

/// The name under which the users beyond a run's limit are summed.
pub const OTHER_USERS: &str = "(other users)";

/// Incremented only if an older loadgen would misread the file. Adding keys does not require it.
const FORMAT: u64 = 1;

/// One run, or the sum of concurrent runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub label: String,
    /// The start of the measurement window, in seconds since the Unix epoch.
    pub started: f64,
    /// The duration of the measurement window.
    pub seconds: f64,
    pub interrupted: bool,
    /// The mean requested rate, or `None` for a closed loop.
    pub asked_qps: Option<f64>,
    #[serde(flatten)]
    pub total: CallStatistics,
    /// Conditions that may invalidate the measurements.
    pub warnings: Vec<String>,
    pub failures: Vec<Failure>,
    /// Whether the counts include every failed call. Set only for other tools' files and their sums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failures_known: Option<bool>,
    /// `None` for a histogram imported from another tool.
    pub settings: Option<RunSettings>,
    pub hosts: Vec<Host>,
    /// One entry for each method of a mix or a replay, or for each step of a sequence.
    pub methods: Vec<MethodStatistics>,
    /// Empty unless the run had `--users` or was a replay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<UserStatistics>,
    /// The lines of a log that a replay did not send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedLines>,
    pub intervals: Vec<Interval>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerTimes>,
}

impl Run {
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u64>,
        }
        let version: Version =
            serde_json::from_str(text).context("the JSON is malformed or truncated")?;
        let Some(format) = version.format else {
            bail!("the \"format\" key is missing: this is not a loadgen result file")
        };
        ensure!(
            format <= FORMAT,
            "the file has format {format}, and this loadgen reads up to {FORMAT}: use a newer loadgen"
        );
        let run: Self = serde_json::from_str(text).context("the result file is malformed")?;
        let Counts { ok, errors, timeouts, unsent } = run.total.counts;
        let planned = [errors, timeouts, unsent].into_iter().try_fold(ok, u64::checked_add);
        ensure!(
            planned == Some(run.total.histograms.latency.count()),
            "the call counts do not match the latency histogram"
        );
        Ok(run)
    }

    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct File<'a> {
            format: u64,
            #[serde(flatten)]
            run: &'a Run,
        }
        serde_json::to_string_pretty(&File { format: FORMAT, run: self })
            .expect("all keys are strings")
            + "\n"
    }

    pub fn succeeded(&self) -> bool {
        self.total.counts.ok > 0 && self.total.counts.failed() == 0
    }

    /// Whether it comes from `.hlog` or `.hgrm` files, which hold latencies alone.
    pub fn is_imported(&self) -> bool {
        self.hosts.is_empty()
    }

    /// If not, the counts of failed calls are lower bounds.
    pub fn are_failures_known(&self) -> bool {
        self.failures_known.unwrap_or(!self.is_imported())
    }

    /// Formats the start time as RFC 3339, if it is known.
    pub fn format_start_time(&self) -> Option<String> {
        let unix_seconds = (1.0..1e11).contains(&self.started).then_some(self.started as u64)?;
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(unix_seconds);
        Some(humantime::format_rfc3339_seconds(time).to_string())
    }
}

/// The call counts by outcome. Each planned call is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub ok: u64,
    pub errors: u64,
    pub timeouts: u64,
    pub unsent: u64,
}

impl Counts {
    pub fn planned(&self) -> u64 {
        self.ok + self.failed()
    }

    pub fn failed(&self) -> u64 {
        self.errors + self.timeouts + self.unsent
    }

    pub fn failed_fraction(&self) -> f64 {
        self.failed() as f64 / self.planned().max(1) as f64
    }
}

/// The counts and latencies of a set of calls: all of a run's, or one method's.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct CallStatistics {
    #[serde(flatten)]
    pub counts: Counts,
    /// The `ok` calls that found or changed nothing, such as a `delete` of a missing path. `None` if
    /// that is unknown: the protocol is not HDFS's, or the file predates the key.
    #[serde(default)]
    pub no_effect: Option<u64>,
    /// Successful responses per second, counted by arrival within the measurement window.
    pub qps: f64,
    pub histograms: Histograms,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histograms {
    /// Measured from the planned send time. A failed call is recorded as the timeout, so that
    /// failures cannot improve a percentile.
    pub latency: Histogram,
    /// Like `latency`, but measured from the actual send time.
    pub from_send: Histogram,
    /// Like `latency`, but of successful calls only.
    pub ok: Histogram,
    /// The delay between the planned and the actual send time that loadgen itself caused.
    pub lateness: Histogram,
}

impl Serialize for CallStatistics {
    /// Adds the derived metrics for scripts. loadgen itself reads only the counts, the rate and the
    /// histograms.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct SerializedOutcome<'a> {
            planned: u64,
            #[serde(flatten)]
            counts: Counts,
            #[serde(skip_serializing_if = "Option::is_none")]
            no_effect: Option<u64>,
            qps: f64,
            latency_us: Option<LatencySummary>,
            from_send_us: Option<LatencySummary>,
            ok_us: Option<LatencySummary>,
            lateness_us: Option<LatencySummary>,
            histograms: &'a Histograms,
        }
        let Self { counts, no_effect, qps, ref histograms } = *self;
        let serialized = SerializedOutcome {
            planned: counts.planned(),
            counts,
            no_effect,
            qps,
            latency_us: histograms.latency.summarize(),
            from_send_us: histograms.from_send.summarize(),
            ok_us: histograms.ok.summarize(),
            lateness_us: histograms.lateness.summarize(),
            histograms,
        };
        serialized.serialize(serializer)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MethodStatistics {
    pub name: String,
    #[serde(flatten)]
    pub outcome: CallStatistics,
}

/// The calls of one user. A run may have a thousand users, so each has only one, packed histogram.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserStatistics {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
    pub qps: f64,
    pub latency_us: Option<LatencySummary>,
    /// Like [`Histograms::latency`], with two significant digits.
    pub latency: PackedHistogram,
}

/// The lines of a log that have the same command and were skipped for the same reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkippedLines {
    /// A stable key, such as `write`.
    pub reason: String,
    /// The reason as a phrase.
    pub description: String,
    /// Empty if the lines have no command.
    pub command: String,
    pub count: u64,
    pub first_line: u64,
}

/// The calls that completed in one interval of the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// Seconds since the start of the measurement window.
    pub start: f64,
    pub seconds: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub latency: PackedHistogram,
}

/// The server's own measurements of the workload's methods, read with `--admin`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerTimes {
    pub queue: ServerTime,
    pub processing: ServerTime,
}

/// The server's buckets double, so a percentile is known only by its bucket's upper bound.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerTime {
    pub calls: u64,
    pub mean_us: f64,
    pub p50_up_to_us: Option<f64>,
    pub p99_up_to_us: Option<f64>,
}

/// The failed calls of one class.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The server's exception class, or loadgen's name for what happened.
    pub class: String,
    pub count: u64,
    pub example: String,
}

/// The curve that `loadgen sweep` traced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub slo: Vec<Objective>,
    /// The highest rate that met every objective.
    pub best_qps: Option<f64>,
    pub points: Vec<SweepPoint>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    pub percentile: f64,
    pub limit_us: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPoint {
    pub asked_qps: f64,
    pub qps: f64,
    pub met: bool,
    #[serde(flatten)]
    pub counts: Counts,
    pub latency_us: Option<LatencySummary>,
    pub latency: PackedHistogram,
}
