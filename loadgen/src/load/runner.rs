//! Runs a workload at any rate.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::time::duration_to_ns;

use super::executor::{Executor, RunOutcome};
use super::options::LoadOptions;
use super::run_context::{ConnectionPlan, RunPlan};
use super::schedule::{Arrivals, Rate, Schedule};
use super::source::User;
use super::window::Window;
use super::workload_source::WorkloadSource;
use crate::error::usage_error;
use crate::results::run::Run;
use crate::results::settings::RunSettings;
use crate::workload::caller::Caller;
use crate::workload::method::Workload;
use crate::workload::scratch_directory::ScratchDirectory;
use crate::workload::users::{UserRotation, WeightedName, read_users};

const DEFAULT_CONNECTION_COUNT: usize = 16;
const OPEN_LOOP_DEPTH: u32 = 1024;
/// With several users or servers, this many calls of a thread may wait before all others do too.
const MAX_WAITING_CALLS: usize = 1 << 18;
/// The write preset's directory may take this long to create or delete, even with a short `--timeout`.
const MIN_DIRECTORY_TIMEOUT: Duration = Duration::from_secs(30);

/// A server and a workload that can be run at any rate.
pub struct LoadRunner<'a> {
    options: &'a LoadOptions,
    workload: Workload,
    users: Vec<User>,
    user_weights: Vec<u32>,
    connection_count: usize,
    /// The write preset's directory, from the first run on. It is deleted when it is dropped, which
    /// happens before `executor` stops catching signals.
    scratch_directory: Option<ScratchDirectory>,
    executor: Executor<'a>,
    /// The first value of `{{seq}}` in the next run of a sweep.
    next_sequence: u64,
    /// A local error that ended a run early.
    error: Option<Error>,
}

impl<'a> LoadRunner<'a> {
    pub fn new(options: &'a LoadOptions) -> Result<Self> {
        let named_users = options.users.as_deref().map(read_users).transpose();
        let named_users = named_users.map_err(usage_error)?;
        let workload = options.workload.build_workload(named_users.is_some());
        let workload = workload.map_err(usage_error)?;
        let methods: Vec<_> = workload.methods.iter().map(|it| it.wire_name.as_str()).collect();
        let executor = Executor::new(&options.server, &workload.protocol, &methods)?;
        let create_user = |WeightedName { name, weight }| {
            let identity = ClientIdentity { user: name, real_user: None, is_explicit: true };
            (User { name: identity.user.clone(), identity: identity.into() }, weight)
        };
        let (users, user_weights): (Vec<_>, _) = match named_users {
            Some(named_users) => named_users.into_iter().map(create_user).unzip(),
            None => {
                let identity = executor.endpoint.identity.clone();
                (vec![User { name: identity.user.clone(), identity }], vec![1])
            }
        };
        Ok(Self {
            connection_count: count_connections(options, users.len(), executor.thread_count())?,
            options,
            workload,
            users,
            user_weights,
            scratch_directory: None,
            executor,
            next_sequence: 0,
            error: None,
        })
    }

    /// Deletes the write preset's directory, and lets signals end the process. Call it once the
    /// results are saved, and before writing to stdout, which may block.
    pub fn finish(self) -> Result<()> {
        self.scratch_directory.map_or(Ok(()), ScratchDirectory::delete)?;
        self.error.map_or(Ok(()), Err)
    }

    /// Fails only if the run cannot start. Failures of the server are recorded in the result.
    pub fn run(&mut self, rate: &Rate) -> Result<Run> {
        ensure!(
            *rate != Rate::Max || self.user_weights.iter().all(|it| *it == self.user_weights[0]),
            usage_error("the weights of --users need a rate: with --qps max the server sets each")
        );
        if let Some(preset) = &self.workload.write_preset
            && self.scratch_directory.is_none()
        {
            let timeout = self.options.server.timeout.max(MIN_DIRECTORY_TIMEOUT);
            let client = self.executor.endpoint.create_client(timeout)?;
            self.scratch_directory = Some(ScratchDirectory::create(&client, preset)?);
        }
        let plan = self.build_plan(rate);
        let sources = self.create_sources(rate, plan.window);
        let RunOutcome { run, sources, error } = self.executor.run(&plan, sources)?;
        let next_sequence = sources.iter().map(|source| source.caller.next_sequence()).max();
        self.next_sequence = next_sequence.unwrap_or(0);
        self.error = self.error.take().or(error);
        Ok(run)
    }

    fn build_plan(&self, rate: &Rate) -> RunPlan {
        let options = self.options;
        let is_closed = *rate == Rate::Max;
        let warmup = duration_to_ns(options.warmup);
        let arrivals = options.arrivals.to_possible_value().expect("none is hidden");
        let has_one_queue = self.users.len() == 1 && self.executor.endpoint.servers.len() == 1;
        RunPlan {
            window: Window { start: warmup, end: warmup + duration_to_ns(options.duration) },
            requested_qps: rate.mean(),
            connections: ConnectionPlan::Fixed(self.connection_count),
            depth: options.depth.unwrap_or(if is_closed { 1 } else { OPEN_LOOP_DEPTH }) as usize,
            max_waiting_count: if has_one_queue { 1 } else { MAX_WAITING_CALLS },
            reports_users: options.users.is_some(),
            settings: RunSettings {
                calls: self.workload.methods.iter().map(|it| it.description.clone()).collect(),
                variables: self.workload.variable_descriptions.clone(),
                users: options.users.clone(),
                mode: if is_closed { "closed" } else { "open" }.into(),
                qps: rate.to_string(),
                arrivals: arrivals.get_name().into(),
                seed: options.seed,
                duration_s: options.duration.as_secs_f64(),
                warmup_s: options.warmup.as_secs_f64(),
                ..RunSettings::default()
            },
        }
    }

    fn create_sources(&self, rate: &Rate, window: Window) -> Vec<WorkloadSource<'_>> {
        let threads = self.executor.thread_count();
        // The schedule has the starts of sequences, and the rate counts all their steps.
        let rate = rate.divide(self.workload.count_steps());
        let mut seeds = Rng::with_seed(self.options.seed);
        let create_source = |thread| {
            // Calls and arrivals use separate random streams, so that changing the mix does not
            // change the arrival times.
            let call_rng = seeds.fork();
            let arrival_rng = Some(seeds.fork());
            let arrival_rng = arrival_rng.filter(|_| self.options.arrivals == Arrivals::Poisson);
            WorkloadSource {
                caller: Caller::new(&self.workload, call_rng, self.next_sequence, thread, threads),
                schedule: match &rate {
                    Rate::Max => None,
                    Rate::Stages(stages) => {
                        Some(Schedule::new(stages, window, thread, threads, arrival_rng))
                    }
                },
                users: &self.users,
                user_rotation: UserRotation::new(&self.user_weights),
                warmup_end: window.start,
            }
        };
        (0..threads).map(create_source).collect()
    }
}

/// Each thread needs a connection for each user. By default all users have equally many.
fn count_connections(options: &LoadOptions, users: usize, threads: usize) -> Result<usize> {
    let min_count = users * threads;
    let default_count = match users {
        1 => DEFAULT_CONNECTION_COUNT.max(threads),
        _ => DEFAULT_CONNECTION_COUNT.next_multiple_of(min_count),
    };
    let count = options.connections.map_or(default_count, |count| count as usize);
    let factor = if users > 1 { " times that of --users" } else { "" };
    ensure!(
        count >= min_count,
        usage_error(format!(
            "--connections must be at least the number of --cores{factor}, {min_count}"
        ))
    );
    Ok(count)
}
