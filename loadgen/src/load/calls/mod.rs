//! Takes one thread's calls to a server and a connection, and their outcomes back.

mod connect_limiter;
pub mod endpoint;
pub(super) mod tracker;

pub mod pool;

pub(super) mod dispatcher;
