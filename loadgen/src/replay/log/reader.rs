//! Streams the calls of a log.

use std::mem;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::entry::{LogEntry, LoggedCall, SkipReason, SkippedLine};
use super::method::ReplayMethod;
use super::source::{ByteStream, LineSource, MAX_LINE_BYTES};
use super::{access, audit};
use crate::files;

/// A file is not a log if this many lines precede its first record. A NameNode's main log, which
/// can contain the audit records, starts with a few hundred other lines.
const MAX_PREAMBLE_LINES: u64 = 10_000;

pub struct LogReader {
    /// The input's name in error messages.
    name: String,
    source: LineSource,
    /// The current record, which has several lines if a path contains line breaks.
    record: Vec<u8>,
    /// The line after an incomplete record, and its number if it starts the next record.
    next_line: Vec<u8>,
    next_line_number: Option<u64>,
    has_records: bool,
    /// Why the lines so far are not records, if they show a specific cause.
    format_hint: Option<&'static str>,
    buffers: EntryBuffers,
}

/// What a [`LogEntry`] borrows. An empty string stands for an absent value.
#[derive(Default)]
struct EntryBuffers {
    time_micros: Option<i64>,
    user: String,
    real_user: String,
    context: String,
    command: String,
    request: Vec<u8>,
}

impl LogReader {
    /// Opens `path`, or stdin for `-`. The content determines the format and the compression.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(files::describe_input(path), files::open_input(path)?)
    }

    pub fn new(name: String, input: ByteStream) -> Result<Self> {
        let source = LineSource::new(input).with_context(|| format!("cannot read {name}"))?;
        Ok(Self {
            name,
            source,
            record: Vec::new(),
            next_line: Vec::new(),
            next_line_number: None,
            has_records: false,
            format_hint: None,
            buffers: EntryBuffers::default(),
        })
    }

    /// Returns `None` at the end of the log. Nothing can be read after an error.
    pub fn read_entry(&mut self) -> Result<Option<LogEntry<'_>>> {
        let outcome = self.advance().with_context(|| format!("cannot read {}", self.name))?;
        let EntryBuffers { time_micros, user, real_user, context, command, request } =
            &self.buffers;
        Ok(outcome.map(|(line_number, method)| match method {
            Ok(method) => LogEntry::Call(LoggedCall {
                line_number,
                time_micros: *time_micros,
                user,
                real_user: (!real_user.is_empty()).then_some(real_user),
                context: (!context.is_empty()).then_some(context),
                method,
                request,
            }),
            Err(reason) => LogEntry::Skipped(SkippedLine { line_number, reason, command }),
        }))
    }

    /// Parses the next record into `self.buffers`, and returns its line number and its method.
    fn advance(&mut self) -> Result<Option<(u64, Result<ReplayMethod, SkipReason>)>> {
        let line_number = self.read_record()?;
        let outcome = line_number.map(|line_number| (line_number, self.parse_record()));
        if !self.has_records {
            self.validate_preamble(line_number)?;
        }
        Ok(outcome)
    }

    fn read_record(&mut self) -> Result<Option<u64>> {
        let mut line_number = self.next_line_number.take();
        mem::swap(&mut self.record, &mut self.next_line);
        while line_number.is_none() || self.record.trim_ascii_start().is_empty() {
            line_number = self.source.read_line(&mut self.record)?;
            if line_number.is_none() {
                return Ok(None);
            }
        }
        let mut is_incomplete = audit::is_incomplete(&self.record);
        while is_incomplete && self.record.len() <= MAX_LINE_BYTES {
            let Some(number) = self.source.read_line(&mut self.next_line)? else { break };
            if audit::is_record_start(&self.next_line) {
                self.next_line_number = Some(number);
                break;
            }
            self.record.push(b'\n');
            self.record.extend(&self.next_line);
            is_incomplete = !audit::is_record_end(&self.next_line);
        }
        Ok(line_number)
    }

    fn parse_record(&mut self) -> Result<ReplayMethod, SkipReason> {
        let buffers = &mut self.buffers;
        buffers.command.clear();
        if self.record.len() > MAX_LINE_BYTES {
            return Err(SkipReason::LineTooLong);
        }
        let text = str::from_utf8(&self.record).map_err(|_| SkipReason::InvalidUtf8)?;
        let is_json = text.trim_ascii_start().starts_with('{');
        let record = if is_json { access::parse_record(text) } else { audit::parse_record(text) };
        let record = record.ok_or(SkipReason::Malformed)?;
        self.has_records = true;

        buffers.command.push_str(&record.command);
        let method = record.method?;
        buffers.request.clear();
        method
            .encode_request(&record.arguments, &mut buffers.request)
            .ok_or(SkipReason::MissingArguments)?;
        buffers.time_micros = record.time_micros;
        (*record.user).clone_into(&mut buffers.user);
        record.real_user.as_deref().unwrap_or("").clone_into(&mut buffers.real_user);
        record.context.as_deref().unwrap_or("").clone_into(&mut buffers.context);
        Ok(method)
    }

    /// Fails if the input is not a log. `line_number` is that of a line before the first record, or
    /// `None` at the end of the input.
    fn validate_preamble(&mut self, line_number: Option<u64>) -> Result<()> {
        const EXPECTED: &str = "a NameNode's audit log or a gateway's access log";
        let line = String::from_utf8_lossy(&self.record);
        if line.contains('\0') {
            bail!("it is binary data, such as a tar archive, and not {EXPECTED}");
        }
        if line.contains("allowed=") && line.contains(" ugi=") {
            self.format_hint = Some("its fields are separated by spaces instead of tabs");
        }
        let scope = match line_number {
            None => "it".into(),
            Some(MAX_PREAMBLE_LINES..) => format!("up to line {MAX_PREAMBLE_LINES}, it"),
            Some(number) if self.record.len() > MAX_LINE_BYTES => {
                bail!("line {number} is longer than 1 MiB, so it is not {EXPECTED}")
            }
            Some(_) => return Ok(()),
        };
        let hint = self.format_hint.unwrap_or("expected fields such as allowed=, ugi= and cmd=");
        bail!("{scope} has no record of {EXPECTED}: {hint}")
    }
}
