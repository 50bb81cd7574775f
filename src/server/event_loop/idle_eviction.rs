//! Picks the connection to close when the server cannot accept another.

use std::cmp::Reverse;

/// Finds one core's longest-idle connection. One scan serves all the evictions that follow it.
pub(super) struct IdleEviction<Id> {
    /// With the time when each was last active, the longest-idle connection last.
    candidates: Vec<(u64, Id)>,
    /// No connection outside `candidates` can have been idle for long enough before this time.
    next_scan_ns: u64,
    timeout_ns: u64,
}

impl<Id: Copy> IdleEviction<Id> {
    pub(super) fn new(timeout_ns: u64) -> Self {
        Self { candidates: Vec::new(), next_scan_ns: 0, timeout_ns }
    }

    /// `get_idle_since_ns` returns `None` for a connection that is closed or in use.
    pub(super) fn find_longest_idle(
        &mut self,
        now_ns: u64,
        all_connections: impl Iterator<Item = Id>,
        get_idle_since_ns: impl Fn(Id) -> Option<u64>,
    ) -> Option<Id> {
        let is_unchanged = |&(since_ns, id): &(u64, Id)| get_idle_since_ns(id) == Some(since_ns);
        while self.candidates.pop_if(|candidate| !is_unchanged(candidate)).is_some() {}
        if self.candidates.is_empty() && now_ns >= self.next_scan_ns {
            self.next_scan_ns = now_ns.saturating_add(self.timeout_ns);
            for id in all_connections {
                let Some(since_ns) = get_idle_since_ns(id) else { continue };
                match since_ns.saturating_add(self.timeout_ns) {
                    due_ns if due_ns <= now_ns => self.candidates.push((since_ns, id)),
                    due_ns => self.next_scan_ns = self.next_scan_ns.min(due_ns),
                }
            }
            self.candidates.sort_unstable_by_key(|&(since_ns, _)| Reverse(since_ns));
        }
        self.candidates.pop().map(|(_, id)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_are_evicted_longest_idle_first_and_only_after_the_timeout() {
        let mut eviction = IdleEviction::new(20);
        let mut find = |now_ns, idle_since_ns: [Option<u64>; 4]| {
            eviction.find_longest_idle(now_ns, 0..4, |index: usize| idle_since_ns[index])
        };
        assert_eq!(find(20, [Some(5), Some(1), None, Some(3)]), None);
        assert_eq!(find(30, [Some(5), Some(1), None, Some(3)]), Some(1));
        // Connection 3 has made a call since the scan.
        assert_eq!(find(31, [Some(5), None, None, Some(31)]), Some(0));
        assert_eq!(find(50, [None, None, None, Some(31)]), None);
        assert_eq!(find(51, [None, None, None, Some(31)]), Some(3));
    }
}
