//! A server without sockets. Its threads call the real [`WakeProtocol`] over the real queues, in the
//! same order as `ringcall`'s `Handler::run`, `run_reserve_worker` and `EventLoop::run`.
//!
//! What stands for the kernel and the clients uses `std`'s atomics, which loom does not see, so that
//! it adds neither interleavings nor memory ordering.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use loom::thread::{self, Thread};

use crate::sync::mpsc_queue::{MpscQueue, QueueNode};
use crate::sync::sleep_flag::SleepFlag;
use crate::sync::spmc_queue::{SpmcProducer, SpmcQueue};
use crate::sync::wake_protocol::{CoreQueues, HintFlag, WakeProtocol};
use crate::sync::worker_parker::WorkerParker;

const QUEUE_CAPACITY: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Returns at once.
    Quick,
    /// Returns at once, and is eligible for the reserve worker.
    HighPriority,
    /// Returns only after every other kind of call has had its response.
    Blocking,
}

/// One core's threads and input.
#[derive(Clone, Copy, Debug)]
pub struct CoreConfig {
    pub worker_count: usize,
    pub has_reserve: bool,
    /// The event loop requests work stealing even while its core has idle workers.
    pub are_calls_slow: bool,
    /// The event loop receives one batch in each iteration. A batch arrives once the blocking calls
    /// of the earlier batches have started.
    pub batches: &'static [&'static [Call]],
}

/// The library's `LoopWaker` and the wait in `Reactor::poll`, with the thread's unpark token in
/// place of the eventfd.
#[derive(Default)]
pub struct LoopWaker {
    sleep: SleepFlag,
    thread: OnceLock<Thread>,
}

struct Core {
    config: CoreConfig,
    /// The highest priority first.
    levels: Vec<Arc<SpmcQueue<Call>>>,
    workers: WorkerParker,
    reserve: Option<WorkerParker>,
    is_stealable: HintFlag,
    responses: MpscQueue<Call>,
    waker: LoopWaker,
    started_blocking_count: AtomicUsize,
}

struct Server {
    cores: Vec<Core>,
    is_stopped: loom::sync::atomic::AtomicBool,
    /// The calls other than [`Call::Blocking`] whose response no event loop has taken yet.
    pending_count: AtomicUsize,
    is_unblocked: AtomicBool,
    blocked_threads: Mutex<Vec<Thread>>,
}

/// When the server stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCondition {
    /// After the response to every call that does not block.
    AfterResponses,
    /// At any point, from a thread of its own.
    Concurrent,
}

/// Runs one interleaving. Every thread must exit, or loom reports a deadlock.
pub fn run_server(configs: &[CoreConfig], stop_condition: StopCondition) {
    let (cores, mut producers): (Vec<_>, Vec<_>) = configs.iter().copied().map(Core::new).unzip();
    let calls = configs.iter().flat_map(|config| config.batches.concat());
    let server = Arc::new(Server {
        cores,
        is_stopped: false.into(),
        pending_count: calls.filter(|&call| call != Call::Blocking).count().into(),
        is_unblocked: false.into(),
        blocked_threads: Mutex::default(),
    });
    let spawn_thread = |run: Box<dyn FnOnce(&Server)>| {
        let server = server.clone();
        thread::spawn(move || run(&server));
    };
    // Every model starts with parked workers, since exploring their startup multiplies the run time.
    loom::stop_exploring();
    for (core_index, core) in server.cores.iter().enumerate() {
        for worker_index in 0..core.config.worker_count {
            spawn_thread(Box::new(move |server| server.run_worker(core_index, worker_index)));
        }
        if core.config.has_reserve {
            spawn_thread(Box::new(move |server| server.run_reserve_worker(core_index)));
        }
        while !core.workers.is_all_idle()
            || core.reserve.iter().any(|reserve| !reserve.is_all_idle())
        {
            thread::yield_now();
        }
    }
    loom::explore();

    let first_producers = producers.remove(0);
    for (core_index, producers) in (1..).zip(producers) {
        let core = &server.cores[core_index];
        if core.config.batches.is_empty() {
            // loom allows five threads. An event loop without input only sleeps, so it gets none.
            core.waker.sleep.may_sleep(|| false);
        } else {
            spawn_thread(Box::new(move |server| {
                server.run_event_loop(core_index, producers, stop_condition);
            }));
        }
    }
    if stop_condition == StopCondition::Concurrent {
        spawn_thread(Box::new(Server::stop));
    }
    server.run_event_loop(0, first_producers, stop_condition);
}

impl Server {
    fn run_event_loop(
        &self,
        core_index: usize,
        mut producers: Vec<SpmcProducer<Call>>,
        stop_condition: StopCondition,
    ) {
        let core = &self.cores[core_index];
        let mut wakes = WakeProtocol::new(&self.cores, core_index);
        let mut batches = core.config.batches.iter().peekable();
        let mut blocking_count = 0;
        while !self.is_stopped() {
            let is_batch_due = || core.started_blocking_count.load(Relaxed) == blocking_count;
            let has_batch = batches.peek().is_some();
            core.waker.poll(
                || wakes.has_work_for_loop() || self.is_stopped(),
                || has_batch && is_batch_due(),
            );
            let batch = batches.next_if(|_| is_batch_due()).copied().unwrap_or_default();
            for &call in batch {
                let level = if call == Call::HighPriority { 0 } else { producers.len() - 1 };
                assert!(producers[level].push(QueueNode::new(call)).is_ok());
                blocking_count += usize::from(call == Call::Blocking);
            }
            wakes.wake_workers(!batch.is_empty(), core.config.are_calls_slow);
            for _ in core.responses.take_all().filter(|call| **call != Call::Blocking) {
                let was_last = self.pending_count.fetch_sub(1, Relaxed) == 1;
                if was_last && stop_condition == StopCondition::AfterResponses {
                    // The interleavings of a shutdown have their own models.
                    loom::stop_exploring();
                    self.stop();
                }
            }
        }
    }

    /// It omits the wakes that `BatchPolicy` adds, since the protocol must not depend on them.
    fn run_worker(&self, core_index: usize, worker_index: usize) {
        let wakes = WakeProtocol::new(&self.cores, core_index);
        while !self.is_stopped() {
            // The lowest priority first, which is the round robin's worst case for the reserve.
            let pop = |core: &Core| core.levels.iter().rev().find_map(|level| level.pop());
            if let Some((call, origin)) = wakes.find_call(pop) {
                wakes.wake_backup_worker(origin);
                self.run_call(call, origin);
                wakes.finish_call(origin);
            } else {
                wakes.park_worker(worker_index, || self.is_stopped());
            }
        }
        self.cores[core_index].workers.wake_one();
    }

    fn run_reserve_worker(&self, core_index: usize) {
        let core = &self.cores[core_index];
        let parker = core.reserve.as_ref().unwrap();
        let queue = &core.levels[0];
        while !self.is_stopped() {
            let Some(call) = queue.pop() else {
                parker.park(0, || !queue.is_empty() || self.is_stopped());
                continue;
            };
            if !queue.is_empty() {
                parker.wake_one();
            }
            self.run_call(call, core);
            core.wake_loop();
        }
        parker.wake_one();
    }

    fn run_call(&self, call: QueueNode<Call>, origin: &Core) {
        if *call == Call::Blocking {
            let started_count = origin.started_blocking_count.fetch_add(1, Relaxed) + 1;
            if origin.config.is_batch_due_after(started_count) {
                origin.waker.signal();
            }
            self.blocked_threads.lock().unwrap().push(thread::current());
            while !self.is_unblocked.load(Relaxed) {
                thread::park();
            }
        }
        origin.responses.push(call);
    }

    /// Ends the blocking calls, and then does what `CoreSet::advance_to(Stage::Stopped)` does.
    fn stop(&self) {
        self.is_unblocked.store(true, Relaxed);
        for thread in self.blocked_threads.lock().unwrap().drain(..) {
            thread.unpark();
        }
        self.is_stopped.swap(true, Release);
        for core in &self.cores {
            core.wake_loop();
        }
        for core in &self.cores {
            core.workers.wake_one();
            if let Some(reserve) = &core.reserve {
                reserve.wake_one();
            }
        }
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Acquire)
    }
}

impl CoreConfig {
    /// Whether a batch waits for exactly `started_count` blocking calls. Only then may the start of
    /// a call signal the event loop, or the signal could hide a lost wake.
    fn is_batch_due_after(&self, started_count: usize) -> bool {
        (1..self.batches.len()).any(|index| {
            let earlier_calls = self.batches[..index].concat().into_iter();
            earlier_calls.filter(|&call| call == Call::Blocking).count() == started_count
        })
    }
}

impl Core {
    fn new(config: CoreConfig) -> (Self, Vec<SpmcProducer<Call>>) {
        let level_count = 1 + usize::from(config.has_reserve);
        let producers: Vec<_> =
            (0..level_count).map(|_| SpmcProducer::new(QUEUE_CAPACITY)).collect();
        let core = Self {
            config,
            levels: producers.iter().map(|producer| producer.queue().clone()).collect(),
            workers: WorkerParker::new(config.worker_count),
            reserve: config.has_reserve.then(|| WorkerParker::new(1)),
            is_stealable: HintFlag::default(),
            responses: MpscQueue::new(),
            waker: LoopWaker::default(),
            started_blocking_count: AtomicUsize::new(0),
        };
        (core, producers)
    }
}

impl CoreQueues for Core {
    fn workers(&self) -> &WorkerParker {
        &self.workers
    }

    fn get_eligible_reserve(&self) -> Option<&WorkerParker> {
        self.reserve.as_ref().filter(|_| !self.levels[0].is_empty())
    }

    fn stealable_flag(&self) -> &HintFlag {
        &self.is_stealable
    }

    fn has_calls(&self) -> bool {
        self.levels.iter().rev().any(|level| !level.is_empty())
    }

    fn has_responses(&self) -> bool {
        !self.responses.is_empty()
    }

    fn is_loop_asleep(&self) -> bool {
        self.waker.sleep.is_asleep()
    }

    fn wake_loop(&self) {
        // An event loop that has no thread would go back to sleep at once.
        if !self.config.batches.is_empty() {
            self.waker.wake();
        }
    }
}

impl LoopWaker {
    pub fn wake(&self) {
        if self.sleep.claim_wake() {
            self.signal();
        }
    }

    /// Sleeps until a wake, unless `has_work` or `is_socket_readable`.
    pub fn poll(&self, has_work: impl FnOnce() -> bool, is_socket_readable: impl FnOnce() -> bool) {
        self.thread.get_or_init(thread::current);
        if self.sleep.may_sleep(has_work) && !is_socket_readable() {
            thread::park();
        }
        self.sleep.mark_awake();
    }

    fn signal(&self) {
        self.thread.get().expect("the event loop has polled").unpark();
    }
}
