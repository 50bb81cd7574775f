//! What a gateway needs to pass a client's identity on to its upstream: the relay of a token's SASL
//! exchange, and a caller context that the client cannot forge.

mod caller_context;
mod token;

mod wrapped_frames;

pub use caller_context::create_gateway_context;
pub(super) use token::TokenExchange;
pub use token::{RelayedToken, SaslChannel, TokenRelay};
pub(crate) use wrapped_frames::WrappedFrameScanner;
