//! Why a DIGEST-MD5 handshake failed.

use crate::security::protection::{Levels, NoCommonLevel};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::security) enum DigestError {
    // The peer's message is malformed.
    #[error("the digest message is not UTF-8")]
    NotUtf8,
    #[error("a digest directive has no name")]
    MissingName,
    #[error("a digest directive has no value")]
    MissingValue,
    #[error("a quoted digest value has no closing quote")]
    UnterminatedQuote,
    #[error("the digest message repeats a directive")]
    DuplicateDirective,
    #[error("the digest message has too many directives")]
    TooManyDirectives,
    #[error("the digest message has no {0} directive")]
    MissingDirective(&'static str),
    #[error("the digest's username is not base64")]
    InvalidUserName,

    // The peer violates the protocol.
    #[error("the digest's qop is not one of {0}")]
    LevelNotOffered(Levels),
    #[error("the digest's {0} does not match the challenge")]
    ChallengeMismatch(&'static str),
    #[error("a token cannot request another authorization identity")]
    OtherIdentity,

    // The peer does not know the password.
    #[error("the digest does not match the token's password")]
    InvalidResponse,
    #[error("the server does not know the token's password")]
    InvalidConfirmation,

    // The two configurations are incompatible.
    #[error(transparent)]
    NoCommonLevel(#[from] NoCommonLevel),
}
