//! Reads the latency histograms of other tools (docs/loadgen-results.md).

mod lines;

mod interval_log;
mod percentile_table;
mod wrk;

#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use self::lines::{Line, split_lines};
use super::hdr::{UNIT_COMMENT, Unit};
use super::run::Run;
use crate::error::usage_error;

/// Parses an interval log or a percentile table. `default_unit` applies if `text` declares none.
pub fn import_run(text: &str, default_unit: Option<Unit>) -> Result<Run> {
    let lines = split_lines(text);
    let header_indexes: Vec<_> =
        (0..lines.len()).filter(|index| percentile_table::is_header(lines[*index].1)).collect();
    let mut run = if lines.iter().any(|(_, line)| interval_log::is_interval_line(line)) {
        interval_log::parse_log(&lines, find_unit_nanos(&lines, None, default_unit)?)?
    } else if let Some(&header_index) = header_indexes.first() {
        let table_limit = if text.contains(wrk::UNCORRECTED_HEADING) { 2 } else { 1 };
        if let Some(&index) = header_indexes.get(table_limit) {
            bail!("line {} starts the table of another run: keep one in a file", lines[index].0);
        }
        let unit_name = percentile_table::find_unit_name(lines[header_index].1)
            .or(text.contains(wrk::TABLE_HEADING).then_some("ms"));
        let unit_nanos = find_unit_nanos(&lines, unit_name, default_unit)?;
        let mut run = Run::default();
        run.total.histograms.latency =
            percentile_table::parse_table(&lines[header_index..], unit_nanos)?;
        run
    } else if text.contains(wrk::RATE_PREFIX) {
        bail!("the file is a summary without a percentile table: use wrk2 with --latency");
    } else {
        bail!("the file is neither a result file, nor an .hlog, nor an .hgrm");
    };
    let call_count = run.total.histograms.latency.count();
    ensure!(call_count > 0, "the file contains no calls");
    run.failures_known = Some(false);
    run.total.counts.ok = call_count;
    run.total.qps = if run.seconds > 0.0 { call_count as f64 / run.seconds } else { 0.0 };
    run.total.histograms.ok = run.total.histograms.latency.clone();
    wrk::apply_summary(&lines, &mut run)?;
    Ok(run)
}

/// The unit is that of loadgen's comment, else `format_unit_name`, else `default_unit`.
fn find_unit_nanos(
    lines: &[Line],
    format_unit_name: Option<&str>,
    default_unit: Option<Unit>,
) -> Result<u64> {
    let comment =
        lines.iter().find_map(|(_, line)| line.strip_prefix(UNIT_COMMENT)?.strip_suffix(']'));
    let declared_unit =
        comment.or(format_unit_name).and_then(|name| Unit::from_str(name, true).ok());
    let unit = declared_unit.or(default_unit).ok_or_else(|| {
        usage_error("the file declares no known unit: add --unit ns, us, ms or s")
    })?;
    Ok(unit as u64)
}
