//! The gateway's keys.

use std::collections::HashMap;
use std::time::Duration;

use ringcall_proto::address::split_host_port;
use ringcall_proto::client_connection::ConnectionConfig;
use ringcall_proto::config::{Configuration, Error, MILLISECONDS, USER_RATE_AFFIXES};
use ringcall_proto::nameservice::Nameservice;
use ringcall_proto::security::client::ClientSecurity;
use ringcall_proto::time::duration_to_ns;

const OBSERVER_READS: &str = "ringcall.gateway.observer.reads";
/// A ping is what finds a connection that a restarted host no longer knows.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_UNSENT_BYTES: usize = 4 << 20;

/// The settings that only a restart changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GatewayOptions {
    /// As the operator has named it.
    pub(crate) upstream_name: String,
    /// The `HOST:PORT` of each upstream.
    pub(crate) addresses: Vec<String>,
    /// Whether they are the NameNodes of an HA nameservice.
    pub(crate) is_ha: bool,
    pub(crate) min_in_flight: usize,
    pub(crate) queue_delay_ns: u64,
    pub(crate) hold_timeout_ns: u64,
    /// How long after an attempt the upstream's retry cache surely has its entry. 0 without a cache.
    pub(crate) retry_cache_window_ns: u64,
    pub(crate) reads_from_observers: bool,
    /// The real user of every call under SIMPLE authentication.
    pub(crate) proxy_user: Option<String>,
}

/// The time between two calls of each user, in nanoseconds. 0 means no limit.
#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimits {
    default_interval_ns: u64,
    user_intervals_ns: HashMap<String, u64>,
}

impl GatewayOptions {
    pub(crate) fn load(conf: &Configuration, upstream_name: &str) -> Result<Self, Error> {
        let Nameservice { addresses, token_service, .. } =
            Nameservice::resolve(conf, upstream_name)?;
        if addresses.is_empty() || split_host_port(&addresses[0]).is_err() {
            return Err(conf.invalid(
                &format!("dfs.ha.namenodes.{upstream_name}"),
                format!(
                    "the upstream {upstream_name:?} is neither a HOST:PORT nor a nameservice of \
                     the configuration"
                ),
            ));
        }
        let is_ha = token_service.is_some();
        let reads_from_observers = conf.get_or(OBSERVER_READS, false)?;
        if reads_from_observers && !is_ha {
            let problem = format!("the upstream {upstream_name:?} is not an HA nameservice");
            return Err(conf.invalid(OBSERVER_READS, problem));
        }
        let get_time_ns = |key, default| match conf.duration_or(key, MILLISECONDS, default)? {
            Duration::ZERO => Err(conf.invalid(key, "expected a time above 0")),
            time => Ok(duration_to_ns(time).min(u64::MAX / 4)),
        };
        let cache_expiry_ns =
            get_time_ns("dfs.namenode.retrycache.expirytime.millis", Duration::from_mins(10))?;
        let has_retry_cache = conf.get_or("dfs.namenode.enable.retrycache", true)?;
        Ok(Self {
            upstream_name: upstream_name.into(),
            addresses,
            is_ha,
            min_in_flight: 2 * conf.get_within("dfs.namenode.handler.count", 10, 1..=1 << 20)?,
            queue_delay_ns: get_time_ns("ringcall.gateway.queue.delay", Duration::from_millis(5))?,
            hold_timeout_ns: get_time_ns("ringcall.gateway.hold.timeout", Duration::from_mins(1))?,
            // The other half is for the time that the resent call waits in the upstream.
            retry_cache_window_ns: if has_retry_cache { cache_expiry_ns / 2 } else { 0 },
            reads_from_observers,
            proxy_user: conf.get("ringcall.gateway.proxy.user")?,
        })
    }
}

/// Reads the settings of the connections to the upstreams. It blocks while the keytab is read.
pub(crate) fn load_connection_config(
    conf: &Configuration,
    max_response_bytes: usize,
) -> Result<ConnectionConfig, Error> {
    Ok(ConnectionConfig {
        security: ClientSecurity::load_for_gateway(conf)?.into(),
        ping_interval: PING_INTERVAL,
        max_response_bytes,
        max_unsent_bytes: MAX_UNSENT_BYTES,
        retires_when_unresponsive: false,
        ..ConnectionConfig::default()
    })
}

impl RateLimits {
    pub(crate) fn load(conf: &Configuration) -> Result<Self, Error> {
        let (prefix, suffix) = USER_RATE_AFFIXES;
        let mut user_intervals_ns = HashMap::new();
        for key in conf.keys(prefix) {
            if let Some(user) = key[prefix.len()..].strip_suffix(suffix)
                && let Some(interval_ns) = conf.parse(key, parse_interval_ns)?
            {
                user_intervals_ns.insert(user.to_owned(), interval_ns);
            }
        }
        let default_interval_ns = conf.parse("ringcall.gateway.default.rate", parse_interval_ns)?;
        Ok(Self { default_interval_ns: default_interval_ns.unwrap_or(0), user_intervals_ns })
    }

    pub(crate) fn get_interval_ns(&self, user: &str) -> u64 {
        self.user_intervals_ns.get(user).copied().unwrap_or(self.default_interval_ns)
    }
}

fn parse_interval_ns(rate: &str) -> Result<u64, String> {
    match rate.parse::<f64>() {
        _ if rate.eq_ignore_ascii_case("unlimited") => Ok(0),
        Ok(rate @ 0.001..=1e9) => Ok((1e9 / rate).round() as u64),
        _ => Err(format!("{rate:?} is neither calls per second from 0.001 to 1e9, nor unlimited")),
    }
}
