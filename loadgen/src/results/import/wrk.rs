//! Reads the rate and the errors that wrk2 prints after its percentile table.

use anyhow::{Context, Result, ensure};

use super::lines::{Line, parse_count, parse_number};
use crate::results::run::Run;
use crate::units;

/// The line above each table. Its values are in milliseconds.
pub const TABLE_HEADING: &str = "Detailed Percentile spectrum";
/// With `--u_latency`, a second table follows under this heading.
pub const UNCORRECTED_HEADING: &str = "Uncorrected Latency";
/// wrk prints this too.
pub const RATE_PREFIX: &str = "Requests/sec:";
const BAD_RESPONSES_PREFIX: &str = "Non-2xx or 3xx responses:";
const SOCKET_ERRORS_PREFIX: &str = "Socket errors:";

/// Adds the summary in `lines` to `run`, which has the table. Does nothing if there is no summary.
pub fn apply_summary(lines: &[Line], run: &mut Run) -> Result<()> {
    let request_line = lines
        .iter()
        .find_map(|&(number, line)| Some((number, line.split_once(" requests in ")?.0)));
    // The rate follows the errors, so a summary that has it is complete.
    let (Some(request_line), Some(rate_line)) = (request_line, find_value(lines, RATE_PREFIX))
    else {
        return Ok(());
    };
    let request_count = parse_value(request_line, parse_count)?;
    run.total.qps = parse_value(rate_line, parse_number)?;
    if run.total.qps > 0.0 {
        run.seconds = request_count as f64 / run.total.qps;
    }

    if let Some(line) = find_value(lines, BAD_RESPONSES_PREFIX) {
        let bad_count = parse_value(line, parse_count)?;
        ensure!(bad_count <= request_count, "line {}: more bad responses than requests", line.0);
        // The table lacks the requests of wrk2's calibration, so only the fraction applies to it.
        let counts = &mut run.total.counts;
        let scaled = u128::from(bad_count) * u128::from(counts.ok);
        counts.errors = scaled.div_ceil(request_count.max(1).into()) as u64;
        counts.ok -= counts.errors;
        let [bad, all] = [bad_count, request_count].map(units::format_count);
        run.warnings.push(format!(
            "{bad} of wrk2's {all} responses were errors, and its rate and latencies include them"
        ));
    }
    let socket_errors = find_value(lines, SOCKET_ERRORS_PREFIX);
    run.failures_known = Some(socket_errors.is_none());
    if let Some((_, errors)) = socket_errors {
        run.warnings.push(format!(
            "wrk2 had socket errors ({errors:.200}), and its latencies lack the requests that they lost"
        ));
    }
    Ok(())
}

/// Returns the number and the rest of the first line that starts with `prefix`.
fn find_value<'a>(lines: &[Line<'a>], prefix: &str) -> Option<Line<'a>> {
    lines.iter().find_map(|&(number, line)| Some((number, line.strip_prefix(prefix)?.trim())))
}

fn parse_value<T>((number, text): Line, parse: fn(&str) -> Result<T>) -> Result<T> {
    parse(text).with_context(|| format!("line {number}"))
}
