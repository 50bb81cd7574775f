//! Runs a load thread for each source of calls, and merges their results.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result};
use ringcall::prost::Message;
use ringcall::{AuthMethod, CallerContext, IoMode};
use ringcall_io::sys::cpu;
use ringcall_io::sys::resources::raise_descriptor_limit;
use ringcall_proto::time::duration_to_ns;

use super::calls::dispatcher::Dispatcher;
use super::calls::endpoint::Endpoint;
use super::calls::pool::Pool;
use super::calls::tracker::{CallTracker, Routing};
use super::diagnostics::{RunDiagnostics, describe_calls_without_effect};
use super::options::{BusyPoll, ServerOptions};
use super::placement::Placement;
use super::progress::{ProgressCounters, ProgressDisplay};
use super::recorder::Recorder;
use super::run_context::{ConnectionPlan, RunContext, RunPlan};
use super::signals::SignalGuard;
use super::source::CallSource;
use super::validity::{CpuTimes, check_validity};
use super::worker::{WaitMode, Worker};
use crate::admin::AdminClient;
use crate::results::host::Host;
use crate::results::run::Run;
use crate::results::settings::RunSettings;
use crate::results::sum::RunSum;

/// The servers and the cores of any number of runs. While it exists, a signal ends the current run
/// instead of the process, so drop it before writing to stdout, which may block.
pub struct Executor<'a> {
    options: &'a ServerOptions,
    protocol: String,
    pub endpoint: Endpoint,
    admin: Option<AdminClient>,
    placement: Placement,
    signals: SignalGuard,
}

pub struct RunOutcome<S> {
    pub run: Run,
    pub sources: Vec<S>,
    /// A local error that ended the run early.
    pub error: Option<Error>,
}

/// The result of one load thread.
struct ThreadResult {
    run: Run,
    diagnostics: RunDiagnostics,
    error: Option<Error>,
    io: IoMode,
    /// The fraction of the elapsed time in which the thread had work.
    busy_fraction: f64,
    /// The fraction in which it was on a CPU, including polling.
    cpu_fraction: f64,
    /// The fraction in which it was runnable but not running.
    run_delay_fraction: f64,
}

impl<'a> Executor<'a> {
    /// `methods` are the wire names whose server times `--admin` reads.
    pub fn new(options: &'a ServerOptions, protocol: &str, methods: &[&str]) -> Result<Self> {
        let endpoint = Endpoint::new(options, protocol)?;
        let addresses: Vec<_> =
            endpoint.servers.iter().flat_map(|server| &server.addresses).copied().collect();
        let placement = Placement::choose(options.cores.as_ref(), &addresses)?;
        raise_descriptor_limit()?;
        let admin = (options.admin.as_ref())
            .map(|address| AdminClient::new(address, protocol, methods))
            .transpose()?;
        let signals = SignalGuard::install()?;
        Ok(Self { options, protocol: protocol.into(), endpoint, admin, placement, signals })
    }

    pub fn thread_count(&self) -> usize {
        self.placement.cores.len()
    }

    pub fn is_interrupted(&self) -> bool {
        self.signals.interrupted.load(Relaxed)
    }

    /// Takes a source for each thread. It fails only if a thread cannot start. Failures of the
    /// server are recorded in the result.
    pub fn run<S: CallSource>(&self, plan: &RunPlan, sources: Vec<S>) -> Result<RunOutcome<S>> {
        let routing = self.find_routing();
        let timeout = self.options.timeout;
        let context = RunContext::new(plan, timeout, sources.len(), &self.signals.interrupted);
        let (thread_results, before) = thread::scope(|scope| {
            let (run_guard, run_finished) = mpsc::channel();
            let context = &context;
            let before = self.admin.as_ref().map(|admin| {
                scope.spawn(move || {
                    context.wait_for_warmup(&run_finished);
                    admin.start_measurement()
                })
            });
            let thread_results = self.run_threads(sources, &routing, context);
            drop(run_guard);
            (thread_results, before.map(|thread| thread.join().expect("reading does not panic")))
        });
        let (mut thread_results, sources): (Vec<_>, _) = thread_results?.into_iter().unzip();
        let error = thread_results.iter_mut().find_map(|result| result.error.take());
        let mut run = self.merge_results(thread_results, &context);
        run.warnings.extend(self.describe_ignored_options(&run, &routing));
        run.warnings.extend(error.as_ref().map(|error| format!("the run ended early: {error:#}")));
        if let Some(before) = before {
            match before.and_then(|it| it.finish(&self.signals.interrupted, &mut run.warnings)) {
                Ok(times) => run.server = Some(times),
                Err(error) => run.warnings.push(format!("{error:#}")),
            }
        }
        Ok(RunOutcome { run, sources, error })
    }

    /// Returns a warning for each option that the servers did not let take effect.
    fn describe_ignored_options(&self, run: &Run, routing: &Routing) -> Vec<String> {
        let mut warnings = Vec::new();
        let has_no_observer = routing.server_count > 1 && routing.observers.is_empty();
        if self.endpoint.reads_from_observers && has_no_observer {
            warnings.push("no NameNode is an observer, so all reads went to the active".into());
        }
        let authentication = self.endpoint.authentication.get();
        if !run.users.is_empty() && authentication.is_some_and(|it| it.method == AuthMethod::Token)
        {
            let owner = self.endpoint.describe_user();
            warnings
                .push(format!("a token cannot act for other users, so every caller was {owner}"));
        }
        warnings
    }

    fn find_routing(&self) -> Routing {
        let roles = self.endpoint.find_roles();
        let server_count = self.endpoint.servers.len();
        let find_other = || (0..server_count).find(|server| !roles.observers.contains(server));
        let active = roles.active.or_else(find_other).unwrap_or(0);
        let reads_from_observers = self.endpoint.reads_from_observers;
        let mut observers = roles.observers;
        observers.retain(|observer| reads_from_observers && *observer != active);
        let context = self.options.context.clone();
        Routing {
            server_count,
            active,
            observers,
            // An observer rejects a read that has no state ID.
            state_id: reads_from_observers.then(|| roles.state_id.unwrap_or(0)),
            caller_context: context
                .map(|context| CallerContext { context, signature: None }.encode_to_vec()),
        }
    }

    fn run_threads<S: CallSource>(
        &self,
        sources: Vec<S>,
        routing: &Routing,
        context: &RunContext<'_>,
    ) -> Result<Vec<(ThreadResult, S)>> {
        let thread_counters: Vec<_> = sources.iter().map(|_| ProgressCounters::default()).collect();
        let progress = ProgressDisplay::new(context.plan.window);
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            for (index, (source, counters)) in sources.into_iter().zip(&thread_counters).enumerate()
            {
                let sender = sender.clone();
                scope.spawn(move || {
                    let result = self.run_thread(index, source, routing.clone(), context, counters);
                    let has_failed = !matches!(&result, Ok((result, _)) if result.error.is_none());
                    context.failed.fetch_or(has_failed, Relaxed);
                    _ = sender.send(result);
                });
            }
            drop(sender);
            let mut thread_results = Vec::new();
            loop {
                match receiver.recv_timeout(progress.period()) {
                    Ok(thread_result) => thread_results.push(thread_result?),
                    Err(RecvTimeoutError::Disconnected) => return Ok(thread_results),
                    Err(_) => progress.update(context.now(), &thread_counters),
                }
            }
        })
    }

    /// Connects, waits for the other threads, generates this thread's load and measures its CPU time.
    fn run_thread<S: CallSource>(
        &self,
        index: usize,
        source: S,
        routing: Routing,
        context: &RunContext<'_>,
        counters: &ProgressCounters,
    ) -> Result<(ThreadResult, S)> {
        let plan = context.plan;
        let recorder =
            Recorder::new(plan.window, context.timeout, source.list_methods(), plan.reports_users);
        let tracker = CallTracker::new(source, recorder, routing, context.timeout);
        let dispatcher = self.open_connections(index, tracker, context);
        let cpu_before = CpuTimes::read_current_thread();
        context.ready.wait();
        let mut worker = Worker::new(dispatcher?, self.select_wait_mode(index), context, counters);
        let mut error = None;
        if context.connected.load(Relaxed) {
            error = worker.run().context("the I/O loop failed").err();
        } else {
            worker.dispatcher.tracker.recorder.window.end = 0;
        }

        let cpu = CpuTimes::read_current_thread();
        let connect_error = worker.dispatcher.get_connect_error().map(str::to_owned);
        let Dispatcher { pool, mut tracker, diagnostics, .. } = worker.dispatcher;
        let elapsed = tracker.now.max(1) as f64;
        let diagnostics = RunDiagnostics {
            connect_error,
            lost_connections: pool.lost_connections,
            warmup_failures: std::mem::take(&mut tracker.recorder.warmup_failures),
            ..diagnostics
        };
        let run = tracker.recorder.finish(tracker.now, tracker.source.get_users());
        let result = ThreadResult {
            io: pool.reactor.mode(),
            busy_fraction: if run.seconds > 0.0 {
                1.0 - worker.idle_time as f64 / elapsed
            } else {
                0.0
            },
            cpu_fraction: duration_to_ns(cpu.running - cpu_before.running) as f64 / elapsed,
            run_delay_fraction: duration_to_ns(cpu.waiting - cpu_before.waiting) as f64 / elapsed,
            run,
            diagnostics,
            error,
        };
        Ok((result, tracker.source))
    }

    fn open_connections<'c, S: CallSource>(
        &'c self,
        index: usize,
        tracker: CallTracker<S>,
        context: &'c RunContext<'c>,
    ) -> Result<Dispatcher<'c, S>> {
        let mut user_count = tracker.source.get_users().len();
        let (connection_counts, max_open_count) = match context.plan.connections {
            ConnectionPlan::Fixed(count) => {
                let thread_count = self.thread_count();
                let count_for_user = |user| {
                    (user * thread_count + index..count).step_by(user_count * thread_count).len()
                };
                ((0..user_count).map(count_for_user).collect(), usize::MAX)
            }
            ConnectionPlan::OnDemand(max_count) => {
                user_count = user_count.min(max_count.div_ceil(tracker.routing.server_count));
                (Vec::new(), max_count)
            }
        };
        let pool = Pool::new(&self.endpoint, context.plan.depth, max_open_count, self.options.io)?;
        let mut dispatcher = Dispatcher::new(pool, tracker, &connection_counts, context);
        dispatcher.open_connections(user_count)?;
        context.connected.fetch_or(dispatcher.pool.opened_count > 0, Relaxed);
        if let Some(core) = self.placement.cores[index] {
            cpu::set_thread_cores(&[core]).with_context(|| format!("cannot pin to core {core}"))?;
        }
        Ok(dispatcher)
    }

    fn select_wait_mode(&self, index: usize) -> WaitMode {
        let has_own_core =
            self.placement.cores[index].is_some_and(|core| !self.placement.shared.contains(&core));
        match self.options.busy_poll {
            BusyPoll::Auto if !has_own_core => WaitMode::ShareCore,
            BusyPoll::Auto | BusyPoll::Always => WaitMode::Poll,
            BusyPoll::Never => WaitMode::Sleep,
        }
    }

    fn merge_results(&self, thread_results: Vec<ThreadResult>, context: &RunContext<'_>) -> Run {
        let find_max = |get_value: fn(&ThreadResult) -> f64| {
            thread_results.iter().map(get_value).fold(0.0, f64::max)
        };
        let host = Host {
            cores: self.placement.cores.iter().flatten().copied().collect(),
            busy: find_max(|result| result.busy_fraction),
            cpu_cores_used: thread_results.iter().map(|result| result.cpu_fraction).sum(),
            ..Host::detect()
        };
        let run_delay_fraction = find_max(|result| result.run_delay_fraction);
        let settings = self.build_settings(context.plan, thread_results[0].io);
        let connection_count = settings.connections;
        let warmup = Duration::from_nanos(context.plan.window.start);
        let started = (context.get_start().1 + warmup).duration_since(SystemTime::UNIX_EPOCH);
        let mut sum = RunSum::default();
        let mut diagnostics = RunDiagnostics::default();
        for thread_result in thread_results {
            sum.add(thread_result.run);
            diagnostics.add(thread_result.diagnostics);
        }
        let mut run = Run {
            started: started.unwrap_or_default().as_secs_f64(),
            interrupted: context.should_stop(),
            asked_qps: context.plan.requested_qps,
            settings: Some(settings),
            hosts: vec![host],
            ..sum.finish()
        };
        run.warnings = diagnostics.into_warnings(&run, connection_count);
        run.warnings.extend(describe_calls_without_effect(&run));
        run.warnings.extend(check_validity(&run, &self.placement.shared, run_delay_fraction));
        run
    }

    fn build_settings(&self, plan: &RunPlan, io: IoMode) -> RunSettings {
        let authentication = self.endpoint.authentication.get();
        let (ConnectionPlan::Fixed(connections) | ConnectionPlan::OnDemand(connections)) =
            plan.connections;
        RunSettings {
            address: self.options.address.clone(),
            protocol: self.protocol.clone(),
            timeout_s: self.options.timeout.as_secs_f64(),
            connections,
            depth: plan.depth,
            threads: self.thread_count(),
            io: io.to_string(),
            user: self.endpoint.describe_user(),
            context: self.options.context.clone(),
            observer_reads: self.endpoint.reads_from_observers.then_some(true),
            authentication: authentication.map(|it| format!("{:?}", it.method).to_lowercase()),
            protection: authentication.map(|it| it.protection.into()),
            ..plan.settings.clone()
        }
    }
}
