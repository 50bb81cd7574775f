//! Accepts connections and classifies the errors of `accept`, for both backends.

use std::io::{self, ErrorKind};

use socket2::Socket;

use super::interface::{Completion, Completions};

/// The maximum number of `accept` calls in one iteration of the event loop.
pub(crate) const BATCH_SIZE: usize = 64;

/// The state of the listener's backlog after a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backlog {
    Empty,
    /// It may hold more connections.
    Pending,
    /// Descriptors or memory are exhausted, or every call of the batch has failed.
    /// [`Completion::AcceptFailed`] has been reported, and the backend must stop accepting.
    Suspended,
}

/// Accepts up to [`BATCH_SIZE`] connections. An error means that `listener` itself is unusable.
pub(crate) fn accept_batch(
    listener: &Socket,
    completions: &mut Completions,
) -> io::Result<Backlog> {
    accept_batch_with(|| Ok(listener.accept()?.0), completions)
}

fn accept_batch_with(
    mut accept: impl FnMut() -> io::Result<Socket>,
    completions: &mut Completions,
) -> io::Result<Backlog> {
    let mut error_count = 0;
    for _ in 0..BATCH_SIZE {
        match accept() {
            Ok(socket) => completions.other.push_back(Completion::Accepted(socket)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Backlog::Empty),
            Err(error) if is_connection_error(&error) => {
                tracing::debug!("a connection failed before it was accepted: {error}");
                error_count += 1;
                // A security policy can fail every call without removing the connection from the
                // backlog. The listener then stays readable, and retrying would spin.
                if error_count == BATCH_SIZE {
                    let message = format!("{BATCH_SIZE} consecutive attempts failed: {error}");
                    return Ok(suspend_accepting(error.kind(), message, completions));
                }
            }
            Err(error) if is_resource_exhaustion(&error) => {
                let message = format!("{error}; is `ulimit -n` too low?");
                return Ok(suspend_accepting(error.kind(), message, completions));
            }
            Err(error) => {
                let message = format!("the listening socket cannot accept connections: {error}");
                return Err(io::Error::new(error.kind(), message));
            }
        }
    }
    Ok(Backlog::Pending)
}

fn suspend_accepting(kind: ErrorKind, message: String, completions: &mut Completions) -> Backlog {
    completions.other.push_back(Completion::AcceptFailed(io::Error::new(kind, message)));
    Backlog::Suspended
}

/// Whether `error` concerns one connection or one call only, according to accept(2).
pub(crate) fn is_connection_error(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(
            libc::ECONNABORTED
                | libc::ECONNRESET
                | libc::EHOSTDOWN
                | libc::EHOSTUNREACH
                | libc::EINTR
                | libc::ENETDOWN
                | libc::ENETUNREACH
                | libc::ENONET
                | libc::ENOPROTOOPT
                | libc::EOPNOTSUPP
                | libc::EPERM
                | libc::EPROTO
                | libc::ETIMEDOUT
        )
    )
}

fn is_resource_exhaustion(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM | libc::ENOSR)
    )
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    /// Runs a batch whose `accept` fails with `errno`, then succeeds, then finds no connection.
    fn accept_after_error(errno: i32) -> (io::Result<Backlog>, Vec<Completion>) {
        let mut results = [
            Err(io::Error::from_raw_os_error(errno)),
            Socket::new(Domain::IPV4, Type::STREAM, None),
            Err(ErrorKind::WouldBlock.into()),
        ]
        .into_iter();
        let mut completions = Completions::default();
        let backlog = accept_batch_with(|| results.next().unwrap(), &mut completions);
        (backlog, completions.other.into())
    }

    #[test]
    fn connection_errors_do_not_suspend_accepting() {
        for errno in [libc::ECONNABORTED, libc::EPROTO, libc::EPERM, libc::EINTR, libc::ENETDOWN] {
            let (backlog, completions) = accept_after_error(errno);
            assert_eq!(backlog.unwrap(), Backlog::Empty);
            assert!(matches!(completions[..], [Completion::Accepted(_)]), "{completions:?}");
        }
    }

    #[test]
    fn resource_exhaustion_suspends_accepting() {
        for errno in [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM] {
            let (backlog, completions) = accept_after_error(errno);
            assert_eq!(backlog.unwrap(), Backlog::Suspended);
            assert!(matches!(completions[..], [Completion::AcceptFailed(_)]), "{completions:?}");
        }
    }

    #[test]
    fn batch_of_only_errors_suspends_accepting() {
        let mut completions = Completions::default();
        let accept = || Err(io::Error::from_raw_os_error(libc::EPERM));
        assert_eq!(accept_batch_with(accept, &mut completions).unwrap(), Backlog::Suspended);
        let [Completion::AcceptFailed(error)] = completions.other.make_contiguous() else {
            panic!("expected one AcceptFailed");
        };
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }

    #[test]
    fn batch_with_one_success_does_not_suspend_accepting() {
        for success_index in [0, BATCH_SIZE - 1] {
            let mut results = (0..BATCH_SIZE).map(|index| match index == success_index {
                true => Socket::new(Domain::IPV4, Type::STREAM, None),
                false => Err(io::Error::from_raw_os_error(libc::EPERM)),
            });
            let mut completions = Completions::default();
            let backlog = accept_batch_with(|| results.next().unwrap(), &mut completions);
            assert_eq!(backlog.unwrap(), Backlog::Pending);
            assert!(matches!(completions.other.make_contiguous(), [Completion::Accepted(_)]));
        }
    }
}
