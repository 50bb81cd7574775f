//! `/jmx`: the beans of a Hadoop daemon's RPC server, in the format of its JSON servlet.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use globset::Glob;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::snapshot::{HistogramSnapshot, Snapshot};
use crate::server::metrics::CloseReason;
use crate::server::policy::scheduler::CostReport;

/// Hadoop averages over its latest period, which has this length by default.
const AVERAGING_PERIOD: Duration = Duration::from_secs(10);
// These two timers cover all methods.
const QUEUE_TIMER: &str = "RpcQueueTime";
const PROCESSING_TIMER: &str = "RpcProcessingTime";

type Bean = Map<String, Value>;

pub(super) struct JmxRenderer {
    service: String,
    port: u16,
    history: Mutex<SampleHistory>,
}

/// The samples of two earlier requests. Averages cover the time since the older one.
struct SampleHistory {
    older: TimerSample,
    newer: TimerSample,
}

#[derive(Clone)]
struct TimerSample {
    time: Instant,
    timers: HashMap<String, Timer>,
}

#[derive(Clone, Copy, Default)]
struct Timer {
    call_count: u64,
    sum_ns: u64,
}

impl JmxRenderer {
    pub(super) fn new(service: String, port: u16) -> Self {
        let sample = TimerSample { time: Instant::now(), timers: HashMap::new() };
        let history = Mutex::new(SampleHistory { older: sample.clone(), newer: sample });
        Self { service, port, history }
    }

    /// Renders the beans whose names match `pattern`, or all beans.
    pub(super) fn render_beans(&self, snapshot: &Snapshot, pattern: Option<&str>) -> String {
        let sample = TimerSample::new(snapshot);
        let mut history = self.history.lock();
        if sample.time - history.newer.time >= AVERAGING_PERIOD {
            history.older = mem::replace(&mut history.newer, sample.clone());
        }
        let mut activity = self.create_activity_attributes(snapshot);
        let mut detailed = Bean::new();
        for (name, timer) in &sample.timers {
            let older = history.older.timers.get(name).copied().unwrap_or_default();
            // A concurrent request may have stored a later snapshot than this one.
            let mean_ns = match timer.call_count.saturating_sub(older.call_count) {
                0 => 0.0,
                call_count => timer.sum_ns.wrapping_sub(older.sum_ns) as f64 / call_count as f64,
            };
            let is_total = [QUEUE_TIMER, PROCESSING_TIMER].contains(&&**name);
            let bean = if is_total { &mut activity } else { &mut detailed };
            bean.insert(format!("{name}NumOps"), timer.call_count.into());
            bean.insert(format!("{name}AvgTime"), (mean_ns / 1e6).into());
        }
        let port = self.port;
        let cache = snapshot.retry_cache;
        let mut beans = vec![
            self.create_bean(format!("RpcActivityForPort{port}"), activity),
            self.create_bean(format!("RpcDetailedActivityForPort{port}"), detailed),
            self.create_bean(
                format!("RetryCache.{}RetryCache", self.service),
                collect_attributes([("CacheHit", cache.hits), ("CacheUpdated", cache.updates)]),
            ),
        ];
        if let Some(report) = &snapshot.scheduler {
            let sizes = snapshot.level_lengths.iter().enumerate();
            let sizes = sizes.map(|(level, &calls)| (format!("FairCallQueueSize_p{level}"), calls));
            beans.push(
                self.create_bean(format!("ipc.{port}.FairCallQueue"), collect_attributes(sizes)),
            );
            beans.push(self.create_bean(
                format!("DecayRpcSchedulerMetrics2.ipc.{port}"),
                create_scheduler_attributes(report),
            ));
        }
        if let Some(pattern) = pattern {
            beans.retain(|bean| bean["name"].as_str().is_some_and(|name| is_match(pattern, name)));
        }
        format!("{:#}\n", json!({ "beans": beans }))
    }

    fn create_activity_attributes(&self, snapshot: &Snapshot) -> Bean {
        let methods = || snapshot.methods.values();
        let closes = snapshot.closes.iter();
        let dropped = closes.filter(|(reason, _)| *reason == CloseReason::TooManyConnections);
        let mut bean = collect_attributes([
            ("ReceivedBytes", snapshot.received_bytes),
            ("SentBytes", snapshot.sent_bytes),
            ("CallQueueLength", snapshot.queued_calls),
            ("NumOpenConnections", snapshot.open_connections as u64),
            ("NumInProcessHandler", snapshot.busy_handlers),
            ("NumDroppedConnections", dropped.map(|(_, count)| count).sum()),
            ("RpcCallSuccesses", methods().map(|calls| calls.succeeded).sum()),
            ("TotalRequests", methods().map(|calls| calls.succeeded + calls.failed).sum()),
        ]);
        bean.extend(collect_attributes(
            snapshot.events.map(|(event, count)| (event.names().bean, count)),
        ));
        bean.extend(collect_attributes([
            ("tag.port", self.port.to_string()),
            ("tag.Context", "rpc".into()),
        ]));
        bean
    }

    fn create_bean(&self, name: String, mut bean: Bean) -> Bean {
        let full_name = format!("Hadoop:service={},name={name}", self.service);
        bean.extend(collect_attributes([("name", full_name), ("modelerType", name)]));
        bean
    }
}

impl TimerSample {
    fn new(snapshot: &Snapshot) -> Self {
        let mut timers = HashMap::<_, Timer>::new();
        let mut add_histogram = |name: &str, histogram: &HistogramSnapshot| {
            let timer = timers.entry(name.to_owned()).or_default();
            timer.call_count += histogram.count_calls();
            timer.sum_ns = timer.sum_ns.wrapping_add(histogram.sum_ns);
        };
        for ((_, method), calls) in &snapshot.methods {
            add_histogram(QUEUE_TIMER, &calls.queue_time);
            add_histogram(PROCESSING_TIMER, &calls.processing_time);
            let (first, rest) = method.split_at(method.ceil_char_boundary(1));
            add_histogram(&(first.to_uppercase() + rest), &calls.processing_time);
        }
        Self { time: Instant::now(), timers }
    }
}

fn create_scheduler_attributes(report: &CostReport) -> Bean {
    let mut bean = collect_attributes([
        ("UniqueCallers", report.users),
        ("DecayedCallVolume", report.total as usize),
    ]);
    for (level, time) in report.response_times.iter().enumerate() {
        bean.insert(format!("Priority.{level}.AvgResponseTime"), (time.as_secs_f64() * 1e3).into());
    }
    for (user, cost, level) in &report.heavy {
        bean.insert(format!("Caller({user}).Volume"), (*cost as u64).into());
        bean.insert(format!("Caller({user}).Priority"), (*level).into());
    }
    bean
}

fn collect_attributes<K: Into<String>, V: Into<Value>>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Bean {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// Whether each part of a pattern such as `Hadoop:name=Rpc*,*` matches a part of a bean's name.
fn is_match(pattern: &str, name: &str) -> bool {
    pattern.split([':', ',']).all(|glob| {
        let matcher = Glob::new(glob).map(|glob| glob.compile_matcher());
        matcher.is_ok_and(|matcher| name.split([':', ',']).any(|part| matcher.is_match(part)))
    })
}
