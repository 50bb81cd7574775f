//! The servers of a run, and the settings with which connections to them are opened.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringcall::client::{ClientBuilder, Failover};
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall::hadoop::ha::HaServiceState;
use ringcall::hadoop::hdfs::ClientProtocolProxy;
use ringcall::protobuf::Empty;
use ringcall::{AuthMethod, Client, Configuration};
use ringcall_proto::address::split_host_port;
use ringcall_proto::client_connection::{
    Authentication, ClientConnection, ClientIdentity, ConnectionConfig, ConnectionTarget,
};
use ringcall_proto::nameservice::Nameservice;
use ringcall_proto::security::client::ClientSecurity;

use crate::error::usage_error;
use crate::load::options::ServerOptions;

/// A NameNode that does not report its role within this time is not used as an observer.
const ROLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Shared by all load threads.
pub struct Endpoint {
    /// `HOST:PORT` or a nameservice.
    name: String,
    pub servers: Vec<Server>,
    pub reads_from_observers: bool,
    protocol: Arc<str>,
    /// The caller if there is no other.
    pub identity: Arc<ClientIdentity>,
    conf: Configuration,
    config: Arc<ConnectionConfig>,
    /// Of the first connection that opened.
    pub authentication: OnceLock<Authentication>,
}

pub struct Server {
    /// `HOST:PORT`, before resolution.
    pub name: Arc<str>,
    pub addresses: Vec<SocketAddr>,
}

/// What the servers have reported, as indexes into [`Endpoint::servers`].
#[derive(Default)]
pub struct ServerRoles {
    pub active: Option<usize>,
    pub observers: Vec<usize>,
    /// The highest state ID in their responses.
    pub state_id: Option<i64>,
}

impl Endpoint {
    pub fn new(options: &ServerOptions, protocol: &str) -> Result<Self> {
        let name = &options.address;
        let conf = options.conf.load_for_client().map_err(usage_error)?;
        let nameservice = Nameservice::resolve(&conf, name).map_err(usage_error)?;
        let addresses = &nameservice.addresses;
        ensure!(
            !addresses.is_empty() && addresses.iter().all(|it| split_host_port(it).is_ok()),
            usage_error(format!(
                "'{name}' is not HOST:PORT, a nameservice of the configuration (see --conf), or one \
                 of the commands compare, sweep, merge and replay"
            ))
        );
        let is_hdfs = protocol == CLIENT_PROTOCOL;
        ensure!(
            is_hdfs || !options.observer_reads,
            usage_error("--observer-reads needs the protocol hdfs")
        );
        let mut security = ClientSecurity::load(&conf).map_err(usage_error)?;
        security.services.extend(nameservice.token_service);
        // The pool keeps its connections open and limits their unsent bytes, so that every call is
        // written at the time that is recorded for it.
        let config = ConnectionConfig {
            security: security.into(),
            connect_timeout: options.timeout,
            ping_interval: Duration::MAX,
            idle_timeout: Duration::MAX,
            max_unsent_bytes: usize::MAX,
            retires_when_unresponsive: false,
            ..ConnectionConfig::default()
        };
        let identity = ClientIdentity::resolve(options.user.clone(), None);
        Ok(Self {
            name: name.clone(),
            servers: resolve_servers(addresses)?,
            reads_from_observers: options.observer_reads
                || (is_hdfs && nameservice.reads_from_observers),
            protocol: protocol.into(),
            identity: identity.map_err(usage_error)?.into(),
            conf,
            config: config.into(),
            authentication: OnceLock::new(),
        })
    }

    pub fn create_connection<T>(
        &self,
        server: usize,
        address: SocketAddr,
        identity: Arc<ClientIdentity>,
        client_id: [u8; 16],
        now_ns: u64,
    ) -> ClientConnection<T> {
        let server_name = self.servers[server].name.clone();
        let protocol = self.protocol.clone();
        let target = ConnectionTarget { server_name, address, identity, protocol, client_id };
        ClientConnection::new(self.config.clone(), target, now_ns)
    }

    /// A client for calls that are not part of the load. `timeout` includes failover.
    pub fn create_client(&self, timeout: Duration) -> Result<Client> {
        Ok(self.create_builder(&self.conf, timeout)?.connect(&self.name)?)
    }

    /// Asks each NameNode for its role, if the run depends on that. Before Hadoop 2.10 none reports
    /// one, and the first calls of the load find the active NameNode.
    pub fn find_roles(&self) -> ServerRoles {
        let mut roles = ServerRoles::default();
        let has_choice = self.servers.len() > 1 || self.reads_from_observers;
        if *self.protocol != *CLIENT_PROTOCOL || !has_choice {
            return roles;
        }
        let send_request = |(index, server)| {
            let client = self.create_server_client(server).ok()?;
            let response = ClientProtocolProxy::new(&client).get_ha_service_state(Empty {});
            Some((index, client, response))
        };
        let requests: Vec<_> = self.servers.iter().enumerate().filter_map(send_request).collect();
        for (index, client, response) in requests {
            match response.wait().map(|response| response.state()) {
                Ok(HaServiceState::Active) => roles.active = Some(index),
                Ok(HaServiceState::Observer) => roles.observers.push(index),
                _ => {}
            }
            roles.state_id = roles.state_id.max(client.state_id());
        }
        roles
    }

    /// The default caller, for the settings of a result file.
    pub fn describe_user(&self) -> String {
        let ClientIdentity { user, real_user, is_explicit } = &*self.identity;
        let Some(authentication) = self.authentication.get() else { return user.clone() };
        match (authentication.method, &authentication.authenticated_user) {
            (AuthMethod::Simple, _) if let Some(real_user) = real_user => {
                format!("{user} via {real_user}")
            }
            (AuthMethod::Simple, _) => user.clone(),
            (AuthMethod::Kerberos, Some(principal)) if *is_explicit && principal != user => {
                format!("{user} via {principal}")
            }
            // Only a delegation token's identifier names its owner.
            (_, authenticated_user) => authenticated_user.clone().unwrap_or("(unknown)".into()),
        }
    }

    /// A client of `server` alone. It keeps the nameservice's name, which selects the token.
    fn create_server_client(&self, server: &Server) -> Result<Client> {
        let name = &self.name;
        let mut conf = self.conf.clone();
        if self.servers.len() > 1 {
            conf.set(&format!("dfs.ha.namenodes.{name}"), "only")?;
            conf.set(&format!("dfs.namenode.rpc-address.{name}.only"), &*server.name)?;
        }
        let builder = self.create_builder(&conf, ROLE_TIMEOUT)?;
        Ok(builder.failover(Failover { max_failovers: 0, ..Failover::default() }).connect(name)?)
    }

    fn create_builder(&self, conf: &Configuration, timeout: Duration) -> Result<ClientBuilder> {
        let mut builder = Client::builder().configuration(conf)?;
        let ClientIdentity { user, real_user, is_explicit } = &*self.identity;
        if *is_explicit {
            builder = builder.user(user);
        }
        if let Some(real_user) = real_user {
            builder = builder.real_user(real_user);
        }
        Ok(builder.connect_retries(0, Duration::ZERO).timeout(timeout).total_timeout(timeout))
    }
}

/// Omits the names that do not resolve, unless none does.
fn resolve_servers(names: &[String]) -> Result<Vec<Server>> {
    let resolve = |name: &String| {
        let addresses = name.to_socket_addrs().with_context(|| format!("cannot find {name}"))?;
        Ok(Server { name: name.as_str().into(), addresses: addresses.collect() })
    };
    let results: Vec<Result<Server>> = names.iter().map(resolve).collect();
    if results.iter().any(Result::is_ok) {
        return Ok(results.into_iter().flatten().collect());
    }
    results.into_iter().collect()
}
