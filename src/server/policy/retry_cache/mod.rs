//! Stores the results of at-most-once calls, so that a resent call does not run again. All cores
//! share the cache, because a resend arrives on a new connection.

mod evicted_keys;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::buffer::Output;
use ringcall_proto::time::duration_to_ns;
use ringcall_proto::wire::{Encode, EncodeError};
use ringcall_proto::{ErrorCode, RemoteException, class};
use ringmap::RingMap;

use self::evicted_keys::EvictedKeys;
use super::suspension::{EncodedResult, ResumeCallback, Resumption};
use crate::call::Call;

const SHARD_COUNT: usize = 16;
/// What an entry takes up besides its result, including its part of a shard's spare capacity.
const ENTRY_OVERHEAD_BYTES: usize = 192;
/// The filter of evicted keys takes up this fraction of the cache's size, in addition to it.
const FILTER_SIZE_DIVISOR: usize = 4;
const MIN_FILTER_BYTES: usize = 4 << 10;

/// The results of calls to [at-most-once](crate::Method::at_most_once) methods.
///
/// Every server has one. To fill it from a log, create your own and give the builder a clone:
///
/// ```
/// use ringcall::{RetryCache, Server, protobuf::UInt64Value};
///
/// let cache = RetryCache::new(64 << 20, std::time::Duration::from_secs(600));
/// let builder = Server::builder().retry_cache(cache.clone());
/// // The active server logged `call.client_id()`, `call.id()`, `call.user()` and `call.method()`.
/// cache.insert(*b"0123456789abcdef", 7, "alice", "increment", &UInt64Value { value: 42 })?;
/// # Ok::<(), ringcall::codec::EncodeError>(())
/// ```
#[derive(Clone)]
pub struct RetryCache(Arc<Shards>);

struct Shards {
    shards: [CachePadded<Mutex<Shard>>; SHARD_COUNT],
    /// Its key is secret, so a client cannot construct a collision with another client's call.
    hasher: RandomState,
    shard_bytes: usize,
    expiry_ns: u64,
    hit_count: AtomicU64,
}

/// Identifies a call. A digest stands for the names, so that a key needs no allocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    client_id: [u8; 16],
    call_id: i32,
    /// Of both IDs, the user and the method.
    digest: u64,
}

/// What to do with a call.
pub(crate) enum RetryDecision {
    /// Run it, and then pass the key, if there is one, to [`RetryCache::complete`].
    Run(Option<CacheKey>),
    /// An earlier try has stored this result.
    Replay(EncodedResult),
    Reject(RemoteException),
    /// An earlier try is still running. Pass the key to [`RetryCache::suspend`].
    Wait(CacheKey),
}

struct Shard {
    /// With the resends that wait for each call.
    running: HashMap<CacheKey, Vec<ResumeCallback>>,
    /// The oldest first.
    completed: RingMap<CacheKey, Entry, foldhash::fast::RandomState>,
    evicted: EvictedKeys,
    statistics: CacheStatistics,
}

struct Entry {
    result: EncodedResult,
    expires_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CacheStatistics {
    pub(crate) hits: u64,
    pub(crate) updates: u64,
    pub(crate) evictions: u64,
    pub(crate) bytes: usize,
}

impl RetryCache {
    /// A cache that keeps each result for `expiry`, or until newer results fill `bytes`. Until
    /// `expiry`, the resend of a call whose result was evicted fails and does not run.
    pub fn new(bytes: usize, expiry: Duration) -> Self {
        let shard_bytes = bytes / SHARD_COUNT;
        let expiry_ns = duration_to_ns(expiry);
        let filter_bytes = (shard_bytes / FILTER_SIZE_DIVISOR).max(MIN_FILTER_BYTES);
        let create_shard = |_| {
            CachePadded::new(Mutex::new(Shard {
                running: HashMap::default(),
                completed: RingMap::default(),
                evicted: EvictedKeys::new(filter_bytes, expiry_ns),
                statistics: CacheStatistics::default(),
            }))
        };
        let shards = std::array::from_fn(create_shard);
        Self(Arc::new(Shards {
            shards,
            hasher: RandomState::new(),
            shard_bytes,
            expiry_ns,
            hit_count: 0.into(),
        }))
    }

    /// Records a call that another server has run. An existing entry is not replaced.
    pub fn insert(
        &self,
        client_id: [u8; 16],
        call_id: i32,
        user: &str,
        method: &str,
        response: &impl Encode,
    ) -> Result<(), EncodeError> {
        let mut output = Output::new();
        response.encode(&mut output)?;
        let key = self.create_key(client_id, call_id, user, method);
        let now_ns = now_ns();
        let entry = self.create_entry(Ok(&output), now_ns);
        let mut shard = self.lock_shard(&key);
        shard.remove_expired(now_ns);
        if !shard.running.contains_key(&key) && !shard.completed.contains_key(&key) {
            shard.insert(key, entry, self.0.shard_bytes, now_ns);
        }
        Ok(())
    }

    /// Marks a new call as running, or finds what became of its earlier try.
    pub(crate) fn decide_retry(&self, call: &Call, now_ns: u64) -> RetryDecision {
        // A client without an ID cannot resend.
        if call.client_id().is_empty() {
            return RetryDecision::Run(None);
        }
        let Ok(client_id) = call.client_id().try_into() else {
            let text = format!("a client id has 16 bytes, not {}", call.client_id().len());
            return RetryDecision::Reject(RemoteException::new(class::ILLEGAL_ARGUMENT, text));
        };
        let key = self.create_key(client_id, call.id(), call.user(), call.method());
        let mut shard = self.lock_shard(&key);
        shard.remove_expired(now_ns);
        if shard.running.contains_key(&key) {
            RetryDecision::Wait(key)
        } else if let Some(entry) = shard.completed.get(&key) {
            RetryDecision::Replay(entry.result.clone())
        } else if call.retry_count() > 0 && shard.evicted.may_contain(key.digest) {
            let exception =
                describe_loss("may have run, but the retry cache has evicted its result");
            RetryDecision::Reject(exception)
        } else {
            shard.running.insert(key, Vec::new());
            RetryDecision::Run(Some(key))
        }
    }

    /// Counts a resend that gets an earlier try's result.
    pub(crate) fn record_hit(&self) {
        self.0.hit_count.fetch_add(1, Relaxed);
    }

    /// Invokes `resume` when the running call of `key` has completed.
    pub(crate) fn suspend(&self, key: CacheKey, resume: ResumeCallback) {
        let mut shard = self.lock_shard(&key);
        if let Some(resends) = shard.running.get_mut(&key) {
            return resends.push(resume);
        }
        let result = shard.completed.get(&key).map(|entry| entry.result.clone());
        drop(shard);
        resume(result.map_or(Resumption::Requeue, Resumption::Complete));
    }

    /// Stores the result of a running call. As in Hadoop, a call whose method failed may run again.
    pub(crate) fn complete(
        &self,
        key: CacheKey,
        result: Result<&Output, &RemoteException>,
        now_ns: u64,
    ) {
        let has_succeeded = result.err().is_none_or(|e| e.code() == ErrorCode::SerializingResponse);
        let entry = has_succeeded.then(|| self.create_entry(result, now_ns));
        let mut shard = self.lock_shard(&key);
        let resends = shard.running.remove(&key).unwrap_or_default();
        if let Some(entry) = entry {
            shard.insert(key, entry, self.0.shard_bytes, now_ns);
        }
        drop(shard);
        // Waiting resends get the result even if it is too large to store.
        let result = (has_succeeded && !resends.is_empty()).then(|| copy_result(result));
        for resume in resends {
            resume(result.clone().map_or(Resumption::Requeue, Resumption::Complete));
        }
    }

    pub(crate) fn get_statistics(&self) -> CacheStatistics {
        let mut sum =
            CacheStatistics { hits: self.0.hit_count.load(Relaxed), ..CacheStatistics::default() };
        for shard in &self.0.shards {
            let statistics = shard.lock().statistics;
            sum.updates += statistics.updates;
            sum.evictions += statistics.evictions;
            sum.bytes += statistics.bytes;
        }
        sum
    }

    fn create_key(&self, client_id: [u8; 16], call_id: i32, user: &str, method: &str) -> CacheKey {
        let digest =
            self.0.hasher.hash_one((u128::from_ne_bytes(client_id), call_id, user, method));
        CacheKey { client_id, call_id, digest }
    }

    fn create_entry(&self, result: Result<&Output, &RemoteException>, now_ns: u64) -> Entry {
        let result = match result {
            Ok(response) if response.len() > self.0.shard_bytes / 4 => {
                Err(describe_loss("has run, but its result was too large for the retry cache"))
            }
            result => copy_result(result),
        };
        Entry { result, expires_ns: now_ns.saturating_add(self.0.expiry_ns) }
    }

    fn lock_shard(&self, key: &CacheKey) -> MutexGuard<'_, Shard> {
        // The filter's first probe takes its bit from the low end of the digest.
        self.0.shards[(key.digest >> 56) as usize % SHARD_COUNT].lock()
    }
}

impl Shard {
    /// Adds a new entry, and evicts the oldest until all fit in `limit_bytes`.
    fn insert(&mut self, key: CacheKey, entry: Entry, limit_bytes: usize, now_ns: u64) {
        self.statistics.bytes += entry.size_bytes();
        self.statistics.updates += 1;
        self.completed.insert(key, entry);
        while self.statistics.bytes > limit_bytes
            && let Some((key, entry)) = self.remove_oldest()
        {
            self.statistics.evictions += 1;
            self.evicted.insert(key.digest, entry.expires_ns, now_ns);
        }
    }

    fn remove_expired(&mut self, now_ns: u64) {
        while self.completed.front().is_some_and(|(_, oldest)| oldest.expires_ns <= now_ns) {
            self.remove_oldest();
        }
        self.evicted.remove_expired(now_ns);
    }

    fn remove_oldest(&mut self) -> Option<(CacheKey, Entry)> {
        let (key, entry) = self.completed.pop_front()?;
        self.statistics.bytes -= entry.size_bytes();
        Some((key, entry))
    }
}

impl Entry {
    fn size_bytes(&self) -> usize {
        ENTRY_OVERHEAD_BYTES
            + self.result.as_ref().map_or_else(|error| error.message().len(), Bytes::len)
    }
}

impl fmt::Debug for RetryCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.get_statistics().bytes;
        f.debug_struct("RetryCache").field("bytes", &bytes).finish_non_exhaustive()
    }
}

/// The copy has the response's exact size, and keeps no other buffer alive.
fn copy_result(result: Result<&Output, &RemoteException>) -> EncodedResult {
    result.map(|response| response.clone().into_bytes()).map_err(Clone::clone)
}

fn describe_loss(description: &str) -> RemoteException {
    RemoteException::io(format!("this call {description} (ringcall.server.retry.cache.bytes)"))
}
