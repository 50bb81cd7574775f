//! The per-method options that a build script can set.

use std::fmt;

/// Selects the signature of a trait method and the thread that runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExecutionMode {
    Queued,
    Asynchronous,
    Spawned,
    Inline,
    Urgent,
    Deferred,
}

/// The form of a trait method's signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignatureKind {
    /// `fn(&self, &Call, Request) -> Result<Response, RemoteException>`
    Sync,
    /// The same as an `async fn`, whose future need not be `Send`.
    Async,
    /// The same, with a `Send` future.
    SendFuture,
    /// `fn(&self, Request, Reply<Response>)`
    Deferred,
}

impl ExecutionMode {
    /// Returns the name of the mode's `ringcall::Method` constructor, and its signature.
    pub(crate) fn get_definition(self) -> (&'static str, SignatureKind) {
        match self {
            Self::Queued => ("queued", SignatureKind::Sync),
            Self::Asynchronous => ("asynchronous", SignatureKind::Async),
            Self::Spawned => ("spawned", SignatureKind::SendFuture),
            Self::Inline => ("inline", SignatureKind::Sync),
            Self::Urgent => ("urgent", SignatureKind::Sync),
            Self::Deferred => ("deferred", SignatureKind::Deferred),
        }
    }
}

/// The effect of one of the builder's method lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MethodOption {
    Mode(ExecutionMode),
    NeedsUring,
    Idempotent,
    AtMostOnce,
    ReadOnly,
}

impl MethodOption {
    /// Returns the option that `self` implies, or `self` if it implies no other.
    pub(crate) fn get_implied(self) -> Self {
        match self {
            Self::NeedsUring => Self::Mode(ExecutionMode::Asynchronous),
            Self::ReadOnly => Self::Idempotent,
            other => other,
        }
    }

    /// Returns whether a method cannot have both `self` and `other`.
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        match (self.get_implied(), other.get_implied()) {
            (Self::Mode(left), Self::Mode(right)) => left != right,
            (Self::Idempotent, Self::AtMostOnce) | (Self::AtMostOnce, Self::Idempotent) => true,
            _ => false,
        }
    }
}

impl fmt::Display for MethodOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mode(mode) => mode.get_definition().0,
            Self::NeedsUring => "needs_uring",
            Self::Idempotent => "idempotent",
            Self::AtMostOnce => "at_most_once",
            Self::ReadOnly => "read_only",
        })
    }
}
