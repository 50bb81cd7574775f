//! The client's side of one connection: the handshake, response matching, timeouts and pings.
//!
//! [`ClientConnection`] does no I/O and reads no clock. Its [`CallOwner`] chooses the IDs of each
//! call, encodes it, and receives its result. A module imports only from the groups above its own.

mod config;
mod error;
mod ids;

mod call_table;
mod handshake;
mod owner;

mod connection;

#[cfg(test)]
mod tests;

pub use config::{ClientIdentity, ConnectionConfig, ConnectionTarget};
pub use connection::ClientConnection;
pub use error::{CallError, ConnectionError};
pub use handshake::{Authentication, ClientStep, TaskResult};
pub use ids::{CallIds, ClientId, IdGenerator};
pub use owner::{CallOwner, Submission, Transmit};
