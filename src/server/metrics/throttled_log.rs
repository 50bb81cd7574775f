//! Keeps clients from flooding the log, or forging lines in it.

use std::fmt;

const INTERVAL_NS: u64 = 1_000_000_000;
const MAX_TEXT_BYTES: usize = 300;

/// Logs at most one line a second, and counts the rest.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThrottledLog {
    next_line_ns: u64,
    skipped_count: u64,
}

/// Displays a client's text escaped and truncated.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl ThrottledLog {
    pub(crate) fn warn(&mut self, now_ns: u64, line: fmt::Arguments<'_>) {
        match self.skipped_count {
            _ if now_ns < self.next_line_ns => return self.skipped_count += 1,
            0 => tracing::warn!("{line}"),
            count => tracing::warn!("{line} ({count} more like this were not logged)"),
        }
        *self = Self { next_line_ns: now_ns + INTERVAL_NS, skipped_count: 0 };
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = &self.0[..self.0.floor_char_boundary(MAX_TEXT_BYTES)];
        write!(f, "{prefix:?}{}", if prefix.len() < self.0.len() { "..." } else { "" })
    }
}
