//! The configuration keys for authentication and protection. Most apply to servers and clients.

use std::path::PathBuf;

use super::protection::{Levels, Protection};
use crate::config::{Configuration, Error};
use crate::target::AuthMethod;

pub(super) const AUTHENTICATION: &str = "hadoop.security.authentication";
pub(super) const PROTECTION: &str = "hadoop.rpc.protection";
const SASL_MECHANISM: &str = "hadoop.security.sasl.mechanism";
const SASL_RESOLVER: &str = "hadoop.security.saslproperties.resolver.class";
pub(super) const ACCEPT_UNWRAPPED: &str = "ringcall.server.sasl.accept.unwrapped";
/// ringcall's key, then the NameNode's, so that a cluster's files work unchanged.
pub(super) const SERVER_PRINCIPAL: [&str; 2] =
    ["ringcall.server.kerberos.principal", "dfs.namenode.kerberos.principal"];
const SERVER_KEYTAB: [&str; 2] = ["ringcall.server.keytab.file", "dfs.namenode.keytab.file"];

/// The keys that a reload does not apply.
pub const RESTART_KEYS: [&str; 7] = [
    AUTHENTICATION,
    PROTECTION,
    ACCEPT_UNWRAPPED,
    SERVER_PRINCIPAL[0],
    SERVER_PRINCIPAL[1],
    SERVER_KEYTAB[0],
    SERVER_KEYTAB[1],
];

/// Hadoop's default, and then those that differ from it only on a server.
const SASL_RESOLVERS: [&str; 3] = [
    "org.apache.hadoop.security.SaslPropertiesResolver",
    "org.apache.hadoop.security.WhitelistBasedResolver",
    "org.apache.hadoop.security.IngressPortBasedResolver",
];

/// `service/host@REALM`, where the host may be `_HOST` and the realm may be omitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServicePrincipal {
    pub(super) service: String,
    pub(super) host: String,
    /// Includes the `@`. Empty if the realm is omitted.
    pub(super) realm: String,
}

pub(super) fn read_auth_method(conf: &Configuration) -> Result<AuthMethod, Error> {
    match &*conf.get_or(AUTHENTICATION, "simple".to_owned())?.to_lowercase() {
        "simple" => Ok(AuthMethod::Simple),
        "kerberos" => Ok(AuthMethod::Kerberos),
        "token" => Ok(AuthMethod::Token),
        other => {
            Err(conf.invalid(AUTHENTICATION, format!("{other:?} is not simple, kerberos or token")))
        }
    }
}

pub(super) fn read_levels(conf: &Configuration) -> Result<Levels, Error> {
    let levels = conf.get_or(PROTECTION, vec![Protection::Authentication])?;
    match levels.is_empty() {
        true => Err(conf.invalid(PROTECTION, "the list of levels is empty")),
        false => Ok(levels.into_iter().collect()),
    }
}

pub(super) fn check_server_support(conf: &Configuration) -> Result<(), Error> {
    let provider = "org.apache.hadoop.security.authorize.DefaultImpersonationProvider";
    require_supported(conf, "hadoop.security.impersonation.provider.class", &[provider])?;
    require_supported(conf, SASL_RESOLVER, &SASL_RESOLVERS[..1])?;
    require_supported(conf, SASL_MECHANISM, &["DIGEST-MD5"])
}

pub(super) fn check_client_support(conf: &Configuration) -> Result<(), Error> {
    require_supported(conf, SASL_RESOLVER, &SASL_RESOLVERS)?;
    require_supported(conf, SASL_MECHANISM, &["DIGEST-MD5"])
}

/// Rejects other values, because ignoring one would provide less security than it configures.
fn require_supported(conf: &Configuration, key: &str, supported: &[&str]) -> Result<(), Error> {
    match conf.get::<String>(key)? {
        Some(value) if !supported.contains(&&*value) => Err(conf
            .invalid(key, format!("ringcall does not support {value:?}, only {}", supported[0]))),
        _ => Ok(()),
    }
}

/// Returns the first of `keys` that is set, or else ringcall's own.
pub(super) fn select_key(conf: &Configuration, keys: [&'static str; 2]) -> &'static str {
    keys.into_iter().find(|key| conf.contains(key)).unwrap_or(keys[0])
}

pub(super) fn read_server_keytab(conf: &Configuration) -> Result<(&'static str, PathBuf), Error> {
    let key = select_key(conf, SERVER_KEYTAB);
    Ok((
        key,
        conf.get(key)?.ok_or_else(|| conf.invalid(key, "Kerberos needs the server's keytab"))?,
    ))
}

impl ServicePrincipal {
    pub(super) fn load(conf: &Configuration) -> Result<Option<Self>, Error> {
        conf.parse(select_key(conf, SERVER_PRINCIPAL), |text| {
            let (name, realm) = text.split_at(text.find('@').unwrap_or(text.len()));
            match name.split('/').collect::<Vec<_>>()[..] {
                [service, host] if !service.is_empty() && !host.is_empty() => {
                    Ok(Self { service: service.into(), host: host.into(), realm: realm.into() })
                }
                _ => Err("expected service/host@REALM"),
            }
        })
    }

    /// Replaces `_HOST` with the result of `find_host`, which is called only if it is needed.
    pub(super) fn substitute_host<E>(
        &self,
        find_host: impl FnOnce() -> Result<String, E>,
    ) -> Result<Self, E> {
        let host =
            if self.host == "_HOST" { find_host()?.to_lowercase() } else { self.host.clone() };
        Ok(Self { host, ..self.clone() })
    }
}

impl std::fmt::Display for ServicePrincipal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}{}", self.service, self.host, self.realm)
    }
}
