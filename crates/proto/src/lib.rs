//! Hadoop IPC as state machines and codecs.
//!
//! - The crate's code opens no socket, starts no thread and reads no clock: bytes and times are
//!   arguments. Its `clippy.toml` enforces this.
//! - Only the module `system` calls NSS, DNS and GSSAPI, which block and may use the network and
//!   the clock themselves. Functions that load a configuration, and
//!   [`Policy::check_administrator`](security::Policy::check_administrator), call it directly. A
//!   connection's state machine returns such a call as a
//!   [`BlockingTask`](blocking_task::BlockingTask), except for GSSAPI's operations on an
//!   established context, which only compute.
//! - Files are accessed only to load a configuration, and to read or write a token file.
//! - Only `buffer` and the GSSAPI binding in `system` contain `unsafe`.
//!
//! It is an implementation detail of [`ringcall`](https://docs.rs/ringcall), which re-exports the
//! public parts. Everything else changes without notice.
//!
//! A module imports only from the groups declared above its own.

pub mod address;
pub mod blocking_task;
pub mod buffer;
pub mod float;
mod system;
mod target;
pub mod time;

mod exception;

#[warn(missing_debug_implementations)]
pub mod wire;

#[warn(missing_debug_implementations)]
pub mod config;

pub mod nameservice;
pub mod security;

pub mod client_connection;
pub mod server_connection;

pub use exception::{ErrorCode, RemoteException, class};
pub use target::{AuthMethod, CallerContext, Engine, Target, TraceInfo};
