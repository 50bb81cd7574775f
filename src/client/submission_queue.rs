//! The queue from callers to the I/O thread, with a limit on the bytes of unwritten calls.

use std::mem;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use ringcall_io::waker::LoopWaker;
use tokio::sync::Notify;

use super::context::ClientContext;
use super::lease::LeaseSlot;
use super::pending_call::ResponseSender;
use crate::error::Error;

pub(super) struct SubmissionQueue {
    state: CachePadded<Mutex<QueueState>>,
    pub(super) lease: Arc<LeaseSlot>,
    max_bytes: usize,
    waker: Arc<LoopWaker>,
    /// Notified when the queue stops being full.
    has_capacity: Notify,
}

#[derive(Default)]
struct QueueState {
    calls: Vec<ResponseSender>,
    /// Includes the calls that the I/O thread has taken and not released.
    bytes: usize,
    is_closed: bool,
}

impl SubmissionQueue {
    pub(super) fn new(context: &Arc<ClientContext>) -> Self {
        Self {
            state: CachePadded::default(),
            lease: Arc::new(LeaseSlot::new(context.clone())),
            // An empty queue is never full, so a call of any size can be made.
            max_bytes: context.settings.max_queued_bytes.max(1),
            waker: context.waker.clone(),
            has_capacity: Notify::new(),
        }
    }

    /// Sends the call under the lease and returns that, or else queues the call.
    #[inline]
    pub(super) fn submit(&self, mut call: ResponseSender) -> Option<Arc<LeaseSlot>> {
        // A call must not overtake a queued one, or avoid the limit.
        if self.lease.is_active() && self.is_empty() && !self.is_full() {
            match self.lease.try_send(call) {
                Ok(()) => return Some(self.lease.clone()),
                Err(unsent) => call = unsent,
            }
        }
        self.push(call);
        None
    }

    /// Queues the call, or fails it at once. Only the first call of a batch wakes the I/O thread.
    #[inline]
    fn push(&self, call: ResponseSender) {
        let mut state = self.state.lock();
        if state.is_closed || state.bytes >= self.max_bytes {
            let limit = self.max_bytes;
            let error = if state.is_closed { Error::Stopped } else { Error::QueueFull { limit } };
            drop(state);
            return call.fail(error);
        }
        state.bytes += call.queued_bytes;
        state.calls.push(call);
        let is_first = state.calls.len() == 1;
        drop(state);
        if is_first {
            self.waker.wake();
        }
    }

    /// Swaps the queued calls with `batch`, which must be empty.
    pub(super) fn take_batch(&self, batch: &mut Vec<ResponseSender>) {
        mem::swap(&mut self.state.lock().calls, batch);
    }

    /// Releases the `queued_bytes` of calls that have been written or have ended.
    pub(super) fn release_bytes(&self, bytes: usize) {
        let mut state = self.state.lock();
        let was_full = state.bytes >= self.max_bytes;
        state.bytes -= bytes;
        let is_full = state.bytes >= self.max_bytes;
        drop(state);
        if was_full && !is_full {
            self.has_capacity.notify_waiters();
        }
    }

    /// Completes when the queue is not full, or is closed.
    pub(super) async fn wait_for_capacity(&self) {
        loop {
            let notified = self.has_capacity.notified();
            if !self.is_full() {
                return;
            }
            notified.await;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().calls.is_empty()
    }

    /// Fails the queued calls, and all later ones.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let calls = mem::take(&mut state.calls);
        drop(state);
        drop(calls);
        self.has_capacity.notify_waiters();
    }

    fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.bytes >= self.max_bytes && !state.is_closed
    }
}
