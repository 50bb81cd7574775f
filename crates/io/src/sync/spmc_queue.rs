//! A bounded single-producer, multi-consumer queue.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::mpsc_queue::{Node, QueueNode};
use super::primitives::atomic::Ordering::{Acquire, Relaxed, Release};
use super::primitives::atomic::{AtomicPtr, AtomicUsize};

/// The consumers' end of a lock-free ring buffer. [`SpmcProducer::new`] creates it.
pub struct SpmcQueue<T> {
    /// The counts of popped and of pushed values. With 64 bits they never wrap.
    head: AtomicUsize,
    tail: AtomicUsize,
    /// The length is a power of two.
    slots: Box<[AtomicPtr<Node<T>>]>,
    capacity: usize,
    /// The queue moves values between threads as a mutex does, so `T: Send` makes it `Sync`.
    _values: PhantomData<std::sync::Mutex<T>>,
}

/// The only handle that can push to its [`SpmcQueue`].
pub struct SpmcProducer<T>(Arc<SpmcQueue<T>>);

impl<T> SpmcProducer<T> {
    /// Creates a queue that holds up to `capacity` nodes.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(SpmcQueue {
            head: AtomicUsize::new(0),
            tail: AtomicUsize::new(0),
            slots: (0..capacity.next_power_of_two())
                .map(|_| AtomicPtr::new(ptr::null_mut()))
                .collect(),
            capacity,
            _values: PhantomData,
        }))
    }

    /// The consumers' end.
    pub fn queue(&self) -> &Arc<SpmcQueue<T>> {
        &self.0
    }

    /// Appends `node`, or returns it if the queue is full. It wakes no thread.
    #[inline]
    pub fn push(&mut self, node: QueueNode<T>) -> Result<(), QueueNode<T>> {
        let queue = &*self.0;
        let tail = queue.tail.load(Relaxed);
        if tail - queue.head.load(Acquire) == queue.capacity {
            return Err(node);
        }
        queue.get_slot(tail).store(Box::into_raw(node.0), Relaxed);
        queue.tail.store(tail + 1, Release);
        Ok(())
    }
}

impl<T> SpmcQueue<T> {
    /// Removes the oldest node.
    #[inline]
    pub fn pop(&self) -> Option<QueueNode<T>> {
        let mut head = self.head.load(Relaxed);
        while head < self.tail.load(Acquire) {
            let node = self.get_slot(head).load(Relaxed);
            match self.head.compare_exchange_weak(head, head + 1, Release, Relaxed) {
                // SAFETY: the producer reuses a slot only once `head` has passed it, so `node` is the
                // box pushed at `head`; and only one consumer moves `head` past it.
                Ok(_) => return Some(QueueNode(unsafe { Box::from_raw(node) })),
                Err(current) => head = current,
            }
        }
        None
    }

    /// The number of queued nodes. The loads are relaxed.
    #[inline]
    pub fn len(&self) -> usize {
        let head = self.head.load(Relaxed);
        self.tail.load(Relaxed).saturating_sub(head)
    }

    /// Whether [`Self::len`] is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether [`Self::len`] has reached the capacity.
    pub fn is_full(&self) -> bool {
        self.len() >= self.capacity
    }

    #[inline]
    fn get_slot(&self, index: usize) -> &AtomicPtr<Node<T>> {
        &self.slots[index & (self.slots.len() - 1)]
    }
}

impl<T> Drop for SpmcQueue<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
