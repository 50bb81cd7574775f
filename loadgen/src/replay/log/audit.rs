//! Parses a record of a NameNode's audit log.
//!
//! After a log4j prefix come the tab-separated fields `allowed`, `ugi`, `ip`, `cmd`, `src`, `dst`
//! and `perm`, then optionally `trackingId`, `proto` and `callerContext`. Before Hadoop 2.8 paths
//! are not escaped, so they can contain tabs and line breaks.

use std::borrow::Cow;

use super::arguments::{Arguments, FilePermission, RenameOptions};
use super::entry::SkipReason;
use super::escape::unescape_java;
use super::record::{LogRecord, resolve_method};
use super::timestamp::find_timestamp;

/// Whether `line` is the first line of a record.
pub fn is_record_start(line: &[u8]) -> bool {
    has_field(line, "ugi=")
}

/// Whether `line` is the last line of a record.
pub fn is_record_end(line: &[u8]) -> bool {
    has_field(line, "perm=")
}

/// Whether `record` ends within a path, which the next line may continue.
pub fn is_incomplete(record: &[u8]) -> bool {
    !is_record_end(record) && has_field(record, "src=")
}

fn has_field(text: &[u8], prefix: &str) -> bool {
    memchr::memrchr_iter(b'\t', text).any(|tab| text[tab + 1..].starts_with(prefix.as_bytes()))
}

/// Returns the text before the first field that starts with `prefix`, and the text after `prefix`.
fn split_at_field<'a>(text: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    memchr::memchr_iter(b'\t', text.as_bytes())
        .find_map(|tab| Some((&text[..tab], text[tab + 1..].strip_prefix(prefix)?)))
}

/// Returns `None` if `text` is not exactly one complete record.
pub fn parse_record(text: &str) -> Option<LogRecord<'_>> {
    let (head, rest) = split_at_field(text, "ugi=")?;
    // A record that was cut off can be followed by another on the same line.
    if is_record_start(rest.as_bytes()) {
        return None;
    }
    let (prefix, is_allowed) = match head.strip_suffix("allowed=true") {
        Some(prefix) => (prefix, true),
        None => (head.strip_suffix("allowed=false")?, false),
    };
    let (ugi, rest) = split_at_field(rest, "ip=")?;
    let (_, rest) = split_at_field(rest, "cmd=")?;
    let (command, rest) = split_at_field(rest, "src=")?;
    let (src, rest) = split_at_field(rest, "dst=")?;
    let (dst, rest) = split_at_field(rest, "perm=")?;
    // With two `dst` fields, it is ambiguous which path contains the other.
    if has_field(dst.as_bytes(), "dst=") {
        return None;
    }
    let permission = match rest.split('\t').next()?.trim_end() {
        "null" => None,
        permission => Some(parse_permission(permission)?),
    };
    let (user, real_user) = parse_ugi(ugi)?;
    let rename_options = parse_rename_options(command);
    let method = resolve_method(match rename_options {
        Some(_) => "rename2",
        None => translate_command(command),
    });
    Some(LogRecord {
        time_micros: find_timestamp(prefix),
        user: user.into(),
        real_user: real_user.map(Cow::from),
        context: split_at_field(rest, "callerContext=").map(|(_, context)| unescape_java(context)),
        command: command.into(),
        method: if is_allowed { method } else { Err(SkipReason::Denied) },
        arguments: Arguments {
            src: parse_path(src),
            dst: parse_path(dst),
            permission,
            rename_options,
        },
    })
}

fn parse_path(text: &str) -> Option<Cow<'_, str>> {
    (text != "null").then(|| unescape_java(text))
}

/// Parses `USER (auth:METHOD)`, which may be followed by ` via REAL_USER (auth:METHOD)`.
fn parse_ugi(ugi: &str) -> Option<(&str, Option<&str>)> {
    let (user, rest) = split_authentication(ugi);
    let real_user = rest.strip_prefix(" via ").map(|rest| split_authentication(rest).0);
    (!user.is_empty() && real_user != Some("")).then_some((user, real_user))
}

/// Returns the text before and after the first ` (auth:METHOD)`, which a custom logger may omit.
fn split_authentication(text: &str) -> (&str, &str) {
    let parts = text.match_indices('(').find_map(|(index, _)| {
        let (_, rest) = text[index..].strip_prefix("(auth:")?.split_once(')')?;
        Some((text[..index].strip_suffix(' ')?, rest))
    });
    parts.unwrap_or((text, ""))
}

/// Parses `OWNER:GROUP:rwxr-xr-x`.
fn parse_permission(text: &str) -> Option<FilePermission<'_>> {
    let (names, symbols) = text.rsplit_once(':')?;
    let (owner, group) = names.split_once(':')?;
    let symbols: &[u8; 9] = symbols.trim_end_matches('+').as_bytes().try_into().ok()?;
    let mut mode = 0;
    for (index, (symbol, granted)) in symbols.iter().zip(b"rwxrwxrwx").enumerate() {
        mode |= match (index, symbol) {
            (_, b'-') => 0,
            (8, b't') => 0o1001,
            (8, b'T') => 0o1000,
            _ if symbol == granted => 0o400 >> index,
            _ => return None,
        };
    }
    Some(FilePermission { owner, group, mode })
}

/// Parses `rename (options=[OVERWRITE, TO_TRASH])`, or Hadoop 2.6's `rename options=1 `.
fn parse_rename_options(command: &str) -> Option<RenameOptions> {
    let options = command.strip_prefix("rename ")?;
    Some(RenameOptions {
        overwrite: options.contains("OVERWRITE") || options.contains('1'),
        move_to_trash: options.contains("TO_TRASH"),
    })
}

/// Returns the ClientProtocol method that logs `command`. Most commands are named as their method.
fn translate_command(command: &str) -> &str {
    match command {
        "getfileinfo" => "getFileInfo",
        "listStatus" => "getListing",
        "open" => "getBlockLocations",
        "contentSummary" => "getContentSummary",
        "quotaUsage" => "getQuotaUsage",
        "clearQuota" | "clearSpaceQuota" | "setSpaceQuota" => "setQuota",
        "computeSnapshotDiff" => "getSnapshotDiffReport",
        "listSnapshottableDirectory" => "getSnapshottableDirListing",
        "ListSnapshot" => "getSnapshotListing",
        "getAdditionalBlock" => "addBlock",
        "completeFile" => "complete",
        "STARTreencryption" | "CANCELreencryption" => "reencryptEncryptionZone",
        _ if command.starts_with("safemode_") => "setSafeMode",
        _ => command,
    }
}
