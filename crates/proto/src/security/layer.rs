//! The SASL security layer: converts frames to signed or encrypted WRAP frames, and back.

use std::fmt;

use super::digest::DigestLayer;
use super::kerberos::KerberosLayer;
use super::keys::ACCEPT_UNWRAPPED;
use super::protection::Protection;
use crate::buffer::{DecodeError, Input, Output};
use crate::system::GssError;
use crate::wire::sasl::{Endpoint, put_wrap_header, read_wrap_token};
use crate::wire::{FrameStatus, LENGTH_BYTES};

/// An upper bound on the bytes that wrapping adds to a frame.
const OVERHEAD_BYTES: usize = 128;

/// The keys and sequence numbers of one connection with integrity or privacy.
pub struct Layer {
    mechanism: Mechanism,
    level: Protection,
    endpoint: Endpoint,
    /// Set for the Go client, which does not wrap its requests.
    accepts_unwrapped: bool,
}

pub(super) enum Mechanism {
    Digest(Box<DigestLayer>),
    Kerberos(KerberosLayer),
}

/// Why a frame could not be wrapped or unwrapped. The connection must be closed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LayerError {
    /// The local GSSAPI library failed.
    #[error("cannot wrap a frame: {0}")]
    WrapFailed(GssError),
    /// The peer's frame is not a valid WRAP frame.
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    /// The peer's DIGEST-MD5 token failed verification. The cause is withheld, so that the error
    /// is no padding oracle.
    #[error("a wrapped frame was modified, replayed or reordered")]
    InvalidDigestToken,
    /// The peer's Kerberos token failed verification.
    #[error("a wrapped frame is rejected: {0}")]
    InvalidKerberosToken(GssError),
    /// The server did not wrap a frame.
    #[error("received an unwrapped frame after {0} was negotiated")]
    UnwrappedResponse(Protection),
    /// The client did not wrap a frame.
    #[error(
        "received an unwrapped frame after {0} was negotiated; \
         the Go client does this with Kerberos, and needs {ACCEPT_UNWRAPPED}=true"
    )]
    UnwrappedRequest(Protection),
}

impl Layer {
    /// Returns `None` if `level` needs no wrapping.
    pub(super) fn new(mechanism: Mechanism, level: Protection, endpoint: Endpoint) -> Option<Self> {
        let layer = Self { mechanism, level, endpoint, accepts_unwrapped: false };
        (level > Protection::Authentication).then_some(layer)
    }

    /// Sets whether unwrapped frames are accepted until the peer sends its first wrapped one.
    pub(super) fn accept_unwrapped(self, accepts_unwrapped: bool) -> Self {
        Self { accepts_unwrapped, ..self }
    }

    /// Whether the level is privacy, rather than integrity.
    pub fn is_encrypted(&self) -> bool {
        self.level == Protection::Privacy
    }

    /// The input size that takes a few hundred microseconds to wrap or unwrap. An event loop passes
    /// larger inputs to the blocking pool.
    pub fn max_inline_bytes(&self) -> usize {
        match (&self.mechanism, self.level) {
            (Mechanism::Digest(_), Protection::Privacy) => 2 << 10,
            (Mechanism::Digest(_), _) => 64 << 10,
            (Mechanism::Kerberos(_), _) => 16 << 10,
        }
    }

    /// Wraps complete frames. Each gets its own token, which the Go client requires.
    pub fn wrap(&mut self, frames: &[u8], out: &mut Output) -> Result<(), LayerError> {
        out.reserve(frames.len() + OVERHEAD_BYTES);
        for frame in split_frames(frames) {
            match &mut self.mechanism {
                Mechanism::Digest(layer) => {
                    put_wrap_header(self.endpoint, layer.get_token_len(frame.len()), out);
                    layer.wrap(frame, out.tail());
                }
                Mechanism::Kerberos(layer) => {
                    let write_token = |token: &[u8]| {
                        put_wrap_header(self.endpoint, token.len(), out);
                        out.tail().extend_from_slice(token);
                    };
                    layer.wrap(frame, write_token).map_err(LayerError::WrapFailed)?;
                }
            }
        }
        Ok(())
    }

    /// Appends the payloads of complete WRAP frames to `out`, up to the first invalid frame. A
    /// payload may end in the middle of an inner frame.
    pub fn unwrap(&mut self, frames: &[u8], out: &mut Vec<u8>) -> Result<(), LayerError> {
        out.reserve(frames.len());
        for frame in split_frames(frames) {
            let token = read_wrap_token(self.endpoint, &frame[LENGTH_BYTES..])?;
            self.accepts_unwrapped &= token.is_none();
            match (token, &mut self.mechanism) {
                (Some(token), Mechanism::Digest(layer)) => {
                    layer.unwrap(token, out).map_err(|_| LayerError::InvalidDigestToken)?;
                }
                (Some(token), Mechanism::Kerberos(layer)) => {
                    layer.unwrap(token, out).map_err(LayerError::InvalidKerberosToken)?;
                }
                (None, _) if self.accepts_unwrapped => out.extend_from_slice(frame),
                (None, _) => {
                    return Err(match self.endpoint {
                        Endpoint::Client => LayerError::UnwrappedResponse(self.level),
                        Endpoint::Server => LayerError::UnwrappedRequest(self.level),
                    });
                }
            }
        }
        Ok(())
    }
}

/// Omits the keys.
impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer").field("level", &self.level).finish_non_exhaustive()
    }
}

/// Returns each complete frame of `frames`, including its length prefix.
pub(super) fn split_frames(frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut input = Input::new(frames);
    std::iter::from_fn(move || {
        let start = input.rest();
        let FrameStatus::Complete(frame) = input.next_frame(usize::MAX) else { return None };
        Some(&start[..LENGTH_BYTES + frame.rest().len()])
    })
}
