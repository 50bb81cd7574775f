//! The SASL handshake: a state machine for each endpoint.

mod step;

mod acceptor;
mod initiator;

#[cfg(test)]
mod tests;

pub(crate) use acceptor::Acceptor;
pub use initiator::{Initiator, decode_server_message};
pub use step::{HANDSHAKE_FRAME_BYTES, SaslStep};
