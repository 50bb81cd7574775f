//! Collects a client's settings, and starts its I/O thread.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;

use ringcall_io::IoMode;
use ringcall_proto::CallerContext;
use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::config::{self, Configuration};
use ringcall_proto::security::Token;
use ringcall_proto::security::client::ClientSecurity;

use super::client::Client;
use crate::client::config::ClientSettings;
use crate::client::context::{ClientContext, ClientHandle};
use crate::client::endpoint::Endpoint;
use crate::client::io_thread::spawn_io_thread;
use crate::client::prepared_method::{CallOptions, HeaderFields};
use crate::client::retry::Failover;
use crate::client::submission_queue::SubmissionQueue;
use crate::client::transport::Transport;
use crate::interceptor::Interceptor;

/// Configures a [`Client`]. For any duration, [`Duration::MAX`] means never.
///
/// ```
/// use std::time::Duration;
///
/// use ringcall::Client;
/// use ringcall::client::Failover;
///
/// // This opens no connection: the first call does.
/// let client = Client::builder()
///     .user("alice")
///     .timeout(Duration::from_secs(5))
///     .total_timeout(Duration::from_secs(30))
///     .failover(Failover::default())
///     .connect_any(["127.0.0.1:8020", "127.0.0.1:8021"])?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    user: Option<String>,
    real_user: Option<String>,
    header: HeaderFields,
    total_timeout: Duration,
    pub(super) settings: ClientSettings,
    /// All configurations, merged. Nameservices are looked up here.
    conf: Configuration,
}

impl Client {
    /// A builder with Hadoop's defaults, except that it retries nothing.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            user: None,
            real_user: None,
            header: HeaderFields::default(),
            total_timeout: Duration::MAX,
            settings: ClientSettings::default(),
            conf: Configuration::new(),
        }
    }
}

impl ClientBuilder {
    /// Applies the `ipc.*` and security keys that are set, and lets [`connect`](Self::connect) take
    /// the name of an HDFS nameservice, which has the failover policy of the `dfs.client.*` keys.
    /// docs/calling.md lists them. A second configuration adds to the first.
    pub fn configuration(mut self, conf: &Configuration) -> Result<Self, config::Error> {
        self.settings.apply_ipc_keys(conf)?;
        self.conf = self.conf.merged(conf);
        self.settings.load_security(&self.conf)?;
        Ok(self)
    }

    /// The user on whose behalf calls run. Default: `$HADOOP_USER_NAME`, or else the process's. If
    /// `$HADOOP_PROXY_USER` is set, the default is that user, with the former as its proxy.
    ///
    /// With Kerberos or a token the default is the authenticated user. A principal that names a user here
    /// acts as that user's proxy.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// The user who acts as a proxy for [`Self::user`]. Default: none.
    pub fn real_user(mut self, user: impl Into<String>) -> Self {
        self.real_user = Some(user.into());
        self
    }

    /// A delegation token to authenticate with, whatever its service is. Default: the one for the
    /// server's address, if the [configuration](Self::configuration)'s token files have one.
    pub fn token(mut self, token: Token) -> Self {
        Arc::make_mut(&mut self.settings.connection.security).token = Some(token);
        self
    }

    pub(crate) fn security(mut self, security: Arc<ClientSecurity>) -> Self {
        self.settings.connection.security = security;
        self
    }

    /// A label on every call, for the server's audit log. Default: none.
    pub fn caller_context(mut self, context: CallerContext) -> Self {
        self.header.set_caller_context(&context);
        self
    }

    /// The `authorizationHeader` of every call: a credential that the RPC layer does not interpret.
    /// It is encrypted only with `hadoop.rpc.protection=privacy`. Default: none.
    pub fn authorization_header(mut self, header: impl AsRef<[u8]>) -> Self {
        self.header.authorization = Some(header.as_ref().into());
        self
    }

    /// Adds hooks around every call. They run once, however often the call is resent: `before` on
    /// the calling thread, and `after` on the thread that takes the result or cancels the call.
    pub fn intercept(mut self, interceptor: impl Interceptor) -> Self {
        self.settings.interceptors.push(interceptor);
        self
    }

    /// The timeout of each attempt of a call, connecting included. Default: 2 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// The timeout of a whole call, with all its attempts and the pauses between them. A call whose
    /// next attempt would start too late fails at once, with its last error. Default: never.
    pub fn total_timeout(mut self, timeout: Duration) -> Self {
        self.total_timeout = timeout;
        self
    }

    /// How long opening a connection may take. Default: 20 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection.connect_timeout = timeout;
        self
    }

    /// How often a call is retried when no connection can be opened, and the pause in between.
    /// It comes before any [failover](Self::failover). Default: never.
    pub fn connect_retries(mut self, retries: u32, pause: Duration) -> Self {
        self.settings.retry.connect_retries = retries;
        self.settings.retry.connect_pause = pause;
        self
    }

    /// Resends failed calls where that is safe. Default: no call is ever resent.
    pub fn failover(mut self, failover: Failover) -> Self {
        self.settings.retry.failover = Some(failover);
        self
    }

    /// Whether requests carry the client's [state ID](Client::state_id), which lets an observer serve
    /// its reads. Such a read reflects this client's earlier calls, but may miss the writes of others.
    /// Default: only if the nameservice's `dfs.client.failover.proxy.provider` reads from observers.
    pub fn observer_reads(mut self, is_enabled: bool) -> Self {
        self.settings.observer_reads = Some(is_enabled);
        self
    }

    /// The inactivity after which a connection with calls in flight sends a ping. Default: 1 minute.
    pub fn ping_interval(mut self, interval: Duration) -> Self {
        self.settings.connection.ping_interval = interval;
        self
    }

    /// How long a connection with no calls stays open. Default: 10 seconds.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection.idle_timeout = timeout;
        self
    }

    /// A larger request fails unsent, as a server would drop the connection and its other calls.
    /// Default: 128 MiB.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_request_bytes = bytes;
        self
    }

    /// While the calls that are not yet written to a connection take this much memory, a new call
    /// fails with [`Error::QueueFull`](crate::Error::QueueFull). [`Client::ready`] waits for
    /// capacity. Default: 256 MiB.
    pub fn max_queued_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_queued_bytes = bytes;
        self
    }

    /// A larger response ends its connection before any of it is kept. Default: 128 MiB.
    pub fn max_response_bytes(mut self, bytes: usize) -> Self {
        self.settings.connection.max_response_bytes = bytes;
        self
    }

    /// Which kernel interface carries the I/O. Default: [`IoMode::Auto`].
    pub fn io_mode(mut self, mode: IoMode) -> Self {
        self.settings.io_mode = mode;
        self
    }

    /// Resolves `address` and starts the I/O thread. The address is a `host:port`, a
    /// [`SocketAddr`](std::net::SocketAddr), or a nameservice of the
    /// [configuration](Self::configuration).
    ///
    /// It opens no connection. Each names its protocol, so the first call does that.
    pub fn connect(mut self, address: impl ToString) -> io::Result<Client> {
        let addresses = self.settings.apply_nameservice(&self.conf, address.to_string());
        self.connect_any(addresses.map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?)
    }

    /// As [`Self::connect`], for a service with several servers, of which at least one must resolve.
    /// Calls go to one server until it fails or is a standby, and then to the next. The call that finds
    /// this out fails, unless there is a [failover](Self::failover) policy.
    pub fn connect_any(self, addresses: impl IntoIterator<Item: ToString>) -> io::Result<Client> {
        let servers = Endpoint::resolve_all(addresses.into_iter().map(|name| name.to_string()))?;
        self.build(servers, spawn_io_thread)
    }

    /// A client without addresses, whose calls the thread of `spawn_transport` serves.
    pub(crate) fn connect_transport(
        self,
        name: &str,
        spawn_transport: impl FnOnce(Transport) -> io::Result<ThreadId>,
    ) -> io::Result<Client> {
        self.build(vec![Endpoint::new(name, Vec::new())], spawn_transport)
    }

    fn build(
        self,
        servers: Vec<Endpoint>,
        spawn_transport: impl FnOnce(Transport) -> io::Result<ThreadId>,
    ) -> io::Result<Client> {
        let options = CallOptions {
            identity: Arc::new(ClientIdentity::resolve(self.user, self.real_user)?),
            header: self.header,
            timeout: self.settings.timeout,
            total_timeout: self.total_timeout,
        };
        let context = Arc::new(ClientContext::new(self.settings, servers)?);
        let queue = Arc::new(SubmissionQueue::new(&context));
        let io_thread =
            spawn_transport(Transport { context: context.clone(), queue: queue.clone() })?;
        Ok(Client { handle: Arc::new(ClientHandle { context, io_thread }), queue, options })
    }
}

/// Omits the token, the authorization header and the configuration, which may hold credentials.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("user", &self.user)
            .field("real_user", &self.real_user)
            .field("timeout", &self.settings.timeout)
            .field("total_timeout", &self.total_timeout)
            .field("retry", &self.settings.retry)
            .finish_non_exhaustive()
    }
}
