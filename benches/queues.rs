//! The call queue and the response queue. Nodes are reused, so that no case times the allocator.

mod common;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{iter, thread};

use criterion::{Bencher, Throughput};

use ringcall_io::sync::{MpscQueue, QueueNode, SpmcProducer};

type Nodes = Vec<QueueNode<usize>>;

fn main() {
    let mut criterion = common::create_criterion(Duration::from_millis(600));
    let mut group = criterion.benchmark_group("queues");
    for batch_size in [1, 64, 640] {
        group.throughput(Throughput::Elements(batch_size as u64));
        let nodes = &mut Vec::from_iter((0..batch_size).map(QueueNode::new));
        group.bench_function(format!("spmc/{batch_size}"), |bencher| {
            bench_spmc_queue(bencher, nodes)
        });
        group.bench_function(format!("mpsc/{batch_size}"), |bencher| {
            bench_mpsc_queue(bencher, nodes)
        });
        group.bench_function(format!("two-threads/{batch_size}"), |bencher| {
            bench_round_trip(bencher, nodes)
        });
    }
    group.finish();
    criterion.final_summary();
}

fn bench_spmc_queue(bencher: &mut Bencher<'_>, nodes: &mut Nodes) {
    let mut producer = SpmcProducer::new(nodes.len());
    bencher.iter(|| {
        push_all(&mut producer, nodes);
        nodes.extend(iter::from_fn(|| producer.queue().pop()));
    });
}

fn bench_mpsc_queue(bencher: &mut Bencher<'_>, nodes: &mut Nodes) {
    let response_queue = MpscQueue::new();
    bencher.iter(|| {
        for node in nodes.drain(..) {
            response_queue.push(node);
        }
        nodes.extend(response_queue.take_all());
    });
}

/// The path of a call: through the call queue to another thread, and back through the response
/// queue.
fn bench_round_trip(bencher: &mut Bencher<'_>, nodes: &mut Nodes) {
    let batch_size = nodes.len();
    let mut producer = SpmcProducer::new(batch_size);
    let call_queue = producer.queue().clone();
    let response_queue = MpscQueue::new();
    let is_finished = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_finished.load(Relaxed) {
                call_queue
                    .pop()
                    .map_or_else(std::hint::spin_loop, |node| response_queue.push(node));
            }
        });
        bencher.iter(|| {
            push_all(&mut producer, nodes);
            while nodes.len() < batch_size {
                if !response_queue.is_empty() {
                    nodes.extend(response_queue.take_all());
                }
            }
        });
        is_finished.store(true, Relaxed);
    });
}

fn push_all(producer: &mut SpmcProducer<usize>, nodes: &mut Nodes) {
    for node in nodes.drain(..) {
        assert!(producer.push(node).is_ok());
    }
}
