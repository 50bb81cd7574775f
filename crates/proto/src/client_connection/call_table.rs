//! The calls that have been written and have no response yet.

use std::collections::HashMap;

use hashbrown::HashTable;
use hashbrown::hash_table::{Entry, VacantEntry};

use super::ids::CallIds;
use crate::exception::RemoteException;

pub(super) struct SentCall<T> {
    pub(super) ids: CallIds,
    pub(super) deadline_ns: u64,
    /// A lower bound on the position of its frame in the stream.
    pub(super) offset: u64,
    pub(super) call: T,
}

pub(super) struct CallTable<T> {
    /// The folded client ID of the latest call.
    client_bits: u64,
    /// Whether the calls may have different client IDs, as on a gateway's connection. If not, a
    /// response without a client ID finds its candidates by their hash.
    has_several_clients: bool,
    calls: HashTable<SentCall<T>>,
    /// Calls that timed out or were cancelled. Their responses may still arrive.
    abandoned: HashTable<CallIds>,
    /// By call ID, the exceptions that had no client ID and matched several calls.
    held_exceptions: HashMap<i32, Vec<RemoteException>>,
}

/// The call that a response belongs to.
pub(super) enum Match<T> {
    Call(T),
    Abandoned,
    /// The response has no client ID, and several calls have its call ID.
    Ambiguous,
    Unknown,
}

/// Why a call cannot be written now.
pub(super) enum Conflict {
    /// The conflict ends with a response that another call is waiting for.
    InFlight,
    /// An abandoned call has the same IDs, and its response may never arrive.
    Abandoned,
}

impl<T> CallTable<T> {
    pub(super) fn new() -> Self {
        Self {
            client_bits: 0,
            has_several_clients: false,
            calls: HashTable::new(),
            abandoned: HashTable::new(),
            held_exceptions: HashMap::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn abandoned_count(&self) -> usize {
        self.abandoned.len()
    }

    /// Returns the entry for a new call that has `ids`.
    #[inline(always)]
    pub(super) fn find_vacant_entry(
        &mut self,
        ids: &CallIds,
    ) -> Result<VacantEntry<'_, SentCall<T>>, Conflict> {
        let client_bits = fold_client_id(ids.client_id.as_bytes());
        if client_bits != self.client_bits {
            self.client_bits = client_bits;
            self.has_several_clients = !self.calls.is_empty() || !self.abandoned.is_empty();
        }
        let hash = hash_bits(client_bits, ids.call_id);
        if !self.abandoned.is_empty() && self.abandoned.find(hash, |other| other == ids).is_some() {
            return Err(Conflict::Abandoned);
        }
        // A further call with this call ID would count as a candidate for the held exception.
        if self.has_held_exceptions() && self.held_exceptions.contains_key(&ids.call_id) {
            let has_call = self.calls.iter().any(|sent| sent.ids.call_id == ids.call_id);
            return Err(if has_call { Conflict::InFlight } else { Conflict::Abandoned });
        }
        match self.calls.entry(hash, |sent| sent.ids == *ids, |sent| hash_ids(&sent.ids)) {
            Entry::Vacant(entry) => Ok(entry),
            Entry::Occupied(_) => Err(Conflict::InFlight),
        }
    }

    /// Removes the call that has exactly these IDs.
    #[inline(always)]
    pub(super) fn remove(&mut self, client_id: &[u8], call_id: i32) -> Match<T> {
        let hash = hash_bits(fold_client_id(client_id), call_id);
        let is_match = |ids: &CallIds| ids.call_id == call_id && ids.client_id.matches(client_id);
        if let Ok(entry) = self.calls.find_entry(hash, |sent| is_match(&sent.ids)) {
            return Match::Call(entry.remove().0.call);
        }
        let Ok(entry) = self.abandoned.find_entry(hash, is_match) else { return Match::Unknown };
        entry.remove();
        Match::Abandoned
    }

    /// Removes the call that has `call_id`, if there is only one.
    pub(super) fn remove_by_call_id(&mut self, call_id: i32) -> Match<T> {
        match self.list_candidates(call_id).as_slice() {
            [] => Match::Unknown,
            [ids] => self.remove(ids.client_id.as_bytes(), call_id),
            _ => Match::Ambiguous,
        }
    }

    pub(super) fn hold_exception(&mut self, call_id: i32, exception: RemoteException) {
        self.held_exceptions.entry(call_id).or_default().push(exception);
    }

    #[inline]
    pub(super) fn has_held_exceptions(&self) -> bool {
        !self.held_exceptions.is_empty()
    }

    /// Once the calls with `call_id` are no more than its held exceptions, each of them has been
    /// rejected. Removes them, and pairs them with the exceptions.
    #[cold]
    pub(super) fn resolve_held_exceptions(&mut self, call_id: i32) -> Vec<(T, RemoteException)> {
        let held_count = self.held_exceptions.get(&call_id).map_or(0, Vec::len);
        let candidates = if held_count > 0 { self.list_candidates(call_id) } else { Vec::new() };
        if held_count < candidates.len() {
            return Vec::new();
        }
        let mut rejected = Vec::new();
        let exceptions = self.held_exceptions.remove(&call_id).unwrap_or_default();
        for (ids, exception) in candidates.iter().zip(exceptions) {
            if let Match::Call(call) = self.remove(ids.client_id.as_bytes(), call_id) {
                rejected.push((call, exception));
            }
        }
        rejected
    }

    /// Removes the calls that satisfy `predicate`, in the order of their frames, and keeps their IDs.
    pub(super) fn abandon_if(
        &mut self,
        mut predicate: impl FnMut(&SentCall<T>) -> bool,
    ) -> Vec<SentCall<T>> {
        let mut removed: Vec<_> = self.calls.extract_if(|sent| predicate(sent)).collect();
        removed.sort_unstable_by_key(|sent| sent.offset);
        for sent in &removed {
            self.abandoned.insert_unique(hash_ids(&sent.ids), sent.ids.clone(), hash_ids);
        }
        self.abandoned.shrink_to(2 * self.abandoned.len(), hash_ids);
        self.calls.shrink_to(2 * self.calls.len(), |sent| hash_ids(&sent.ids));
        removed
    }

    /// The IDs that have `call_id`, those of abandoned calls last.
    fn list_candidates(&self, call_id: i32) -> Vec<CallIds> {
        let has_call_id = |ids: &&CallIds| ids.call_id == call_id;
        if self.has_several_clients {
            let in_flight = self.calls.iter().map(|sent| &sent.ids);
            return in_flight.chain(&self.abandoned).filter(has_call_id).cloned().collect();
        }
        let hash = hash_bits(self.client_bits, call_id);
        let in_flight = self.calls.iter_hash(hash).map(|sent| &sent.ids);
        in_flight.chain(self.abandoned.iter_hash(hash)).filter(has_call_id).cloned().collect()
    }
}

#[inline(always)]
fn hash_ids(ids: &CallIds) -> u64 {
    hash_bits(fold_client_id(ids.client_id.as_bytes()), ids.call_id)
}

/// A multiplicative hash. The table takes its index from the low bits and its tag from the high
/// bits, so the well-mixed high half is folded into the low half.
#[inline(always)]
fn hash_bits(client_bits: u64, call_id: i32) -> u64 {
    let product = (client_bits ^ u64::from(call_id as u32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

/// IDs of a non-standard length all have the same result.
#[inline(always)]
fn fold_client_id(client_id: &[u8]) -> u64 {
    let bits = client_id.as_array().map_or(0, |bytes| u128::from_le_bytes(*bytes));
    let folded = bits as u64 ^ ((bits >> 64) as u64).rotate_left(19);
    folded ^ (folded >> 32)
}
