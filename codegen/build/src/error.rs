//! The error type of this crate.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::{fmt, io};

/// The reason that code generation failed.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn read(path: &Path, error: &io::Error) -> Self {
        Self(format!("cannot read {}: {error}", path.display()))
    }

    pub(crate) fn unsupported_input(reason: impl fmt::Display) -> Self {
        Self(format!("cannot generate Rust code from these .proto files: {reason}"))
    }
}

/// Prints the plain message, because a build script's `main` reports errors with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Runs `operation` and converts a panic to an error. protox, prost-build and prettyplease report
/// some unsupported inputs only by panicking.
pub(crate) fn catch_panic<T>(operation: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(Error::unsupported_input(message.unwrap_or("a dependency of the generator panicked")))
    })
}
