//! Encodes one thread's calls and records their results. It reads no clock and uses no socket.

use std::borrow::Cow;
use std::collections::VecDeque;

use ringcall::Engine;
use ringcall::codec::{Input, Output};
use ringcall_proto::class;
use ringcall_proto::client_connection::{CallError, CallIds, CallOwner, ConnectionError};
use ringcall_proto::wire::RequestHeader;

use crate::load::diagnostics::ConnectionLoss;
use crate::load::recorder::{FailureCause, FailureKind, Recorder};
use crate::load::source::{Call, CallSource};
use crate::load::window::Nanos;
use crate::units;

/// What the requests of a run have in common, and which servers they may go to.
#[derive(Clone, Default)]
pub struct Routing {
    pub server_count: usize,
    /// The index of the server that is believed to be active.
    pub active: usize,
    /// The servers that take reads.
    pub observers: Vec<usize>,
    /// The highest state ID received. It is `None`, and not sent, without observer reads.
    pub state_id: Option<i64>,
    /// An encoded `CallerContext`.
    pub caller_context: Option<Vec<u8>>,
}

/// A call that its server did not run, and that another server may.
pub struct Redirect {
    pub call: Call,
    /// Whether the server will refuse other calls too.
    pub is_standby: bool,
}

pub struct CallTracker<S> {
    pub source: S,
    pub recorder: Recorder,
    pub routing: Routing,
    pub in_flight_count: usize,
    /// For each user, the calls that are due and have not ended.
    pending_counts: Vec<usize>,
    /// The calls that became due when another call ended.
    pub ready: VecDeque<Call>,
    pub redirects: Vec<Redirect>,
    /// For each server, when it last ran a call. `None` if it has not since it was selected.
    pub last_response_times: Vec<Option<Nanos>>,
    /// A server that has not responded for a whole timeout.
    pub unresponsive_server: Option<usize>,
    /// The time of the current event.
    pub now: Nanos,
    /// When a call was last written.
    pub last_send: Nanos,
    timeout: Nanos,
    timeout_message: String,
}

impl<S: CallSource> CallTracker<S> {
    pub fn new(source: S, recorder: Recorder, routing: Routing, timeout: Nanos) -> Self {
        Self {
            source,
            recorder,
            in_flight_count: 0,
            pending_counts: Vec::new(),
            ready: VecDeque::new(),
            redirects: Vec::new(),
            last_response_times: vec![None; routing.server_count],
            unresponsive_server: None,
            routing,
            now: 0,
            last_send: 0,
            timeout,
            timeout_message: format!("no reply within {}", units::format_time(timeout as f64)),
        }
    }

    /// Counts a call of `user` as pending until it ends.
    #[inline]
    pub fn begin_call(&mut self, user: u32) {
        if self.pending_counts.len() <= user as usize {
            self.pending_counts.resize(user as usize + 1, 0);
        }
        self.pending_counts[user as usize] += 1;
    }

    #[inline]
    pub fn count_pending(&self, user: u32) -> usize {
        self.pending_counts.get(user as usize).copied().unwrap_or(0)
    }

    pub fn has_pending_calls(&self) -> bool {
        self.in_flight_count > 0 || self.pending_counts.iter().any(|count| *count > 0)
    }

    /// Counts a call as never sent.
    pub fn skip_call(&mut self, call: &Call, message: &str) {
        self.record_failure(call, FailureKind::Unsent, "unsent", message);
    }

    /// Counts a call in flight that is abandoned after a signal.
    pub fn interrupt_call(&mut self, call: &Call) {
        self.in_flight_count -= 1;
        let message = "no reply within a second of the interruption";
        self.record_failure(call, FailureKind::Timeout, "interrupted", message);
    }

    fn record_failure(&mut self, call: &Call, kind: FailureKind, class: &str, message: &str) {
        self.recorder.record_failure(call, FailureCause { kind, class, message });
        self.end_call(call, false);
    }

    fn record_timeout(&mut self, call: &Call) {
        let message = &self.timeout_message;
        let cause = FailureCause { kind: FailureKind::Timeout, class: "timeout", message };
        self.recorder.record_failure(call, cause);
        self.end_call(call, false);
    }

    #[inline(always)]
    fn end_call(&mut self, call: &Call, succeeded: bool) {
        self.pending_counts[call.user as usize] -= 1;
        let first_new = self.ready.len();
        self.source.end_call(call, succeeded, self.now, &mut self.ready);
        for index in first_new..self.ready.len() {
            self.begin_call(self.ready[index].user);
        }
    }

    /// Returns a redirect if `error` shows that `call` did not run and belongs on another server.
    fn find_redirect(&self, call: Call, error: &CallError<'_>) -> Option<Redirect> {
        if self.routing.server_count == 1 {
            return None;
        }
        let is_observer = self.routing.observers.contains(&call.server.into());
        let is_standby = match error {
            CallError::Remote(error) => match str::from_utf8(error.class).ok()? {
                class::STANDBY => true,
                class::OBSERVER_RETRY_ON_ACTIVE => !is_observer,
                class::RETRIABLE if is_observer => false,
                _ => return None,
            },
            CallError::Closed { error: ConnectionError::Rejected(exception), .. } => {
                (exception.class_name() == class::STANDBY).then_some(true)?
            }
            CallError::Closed { is_sent: false, .. } => false,
            _ => return None,
        };
        Some(Redirect { call, is_standby })
    }
}

impl<S: CallSource> CallOwner<Call> for CallTracker<S> {
    #[inline(always)]
    fn encode_call(&mut self, call: &mut Call, ids: &CallIds, output: &mut Output) -> bool {
        let header = RequestHeader {
            caller_context: self.routing.caller_context.as_deref(),
            state_id: self.routing.state_id,
            ..RequestHeader::call(Engine::Protobuf, ids.call_id, ids.client_id.as_bytes())
        };
        if let Err(error) = self.source.put_call(call, header, output) {
            self.record_failure(call, FailureKind::Unsent, "bad data", &format!("{error:#}"));
            return false;
        }
        self.in_flight_count += 1;
        self.last_send = self.now;
        true
    }

    fn is_cancelled(&self, _call: &Call) -> bool {
        false
    }

    #[inline(always)]
    fn complete_call(&mut self, call: Call, state_id: Option<i64>, body: Input<'_>) {
        self.in_flight_count -= 1;
        self.last_response_times[call.server as usize] = Some(self.now);
        if self.routing.state_id.is_some() {
            self.routing.state_id = self.routing.state_id.max(state_id);
        }
        match self.source.check_response(&call, body.rest()) {
            Err(error) => {
                self.record_failure(&call, FailureKind::Error, error.class(), &error.to_string());
            }
            Ok(_) if self.now - call.planned > self.timeout => self.record_timeout(&call),
            Ok(effect) => {
                self.recorder.record_success(&call, effect, self.now);
                self.end_call(&call, true);
            }
        }
    }

    fn fail_call(&mut self, call: Call, error: CallError<'_>) {
        self.in_flight_count -= 1;
        if let Some(redirect) = self.find_redirect(call, &error) {
            return self.redirects.push(redirect);
        }
        let server = usize::from(call.server);
        match error {
            CallError::Remote(error) => {
                self.last_response_times[server] = Some(self.now);
                let class = decode_text(error.class);
                self.record_failure(&call, FailureKind::Error, &class, &decode_text(error.message));
            }
            CallError::Timeout { .. } => {
                if self.last_response_times[server].is_none_or(|time| time <= call.sent) {
                    self.unresponsive_server = Some(server);
                }
                self.record_timeout(&call);
            }
            CallError::Closed { error, .. } => {
                let ConnectionLoss { class, message } = error.into();
                self.record_failure(&call, FailureKind::Error, &class, &message);
            }
            CallError::Retired | CallError::Cancelled => {
                unreachable!(
                    "calls have unique IDs, go to open connections and are never cancelled"
                )
            }
        }
    }
}

fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    if bytes.is_empty() { "(none given)".into() } else { String::from_utf8_lossy(bytes) }
}
