//! The policy, and its application to a connection's caller.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use super::administrators::Administrators;
use super::groups::{GroupCache, GroupResolver, MAX_CACHED_NAME_BYTES, Membership, SystemGroups};
use super::lists::{HostList, Subject, UserList};
use super::names::NameRules;
use super::services::ServiceAcls;
use crate::blocking_task::{BlockingTask, SerializationKey};
use crate::config::{Configuration, Error};
use crate::exception::RemoteException;
use crate::security::error::{access_denied, authorization_exception};
use crate::security::relay::RelayedToken;
use crate::system::name_service;
use crate::target::AuthMethod;
use crate::wire::ConnectionContext;

const PROXY_PREFIX: &str = "hadoop.proxyuser.";

/// Clients call these for metadata of the connection's protocol, and no ACL names them.
pub(super) const META_PROTOCOLS: [&str; 2] =
    ["org.apache.hadoop.ipc.ProtocolMetaInfoPB", "org.apache.hadoop.ipc.VersionedProtocol"];

/// A server's name rules, proxy user rules and ACLs. It is immutable: a reload replaces it.
pub struct Policy {
    names: NameRules,
    groups: GroupCache,
    /// Keyed by the short name of the proxy user.
    proxies: HashMap<String, ProxyRule>,
    /// Set if `hadoop.security.authorization` is true.
    services: Option<ServiceAcls>,
    administrators: Administrators,
}

struct ProxyRule {
    targets: UserList,
    hosts: HostList,
}

/// The identity that a handshake has authenticated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Unproven,
    Principal(String),
    Token {
        owner: String,
        real_user: Option<String>,
    },
    /// A gateway's upstream has verified the token.
    RelayedToken(Arc<RelayedToken>),
}

/// The caller of all calls on one connection.
#[derive(Debug)]
pub struct Caller {
    /// The short name of the effective user.
    pub user: String,
    /// The short name of the proxy user, if any.
    pub real_user: Option<String>,
    /// How the connection authenticated.
    pub auth_method: AuthMethod,
    /// The remote address.
    pub peer: SocketAddr,
    /// The protocol that the connection context named.
    pub protocol: Option<Box<str>>,
    /// `None` if the short names are all that is known, and there is no ACL.
    pub authorization: Option<Box<AuthorizationState>>,
    /// On a server, the rules that were in effect when the connection opened.
    pub policy: Option<Arc<Policy>>,
}

/// A caller to which the proxy user rules and the ACLs have not been applied yet.
pub(crate) struct UnauthorizedCaller {
    caller: Caller,
    policy: Arc<Policy>,
}

pub(crate) type AuthorizationResult = Result<Caller, RemoteException>;

/// The inputs and cached results of a connection's ACL checks.
#[derive(Default)]
pub struct AuthorizationState {
    /// The Kerberos principal that authenticated, if any.
    pub principal: Option<String>,
    /// The effective user's name before `auth_to_local`, if that has changed it.
    full_user: Option<String>,
    relayed_token: Option<Arc<RelayedToken>>,
    /// The name that the peer's address resolves to, if a rule needs it.
    host_name: Option<String>,
    /// The connection's policy and its user's groups, if the policy has ACLs.
    acls: Option<(Arc<Policy>, Membership)>,
    /// The first few protocols that the ACLs have allowed.
    allowed_protocols: [OnceLock<Box<str>>; 4],
}

impl Policy {
    /// Blocks while host names are resolved.
    pub(in crate::security) fn load(
        conf: &Configuration,
        is_secure: bool,
        resolver: Option<Arc<dyn GroupResolver>>,
    ) -> Result<Self, Error> {
        let mut proxies = HashMap::new();
        // A rule without a `.hosts` key allows no connection, so it is omitted.
        for key in conf.keys(PROXY_PREFIX) {
            let Some(user) = key[PROXY_PREFIX.len()..].strip_suffix(".hosts") else { continue };
            let read_list = |name| {
                conf.text(&format!("{PROXY_PREFIX}{user}.{name}")).map(Option::unwrap_or_default)
            };
            let targets = UserList::new(&read_list("users")?, &read_list("groups")?);
            let hosts = HostList::load(conf, key)?.unwrap_or_default();
            proxies.insert(user.to_owned(), ProxyRule { targets, hosts });
        }
        let names = NameRules::load(conf, is_secure)?;
        let services = ServiceAcls::load(conf, is_secure)?;
        let needs_groups = proxies.values().any(|proxy| proxy.targets.needs_groups())
            || services.as_ref().is_some_and(|services| services.needs_groups);
        if needs_groups && resolver.is_none() {
            SystemGroups::check_mapping(conf)?;
        }
        let groups = GroupCache::load(conf, resolver.unwrap_or_else(|| Arc::new(SystemGroups)))?;
        Ok(Self { names, groups, proxies, services, administrators: Administrators::default() })
    }

    /// Loads the users that may change the HA state. `principal` is the server's own. Blocks.
    pub(in crate::security) fn load_administrators(
        &mut self,
        conf: &Configuration,
        principal: Option<&str>,
        has_resolver: bool,
    ) -> Result<(), Error> {
        self.administrators = Administrators::load(conf, principal, &self.names, has_resolver)?;
        Ok(())
    }

    /// Applies `hadoop.security.auth_to_local` to `principal`.
    pub fn shorten_principal(&self, principal: &str) -> Result<String, RemoteException> {
        self.names.shorten_name(principal).map_err(access_denied)
    }

    /// Fails unless `caller` may change the HA state. Blocks while groups are looked up.
    pub fn check_administrator(&self, caller: &Caller, now_ns: u64) -> Result<(), RemoteException> {
        let real_user = caller.real_user.as_deref();
        self.administrators.check_user(&caller.user, real_user, &self.groups, now_ns)
    }

    /// Logs each of `protocols` that anyone may call although authorization is enabled.
    pub(in crate::security) fn warn_if_unrestricted(&self, protocols: &[String]) {
        if let Some(services) = &self.services {
            for protocol in protocols {
                services.warn_if_unrestricted(protocol);
            }
        }
    }

    /// Fails if a client at `host` could pass a host list only by relaying the wrapped frames of
    /// `token` through this gateway.
    pub(in crate::security) fn check_relayed_host(
        &self,
        token: &RelayedToken,
        host: IpAddr,
    ) -> Result<(), RemoteException> {
        let Some(services) = self.services.as_ref().filter(|_| token.is_wrapped()) else {
            return Ok(());
        };
        services.check_relayed_host(host, token.gateway_address).map_err(|key| {
            let user = &token.owner;
            authorization_exception(format!(
                "User {user} at {host} may not use a token through the gateway: see {key}"
            ))
        })
    }

    /// Combines the authenticated `identity` with the names that `context` claims.
    pub(in crate::security) fn identify_caller(
        self: Arc<Self>,
        identity: Identity,
        context: ConnectionContext,
        peer: SocketAddr,
    ) -> Result<UnauthorizedCaller, RemoteException> {
        let claimed = context.user.unwrap_or_default();
        let (identity, relayed_token) = match identity {
            Identity::RelayedToken(token) => {
                let real_user = token.real_user.clone();
                (Identity::Token { owner: token.owner.clone(), real_user }, Some(token))
            }
            identity => (identity, None),
        };
        let (auth_method, user, real_user, principal) = match (identity, claimed.effective_user) {
            (Identity::Unproven, None) => (AuthMethod::Simple, String::new(), None, None),
            (Identity::Unproven, Some(user)) => (AuthMethod::Simple, user, claimed.real_user, None),
            (Identity::Principal(principal), Some(user)) if user != principal => {
                (AuthMethod::Kerberos, user, Some(principal.clone()), Some(principal))
            }
            (Identity::Principal(principal), _) => {
                (AuthMethod::Kerberos, principal.clone(), None, Some(principal))
            }
            (Identity::Token { owner, .. }, Some(user)) if user != owner => {
                return Err(access_denied(format!(
                    "the token's owner is {owner:?}, but the client claims to be {user:?}"
                )));
            }
            (Identity::Token { owner, real_user }, _) => {
                let real_user = real_user.filter(|real_user| *real_user != owner);
                (AuthMethod::Token, owner, real_user, None)
            }
            (Identity::RelayedToken(_), _) => unreachable!("it has been replaced above"),
        };
        let short_user = self.shorten_principal(&user)?;
        let full_user = (user != short_user).then_some(user);
        let has_details = principal.is_some() || full_user.is_some() || relayed_token.is_some();
        let caller = Caller {
            user: short_user,
            real_user: real_user.map(|name| self.shorten_principal(&name)).transpose()?,
            policy: Some(self.clone()),
            auth_method,
            peer,
            protocol: context.protocol.map(Into::into),
            authorization: has_details.then(|| {
                let defaults = AuthorizationState::default();
                Box::new(AuthorizationState { principal, full_user, relayed_token, ..defaults })
            }),
        };
        Ok(UnauthorizedCaller { caller, policy: self })
    }
}

impl UnauthorizedCaller {
    /// Applies the proxy user rules and the ACLs. Returns a task instead of the result if that needs
    /// a lookup of groups or of the peer's host name.
    pub(crate) fn authorize(
        mut self,
        now_ns: u64,
    ) -> Result<AuthorizationResult, BlockingTask<AuthorizationResult>> {
        let Self { caller: Caller { user, .. }, policy } = &self;
        let needs_host_name = self.needs_host_name();
        let cached_groups =
            if self.needs_groups() { policy.groups.get_cached(user, now_ns) } else { Some(None) };
        if !needs_host_name && let Some(groups) = cached_groups {
            return Ok(self.apply_rules(groups));
        }
        tracing::debug!("authorization of {user:?} from {} waits for a lookup", self.caller.peer);
        Err(BlockingTask::serialized(SerializationKey::of(policy, user), move || {
            if needs_host_name && let Some(state) = &mut self.caller.authorization {
                state.host_name =
                    name_service::find_host_name(self.caller.peer.ip().to_canonical())
                        .inspect_err(|error| tracing::warn!("{error}"))
                        .ok();
            }
            let groups = cached_groups
                .unwrap_or_else(|| self.policy.groups.resolve_groups(&self.caller.user, now_ns));
            self.apply_rules(groups)
        }))
    }

    fn needs_host_name(&self) -> bool {
        let principal =
            self.caller.authorization.as_ref().and_then(|state| state.principal.as_ref());
        let rules = self.policy.services.as_ref().zip(principal);
        rules.is_some_and(|(services, principal)| services.needs_host_name(principal))
    }

    fn needs_groups(&self) -> bool {
        let proxy = self.get_proxy_user().and_then(|name| self.policy.proxies.get(name));
        proxy.is_some_and(|proxy| proxy.targets.needs_groups())
            || self.policy.services.as_ref().is_some_and(|services| services.needs_groups)
    }

    /// A token's real user passed the rules when the token was issued.
    fn get_proxy_user(&self) -> Option<&str> {
        self.caller.real_user.as_deref().filter(|_| self.caller.auth_method != AuthMethod::Token)
    }

    fn apply_rules(mut self, groups: Membership) -> AuthorizationResult {
        if let Some(real_user) = self.get_proxy_user() {
            let Caller { user, peer, .. } = &self.caller;
            let target = Subject { user, real_user: None, groups: groups.as_deref() };
            let proxy = self.policy.proxies.get(real_user);
            let Some(proxy) = proxy.filter(|proxy| proxy.targets.contains(&target) == Some(true))
            else {
                return Err(authorization_exception(format!(
                    "User: {real_user} is not allowed to impersonate {user}"
                )));
            };
            if !proxy.hosts.contains(peer.ip()) {
                return Err(authorization_exception(format!(
                    "{real_user} may not impersonate anyone from {}",
                    peer.ip()
                )));
            }
        }
        if self.policy.services.is_some() {
            let mut authorization = self.caller.authorization.take().unwrap_or_default();
            authorization.acls = Some((self.policy, groups));
            if let Some(protocol) = &self.caller.protocol {
                authorization.check_protocol(&self.caller, protocol)?;
            }
            self.caller.authorization = Some(authorization);
        }
        Ok(self.caller)
    }
}

impl Caller {
    /// The effective user as it was authenticated or claimed, such as a whole Kerberos principal.
    pub fn get_full_user(&self) -> &str {
        let state = self.authorization.as_ref();
        state.and_then(|state| state.full_user.as_deref()).unwrap_or(&self.user)
    }

    /// In a gateway, the token with which the connection authenticated.
    #[inline]
    pub fn get_relayed_token(&self) -> Option<&RelayedToken> {
        self.authorization.as_ref()?.relayed_token.as_deref()
    }

    /// Applies the service ACLs, if they are enabled, to a call of `protocol`.
    #[inline]
    pub fn authorize_protocol(&self, protocol: &str) -> Result<(), RemoteException> {
        self.authorization.as_ref().map_or(Ok(()), |state| state.check_protocol(self, protocol))
    }
}

impl AuthorizationState {
    /// Fails unless `caller`, which owns this state, may call `protocol`.
    fn check_protocol(&self, caller: &Caller, protocol: &str) -> Result<(), RemoteException> {
        let Some((policy, groups)) = &self.acls else { return Ok(()) };
        let Some(services) = &policy.services else { return Ok(()) };
        if self.allowed_protocols.iter().map_while(OnceLock::get).any(|name| **name == *protocol) {
            return Ok(());
        }
        let Caller { user, real_user, peer, .. } = caller;
        let subject = Subject { user, real_user: real_user.as_deref(), groups: groups.as_deref() };
        let has_passed_an_acl = self.allowed_protocols[0].get().is_some();
        if !(has_passed_an_acl && META_PROTOCOLS.contains(&protocol)) {
            // A daemon that acts as a proxy does not delegate its own privileges.
            let principal = self.principal.as_deref().filter(|_| real_user.is_none());
            let result = services.check_principal(protocol, principal, self.host_name.as_deref());
            result.and_then(|()| services.check_lists(protocol, &subject, peer.ip())).map_err(
                |key| {
                    authorization_exception(format!(
                        "User {user} at {} is not authorized for protocol {protocol}: see {key}",
                        peer.ip()
                    ))
                },
            )?;
        }
        if let Some(empty_slot) = self.allowed_protocols.iter().find(|slot| slot.get().is_none())
            && protocol.len() <= MAX_CACHED_NAME_BYTES
        {
            _ = empty_slot.set(protocol.into());
        }
        Ok(())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").finish_non_exhaustive()
    }
}

impl fmt::Debug for AuthorizationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthorizationState")
            .field("principal", &self.principal)
            .finish_non_exhaustive()
    }
}
