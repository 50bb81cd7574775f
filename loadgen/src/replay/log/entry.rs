//! What the reader yields for each record of a log.

use std::fmt;

use super::method::ReplayMethod;

#[derive(Debug)]
pub enum LogEntry<'a> {
    Call(LoggedCall<'a>),
    Skipped(SkippedLine<'a>),
}

#[derive(Debug)]
pub struct LoggedCall<'a> {
    pub line_number: u64,
    /// Microseconds since the Unix epoch, or `None` if the line has no timestamp. A time without a
    /// UTC offset is read as UTC. Logs are in order of completion, so times are not monotonic.
    pub time_micros: Option<i64>,
    /// The effective user, which may be a full Kerberos principal.
    pub user: &'a str,
    pub real_user: Option<&'a str>,
    pub context: Option<&'a str>,
    pub method: ReplayMethod,
    /// The request message with its length prefix.
    pub request: &'a [u8],
}

#[derive(Debug)]
pub struct SkippedLine<'a> {
    pub line_number: u64,
    pub reason: SkipReason,
    /// The logged command or method, unescaped. It is empty if the line could not be parsed.
    pub command: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SkipReason {
    Malformed,
    LineTooLong,
    InvalidUtf8,
    UnknownCommand,
    MissingArguments,
    Administrative,
    Denied,
    OtherProtocol,
}

impl SkipReason {
    /// Returns the name in result files.
    pub fn key(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::LineTooLong => "line_too_long",
            Self::InvalidUtf8 => "invalid_utf8",
            Self::UnknownCommand => "unknown_command",
            Self::MissingArguments => "missing_arguments",
            Self::Administrative => "administrative",
            Self::Denied => "denied",
            Self::OtherProtocol => "other_protocol",
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "not a complete log record",
            Self::LineTooLong => "longer than 1 MiB",
            Self::InvalidUtf8 => "not UTF-8",
            Self::UnknownCommand => "unknown command",
            Self::MissingArguments => "the log does not record the arguments",
            Self::Administrative => "administrative command",
            Self::Denied => "denied or failed in the log",
            Self::OtherProtocol => "not ClientProtocol",
        })
    }
}
