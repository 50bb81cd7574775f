//! Closed-loop and fixed-rate load through a framework's own client.

use std::fs;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize, ParseIntError};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
use serde_json::json;
use tokio::task::{self, JoinSet};

use crate::Baseline;

/// The time after the end of a run within which the calls in flight must complete.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct LoadSettings {
    address: SocketAddr,
    /// Calls per second, or `max` for a closed loop
    #[arg(long, value_parser = parse_rate)]
    qps: Rate,
    /// Calls in flight on each connection, in a closed loop
    #[arg(long, default_value = "1")]
    depth: NonZeroUsize,
    #[arg(long)]
    connections: NonZeroUsize,
    /// The payload size in bytes; several comma-separated sizes are used round-robin
    #[arg(long, required = true, value_delimiter = ',')]
    size: Vec<usize>,
    #[arg(long, value_parser = humantime::parse_duration)]
    warmup: Duration,
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The path of the result file
    #[arg(long)]
    out: PathBuf,
}

#[derive(Clone, Copy)]
enum Rate {
    Max,
    PerSecond(NonZeroU32),
}

fn parse_rate(text: &str) -> Result<Rate, ParseIntError> {
    if text == "max" { Ok(Rate::Max) } else { text.parse().map(Rate::PerSecond) }
}

/// Runs the load and writes its results. Any failed call fails the run.
pub async fn run<R: Baseline>(settings: LoadSettings) -> Result<()> {
    let mut connections = Vec::new();
    for _ in 0..settings.connections.get() {
        connections.push(R::connect(settings.address).await?);
    }
    let payload = |&size: &usize| (0..size).map(|index| index as u8).collect();
    let payloads = settings.size.iter().map(payload).collect();
    let measure_from = Instant::now() + settings.warmup;
    let started = UNIX_EPOCH.elapsed()? + settings.warmup;
    let run = Arc::new(RunState {
        payloads,
        call_count: AtomicUsize::new(0),
        measure_from,
        end: measure_from + settings.duration,
        latency_ns: Mutex::new(Histogram::new(3)?),
        responses_in_window: AtomicU64::new(0),
    });

    let load = async {
        let mut tasks = match settings.qps {
            Rate::Max => spawn_closed_loop(&run, &connections, settings.depth),
            Rate::PerSecond(rate) => run_fixed_rate(&run, &connections, rate).await?,
        };
        while let Some(outcome) = tasks.join_next().await {
            outcome??;
        }
        anyhow::Ok(())
    };
    let load_with_timeout = tokio::time::timeout_at((run.end + DRAIN_TIMEOUT).into(), load);
    load_with_timeout
        .await
        .context("calls were still in flight when the drain timeout expired")??;

    let latency_ns = run.latency_ns.lock().unwrap();
    let micros = |quantile| latency_ns.value_at_quantile(quantile) as f64 / 1e3;
    let mut encoded = Vec::new();
    V2DeflateSerializer::new().serialize(&latency_ns, &mut encoded)?;
    let results = json!({
        "started": started.as_secs_f64(),
        "qps": run.responses_in_window.load(Ordering::Relaxed) as f64 / settings.duration.as_secs_f64(),
        "latency_us": {"p50": micros(0.5), "p90": micros(0.9), "p99": micros(0.99)},
        "histograms": {"latency": BASE64_STANDARD.encode(encoded)},
    });
    Ok(fs::write(settings.out, results.to_string())?)
}

struct RunState {
    payloads: Vec<Bytes>,
    call_count: AtomicUsize,
    measure_from: Instant,
    end: Instant,
    latency_ns: Mutex<Histogram<u64>>,
    /// Responses within the measurement window, which excludes the backlog of an overloaded server.
    responses_in_window: AtomicU64,
}

impl RunState {
    /// Makes one call, validates the response, and returns its arrival time.
    async fn call(&self, connection: &mut impl Baseline, planned: Instant) -> Result<Instant> {
        let call_index = self.call_count.fetch_add(1, Ordering::Relaxed);
        let payload = &self.payloads[call_index % self.payloads.len()];
        let response = connection.call(payload.clone()).await?;
        let response_time = Instant::now();
        ensure!(response == *payload, "a response differs from its request");
        if planned >= self.measure_from {
            self.latency_ns.lock().unwrap().record((response_time - planned).as_nanos() as u64)?;
        }
        if (self.measure_from..self.end).contains(&response_time) {
            self.responses_in_window.fetch_add(1, Ordering::Relaxed);
        }
        Ok(response_time)
    }
}

type Tasks = JoinSet<Result<()>>;

fn spawn_closed_loop(
    run: &Arc<RunState>,
    connections: &[impl Baseline],
    depth: NonZeroUsize,
) -> Tasks {
    let mut tasks = Tasks::new();
    for connection in connections.iter().cycle().take(connections.len() * depth.get()) {
        let run = run.clone();
        let mut connection = connection.clone();
        tasks.spawn(async move {
            let mut now = Instant::now();
            while now < run.end {
                now = run.call(&mut connection, now).await?;
            }
            Ok(())
        });
    }
    tasks
}

/// Starts evenly spaced calls until the end of the run, and returns those still in flight.
async fn run_fixed_rate(
    run: &Arc<RunState>,
    connections: &[impl Baseline],
    rate: NonZeroU32,
) -> Result<Tasks> {
    let mut tasks = Tasks::new();
    let start_time = Instant::now();
    let plan = (0..).map(|call| start_time + Duration::from_secs(call) / rate.get());
    for (planned, connection) in
        plan.take_while(|send_time| *send_time < run.end).zip(connections.iter().cycle())
    {
        // tokio's timers tick in milliseconds, which would be most of the latency. Yielding polls
        // the sockets without sleeping.
        while Instant::now() < planned {
            task::yield_now().await;
        }
        let run = run.clone();
        let mut connection = connection.clone();
        tasks.spawn(async move { run.call(&mut connection, planned).await.map(drop) });
        while let Some(outcome) = tasks.try_join_next() {
            outcome??;
        }
    }
    Ok(tasks)
}
