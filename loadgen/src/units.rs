//! Parses and formats rates, durations, sizes and percentiles.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const MAX_RATE: f64 = 1e8;
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_SIZE: u64 = 128 << 20;

/// An invalid value on the command line. clap adds the name of the option and the value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ParseError {
    #[error("expected {0}")]
    Syntax(&'static str),
    #[error("{0}")]
    OutOfRange(&'static str),
    #[error("the comma in '{0}' is ambiguous: write 1500 or 1.5k, and steps as 1k:2k")]
    AmbiguousComma(String),
    #[error("{0} needs a unit, such as {0}s or {0}ms")]
    MissingUnit(String),
    #[error("{0}; expected a duration such as 250ms, 10s or 1m30s")]
    Duration(humantime::DurationError),
    #[error("'{text}' is not {expected}")]
    Invalid { text: String, expected: &'static str },
}

impl ParseError {
    pub fn invalid(text: &str, expected: &'static str) -> Self {
        Self::Invalid { text: text.into(), expected }
    }
}

/// Parses calls per second: `50000`, `50_000`, `50k`, `1.5M`, `5e4`.
pub fn parse_rate(text: &str) -> Result<f64, ParseError> {
    let digits = text.trim().trim_end_matches("/s").replace('_', "");
    if digits.contains(',') {
        return Err(ParseError::AmbiguousComma(text.into()));
    }
    let (digits, scale) = match digits.chars().last() {
        Some('k' | 'K') => (&digits[..digits.len() - 1], 1e3),
        Some('m' | 'M') => (&digits[..digits.len() - 1], 1e6),
        _ => (digits.as_str(), 1.0),
    };
    match digits.trim().parse::<f64>().map(|number| number * scale) {
        Ok(rate) if rate > 0.0 && rate <= MAX_RATE => Ok(rate),
        Ok(_) => Err(ParseError::OutOfRange(
            "the rate must be above 0 and at most 100M calls per second",
        )),
        Err(_) => Err(ParseError::invalid(text, "a rate such as 50000, 50k or 1.5M")),
    }
}

/// Parses a duration that may be zero: `10s`, `1m30s`, `1.5ms`, `0`.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        return Err(ParseError::MissingUnit(text.into()));
    }
    match humantime::parse_duration(&text.replace(['µ', 'μ'], "u")) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(ParseError::OutOfRange("the duration must be at most one year")),
        Err(error) => Err(ParseError::Duration(error)),
    }
}

/// Parses a duration above zero.
pub fn parse_positive_duration(text: &str) -> Result<Duration, ParseError> {
    Some(parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or(ParseError::OutOfRange("the duration must be above 0"))
}

/// Parses a payload size: `64`, `64KiB`, `1MB`.
pub fn parse_size(text: &str) -> Result<usize, ParseError> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.as_u64() <= MAX_SIZE => Ok(size.as_u64() as usize),
        Ok(_) => Err(ParseError::OutOfRange("the size must be at most 128MiB")),
        Err(_) => Err(ParseError::invalid(text, "a size such as 64, 64KiB or 1MB")),
    }
}

/// Parses `10%` to 0.1.
pub fn parse_percentage(text: &str) -> Result<f64, ParseError> {
    let percent =
        text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| ParseError::invalid(text, "a percentage such as 10%"))
}

/// A percentile, such as p99.9.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percentile(pub f64);

impl Percentile {
    /// The percentiles that every table shows.
    pub const DEFAULTS: [Self; 4] = [Self(50.0), Self(90.0), Self(99.0), Self(99.9)];

    pub fn quantile(self) -> f64 {
        self.0 / 100.0
    }

    /// Returns the call count at which `tail_count` calls lie above this percentile.
    pub fn min_call_count(self, tail_count: u32) -> u64 {
        (f64::from(tail_count) / (1.0 - self.quantile())).round() as u64
    }
}

impl FromStr for Percentile {
    type Err = ParseError;

    /// Accepts `p99`, `p99.9`, and `p999` as in the result file.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let digits = text.trim().strip_prefix(['p', 'P']).unwrap_or_default();
        let number = match digits.strip_prefix("99") {
            Some(decimals) if !digits.contains('.') => format!("99.{decimals}").parse(),
            _ => digits.parse(),
        };
        let number = number.ok().filter(|number| *number > 0.0 && *number < 100.0);
        number
            .map(Self)
            .ok_or_else(|| ParseError::invalid(text, "a percentile such as p50, p99 or p99.9"))
    }
}

impl fmt::Display for Percentile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

/// Formats nanoseconds with three significant digits: `12.3 µs`.
pub fn format_time(nanos: f64) -> String {
    format_scaled(nanos, &[" ns", " µs", " ms", " s"])
}

/// Formats calls per second with three significant digits: `1.25M`.
pub fn format_rate(per_second: f64) -> String {
    format_scaled(per_second, &["", "k", "M"])
}

/// Formats a count with thousands separators: `1,234,567`.
pub fn format_count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Formats a fraction as a percentage with three significant digits: `33.3%`.
pub fn format_percent(fraction: f64) -> String {
    format_scaled(fraction * 100.0, &["%"])
}

fn format_scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals =
        if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    let digits = format!("{value:.decimals$}");
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_parse_in_every_notation() {
        for text in ["50000", "50_000", "50k", "50 K", "0.05M", "5e4", " 50k/s "] {
            assert_eq!(parse_rate(text), Ok(50_000.0), "{text}");
        }
        for text in ["", "0", "-5", "nan", "inf", "fast", "2000M"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
        assert!(parse_rate("1,500").unwrap_err().to_string().contains("ambiguous"));
    }

    #[test]
    fn durations_and_sizes_parse_with_units() {
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse_duration("1.5ms"), Ok(Duration::from_micros(1500)));
        assert_eq!(parse_duration("250µs"), Ok(Duration::from_micros(250)));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert!(parse_duration("10").unwrap_err().to_string().contains("needs a unit"));
        assert!(parse_positive_duration("0s").is_err());
        assert_eq!(parse_size("64KiB"), Ok(65536));
        assert!(parse_size("1GiB").is_err());
    }

    #[test]
    fn percentiles_parse_with_or_without_decimal_point() {
        assert_eq!("p999".parse(), Ok(Percentile(99.9)));
        assert_eq!("P99.9".parse(), Ok(Percentile(99.9)));
        assert_eq!("p99".parse(), Ok(Percentile(99.0)));
        assert!("p100".parse::<Percentile>().is_err());
        assert_eq!(Percentile(99.9).min_call_count(10), 10_000);
    }

    #[test]
    fn values_format_with_three_significant_digits() {
        assert_eq!(format_time(12_345.0), "12.3 µs");
        assert_eq!(format_time(999_800.0), "1 ms");
        assert_eq!(format_rate(100_000.0), "100k");
        assert_eq!(format_percent(1.0 / 3.0), "33.3%");
        assert_eq!(format_percent(0.000_012), "0.0012%");
    }
}
