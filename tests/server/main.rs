//! The server with well-behaved and misbehaving clients and hosts. These tests need only Rust.

mod calls;
mod cores;
mod drain;
mod host;
mod isolation;
mod memory;
mod overload;
mod random_clients;
mod test_server;
