//! The hash function of the handshake and of key derivation.

use md5::{Digest, Md5};

/// Returns the MD5 hash of the concatenation of `parts`.
pub(super) fn compute_md5(parts: &[&[u8]]) -> [u8; 16] {
    parts.iter().fold(Md5::new(), Md5::chain_update).finalize().into()
}
