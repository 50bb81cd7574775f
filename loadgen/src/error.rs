//! The error that selects exit status 2.

use std::fmt;

/// An invalid command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

/// Wraps `message`, including its chain of causes, in a [`UsageError`].
pub fn usage_error(message: impl fmt::Display) -> UsageError {
    UsageError(format!("{message:#}"))
}
