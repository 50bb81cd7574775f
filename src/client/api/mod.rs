//! The client's public types. They run on the caller's thread.

pub(super) mod response_future;

pub(super) mod client;

pub(super) mod builder;
pub(super) mod stub;

#[cfg(test)]
mod lease_tests;
