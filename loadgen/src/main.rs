//! loadgen measures and compares the latency of Hadoop IPC servers. docs/loadgen.md is its manual.

mod error;
mod table;
mod units;

mod files;

mod results;
mod workload;

mod admin;
mod compare;
mod save;
mod summary;

mod load;
mod report;

mod commands;
mod replay;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use ringcall::logging;

use crate::commands::compare::{CompareOptions, run_compare};
use crate::commands::merge::{MergeOptions, run_merge};
use crate::commands::sweep::{SweepOptions, run_sweep};
use crate::error::{UsageError, usage_error};
use crate::load::options::LoadOptions;
use crate::load::runner::LoadRunner;
use crate::load::schedule::Rate;
use crate::replay::command::{ReplayOptions, run_replay};
use crate::save::SaveOptions;
use crate::summary::{describe_failure, format_summary};
use crate::workload::options::TEMPLATE_ARGUMENTS;

const EXAMPLES: &str = "Examples:
  loadgen --qps 50k --duration 10s --out a.json
  loadgen --qps max --connections 16 --depth 64
  loadgen nn:8020 --preset namenode --path /user --qps 1k..20k --duration 1m
  loadgen nn:8020 --preset namenode-write --path /bench --users 50
  loadgen nn:8020 hdfs getContentSummary 'path=/data/{{random:1..100}}'
  loadgen replay nn:8020 --audit-log hdfs-audit.log --speed 2
  loadgen sweep --slo p99=1ms
  loadgen compare a.json b.json --html report.html --fail-above p99=10%";

/// Measures and compares the latency of Hadoop IPC servers
#[derive(Parser)]
#[command(name = "loadgen", version, after_help = EXAMPLES)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Calls per second: 50k, steps such as 10k:20k:40k, a ramp such as 1k..50k, or `max` for a
    /// closed loop
    #[arg(long, value_name = "RATE", default_value = "1k")]
    qps: Rate,
    #[command(flatten)]
    load: LoadOptions,
    #[command(flatten)]
    save: SaveOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Compare runs, and report whether their differences are statistically significant
    Compare(CompareOptions),
    /// Find the highest rate that meets a latency target
    Sweep(Box<SweepOptions>),
    /// Replay a NameNode's audit log or the gateway's access log
    Replay(Box<ReplayOptions>),
    /// Merge runs that loaded one server concurrently
    Merge(MergeOptions),
    /// Print a shell completion script
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    // The I/O layer says here why it fell back to epoll.
    let _flush_guard = logging::init();
    let Err(error) = run_command(&matches) else { return ExitCode::SUCCESS };
    logging::write_stderr(format_args!(
        "loadgen: {}",
        table::escape_control(&format!("{error:#}"))
    ));
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

fn run_command(matches: &ArgMatches) -> Result<()> {
    let cli = Cli::from_arg_matches(matches)?;
    let command = Cli::command();
    match matches.subcommand() {
        None => reject_placeholders(&command, matches)?,
        Some((name @ ("sweep" | "replay"), matches)) => {
            reject_placeholders(command.find_subcommand(name).expect("it was parsed"), matches)?;
        }
        Some(_) => {}
    }
    match &cli.command {
        None => run_load(&cli),
        Some(Command::Compare(options)) => run_compare(options),
        Some(Command::Sweep(options)) => run_sweep(options),
        Some(Command::Replay(options)) => run_replay(options),
        Some(Command::Merge(options)) => run_merge(options),
        Some(Command::Completions { shell }) => print_completions(*shell),
    }
}

/// Fails if an argument that does not expand placeholders has one.
fn reject_placeholders(command: &clap::Command, matches: &ArgMatches) -> Result<()> {
    for argument in command.get_arguments() {
        let id = argument.get_id().as_str();
        let has_placeholder = matches.get_raw(id).into_iter().flatten().any(|value| {
            value.to_string_lossy().split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))
        });
        if has_placeholder && !TEMPLATE_ARGUMENTS.contains(&id) {
            let long_name = argument.get_long().map(|name| format!("--{name}"));
            let short_name = argument.get_short().map(|name| format!("-{name}"));
            let name = long_name.or(short_name).unwrap_or("ADDR".into());
            let hint =
                if id.starts_with("user") { "; for several users give --users N" } else { "" };
            bail!(usage_error(format!("{name} does not expand a placeholder{hint}")));
        }
    }
    Ok(())
}

fn run_load(cli: &Cli) -> Result<()> {
    let mut load = LoadRunner::new(&cli.load)?;
    let saver = cli.save.prepare_saver()?;
    let mut run = load.run(&cli.qps)?;
    let saved = saver.save(&mut run);
    let finished = load.finish();
    files::print(&format_summary(&run)).and(saved).and(finished)?;
    ensure!(run.succeeded(), describe_failure(&run));
    Ok(())
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "loadgen", &mut script);
    files::print(str::from_utf8(&script)?)
}
