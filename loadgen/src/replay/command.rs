//! `loadgen replay`: sends the calls of an audit log or an access log again.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall_proto::time::duration_to_ns;

use super::input::{CallFilter, LogInput};
use super::log::method::ReplayMethod;
use super::log::reader::LogReader;
use super::pace::{Pace, Speed};
use super::source::{ReplayLimits, ReplaySource};
use crate::error::usage_error;
use crate::files;
use crate::load::executor::{Executor, RunOutcome};
use crate::load::options::ServerOptions;
use crate::load::run_context::{ConnectionPlan, RunPlan};
use crate::load::source::User;
use crate::load::window::{NEVER, Nanos, Window};
use crate::results::run::Run;
use crate::results::settings::RunSettings;
use crate::save::SaveOptions;
use crate::summary::{build_skipped_table, describe_failure, format_summary};
use crate::units::{self, parse_positive_duration};

/// While this many calls wait for a connection or for an earlier call, the log is not read further.
const MAX_WAITING_CALLS: usize = 1 << 14;
/// A replay that takes this much longer than its pace allows, and over a second more, gets a warning.
const MAX_LAG_FRACTION: f64 = 0.1;

#[derive(Args)]
#[command(mut_arg("user", |arg| arg.help("Make every call as this user [default: the log's users]")))]
#[command(mut_arg("context", |arg| arg.help("The caller context of every call [default: the log's]")))]
#[command(mut_arg("cores", |arg| arg.value_name("CORE").help("The core of the load thread [default: one apart from a local server's]")))]
pub struct ReplayOptions {
    #[command(flatten)]
    server: ServerOptions,
    /// A NameNode's audit log or the gateway's access log, plain or gzip, or - for stdin
    #[arg(long, visible_alias = "access-log", value_name = "FILE")]
    audit_log: PathBuf,
    /// A multiple of the log's pace, or max to send calls as fast as the server responds
    #[arg(long, value_name = "FACTOR", default_value = "1")]
    speed: Speed,
    /// Also replay the calls that create, change and delete the log's paths
    #[arg(long)]
    allow_writes: bool,
    /// Also name the real user of a proxied call, which the server must allow as a proxy
    #[arg(long, conflicts_with = "user")]
    proxy_users: bool,
    /// Stop after this time [default: at the end of the log]
    #[arg(long, short, value_name = "TIME", value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// The maximum number of open connections. Each user needs one, and idle ones are closed first
    #[arg(long, short, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 20))]
    connections: u32,
    /// The maximum number of calls in flight for each user, and with --speed max for all together
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 16))]
    depth: u32,
    #[command(flatten)]
    save: SaveOptions,
}

pub fn run_replay(options: &ReplayOptions) -> Result<()> {
    let reader = LogReader::open(&options.audit_log)?;
    let methods: Vec<_> = ReplayMethod::all().map(ReplayMethod::name).collect();
    let executor = Executor::new(&options.server, CLIENT_PROTOCOL, &methods)?;
    ensure!(
        executor.thread_count() == 1,
        usage_error("a replay has one load thread, so --cores must be one core")
    );
    let saver = options.save.prepare_saver()?;
    let input = LogInput::start(reader, options.build_filter(&executor))?;
    if !input.wait_for_calls(|| executor.is_interrupted()) {
        drop(executor);
        return report_empty_log(input);
    }
    let limits = ReplayLimits {
        concurrency: (options.speed == Speed::Max).then_some(options.depth as usize),
        end: options.get_end(),
        is_ordered: options.allow_writes,
    };
    let source = ReplaySource::new(input, limits)?;
    let RunOutcome { mut run, mut sources, error } =
        executor.run(&options.build_plan(), vec![source])?;
    let ReplaySource { input, last_planned, has_omitted_calls, .. } = sources.remove(0);
    let log_error;
    (run.skipped, log_error) = input.finish();
    run.methods.retain(|method| method.outcome.counts.planned() > 0);
    match options.speed {
        Speed::Max => {}
        Speed::Factor(_) if has_omitted_calls => run.warnings.push(
            "the replay was behind its pace at the end of --duration, so some calls that were due \
             were not made or counted"
                .into(),
        ),
        Speed::Factor(_) => add_requested_rate(&mut run, last_planned),
    }
    if let Some(error) = &log_error {
        run.interrupted = true;
        run.warnings.push(format!("the replay ended early: {error:#}"));
    }
    let saved = saver.save(&mut run);
    drop(executor);
    files::print(&format_summary(&run)).and(saved)?;
    error.or(log_error).map_or(Ok(()), Err)?;
    ensure!(run.succeeded(), describe_failure(&run));
    Ok(())
}

impl ReplayOptions {
    fn get_end(&self) -> u64 {
        self.duration.map_or(NEVER, duration_to_ns)
    }

    fn build_filter(&self, executor: &Executor<'_>) -> CallFilter {
        let identity = &executor.endpoint.identity;
        CallFilter {
            pace: match self.speed {
                Speed::Factor(factor) => Some(Pace::new(factor)),
                Speed::Max => None,
            },
            end: self.get_end(),
            allows_writes: self.allow_writes,
            keeps_real_users: self.proxy_users,
            only_user: self
                .server
                .user
                .clone()
                .map(|name| User { name, identity: identity.clone() }),
        }
    }

    fn build_plan(&self) -> RunPlan {
        let calls = if self.allow_writes { "reads and writes" } else { "reads" };
        RunPlan {
            window: Window::UNBOUNDED,
            requested_qps: None,
            connections: ConnectionPlan::OnDemand(self.connections as usize),
            depth: self.depth as usize,
            max_waiting_count: MAX_WAITING_CALLS,
            reports_users: true,
            settings: RunSettings {
                calls: vec![format!("{calls} of {}", files::describe_input(&self.audit_log))],
                mode: "replay".into(),
                qps: self.speed.to_string(),
                arrivals: "log".into(),
                duration_s: self.duration.unwrap_or_default().as_secs_f64(),
                ..RunSettings::default()
            },
        }
    }
}

fn report_empty_log(input: LogInput) -> Result<()> {
    let (skipped, error) = input.finish();
    if !skipped.is_empty() {
        files::print(&build_skipped_table(&Run { skipped, ..Run::default() }).to_text())?;
    }
    error.map_or(Ok(()), Err)?;
    bail!("the log has no call to replay")
}

/// `last_planned` is when the last call was due.
fn add_requested_rate(run: &mut Run, last_planned: Nanos) {
    let planned_seconds = last_planned as f64 / 1e9;
    run.asked_qps = (last_planned > 0).then(|| run.total.counts.planned() as f64 / planned_seconds);
    if run.seconds - planned_seconds > (MAX_LAG_FRACTION * planned_seconds).max(1.0)
        && !run.interrupted
    {
        run.warnings.push(format!(
            "the replay took {}, and the pace allows {}: calls were slow, or waited for earlier \
             calls on their paths",
            units::format_time(run.seconds * 1e9),
            units::format_time(last_planned as f64)
        ));
    }
}
