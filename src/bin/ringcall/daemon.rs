//! What `serve` and `gateway` share: their options, their start, and their signals.

use std::io::{self, Write};
use std::thread;

use anyhow::Context;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use ringcall::config;
use ringcall::{Configuration, Cores, IoMode, Reloader, Server, ServerBuilder, Stopper, logging};
use ringcall_io::sys::resources::{raise_descriptor_limit, release_free_memory};
use ringcall_proto::address::{AddressError, split_host_port};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub const AUTHENTICATION: &str = "hadoop.security.authentication";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The cores to run on, as for taskset: 0,2-3 [default: all that are allowed]
    #[arg(long, value_name = "LIST")]
    cores: Option<Cores>,
    /// The kernel interface; auto falls back to epoll, and logs why [default: auto]
    #[arg(long, value_name = "auto|uring|epoll")]
    io: Option<IoMode>,
    /// Where to serve /metrics, /jmx and /healthz over HTTP [default: disabled]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<String>,
    /// The server's keytab, with hadoop.security.authentication=kerberos
    #[arg(long, value_name = "FILE")]
    keytab: Option<String>,
    /// The server's Kerberos principal, such as service/_HOST@REALM
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    #[command(flatten)]
    conf: config::Args,
    /// Print the settings in effect and where each came from, and exit
    #[arg(long)]
    pub check: bool,
}

/// A server that accepts calls, and has not yet said so.
pub struct Daemon {
    pub server: Server,
    signals: Signals,
}

pub fn parse_address(text: &str) -> Result<String, AddressError> {
    split_host_port(text).map(|_| text.into())
}

impl Args {
    /// Reads the configuration files, and sets the key of each command-line option.
    pub fn load_configuration(&self) -> Result<Configuration, config::Error> {
        let mut conf = self.conf.load()?;
        for (key, value) in [
            ("ringcall.server.cores", self.cores.as_ref().map(Cores::to_string)),
            ("ringcall.server.io", self.io.map(|io| io.to_string())),
            ("ringcall.server.admin.address", self.admin.clone()),
            ("ringcall.server.keytab.file", self.keytab.clone()),
            ("ringcall.server.kerberos.principal", self.principal.clone()),
        ] {
            if let Some(value) = value {
                conf.set(key, value)?;
            }
        }
        // --keytab and --principal must not result in a server that requires no authentication.
        let key = AUTHENTICATION;
        let is_kerberos =
            conf.get::<String>(key)?.is_some_and(|method| method.eq_ignore_ascii_case("kerberos"));
        if (self.keytab.is_some() || self.principal.is_some()) && !is_kerberos {
            return Err(conf.invalid(key, "it must be kerberos for --keytab and --principal"));
        }
        Ok(conf)
    }

    /// Returns `None` after printing the settings for `--check`.
    pub fn start_server(
        &self,
        builder: ServerBuilder,
        conf: &Configuration,
        address: &str,
    ) -> anyhow::Result<Option<Daemon>> {
        let builder = builder
            .metrics(render_log_metrics)
            .on_burst_end(release_free_memory)
            .configuration(conf);
        let describe_start_error = |error: io::Error| match error.downcast::<config::Error>() {
            Ok(error) => anyhow::Error::new(error),
            Err(error) => anyhow::Error::new(error).context(format!("cannot serve on {address}")),
        };
        if self.check {
            builder.check(address).map_err(describe_start_error)?;
            let lines: String =
                conf.settings().iter().map(|setting| format!("{setting}\n")).collect();
            io::stdout().write_all(lines.as_bytes())?;
            return Ok(None);
        }
        raise_descriptor_limit().context("cannot raise the limit on descriptors")?;
        let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        Ok(Some(Daemon { server: builder.start(address).map_err(describe_start_error)?, signals }))
    }
}

impl Daemon {
    /// Reports that the server is ready. SIGHUP applies the result of `load_configuration`.
    pub fn run_until_stopped(
        self,
        load_configuration: impl Fn() -> Result<Configuration, config::Error> + Send + 'static,
    ) -> anyhow::Result<()> {
        let Self { server, signals } = self;
        logging::write_stdout(format_args!("listening on {}", server.local_addr()));
        notify_systemd(NotifyState::Ready);
        let stopper = server.stopper();
        let reloader = server.reloader();
        thread::spawn(move || handle_signals(signals, load_configuration, &stopper, &reloader));
        Ok(server.wait()?)
    }
}

/// Returns one counter in Prometheus's text format.
pub fn render_counter(name: &str, help: &str, count: u64) -> String {
    let mut registry = Registry::default();
    registry.register(name, help, ConstCounter::new(count));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}

fn render_log_metrics() -> String {
    let help = "Log lines dropped because stdout or stderr was blocked or failing";
    render_counter("ringcall_log_lines_dropped", help, logging::get_dropped_line_count())
}

fn handle_signals(
    mut signals: Signals,
    load_configuration: impl Fn() -> Result<Configuration, config::Error>,
    stopper: &Stopper,
    reloader: &Reloader,
) {
    let mut is_draining = false;
    for signal in signals.forever() {
        match signal {
            SIGHUP => match load_configuration().and_then(|conf| reloader.reload(&conf)) {
                Ok(()) => tracing::info!("reloaded the configuration"),
                Err(error) => tracing::error!("keeping the old configuration: {error}"),
            },
            _ if is_draining => stopper.stop(),
            _ => {
                is_draining = true;
                let timeout = stopper.drain_timeout();
                notify_systemd(NotifyState::Stopping);
                tracing::info!("draining for up to {timeout:?}; a second signal stops at once");
                stopper.drain(timeout);
            }
        }
    }
}

/// Does nothing unless systemd has set `$NOTIFY_SOCKET`.
fn notify_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
