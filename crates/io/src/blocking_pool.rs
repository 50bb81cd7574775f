//! Threads for the work that an event loop must not do: lookups that block, and bulk cryptography.
//!
//! The process's servers and clients share the pools. Threads start on demand, and exit when idle.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, LazyLock, Weak};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use ringcall_proto::blocking_task::{BlockingTask, SerializationKey};

use crate::sys::cpu::unpin_thread;

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// For tasks that wait for files, directory services and KDCs. It is large, so that a slow lookup
/// delays no other.
pub static LOOKUP_POOL: LazyLock<BlockingPool> =
    LazyLock::new(|| BlockingPool::new("ringcall-auth", 512));

/// For tasks that compute. It has two threads for each CPU, so that one huge frame does not delay
/// all others.
pub static COMPUTE_POOL: LazyLock<BlockingPool> = LazyLock::new(|| {
    // The CPUs are counted on an unpinned thread, because an event loop would count one.
    let count_cpus = || unpin_thread().and_then(|()| thread::available_parallelism()).ok();
    let cpu_count =
        thread::Builder::new().spawn(count_cpus).ok().and_then(|thread| thread.join().ok()?);
    BlockingPool::new("ringcall-wrap", 2 * cpu_count.map_or(1, NonZero::get))
});

type Callback = Box<dyn FnOnce() + Send>;

/// The result of a spawned task. Dropping it cancels a task that has not started.
pub struct JoinHandle<T> {
    result: Receiver<T>,
    _task: Arc<Mutex<Option<Callback>>>,
}

/// The task panicked, or no thread could be started for it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a task in the blocking pool has failed; see the log")]
pub struct JoinError;

/// A set of threads that grows up to a limit.
pub struct BlockingPool {
    thread_name: &'static str,
    max_threads: usize,
    state: Mutex<PoolState>,
    has_ready_task: Condvar,
}

#[derive(Default)]
struct PoolState {
    ready: VecDeque<QueuedTask>,
    /// The keys of ready and running tasks, with the tasks that wait behind each.
    serialized: HashMap<SerializationKey, VecDeque<QueuedTask>>,
    thread_count: usize,
    busy_count: usize,
}

struct QueuedTask {
    key: Option<SerializationKey>,
    /// The [`JoinHandle`] holds the strong reference, so dropping it cancels the task.
    task: Weak<Mutex<Option<Callback>>>,
    on_end: Callback,
}

impl<T> JoinHandle<T> {
    /// Takes the result, if the task has ended.
    pub fn poll(&self) -> Poll<Result<T, JoinError>> {
        match self.result.try_recv() {
            Ok(result) => Poll::Ready(Ok(result)),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(Err(JoinError)),
        }
    }
}

impl QueuedTask {
    fn take_task(&self) -> Option<Callback> {
        self.task.upgrade()?.lock().take()
    }
}

impl BlockingPool {
    fn new(thread_name: &'static str, max_threads: usize) -> Self {
        Self { thread_name, max_threads, state: Mutex::default(), has_ready_task: Condvar::new() }
    }

    /// Runs `task` on a thread of the pool, and calls `on_end` once the handle has the result.
    pub fn spawn<T: Send + 'static>(
        &'static self,
        task: BlockingTask<T>,
        on_end: impl FnOnce() + Send + 'static,
    ) -> JoinHandle<T> {
        let (sender, result) = mpsc::sync_channel(1);
        let key = task.key();
        let task: Callback = Box::new(move || _ = sender.send(task.run()));
        let task = Arc::new(Mutex::new(Some(task)));
        self.enqueue(QueuedTask { key, task: Arc::downgrade(&task), on_end: Box::new(on_end) });
        JoinHandle { result, _task: task }
    }

    /// Runs `task` on a thread of the pool, with no way to cancel it or wait for it.
    pub fn spawn_detached(&'static self, task: impl FnOnce() + Send + 'static) {
        let task = Arc::new(Mutex::new(Some(Box::new(task) as Callback)));
        self.enqueue(QueuedTask {
            key: None,
            task: Arc::downgrade(&task),
            on_end: Box::new(move || drop(task)),
        });
    }

    fn enqueue(&'static self, queued: QueuedTask) {
        let mut state = self.state.lock();
        match queued.key.map(|key| state.serialized.entry(key)) {
            Some(Entry::Occupied(waiting)) => return waiting.into_mut().push_back(queued),
            Some(Entry::Vacant(entry)) => _ = entry.insert(VecDeque::new()),
            None => {}
        }
        state.ready.push_back(queued);
        let adds_thread =
            state.thread_count < self.max_threads.min(state.busy_count + state.ready.len());
        state.thread_count += usize::from(adds_thread);
        drop(state);
        if !adds_thread {
            self.has_ready_task.notify_one();
        } else if let Err(error) =
            thread::Builder::new().name(self.thread_name.into()).spawn(|| self.run_thread())
        {
            tracing::error!("cannot start a {} thread: {error}", self.thread_name);
            self.fail_tasks_if_no_thread();
        }
    }

    fn run_thread(&self) {
        if let Err(error) = unpin_thread() {
            tracing::debug!(
                "a {} thread keeps the CPU affinity of its parent: {error}",
                self.thread_name
            );
        }
        let mut state = self.state.lock();
        loop {
            self.has_ready_task.wait_while_for(
                &mut state,
                |state| state.ready.is_empty(),
                IDLE_TIMEOUT,
            );
            let Some(queued) = state.ready.pop_front() else { return state.thread_count -= 1 };
            state.busy_count += 1;
            MutexGuard::unlocked(&mut state, || {
                if let Some(task) = queued.take_task() {
                    _ = catch_unwind(AssertUnwindSafe(task));
                }
            });
            // The thread counts as free before `on_end`, or the next task would start another.
            state.end_task(queued.key);
            MutexGuard::unlocked(&mut state, queued.on_end);
        }
    }

    /// Undoes the count of a thread that could not be started. If the pool has no other thread, its
    /// queued tasks fail with [`JoinError`].
    fn fail_tasks_if_no_thread(&self) {
        let mut state = self.state.lock();
        state.thread_count -= 1;
        let PoolState { ready, serialized, thread_count: 0, .. } = &mut *state else { return };
        for queued in ready.drain(..).chain(serialized.drain().flat_map(|(_, waiting)| waiting)) {
            drop(queued.take_task());
            (queued.on_end)();
        }
    }
}

impl PoolState {
    fn end_task(&mut self, key: Option<SerializationKey>) {
        self.busy_count -= 1;
        if let Some(Entry::Occupied(mut waiting)) = key.map(|key| self.serialized.entry(key)) {
            match waiting.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => drop(waiting.remove()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a function that waits for the task's result.
    fn spawn_task<T: Send + 'static>(
        pool: &'static BlockingPool,
        task: BlockingTask<T>,
    ) -> impl FnOnce() -> Result<T, JoinError> {
        let (sender, ended) = mpsc::channel();
        let handle = pool.spawn(task, move || _ = sender.send(()));
        move || {
            ended.recv_timeout(Duration::from_secs(180)).unwrap();
            let Poll::Ready(result) = handle.poll() else { panic!("ended without a result") };
            result
        }
    }

    #[test]
    fn blocked_key_occupies_one_thread_and_its_cancelled_task_never_runs() {
        let pool = Box::leak(Box::new(BlockingPool::new("test", 2)));
        let (release, released) = mpsc::channel();
        let numbers = Arc::new(Mutex::new(Vec::new()));
        let [key, other_key] = [1, 2].map(|subject| SerializationKey::of(&numbers, subject));
        let append_number = |number| {
            let numbers = numbers.clone();
            spawn_task(pool, BlockingTask::serialized(key, move || numbers.lock().push(number)))
        };
        let blocked =
            spawn_task(pool, BlockingTask::serialized(key, move || released.recv().unwrap()));
        let [first, cancelled, last] = [1, 2, 3].map(append_number);
        assert_eq!(spawn_task(pool, BlockingTask::serialized(other_key, || 7))(), Ok(7));

        assert!(numbers.lock().is_empty());
        drop(cancelled);
        release.send(()).unwrap();
        assert_eq!((blocked(), first(), last()), (Ok(()), Ok(()), Ok(())));
        assert_eq!(*numbers.lock(), [1, 3]);
    }

    #[test]
    fn panic_fails_only_its_own_task() {
        let pool = Box::leak(Box::new(BlockingPool::new("test", 1)));
        let panicking = BlockingTask::<()>::new(|| panic!("intentional panic"));
        assert_eq!(spawn_task(pool, panicking)(), Err(JoinError));
        assert_eq!(spawn_task(pool, BlockingTask::new(|| 7))(), Ok(7));
    }
}
