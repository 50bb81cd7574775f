//! A server's name and its resolved addresses. The I/O thread never waits for a resolver.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use ringcall_io::blocking_pool::{JoinHandle, LOOKUP_POOL};
use ringcall_proto::blocking_task::BlockingTask;

/// One server of a service.
pub(super) struct Endpoint {
    /// `HOST:PORT`, before resolution.
    pub(super) name: Arc<str>,
    addresses: Arc<Mutex<Vec<SocketAddr>>>,
    lookup: Mutex<Option<JoinHandle<()>>>,
}

impl Endpoint {
    pub(super) fn new(name: &str, addresses: Vec<SocketAddr>) -> Self {
        Self { name: name.into(), addresses: Arc::new(addresses.into()), lookup: Mutex::new(None) }
    }

    /// One name must resolve. Another may do so later, for example after its pod is replaced.
    pub(super) fn resolve_all(names: impl Iterator<Item = String>) -> io::Result<Vec<Self>> {
        let mut servers = Vec::new();
        let mut last_error = io::Error::new(ErrorKind::InvalidInput, "no server address was given");
        for name in names {
            let addresses = match resolve_name(&name) {
                Ok(addresses) => addresses,
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                Err(error) => {
                    last_error = error;
                    Vec::new()
                }
            };
            servers.push(Self::new(&name, addresses));
        }
        let has_address = servers.iter().any(|server| server.get_first_address().is_some());
        if has_address { Ok(servers) } else { Err(last_error) }
    }

    pub(super) fn get_addresses(&self) -> Vec<SocketAddr> {
        self.addresses.lock().clone()
    }

    pub(super) fn get_first_address(&self) -> Option<SocketAddr> {
        self.addresses.lock().first().copied()
    }

    /// Resolves the name again in the background, unless a lookup is already running.
    pub(super) fn refresh_addresses(&self) {
        let mut lookup = self.lookup.lock();
        let is_running = lookup.as_ref().is_some_and(|task| task.poll().is_pending());
        if is_running || self.name.parse::<SocketAddr>().is_ok() {
            return;
        }
        let name = self.name.clone();
        let addresses = self.addresses.clone();
        let task = BlockingTask::new(move || match resolve_name(&name) {
            Ok(resolved) => *addresses.lock() = resolved,
            Err(error) => tracing::debug!("{error}"),
        });
        *lookup = Some(LOOKUP_POOL.spawn(task, || ()));
    }
}

fn resolve_name(name: &str) -> io::Result<Vec<SocketAddr>> {
    name.to_socket_addrs().map(Vec::from_iter).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot resolve {name:?} as a host:port: {error}"))
    })
}
