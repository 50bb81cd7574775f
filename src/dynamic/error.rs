//! The error type of dynamic calls.

/// The reason that a request could not be built, or a response could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);
