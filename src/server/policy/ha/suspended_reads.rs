//! The reads whose callers have seen a later state than an observer has reached.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use ringcall_proto::{RemoteException, class};

use crate::server::policy::suspension::{ResumeCallback, Resumption};

#[derive(Default)]
pub(super) struct SuspendedReads {
    /// Saves an active server from taking the lock for each change that it makes.
    may_have_reads: AtomicBool,
    index: Mutex<ReadIndex>,
}

/// Each read has a sequence number, which makes its keys unique.
#[derive(Default)]
struct ReadIndex {
    /// With each read's deadline.
    by_state_id: BTreeMap<(i64, u64), (ResumeCallback, u64)>,
    /// With each read's state ID.
    by_deadline: BTreeMap<(u64, u64), i64>,
    next_sequence: u64,
}

impl SuspendedReads {
    /// `must_wait` is evaluated again at a point where no release can be missed.
    pub(super) fn insert(
        &self,
        state_id: i64,
        deadline_ns: u64,
        resume: ResumeCallback,
        must_wait: impl FnOnce() -> bool,
    ) {
        let mut index = self.index.lock();
        self.may_have_reads.store(true, SeqCst);
        if !must_wait() {
            return resume(Resumption::Requeue);
        }
        let sequence = index.next_sequence;
        index.next_sequence += 1;
        index.by_deadline.insert((deadline_ns, sequence), state_id);
        index.by_state_id.insert((state_id, sequence), (resume, deadline_ns));
    }

    /// Requeues the reads that wait for `state_id` or an earlier one.
    pub(super) fn release_up_to(&self, state_id: i64) {
        if !self.may_have_reads.load(SeqCst) {
            return;
        }
        let ReadIndex { by_state_id, by_deadline, .. } = &mut *self.index.lock();
        for ((_, sequence), (resume, deadline_ns)) in
            by_state_id.extract_if(..=(state_id, u64::MAX), |_, _| true)
        {
            by_deadline.remove(&(deadline_ns, sequence));
            resume(Resumption::Requeue);
        }
        self.may_have_reads.store(!by_deadline.is_empty(), SeqCst);
    }

    /// Fails the reads whose deadline has passed, so that their clients turn to the active server.
    pub(super) fn expire(&self, now_ns: u64) {
        if !self.may_have_reads.load(SeqCst) {
            return;
        }
        let mut index = self.index.lock();
        let ReadIndex { by_state_id, by_deadline, .. } = &mut *index;
        let expired: Vec<_> = by_deadline
            .extract_if(..=(now_ns, u64::MAX), |_, _| true)
            .filter_map(|((_, sequence), state_id)| by_state_id.remove_entry(&(state_id, sequence)))
            .collect();
        drop(index);
        for ((state_id, _), (resume, _)) in expired {
            let text = format!(
                "this observer has not reached state id {state_id} in time (ringcall.server.observer.wait)"
            );
            let exception = RemoteException::new(class::OBSERVER_RETRY_ON_ACTIVE, text);
            resume(Resumption::Complete(Err(exception)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn each_read_resumes_once_at_its_state_id_or_its_deadline() {
        let reads = SuspendedReads::default();
        let (sender, resumed) = mpsc::channel();
        for (state_id, deadline_ns) in [(5, 100), (6, 100), (7, 200)] {
            let sender = sender.clone();
            let resume = move |resumption| {
                sender.send((state_id, matches!(resumption, Resumption::Requeue))).unwrap();
            };
            reads.insert(state_id, deadline_ns, Box::new(resume), || true);
        }
        reads.expire(99);
        reads.release_up_to(5);
        assert_eq!(Vec::from_iter(resumed.try_iter()), [(5, true)]);
        reads.expire(100);
        assert_eq!(Vec::from_iter(resumed.try_iter()), [(6, false)]);
        reads.release_up_to(i64::MAX);
        reads.expire(u64::MAX);
        assert_eq!(Vec::from_iter(resumed.try_iter()), [(7, true)]);
    }
}
