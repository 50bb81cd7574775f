//! How a thread of a blocking pool tells an event loop that one of its streams can continue.

use std::sync::Arc;

use ringcall_proto::blocking_task::BlockingTask;

use crate::blocking_pool::{BlockingPool, JoinHandle};
use crate::stream_id::StreamId;
use crate::sync::{MpscQueue, QueueNode};
use crate::waker::LoopWaker;

/// Makes a reactor report [`Event::Readable`](super::event::Event::Readable), whether or not bytes arrived.
#[derive(Clone)]
pub struct StreamNotifier {
    pub(super) streams: Arc<MpscQueue<StreamId>>,
    waker: Arc<LoopWaker>,
}

impl StreamNotifier {
    pub(super) fn new(waker: Arc<LoopWaker>) -> Self {
        Self { streams: Arc::new(MpscQueue::new()), waker }
    }

    /// Runs `task` in `pool`, and notifies stream `id` once the handle has the result.
    pub fn spawn<T: Send + 'static>(
        &self,
        pool: &'static BlockingPool,
        task: BlockingTask<T>,
        id: StreamId,
    ) -> JoinHandle<T> {
        let Self { streams, waker } = self.clone();
        pool.spawn(task, move || {
            streams.push(QueueNode::new(id));
            waker.wake();
        })
    }
}
