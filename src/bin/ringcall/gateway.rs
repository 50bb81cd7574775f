//! `ringcall gateway`.

use std::path::PathBuf;

use anyhow::Context;
use ringcall::Server;
use ringcall::gateway::Gateway;

use crate::access_log::AccessLogFile;
use crate::daemon::{self, parse_address, render_counter};

#[derive(clap::Args)]
pub struct Args {
    /// The server to forward calls to, or a nameservice of the configuration
    #[arg(long, value_name = "HOST:PORT|NAMESERVICE", value_parser = parse_upstream)]
    upstream: String,
    /// Where to listen: IPv4, IPv6 or a host name, and a port (0 picks one)
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9010", value_parser = parse_address)]
    listen: String,
    /// Append a line of JSON for each call to this file; SIGHUP reopens it [default: disabled]
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    #[command(flatten)]
    daemon: daemon::Args,
}

/// Also accepts the form of `fs.defaultFS`.
fn parse_upstream(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix("hdfs://").unwrap_or(text).trim_end_matches('/') {
        "" => Err("expected HOST:PORT or a nameservice"),
        name => Ok(name.into()),
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let conf = args.daemon.load_configuration()?;
    let open_log = |path: &PathBuf| {
        AccessLogFile::open(path).with_context(|| format!("cannot open the access log {path:?}"))
    };
    let log = args.access_log.as_ref().filter(|_| !args.daemon.check).map(open_log).transpose()?;
    let access_log = log.clone().map(|log| log as _);
    let mut builder = Server::builder().gateway(Gateway { upstream: args.upstream, access_log });
    if let Some(log) = log.clone() {
        builder = builder.metrics(move || {
            let help = "Lines of the access log dropped because its file was blocked or failing";
            render_counter(
                "ringcall_gateway_access_log_lines_dropped",
                help,
                log.get_dropped_count(),
            )
        });
    }
    let Some(daemon) = args.daemon.start_server(builder, &conf, &args.listen)? else {
        return Ok(());
    };
    let rotated_log = log.clone();
    let result = daemon.run_until_stopped(move || {
        if let Some(log) = &rotated_log {
            log.reopen();
        }
        args.daemon.load_configuration()
    });
    if let Some(log) = log {
        log.flush();
    }
    result
}
