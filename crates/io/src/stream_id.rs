//! The identifier by which a reactor, its backend and its owner refer to a stream.

const INDEX_BITS: u32 = 24;
/// The top four bits stay free, so that a backend can add an operation code.
const GENERATION_BITS: u32 = 36;

/// Identifies a stream of one reactor. After the stream is removed the ID matches no stream, even
/// if a new one reuses its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(u64);

impl StreamId {
    /// For a call that has no stream. Generations start at 1, so it finds none.
    pub const NONE: Self = Self(0);
    pub(crate) const MAX_STREAMS: usize = 1 << INDEX_BITS;

    pub(crate) fn new(index: usize, generation: u64) -> Self {
        Self((generation & ((1 << GENERATION_BITS) - 1)) << INDEX_BITS | index as u64)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize & (Self::MAX_STREAMS - 1)
    }
}
