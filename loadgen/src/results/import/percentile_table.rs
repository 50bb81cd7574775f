//! Reads HdrHistogram's percentile table in its classic and CSV forms, and vegeta's `hdrplot`.

use anyhow::{Context, Result, bail, ensure};

use super::lines::{Line, parse_count, parse_number, trim_cell};
use crate::results::histogram::{Histogram, MAX_COUNT};

/// vegeta's fourth column at percentile 1, where other tools print infinity or nothing.
const VEGETA_FINAL_INVERSE: f64 = 1e7;

/// A row of a percentile table: `total` calls took `nanos` or less.
#[derive(Clone, Copy)]
struct Row {
    nanos: f64,
    quantile: f64,
    total: u64,
    is_final: bool,
}

pub fn is_header(line: &str) -> bool {
    line.contains("TotalCount") && line.contains("Percentile")
}

/// Returns `ms` for a header that starts with `Value(ms)`.
pub fn find_unit_name(header: &str) -> Option<&str> {
    let (_, rest) = header.split_once("Value")?;
    Some(rest.trim_start().strip_prefix('(')?.split_once(')')?.0)
}

/// Reads the table whose header is `lines[0]`, up to its row of percentile 1.
pub fn parse_table(lines: &[Line], unit_nanos: u64) -> Result<Histogram> {
    let (header_number, header) = lines[0];
    ensure!(
        ["Value", "Percentile", "TotalCount"]
            .map(|name| header.find(name))
            .is_sorted_by(|a, b| a.is_some() && a < b),
        "line {header_number}: expected the columns Value, Percentile and TotalCount, in that order"
    );
    let separator = [',', ';'].into_iter().find(|separator| header.contains(*separator));
    let mut rows: Vec<Row> = Vec::new();
    for &(number, line) in lines[1..].iter().filter(|(_, line)| !line.starts_with('#')) {
        let cells: Vec<_> = match separator {
            Some(separator) => line.split(separator).map(trim_cell).collect(),
            None => line.split_whitespace().collect(),
        };
        if cells.iter().all(|cell| cell.is_empty()) {
            continue;
        }
        if let Some(separator) = separator {
            ensure!(
                cells.len() <= header.split(separator).count(),
                "line {number} has more cells than the header: a number must not contain '{separator}'"
            );
        }
        let row = parse_row(&cells, unit_nanos).with_context(|| format!("line {number}"))?;
        let ascends = rows.last().is_none_or(|last| {
            last.total <= row.total && last.nanos <= row.nanos && last.quantile <= row.quantile
        });
        ensure!(ascends, "line {number} is out of order");
        rows.push(row);
        if row.is_final {
            return Ok(interpolate_histogram(&rows));
        }
    }
    ensure!(!rows.is_empty(), "the file contains no calls");
    bail!("the table ends before percentile 1.0, so the file is truncated")
}

/// Parses the cells `value percentile total [1/(1-percentile)]`.
fn parse_row(cells: &[&str], unit_nanos: u64) -> Result<Row> {
    let [value, quantile, total, rest @ ..] = cells else {
        bail!("expected a value, a percentile and a total count");
    };
    let nanos = parse_number(value)? * unit_nanos as f64;
    let quantile = parse_number(quantile)?;
    let total = parse_count(total)?;
    ensure!(quantile <= 1.0, "the percentile {quantile} is not a fraction from 0 to 1");
    ensure!(total <= MAX_COUNT, "the total count {total} exceeds {MAX_COUNT}");
    // Tools that print six digits show 1.000000 early, so the fourth column decides.
    let inverse = rest.first().and_then(|inverse| parse_number(inverse).ok());
    let is_final = quantile == 1.0 && inverse.is_none_or(|inverse| inverse == VEGETA_FINAL_INVERSE);
    Ok(Row { nanos, quantile, total, is_final })
}

/// Builds a histogram by linear interpolation between rows. Assigning all calls to the upper row
/// would overestimate every percentile that the table does not list.
fn interpolate_histogram(rows: &[Row]) -> Histogram {
    const STEPS: u64 = 32;
    let mut latency = Histogram::default();
    let calls = rows[rows.len() - 1].total;
    let mut fill_to = |total: u64, nanos: f64| {
        if total > latency.count() {
            latency.record_n(nanos.round() as u64, total - latency.count());
        }
    };
    fill_to(rows[0].total, rows[0].nanos);
    for [low, high] in rows.array_windows() {
        // The calls from this rank to `high.total` have exactly the value of `high`.
        let reached = ((high.quantile * calls as f64) as u64).clamp(low.total, high.total);
        for step in 1..STEPS {
            let nanos = low.nanos + (high.nanos - low.nanos) * step as f64 / STEPS as f64;
            fill_to(low.total + (reached - low.total) * step / STEPS, nanos);
        }
        fill_to(high.total, high.nanos);
    }
    latency
}
