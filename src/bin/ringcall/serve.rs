//! `ringcall serve`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use ringcall::security::{SecretManager, Token};
use ringcall::{Configuration, Cores, Server, config};
use ringcall_io::sys::cpu::{self, Scheduling};
use tokio::runtime::Runtime;

use crate::daemon::{self, AUTHENTICATION, parse_address};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: IPv4, IPv6 or a host name, and a port (0 picks one)
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9009", value_parser = parse_address)]
    listen: String,
    /// Handler threads on each core [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    handlers: Option<u16>,
    /// Require a delegation token (or Kerberos, if configured), and write one to this file, for the user "ringcall" and one day
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    daemon: daemon::Args,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let conf = args.load_configuration()?;
    let cores_key = "ringcall.server.cores";
    let cores = conf.parse(cores_key, str::parse::<Cores>)?;
    let loop_cores =
        cpu::select_loop_cores(cores.as_ref()).map_err(|error| conf.invalid(cores_key, error))?;
    let runtime = create_runtime(&loop_cores).context("cannot start the tokio runtime")?;
    let mut builder = Server::builder()
        .protocol(crate::bench::create_protocol())
        .protocol(crate::calculator::create_protocol())
        .pin_handlers(true)
        .runtime(runtime.handle().clone());
    let tokens = Arc::new(SecretManager::new("RINGCALL_DELEGATION_TOKEN"));
    if args.token_file.is_some() {
        builder = builder.token_verifier(tokens.clone());
    }
    let Some(daemon) = args.daemon.start_server(builder, &conf, &args.listen)? else {
        return Ok(());
    };
    if let Some(path) = &args.token_file {
        let address = daemon.server.local_addr();
        let service = format!("{}:{}", address.ip(), address.port());
        Token::write_file(path, &[Token { service, ..tokens.issue("ringcall", "", None)? }])?;
    }
    daemon.run_until_stopped(move || args.load_configuration())
}

/// Creates the runtime of the spawned methods, with a worker for each event loop, on the same cores.
/// It has no timer or I/O driver, because no built-in method uses one.
fn create_runtime(loop_cores: &[Option<usize>]) -> io::Result<Runtime> {
    let cores = Vec::from_iter(loop_cores.iter().flatten().copied());
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(loop_cores.len())
        .thread_name("rc-spawned")
        .on_thread_start(move || {
            if !cores.is_empty()
                && let Err(error) = cpu::set_thread_cores(&cores)
            {
                tracing::warn!("cannot restrict a tokio worker to the cores {cores:?}: {error}");
            }
            cpu::set_scheduling(Scheduling::Batch);
        })
        .build()
}

impl Args {
    fn load_configuration(&self) -> Result<Configuration, config::Error> {
        let mut conf = self.daemon.load_configuration()?;
        if let Some(handlers) = self.handlers {
            conf.set("ringcall.server.handlers", handlers)?;
        }
        // --token-file must not result in a server that requires no authentication.
        let key = AUTHENTICATION;
        if self.token_file.is_some() {
            match conf.get::<String>(key)? {
                None => _ = conf.set(key, "token")?,
                Some(method) if method.eq_ignore_ascii_case("simple") => {
                    return Err(conf.invalid(key, "it must be token or kerberos for --token-file"));
                }
                Some(_) => {}
            }
        }
        Ok(conf)
    }
}
