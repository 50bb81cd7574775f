//! The gateway's settings, shared state and policies. `event_loop::forwarder` does its I/O.
//!
//! A module imports only from the groups declared above its own.

pub(crate) mod access_log;
pub(crate) mod limiter;
pub(crate) mod methods;
pub(crate) mod options;
pub(crate) mod routing;

pub(crate) mod retry;
pub(crate) mod upstreams;
pub(crate) mod users;

pub(crate) mod fair_queue;
pub(crate) mod state;
pub(crate) mod token_relay;

pub(crate) mod prober;
pub(crate) mod session;

pub(crate) mod forwarded_call;
