//! How a policy continues a call that it has suspended, without knowing the call's type.

use bytes::Bytes;
use ringcall_proto::RemoteException;

/// An encoded response, or the exception to send in its place.
pub(crate) type EncodedResult = Result<Bytes, RemoteException>;

/// How a suspended call continues.
pub(crate) enum Resumption {
    /// The call is queued again, and its preconditions are checked again.
    Requeue,
    /// The call gets this result without running.
    Complete(EncodedResult),
}

/// Owns a suspended call. It must be invoked exactly once, from any thread, and does not block.
pub(crate) type ResumeCallback = Box<dyn FnOnce(Resumption) + Send>;
