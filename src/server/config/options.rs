//! The settings that a configuration can change, and the keys that change them.

use std::net::ToSocketAddrs;
use std::time::Duration;

use crate::server::limits::Limits;
use crate::server::policy::scheduler::{BackOff, FairQueue};
use ringcall_io::IoMode;
use ringcall_io::sys::cpu::Cores;
use ringcall_proto::config::Configuration;
use ringcall_proto::config::{Error, MILLISECONDS};

const MAX_HANDLERS: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct ServerOptions {
    pub(crate) cores: Option<Cores>,
    pub(crate) handlers: usize,
    pub(crate) pins_handlers: bool,
    pub(crate) drain_timeout: Duration,
    pub(crate) io_mode: IoMode,
    pub(crate) spin: Duration,
    pub(crate) limits: Limits,
    pub(crate) fair_queue: Option<FairQueue>,
    pub(crate) back_off: BackOff,
    pub(crate) slow_call_threshold: Option<Duration>,
    pub(crate) admin: Option<String>,
    pub(crate) jmx_service: String,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            cores: None,
            handlers: 8,
            pins_handlers: false,
            drain_timeout: Duration::from_secs(30),
            io_mode: IoMode::Auto,
            spin: Duration::from_micros(50),
            limits: Limits::default(),
            fair_queue: None,
            back_off: BackOff::Never,
            slow_call_threshold: None,
            admin: None,
            jmx_service: "ringcall".to_owned(),
        }
    }
}

impl ServerOptions {
    /// These options, overridden by the keys of `conf`. It validates the values from either source.
    pub(crate) fn with_configuration(
        &self,
        conf: &Configuration,
        port: u16,
    ) -> Result<Self, Error> {
        let slow_call_threshold = self.slow_call_threshold;
        let logs_slow_calls =
            conf.get_or("ipc.server.log.slow.rpc", slow_call_threshold.is_some())?;
        let threshold_key = "ipc.server.log.slow.rpc.threshold.ms";
        let threshold =
            conf.duration_or(threshold_key, MILLISECONDS, slow_call_threshold.unwrap_or_default())?;
        let admin_key = "ringcall.server.admin.address";
        let admin: Option<String> = conf.get(admin_key)?.or(self.admin.clone());
        if let Some(address) = &admin
            && let Err(reason) = address.to_socket_addrs()
        {
            return Err(
                conf.invalid(admin_key, format!("{address:?} is not a host:port: {reason}"))
            );
        }
        Ok(Self {
            cores: conf.parse("ringcall.server.cores", str::parse)?.or(self.cores.clone()),
            handlers: conf.get_within(
                "ringcall.server.handlers",
                self.handlers,
                1..=MAX_HANDLERS,
            )?,
            pins_handlers: conf.get_or("ringcall.server.pin.handlers", self.pins_handlers)?,
            drain_timeout: conf.duration_or(
                "ringcall.server.drain.timeout",
                MILLISECONDS,
                self.drain_timeout,
            )?,
            io_mode: conf.get_or("ringcall.server.io", self.io_mode)?,
            spin: conf.duration_or("ringcall.server.spin", Duration::from_micros(1), self.spin)?,
            limits: self.limits.with_configuration(conf)?,
            fair_queue: FairQueue::with_configuration(self.fair_queue.as_ref(), conf, port)?,
            back_off: self.back_off.with_configuration(conf, port)?,
            slow_call_threshold: logs_slow_calls.then_some(threshold),
            admin,
            jmx_service: conf.get_or("ringcall.server.jmx.service", self.jmx_service.clone())?,
        })
    }
}

/// Logs the keys of Hadoop's server that this server has not read.
pub(crate) fn log_ignored_keys(conf: &Configuration) {
    for key in conf.unread("ipc.") {
        let (key, origin) = (key.escape_debug(), conf.origin(key));
        tracing::warn!("this server ignores {key} ({origin})");
    }
}
