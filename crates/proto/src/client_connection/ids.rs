//! The client ID and call ID that identify a call, to its client and to a server's retry cache.

use crate::security::generate_random_bytes;

const CALL_ID_COUNT: u64 = 1 << 31;

/// The IDs that a response repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallIds {
    /// Identifies the client.
    pub client_id: ClientId,
    /// Identifies the call among those of the client. It is not negative.
    pub call_id: i32,
}

/// A client ID. The standard length needs no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientId(IdBytes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum IdBytes {
    /// The length that Hadoop's clients use.
    Standard(AlignedId),
    /// A forwarded ID of any other length.
    Other(Box<[u8]>),
}

/// Without the alignment, a move of the ID would load bytes that span two earlier stores, which
/// stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
struct AlignedId([u8; 16]);

/// Maps the sequence numbers of one client's calls to IDs that never repeat. Call IDs wrap after
/// 2^31 calls, which can take only minutes, so the client ID changes at each wrap.
#[derive(Clone, Copy, Debug)]
pub struct IdGenerator(u128);

impl ClientId {
    /// Copies `bytes`.
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Self {
        Self(match bytes.as_array() {
            Some(&bytes) => IdBytes::Standard(AlignedId(bytes)),
            None => IdBytes::Other(bytes.into()),
        })
    }

    /// The ID as it is on the wire.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            IdBytes::Standard(id) => &id.0,
            IdBytes::Other(bytes) => bytes,
        }
    }

    /// The fixed-size comparison needs no call to `memcmp`.
    #[inline(always)]
    pub(super) fn matches(&self, other: &[u8]) -> bool {
        match &self.0 {
            IdBytes::Standard(id) => other.as_array() == Some(&id.0),
            IdBytes::Other(bytes) => **bytes == *other,
        }
    }
}

impl IdGenerator {
    /// Uses the system's random source, because no two clients may share retry cache entries.
    pub fn random() -> Self {
        Self(u128::from_be_bytes(generate_random_bytes()))
    }

    /// The client ID of call number `sequence`.
    #[inline]
    pub fn get_client_id(self, sequence: u64) -> [u8; 16] {
        (self.0 ^ u128::from(sequence / CALL_ID_COUNT)).to_be_bytes()
    }

    /// The IDs of call number `sequence`.
    #[inline]
    pub fn get_ids(self, sequence: u64) -> CallIds {
        CallIds {
            client_id: ClientId::new(&self.get_client_id(sequence)),
            call_id: (sequence % CALL_ID_COUNT) as i32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn client_id_changes_when_the_call_id_wraps() {
        let generator = IdGenerator::random();
        let [first, last, wrapped] =
            [0, CALL_ID_COUNT - 1, CALL_ID_COUNT].map(|sequence| generator.get_ids(sequence));
        assert_eq!([first.call_id, last.call_id, wrapped.call_id], [0, i32::MAX, 0]);
        assert_eq!(first.client_id, last.client_id);
        assert_ne!(first.client_id, wrapped.client_id);
        assert_ne!(first, IdGenerator::random().get_ids(0));
    }
}
