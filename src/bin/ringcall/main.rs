//! The `ringcall` command: serves the built-in protocols, or makes one call.

mod access_log;
mod bench;
mod calculator;
mod daemon;
mod output;
mod schema;

mod call;
mod describe;
mod gateway;
mod list;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use ringcall::logging;

/// Hadoop's RPC server, thread-per-core on io_uring.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serves ringcall.Bench and ringcall.Calculator until SIGTERM.
    Serve(serve::Args),
    /// Forwards calls to NameNodes, or to any Hadoop IPC server, fairly and with failover.
    Gateway(gateway::Args),
    /// Makes one call to any Hadoop IPC server, and prints the result.
    Call(Box<call::Args>),
    /// Lists the built-in protocols, or the methods of a protocol.
    List(list::Args),
    /// Prints a method's messages, and a template of its request.
    Describe(describe::Args),
    /// Prints the script that completes ringcall's arguments in a shell.
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let command = Command::parse();
    let _flush_guard = logging::init();
    let result = match command {
        Command::Serve(args) => serve::run(args),
        Command::Gateway(args) => gateway::run(args),
        Command::Call(args) => call::run(&args),
        Command::List(args) => list::run(&args),
        Command::Describe(args) => describe::run(&args),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::write_stderr(format_args!("ringcall: {error:#}"));
            // A bad configuration is wrong usage.
            if error.is::<ringcall::config::Error>() { 2.into() } else { ExitCode::FAILURE }
        }
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // Given stdout itself, clap_complete would panic when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ringcall", &mut script);
    Ok(output::write_stdout(|stdout| stdout.write_all(&script))?)
}
