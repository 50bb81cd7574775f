//! Monitoring: the admin port's `/metrics`, `/jmx` and `/healthz`, and the same data for an
//! application's own HTTP server. It only reads what the cores count.

pub(super) mod http;
mod snapshot;

#[cfg(feature = "cli")]
mod gateway_page;
mod jmx;
mod prometheus;

pub(super) mod monitor;

pub(super) mod endpoints;
