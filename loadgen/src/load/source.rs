//! The interface between a load thread and the origin of its calls: a workload or a log.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use ringcall::codec::Output;
use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::wire::RequestHeader;

use super::window::Nanos;
use crate::workload::effect::{Effect, ResponseError};

/// A call of the run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    pub planned: Nanos,
    pub sent: Nanos,
    /// The number of the call or of its sequence in the run, across all threads.
    pub sequence: u64,
    /// Likewise, among the calls of its method.
    pub method_sequence: u64,
    /// The index of the state that its source keeps for it.
    pub slot: u32,
    /// An index into [`CallSource::list_methods`].
    pub method: u32,
    /// An index into [`CallSource::get_users`].
    pub user: u32,
    /// The index of the server that it was last sent to.
    pub server: u16,
    /// Whether an observer may serve it.
    pub is_read: bool,
    /// False in the warm-up.
    pub is_measured: bool,
}

#[derive(Clone)]
pub struct User {
    /// The name in results.
    pub name: String,
    pub identity: Arc<ClientIdentity>,
}

/// What starts a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Pacing {
    /// Its planned time.
    Scheduled,
    /// The source, as soon as it has capacity.
    Unpaced,
    /// A free slot on a connection.
    ClosedLoop,
}

/// Creates and encodes one thread's calls. It reads no clock and uses no socket.
pub trait CallSource: Send {
    fn get_pacing(&self) -> Pacing;

    /// The names of the methods or steps in results.
    fn list_methods(&self) -> Vec<String>;

    /// The users so far. Later calls may append to them.
    fn get_users(&self) -> &[User];

    /// When the next call is due, or [`NEVER`](super::window::NEVER) if none is known.
    fn poll_due(&mut self, now: Nanos) -> Nanos;

    /// Takes the call that is due at `planned`. Returns `None` if it depends on an unfinished call;
    /// [`Self::end_call`] then releases it.
    fn take_due_call(&mut self, planned: Nanos) -> Option<Call>;

    /// Creates a call of `user` with [`Pacing::ClosedLoop`].
    fn create_call(&mut self, _user: u32, _now: Nanos) -> Call {
        unreachable!("this source has no closed loop")
    }

    /// The calls that [`Self::take_due_call`] has held back, and that are not yet released.
    fn held_count(&self) -> usize {
        0
    }

    /// Whether the next call is unknown because another thread has not provided it yet.
    fn is_waiting_for_input(&self) -> bool {
        false
    }

    /// Whether no further call will become due.
    fn is_exhausted(&self) -> bool;

    /// Starts no call that is due at or after `end`.
    fn truncate(&mut self, end: Nanos);

    /// Appends the frame of `call`, which is the same each time. After an error, `output` is
    /// unchanged.
    fn put_call(
        &mut self,
        call: &Call,
        header: RequestHeader<'_>,
        output: &mut Output,
    ) -> Result<()>;

    fn check_response(&mut self, call: &Call, body: &[u8]) -> Result<Effect, ResponseError>;

    /// Called once for each call. Appends to `ready` the calls that were waiting for it.
    fn end_call(&mut self, call: &Call, succeeded: bool, now: Nanos, ready: &mut VecDeque<Call>);
}
