//! A call, and the lock-free queues that carry it from the event loop to its thread and back.

pub(crate) mod server_call;

pub(crate) mod call_pool;
pub(crate) mod call_queue;
pub(crate) mod response_queue;
