//! Kerberos, delegation tokens, wire protection, proxy users and ACLs.
//!
//! A handshake is a state machine: it takes a message, and returns a message or a blocking task.

mod error;
mod java_regex;
mod protection;
mod secret;
#[cfg(test)]
mod test_support;

mod digest;
mod kerberos;
mod keys;
mod token;

pub mod layer;
pub mod relay;

mod policy;

mod server;

pub mod client;

mod handshake;

pub mod fuzzing;

pub use error::access_denied;
pub(crate) use error::sasl_exception;
pub(crate) use handshake::Acceptor;
pub use handshake::{HANDSHAKE_FRAME_BYTES, Initiator, SaslStep, decode_server_message};
pub use keys::RESTART_KEYS;
pub use layer::{Layer, LayerError};
pub(crate) use policy::Identity;
pub use policy::{AuthorizationState, Caller, GroupResolver, Policy};
pub use secret::{Secret, generate_random_bytes};
pub use server::{SecurityOptions, ServerSecurity};
pub use token::{DelegationTokenIdentifier, Token, TokenVerifier, VerifiedToken};
