//! A client's security settings, and the selection of its credentials.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io};

use globset::{GlobBuilder, GlobMatcher};

use super::kerberos::Login;
use super::keys::{self, ServicePrincipal};
use super::protection::{Levels, Protection};
use super::server::load_server_principal;
use super::token::{DelegationTokenIdentifier, Token};
use crate::address::split_host_port;
use crate::config::{Configuration, Error};
use crate::system::name_service::{self, HostNameError};
use crate::system::{GssError, gssapi};
use crate::target::AuthMethod;
use crate::wire::UserInformation;

pub(super) const FALLBACK: &str = "ipc.client.fallback-to-simple-auth-allowed";
const PRINCIPAL_KEY: &str = keys::SERVER_PRINCIPAL[0];
const TOKEN_FILES: &str = "hadoop.token.files";
const TOKEN_FILES_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
const TOKENS: &str = "hadoop.tokens";
const TOKENS_VARIABLE: &str = "HADOOP_TOKEN";
const PROXY_USER_VARIABLE: &str = "HADOOP_PROXY_USER";

/// The kind of token that each of Hadoop's protocols uses, by its name after `org.apache.hadoop.`.
/// Any other protocol accepts every kind.
const TOKEN_KINDS: [(&str, &str); 9] = [
    ("hdfs.protocol.ClientProtocol", "HDFS_DELEGATION_TOKEN"),
    ("hdfs.protocol.ClientDatanodeProtocol", "HDFS_BLOCK_TOKEN"),
    ("mapred.TaskUmbilicalProtocol", "mapreduce.job"),
    ("mapreduce.v2.api.HSClientProtocolPB", "MR_DELEGATION_TOKEN"),
    ("mapreduce.v2.api.MRClientProtocolPB", "YARN_CLIENT_TOKEN"),
    ("yarn.api.ApplicationClientProtocolPB", "RM_DELEGATION_TOKEN"),
    ("yarn.api.ApplicationHistoryProtocolPB", "TIMELINE_DELEGATION_TOKEN"),
    ("yarn.api.ApplicationMasterProtocolPB", "YARN_AM_RM_TOKEN"),
    ("yarn.api.ContainerManagementProtocolPB", "NMToken"),
];

/// A client's credentials, and its requirements for a server.
#[derive(Clone, Debug)]
pub struct ClientSecurity {
    pub(super) kerberos: Option<ClientKerberos>,
    pub(super) levels: Levels,
    pub(super) is_secure: bool,
    pub(super) allows_fallback: bool,
    /// An explicit token, which is used regardless of its service and kind.
    pub token: Option<Token>,
    tokens: Vec<Token>,
    /// The configured token files that do not exist.
    missing_token_files: Vec<PathBuf>,
    /// The values of [`Token::service`] that name the servers, in addition to their addresses.
    pub services: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct ClientKerberos {
    pub(super) login: Login,
    server: Option<ServicePrincipal>,
    /// If set, any matching principal is accepted, and `server` supplies only a realm.
    server_pattern: Option<GlobMatcher>,
}

/// Why a client does not accept the principal that a server advertises.
#[derive(Debug, thiserror::Error)]
pub(super) enum PrincipalError {
    // The client's configuration or environment is at fault.
    #[error("the server's principal is {0:?}; if that is correct, set {PRINCIPAL_KEY} to it")]
    NotConfigured(String),
    #[error(transparent)]
    UnknownRealm(#[from] GssError),
    #[error(transparent)]
    UnknownHostName(#[from] HostNameError),

    // The server is not the configured one.
    #[error("the server's principal is {0:?}, which does not match {PRINCIPAL_KEY}")]
    Mismatch(String),
    #[error("the server's principal is {0:?}, which does not match {PRINCIPAL_KEY}.pattern")]
    PatternMismatch(String),
}

/// The server, the user and the protocol of a connection.
#[derive(Clone, Debug)]
pub struct Destination {
    /// `host:port`, as the user gave it.
    pub name: Arc<str>,
    /// The address that `name` resolved to.
    pub address: SocketAddr,
    /// Whether the application has set the user. Otherwise the credentials determine it.
    pub has_explicit_user: bool,
    /// The effective user, if `has_explicit_user` is set.
    pub user: String,
    /// The protocol that the connection context will name.
    pub protocol: Arc<str>,
}

impl Default for ClientSecurity {
    fn default() -> Self {
        Self {
            kerberos: None,
            levels: Levels::from_iter([Protection::Authentication]),
            is_secure: false,
            allows_fallback: false,
            token: None,
            tokens: Vec::new(),
            missing_token_files: Vec::new(),
            services: Vec::new(),
        }
    }
}

impl ClientSecurity {
    /// Reads the keys, and the token files that they or the environment name.
    pub fn load(conf: &Configuration) -> Result<Self, Error> {
        keys::check_client_support(conf)?;
        let method = keys::read_auth_method(conf)?;
        let (mut tokens, missing_token_files) = read_token_files(conf)?;
        tokens.extend(read_base64_tokens(conf)?);
        Ok(Self {
            kerberos: (method == AuthMethod::Kerberos)
                .then(|| ClientKerberos::load(conf))
                .transpose()?,
            levels: keys::read_levels(conf)?,
            is_secure: method != AuthMethod::Simple,
            allows_fallback: conf.get_or(FALLBACK, false)?,
            token: None,
            tokens,
            missing_token_files,
            services: Vec::from_iter(conf.get("ringcall.client.token.service")?),
        })
    }

    /// The settings with which a gateway calls its upstream. It logs in from the keytab with which
    /// it accepts clients, and has no token: every client would act as that token's owner.
    pub fn load_for_gateway(conf: &Configuration) -> Result<Self, Error> {
        keys::check_client_support(conf)?;
        let method = keys::read_auth_method(conf)?;
        let load_kerberos = || {
            let mut conf = conf.clone();
            let (_, keytab_path) = keys::read_server_keytab(&conf)?;
            conf.set("ringcall.client.keytab.file", keytab_path.display())?;
            conf.set("ringcall.client.kerberos.principal", load_server_principal(&conf)?)?;
            // ringcall's key names the gateway itself, so the NameNode's keys take precedence.
            let [own_key, namenode_key] = keys::SERVER_PRINCIPAL;
            for suffix in ["", ".pattern"] {
                if let Some(value) = conf.get::<String>(&format!("{namenode_key}{suffix}"))? {
                    conf.set(&format!("{own_key}{suffix}"), value)?;
                }
            }
            ClientKerberos::load(&conf)
        };
        Ok(Self {
            kerberos: (method == AuthMethod::Kerberos).then(load_kerberos).transpose()?,
            levels: keys::read_levels(conf)?,
            is_secure: method != AuthMethod::Simple,
            allows_fallback: conf.get_or(FALLBACK, false)?,
            ..Self::default()
        })
    }

    /// The method with which a client without a token authenticates.
    pub fn get_auth_method(&self) -> AuthMethod {
        match (&self.kerberos, self.is_secure) {
            (Some(_), _) => AuthMethod::Kerberos,
            (None, true) => AuthMethod::Token,
            (None, false) => AuthMethod::Simple,
        }
    }

    /// The user that `$HADOOP_PROXY_USER` names. As in Hadoop an empty value is an error, since
    /// ignoring it would run the calls with the proxy's own privileges.
    pub fn read_proxy_user() -> io::Result<Option<String>> {
        match env::var(PROXY_USER_VARIABLE) {
            Ok(user) if !user.is_empty() => Ok(Some(user)),
            Err(env::VarError::NotPresent) => Ok(None),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!(
                    "{PROXY_USER_VARIABLE} is empty or not UTF-8; set a user name, or unset it"
                ),
            )),
        }
    }

    pub(super) fn select_token(&self, destination: &Destination) -> Option<&Token> {
        if let Some(token) = &self.token {
            return self.allows_owner(token, destination).then_some(token);
        }
        self.list_services(destination).iter().find_map(|service| {
            self.tokens.iter().rfind(|token| {
                has_service(token, service)
                    && has_kind_for(token, destination)
                    && self.allows_owner(token, destination)
            })
        })
    }

    /// Lists the tokens, each with the reason error it is not used for `destination`.
    pub(super) fn explain_tokens(&self, destination: &Destination, is_offered: bool) -> String {
        let services = self.list_services(destination);
        let explain_token = |token: &Token| {
            let is_explicit = self.token.as_ref() == Some(token);
            let reason = if !is_offered {
                "the server does not offer TOKEN".into()
            } else if !is_explicit && !services.iter().any(|service| has_service(token, service)) {
                format!("its service is not one of {services:?}")
            } else if !is_explicit && !has_kind_for(token, destination) {
                format!("{} requires another kind", destination.protocol)
            } else if !self.allows_owner(token, destination) {
                format!("its owner is not {:?}", destination.user)
            } else {
                "ClientBuilder::token overrides it".into()
            };
            format!("the {:?} token for {:?} is not used: {reason}", token.kind, token.service)
        };
        let mut notes: Vec<_> = self.token.iter().chain(&self.tokens).map(explain_token).collect();
        if notes.is_empty() {
            notes.push(format!("it has no token (see {TOKEN_FILES_VARIABLE} and {TOKEN_FILES})"));
        }
        let missing_files = self.missing_token_files.iter();
        notes.extend(missing_files.map(|path| format!("the token file {path:?} does not exist")));
        notes.join("; ")
    }

    /// Whether the client accepts a connection with neither authentication nor protection.
    pub(super) fn allows_simple(&self) -> bool {
        self.allows_fallback || !self.is_secure && self.levels.contains(Protection::Authentication)
    }

    /// The values of [`Token::service`] that name `destination`, in order of preference.
    fn list_services(&self, Destination { name, address, .. }: &Destination) -> Vec<String> {
        // Hadoop puts no brackets around an IPv6 address, and writes a host name in lower case.
        let address = format!("{}:{}", address.ip(), address.port());
        let mut services = self.services.clone();
        services.extend([address, name.to_string(), name.to_lowercase()]);
        services.dedup();
        services
    }

    /// A token authenticates only its owner, but a principal may be a proxy user. A client with
    /// Kerberos credentials therefore uses those for every other user.
    fn allows_owner(&self, token: &Token, destination: &Destination) -> bool {
        !destination.has_explicit_user
            || self.kerberos.is_none()
            || DelegationTokenIdentifier::from_bytes(&token.identifier)
                .is_ok_and(|identifier| identifier.owner == destination.user)
    }
}

/// The token of a highly available ResourceManager lists all its addresses, with commas.
fn has_service(token: &Token, service: &str) -> bool {
    token.service == service || token.service.split(',').any(|listed| listed == service)
}

fn has_kind_for(token: &Token, destination: &Destination) -> bool {
    let hadoop_name = destination.protocol.strip_prefix("org.apache.hadoop.");
    let required = TOKEN_KINDS.iter().find(|(protocol, _)| Some(*protocol) == hadoop_name);
    required.is_none_or(|(_, kind)| token.kind == *kind)
}

impl UserInformation {
    /// Returns the names for the context of a connection that authenticated with `method`.
    pub fn for_auth_method(self, method: AuthMethod, has_explicit_user: bool) -> Option<Self> {
        match method {
            AuthMethod::Simple => Some(self),
            _ => has_explicit_user.then_some(Self { real_user: None, ..self }),
        }
    }
}

impl ClientKerberos {
    fn load(conf: &Configuration) -> Result<Self, Error> {
        let principal = conf.get("ringcall.client.kerberos.principal")?;
        // For an unreadable keytab, GSSAPI reports only that it has no credentials.
        let check_readable = |path: &str| File::open(path).map(|_| PathBuf::from(path));
        let login = match conf.parse("ringcall.client.keytab.file", check_readable)? {
            Some(path) => Login::Keytab { path, principal },
            None => Login::TicketCache {
                name: conf.get("hadoop.security.kerberos.ticket.cache.path")?,
                principal,
            },
        };
        // The NameNode's pattern does not apply to a server that is configured with ringcall's key.
        let [ringcall_key, namenode_key] =
            keys::SERVER_PRINCIPAL.map(|key| format!("{key}.pattern"));
        let uses_ringcall_key = conf.contains(&ringcall_key) || conf.contains(PRINCIPAL_KEY);
        let server_pattern = conf
            .parse(if uses_ringcall_key { &ringcall_key } else { &namenode_key }, compile_glob)?;
        Ok(Self { login, server: ServicePrincipal::load(conf)?, server_pattern })
    }

    /// Returns the full principal for the `service` and `host` that a server advertises, if the
    /// configuration accepts it. Blocks.
    pub(super) fn validate_server_principal(
        &self,
        service: &str,
        host: &str,
        destination: &Destination,
    ) -> Result<String, PrincipalError> {
        let realms = self.list_realms(host)?;
        let format_principal = |realm: &String| format!("{service}/{host}@{realm}");
        let matches_pattern = |principal: &String| {
            self.server_pattern.as_ref().is_some_and(|pattern| pattern.is_match(principal))
        };
        let advertised = (realms.iter().map(format_principal).find(matches_pattern))
            .unwrap_or_else(|| format_principal(&realms[0]));
        let is_accepted = match (&self.server_pattern, &self.server) {
            // Neither part may inject a realm or another component.
            _ if [service, host].iter().any(|part| part.contains(['/', '@', '\\'])) => false,
            (Some(_), _) => matches_pattern(&advertised),
            (None, Some(server)) => {
                let expected =
                    server.substitute_host(|| match split_host_port(&destination.name).ok() {
                        Some((name, _)) if name.eq_ignore_ascii_case(host) => Ok(name.into()),
                        _ => name_service::find_host_name(destination.address.ip()),
                    })?;
                expected.service == service && expected.host == host
            }
            (None, None) => return Err(PrincipalError::NotConfigured(advertised)),
        };
        match (is_accepted, &self.server_pattern) {
            (true, _) => Ok(advertised),
            (false, Some(_)) => Err(PrincipalError::PatternMismatch(advertised)),
            (false, None) => Err(PrincipalError::Mismatch(advertised)),
        }
    }

    /// The realms that a server on `host` may be in, most likely first, and at least one. A server
    /// does not name its realm in the handshake.
    fn list_realms(&self, host: &str) -> Result<Vec<String>, GssError> {
        let configured = self.server.as_ref().and_then(|server| server.realm.strip_prefix('@'));
        if let (Some(realm), None) = (configured, &self.server_pattern) {
            return Ok(vec![realm.into()]);
        }
        let mut realms = Vec::from_iter(gssapi::find_host_realm(host));
        realms.extend(configured.map(str::to_owned));
        match gssapi::find_default_realm() {
            Ok(realm) => realms.push(realm),
            Err(error) if realms.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(realms)
    }
}

/// Compiles a Hadoop `GlobPattern`: `*`, `?`, `[a-z]`, `[!a-z]`, `{one,other}` and backslash escapes.
fn compile_glob(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(pattern).empty_alternates(true).build()?.compile_matcher())
}

/// The tokens in the configured files, and the files that do not exist, which Hadoop skips too.
fn read_token_files(conf: &Configuration) -> Result<(Vec<Token>, Vec<PathBuf>), Error> {
    let mut tokens = Vec::new();
    let mut missing_files = Vec::new();
    let mut read_file = |path: PathBuf| {
        use io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
        match Token::read_file(&path) {
            Ok(found) => tokens.extend(found),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | IsADirectory) => {
                tracing::warn!("{error}");
                missing_files.push(path);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    };
    for path in conf.get_or(TOKEN_FILES, Vec::<PathBuf>::new())? {
        read_file(path).map_err(|error| conf.invalid(TOKEN_FILES, error))?;
    }
    for path in split_list(&env::var(TOKEN_FILES_VARIABLE).unwrap_or_default()) {
        read_file(path.into()).map_err(|error| Error::File {
            path: format!("${TOKEN_FILES_VARIABLE}").into(),
            problem: error.to_string(),
        })?;
    }
    Ok((tokens, missing_files))
}

/// The tokens that are given as text. As in Hadoop, one that cannot be decoded is skipped.
fn read_base64_tokens(conf: &Configuration) -> Result<Vec<Token>, Error> {
    let mut tokens = Vec::new();
    for (source, list) in
        [(TOKENS, conf.text(TOKENS)?), (TOKENS_VARIABLE, env::var(TOKENS_VARIABLE).ok())]
    {
        for text in split_list(&list.unwrap_or_default()) {
            match Token::decode_base64(text) {
                Ok(token) => tokens.push(token),
                Err(error) => tracing::warn!("ignoring a token in {source}: {error}"),
            }
        }
    }
    Ok(tokens)
}

fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::fuzzing::{create_destination, create_token};
    use crate::security::test_support::create_configuration;

    #[test]
    fn server_principal_must_match_the_configured_principal_or_pattern() {
        let destination = Destination { name: "NN1.example:8020".into(), ..create_destination() };
        let validate = |principal: &str, pattern: &str, service, host| {
            let conf = create_configuration(&[
                ("dfs.namenode.kerberos.principal", principal),
                ("dfs.namenode.kerberos.principal.pattern", pattern),
            ]);
            let kerberos = ClientKerberos::load(&conf).unwrap();
            kerberos.validate_server_principal(service, host, &destination).ok()
        };
        assert_eq!(validate("nn/_HOST@R", "", "nn", "nn1.example").unwrap(), "nn/nn1.example@R");
        assert_eq!(validate("nn/_HOST@R", "", "nn", "other.example"), None);
        assert_eq!(validate("nn/a@R", "", "dn", "a"), None);
        let pattern = "{nn,hdfs}/n[!0].*@R";
        assert_eq!(validate("nn/a@R", pattern, "hdfs", "n1.x").unwrap(), "hdfs/n1.x@R");
        assert_eq!(validate("nn/a@R", pattern, "hdfs", "n1x"), None);
        assert_eq!(validate("nn/a@R", "*", "nn", "a@ELSEWHERE"), None);
    }

    #[test]
    fn glob_accepts_hadoops_syntax() {
        for (pattern, matching, other) in [
            (r"nn/a\.b@R", "nn/a.b@R", "nn/axb@R"),
            (r"nn/\*@R", "nn/*@R", "nn/a@R"),
            ("nn/[^a]@R", "nn/b@R", "nn/a@R"),
            (r"nn/a\}@R", "nn/a}@R", "nn/a@R"),
            ("nn/a{,{1,2}x}@R", "nn/a2x@R", "nn/ax@R"),
            ("nn/a{,1}@R", "nn/a@R", "nn/a2@R"),
            ("*@R", "nn/a@R", "nn/a@RS"),
        ] {
            let glob = compile_glob(pattern).unwrap();
            assert!(glob.is_match(matching), "{pattern}");
            assert!(!glob.is_match(other), "{pattern}");
        }
        for unbalanced in ["nn/{a@R", "nn/a}@R", "nn/[a@R"] {
            assert!(compile_glob(unbalanced).is_err(), "{unbalanced}");
        }
    }

    #[test]
    fn token_is_selected_only_for_its_service() {
        let create_token_for = |service: &str| Token { service: service.into(), ..create_token() };
        let select_service = |token_services: &[&str], services: &[&str]| {
            let security = ClientSecurity {
                tokens: token_services.iter().copied().map(create_token_for).collect(),
                services: services.iter().copied().map(Into::into).collect(),
                ..ClientSecurity::default()
            };
            security.select_token(&create_destination()).map(|token| token.service.clone())
        };
        assert_eq!(select_service(&["rm:8032", "127.0.0.1:8020"], &[]).unwrap(), "127.0.0.1:8020");
        assert_eq!(select_service(&["nn:8020", "ha-hdfs:ns"], &[]).unwrap(), "nn:8020");
        assert_eq!(
            select_service(&["nn:8020", "ha-hdfs:ns"], &["ha-hdfs:ns"]).unwrap(),
            "ha-hdfs:ns"
        );
        assert_eq!(select_service(&["rm:8020,nn:8020"], &[]).unwrap(), "rm:8020,nn:8020");
        assert_eq!(select_service(&["nn:8021", ""], &[]), None);
    }
}
