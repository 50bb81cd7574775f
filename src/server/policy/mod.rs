//! Decisions about calls and connections. No module here touches a socket or a queue, so each has
//! unit tests that pass the time as an argument.

pub(crate) mod suspension;
pub(crate) mod timeouts;

pub(crate) mod flow_control;
pub mod ha;
pub(crate) mod retry_cache;
pub(crate) mod scheduler;
