//! Model-checks the queues and the wake protocol. The modules below are the library's own files,
//! compiled against loom's atomics and threads. loom reports a lost wake as a deadlock.

#![allow(unsafe_code, reason = "the queues contain unsafe code")]

#[allow(dead_code, reason = "the models do not call every function")]
#[path = "../../src/sync"]
mod sync {
    mod primitives {
        pub(super) use loom::sync::atomic;
        pub(super) use loom::thread;
    }

    pub mod mpsc_queue;
    pub mod sleep_flag;
    pub mod worker_parker;

    pub mod spmc_queue;
    pub mod wake_protocol;
}

mod checker;

mod server_model;

mod queues;
mod wakes;
