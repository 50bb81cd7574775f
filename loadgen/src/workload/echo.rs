//! The request of an echo, and the check of its response.

use fastrand::Rng;
use ringcall::Bytes;
use ringcall::codec::Output;
use ringcall::prost::Message;
use ringcall::prost::bytes::BufMut;

const SEQUENCE_BYTES: usize = 8;
/// A request of at least this size is sent by reference; a smaller one is cheaper to copy.
const SHARED_BYTES: usize = 8 << 10;

/// A `BytesValue` whose payload starts with the call's sequence number, so that a mismatched
/// response is detected. A payload shorter than [`SEQUENCE_BYTES`] has no sequence number.
pub struct Echo {
    prefix: Vec<u8>,
    has_sequence: bool,
    suffix: Bytes,
}

impl Echo {
    pub fn new(size: usize) -> Self {
        let mut payload = vec![0; size];
        Rng::with_seed(0).fill(&mut payload);
        let message = Bytes::from(payload.encode_length_delimited_to_vec());
        let payload_offset = message.len() - size;
        let has_sequence = size >= SEQUENCE_BYTES;
        let suffix =
            message.slice(payload_offset + if has_sequence { SEQUENCE_BYTES } else { 0 }..);
        Self { prefix: message[..payload_offset].into(), has_sequence, suffix }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.prefix.len() + usize::from(self.has_sequence) * SEQUENCE_BYTES + self.suffix.len()
    }

    #[inline]
    pub fn put(&self, sequence: u64, out: &mut Output) {
        out.put_slice(&self.prefix);
        if self.has_sequence {
            out.put_slice(&sequence.to_le_bytes());
        }
        put_bytes(&self.suffix, out);
    }

    #[inline]
    pub fn matches(&self, sequence: u64, response: &[u8]) -> bool {
        let mut rest = response.strip_prefix(&self.prefix[..]);
        if self.has_sequence {
            rest = rest.and_then(|rest| rest.strip_prefix(&sequence.to_le_bytes()));
        }
        rest.is_some_and(|rest| rest == self.suffix)
    }
}

#[inline]
pub fn put_bytes(bytes: &Bytes, out: &mut Output) {
    if bytes.len() < SHARED_BYTES { out.put_slice(bytes) } else { out.put(bytes.clone()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn echo_is_a_bytes_value_and_matches_only_its_sequence_number() {
        for size in [0, 1, 7, 8, 64, 200, 100_000] {
            let echo = Echo::new(size);
            let mut out = Output::new();
            echo.put(5, &mut out);
            let bytes = out.into_bytes();
            assert_eq!(Vec::<u8>::decode_length_delimited(&bytes[..]).unwrap().len(), size);
            assert_eq!(bytes.len(), echo.len());
            assert!(echo.matches(5, &bytes));
            assert_eq!(echo.matches(6, &bytes), size < SEQUENCE_BYTES);
            assert!(!echo.matches(5, &bytes[..bytes.len() - 1]));
        }
    }
}
