//! The error of every decoder.

/// The reason that decoding failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The input violates the wire format.
    #[error("{0}")]
    Malformed(Box<str>),
    /// The input has types other than the expected ones. A server then tries the method's next
    /// overload.
    #[error("{0}")]
    Mismatch(Box<str>),
    /// The decoded value would exceed the memory limit for an input of this size.
    #[error(
        "the message would decode to more than 1 MiB plus 64 times its size, or than the limit"
    )]
    TooLarge,
}

impl DecodeError {
    /// Creates a [`Self::Malformed`] with the message `reason`.
    #[cold]
    pub fn malformed(reason: impl ToString) -> Self {
        Self::Malformed(reason.to_string().into())
    }

    #[cold]
    pub(crate) fn truncated() -> Self {
        Self::malformed("the input is truncated in the middle of a value")
    }
}
