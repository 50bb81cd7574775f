//! Starts a server's threads, and reports how they end.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use ringcall_io::IoMode;
use ringcall_io::sys::cpu::{self, Scheduling};
use socket2::Socket;
use tokio::runtime::Handle;

use crate::server::dispatch::core::CoreSet;
use crate::server::event_loop::core_loop::EventLoop;
use crate::server::handler::async_runtime::AsyncRuntime;
use crate::server::handler::priority_worker::{
    URGENT_WORKER_COUNT, run_reserve_worker, run_urgent_worker,
};
use crate::server::handler::spawned::SpawnedCallRunner;
use crate::server::handler::worker::Handler;
use crate::server::queue::call_queue::CallProducer;
use crate::server::types::Stage;

enum ThreadEvent {
    /// An event loop has ended, with this many calls and responses unfinished.
    LoopEnded(usize),
    Failed(io::Error),
}

/// Dropping this stops the server, and waits for its event loops.
pub(super) struct ServerThreads {
    core_set: Arc<CoreSet>,
    /// The CPUs of all event loops. Empty if they are not pinned.
    server_cpus: Vec<usize>,
    event_sender: Sender<ThreadEvent>,
    /// The lock only makes a server `Sync`.
    events: Mutex<Receiver<ThreadEvent>>,
    loops: Vec<JoinHandle<()>>,
    /// The threads that run methods, and so may be blocked in one.
    workers: Vec<JoinHandle<()>>,
}

/// What one core's threads start with.
pub(super) struct CoreConfig {
    pub(super) index: usize,
    pub(super) cpu: Option<usize>,
    pub(super) producer: CallProducer,
    pub(super) listener: Option<Socket>,
    /// Present if the server has spawned methods.
    pub(super) runtime: Option<Handle>,
}

impl ServerThreads {
    pub(super) fn new(core_set: Arc<CoreSet>, server_cpus: Vec<usize>) -> Self {
        let (event_sender, events) = mpsc::channel();
        Self {
            core_set,
            server_cpus,
            event_sender,
            events: Mutex::new(events),
            loops: Vec::new(),
            workers: Vec::new(),
        }
    }

    /// Returns once the core is ready, with the backend that its event loop uses.
    pub(super) fn start_core(&mut self, config: CoreConfig, mode: IoMode) -> io::Result<IoMode> {
        let CoreConfig { index, cpu, producer, listener, runtime } = config;
        let core_set = self.core_set.clone();
        let loop_cpus = Vec::from_iter(cpu);
        let worker_cpus = match core_set.settings.shares_cpu_with_handlers {
            true => loop_cpus.clone(),
            false => self.server_cpus.clone(),
        };

        let events = self.event_sender.clone();
        let runner =
            runtime.map(|runtime| SpawnedCallRunner::new(core_set.clone(), index, runtime));
        let run_loop = move |core_set: &CoreSet, report_ready: &dyn Fn(IoMode)| {
            let event_loop = EventLoop::new(core_set, index, mode, listener, producer, runner)?;
            report_ready(event_loop.io_mode());
            _ = events.send(ThreadEvent::LoopEnded(event_loop.run()?));
            Ok(())
        };
        let (thread, mode_in_use) =
            self.spawn_thread("loop", index, &loop_cpus, Scheduling::LowLatency, run_loop)?;
        self.loops.push(thread);
        if self.core_set.gateway.is_none() {
            self.start_method_threads(index, &worker_cpus, mode, mode_in_use)?;
        }
        Ok(mode_in_use)
    }

    /// Starts the Handlers and the async runtime of core `index`. `mode` is the requested backend.
    pub(super) fn start_method_threads(
        &mut self,
        index: usize,
        worker_cpus: &[usize],
        mode: IoMode,
        mode_in_use: IoMode,
    ) -> io::Result<()> {
        let core_set = self.core_set.clone();
        let calls = &core_set.cores[index].context.calls;
        if calls.async_waker.is_some() {
            let run = move |core_set: &CoreSet, report_ready: &dyn Fn(())| {
                let core = &core_set.cores[index];
                let runtime = AsyncRuntime::new(core, mode, mode_in_use)?;
                report_ready(());
                let waker = core.context.calls.async_waker.as_ref().expect("checked above");
                runtime.run(core_set, core, waker)
            };
            let (thread, ()) =
                self.spawn_thread("async", index, worker_cpus, Scheduling::Batch, run)?;
            self.workers.push(thread);
        }
        for worker_index in 0..core_set.settings.handlers_per_core {
            self.spawn_worker("handler", index, worker_cpus, Scheduling::Batch, move |core_set| {
                Handler::new(core_set, index, worker_index).run();
            })?;
        }
        if calls.handler.reserve.is_some() {
            self.spawn_worker(
                "reserve",
                index,
                worker_cpus,
                Scheduling::Normal,
                move |core_set| {
                    let core = &core_set.cores[index];
                    let parker =
                        core.context.calls.handler.reserve.as_ref().expect("checked above");
                    run_reserve_worker(core_set, core, parker);
                },
            )?;
        }
        Ok(())
    }

    pub(super) fn start_urgent_workers(&mut self) -> io::Result<()> {
        for worker_index in 0..URGENT_WORKER_COUNT {
            self.spawn_worker("urgent", 0, &[], Scheduling::LowLatency, move |core_set| {
                run_urgent_worker(core_set, worker_index);
            })?;
        }
        Ok(())
    }

    /// Blocks until every event loop has ended. If that was with nothing unfinished, it also waits
    /// for the other threads.
    pub(super) fn join(&mut self) -> io::Result<()> {
        let mut unfinished_count = 0;
        for event in self.events.get_mut().iter().take(self.loops.len()) {
            match event {
                ThreadEvent::LoopEnded(count) => unfinished_count += count,
                ThreadEvent::Failed(error) => return Err(error),
            }
        }
        self.core_set.advance_to(Stage::Stopped);
        if unfinished_count > 0 {
            let text =
                format!("the server stopped with {unfinished_count} call(s) or replies unfinished");
            return Err(io::Error::new(io::ErrorKind::TimedOut, text));
        }
        for thread in self.workers.drain(..) {
            _ = thread.join();
        }
        Ok(())
    }

    fn spawn_worker(
        &mut self,
        role: &str,
        core_index: usize,
        cpus: &[usize],
        scheduling: Scheduling,
        run: impl FnOnce(&CoreSet) + Send + 'static,
    ) -> io::Result<()> {
        let (thread, ()) =
            self.spawn_thread(role, core_index, cpus, scheduling, |core_set, ready| {
                ready(());
                run(core_set);
                Ok(())
            })?;
        self.workers.push(thread);
        Ok(())
    }

    /// Waits until `run` reports that it is ready. If it fails after that, the whole server stops.
    /// With no `cpus`, the thread keeps the caller's affinity.
    fn spawn_thread<T: Send + 'static>(
        &self,
        role: &str,
        core_index: usize,
        cpus: &[usize],
        scheduling: Scheduling,
        run: impl FnOnce(&CoreSet, &dyn Fn(T)) -> io::Result<()> + Send + 'static,
    ) -> io::Result<(JoinHandle<()>, T)> {
        let core_set = self.core_set.clone();
        let events = self.event_sender.clone();
        let cpus = cpus.to_vec();
        let name = format!("rc-{role}-{core_index}");
        let (ready_sender, ready) = mpsc::channel();
        let thread = thread::Builder::new().name(name.clone()).spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(|| {
                if !cpus.is_empty() {
                    cpu::set_thread_cores(&cpus)?;
                }
                cpu::set_scheduling(scheduling);
                run(&core_set, &|value| _ = ready_sender.send(Ok(value)))
            }));
            if let Err(error) = result.unwrap_or_else(|_| Err(io::Error::other("it panicked"))) {
                let text = format!("thread {name} died: {error}");
                _ = events.send(ThreadEvent::Failed(io::Error::new(error.kind(), text)));
                _ = ready_sender.send(Err(error));
                core_set.advance_to(Stage::Stopped);
            }
        })?;
        Ok((thread, ready.recv().map_err(io::Error::other)??))
    }
}

impl Drop for ServerThreads {
    fn drop(&mut self) {
        self.core_set.advance_to(Stage::Stopped);
        for thread in self.loops.drain(..) {
            _ = thread.join();
        }
    }
}
