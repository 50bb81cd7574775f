//! Parses and formats numbers, booleans, lists, sizes and durations in Hadoop's syntax.

use std::path::PathBuf;
use std::time::Duration;

/// The unit of a key whose numbers without a suffix are milliseconds.
pub const MILLISECONDS: Duration = Duration::from_millis(1);
/// The unit of a key whose numbers without a suffix are seconds.
pub const SECONDS: Duration = Duration::from_secs(1);
/// The unit of a key whose numbers without a suffix are minutes.
pub const MINUTES: Duration = Duration::from_secs(60);

const TIME_UNITS: [(&str, Duration); 7] = [
    ("d", Duration::from_secs(86_400)),
    ("h", Duration::from_secs(3600)),
    ("m", MINUTES),
    ("s", SECONDS),
    ("ms", MILLISECONDS),
    ("us", Duration::from_micros(1)),
    ("ns", Duration::from_nanos(1)),
];
const SIZE_PREFIXES: [&str; 7] = ["", "k", "m", "g", "t", "p", "e"];

/// The type of a configuration value. A `Vec` is a comma-separated list.
pub trait Value: Sized {
    /// Parses trimmed text. The error describes the expected syntax.
    fn parse(text: &str) -> Result<Self, String>;

    /// Formats the value in the syntax that [`Self::parse`] accepts.
    fn show(&self) -> String;
}

/// A number of bytes, such as `65536`, `64k` or `1.5GB`. The prefixes are powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Value for Size {
    fn parse(text: &str) -> Result<Self, String> {
        let bytes = split_number_and_suffix(text).and_then(|(number, suffix)| {
            let prefix = suffix.strip_suffix("ib").or(suffix.strip_suffix('b')).unwrap_or(&suffix);
            let power = SIZE_PREFIXES.iter().position(|known| *known == prefix)?;
            Some(number * 1024_f64.powi(power as i32))
        });
        let bytes = bytes.filter(|bytes| *bytes < usize::MAX as f64);
        bytes.map(|bytes| Self(bytes as usize)).ok_or("expected a size such as 65536 or 64m".into())
    }

    fn show(&self) -> String {
        let power = if self.0 == 0 { 0 } else { self.0.trailing_zeros() as usize / 10 };
        format!("{}{}", self.0 >> (10 * power), SIZE_PREFIXES[power])
    }
}

/// A number without a suffix is in milliseconds.
impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(parse_duration(text, MILLISECONDS)?)
    }

    fn show(&self) -> String {
        format_duration(*self)
    }
}

pub(super) fn parse_duration(text: &str, default_unit: Duration) -> Result<Duration, &'static str> {
    let time = split_number_and_suffix(text).and_then(|(number, suffix)| {
        let mut units = TIME_UNITS.into_iter().chain([("", default_unit)]);
        let (_, unit) = units.find(|(known, _)| *known == suffix)?;
        // Saturating at 292 years, as Java does, keeps `Instant + Duration` from overflowing.
        let nanoseconds = (number * unit.as_nanos() as f64).round();
        Some(Duration::from_nanos(nanoseconds.min(i64::MAX as f64) as u64))
    });
    time.ok_or("expected a time such as 500ms, 10s, 5m, 2h or 1d")
}

pub(super) fn format_duration(time: Duration) -> String {
    let is_whole = |unit: Duration| time >= unit && time.as_nanos().is_multiple_of(unit.as_nanos());
    match TIME_UNITS.into_iter().find(|(_, unit)| is_whole(*unit)) {
        Some((suffix, unit)) => format!("{}{suffix}", time.as_nanos() / unit.as_nanos()),
        None => "0".to_owned(),
    }
}

fn split_number_and_suffix(text: &str) -> Option<(f64, String)> {
    // This comes first because a hexadecimal digit can look like a suffix, as in `0x1d`.
    if let Some(integer @ 0..) = parse_integer(text) {
        return Some((integer as f64, String::new()));
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let number_length = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_length);
    Some((number.parse().ok()?, suffix.trim_start().to_ascii_lowercase()))
}

/// Parses a signed decimal or hexadecimal integer.
pub(super) fn parse_integer(text: &str) -> Option<i128> {
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |magnitude| (-1, magnitude));
    match magnitude.strip_prefix("0x").or(magnitude.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16).ok()?.checked_mul(sign),
        None => text.parse().ok(),
    }
}

macro_rules! impl_value_for_integers {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            fn parse(text: &str) -> Result<Self, String> {
                parse_integer(text).and_then(|integer| integer.try_into().ok()).ok_or_else(|| {
                    format!("expected a whole number from {} to {}", Self::MIN, Self::MAX)
                })
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
impl_value_for_integers!(u16, u32, u64, usize, i32, i64);

impl Value for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        // Java accepts a type suffix, as in `0.5f`.
        let number = text.trim_end_matches(['f', 'F', 'd', 'D']).parse::<Self>().ok();
        number.filter(|number| number.is_finite()).ok_or("expected a number such as 0.5".into())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "expected true or false".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split([',', '\n']).map(str::trim);
        items.filter(|item| !item.is_empty()).map(T::parse).collect()
    }

    fn show(&self) -> String {
        self.iter().map(T::show).collect::<Vec<_>>().join(",")
    }
}
