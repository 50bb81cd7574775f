//! The summary that is printed after a run.

use std::cmp::Reverse;
use std::fmt::Write;

use crate::results::histogram::{Histogram, log_edges};
use crate::results::run::{OTHER_USERS, Run, UserStatistics};
use crate::results::settings::RunSettings;
use crate::table::{Table, escape_control};
use crate::units::{self, Percentile};

const BINS: usize = 12;
const BAR_WIDTH: usize = 40;
const MAX_LISTED_USERS: usize = 20;

pub fn format_summary(run: &Run) -> String {
    let mut sections = vec![format_heading(run)];
    if run.total.counts.planned() > 0 {
        sections.push(build_latency_table(run).to_text());
    }
    sections.extend(build_server_time_table(run).map(|table| table.to_text()));
    if run.total.counts.ok > 0 {
        sections.push(format_histogram(
            &run.total.histograms.ok,
            if run.is_imported() { "calls" } else { "successful calls" },
        ));
    }
    if run.methods.len() > 1 {
        sections.push(build_method_table(run).to_text());
    }
    if run.users.len() > 1 {
        sections.push(format_users(run));
    }
    if !run.skipped.is_empty() {
        sections.push(build_skipped_table(run).to_text());
    }
    if !run.failures.is_empty() {
        sections.push(format_failures(run));
    }
    sections.push(format_validity(run));
    sections.join("\n")
}

/// Describes why `run` did not succeed.
pub fn describe_failure(run: &Run) -> String {
    let Some(most_frequent) = run.failures.first() else {
        let address = run.settings.as_ref().map_or("", |settings| &settings.address);
        let cause = run.warnings.first().map_or("", String::as_str);
        return format!("nothing was measured at {address}: {cause}");
    };
    let [failed, planned] =
        [run.total.counts.failed(), run.total.counts.planned()].map(units::format_count);
    format!(
        "{failed} of {planned} calls failed, most with {}: {}",
        most_frequent.class, most_frequent.example
    )
}

fn format_heading(run: &Run) -> String {
    let mut out = String::new();
    if let Some(settings) = &run.settings {
        let target = escape_control(&format!(
            "{} {} at {}",
            settings.protocol,
            settings.calls.join(", "),
            settings.address
        ));
        let RunSettings { mode, io, connections, .. } = settings;
        let load = escape_control(&match mode.as_str() {
            "replay" => format!("replay on {io}, up to {connections} connections"),
            _ => format!("{mode} loop on {io}, {connections} connections"),
        });
        let time = units::format_time(run.seconds * 1e9);
        _ = writeln!(out, "{target}\n{load}, {time}\n");
    }
    let requested = match run.asked_qps {
        Some(rate) => format!(", {} asked", units::format_rate(rate)),
        None => String::new(),
    };
    if run.seconds > 0.0 || !run.is_imported() {
        _ = writeln!(
            out,
            "  rate    {} calls/s reached{requested}",
            units::format_rate(run.total.qps)
        );
    }
    let counts = run.total.counts;
    if run.is_imported() {
        _ = writeln!(
            out,
            "  calls   {}, failed ones included",
            units::format_count(counts.planned())
        );
        return out;
    }
    let [planned, ok, errors, timeouts, unsent] =
        [counts.planned(), counts.ok, counts.errors, counts.timeouts, counts.unsent]
            .map(units::format_count);
    let no_effect = run.total.no_effect.filter(|count| *count > 0).map(units::format_count);
    let no_effect = no_effect.map_or(String::new(), |count| format!(" ({count} did nothing)"));
    _ = writeln!(
        out,
        "  calls   {planned} planned: {ok} ok{no_effect}, {errors} errors, {timeouts} timeouts, {unsent} unsent"
    );
    out
}

fn build_latency_table(run: &Run) -> Table {
    let histograms = &run.total.histograms;
    let mut table = Table::new(build_percentile_header(&["latency"]));
    // A closed loop has no planned send times, so the rows that depend on them are omitted.
    let is_open_loop = run.asked_qps.is_some();
    table.add_row(
        if run.is_imported() {
            "as recorded"
        } else if is_open_loop {
            "from planned send"
        } else {
            "from send"
        },
        format_percentile_cells(&histograms.latency),
    );
    if is_open_loop {
        table.add_row("from actual send", format_percentile_cells(&histograms.from_send));
    }
    if run.total.counts.failed() > 0 && !run.is_imported() {
        table.add_row("successful calls only", format_percentile_cells(&histograms.ok));
    }
    if is_open_loop {
        table.add_row("loadgen's own lateness", format_percentile_cells(&histograms.lateness));
    }
    table
}

/// Returns `None` if the run had no `--admin`.
pub fn build_server_time_table(run: &Run) -> Option<Table> {
    let server = run.server.as_ref()?;
    let mut table =
        Table::new(["inside the server", "mean", "of mean latency", "p50 up to", "p99 up to"]);
    let latency_us = run.total.histograms.latency.mean().max(1.0) / 1e3;
    let time =
        |micros: Option<f64>| micros.map_or("-".into(), |micros| units::format_time(micros * 1e3));
    for (name, phase) in [("in the queue", &server.queue), ("in a handler", &server.processing)] {
        let percentage = format!("{:.1}%", 100.0 * phase.mean_us / latency_us);
        table.add_row(
            name,
            [
                time(Some(phase.mean_us)),
                percentage,
                time(phase.p50_up_to_us),
                time(phase.p99_up_to_us),
            ],
        );
    }
    Some(table)
}

pub fn build_method_table(run: &Run) -> Table {
    let shows_no_effect = run.total.no_effect.is_some_and(|count| count > 0);
    let header =
        &["method", "calls/s", "failed", "did nothing"][..3 + usize::from(shows_no_effect)];
    let mut table = Table::new(build_percentile_header(header));
    for method in &run.methods {
        let outcome = &method.outcome;
        let mut cells =
            vec![units::format_rate(outcome.qps), units::format_count(outcome.counts.failed())];
        if shows_no_effect {
            cells.push(outcome.no_effect.map_or("-".into(), units::format_count));
        }
        cells.extend(format_percentile_cells(&outcome.histograms.latency));
        table.add_row(&method.name, cells);
    }
    table
}

/// Lists the users with the most calls, and then those with the highest p99.
fn format_users(run: &Run) -> String {
    let (others, mut users): (Vec<_>, Vec<_>) =
        run.users.iter().partition(|user| user.name == OTHER_USERS);
    users.sort_by_key(|user| Reverse(user.counts.planned()));
    if users.len() > MAX_LISTED_USERS {
        let get_p99 = |user: &UserStatistics| user.latency_us.map_or(0.0, |latency| latency.p99);
        users[MAX_LISTED_USERS / 2..].sort_by(|a, b| get_p99(b).total_cmp(&get_p99(a)));
    }
    let mut table = Table::new(build_percentile_header(&["user", "calls/s", "failed"]));
    for user in users.iter().take(MAX_LISTED_USERS).chain(&others) {
        let cells = [units::format_rate(user.qps), units::format_count(user.counts.failed())];
        let latency = user.latency.unpack();
        table.add_row(&user.name, cells.into_iter().chain(format_percentile_cells(&latency)));
    }
    let mut text = table.to_text();
    if users.len() > MAX_LISTED_USERS {
        let count = units::format_count(users.len() as u64);
        let scope = if others.is_empty() { "" } else { "the first " };
        _ = writeln!(
            text,
            "  These are the busiest and the slowest of {scope}{count} users; --out has each of those."
        );
    }
    text
}

pub fn build_skipped_table(run: &Run) -> Table {
    let mut table = Table::new(["skipped", "lines", "first at line"]);
    for lines in &run.skipped {
        let name = match lines.command.as_str() {
            "" => lines.description.clone(),
            command => format!("{command}: {}", lines.description),
        };
        table.add_row(name, [units::format_count(lines.count), lines.first_line.to_string()]);
    }
    table
}

/// Returns `first`, followed by the column names of [`format_percentile_cells`].
pub fn build_percentile_header(first: &[&str]) -> Vec<String> {
    let first = first.iter().map(|name| name.to_string());
    first
        .chain(Percentile::DEFAULTS.map(|percentile| percentile.to_string()))
        .chain(["max".into()])
        .collect()
}

pub fn format_percentile_cells(histogram: &Histogram) -> impl Iterator<Item = String> {
    let values = Percentile::DEFAULTS
        .into_iter()
        .map(|percentile| histogram.at_percentile(percentile))
        .chain([histogram.max()]);
    values.map(|nanos| if histogram.count() == 0 { "-".into() } else { units::format_time(nanos) })
}

fn format_histogram(latency: &Histogram, title: &str) -> String {
    let edges = log_edges(latency.min(), latency.max(), BINS);
    let bins = latency.count_in_bins(&edges);
    let max_count = bins.iter().copied().max().unwrap_or(1);
    let mut out = format!("  {:>9}  {title}\n", "up to");
    for (edge, &count) in edges[1..].iter().zip(&bins) {
        let length = (count as f64 / max_count as f64 * BAR_WIDTH as f64).round() as usize;
        let bar = if length == 0 && count > 0 { "▏".into() } else { "█".repeat(length) };
        _ = writeln!(
            out,
            "  {:>9}  {bar:<BAR_WIDTH$}  {:>11}",
            units::format_time(*edge),
            units::format_count(count)
        );
    }
    out
}

fn format_failures(run: &Run) -> String {
    let mut out =
        String::from("Failed calls, which the percentiles count as if they had timed out:\n");
    for failure in &run.failures {
        let class = escape_control(&failure.class);
        let example = escape_control(&failure.example);
        _ = writeln!(out, "  {:>9}  {class}: {example}", units::format_count(failure.count));
    }
    out
}

fn format_validity(run: &Run) -> String {
    let busy = run.hosts.iter().map(|host| host.busy).reduce(f64::max);
    let busy = busy.map_or(String::new(), |busy| {
        format!("; loadgen was busy {:.0}% of the time", busy * 100.0)
    });
    if run.warnings.is_empty() {
        return format!("Trust: no reason for doubt{busy}.\n");
    }
    let warnings: String =
        run.warnings.iter().map(|warning| format!("  - {}\n", escape_control(warning))).collect();
    format!("Trust: read with care{busy}.\n{warnings}")
}
