//! DIGEST-MD5's signing and encryption of the messages that follow the handshake.

use std::array;

use cbc::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use subtle::ConstantTimeEq;

use super::hash::compute_md5;
use crate::security::protection::Protection;
use crate::wire::sasl::Endpoint;

const MAC_BYTES: usize = 10;
const BLOCK_BYTES: usize = 8;
/// A two-byte version and the message's sequence number.
const TRAILER_BYTES: usize = 6;
/// What follows a message that is signed and not encrypted.
pub(in crate::security) const SIGNATURE_BYTES: usize = MAC_BYTES + TRAILER_BYTES;

/// Both directions of one connection.
pub(in crate::security) struct DigestLayer {
    outbound: Signer,
    inbound: Signer,
    /// Set for privacy. Each CBC chain continues from one message to the next.
    ciphers: Option<Box<(cbc::Encryptor<TdesEde2>, cbc::Decryptor<TdesEde2>)>>,
}

/// A token failed verification. It has no cause, so that it cannot serve as a padding oracle.
#[derive(Debug)]
pub(in crate::security) struct InvalidToken;

struct Signer {
    /// Keyed once, and cloned for each message.
    hmac: Hmac<Md5>,
    next_sequence_number: u32,
}

impl DigestLayer {
    pub(super) fn new(key: &[u8; 16], level: Protection, endpoint: Endpoint) -> Self {
        let [outbound, inbound] = match endpoint {
            Endpoint::Client => ["client-to-server", "server-to-client"],
            Endpoint::Server => ["server-to-client", "client-to-server"],
        };
        Self {
            outbound: Signer::new(key, outbound),
            inbound: Signer::new(key, inbound),
            ciphers: (level == Protection::Privacy)
                .then(|| Box::new((create_cipher(key, outbound), create_cipher(key, inbound)))),
        }
    }

    /// Returns the length of the token for a message of `len` bytes.
    pub(in crate::security) fn get_token_len(&self, len: usize) -> usize {
        len + self.get_padding_len(len) + SIGNATURE_BYTES
    }

    /// Appends the token for `message` to `out`.
    pub(in crate::security) fn wrap(&mut self, message: &[u8], out: &mut Vec<u8>) {
        let (mac, trailer) = self.outbound.sign_message(message);
        let start = out.len();
        let padding = self.get_padding_len(message.len());
        out.extend_from_slice(message);
        out.resize(out.len() + padding, padding as u8);
        out.extend_from_slice(&mac);
        if let Some((encryptor, _)) = self.ciphers.as_deref_mut() {
            encryptor.encrypt_blocks(Array::slice_as_chunks_mut(&mut out[start..]).0);
        }
        out.extend_from_slice(&trailer);
    }

    /// Appends the message in `token` to `out`. Fails unless `token` is the peer's next in sequence.
    pub(in crate::security) fn unwrap(
        &mut self,
        token: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), InvalidToken> {
        let start = out.len();
        let message_len = self.decrypt_and_verify(token, out);
        out.truncate(start + message_len.unwrap_or(0));
        message_len.map(drop).ok_or(InvalidToken)
    }

    /// Appends the token's decrypted body to `out`, and returns the length of the message in it.
    fn decrypt_and_verify(&mut self, token: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (body, trailer) = token.split_last_chunk::<TRAILER_BYTES>()?;
        let start = out.len();
        out.extend_from_slice(body);
        let body = &mut out[start..];
        if let Some((_, decryptor)) = self.ciphers.as_deref_mut() {
            let (blocks, []) = Array::slice_as_chunks_mut(body) else { return None };
            decryptor.decrypt_blocks(blocks);
        }
        let (padded, mac) = body.split_last_chunk::<MAC_BYTES>()?;
        let padding = match self.ciphers {
            Some(_) => usize::from(*padded.last()?).clamp(1, BLOCK_BYTES),
            None => 0,
        };
        let (message, pad) = padded.split_at(padded.len().saturating_sub(padding));
        let (expected_mac, expected_trailer) = self.inbound.sign_message(message);
        let is_valid = mac.ct_eq(&expected_mac)
            & trailer.ct_eq(&expected_trailer)
            & pad.ct_eq(&[padding as u8; BLOCK_BYTES][..padding]);
        bool::from(is_valid).then_some(message.len())
    }

    fn get_padding_len(&self, len: usize) -> usize {
        self.ciphers.as_ref().map_or(0, |_| BLOCK_BYTES - (len + MAC_BYTES) % BLOCK_BYTES)
    }
}

impl Signer {
    fn new(session_key: &[u8; 16], direction: &str) -> Self {
        let label = format!("Digest session key to {direction} signing key magic constant");
        let key = compute_md5(&[session_key, label.as_bytes()]);
        Self {
            hmac: Hmac::new_from_slice(&key).expect("HMAC accepts any key length"),
            next_sequence_number: 0,
        }
    }

    /// Returns the MAC and the trailer of the next message.
    fn sign_message(&mut self, message: &[u8]) -> ([u8; MAC_BYTES], [u8; TRAILER_BYTES]) {
        let sequence_number @ [a, b, c, d] = self.next_sequence_number.to_be_bytes();
        // Java's sequence number wraps around too.
        self.next_sequence_number = self.next_sequence_number.wrapping_add(1);
        let hmac = self
            .hmac
            .clone()
            .chain_update(sequence_number)
            .chain_update(message)
            .finalize()
            .into_bytes();
        (array::from_fn(|index| hmac[index]), [0, 1, a, b, c, d])
    }
}

fn create_cipher<C: KeyIvInit>(session_key: &[u8; 16], direction: &str) -> C {
    let label = format!("Digest H(A1) to {direction} sealing key magic constant");
    let sealing_key = compute_md5(&[session_key, label.as_bytes()]);
    // DES takes seven bits from each byte of a key, and ignores the lowest.
    let bits = u128::from_be_bytes(sealing_key);
    let key: [u8; 16] = array::from_fn(|index| (bits << (7 * index) >> 120) as u8);
    C::new_from_slices(&key, &sealing_key[8..]).expect("the sizes are those of two-key 3DES")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn create_layers(is_encrypted: bool) -> (DigestLayer, DigestLayer) {
        let level = if is_encrypted { Protection::Privacy } else { Protection::Integrity };
        let create_layer = |endpoint| DigestLayer::new(&[7; 16], level, endpoint);
        (create_layer(Endpoint::Client), create_layer(Endpoint::Server))
    }

    fn wrap_message(layer: &mut DigestLayer, message: &[u8]) -> Vec<u8> {
        let mut token = Vec::new();
        layer.wrap(message, &mut token);
        token
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn messages_arrive_once_and_in_order(is_encrypted: bool, messages in vec(any::<Vec<u8>>(), 1..5)) {
            let (mut sender, mut receiver) = create_layers(is_encrypted);
            let mut received = Vec::new();
            let mut token = Vec::new();
            for message in &messages {
                token = wrap_message(&mut sender, message);
                prop_assert_eq!(token.len(), sender.get_token_len(message.len()));
                receiver.unwrap(&token, &mut received).unwrap();
            }
            prop_assert!(receiver.unwrap(&token, &mut received).is_err(), "replayed");
            prop_assert_eq!(received, messages.concat());
        }

        #[test]
        fn modified_truncated_or_reflected_token_is_rejected(
            is_encrypted: bool, message: Vec<u8>, index: Index, flipped_bits in 1..=255_u8,
        ) {
            let token = wrap_message(&mut create_layers(is_encrypted).0, &message);
            let mut modified = token.clone();
            *index.get_mut(&mut modified) ^= flipped_bits;
            let mut received = Vec::new();
            prop_assert!(create_layers(is_encrypted).1.unwrap(&modified, &mut received).is_err());
            prop_assert!(create_layers(is_encrypted).1.unwrap(&token[..index.index(token.len())], &mut received).is_err());
            prop_assert!(create_layers(is_encrypted).0.unwrap(&token, &mut received).is_err());
            prop_assert!(received.is_empty());
        }
    }
}
