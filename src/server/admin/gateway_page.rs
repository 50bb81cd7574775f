//! A gateway's front page: one HTML document with no script and no external resource.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use super::snapshot::{GatewaySnapshot, HistogramSnapshot, MethodSnapshot, Snapshot};
use crate::server::metrics::Histogram;

const MAX_LISTED_METHODS: usize = 20;
const CALL_COLUMNS: [&str; 7] =
    ["Calls", "Errors", "Throttled", "Queue mean", "Queue p99", "Upstream mean", "Upstream p99"];
const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="5">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>ringcall gateway</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }
body { max-width: 78em; margin: 2em auto; padding: 0 1em; }
h2 { margin: 1.6em 0 0.3em; font-size: 1.15em; }
p { margin: 0.3em 0; }
div { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3em 0.6em; border-bottom: 1px solid #8885; text-align: right; }
td { white-space: nowrap; }
tr > :first-child { min-width: 10em; text-align: left; white-space: normal; overflow-wrap: anywhere; }
</style>
"#;

pub(super) fn render_page(snapshot: &Snapshot, gateway: &GatewaySnapshot) -> String {
    let mut page = format!(
        "{HEAD}<h1>Gateway to {}</h1>\n<p>{} client connections. {} calls are held for an active \
         upstream. Counts and times are since the start, and a p99 is an upper bound.</p>\n",
        escape_text(&gateway.upstream_name),
        snapshot.open_connections,
        gateway.held_count,
    );

    let upstreams = gateway.upstreams.iter().map(|upstream| {
        let counts = [upstream.in_flight_count, upstream.limit, upstream.queued_count];
        let mut cells = vec![upstream.name.clone(), upstream.state.get_label().into()];
        cells.extend(counts.map(|count| count.to_string()));
        (cells, &upstream.calls)
    });
    let columns = ["Address", "State", "In flight", "Limit", "Queued"];
    write_table(&mut page, "Upstreams", &columns, upstreams);

    let users = gateway.heaviest_users.iter().map(|user| {
        let rate_limit = user.rate_limit.map_or("none".into(), |rate| format!("{rate:.3}"));
        let rate_limit = rate_limit.trim_end_matches('0').trim_end_matches('.').to_owned();
        (vec![user.name.to_string(), format!("{:.2}", user.load), rate_limit], &user.calls)
    });
    let columns = ["User", "Recent calls in flight", "Limit (calls/s)"];
    write_table(&mut page, "Heaviest users", &columns, users);

    let mut methods: Vec<_> =
        snapshot.methods.iter().filter(|(_, calls)| calls.succeeded + calls.failed > 0).collect();
    methods.sort_by_key(|(_, calls)| Reverse(calls.processing_time.sum_ns));
    let methods =
        methods.into_iter().take(MAX_LISTED_METHODS).map(|((protocol, method), calls)| {
            let class_name = protocol.rsplit('.').next().unwrap_or_default();
            (
                vec![format!("{class_name}.{method}"), format_time(calls.processing_time.sum_ns)],
                calls,
            )
        });
    write_table(&mut page, "Heaviest methods", &["Method", "Upstream total"], methods);

    page + "<p><a href=\"metrics\">metrics</a> · <a href=\"jmx\">jmx</a> · \
            <a href=\"healthz\">healthz</a></p>\n"
}

/// Each row has the cells of `columns`, and then those of [`CALL_COLUMNS`].
fn write_table<'a>(
    page: &mut String,
    title: &str,
    columns: &[&str],
    rows: impl Iterator<Item = (Vec<String>, &'a MethodSnapshot)>,
) {
    _ = write!(page, "<h2>{title}</h2>\n<div><table>\n<tr>");
    for column in columns.iter().chain(&CALL_COLUMNS) {
        _ = write!(page, "<th>{column}");
    }
    for (mut cells, calls) in rows {
        let counts = [calls.succeeded + calls.failed, calls.failed, calls.throttled];
        cells.extend(counts.map(|count| count.to_string()));
        cells.extend(
            [&calls.queue_time, &calls.processing_time].into_iter().flat_map(summarize_times),
        );
        page.push_str("\n<tr>");
        for cell in cells {
            _ = write!(page, "<td>{}", escape_text(&cell));
        }
    }
    page.push_str("\n</table></div>\n");
}

/// Returns the mean, and the bound of the bucket of the 99th percentile.
fn summarize_times(histogram: &HistogramSnapshot) -> [String; 2] {
    let call_count @ 1.. = histogram.count_calls() else { return ["–".into(), "–".into()] };
    let mut faster_count = 0;
    let bucket = histogram.buckets.iter().position(|count| {
        faster_count += count;
        faster_count >= call_count - call_count / 100
    });
    let bound = bucket.and_then(Histogram::bound_ns).map_or("over 1 min".into(), format_time);
    [format_time(histogram.sum_ns / call_count), bound]
}

fn format_time(ns: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(ns))
}

/// Control characters become visible, so that a name cannot reorder or hide the text around it.
fn escape_text(text: &str) -> String {
    html_escape::encode_text(&text.escape_debug().to_string()).into_owned()
}
