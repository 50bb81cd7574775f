//! The queue on which calls return to the event loop of their origin core.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use ringcall_io::sync::MpscQueue;
use ringcall_io::waker::LoopWaker;

use super::server_call::{CallNode, ServerCall};

/// It allocates nothing, and the limits on calls in flight bound it.
pub(crate) struct ResponseQueue {
    calls: CachePadded<MpscQueue<ServerCall>>,
    pub(crate) loop_waker: Arc<LoopWaker>,
}

impl ResponseQueue {
    pub(crate) fn new(loop_waker: Arc<LoopWaker>) -> Self {
        Self { calls: CachePadded::new(MpscQueue::new()), loop_waker }
    }

    /// The caller must wake the event loop afterwards, once for any number of calls.
    #[inline]
    pub(crate) fn push(&self, call: CallNode) {
        self.calls.push(call);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// The oldest call first.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = CallNode> + use<> {
        self.calls.take_all()
    }
}
