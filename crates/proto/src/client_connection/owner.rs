//! What the owner of a connection provides.

use super::error::CallError;
use super::ids::CallIds;
use crate::buffer::{Input, Output};

/// Encodes calls of type `T` and receives their results. Results are callbacks rather than events,
/// so that a response is borrowed from the receive buffer.
pub trait CallOwner<T> {
    /// Appends the whole frame of `call`, with `ids` in its header. If it returns false it has
    /// written nothing, and the connection drops the call.
    fn encode_call(&mut self, call: &mut T, ids: &CallIds, output: &mut Output) -> bool;

    /// Evaluated for every call by `handle_timeout`.
    fn is_cancelled(&self, call: &T) -> bool;

    /// Receives a successful response.
    fn complete_call(&mut self, call: T, state_id: Option<i64>, body: Input<'_>);

    /// Receives every other outcome.
    fn fail_call(&mut self, call: T, error: CallError<'_>);
}

/// A call that has not been written.
pub struct Submission<T> {
    /// The IDs that its response will have.
    pub ids: CallIds,
    /// When it times out.
    pub deadline_ns: u64,
    /// The owner's state for it.
    pub call: T,
}

/// The sending side of the stream.
pub struct Transmit<'a> {
    /// Where frames are written.
    pub output: &'a mut Output,
    /// The unsent bytes that precede `output`.
    pub buffered_bytes: usize,
    /// The bytes that the stream has sent in total.
    pub sent_bytes: u64,
}

impl Transmit<'_> {
    #[inline]
    pub(super) fn unsent_bytes(&self) -> usize {
        self.buffered_bytes + self.output.len()
    }
}
