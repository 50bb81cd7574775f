//! The state machine. A call is queued, then in flight, and leaves through its [`CallOwner`].

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::call_table::{CallTable, Conflict, Match, SentCall};
use super::config::{ConnectionConfig, ConnectionTarget};
use super::error::{CallError, ConnectionError};
use super::handshake::{ClientStep, Handshake, TaskResult};
use super::owner::{CallOwner, Submission, Transmit};
use crate::buffer::{Input, Output};
use crate::target::AuthMethod;
use crate::time::add_duration;
use crate::wire::{FrameStatus, RequestHeader, ResponseHeader, call_id};

/// An `idle_timeout` of zero must not make a busy connection's timer fire continuously.
const MIN_IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// With more abandoned calls the connection is retired, which bounds the memory for their IDs.
pub(super) const MAX_ABANDONED_CALLS: usize = 1 << 16;

/// One connection to a server, with calls of type `T`.
///
/// Responses match on client ID and call ID. Two rules follow:
///
/// - A call whose IDs are already in flight waits for that response. If the earlier call has been
///   abandoned, the connection is retired instead.
/// - Hadoop's Reader rejects some calls with an empty client ID. If several calls have that call
///   ID, the exception is held until the others have their responses.
///
/// After an `Err` from any method, the owner must [`close`](Self::close) the connection.
pub struct ClientConnection<T> {
    config: Arc<ConnectionConfig>,
    state: ConnectionState,
    ping_client_id: [u8; 16],
    queued: VecDeque<Submission<T>>,
    /// By call ID, the calls that conflict with one in flight.
    blocked: HashMap<i32, Vec<Submission<T>>>,
    in_flight: CallTable<T>,
    /// When it was created, or last wrote or received anything.
    active_ns: u64,
    next_timeout_ns: u64,
    last_call_offset: u64,
    /// The value of `last_call_offset` when input last arrived.
    offset_at_last_receive: u64,
}

enum ConnectionState {
    Opening(Box<Handshake>),
    Open,
    /// It accepts no more calls, and closes once those in flight have ended.
    Retired,
}

impl<T> ClientConnection<T> {
    /// A connection whose socket is not connected yet. It queues calls until it is open.
    pub fn new(config: Arc<ConnectionConfig>, target: ConnectionTarget, now_ns: u64) -> Self {
        Self {
            next_timeout_ns: add_duration(now_ns, config.connect_timeout),
            config,
            ping_client_id: target.client_id,
            state: ConnectionState::Opening(Box::new(Handshake::new(target))),
            queued: VecDeque::new(),
            blocked: HashMap::new(),
            in_flight: CallTable::new(),
            active_ns: now_ns,
            last_call_offset: 0,
            offset_at_last_receive: 0,
        }
    }

    /// A connection on which a gateway has relayed a token's handshake. The next
    /// [`Self::poll_transmit`] writes its context.
    pub fn for_relayed_token(
        config: Arc<ConnectionConfig>,
        target: ConnectionTarget,
        now_ns: u64,
    ) -> Self {
        let mut connection = Self::new(config, target, now_ns);
        if let ConnectionState::Opening(handshake) = &mut connection.state {
            handshake.skip_authentication(AuthMethod::Token);
        }
        connection
    }

    /// The settings that it was created with.
    pub fn config(&self) -> &ConnectionConfig {
        &self.config
    }

    /// Whether the handshake is unfinished, so that no call has been written.
    #[inline]
    pub fn is_opening(&self) -> bool {
        matches!(self.state, ConnectionState::Opening(_))
    }

    /// Whether it returns new calls with [`CallError::Retired`].
    #[inline]
    pub fn is_retired(&self) -> bool {
        matches!(self.state, ConnectionState::Retired)
    }

    /// Whether it is open, and has no call other than abandoned ones.
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.state, ConnectionState::Open)
            && self.in_flight.len() == 0
            && self.queued.is_empty()
    }

    /// The calls that have been written, and wait for a response.
    #[inline]
    pub fn in_flight_count(&self) -> usize {
        self.in_flight.len()
    }

    /// The calls that wait for the handshake or for space in the send buffer.
    #[inline]
    pub fn queued_count(&self) -> usize {
        self.queued.len()
    }

    /// The calls that timed out or were cancelled, and whose responses have not arrived.
    pub fn abandoned_count(&self) -> usize {
        self.in_flight.abandoned_count()
    }

    /// When [`Self::handle_timeout`] is next due. It may be early.
    #[inline]
    pub fn poll_timeout(&self) -> u64 {
        self.next_timeout_ns
    }

    /// Writes the call, or queues it.
    #[inline(always)]
    pub fn submit(
        &mut self,
        submission: Submission<T>,
        transmit: &mut Transmit<'_>,
        owner: &mut impl CallOwner<T>,
        now_ns: u64,
    ) {
        self.next_timeout_ns = self.next_timeout_ns.min(submission.deadline_ns);
        if self.queued.is_empty() && self.can_write(transmit) {
            self.write_call(submission, transmit, owner, now_ns);
        } else if self.is_retired() {
            owner.fail_call(submission.call, CallError::Retired);
        } else {
            self.queued.push_back(submission);
        }
    }

    /// Writes the connection context if it is due, and as many queued calls as fit.
    pub fn poll_transmit(
        &mut self,
        transmit: &mut Transmit<'_>,
        owner: &mut impl CallOwner<T>,
        now_ns: u64,
    ) {
        if let ConnectionState::Opening(handshake) = &self.state
            && handshake.try_send_context(transmit.output)
        {
            self.state = ConnectionState::Open;
            // The ping and idle timers replace the connect timer.
            self.next_timeout_ns = self.next_timeout_ns.min(self.get_idle_check_ns(now_ns));
        }
        while self.can_write(transmit)
            && let Some(submission) = self.queued.pop_front()
        {
            self.write_call(submission, transmit, owner, now_ns);
        }
    }

    /// Starts the handshake, once the socket is connected.
    pub fn handle_connected(
        &mut self,
        output: &mut Output,
        now_ns: u64,
    ) -> Result<ClientStep, ConnectionError> {
        self.active_ns = now_ns;
        match &mut self.state {
            ConnectionState::Opening(handshake) => {
                handshake.send_preamble(&self.config.security, output)
            }
            _ => Ok(ClientStep::NeedsBytes(0)),
        }
    }

    /// Continues the handshake after [`ClientStep::NeedsTask`].
    pub fn handle_task_result(
        &mut self,
        result: TaskResult,
        output: &mut Output,
    ) -> Result<ClientStep, ConnectionError> {
        match &mut self.state {
            ConnectionState::Opening(handshake) => handshake.advance(result, output),
            _ => Ok(ClientStep::NeedsBytes(0)),
        }
    }

    /// Records that bytes have arrived, which may be less than a frame.
    #[inline]
    pub fn record_receive(&mut self, now_ns: u64) {
        self.active_ns = now_ns;
        self.offset_at_last_receive = self.last_call_offset;
    }

    /// Consumes the complete frames of `input`. Calls may become queued, so
    /// [`Self::poll_transmit`] should follow.
    #[inline]
    pub fn handle_input(
        &mut self,
        input: &mut Input<'_>,
        output: &mut Output,
        owner: &mut impl CallOwner<T>,
        now_ns: u64,
    ) -> Result<ClientStep, ConnectionError> {
        self.record_receive(now_ns);
        if let ConnectionState::Opening(handshake) = &mut self.state {
            return handshake.handle_input(input, output);
        }
        let limit = self.config.max_response_bytes;
        loop {
            match input.next_frame(limit) {
                FrameStatus::Complete(frame) => self.handle_response(frame, owner)?,
                FrameStatus::Incomplete(_) if self.is_retired() && self.in_flight.len() == 0 => {
                    return Err(ConnectionError::Idle);
                }
                FrameStatus::Incomplete(len) => return Ok(ClientStep::NeedsBytes(len)),
                FrameStatus::InvalidLength(len) => {
                    return Err(ConnectionError::bad_response(format_args!(
                        "a frame of {len} bytes is outside the limit of {limit}; raise \
                         ipc.maximum.response.length, or check that this is a Hadoop IPC port"
                    )));
                }
            }
        }
    }

    /// Removes the cancelled and the expired calls, and applies the connect, idle and ping timers.
    /// It visits every call, and may be called at any time.
    pub fn handle_timeout(
        &mut self,
        transmit: &mut Transmit<'_>,
        owner: &mut impl CallOwner<T>,
        now_ns: u64,
    ) -> Result<(), ConnectionError> {
        self.next_timeout_ns = self.get_idle_check_ns(now_ns);
        self.expire_calls(owner, now_ns);
        self.poll_transmit(transmit, owner, now_ns);

        let has_calls = self.in_flight.len() > 0 || !self.queued.is_empty();
        let timeout = match self.state {
            ConnectionState::Opening(_) => self.config.connect_timeout,
            _ if has_calls => self.config.ping_interval,
            ConnectionState::Open => self.config.idle_timeout,
            ConnectionState::Retired => Duration::ZERO,
        };
        if add_duration(self.active_ns, timeout) <= now_ns {
            if self.is_opening() {
                let text = format!("timed out after {timeout:?}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, text).into());
            }
            if !has_calls {
                return Err(ConnectionError::Idle);
            }
            if transmit.unsent_bytes() == 0 {
                RequestHeader::for_control_frame(call_id::PING, &self.ping_client_id)
                    .encode(0, transmit.output);
            }
            self.active_ns = now_ns;
        }
        self.next_timeout_ns = self.next_timeout_ns.min(add_duration(self.active_ns, timeout));
        Ok(())
    }

    /// Removes all calls without failing them. Their responses are discarded.
    pub fn abandon_calls(&mut self) -> Vec<T> {
        let sent = self.in_flight.abandon_if(|_| true).into_iter().map(|sent| sent.call);
        sent.chain(self.take_unwritten().map(|submission| submission.call)).collect()
    }

    /// Fails all calls, in order. `sent_bytes` is the total that the stream has sent.
    pub fn close(
        mut self,
        error: &ConnectionError,
        sent_bytes: u64,
        owner: &mut impl CallOwner<T>,
    ) {
        for SentCall { call, offset, .. } in self.in_flight.abandon_if(|_| true) {
            owner.fail_call(call, CallError::Closed { error, is_sent: offset < sent_bytes });
        }
        for submission in self.take_unwritten() {
            owner.fail_call(submission.call, CallError::Closed { error, is_sent: false });
        }
    }

    #[inline(always)]
    fn can_write(&self, transmit: &Transmit<'_>) -> bool {
        matches!(self.state, ConnectionState::Open)
            && transmit.unsent_bytes() < self.config.max_unsent_bytes
    }

    #[inline(always)]
    fn write_call(
        &mut self,
        submission: Submission<T>,
        transmit: &mut Transmit<'_>,
        owner: &mut impl CallOwner<T>,
        now_ns: u64,
    ) {
        let entry = match self.in_flight.find_vacant_entry(&submission.ids) {
            Ok(entry) => entry,
            Err(conflict) => return self.handle_conflict(conflict, submission, owner),
        };
        let Submission { ids, deadline_ns, mut call } = submission;
        let offset = transmit.sent_bytes + transmit.unsent_bytes() as u64;
        if owner.encode_call(&mut call, &ids, transmit.output) {
            entry.insert(SentCall { ids, deadline_ns, offset, call });
            self.last_call_offset = offset;
            self.active_ns = now_ns;
        }
    }

    #[cold]
    fn handle_conflict(
        &mut self,
        conflict: Conflict,
        submission: Submission<T>,
        owner: &mut impl CallOwner<T>,
    ) {
        self.blocked.entry(submission.ids.call_id).or_default().push(submission);
        if let Conflict::Abandoned = conflict {
            self.retire("a call has the IDs of an abandoned call", owner);
        }
    }

    #[inline(always)]
    fn handle_response(
        &mut self,
        frame: Input<'_>,
        owner: &mut impl CallOwner<T>,
    ) -> Result<(), ConnectionError> {
        let (header, body) =
            ResponseHeader::decode(frame.rest()).map_err(ConnectionError::bad_response)?;
        let ResponseHeader { call_id, client_id, state_id, failure, .. } = header;
        // A success without a client ID belongs to a call that had none, if there is such a call.
        let mut matched = match failure {
            Some(_) if client_id.is_empty() => Match::Unknown,
            _ => self.in_flight.remove(client_id, call_id),
        };
        if client_id.is_empty() && matches!(matched, Match::Unknown) {
            matched = self.in_flight.remove_by_call_id(call_id);
        }
        let fatal_failure = failure.filter(|failure| failure.fatal);
        match (matched, failure) {
            (Match::Call(call), None) => owner.complete_call(call, state_id, frame.part(body)),
            (Match::Call(call), Some(failure)) => owner.fail_call(call, CallError::Remote(failure)),
            (Match::Abandoned, _) => {}
            _ if fatal_failure.is_some() || call_id < 0 => {}
            (Match::Ambiguous, Some(failure)) => {
                self.in_flight.hold_exception(call_id, failure.into());
            }
            (Match::Ambiguous, None) => {
                return Err(ConnectionError::bad_response(format_args!(
                    "it has no client ID, and several calls have its call ID {call_id}"
                )));
            }
            (Match::Unknown, _) => {
                return Err(ConnectionError::bad_response(format_args!(
                    "its call ID {call_id} is not in flight, or it is for another client"
                )));
            }
        }
        if self.in_flight.has_held_exceptions() || !self.blocked.is_empty() {
            self.resolve_conflicts(call_id, owner);
        }
        match fatal_failure {
            Some(failure) => Err(ConnectionError::from_fatal_response(call_id, failure)),
            None => Ok(()),
        }
    }

    /// Follows a response with `call_id`.
    #[cold]
    fn resolve_conflicts(&mut self, call_id: i32, owner: &mut impl CallOwner<T>) {
        for (call, exception) in self.in_flight.resolve_held_exceptions(call_id) {
            owner.fail_call(call, CallError::Remote((&exception).into()));
        }
        for submission in self.blocked.remove(&call_id).unwrap_or_default().into_iter().rev() {
            self.queued.push_front(submission);
        }
    }

    /// Blocked calls return to the queue, because the calls that block them may be abandoned here.
    fn expire_calls(&mut self, owner: &mut impl CallOwner<T>, now_ns: u64) {
        let mut next_deadline_ns = u64::MAX;
        let mut is_unresponsive = false;
        let removed = self.in_flight.abandon_if(|sent| {
            let is_removed = sent.deadline_ns <= now_ns || owner.is_cancelled(&sent.call);
            if !is_removed {
                next_deadline_ns = next_deadline_ns.min(sent.deadline_ns);
            }
            is_removed
        });
        for SentCall { call, offset, .. } in removed {
            if owner.is_cancelled(&call) {
                owner.fail_call(call, CallError::Cancelled);
            } else {
                is_unresponsive |= offset > self.offset_at_last_receive;
                owner.fail_call(call, CallError::Timeout { is_sent: true });
            }
        }
        for submission in self.take_unwritten() {
            if owner.is_cancelled(&submission.call) {
                owner.fail_call(submission.call, CallError::Cancelled);
            } else if submission.deadline_ns <= now_ns {
                owner.fail_call(submission.call, CallError::Timeout { is_sent: false });
            } else {
                next_deadline_ns = next_deadline_ns.min(submission.deadline_ns);
                self.queued.push_back(submission);
            }
        }
        self.next_timeout_ns = self.next_timeout_ns.min(next_deadline_ns);
        if is_unresponsive && self.config.retires_when_unresponsive {
            self.retire("no input has arrived within a call's timeout", owner);
        } else if self.abandoned_count() > MAX_ABANDONED_CALLS {
            self.retire("too many calls have no response", owner);
        }
    }

    fn retire(&mut self, reason: &str, owner: &mut impl CallOwner<T>) {
        if self.is_retired() {
            return;
        }
        tracing::debug!(reason, "a client connection is retired");
        self.state = ConnectionState::Retired;
        self.next_timeout_ns = 0;
        for submission in self.take_unwritten() {
            owner.fail_call(submission.call, CallError::Retired);
        }
    }

    fn take_unwritten(&mut self) -> impl Iterator<Item = Submission<T>> + use<T> {
        mem::take(&mut self.blocked).into_values().flatten().chain(mem::take(&mut self.queued))
    }

    /// Calls do not update the timer when they make the connection busy or idle, so it fires at
    /// least as often as the shorter of the two intervals.
    fn get_idle_check_ns(&self, now_ns: u64) -> u64 {
        let interval = self.config.idle_timeout.min(self.config.ping_interval);
        add_duration(now_ns, interval.max(MIN_IDLE_CHECK_INTERVAL))
    }
}
