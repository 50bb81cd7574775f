//! Delegation tokens: their contents, their verification and their file formats.

mod identifier;
mod types;

mod file;

pub use identifier::DelegationTokenIdentifier;
pub use types::{Token, TokenVerifier, VerifiedToken};
