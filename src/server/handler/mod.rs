//! The threads that take calls from the queues and run them, one module for each kind of queue.

pub(crate) mod wake_policy;

pub(crate) mod async_runtime;
pub(crate) mod priority_worker;
pub(crate) mod spawned;
pub(crate) mod worker;
