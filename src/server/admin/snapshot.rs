//! The sums of all cores' counters at one time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};
use std::{array, thread};

use ringcall_io::sys::clock::now_ns;

use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::router::Route;
use crate::server::gateway::routing::UpstreamState;
use crate::server::gateway::state::GatewayState;
use crate::server::metrics::{BUCKET_COUNT, CloseReason, Histogram, MethodMetrics, ServerEvent};
use crate::server::policy::ha::{HighAvailability, State};
use crate::server::policy::retry_cache::CacheStatistics;
use crate::server::policy::scheduler::CostReport;

/// The number of users with the highest cost that a report names.
const MAX_REPORTED_USERS: usize = 10;
/// The longest wait for a blocked event loop to count its responses.
const COUNTING_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Snapshot {
    /// By protocol and method. The versions of a protocol count as one.
    pub(super) methods: BTreeMap<(String, String), MethodSnapshot>,
    pub(super) closes: [(CloseReason, u64); CloseReason::ALL.len()],
    pub(super) events: [(ServerEvent, u64); ServerEvent::ALL.len()],
    pub(super) received_bytes: u64,
    pub(super) sent_bytes: u64,
    pub(super) open_connections: usize,
    pub(super) busy_handlers: u64,
    /// In all queues.
    pub(super) queued_calls: u64,
    /// Of requests, and of responses.
    pub(super) memory_bytes: (usize, usize),
    /// The number of queued calls at each priority level.
    pub(super) level_lengths: Vec<u64>,
    pub(super) scheduler: Option<CostReport>,
    pub(super) retry_cache: CacheStatistics,
    pub(super) ha_state: Option<State>,
    pub(super) ha_state_id: Option<i64>,
    pub(super) gateway: Option<GatewaySnapshot>,
}

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "the front page reads every field"))]
pub(super) struct GatewaySnapshot {
    pub(super) upstream_name: String,
    pub(super) upstreams: Vec<UpstreamSnapshot>,
    pub(super) heaviest_users: Vec<UserSnapshot>,
    pub(super) held_count: usize,
}

pub(super) struct UpstreamSnapshot {
    pub(super) name: String,
    pub(super) state: UpstreamState,
    pub(super) in_flight_count: usize,
    pub(super) limit: usize,
    pub(super) queued_count: usize,
    /// Its attempts. `dropped` counts those that had no response.
    pub(super) calls: MethodSnapshot,
}

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "the front page reads every field"))]
pub(super) struct UserSnapshot {
    pub(super) name: Arc<str>,
    /// The recent mean number of its calls in the upstreams.
    pub(super) load: f64,
    pub(super) rate_limit: Option<f64>,
    pub(super) calls: MethodSnapshot,
}

#[derive(Default)]
pub(super) struct MethodSnapshot {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) dropped: u64,
    pub(super) throttled: u64,
    pub(super) queue_time: HistogramSnapshot,
    pub(super) processing_time: HistogramSnapshot,
}

#[derive(Default)]
pub(super) struct HistogramSnapshot {
    pub(super) buckets: [u64; BUCKET_COUNT],
    pub(super) sum_ns: u64,
}

impl Snapshot {
    pub(super) fn take(core_set: &CoreSet) -> Self {
        let mut methods = BTreeMap::<_, MethodSnapshot>::new();
        let get_name = |route: &Route| (route.target.protocol.clone(), route.target.method.clone());
        let names = match &core_set.gateway {
            Some(gateway) => gateway.methods.list_names(),
            None => core_set.cores[0].routes.iter().map(get_name).collect(),
        };
        for (route, name) in names.into_iter().enumerate() {
            let calls = methods.entry(name).or_default();
            calls.extend(core_set.cores.iter().map(|core| &core.context.metrics.methods[route]));
        }
        let gateway = core_set.gateway.as_deref().map(GatewaySnapshot::take);
        let gateway_queued_count = gateway.as_ref().map_or(0, |gateway| {
            gateway.upstreams.iter().map(|upstream| upstream.queued_count as u64).sum()
        });
        let sum = |count: &dyn Fn(&Core) -> u64| core_set.cores.iter().map(count).sum();
        let settings = &core_set.settings;
        let mut level_lengths =
            vec![0; core_set.cores[0].context.calls.handler.get_level_lengths().len()];
        for core in &core_set.cores {
            for (sum, len) in
                level_lengths.iter_mut().zip(core.context.calls.handler.get_level_lengths())
            {
                *sum += len as u64;
            }
        }
        let mut scheduler = settings.costs.as_ref().map(|costs| costs.create_report(now_ns()));
        if let Some(report) = &mut scheduler {
            report.heavy.truncate(MAX_REPORTED_USERS);
        }
        Self {
            methods,
            closes: array::from_fn(|i| {
                (CloseReason::ALL[i], sum(&|core| core.context.metrics.closes[i].get()))
            }),
            events: array::from_fn(|i| {
                (ServerEvent::ALL[i], sum(&|core| core.context.metrics.events[i].get()))
            }),
            received_bytes: sum(&|core| core.context.metrics.received_bytes.get()),
            sent_bytes: sum(&|core| core.context.metrics.sent_bytes.get()),
            open_connections: core_set.connection_count.load(Relaxed),
            busy_handlers: sum(&|core| core.context.calls.handler.workers.busy_count() as u64),
            queued_calls: sum(&|core| core.context.calls.len() as u64) + gateway_queued_count,
            memory_bytes: settings.budget.get_usage(),
            level_lengths,
            scheduler,
            retry_cache: settings.retry_cache.get_statistics(),
            ha_state: settings.ha.as_ref().map(HighAvailability::state),
            ha_state_id: settings.ha.as_ref().and_then(HighAvailability::state_id),
            gateway,
        }
    }
}

impl GatewaySnapshot {
    fn take(gateway: &GatewayState) -> Self {
        let routing = gateway.upstreams.get_routing();
        let cores = || gateway.cores.iter();
        let upstreams = gateway.options.addresses.iter().enumerate().map(|(index, name)| {
            let limiter = gateway.limiters[index].lock();
            let in_flight_count = limiter.in_flight_count;
            let limit = limiter.get_limit();
            drop(limiter);
            let mut calls = MethodSnapshot::default();
            calls.extend(cores().map(|core| &core.upstream_metrics[index]));
            UpstreamSnapshot {
                name: name.clone(),
                state: routing.upstreams[index].state,
                in_flight_count,
                limit,
                queued_count: cores().map(|core| core.queued_counts[index].load(Relaxed)).sum(),
                calls,
            }
        });
        let users =
            gateway.users.list_heaviest(MAX_REPORTED_USERS).into_iter().map(|(account, load)| {
                let mut calls = MethodSnapshot::default();
                calls.extend(account.iter_metrics());
                UserSnapshot {
                    name: account.name.clone(),
                    load,
                    rate_limit: account.get_rate_limit(),
                    calls,
                }
            });
        Self {
            upstream_name: gateway.options.upstream_name.clone(),
            upstreams: upstreams.collect(),
            heaviest_users: users.collect(),
            held_count: cores().map(|core| core.held_count.load(Relaxed)).sum(),
        }
    }
}

impl<'a> Extend<&'a MethodMetrics> for MethodSnapshot {
    fn extend<I: IntoIterator<Item = &'a MethodMetrics>>(&mut self, all_counters: I) {
        for counters in all_counters {
            self.succeeded += counters.succeeded.get();
            self.failed += counters.failed.get();
            self.dropped += counters.dropped.get();
            self.throttled += counters.throttled.get();
            self.queue_time.add(&counters.queue_time);
            self.processing_time.add(&counters.processing_time);
        }
    }
}

/// A client can receive a response before the event loop has counted its call. This blocks until a
/// snapshot would include such calls.
pub(super) fn wait_for_uncounted_responses(core_set: &CoreSet) {
    let deadline = Instant::now() + COUNTING_TIMEOUT;
    for Core { context, .. } in &core_set.cores {
        while context.metrics.uncounted_responses.load(Acquire) > 0 && Instant::now() < deadline {
            context.wake_loop();
            thread::sleep(Duration::from_micros(100));
        }
    }
}

impl HistogramSnapshot {
    pub(super) fn count_calls(&self) -> u64 {
        self.buckets.iter().sum()
    }

    fn add(&mut self, histogram: &Histogram) {
        for (sum, counter) in self.buckets.iter_mut().zip(&histogram.buckets) {
            *sum += counter.get();
        }
        self.sum_ns = self.sum_ns.wrapping_add(histogram.sum_ns.get());
    }
}
