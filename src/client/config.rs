//! A client's settings, and Hadoop's keys for them. A key that is not set changes nothing.

use std::sync::Arc;
use std::time::Duration;

use ringcall_io::IoMode;
use ringcall_proto::client_connection::ConnectionConfig;
use ringcall_proto::config::{Configuration, Error, MILLISECONDS, Size};
use ringcall_proto::nameservice::Nameservice;
use ringcall_proto::security::client::ClientSecurity;
use ringcall_proto::wire::MAX_FRAME_BYTES;

use super::retry::{Failover, RetryPolicy};
use crate::interceptor::Interceptors;

/// What all the clients of one I/O thread share.
pub(super) struct ClientSettings {
    pub(super) io_mode: IoMode,
    pub(super) connection: ConnectionConfig,
    /// The default timeout of an attempt.
    pub(super) timeout: Duration,
    pub(super) max_request_bytes: usize,
    pub(super) max_queued_bytes: usize,
    pub(super) retry: RetryPolicy,
    /// The maximum duration of a lease, and the minimum interval between two. It bounds how long the
    /// I/O thread can be unaware of a closed connection, or of a response that no caller waits for.
    pub(super) lease_duration: Duration,
    /// `None` leaves the choice to the nameservice's proxy provider.
    pub(super) observer_reads: Option<bool>,
    pub(super) interceptors: Interceptors,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            io_mode: IoMode::Auto,
            connection: ConnectionConfig::default(),
            timeout: Duration::from_secs(120),
            max_request_bytes: MAX_FRAME_BYTES,
            max_queued_bytes: 256 << 20,
            retry: RetryPolicy { connect_pause: Duration::from_secs(1), ..RetryPolicy::default() },
            lease_duration: Duration::from_millis(10),
            observer_reads: None,
            interceptors: Interceptors::default(),
        }
    }
}

impl ClientSettings {
    /// Applies the `ipc.*` and `ringcall.client.*` keys.
    pub(super) fn apply_ipc_keys(&mut self, conf: &Configuration) -> Result<(), Error> {
        let get_duration = |key, default| conf.duration_or(key, MILLISECONDS, default);
        let get_timeout = |key, default| {
            get_duration(key, default).map(|time| if time.is_zero() { Duration::MAX } else { time })
        };
        let get_size = |key, default| conf.get_or(key, Size(default)).map(|Size(bytes)| bytes);

        self.timeout = get_timeout("ipc.client.rpc-timeout.ms", self.timeout)?;
        self.io_mode = conf.parse("ringcall.client.io", str::parse)?.unwrap_or(self.io_mode);
        self.max_request_bytes = get_size("ipc.maximum.data.length", self.max_request_bytes)?;

        let connection = &mut self.connection;
        connection.connect_timeout =
            get_timeout("ipc.client.connect.timeout", connection.connect_timeout)?;
        connection.idle_timeout =
            get_duration("ipc.client.connection.maxidletime", connection.idle_timeout)?;
        connection.ping_interval = match conf.get_or("ipc.client.ping", true)? {
            true => get_timeout("ipc.ping.interval", connection.ping_interval)?,
            false => Duration::MAX,
        };
        connection.max_response_bytes =
            match get_size("ipc.maximum.response.length", connection.max_response_bytes)? {
                0 => usize::MAX,
                bytes => bytes,
            };

        let retry = &mut self.retry;
        retry.connect_retries =
            conf.get_or("ipc.client.connect.max.retries", retry.connect_retries)?;
        retry.connect_pause =
            get_duration("ipc.client.connect.retry.interval", retry.connect_pause)?;
        Ok(())
    }

    /// Replaces the security settings, except for an explicit token.
    pub(super) fn load_security(&mut self, conf: &Configuration) -> Result<(), Error> {
        let mut security = ClientSecurity::load(conf)?;
        security.token.clone_from(&self.connection.security.token);
        self.connection.security = security.into();
        Ok(())
    }

    /// If `name` is a nameservice, applies its keys and returns its addresses. Otherwise `name` is
    /// the only address.
    pub(super) fn apply_nameservice(
        &mut self,
        conf: &Configuration,
        name: String,
    ) -> Result<Vec<String>, Error> {
        let Nameservice { mut addresses, token_service, reads_from_observers } =
            Nameservice::resolve(conf, &name)?;
        self.observer_reads.get_or_insert(reads_from_observers);
        let Some(token_service) = token_service else { return Ok(addresses) };
        Arc::make_mut(&mut self.connection.security).services.push(token_service);
        let is_random = conf.get_or("dfs.client.failover.random.order", true)?;
        if conf.get_or(&format!("dfs.client.failover.random.order.{name}"), is_random)? {
            fastrand::shuffle(&mut addresses);
        }
        self.retry.connect_retries = conf.get_or("dfs.client.failover.connection.retries", 0)?;
        if self.retry.failover.is_none() {
            self.retry.failover = Some(read_failover(conf)?);
        }
        Ok(addresses)
    }
}

fn read_failover(conf: &Configuration) -> Result<Failover, Error> {
    let default = Failover::default();
    let get_duration = |key, default| conf.duration_or(key, MILLISECONDS, default);
    Ok(Failover {
        max_failovers: conf.get_or("dfs.client.failover.max.attempts", default.max_failovers)?,
        max_retries: conf.get_or("dfs.client.retry.max.attempts", default.max_retries)?,
        base_pause: get_duration("dfs.client.failover.sleep.base.millis", default.base_pause)?,
        max_pause: get_duration("dfs.client.failover.sleep.max.millis", default.max_pause)?,
    })
}
