//! Why a connection ends, and why a call on it fails.

use std::io;
use std::sync::Arc;

use crate::exception::{ErrorCode, RemoteException, class};
use crate::wire::{ResponseError, call_id};

/// Why a connection must be closed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The stream has ended, failed or timed out.
    #[error("{0}")]
    Io(Arc<io::Error>),
    /// The server has violated the protocol or `max_response_bytes`.
    #[error("{0}")]
    BadResponse(Arc<str>),
    /// The server has rejected the connection, and has run none of the calls in flight.
    #[error("{0}")]
    Rejected(RemoteException),
    /// The server has sent a FATAL response, and may have run the calls in flight.
    #[error("{0}")]
    Fatal(RemoteException),
    /// It has no calls, and is retired or has reached `idle_timeout`.
    #[error("the connection has no calls")]
    Idle,
}

/// Why a call leaves its connection without a successful response.
#[derive(Clone, Copy, Debug)]
pub enum CallError<'a> {
    /// The server has responded with an exception.
    Remote(ResponseError<'a>),
    /// Its deadline has passed.
    Timeout {
        /// Whether the server may have received the call.
        is_sent: bool,
    },
    /// The connection has ended.
    Closed {
        /// Why it has ended.
        error: &'a ConnectionError,
        /// Whether the server may have received the call.
        is_sent: bool,
    },
    /// The call was not written, and needs another connection.
    Retired,
    /// [`CallOwner::is_cancelled`](super::CallOwner::is_cancelled) has returned true.
    Cancelled,
}

impl ConnectionError {
    /// Creates [`Self::BadResponse`].
    #[cold]
    pub fn bad_response(reason: impl ToString) -> Self {
        Self::BadResponse(reason.to_string().into())
    }

    /// Classifies a FATAL response by what it means for the calls that it does not name.
    #[cold]
    pub(super) fn from_fatal_response(id: i32, failure: ResponseError<'_>) -> Self {
        let exception = RemoteException::from(failure);
        let is_rejection = match id {
            call_id::CONTEXT | call_id::SASL => true,
            // A draining server sends StandbyException after its last response.
            call_id::NONE => {
                matches!(
                    exception.code(),
                    ErrorCode::FatalVersionMismatch | ErrorCode::FatalUnauthorized
                ) || exception.class_name() == class::STANDBY
            }
            _ => false,
        };
        if is_rejection { Self::Rejected(exception) } else { Self::Fatal(exception) }
    }
}

impl From<io::Error> for ConnectionError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
