//! The part of a server's start that only a gateway has.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::config::Configuration;
use ringcall_proto::security::relay::TokenRelay;

use super::reload::ReloadHook;
use super::start_error::StartError;
use crate::server::gateway::access_log::AccessLog;
use crate::server::gateway::options::{GatewayOptions, RateLimits, load_connection_config};
use crate::server::gateway::state::{GatewayParts, GatewayState};
use crate::server::gateway::token_relay::UpstreamTokenRelay;
use crate::server::gateway::upstreams::Upstreams;
use crate::server::limits::Limits;

/// Makes a server forward every call. Its other settings come from the configuration.
pub struct Gateway {
    /// A `HOST:PORT`, or a nameservice of the configuration.
    pub upstream: String,
    /// Receives each call that has ended.
    pub access_log: Option<Arc<dyn AccessLog>>,
}

impl Gateway {
    /// Reads the gateway's keys, and returns them with the relay for its clients' tokens.
    pub(super) fn load_parts(
        &self,
        conf: &Configuration,
        limits: &Limits,
    ) -> Result<(GatewayParts, Arc<dyn TokenRelay>), StartError> {
        let options = GatewayOptions::load(conf, &self.upstream)?;
        let upstreams = Arc::new(Upstreams::new(options.addresses.len()));
        let timeout = Duration::from_nanos(options.hold_timeout_ns);
        let relay = Arc::new(UpstreamTokenRelay { upstreams: upstreams.clone(), timeout });
        let parts = GatewayParts {
            options,
            connection_config: load_connection_config(conf, limits.response_bytes)?,
            own_identity: ClientIdentity::resolve(None, None)?,
            rate_limits: RateLimits::load(conf)?,
            upstreams,
            access_log: self.access_log.clone(),
        };
        Ok((parts, relay))
    }
}

/// Applies the rate limits, and logs a change of any other of the gateway's keys.
pub(super) fn create_reload_hook(gateway: Arc<GatewayState>) -> ReloadHook {
    Box::new(move |conf| {
        let options = GatewayOptions::load(conf, &gateway.options.upstream_name)?;
        let rate_limits = RateLimits::load(conf)?;
        let gateway = gateway.clone();
        Ok(Box::new(move || {
            if options != gateway.options {
                tracing::warn!("a change to the gateway's keys, except for rates, needs a restart");
            }
            gateway.users.set_rate_limits(rate_limits);
        }))
    })
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("upstream", &self.upstream).finish_non_exhaustive()
    }
}
