//! Why a server does not start.

use std::io;

use ringcall_proto::config;

use crate::server::dispatch::router::RegistrationError;

/// The error of [`ServerBuilder::try_start`](crate::ServerBuilder::try_start). It converts into the
/// `io::Error` that [`ServerBuilder::start`](crate::ServerBuilder::start) returns.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A key or a builder setting has an invalid value.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// The protocols conflict.
    #[error(transparent)]
    Registration(#[from] RegistrationError),
    /// The server has a spawned method, but no tokio runtime.
    #[error(
        "the spawned method {method} needs a tokio runtime: start the server inside one, or pass \
         one to ServerBuilder::runtime"
    )]
    MissingRuntime {
        /// The protocol and name of the first spawned method.
        method: String,
    },
    /// The RPC address cannot be resolved or bound.
    #[error(transparent)]
    Listen(io::Error),
    /// The admin address cannot be bound.
    #[error("cannot serve the admin pages on {address}: {cause}")]
    AdminListen {
        /// The address as it was given.
        address: String,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A gateway's upstream does not fit its configuration.
    #[error(transparent)]
    Upstream(Box<dyn std::error::Error + Send + Sync>),
    /// A core, a thread, a descriptor or the requested I/O backend is unavailable.
    #[error(transparent)]
    Resource(#[from] io::Error),
}

/// The result contains the [`config::Error`] of [`StartError::Config`], is the `io::Error` of
/// [`StartError::Listen`] or [`StartError::Resource`], and otherwise contains the `StartError`.
impl From<StartError> for io::Error {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Listen(error) | StartError::Resource(error) => error,
            StartError::Config(error) => Self::new(io::ErrorKind::InvalidInput, error),
            StartError::AdminListen { ref cause, .. } => Self::new(cause.kind(), error),
            StartError::Registration(_)
            | StartError::MissingRuntime { .. }
            | StartError::Upstream(_) => Self::new(io::ErrorKind::InvalidInput, error),
        }
    }
}
