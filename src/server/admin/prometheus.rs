//! `/metrics`, in Prometheus's text format 0.0.4. Only a gateway has label values that come from
//! clients, and their number is bounded.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::snapshot::{
    GatewaySnapshot, HistogramSnapshot, MethodSnapshot, Snapshot, UpstreamSnapshot,
};
use crate::server::gateway::routing::UpstreamState;
use crate::server::metrics::Histogram;
use crate::server::policy::ha::State;

/// The calls of one method, upstream or user, with their labels.
type CallGroup<'a> = (Vec<(&'static str, String)>, &'a MethodSnapshot);

type GaugeSelector = fn(&UpstreamSnapshot) -> usize;

/// Writes one metric family for each call of a `write_` method.
struct FamilyWriter<'a>(DescriptorEncoder<'a>);

pub(super) fn render_snapshot(snapshot: Snapshot) -> String {
    let mut registry = Registry::with_prefix("ringcall");
    registry.register_collector(Box::new(snapshot));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
    text.lines().map(format_bucket_bound).collect()
}

/// Returns `line` and a newline, with a bucket's bound in decimal notation. The encoder writes
/// `2.56e-07` for `0.000000256`, and Prometheus 2 stores each spelling as a different series.
fn format_bucket_bound(line: &str) -> String {
    if let Some((start, rest)) = line.rsplit_once(",le=\"")
        && let Some((bound, end)) = rest.split_once('"')
        && let Ok(bound @ ..1.0) = bound.parse::<f64>()
    {
        return format!("{start},le=\"{bound}\"{end}\n");
    }
    format!("{line}\n")
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut writer = FamilyWriter(encoder);
        writer.write_call_metrics(self)?;
        writer.write_load_metrics(self)?;
        writer.write_policy_metrics(self)?;
        self.gateway.as_ref().map_or(Ok(()), |gateway| writer.write_gateway_metrics(self, gateway))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl FamilyWriter<'_> {
    fn write_call_metrics(&mut self, snapshot: &Snapshot) -> fmt::Result {
        let methods = label_methods(snapshot);
        let help = "Calls that have ended. A dropped call's connection closed before it started.";
        self.write_call_counts("calls", help, &methods, Some("dropped"))?;
        let help = "Time from a call's arrival to its start.";
        self.write_histograms("queue_seconds", help, &methods, |calls| &calls.queue_time)?;
        let help = "Time from a call's start to its result.";
        self.write_histograms("processing_seconds", help, &methods, |calls| {
            &calls.processing_time
        })?;
        for (event, count) in snapshot.events {
            self.write_counter(event.names().metric, event.names().help, count)?;
        }
        Ok(())
    }

    fn write_load_metrics(&mut self, snapshot: &Snapshot) -> fmt::Result {
        self.write_gauge("call_queue_length", "Calls in the call queues.", snapshot.queued_calls)?;
        self.write_gauge("busy_handlers", "Handlers that are not parked.", snapshot.busy_handlers)?;
        self.write_gauge("open_connections", "Open connections.", snapshot.open_connections)?;
        let (request_bytes, response_bytes) = snapshot.memory_bytes;
        let usage =
            [([("kind", "requests")], request_bytes), ([("kind", "responses")], response_bytes)];
        self.write_gauges("memory_bytes", "Bytes charged to the memory budget.", usage)?;
        self.write_counter("received_bytes", "Bytes of frames read.", snapshot.received_bytes)?;
        self.write_counter("sent_bytes", "Bytes sent.", snapshot.sent_bytes)?;
        let closes = snapshot.closes.map(|(reason, count)| ([("reason", reason.label())], count));
        self.write_counters("connections_closed", "Connections that the server closed.", closes)
    }

    fn write_policy_metrics(&mut self, snapshot: &Snapshot) -> fmt::Result {
        let cache = snapshot.retry_cache;
        let help = "Resent calls found in the retry cache.";
        self.write_counter("retry_cache_hits", help, cache.hits)?;
        let help = "Results evicted before they expired.";
        self.write_counter("retry_cache_evictions", help, cache.evictions)?;
        self.write_gauge("retry_cache_bytes", "The size of the retry cache.", cache.bytes)?;
        if let Some(scheduler) = &snapshot.scheduler {
            self.write_gauge("fair_queue_users", "Users with a cost.", scheduler.users)?;
            let lengths = snapshot.level_lengths.iter().enumerate();
            let lengths = lengths.map(|(level, &length)| ([("level", level)], length));
            let help = "Calls in each level of the fair queue.";
            self.write_gauges("fair_queue_length", help, lengths)?;
        }
        if let Some(current) = snapshot.ha_state {
            let states = State::ALL
                .map(|state| ([("state", state.to_string())], u32::from(state == current)));
            self.write_gauges("ha_state", "1 for the server's current HA state.", states)?;
        }
        if let Some(state_id) = snapshot.ha_state_id {
            self.write_gauge("ha_state_id", "The service's latest state ID.", state_id)?;
        }
        Ok(())
    }

    fn write_gateway_metrics(
        &mut self,
        snapshot: &Snapshot,
        gateway: &GatewaySnapshot,
    ) -> fmt::Result {
        let help = "Calls that wait for an active upstream, or for their next attempt.";
        self.write_gauge("gateway_held_calls", help, gateway.held_count)?;
        self.write_throttled_counts("gateway_throttled_calls", &label_methods(snapshot))?;

        let label_upstream =
            |upstream: &UpstreamSnapshot| vec![("upstream", upstream.name.clone())];
        let states = gateway.upstreams.iter().flat_map(|upstream| {
            UpstreamState::ALL.map(|state| {
                let labels = [label_upstream(upstream), vec![("state", state.get_label().into())]];
                (labels.concat(), u32::from(state == upstream.state))
            })
        });
        self.write_gauges("gateway_upstream_state", "1 for the upstream's current state.", states)?;
        let gauges: [(_, _, GaugeSelector); 3] = [
            ("in_flight_calls", "Calls in the upstream.", |upstream| upstream.in_flight_count),
            ("in_flight_limit", "The limit on calls in the upstream.", |upstream| upstream.limit),
            ("queued_calls", "Calls that wait in the gateway.", |upstream| upstream.queued_count),
        ];
        for (name, help, select) in gauges {
            let samples = gateway
                .upstreams
                .iter()
                .map(|upstream| (label_upstream(upstream), select(upstream)));
            self.write_gauges(&format!("gateway_upstream_{name}"), help, samples)?;
        }
        let upstreams =
            gateway.upstreams.iter().map(|upstream| (label_upstream(upstream), &upstream.calls));
        self.write_gateway_calls("gateway_upstream", &Vec::from_iter(upstreams), Some("lost"))?;

        let label_user = |name: &str| vec![("user", name.to_owned())];
        let loads = gateway.heaviest_users.iter().map(|user| (label_user(&user.name), user.load));
        let help = "The recent mean number of a user's calls in the upstreams.";
        self.write_gauges("gateway_user_load", help, loads)?;
        let users = gateway.heaviest_users.iter().map(|user| (label_user(&user.name), &user.calls));
        self.write_gateway_calls("gateway_user", &Vec::from_iter(users), None)
    }

    fn write_gateway_calls(
        &mut self,
        prefix: &str,
        groups: &[CallGroup<'_>],
        dropped_status: Option<&str>,
    ) -> fmt::Result {
        self.write_call_counts(
            &format!("{prefix}_calls"),
            "Calls that have ended.",
            groups,
            dropped_status,
        )?;
        self.write_throttled_counts(&format!("{prefix}_throttled_calls"), groups)?;
        let help = "Time that calls have waited in the gateway.";
        self.write_histograms(&format!("{prefix}_queue_seconds"), help, groups, |calls| {
            &calls.queue_time
        })?;
        let help = "Time that calls have spent in the upstream.";
        self.write_histograms(&format!("{prefix}_processing_seconds"), help, groups, |calls| {
            &calls.processing_time
        })
    }

    fn write_throttled_counts(&mut self, name: &str, groups: &[CallGroup<'_>]) -> fmt::Result {
        let counts = groups.iter().map(|(labels, calls)| (labels.clone(), calls.throttled));
        self.write_counters(name, "Calls that a rate limit has delayed.", counts)
    }

    /// `dropped_status` is the label of the dropped calls, if the groups can have any.
    fn write_call_counts(
        &mut self,
        name: &str,
        help: &str,
        groups: &[CallGroup<'_>],
        dropped_status: Option<&str>,
    ) -> fmt::Result {
        let counts = groups.iter().flat_map(|(labels, calls)| {
            let dropped = dropped_status.map(|status| (status, calls.dropped));
            let counts =
                [("success", calls.succeeded), ("error", calls.failed)].into_iter().chain(dropped);
            counts.map(|(status, count)| {
                ([&labels[..], &[("status", status.into())]].concat(), count)
            })
        });
        self.write_counters(name, help, counts)
    }

    fn write_counter(&mut self, name: &str, help: &str, count: u64) -> fmt::Result {
        self.write_counters(name, help, [(NO_LABELS, count)])
    }

    /// The encoder appends `_total` to `name`.
    fn write_counters(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (labels, count) in samples {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        Ok(())
    }

    fn write_gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.write_gauges(name, help, [(NO_LABELS, value)])
    }

    fn write_gauges(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in samples {
            family.encode_family(&labels)?.encode_gauge(&value)?;
        }
        Ok(())
    }

    /// Omits the groups that have had no call.
    fn write_histograms(
        &mut self,
        name: &str,
        help: &str,
        groups: &[CallGroup<'_>],
        select: fn(&MethodSnapshot) -> &HistogramSnapshot,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, calls) in groups {
            let histogram = select(calls);
            let call_count @ 1.. = histogram.count_calls() else { continue };
            let get_bound = |index| Histogram::bound_ns(index).map_or(f64::INFINITY, to_seconds);
            let buckets = Vec::from_iter((0..).map(get_bound).zip(histogram.buckets));
            let sum = to_seconds(histogram.sum_ns);
            family
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, call_count, &buckets, None)?;
        }
        Ok(())
    }
}

const NO_LABELS: [(&str, &str); 0] = [];

fn label_methods(snapshot: &Snapshot) -> Vec<CallGroup<'_>> {
    let label_method = |((protocol, method), calls): (&(String, String), _)| {
        (vec![("protocol", protocol.clone()), ("method", method.clone())], calls)
    };
    snapshot.methods.iter().map(label_method).collect()
}

fn to_seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}
