//! The parameters of a connection.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::security::client::ClientSecurity;
use crate::system::name_service::find_login_user;
use crate::wire::MAX_FRAME_BYTES;

/// The settings that a client's connections share. [`Duration::MAX`] means never.
#[derive(Clone, Debug)]
pub struct ConnectionConfig {
    /// The credentials.
    pub security: Arc<ClientSecurity>,
    /// For the TCP connection, and again for each step of the handshake.
    pub connect_timeout: Duration,
    /// The inactivity after which a connection with calls sends a ping.
    pub ping_interval: Duration,
    /// The inactivity after which a connection without calls closes.
    pub idle_timeout: Duration,
    /// A longer frame ends the connection.
    pub max_response_bytes: usize,
    /// Calls stay queued, and can still be cancelled, while this many bytes are unsent.
    pub max_unsent_bytes: usize,
    /// Whether the connection is retired when a call times out and no byte has arrived since it was
    /// written.
    pub retires_when_unresponsive: bool,
}

/// The user that a connection calls as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientIdentity {
    /// The effective user.
    pub user: String,
    /// The proxy for `user`.
    pub real_user: Option<String>,
    /// Whether `user` was chosen explicitly. If not, Kerberos or a token determines the caller.
    pub is_explicit: bool,
}

/// What distinguishes one connection from the others of its client.
#[derive(Clone, Debug)]
pub struct ConnectionTarget {
    /// The server's `HOST:PORT`, before resolution.
    pub server_name: Arc<str>,
    /// The address that the socket connects to.
    pub address: SocketAddr,
    /// The caller.
    pub identity: Arc<ClientIdentity>,
    /// The protocol that the connection context names.
    pub protocol: Arc<str>,
    /// The client ID of the connection context and of pings.
    pub client_id: [u8; 16],
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self {
            security: Arc::default(),
            connect_timeout: Duration::from_secs(20),
            ping_interval: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(10),
            max_response_bytes: MAX_FRAME_BYTES,
            max_unsent_bytes: 256 << 10,
            retires_when_unresponsive: true,
        }
    }
}

impl ClientIdentity {
    /// Applies the defaults. Without `user`, the caller is `$HADOOP_PROXY_USER` with the login user
    /// as its proxy, or else the login user.
    pub fn resolve(mut user: Option<String>, mut real_user: Option<String>) -> io::Result<Self> {
        let get_login_user = || {
            let text = "the process's user has no name; set HADOOP_USER_NAME";
            find_login_user().ok_or_else(|| io::Error::other(text))
        };
        if user.is_none()
            && let Some(proxy_user) = ClientSecurity::read_proxy_user()?
        {
            user = Some(proxy_user);
            real_user = Some(real_user.map_or_else(get_login_user, Ok)?);
        }
        let is_explicit = user.is_some();
        Ok(Self { user: user.map_or_else(get_login_user, Ok)?, real_user, is_explicit })
    }
}
