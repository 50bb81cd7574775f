//! Reads the log on a thread of its own, so that a slow disk or pipe never blocks the load thread.
//! The two exchange a batch of bounded size.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Error, Result};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use ringcall::CallerContext;
use ringcall::prost::Message;
use ringcall_proto::client_connection::ClientIdentity;

use super::log::entry::{LogEntry, LoggedCall};
use super::log::method::ReplayMethod;
use super::log::reader::LogReader;
use super::pace::Pace;
use crate::load::source::User;
use crate::load::window::Nanos;
use crate::results::run::SkippedLines;

const MAX_BATCH_CALLS: usize = 1024;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Each user costs memory for the whole replay, so the calls of further users are skipped.
const MAX_USERS: usize = 100_000;
/// A log chooses its commands, so their number and length need bounds.
const MAX_SKIP_ENTRIES: usize = 200;
const MAX_COMMAND_BYTES: usize = 100;
const START_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Selects and converts the calls of a log.
pub struct CallFilter {
    /// `None` with `--speed max`.
    pub pace: Option<Pace>,
    /// The log is not read beyond the first call that is planned at or after this time.
    pub end: Nanos,
    pub allows_writes: bool,
    pub keeps_real_users: bool,
    /// Replaces every user of the log.
    pub only_user: Option<User>,
}

#[derive(Default)]
pub struct Batch {
    pub calls: Vec<BatchedCall>,
    /// The requests and the encoded caller contexts.
    pub bytes: Vec<u8>,
    /// The users that no earlier batch has, in the order of their indexes.
    pub new_users: Vec<User>,
}

pub struct BatchedCall {
    /// 0 with `--speed max`.
    pub planned: Nanos,
    pub user: u32,
    pub method: ReplayMethod,
    pub request: Range<usize>,
    /// Empty if the call has none.
    pub context: Range<usize>,
}

/// The load thread's end. The reading thread is never joined, because stdin may block forever.
pub struct LogInput(Arc<Channel>);

#[derive(Default)]
struct Channel {
    state: Mutex<ChannelState>,
    /// Notified when the batch is taken, when it is full, and at the end of the log.
    changed: Condvar,
}

#[derive(Default)]
struct ChannelState {
    batch: Batch,
    skipped: Vec<SkippedLines>,
    /// How the log ended, once it has.
    end: Option<Result<()>>,
}

struct Producer {
    channel: Arc<Channel>,
    filter: CallFilter,
    /// The index of each user, by its name in results.
    user_indexes: HashMap<String, u32>,
    user_name: String,
    context: CallerContext,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.calls.len() >= MAX_BATCH_CALLS || self.bytes.len() >= MAX_BATCH_BYTES
    }
}

impl LogInput {
    pub fn start(mut reader: LogReader, filter: CallFilter) -> Result<Self> {
        let channel = Arc::<Channel>::default();
        let mut producer = Producer {
            channel: channel.clone(),
            filter,
            user_indexes: HashMap::default(),
            user_name: String::new(),
            context: CallerContext::default(),
        };
        thread::Builder::new().name("log-reader".into()).spawn(move || {
            let end = producer.read_log(&mut reader);
            producer.channel.state.lock().end = Some(end);
            producer.channel.changed.notify_all();
        })?;
        Ok(Self(channel))
    }

    /// Blocks until the first batch is as large as it will soon be. Returns whether it has a call.
    pub fn wait_for_calls(&self, is_interrupted: impl Fn() -> bool) -> bool {
        let mut state = self.0.state.lock();
        while state.end.is_none() && !state.batch.is_full() && !is_interrupted() {
            self.0.changed.wait_for(&mut state, START_POLL_INTERVAL);
            if !state.batch.calls.is_empty() {
                break;
            }
        }
        !state.batch.calls.is_empty()
    }

    /// Replaces `batch` with the calls that were read since the last time, which may be none.
    /// Returns false if there are none and the log has ended.
    pub fn exchange_batch(&self, batch: &mut Batch) -> bool {
        batch.calls.clear();
        batch.bytes.clear();
        let mut state = self.0.state.lock();
        mem::swap(&mut state.batch, batch);
        self.0.changed.notify_all();
        !batch.calls.is_empty() || state.end.is_none()
    }

    /// Returns the lines skipped so far, most frequent first, and the error that ended the log.
    pub fn finish(self) -> (Vec<SkippedLines>, Option<Error>) {
        let mut state = self.0.state.lock();
        let mut skipped = mem::take(&mut state.skipped);
        skipped.sort_by_key(|lines| std::cmp::Reverse(lines.count));
        (skipped, state.end.take().and_then(Result::err))
    }
}

impl Producer {
    fn read_log(&mut self, reader: &mut LogReader) -> Result<()> {
        while let Some(entry) = reader.read_entry()? {
            match entry {
                LogEntry::Skipped(line) => {
                    self.skip_line(line.reason.key(), line.reason, line.command, line.line_number);
                }
                LogEntry::Call(call) if self.is_past_end(&call) => break,
                LogEntry::Call(call) if call.method.is_write() && !self.filter.allows_writes => {
                    let description = "a write, which needs --allow-writes";
                    self.skip_line("write", description, call.method.name(), call.line_number);
                }
                LogEntry::Call(call) => self.add_call(&call),
            }
        }
        Ok(())
    }

    fn is_past_end(&self, call: &LoggedCall<'_>) -> bool {
        let pace_and_time = self.filter.pace.clone().zip(call.time_micros);
        pace_and_time.is_some_and(|(mut pace, time)| pace.plan_call(time) >= self.filter.end)
    }

    fn add_call(&mut self, call: &LoggedCall<'_>) {
        let planned = match (&mut self.filter.pace, call.time_micros) {
            (Some(pace), Some(time_micros)) => pace.plan_call(time_micros),
            (Some(_), None) => {
                let description = "a line without a timestamp, which needs --speed max";
                return self.skip_line(
                    "no_timestamp",
                    description,
                    call.method.name(),
                    call.line_number,
                );
            }
            (None, _) => 0,
        };
        let Some((user, new_user)) = self.find_user(call) else {
            let description = format_args!("the log has over {MAX_USERS} users");
            return self.skip_line(
                "too_many_users",
                description,
                call.method.name(),
                call.line_number,
            );
        };
        let mut state = self.channel.state.lock();
        while state.batch.is_full() {
            self.channel.changed.notify_all();
            self.channel.changed.wait(&mut state);
        }
        let Batch { calls, bytes, new_users } = &mut state.batch;
        new_users.extend(new_user);
        let request = bytes.len()..bytes.len() + call.request.len();
        bytes.extend_from_slice(call.request);
        if let Some(context) = call.context {
            context.clone_into(&mut self.context.context);
            self.context.encode(bytes).expect("a Vec grows");
        }
        let context = request.end..bytes.len();
        calls.push(BatchedCall { planned, user, method: call.method, request, context });
    }

    /// Returns the index of the call's user, with the user if it is new, or `None` at the limit.
    fn find_user(&mut self, call: &LoggedCall<'_>) -> Option<(u32, Option<User>)> {
        let real_user = call.real_user.filter(|_| self.filter.keeps_real_users);
        let name = &mut self.user_name;
        name.clear();
        match (&self.filter.only_user, real_user) {
            (Some(user), _) => name.push_str(&user.name),
            (None, Some(real_user)) => name.extend([call.user, " via ", real_user]),
            (None, None) => name.push_str(call.user),
        }
        if let Some(index) = self.user_indexes.get(name) {
            return Some((*index, None));
        }
        let index = Some(self.user_indexes.len()).filter(|count| *count < MAX_USERS)? as u32;
        self.user_indexes.insert(name.clone(), index);
        let user = self.filter.only_user.clone().unwrap_or_else(|| {
            let real_user = real_user.map(String::from);
            let identity = ClientIdentity { user: call.user.into(), real_user, is_explicit: true };
            User { name: name.clone(), identity: identity.into() }
        });
        Some((index, Some(user)))
    }

    fn skip_line(&self, reason: &str, description: impl Display, command: &str, line: u64) {
        let skipped = &mut self.channel.state.lock().skipped;
        let find = |command| {
            skipped.iter().position(|lines| lines.command == command && lines.reason == reason)
        };
        let mut command = &command[..command.floor_char_boundary(MAX_COMMAND_BYTES)];
        if skipped.len() >= MAX_SKIP_ENTRIES && find(command).is_none() {
            command = "(other)";
        }
        match find(command) {
            Some(index) => skipped[index].count += 1,
            None => skipped.push(SkippedLines {
                reason: reason.into(),
                description: description.to_string(),
                command: command.into(),
                count: 1,
                first_line: line,
            }),
        }
    }
}
