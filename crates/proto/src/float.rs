//! Parses the floating-point numbers that a user writes in a request.

use std::str::FromStr;

/// Parses `text` as the nearest `T`. Returns `None` on overflow, on underflow to zero, and for an
/// integer that `T` would round.
pub fn parse_float<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    let wide: f64 = value.into();
    let unsigned = text.trim_start_matches(['-', '+']);
    let is_preserved = if !wide.is_finite() {
        unsigned.starts_with(char::is_alphabetic)
    } else if unsigned.bytes().all(|digit| digit.is_ascii_digit()) {
        format!("{:.0}", wide.abs()).trim_start_matches('0') == unsigned.trim_start_matches('0')
    } else {
        let mantissa = unsigned.split(['e', 'E']).next().unwrap_or_default();
        wide != 0.0 || mantissa.bytes().all(|digit| matches!(digit, b'0' | b'.'))
    };
    is_preserved.then_some(value)
}
