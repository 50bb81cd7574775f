//! DIGEST-MD5 (RFC 2831), the SASL mechanism of Hadoop's tokens.
//!
//! MD5 and 3DES are obsolete, but Hadoop's clients support nothing newer.

mod error;
mod hash;

mod directives;
mod layer;

mod exchange;

pub(super) use exchange::{Challenge, Session, read_claims};
pub(super) use layer::{DigestLayer, SIGNATURE_BYTES};
