//! The queues deliver each value once, and publish the writes that preceded the push.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread;

use crate::checker::check_model;
use crate::server_model::LoopWaker;
use crate::sync::mpsc_queue::{MpscQueue, QueueNode};
use crate::sync::spmc_queue::SpmcProducer;
use crate::sync::worker_parker::WorkerParker;

/// loom fails a read of the `Cell` unless this write happens before it.
fn create_node(value: u32) -> QueueNode<Cell<u32>> {
    let node = QueueNode::new(Cell::new(0));
    node.set(value);
    node
}

#[test]
fn spmc_queue_delivers_each_value_to_one_consumer() {
    check_model(3, || {
        let mut producer = SpmcProducer::<Cell<u32>>::new(1);
        let consumers = [(); 2].map(|()| {
            let queue = producer.queue().clone();
            thread::spawn(move || queue.pop().map(|node| node.get()))
        });
        let pushed: Vec<_> =
            (1..=2).filter(|&value| producer.push(create_node(value)).is_ok()).collect();
        let mut popped: Vec<_> =
            consumers.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
        popped.extend(producer.queue().pop().map(|node| node.get()));
        popped.sort_unstable();
        assert_eq!(popped, pushed);
    });
}

#[test]
fn mpsc_queue_delivers_to_sleeping_consumer_in_producer_order() {
    check_model(2, || {
        let queue = Arc::new(MpscQueue::new());
        let waker = Arc::new(LoopWaker::default());
        for values in [&[1, 2][..], &[3]] {
            let queue = queue.clone();
            let waker = waker.clone();
            thread::spawn(move || {
                for &value in values {
                    queue.push(create_node(value));
                }
                waker.wake();
            });
        }
        let mut received = Vec::new();
        while received.len() < 3 {
            waker.poll(|| !queue.is_empty(), || false);
            received.extend(queue.take_all().map(|node| node.get()));
        }
        received.retain(|&value| value != 3);
        assert_eq!(received, [1, 2]);
    });
}

/// The urgent workers depend on the parker alone, with no event loop that checks again.
#[test]
fn parked_worker_receives_each_pushed_value() {
    check_model(3, || {
        let mut producer = SpmcProducer::new(2);
        let queue = producer.queue().clone();
        let parker = Arc::new(WorkerParker::new(1));
        let producer_parker = parker.clone();
        thread::spawn(move || {
            for value in 1..=2 {
                assert!(producer.push(create_node(value)).is_ok());
                producer_parker.wake_one();
            }
        });
        let mut received = Vec::new();
        while received.len() < 2 {
            match queue.pop() {
                Some(node) => received.push(node.get()),
                None => parker.park(0, || !queue.is_empty()),
            }
        }
        assert_eq!(received, [1, 2]);
    });
}
