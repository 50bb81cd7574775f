//! The gateway's background threads: one for each upstream, which finds its state, and one that
//! updates the users' loads. They end after the gateway has been dropped.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use ringcall_io::IoMode;
use ringcall_proto::wire::{FieldValue, Raw, iterate_fields};
use ringcall_proto::{AuthMethod, Engine, RemoteException, class};

use super::routing::UpstreamState;
use super::state::GatewayState;
use super::users::LOAD_INTERVAL;
use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::hadoop::CLIENT_PROTOCOL;
use crate::server::metrics::Escaped;

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// The interval while no upstream is active, or while calls fail.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(50);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// The timeout of an unresponsive upstream, so that a very slow one is still found.
const LONG_PROBE_TIMEOUT: Duration = Duration::from_secs(12);

/// A fault that the first probes have found, and that waiting cannot mend.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("cannot resolve the upstream {name}: {cause}")]
    Unresolved { name: String, cause: io::Error },
    #[error("the upstream {0} is the gateway's own address")]
    OwnAddress(String),
    #[error(
        "the upstream {name} requires authentication, so the gateway must too: set \
         hadoop.security.authentication to kerberos, with --keytab and --principal ({exception})"
    )]
    InsecureListener { name: String, exception: RemoteException },
    #[error("the gateway cannot log in to the upstream {name}: {exception}")]
    Rejected { name: String, exception: RemoteException },
}

struct Prober {
    index: usize,
    name: String,
    state: UpstreamState,
    address: Option<SocketAddr>,
    client: Option<Client>,
    /// Hadoop has had `getHAServiceState` only since 2.10 and 3.1.
    has_state_method: bool,
    /// The cause that was last logged with [`UpstreamState::Down`].
    logged_cause: String,
}

/// Why a probe has found an upstream to be down.
#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error(transparent)]
    Unreachable(#[from] io::Error),
    #[error(transparent)]
    Call(#[from] Error),
}

/// Starts the threads, and returns once each upstream has been probed. An unreachable upstream is
/// no error, because the gateway may start before it does.
pub(crate) fn start_probers(
    gateway: &Arc<GatewayState>,
    listen_address: SocketAddr,
) -> io::Result<Result<(), UpstreamError>> {
    if let Err(error) = check_addresses(&gateway.options.addresses, listen_address) {
        return Ok(Err(error));
    }
    let (sender, first_results) = mpsc::channel();
    for (index, name) in gateway.options.addresses.iter().enumerate() {
        let mut prober = Prober::new(index, name.clone());
        let gateway_at_start = gateway.clone();
        let sender = sender.clone();
        let thread = thread::Builder::new().name(format!("rc-probe-{index}")).spawn(move || {
            _ = { sender }.send(prober.run_first_probe(&gateway_at_start));
            let gateway = Arc::downgrade(&{ gateway_at_start });
            prober.run_until_dropped(&gateway);
        })?;
        gateway.upstreams.register_prober(index, thread.thread().clone());
    }
    let gateway = Arc::downgrade(gateway);
    thread::Builder::new().name("rc-users".into()).spawn(move || {
        while gateway.upgrade().map(|gateway| gateway.users.update_loads()).is_some() {
            thread::sleep(LOAD_INTERVAL);
        }
    })?;
    drop(sender);
    Ok(first_results.iter().collect())
}

/// One name must resolve, and none may lead back to the gateway.
fn check_addresses(names: &[String], listen_address: SocketAddr) -> Result<(), UpstreamError> {
    let is_own_address = |address: SocketAddr| {
        let is_local = || std::net::UdpSocket::bind((address.ip(), 0)).is_ok();
        address == listen_address
            || (address.port() == listen_address.port()
                && listen_address.ip().is_unspecified()
                && is_local())
    };
    let mut errors = Vec::new();
    for name in names {
        match name.to_socket_addrs().map(|mut addresses| addresses.any(is_own_address)) {
            Ok(true) => return Err(UpstreamError::OwnAddress(name.clone())),
            Ok(false) => {}
            Err(cause) => errors.push(UpstreamError::Unresolved { name: name.clone(), cause }),
        }
    }
    if errors.len() == names.len() { errors.pop().map_or(Ok(()), Err) } else { Ok(()) }
}

impl Prober {
    fn new(index: usize, name: String) -> Self {
        Self {
            index,
            name,
            state: UpstreamState::Down,
            address: None,
            client: None,
            has_state_method: true,
            logged_cause: String::new(),
        }
    }

    /// Also checks that the upstream accepts the gateway's authentication.
    fn run_first_probe(&mut self, gateway: &GatewayState) -> Result<(), UpstreamError> {
        let is_ha = gateway.options.is_ha;
        let auth_method = gateway.connection_config.security.get_auth_method();
        let result = self.find_address().and_then(|()| self.request_state(gateway));
        if let Err(ProbeError::Call(Error::Remote(exception))) = &result {
            let name = self.name.clone();
            let exception = exception.clone();
            match (exception.class_name(), auth_method) {
                (class::ACCESS_CONTROL, AuthMethod::Simple) => {
                    return Err(UpstreamError::InsecureListener { name, exception });
                }
                // Only failover needs the gateway's own calls to succeed.
                (class::AUTHORIZATION, _) | (_, AuthMethod::Token) if !is_ha => {}
                (class::ACCESS_CONTROL | class::AUTHORIZATION | class::SASL, _) => {
                    return Err(UpstreamError::Rejected { name, exception });
                }
                _ => {}
            }
        }
        if is_ha {
            self.record_result(result, gateway);
        } else {
            self.client = None;
            self.run_probe(gateway);
        }
        Ok(())
    }

    /// An upstream without HA is probed only while it is down, or on request.
    fn run_until_dropped(&mut self, gateway: &Weak<GatewayState>) {
        loop {
            thread::sleep(MIN_PROBE_INTERVAL);
            let Some(gateway) = gateway.upgrade() else { return };
            if gateway.upstreams.get_routing().active_index.is_some() {
                thread::park_timeout(PROBE_INTERVAL - MIN_PROBE_INTERVAL);
            }
            let is_requested = gateway.upstreams.take_probe_request(self.index);
            if is_requested || gateway.options.is_ha || self.state == UpstreamState::Down {
                self.run_probe(&gateway);
            }
        }
    }

    fn run_probe(&mut self, gateway: &GatewayState) {
        let result = match (gateway.options.is_ha, self.state) {
            (false, _) => self.find_address().map(|()| UpstreamState::Active),
            (true, UpstreamState::Down) => {
                self.find_address().and_then(|()| self.request_state(gateway))
            }
            (true, _) => self.request_state(gateway),
        };
        self.record_result(result, gateway);
    }

    fn record_result(&mut self, result: Result<UpstreamState, ProbeError>, gateway: &GatewayState) {
        let name = &self.name;
        let state = match result {
            Ok(state) if state == self.state => state,
            Ok(state) => {
                tracing::info!("the upstream {name} is {}", state.get_label());
                self.logged_cause.clear();
                state
            }
            Err(error) => {
                let cause = error.to_string();
                if cause != self.logged_cause {
                    tracing::warn!("the upstream {name} is down: {}", Escaped(&cause));
                    self.logged_cause = cause;
                }
                UpstreamState::Down
            }
        };
        self.state = state;
        if gateway.upstreams.record_probe(self.index, state, self.address) {
            for core in &gateway.cores {
                core.notify();
            }
        }
    }

    /// Resolves the name again, and finds the first address that accepts a connection.
    fn find_address(&mut self) -> Result<(), ProbeError> {
        let mut last_error = io::Error::other("its name has no address");
        for address in self.name.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, PROBE_TIMEOUT) {
                Ok(_) => {
                    self.address = Some(address);
                    self.has_state_method = true;
                    return Ok(());
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error.into())
    }

    /// Neither method writes to the NameNode's audit log.
    fn request_state(&mut self, gateway: &GatewayState) -> Result<UpstreamState, ProbeError> {
        let client = match &self.client {
            Some(client) => client,
            None => {
                let builder = Client::builder().io_mode(IoMode::Epoll);
                let builder = builder.security(gateway.connection_config.security.clone());
                self.client.insert(builder.connect_any([&self.name])?)
            }
        };
        let is_unresponsive = self.state == UpstreamState::Unresponsive;
        let client =
            client.with_timeout(if is_unresponsive { LONG_PROBE_TIMEOUT } else { PROBE_TIMEOUT });
        let method = if self.has_state_method { "getHAServiceState" } else { "getServerDefaults" };
        let request = Raw(Bytes::from_static(&[0]));
        match client.call_raw(Engine::Protobuf, CLIENT_PROTOCOL, 1, method, request).wait() {
            Ok(Raw(response)) if self.has_state_method => Ok(decode_state(&response)),
            Ok(_) => Ok(UpstreamState::Active),
            Err(error) => match error.kind() {
                ErrorKind::Unsupported if self.has_state_method && gateway.options.is_ha => {
                    self.has_state_method = false;
                    self.request_state(gateway)
                }
                ErrorKind::Standby => Ok(UpstreamState::Standby),
                // It is starting, or is too busy to queue the probe.
                ErrorKind::Retriable if self.state == UpstreamState::Down => {
                    Ok(UpstreamState::Standby)
                }
                ErrorKind::Retriable => Ok(self.state),
                ErrorKind::Timeout => Ok(UpstreamState::Unresponsive),
                _ => Err(error.into()),
            },
        }
    }
}

/// Reads `HAServiceStateResponseProto`.
fn decode_state(response: &[u8]) -> UpstreamState {
    match iterate_fields(response).find(|&(number, _)| number == 1) {
        Some((_, FieldValue::Varint(1))) => UpstreamState::Active,
        Some((_, FieldValue::Varint(3))) => UpstreamState::Observer,
        _ => UpstreamState::Standby,
    }
}
