//! The lines and numbers of other tools' text files.

use anyhow::{Context, Result};

/// A trimmed line and its number.
pub type Line<'a> = (usize, &'a str);

/// Returns the lines that are not blank.
pub fn split_lines(text: &str) -> Vec<Line<'_>> {
    let lines = text.split_inclusive('\n').flat_map(|line| line.trim().split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty()).collect()
}

/// Removes the whitespace and the quotes that a CSV cell may have.
pub fn trim_cell(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

/// Parses a finite number that is not negative.
pub fn parse_number(text: &str) -> Result<f64> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    number.with_context(|| format!("'{text:.40}' is not a number such as 1234.5"))
}

pub fn parse_count(text: &str) -> Result<u64> {
    // Other fractions are refused, because `1.000` may be a thousand.
    let count = text.strip_suffix(".0").unwrap_or(text).parse().ok();
    count.with_context(|| format!("'{text:.40}' is not a count such as 1234"))
}
