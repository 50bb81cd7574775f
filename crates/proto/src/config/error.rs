//! The error of every configuration operation.

use std::fmt;
use std::path::{Path, PathBuf};

use super::property::Origin;

/// Why a configuration cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or directory cannot be read.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file or directory.
        path: PathBuf,
        /// The cause.
        problem: String,
    },
    /// A key is unknown, or its value is invalid.
    #[error("{key} ({origin}): {problem}")]
    Key {
        /// The key.
        key: String,
        /// Where it was set.
        origin: Origin,
        /// The cause.
        problem: String,
    },
}

impl Error {
    pub(super) fn in_file(path: &Path, reason: impl fmt::Display) -> Self {
        Self::File { path: path.to_owned(), problem: reason.to_string() }
    }
}
