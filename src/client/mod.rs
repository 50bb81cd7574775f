//! Calling a Hadoop IPC server.
//!
//! A [`Client`] has one I/O thread, and a connection for each protocol and user. Callers encode
//! requests and decode responses on their own threads, and the I/O thread moves them in batches.
//! Generated proxies wrap a [`Stub`].

// A call takes the path `api` → `submission_queue` → `io_thread` → `pool` → `ClientConnection`, and
// its result returns through `pending_call`. Under a `lease` it bypasses the I/O thread. A module
// imports only from the groups above its own.
mod endpoint;
mod retry;

mod config;

mod context;

mod prepared_method;

mod pending_call;

mod pool;

mod lease;

mod submission_queue;

pub(crate) mod transport;

mod io_thread;

mod api;

pub use api::builder::ClientBuilder;
pub use api::client::Client;
pub use api::response_future::ResponseFuture;
pub use api::stub::{RemoteMethod, RemoteProtocol, Stub};
pub use retry::Failover;
