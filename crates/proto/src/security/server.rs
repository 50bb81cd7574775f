//! A server's security settings, which all its connections share.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;

use super::error::access_denied;
use super::kerberos::Keytab;
use super::keys::{self, ServicePrincipal};
use super::policy::{GroupResolver, Identity, Policy, UnauthorizedCaller};
use super::protection::{Levels, Protection};
use super::relay::TokenRelay;
use super::secret::generate_random_bytes;
use super::token::TokenVerifier;
use crate::config::{Configuration, Error};
use crate::exception::RemoteException;
use crate::system::{gssapi, name_service};
use crate::target::AuthMethod;
use crate::wire::ConnectionContext;
use crate::wire::sasl::{SaslAuth, format_methods};

/// The security inputs that come from the program rather than from its configuration.
#[derive(Clone, Default)]
pub struct SecurityOptions {
    /// Enables TOKEN authentication.
    pub verifier: Option<Arc<dyn TokenVerifier>>,
    /// Enables TOKEN authentication in a gateway, unless its method is SIMPLE.
    pub token_relay: Option<Arc<dyn TokenRelay>>,
    /// Replaces the operating system's groups.
    pub resolver: Option<Arc<dyn GroupResolver>>,
    /// The names of the protocols that the server serves.
    pub protocols: Vec<String>,
    /// Whether the server serves `HAServiceProtocol`, and so has administrators.
    pub has_ha: bool,
}

/// The authentication methods and the authorization policy of a server.
pub struct ServerSecurity {
    pub(super) options: SecurityOptions,
    /// In the order in which clients should prefer them.
    pub(super) offers: Vec<SaslAuth>,
    pub(super) keytab: Option<Keytab>,
    pub(super) levels: Levels,
    pub(super) accepts_unwrapped: bool,
    is_secure: bool,
    pub(super) policy: RwLock<Arc<Policy>>,
}

impl ServerSecurity {
    /// Blocks while the keytab is read and host names are resolved.
    pub fn load(conf: &Configuration, mut options: SecurityOptions) -> Result<Self, Error> {
        keys::check_server_support(conf)?;
        let method = keys::read_auth_method(conf)?;
        options.token_relay.take_if(|_| method == AuthMethod::Simple);
        let accepts_tokens = options.verifier.is_some() || options.token_relay.is_some();
        let mut offers = Vec::from_iter(accepts_tokens.then(SaslAuth::token));
        let mut keytab = None;
        match method {
            AuthMethod::Simple => offers.push(SaslAuth::simple()),
            AuthMethod::Token if offers.is_empty() => {
                return Err(conf.invalid(
                    keys::AUTHENTICATION,
                    "token needs a token verifier, and this server has none",
                ));
            }
            AuthMethod::Token => {}
            AuthMethod::Kerberos => {
                let principal = load_server_principal(conf)?;
                let (key, path) = keys::read_server_keytab(conf)?;
                let keytab = keytab.insert(Keytab { principal: principal.to_string(), path });
                keytab.validate_keys().map_err(|error| conf.invalid(key, error))?;
                gssapi::check_replay_cache(generate_random_bytes())
                    .map_err(|error| conf.invalid(keys::AUTHENTICATION, error))?;
                offers.push(SaslAuth::kerberos(&principal.service, &principal.host));
            }
        }
        let is_secure = method != AuthMethod::Simple;
        let levels = load_levels(conf, method)?;
        Ok(Self {
            policy: RwLock::new(load_policy(conf, is_secure, &options, keytab.as_ref())?),
            options,
            offers,
            keytab,
            levels,
            accepts_unwrapped: conf.get_or(keys::ACCEPT_UNWRAPPED, false)?,
            is_secure,
        })
    }

    /// Replaces the policy for new connections, unless `conf` is invalid. Blocks.
    pub fn reload(&self, conf: &Configuration) -> Result<(), Error> {
        // These keys apply only at the next start, which an invalid value would prevent.
        keys::check_server_support(conf)?;
        load_levels(conf, keys::read_auth_method(conf)?)?;
        conf.get::<bool>(keys::ACCEPT_UNWRAPPED)?;
        if keys::read_auth_method(conf)? == AuthMethod::Kerberos {
            ServicePrincipal::load(conf)?;
        }
        let policy = load_policy(conf, self.is_secure, &self.options, self.keytab.as_ref())?;
        *self.policy.write() = policy;
        Ok(())
    }

    /// Fails unless a client may skip SASL.
    pub(crate) fn check_simple(&self) -> Result<(), RemoteException> {
        if self.is_secure { Err(self.reject_method("SIMPLE")) } else { Ok(()) }
    }

    /// Combines the authenticated `identity` with the names in `context`, under the current policy.
    pub(crate) fn identify(
        &self,
        identity: Identity,
        context: ConnectionContext,
        peer: SocketAddr,
    ) -> Result<UnauthorizedCaller, RemoteException> {
        let policy = self.policy.read().clone();
        policy.identify_caller(identity, context, peer)
    }

    /// The message is Hadoop's, because operators and some clients match on it.
    pub(super) fn reject_method(&self, method: &str) -> RemoteException {
        let available = format_methods(&self.offers);
        access_denied(format!("{method} authentication is not enabled.  Available:{available}"))
    }
}

fn load_levels(conf: &Configuration, method: AuthMethod) -> Result<Levels, Error> {
    let levels = keys::read_levels(conf)?;
    if method == AuthMethod::Simple && !levels.contains(Protection::Authentication) {
        let problem = format!(
            "{levels} does not apply to SIMPLE clients, which would be served unauthenticated and in plaintext; \
             set {} to token or kerberos, or add authentication to this list",
            keys::AUTHENTICATION
        );
        return Err(conf.invalid(keys::PROTECTION, problem));
    }
    Ok(levels)
}

fn load_policy(
    conf: &Configuration,
    is_secure: bool,
    options: &SecurityOptions,
    keytab: Option<&Keytab>,
) -> Result<Arc<Policy>, Error> {
    let mut policy = Policy::load(conf, is_secure, options.resolver.clone())?;
    if options.has_ha {
        let principal = keytab.map(|keytab| &*keytab.principal);
        policy.load_administrators(conf, principal, options.resolver.is_some())?;
    }
    policy.warn_if_unrestricted(&options.protocols);
    Ok(policy.into())
}

pub(super) fn load_server_principal(conf: &Configuration) -> Result<ServicePrincipal, Error> {
    let key = keys::select_key(conf, keys::SERVER_PRINCIPAL);
    ServicePrincipal::load(conf)?
        .ok_or_else(|| conf.invalid(key, "Kerberos needs the server's principal"))?
        .substitute_host(name_service::find_local_host_name)
        .map_err(|error| conf.invalid(key, error))
}
