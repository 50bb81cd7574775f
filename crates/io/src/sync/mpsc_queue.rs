//! A multi-producer queue whose consumer takes all values at once. It is intrusive and allocates
//! nothing, so the number of existing nodes bounds it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;

use super::primitives::atomic::AtomicPtr;
use super::primitives::atomic::Ordering::{Acquire, Relaxed, Release};

/// A boxed value with an intrusive link, which passes through the queues as one pointer.
pub struct QueueNode<T>(pub(super) Box<Node<T>>);

pub(super) struct Node<T> {
    /// Valid only while the node is in an [`MpscQueue`] or a [`Batch`].
    next: *mut Node<T>,
    value: T,
}

// SAFETY: only the owner of the whole list dereferences `next`.
unsafe impl<T: Send> Send for Node<T> {}
// SAFETY: a shared node gives access to nothing but `&T`.
unsafe impl<T: Sync> Sync for Node<T> {}

/// A lock-free queue from any number of threads to one.
pub struct MpscQueue<T> {
    newest: AtomicPtr<Node<T>>,
    /// The queue moves values between threads as a mutex does, so `T: Send` makes it `Sync`.
    _values: PhantomData<std::sync::Mutex<T>>,
}

/// The nodes that were taken from an [`MpscQueue`], oldest first.
struct Batch<T>(*mut Node<T>);

impl<T> QueueNode<T> {
    /// Allocates a node for `value`.
    pub fn new(value: T) -> Self {
        Self(Box::new(Node { next: ptr::null_mut(), value }))
    }

    /// Frees the node and returns its value.
    pub fn into_inner(self) -> T {
        self.0.value
    }
}

impl<T> Deref for QueueNode<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for QueueNode<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

impl<T> MpscQueue<T> {
    /// Creates an empty queue.
    pub fn new() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()), _values: PhantomData }
    }

    /// Appends `node`. It wakes no thread.
    #[inline]
    pub fn push(&self, node: QueueNode<T>) {
        let node = Box::into_raw(node.0);
        _ = self.newest.try_update(Release, Relaxed, |newest| {
            // SAFETY: this thread owns the node until the update succeeds.
            unsafe { (*node).next = newest };
            Some(node)
        });
    }

    /// Whether the queue is empty. The load is relaxed.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.load(Relaxed).is_null()
    }

    /// Removes all nodes, and returns them oldest first.
    pub fn take_all(&self) -> impl Iterator<Item = QueueNode<T>> + use<T> {
        let mut node = if self.is_empty() {
            ptr::null_mut()
        } else {
            self.newest.swap(ptr::null_mut(), Acquire)
        };
        let mut oldest = ptr::null_mut();
        while !node.is_null() {
            // SAFETY: the swap gave this thread the whole list; each link is a pushed node or null.
            let older = unsafe { ptr::replace(&raw mut (*node).next, oldest) };
            oldest = node;
            node = older;
        }
        Batch(oldest)
    }
}

impl<T> Default for MpscQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for MpscQueue<T> {
    fn drop(&mut self) {
        drop(self.take_all());
    }
}

impl<T> Iterator for Batch<T> {
    type Item = QueueNode<T>;

    #[inline]
    fn next(&mut self) -> Option<QueueNode<T>> {
        // SAFETY: the batch owns its nodes, which came from boxes, and yields each once.
        let node = (!self.0.is_null()).then(|| unsafe { Box::from_raw(self.0) })?;
        self.0 = node.next;
        Some(QueueNode(node))
    }
}

impl<T> Drop for Batch<T> {
    fn drop(&mut self) {
        while self.next().is_some() {}
    }
}
