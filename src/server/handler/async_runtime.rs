//! A core's own runtime for async methods: tokio-uring, or plain tokio where that is unavailable.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::{io, iter};

use ringcall_io::IoMode;
use ringcall_io::sys::clock::{estimate_now_ns, now_ns};
use ringcall_io::sys::cpu::unpin_thread;
use ringcall_io::waker::LoopWaker;
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local, yield_now};

use crate::server::dispatch::body::MethodFuture;
use crate::server::dispatch::context::ExecutionContext;
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::execute::run_queued_call;

/// After this many new calls, the runtime polls the calls that are already running.
const CALLS_PER_BATCH: usize = 256;

pub(crate) enum AsyncRuntime {
    Uring(tokio_uring::Runtime),
    Plain(tokio::runtime::Runtime),
}

/// What the tasks of one runtime share.
struct TaskSet {
    submitter: Option<uring::Submitter>,
    running_count: Cell<usize>,
    task_ended: Notify,
}

/// Counts a task until it is dropped, however it ends.
struct TaskGuard(Rc<TaskSet>);

impl AsyncRuntime {
    /// `requested` is the configured backend, and `in_use` is that of the core's event loop.
    pub(crate) fn new(core: &Core, requested: IoMode, in_use: IoMode) -> io::Result<Self> {
        let reason = match in_use {
            IoMode::Uring => match uring::create_runtime() {
                Err(error) if requested == IoMode::Auto => {
                    tracing::warn!(
                        "async methods run on plain tokio, because tokio-uring cannot start: {error}"
                    );
                    error.to_string()
                }
                result => return result.map(Self::Uring),
            },
            _ => "the server runs on epoll".to_owned(),
        };
        if let Some(route) = core.routes.iter().find(|route| route.flags.needs_uring) {
            let text = format!("method {} needs tokio-uring, but {reason}", route.target);
            return Err(io::Error::new(io::ErrorKind::Unsupported, text));
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        if core.context.settings.shares_cpu_with_handlers {
            builder.on_thread_start(|| _ = unpin_thread());
        }
        builder.enable_all().build().map(Self::Plain)
    }

    /// Returns once the server has stopped.
    pub(crate) fn run(self, core_set: &CoreSet, core: &Core, waker: &LoopWaker) -> io::Result<()> {
        let tasks = Rc::new(TaskSet {
            submitter: matches!(self, Self::Uring(_)).then(uring::Submitter::default),
            running_count: Cell::new(0),
            task_ended: Notify::new(),
        });
        let serving = serve_calls(core_set, core, waker, tasks);
        match self {
            Self::Uring(runtime) => runtime.block_on(serving),
            Self::Plain(runtime) => LocalSet::new().block_on(&runtime, serving),
        }
    }
}

async fn serve_calls(
    core_set: &CoreSet,
    core: &Core,
    waker: &LoopWaker,
    tasks: Rc<TaskSet>,
) -> io::Result<()> {
    spawn_local(wake_loop_for_responses(core.context.clone(), tasks.clone()));
    let wakes = waker.watch_in_tokio()?;
    let queue = &core.context.calls.asynchronous;
    let lifecycle = &core_set.lifecycle;
    while !lifecycle.is_stopped() {
        for call in iter::from_fn(|| queue.pop()).take(CALLS_PER_BATCH) {
            let started_ns = estimate_now_ns().max(call.call.arrived_ns);
            if let Some(MethodFuture::Local(future)) =
                run_queued_call(call, core, started_ns, now_ns)
            {
                tasks.spawn(future);
            }
        }
        tasks.submit_if_due();
        core.context.wake_loop();
        if waker.sleep.may_sleep(|| !queue.is_empty() || lifecycle.is_stopped()) {
            wakes.readable().await?.clear_ready();
            waker.sleep.mark_awake();
        } else {
            waker.sleep.mark_awake();
            yield_now().await;
        }
    }
    Ok(())
}

/// As a task it runs after the others that are ready, so their responses share one wake.
async fn wake_loop_for_responses(context: Arc<ExecutionContext>, tasks: Rc<TaskSet>) {
    loop {
        tasks.task_ended.notified().await;
        context.wake_loop();
    }
}

impl TaskSet {
    fn spawn(self: &Rc<Self>, mut future: Pin<Box<dyn Future<Output = ()>>>) {
        self.running_count.update(|count| count + 1);
        let guard = TaskGuard(self.clone());
        spawn_local(poll_fn(move |context| {
            guard.0.submit_if_due();
            future.as_mut().poll(context)
        }));
    }

    fn submit_if_due(&self) {
        if let Some(submitter) = &self.submitter
            && self.running_count.get() > 0
        {
            submitter.submit_if_due(now_ns());
        }
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.running_count.update(|count| count - 1);
        self.0.task_ended.notify_one();
    }
}

/// tokio-uring submits only when its runtime is idle or its submission queue is full. So the queue
/// is tiny, and a busy runtime fills it with no-ops at an interval.
mod uring {
    use std::cell::Cell;
    use std::io;
    use std::pin::pin;
    use std::task::{Context, Waker};

    const SUBMIT_INTERVAL_NS: u64 = 200_000;
    const SUBMISSION_ENTRIES: u32 = 4;
    const COMPLETION_ENTRIES: u32 = 1024;

    #[derive(Default)]
    pub(super) struct Submitter {
        submitted_ns: Cell<u64>,
    }

    pub(super) fn create_runtime() -> io::Result<tokio_uring::Runtime> {
        let mut ring = tokio_uring::uring_builder();
        ring.setup_cqsize(COMPLETION_ENTRIES);
        tokio_uring::Runtime::new(
            tokio_uring::builder().entries(SUBMISSION_ENTRIES).uring_builder(&ring),
        )
    }

    impl Submitter {
        pub(super) fn submit_if_due(&self, now_ns: u64) {
            if now_ns - self.submitted_ns.get() >= SUBMIT_INTERVAL_NS {
                self.submitted_ns.set(now_ns);
                for _ in 0..SUBMISSION_ENTRIES {
                    _ = pin!(tokio_uring::no_op()).poll(&mut Context::from_waker(Waker::noop()));
                }
            }
        }
    }
}
