//! Assembles a server, starts its threads, reloads its configuration and shuts it down.

pub(crate) mod reload;
pub(super) mod shutdown;
pub(super) mod start_error;
mod threads;

pub(super) mod gateway;
mod in_process;
pub(crate) mod server;

pub(crate) mod builder;
