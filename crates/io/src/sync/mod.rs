//! The lock-free queues between threads, and the protocol by which threads sleep and wake.
//!
//! Nothing here spins, so a thread that is preempted halfway, as happens on a shared CPU, blocks no
//! other. tests/loom compiles these files against loom's primitives and model-checks them.

mod primitives {
    pub(super) use std::sync::atomic;
    pub(super) use std::thread;
}

mod mpsc_queue;
mod sleep_flag;
mod worker_parker;

mod spmc_queue;
mod wake_protocol;

pub use mpsc_queue::{MpscQueue, QueueNode};
pub use sleep_flag::SleepFlag;
pub use spmc_queue::{SpmcProducer, SpmcQueue};
pub use wake_protocol::{CoreQueues, HintFlag, WakeProtocol};
pub use worker_parker::WorkerParker;
