//! Parses the timestamps of log4j layouts and of RFC 3339.

use std::time::UNIX_EPOCH;

/// The date and time of `%d{ISO8601}`. A `0` stands for any digit, and `T` for `T` or a space.
const ISO_LAYOUT: &[u8; 19] = b"0000-00-00T00:00:00";
/// `%d{yy/MM/dd HH:mm:ss}`, the console layout of Hadoop 2.
const CONSOLE_LAYOUT: &[u8; 17] = b"00/00/00T00:00:00";

/// Returns the first timestamp in `text`, in microseconds since the Unix epoch.
pub fn find_timestamp(text: &str) -> Option<i64> {
    (0..text.len()).find_map(|start| parse_timestamp(&text.as_bytes()[start..]))
}

/// Parses the timestamp at the start of `text`, with an optional fraction and UTC offset.
fn parse_timestamp(text: &[u8]) -> Option<i64> {
    let mut date_time = *b"2000-00-00T00:00:00";
    let mut rest = if let Some(rest) = strip_layout(text, ISO_LAYOUT) {
        date_time.copy_from_slice(&text[..ISO_LAYOUT.len()]);
        rest
    } else {
        let rest = strip_layout(text, CONSOLE_LAYOUT)?;
        date_time[2..].copy_from_slice(&text[..CONSOLE_LAYOUT.len()]);
        date_time[4] = b'-';
        date_time[7] = b'-';
        rest
    };
    let time = humantime::parse_rfc3339_weak(str::from_utf8(&date_time).ok()?).ok()?;
    let mut micros = time.duration_since(UNIX_EPOCH).ok()?.as_micros() as i64;
    if let [b',' | b'.', fraction @ ..] = rest {
        let digit_count = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = &fraction[..digit_count.min(6)];
        micros += parse_digits(digits) * 10_i64.pow(6 - digits.len() as u32);
        rest = &fraction[digit_count..];
    }
    Some(micros - parse_offset_minutes(rest).unwrap_or(0) * 60_000_000)
}

/// Parses `+hh:mm` or `+hhmm`.
fn parse_offset_minutes(text: &[u8]) -> Option<i64> {
    let [sign @ (b'+' | b'-'), hours @ ..] = text else { return None };
    let minutes = strip_layout(hours, b"00:").or_else(|| strip_layout(hours, b"00"))?;
    strip_layout(minutes, b"00")?;
    let offset = parse_digits(&hours[..2]) * 60 + parse_digits(&minutes[..2]);
    Some(if *sign == b'-' { -offset } else { offset })
}

fn strip_layout<'a>(text: &'a [u8], layout: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(layout.len())?;
    let is_match = head.iter().zip(layout).all(|(byte, expected)| match expected {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == expected,
    });
    is_match.then_some(rest)
}

fn parse_digits(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))
}
