//! Loopback ports for servers that cannot bind port 0, or that restart at one address.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// A free port that the kernel assigns to no other socket until this is dropped.
///
/// The socket is bound and does not listen, so a server with `SO_REUSEADDR` can still bind the port.
#[derive(Debug)]
pub struct PortReservation(Socket);

impl PortReservation {
    /// Reserves a port on 127.0.0.1.
    pub fn bind() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self(socket)
    }

    /// The reserved address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}
