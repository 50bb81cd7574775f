//! The traits and errors that the request and response bodies of both engines share.

use bytes::{Buf, BufMut, Bytes};

use crate::buffer::{DecodeError, Input, Output};

/// A request or response body that can be decoded.
pub trait Decode: Sized {
    /// Decodes the body from `input`. Trailing bytes are ignored, as in Hadoop.
    fn decode(input: &mut Input<'_>) -> Result<Self, DecodeError>;
}

/// A request or response body that can be encoded.
pub trait Encode {
    /// Appends the body to `output`. After an error, the caller discards the partial output.
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError>;
}

/// The reason that encoding failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EncodeError(Box<str>);

impl EncodeError {
    /// Creates an error with the message `reason`.
    #[cold]
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string().into())
    }
}

/// An undecoded body, for gateways.
///
/// With the protobuf engine it is a message with its length prefix. With the Writable engine a
/// request is the fingerprint, count and arguments, and a response is one `ObjectWritable`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Raw(pub Bytes);

impl Decode for Raw {
    #[inline]
    fn decode(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Ok(Self(input.copy_to_bytes(input.remaining())))
    }
}

impl Encode for Raw {
    #[inline]
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError> {
        output.put(self.0.clone());
        Ok(())
    }
}
