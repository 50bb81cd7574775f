//! The queues from a core's Reader to the threads that run its calls.

use std::sync::Arc;
use std::{io, slice};

use crossbeam_utils::CachePadded;
use ringcall_io::sync::{HintFlag, SpmcProducer, SpmcQueue, WorkerParker};
use ringcall_io::waker::LoopWaker;

use super::server_call::{CallNode, ServerCall};
use crate::server::config::reloadable::ReloadableSettings;
use crate::server::types::ExecutionMode;

const URGENT_QUEUE_CAPACITY: usize = 256;

/// The consumers' end of one core's queues.
pub(crate) struct CallQueues {
    pub(crate) handler: HandlerQueue,
    pub(crate) asynchronous: Arc<SpmcQueue<ServerCall>>,
    /// Wakes the core's async runtime, if it has one.
    pub(crate) async_waker: Option<LoopWaker>,
    pub(crate) spawned: Arc<SpmcQueue<ServerCall>>,
    pub(crate) urgent: Arc<SpmcQueue<ServerCall>>,
}

/// Hadoop's CallQueue. The Handlers of any core may take calls from it.
pub(crate) struct HandlerQueue {
    /// The highest priority first.
    levels: Vec<Arc<SpmcQueue<ServerCall>>>,
    pub(crate) workers: CachePadded<WorkerParker>,
    /// With the fair queue, one more Handler that takes only calls of the highest priority.
    pub(crate) reserve: Option<WorkerParker>,
    /// Whether the latest call to start is of a slow method.
    pub(crate) is_slow: HintFlag,
    pub(crate) is_stealable: CachePadded<HintFlag>,
}

/// The Reader's end of one core's queues.
pub(crate) struct CallProducer {
    levels: Vec<SpmcProducer<ServerCall>>,
    asynchronous: SpmcProducer<ServerCall>,
    spawned: SpmcProducer<ServerCall>,
    urgent: SpmcProducer<ServerCall>,
}

/// A Handler's position in its weighted round robin over the priority levels. Each Handler has its
/// own, so that taking a call writes no shared cursor.
#[derive(Default)]
pub(crate) struct RoundRobinCursor {
    level: usize,
    taken_count: u32,
}

/// Creates one core's queues. The queue of a mode that `uses_mode` rejects has a single slot.
pub(crate) fn create_call_queues(
    level_capacities: &[usize],
    handler_count: usize,
    has_reserve: bool,
    uses_mode: impl Fn(ExecutionMode) -> bool,
) -> io::Result<(CallProducer, CallQueues)> {
    let create_producer =
        |mode, capacity| SpmcProducer::new(if uses_mode(mode) { capacity } else { 1 });
    let total_capacity = level_capacities.iter().sum();
    let producer = CallProducer {
        levels: level_capacities.iter().copied().map(SpmcProducer::new).collect(),
        asynchronous: create_producer(ExecutionMode::Async, total_capacity),
        spawned: create_producer(ExecutionMode::Spawned, total_capacity),
        urgent: create_producer(ExecutionMode::Urgent, URGENT_QUEUE_CAPACITY),
    };
    let queues = CallQueues {
        handler: HandlerQueue {
            levels: producer.levels.iter().map(|level| level.queue().clone()).collect(),
            workers: CachePadded::new(WorkerParker::new(handler_count)),
            reserve: has_reserve.then(|| WorkerParker::new(1)),
            is_slow: HintFlag::default(),
            is_stealable: CachePadded::default(),
        },
        asynchronous: producer.asynchronous.queue().clone(),
        async_waker: uses_mode(ExecutionMode::Async).then(LoopWaker::new).transpose()?,
        spawned: producer.spawned.queue().clone(),
        urgent: producer.urgent.queue().clone(),
    };
    Ok((producer, queues))
}

impl CallProducer {
    /// Returns the call if its queue is full. It wakes no thread.
    #[inline(always)]
    pub(crate) fn push(&mut self, mut call: CallNode) -> Result<(), CallNode> {
        for producer in self.get_producers(&call) {
            let Err(rejected) = producer.push(call) else { return Ok(()) };
            call = rejected;
        }
        Err(call)
    }

    /// Whether [`Self::push`] would return the call.
    pub(crate) fn is_full_for(&mut self, call: &ServerCall) -> bool {
        self.get_producers(call).iter().all(|producer| producer.queue().is_full())
    }

    /// The queues that may take `call`, in order of preference.
    #[inline(always)]
    fn get_producers(&mut self, call: &ServerCall) -> &mut [SpmcProducer<ServerCall>] {
        match call.charge.mode() {
            ExecutionMode::Async => slice::from_mut(&mut self.asynchronous),
            ExecutionMode::Spawned => slice::from_mut(&mut self.spawned),
            ExecutionMode::Urgent => slice::from_mut(&mut self.urgent),
            // A call whose own level is full takes a slot of a lower priority.
            ExecutionMode::Queued | ExecutionMode::Deferred | ExecutionMode::Inline => {
                &mut self.levels[call.priority.level()..]
            }
            ExecutionMode::Forwarded => &mut [],
        }
    }
}

impl CallQueues {
    pub(crate) fn is_empty(&self) -> bool {
        self.handler.is_empty() && self.asynchronous.is_empty() && self.spawned.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.handler.get_level_lengths().sum::<usize>()
            + self.asynchronous.len()
            + self.spawned.len()
            + self.urgent.len()
    }
}

impl HandlerQueue {
    #[inline(always)]
    pub(crate) fn pop(
        &self,
        cursor: &mut RoundRobinCursor,
        settings: &ReloadableSettings,
    ) -> Option<CallNode> {
        if let [only_level] = &self.levels[..] {
            return only_level.pop();
        }
        // If the current level is empty, the highest level that has a call takes its place.
        let (lowest, higher) = self.levels.split_last()?;
        let pop_highest = || higher.iter().find_map(|level| level.pop());
        let Some(call) = self.levels[cursor.level].pop().or_else(pop_highest) else {
            // The lowest level has waited for no other, so a new call of any other level is next.
            *cursor = RoundRobinCursor::default();
            return lowest.pop();
        };
        cursor.taken_count += 1;
        if cursor.taken_count >= settings.get_weight(cursor.level) {
            *cursor =
                RoundRobinCursor { level: (cursor.level + 1) % self.levels.len(), taken_count: 0 };
        }
        Some(call)
    }

    pub(crate) fn get_level_lengths(&self) -> impl ExactSizeIterator<Item = usize> {
        self.levels.iter().map(|level| level.len())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // Under load it is the lowest level that has calls.
        self.levels.iter().rev().all(|level| level.is_empty())
    }

    pub(crate) fn highest_level(&self) -> &SpmcQueue<ServerCall> {
        &self.levels[0]
    }
}
