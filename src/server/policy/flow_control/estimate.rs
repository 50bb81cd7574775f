//! Predicts the size of a call's response from the recent responses of its method.

use super::size_class::SMALL_MESSAGE_BYTES;

/// Smaller responses count as this size.
const MIN_LOG2_BYTES: u8 = 8;

/// The size of a recent response, rounded up to a power of two. A larger response raises it at once,
/// and each smaller one halves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SizeEstimate {
    /// 0 until the first response.
    log2_bytes: u8,
}

impl SizeEstimate {
    pub(super) fn record(&mut self, response_bytes: usize) {
        let log2_bytes = response_bytes.next_power_of_two().ilog2() as u8;
        self.log2_bytes = log2_bytes.max(self.log2_bytes.saturating_sub(1)).max(MIN_LOG2_BYTES);
    }

    /// Whether it is at its minimum, and [`Self::record`] would leave it there.
    #[inline]
    pub(super) fn stays_minimal(self, response_bytes: usize) -> bool {
        self.log2_bytes == MIN_LOG2_BYTES && response_bytes <= 1 << MIN_LOG2_BYTES
    }

    /// This estimate, or `fallback` if this one has recorded no response.
    #[inline]
    pub(super) fn or(self, fallback: Self) -> Self {
        if self.log2_bytes == 0 { fallback } else { self }
    }

    #[inline]
    pub(super) fn bytes(self) -> Option<usize> {
        (self.log2_bytes > 0).then(|| 1 << self.log2_bytes)
    }

    #[inline]
    pub(super) fn is_large(self) -> bool {
        u32::from(self.log2_bytes) > SMALL_MESSAGE_BYTES.ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimate_rises_at_once_and_halves_with_each_smaller_response() {
        let mut estimate = SizeEstimate::default();
        assert_eq!(estimate.bytes(), None);
        let estimates = [0, 4096, 4097, 10, 10].map(|response_bytes| {
            estimate.record(response_bytes);
            (estimate.bytes().unwrap(), estimate.is_large())
        });
        assert_eq!(
            estimates,
            [(256, false), (4096, false), (8192, true), (4096, false), (2048, false)]
        );
    }
}
