//! The Listener: accepts connections on the first core's event loop, and assigns them to the cores
//! in round robin.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use ringcall_io::sync::QueueNode;
use socket2::{Domain, Socket, Type};

use crate::server::dispatch::core::CoreSet;
use crate::server::limits::Limits;

#[derive(Default)]
pub(super) struct Listener {
    next_core_index: usize,
    /// Descriptors or memory were exhausted, and accepting is to be retried.
    pub(super) is_suspended: bool,
}

/// Listens on the first of `addresses` that can be bound.
pub(crate) fn bind_first(
    addresses: &[SocketAddr],
    limits: &Limits,
) -> io::Result<(Socket, SocketAddr)> {
    let mut last_error = io::Error::new(io::ErrorKind::InvalidInput, "the name has no address");
    for &address in addresses {
        match bind_address(address, limits) {
            Ok(bound) => return Ok(bound),
            Err(error) => {
                last_error =
                    io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
            }
        }
    }
    Err(last_error)
}

fn bind_address(address: SocketAddr, limits: &Limits) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit these two options.
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(&address.into())?;
    socket.listen(limits.listen_backlog.try_into().unwrap_or(i32::MAX))?;
    let address = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, address))
}

impl Listener {
    /// Returns the socket if the server is at its limit on connections.
    pub(super) fn assign_connection(
        &mut self,
        socket: Socket,
        core_set: &CoreSet,
    ) -> Result<(), Socket> {
        let limit = core_set.settings.limits.connections;
        if limit > 0 && core_set.connection_count.load(Relaxed) >= limit {
            return Err(socket);
        }
        core_set.connection_count.fetch_add(1, Relaxed);
        let core = &core_set.cores[self.next_core_index];
        self.next_core_index = (self.next_core_index + 1) % core_set.cores.len();
        core.new_connections.push(QueueNode::new(socket));
        core.context.wake_loop();
        Ok(())
    }
}
