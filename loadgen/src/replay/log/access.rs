//! Parses a line of the gateway's access log, which is one JSON object.

use std::borrow::Cow;

use ringcall::hadoop::CLIENT_PROTOCOL;
use serde::Deserialize;

use super::arguments::Arguments;
use super::entry::SkipReason;
use super::record::{LogRecord, resolve_method};
use super::timestamp::find_timestamp;

const FILE_NOT_FOUND: &str = "java.io.FileNotFoundException";

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct AccessLine<'a> {
    time: Text<'a>,
    user: Text<'a>,
    real_user: Option<Text<'a>>,
    protocol: Text<'a>,
    method: Text<'a>,
    src: Option<Text<'a>>,
    dst: Option<Text<'a>>,
    context: Option<Text<'a>>,
    exception: Option<Text<'a>>,
}

/// A string that is borrowed unless it has escapes. serde never borrows an `Option<Cow<str>>`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Returns `None` if `line` is not an access log record.
pub fn parse_record(line: &str) -> Option<LogRecord<'_>> {
    let line: AccessLine = serde_json::from_str(line).ok()?;
    let method = if line.protocol.0 == CLIENT_PROTOCOL {
        resolve_method(&line.method.0)
    } else {
        Err(SkipReason::OtherProtocol)
    };
    // A write that failed could succeed with the flags that a replay assumes. A call that was
    // rejected for overload or by a standby is logged again when the client retries it.
    let method = method.and_then(|method| match &line.exception {
        Some(class) if method.is_write() || class.0 != FILE_NOT_FOUND => Err(SkipReason::Denied),
        _ => Ok(method),
    });
    Some(LogRecord {
        time_micros: Some(find_timestamp(&line.time.0)?),
        user: line.user.0,
        real_user: line.real_user.map(|text| text.0),
        context: line.context.map(|text| text.0),
        command: line.method.0,
        method,
        arguments: Arguments {
            src: line.src.map(|text| text.0),
            dst: line.dst.map(|text| text.0),
            ..Arguments::default()
        },
    })
}
