//! Why a call has no result.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ringcall_proto::wire::{DecodeError, EncodeError};
use ringcall_proto::{ErrorCode, RemoteException, class};

/// Why a call has no result. On a server it is always [`Error::Remote`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The server, or an interceptor, responded with an exception.
    Remote(RemoteException),
    /// No connection could be opened.
    Connect {
        /// The address as it was given.
        server: Arc<str>,
        /// The error of the last address that was tried.
        cause: Arc<io::Error>,
    },
    /// The connection ended before the response arrived.
    ConnectionLost {
        /// The address as it was given.
        server: Arc<str>,
        /// Why the connection ended.
        cause: Arc<io::Error>,
        /// Whether the request may have reached the server.
        sent: bool,
    },
    /// No response arrived in time.
    Timeout {
        /// The address as it was given.
        server: Arc<str>,
        /// The timeout that expired.
        timeout: Duration,
        /// Whether the request may have reached the server.
        sent: bool,
    },
    /// The server violated the protocol or the limit on a response's size, so the client closed the
    /// connection.
    BadResponse {
        /// The address as it was given.
        server: Arc<str>,
        /// The violation.
        cause: Arc<str>,
    },
    /// The request could not be encoded.
    Encode(EncodeError),
    /// The call succeeded, but its response is not of the expected type.
    Decode(DecodeError),
    /// The client's unsent calls have reached
    /// [`max_queued_bytes`](crate::client::ClientBuilder::max_queued_bytes).
    QueueFull {
        /// The value of `max_queued_bytes`.
        limit: usize,
    },
    /// The caller dropped the call's future. Only interceptors see this.
    Cancelled,
    /// The client's I/O thread has failed, and has logged why.
    Stopped,
}

/// The category of an [`Error`]. A remote exception is classified by its exact Java class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// `FileNotFoundException`.
    NotFound,
    /// `FileAlreadyExistsException`.
    AlreadyExists,
    /// `AccessControlException` or `AuthorizationException`.
    PermissionDenied,
    /// `SaslException` or `InvalidToken`.
    Unauthenticated,
    /// `IllegalArgumentException`.
    InvalidArgument,
    /// The server lacks the method, the protocol or its version.
    Unsupported,
    /// `StandbyException` or `ObserverRetryOnActiveException`: another server must take the call.
    Standby,
    /// `RetriableException`: the same server may take the call later.
    Retriable,
    /// A remote exception of any other class. Later versions may classify more classes.
    OtherRemote,
    /// [`Error::Connect`].
    Connect,
    /// [`Error::ConnectionLost`].
    ConnectionLost,
    /// [`Error::Timeout`].
    Timeout,
    /// [`Error::BadResponse`].
    BadResponse,
    /// [`Error::Encode`].
    Encode,
    /// [`Error::Decode`].
    Decode,
    /// [`Error::QueueFull`].
    QueueFull,
    /// [`Error::Cancelled`].
    Cancelled,
    /// [`Error::Stopped`].
    Stopped,
}

impl Error {
    /// The category, to match on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Remote(exception) => match exception.class_name() {
                class::FILE_NOT_FOUND => ErrorKind::NotFound,
                class::FILE_ALREADY_EXISTS => ErrorKind::AlreadyExists,
                class::ACCESS_CONTROL | class::AUTHORIZATION => ErrorKind::PermissionDenied,
                class::SASL | class::INVALID_TOKEN => ErrorKind::Unauthenticated,
                class::ILLEGAL_ARGUMENT => ErrorKind::InvalidArgument,
                class::NO_SUCH_METHOD | class::NO_SUCH_PROTOCOL | class::VERSION_MISMATCH => {
                    ErrorKind::Unsupported
                }
                class::STANDBY | class::OBSERVER_RETRY_ON_ACTIVE => ErrorKind::Standby,
                class::RETRIABLE => ErrorKind::Retriable,
                _ => ErrorKind::OtherRemote,
            },
            Self::Connect { .. } => ErrorKind::Connect,
            Self::ConnectionLost { .. } => ErrorKind::ConnectionLost,
            Self::Timeout { .. } => ErrorKind::Timeout,
            Self::BadResponse { .. } => ErrorKind::BadResponse,
            Self::Encode(_) => ErrorKind::Encode,
            Self::Decode(_) => ErrorKind::Decode,
            Self::QueueFull { .. } => ErrorKind::QueueFull,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::Stopped => ErrorKind::Stopped,
        }
    }

    /// The exception, if the server or an interceptor raised one.
    pub fn remote(&self) -> Option<&RemoteException> {
        match self {
            Self::Remote(exception) => Some(exception),
            _ => None,
        }
    }

    /// Whether the method may have run. If not, making the call again cannot repeat its effect.
    pub fn may_have_run(&self) -> bool {
        match self {
            Self::Remote(exception) => {
                matches!(exception.code(), ErrorCode::Application | ErrorCode::SerializingResponse)
                    && !matches!(self.kind(), ErrorKind::Standby | ErrorKind::Retriable)
            }
            Self::Connect { .. } | Self::Encode(_) | Self::QueueFull { .. } => false,
            Self::ConnectionLost { sent, .. } | Self::Timeout { sent, .. } => *sent,
            Self::BadResponse { .. } | Self::Decode(_) | Self::Cancelled | Self::Stopped => true,
        }
    }

    /// The exception for a gateway, whose method does nothing but this one call.
    ///
    /// | Error | Exception |
    /// |---|---|
    /// | a remote exception | unchanged, even if it lets the client resend the call |
    /// | the call never reached the upstream | `StandbyException`, so that the client fails over |
    /// | [`Self::QueueFull`] | `RetriableException` |
    /// | anything else | `java.io.IOException` |
    pub fn pass_through(self) -> RemoteException {
        match self {
            Self::Remote(exception) => exception,
            Self::Connect { .. }
            | Self::ConnectionLost { sent: false, .. }
            | Self::Timeout { sent: false, .. } => RemoteException::standby(self.to_string()),
            Self::QueueFull { .. } => RemoteException::retriable(self.to_string()),
            other => other.into(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe_delivery =
            |sent: &bool| if *sent { "the call may have run" } else { "the call was not sent" };
        match self {
            Self::Remote(exception) => exception.fmt(f),
            Self::Connect { server, cause } => write!(f, "cannot connect to {server}: {cause}"),
            Self::ConnectionLost { server, cause, sent } => {
                write!(f, "lost the connection to {server}: {cause}; {}", describe_delivery(sent))
            }
            Self::Timeout { server, timeout, sent } => {
                write!(
                    f,
                    "no response from {server} within {timeout:?}; {}",
                    describe_delivery(sent)
                )
            }
            Self::BadResponse { server, cause } => write!(f, "bad response from {server}: {cause}"),
            Self::Encode(error) => write!(f, "cannot encode the request: {error}"),
            Self::Decode(error) => write!(f, "cannot decode the response: {error}"),
            Self::QueueFull { limit } => write!(
                f,
                "the client's unsent calls have reached max_queued_bytes, which is {limit}; {}",
                describe_delivery(&false)
            ),
            Self::Cancelled => f.write_str("the call was cancelled"),
            Self::Stopped => f.write_str("the client has stopped"),
        }
    }
}

/// Not derived, because the source would be the `Arc`, which does not downcast to `io::Error`.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Connect { cause, .. } | Self::ConnectionLost { cause, .. } => Some(&**cause),
            _ => None,
        }
    }
}

impl From<RemoteException> for Error {
    fn from(exception: RemoteException) -> Self {
        Self::Remote(exception)
    }
}

/// Lets a method fail because a call of its own has. The other method's exception keeps its class
/// and text. Anything else becomes a `java.io.IOException`, a rejection such as `StandbyException`
/// too: this method has run, and its client must not resend the call.
impl From<Error> for RemoteException {
    fn from(error: Error) -> Self {
        match error.remote().filter(|_| error.may_have_run()) {
            Some(thrown) => Self::new(thrown.class_name().to_owned(), thrown.message()),
            None => Self::io(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pass_through_keeps_a_rejection() {
        let rejections = [class::STANDBY, class::RETRIABLE, class::OBSERVER_RETRY_ON_ACTIVE]
            .map(|class| RemoteException::new(class, "later"));
        for rejection in rejections.into_iter().chain([RemoteException::not_run("busy")]) {
            let nested = Error::Remote(rejection.clone());
            assert_eq!(
                RemoteException::from(nested.clone()),
                RemoteException::io(rejection.to_string())
            );
            assert_eq!(nested.pass_through(), rejection);
        }
        let missing = RemoteException::file_not_found("/a");
        assert_eq!(RemoteException::from(Error::Remote(missing.clone())), missing);
    }

    #[test]
    fn pass_through_allows_failover_only_if_the_call_was_not_sent() {
        let server = Arc::<str>::from("nn:8020");
        let cause = Arc::new(io::Error::from(io::ErrorKind::ConnectionReset));
        for (sent, expected) in [(false, class::STANDBY), (true, class::IO)] {
            for error in [
                Error::ConnectionLost { server: server.clone(), cause: cause.clone(), sent },
                Error::Timeout { server: server.clone(), timeout: Duration::ZERO, sent },
            ] {
                assert_eq!(error.pass_through().class_name(), expected);
            }
        }
        assert_eq!(Error::Connect { server, cause }.pass_through().class_name(), class::STANDBY);
        assert_eq!(Error::QueueFull { limit: 1 }.pass_through().class_name(), class::RETRIABLE);
        assert_eq!(Error::Stopped.pass_through().class_name(), class::IO);
    }

    #[test]
    fn kind_follows_the_exception_class() {
        for (exception, expected) in [
            (RemoteException::file_not_found(""), ErrorKind::NotFound),
            (RemoteException::file_already_exists(""), ErrorKind::AlreadyExists),
            (RemoteException::access_control(""), ErrorKind::PermissionDenied),
            (io::Error::from(io::ErrorKind::PermissionDenied).into(), ErrorKind::PermissionDenied),
            (RemoteException::invalid_token(""), ErrorKind::Unauthenticated),
            (RemoteException::illegal_argument(""), ErrorKind::InvalidArgument),
            (RemoteException::standby(""), ErrorKind::Standby),
            (RemoteException::retriable(""), ErrorKind::Retriable),
            (RemoteException::io(""), ErrorKind::OtherRemote),
        ] {
            assert_eq!(Error::Remote(exception).kind(), expected);
        }
    }
}
