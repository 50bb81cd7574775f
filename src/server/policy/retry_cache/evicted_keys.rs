//! Remembers, in fixed memory, which keys were evicted before they expired.

use std::mem;

const PROBE_COUNT: u64 = 4;

/// Two Bloom filters, each for the evictions of one expiry period. A key is found until its entry
/// would have expired. A false positive only refuses a resend.
pub(super) struct EvictedKeys {
    word_count: usize,
    period_ns: u64,
    current: Option<Filter>,
    previous: Option<Filter>,
}

struct Filter {
    words: Box<[u64]>,
    created_ns: u64,
    /// When the last of its keys expires.
    expires_ns: u64,
}

impl EvictedKeys {
    /// It takes up at most `bytes`, and nothing until a key is evicted. No entry lives longer than
    /// `period_ns`.
    pub(super) fn new(bytes: usize, period_ns: u64) -> Self {
        Self { word_count: bytes / 2 / size_of::<u64>(), period_ns, current: None, previous: None }
    }

    pub(super) fn insert(&mut self, key_hash: u64, expires_ns: u64, now_ns: u64) {
        let is_full = |filter: &Filter| now_ns.saturating_sub(filter.created_ns) >= self.period_ns;
        if self.current.as_ref().is_some_and(is_full) {
            // The previous filter's last key was evicted over a period ago, and so has expired.
            self.previous = mem::take(&mut self.current);
        }
        let filter = self.current.get_or_insert_with(|| Filter {
            words: vec![0; self.word_count].into(),
            created_ns: now_ns,
            expires_ns,
        });
        filter.expires_ns = filter.expires_ns.max(expires_ns);
        for (index, mask) in get_probes(key_hash, self.word_count) {
            filter.words[index] |= mask;
        }
    }

    pub(super) fn may_contain(&self, key_hash: u64) -> bool {
        self.current.iter().chain(&self.previous).any(|filter| {
            get_probes(key_hash, self.word_count)
                .all(|(index, mask)| filter.words[index] & mask > 0)
        })
    }

    /// Frees the filters whose keys have all expired.
    pub(super) fn remove_expired(&mut self, now_ns: u64) {
        self.current.take_if(|filter| filter.expires_ns <= now_ns);
        self.previous.take_if(|filter| filter.expires_ns <= now_ns);
    }
}

/// The word index and the bit mask of each probe, by double hashing.
fn get_probes(key_hash: u64, word_count: usize) -> impl Iterator<Item = (usize, u64)> {
    (0..PROBE_COUNT).map(move |probe| {
        let hash = key_hash.wrapping_add(probe.wrapping_mul(key_hash.rotate_left(32) | 1));
        ((hash >> 6) as usize % word_count, 1 << (hash & 63))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_NS: u64 = 1000;

    #[test]
    fn every_key_is_found_until_it_expires() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut keys = EvictedKeys::new(4096, PERIOD_NS);
        let mut unexpired = Vec::new();
        for now_ns in (0..10 * PERIOD_NS).step_by(7) {
            keys.remove_expired(now_ns);
            unexpired.retain(|&(_, expires_ns)| expires_ns > now_ns);
            let &mut (key_hash, expires_ns) =
                unexpired.push_mut((random.u64(..), now_ns + random.u64(1..=PERIOD_NS)));
            keys.insert(key_hash, expires_ns, now_ns);
            assert!(unexpired.iter().all(|&(key_hash, _)| keys.may_contain(key_hash)));
        }
        keys.remove_expired(11 * PERIOD_NS);
        assert!(keys.current.is_none() && keys.previous.is_none());
    }

    #[test]
    fn false_positives_are_under_two_percent_at_ten_bits_a_key() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut keys = EvictedKeys::new(25_000, PERIOD_NS);
        for _ in 0..10_000 {
            keys.insert(random.u64(..), PERIOD_NS, 0);
        }
        assert!((0..10_000).filter(|_| keys.may_contain(random.u64(..))).count() < 200);
    }
}
