//! Reads the queue and processing times of a Hadoop server from its `/jmx`.
//!
//! Hadoop publishes a cumulative call count, but a mean of only the calls since its previous
//! snapshot. `/jmx` caches each snapshot for the metrics period, 10 s by default. The mean of a run
//! is therefore the mean of the snapshots during it, weighted by their new calls.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::StatusCode;

use super::http::HttpClient;
use crate::results::run::{ServerTime, ServerTimes};
use crate::units;

const BEANS_PATH: &str = "/jmx?qry=Hadoop:service=*,name=RpcActivityForPort*";
const CONF_PATH: &str = "/conf?format=json";
const TIME_UNIT_KEY: &str = "rpc.metrics.timeunit";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Exceeds the default metrics period.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Clone)]
pub struct JmxClient {
    http: HttpClient,
    /// The unit in which the server measures each call.
    unit_micros: f64,
}

/// The metrics of one RPC port.
#[derive(Clone, Deserialize)]
struct RpcBean {
    name: String,
    #[serde(rename = "RpcProcessingTimeNumOps")]
    call_count: u64,
    #[serde(rename = "RpcQueueTimeAvgTime")]
    queue_mean: f64,
    #[serde(rename = "RpcProcessingTimeAvgTime")]
    processing_mean: f64,
}

/// The calls of one port since its first snapshot. Times are in the server's unit.
#[derive(Default)]
struct PortTotals {
    last_call_count: u64,
    call_count: u64,
    queue_time: f64,
    processing_time: f64,
}

/// The totals by bean name.
#[derive(Default)]
struct SnapshotSum(BTreeMap<String, PortTotals>);

/// Polls on a thread until it is finished or dropped.
pub struct JmxPoller {
    client: JmxClient,
    stop_guard: mpsc::Sender<()>,
    thread: JoinHandle<SnapshotSum>,
}

impl JmxClient {
    pub fn connect(http: HttpClient) -> Result<Self> {
        let mut client = Self { http, unit_micros: 1e3 };
        client.fetch_beans()?;
        // A server that withholds its configuration is assumed to have the default unit.
        if let Ok(Some(unit_micros)) = client.fetch_unit_micros() {
            client.unit_micros = unit_micros;
        }
        Ok(client)
    }

    pub fn start_poller(&self) -> Result<JmxPoller> {
        let mut sum = SnapshotSum::default();
        sum.add(self.fetch_beans()?);
        let client = self.clone();
        let (stop_guard, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("jmx-poller".into()).spawn(move || {
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // An overloaded server may miss a poll. The next snapshot includes its calls.
                if let Ok(beans) = client.fetch_beans() {
                    sum.add(beans);
                }
            }
            sum
        })?;
        Ok(JmxPoller { client: self.clone(), stop_guard, thread })
    }

    fn fetch_beans(&self) -> Result<Vec<RpcBean>> {
        #[derive(Deserialize)]
        struct Page {
            beans: Vec<RpcBean>,
        }
        let Page { beans } = self.fetch_json(BEANS_PATH)?;
        ensure!(!beans.is_empty(), "its /jmx has no RpcActivityForPort bean");
        Ok(beans)
    }

    fn fetch_unit_micros(&self) -> Result<Option<f64>> {
        #[derive(Deserialize)]
        struct Page {
            properties: Vec<Property>,
        }
        #[derive(Deserialize)]
        struct Property {
            key: String,
            value: Option<String>,
        }
        let Page { properties } = self.fetch_json(CONF_PATH)?;
        let property = properties.into_iter().find(|property| property.key == TIME_UNIT_KEY);
        Ok(match property.and_then(|property| property.value).as_deref() {
            Some("NANOSECONDS") => Some(1e-3),
            Some("MICROSECONDS") => Some(1.0),
            Some("SECONDS") => Some(1e6),
            _ => None,
        })
    }

    fn fetch_json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let url = self.http.format_url(path);
        match self.http.fetch_page(path)? {
            (StatusCode::OK, page) => {
                serde_json::from_str(&page).with_context(|| format!("{url} is not Hadoop's JSON"))
            }
            (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                bail!("{url} returned {status}, and loadgen does not authenticate over HTTP")
            }
            (status, _) => bail!("{url} returned {status}"),
        }
    }
}

impl JmxPoller {
    /// Waits for the snapshot that has the last calls of the run.
    pub fn finish(
        self,
        interrupted: &AtomicBool,
        warnings: &mut Vec<String>,
    ) -> Result<ServerTimes> {
        drop(self.stop_guard);
        let mut sum = self.thread.join().expect("polling does not panic");
        let deadline = Instant::now() + REFRESH_TIMEOUT;
        while !sum.add(self.client.fetch_beans()?)
            && Instant::now() < deadline
            && !interrupted.load(Ordering::Relaxed)
        {
            thread::sleep(POLL_INTERVAL);
        }
        let unit_micros = self.client.unit_micros;
        let times = sum.compute_times(unit_micros).context(
            "the /jmx at --admin showed no new calls: it is another server's, or was not refreshed in time",
        )?;
        if times.queue.mean_us + times.processing.mean_us < 10.0 * unit_micros {
            let unit = units::format_time(unit_micros * 1e3);
            warnings.push(format!(
                "the server at --admin times each call in steps of {unit}, so its means can be too \
                 low by that much; recent Hadoop releases take {TIME_UNIT_KEY}=MICROSECONDS"
            ));
        }
        Ok(times)
    }
}

impl SnapshotSum {
    /// Returns whether the port with the most calls so far has new ones.
    fn add(&mut self, beans: Vec<RpcBean>) -> bool {
        let previous_call_count = self.find_busiest_port().map(|port| port.call_count);
        for bean in beans {
            let port = self.0.entry(bean.name).or_insert_with(|| PortTotals {
                last_call_count: bean.call_count,
                ..PortTotals::default()
            });
            // The count restarts from zero with the server.
            let new_calls = bean.call_count.checked_sub(port.last_call_count);
            let new_calls = new_calls.unwrap_or(bean.call_count);
            port.last_call_count = bean.call_count;
            port.call_count = port.call_count.saturating_add(new_calls);
            port.queue_time += new_calls as f64 * bean.queue_mean;
            port.processing_time += new_calls as f64 * bean.processing_mean;
        }
        self.find_busiest_port().map(|port| port.call_count) != previous_call_count
    }

    /// A NameNode can have separate ports for DataNodes. The load may reach the client port through
    /// a proxy, so its number is not known.
    fn find_busiest_port(&self) -> Option<&PortTotals> {
        self.0.values().filter(|port| port.call_count > 0).max_by_key(|port| port.call_count)
    }

    fn compute_times(&self, unit_micros: f64) -> Option<ServerTimes> {
        let port = self.find_busiest_port()?;
        let compute_time = |total: f64| ServerTime {
            calls: port.call_count,
            mean_us: total / port.call_count as f64 * unit_micros,
            p50_up_to_us: None,
            p99_up_to_us: None,
        };
        let queue = compute_time(port.queue_time);
        Some(ServerTimes { queue, processing: compute_time(port.processing_time) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_of_the_busiest_port_are_weighted_by_their_new_calls() {
        let build_bean = |name: &str, call_count, mean| RpcBean {
            name: name.into(),
            call_count,
            queue_mean: mean,
            processing_mean: 2.0 * mean,
        };
        let mut sum = SnapshotSum::default();
        // The call counts of the client and service ports, and the client port's mean.
        let snapshots =
            [(5000, 9000, 99.0), (5300, 9001, 1.0), (5300, 9002, 1.0), (100, 9003, 5.0)];
        let has_new_calls = snapshots.map(|(client, service, mean)| {
            sum.add(vec![build_bean("client", client, mean), build_bean("service", service, 50.0)])
        });
        assert_eq!(has_new_calls, [false, true, false, true]);
        let ServerTimes { queue, processing } = sum.compute_times(1e3).unwrap();
        assert_eq!((queue.calls, queue.mean_us, processing.mean_us), (400, 2000.0, 4000.0));
    }
}
