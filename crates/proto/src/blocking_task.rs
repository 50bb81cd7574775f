//! Work that a state machine hands to its caller, because it must not run on an event loop.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

/// A lookup that blocks, or cryptography in bulk.
pub struct BlockingTask<T> {
    key: Option<SerializationKey>,
    run: Box<dyn FnOnce() -> T + Send>,
}

/// Tasks with the same key run one at a time. So any number of connections that wait for one slow
/// lookup occupy one thread, and all but the first find the result cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SerializationKey(u64);

impl<T: Send + 'static> BlockingTask<T> {
    /// A task that may run concurrently with any other.
    pub fn new(run: impl FnOnce() -> T + Send + 'static) -> Self {
        Self { key: None, run: Box::new(run) }
    }

    /// A task that runs after the earlier ones with `key`.
    pub fn serialized(key: SerializationKey, run: impl FnOnce() -> T + Send + 'static) -> Self {
        Self { key: Some(key), ..Self::new(run) }
    }

    /// Appends `convert` to the task.
    pub fn map<U: Send + 'static>(
        self,
        convert: impl FnOnce(T) -> U + Send + 'static,
    ) -> BlockingTask<U> {
        BlockingTask { key: self.key, run: Box::new(move || convert((self.run)())) }
    }

    /// The key, if the task is serialized.
    pub fn key(&self) -> Option<SerializationKey> {
        self.key
    }

    /// Runs the task on the calling thread.
    pub fn run(self) -> T {
        (self.run)()
    }
}

impl SerializationKey {
    /// The key for looking up `subject` in `source`.
    pub fn of<S>(source: &Arc<S>, subject: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one((Arc::as_ptr(source), subject)))
    }
}
