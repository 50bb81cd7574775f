//! Turns a NameNode's audit log or a gateway's access log into ClientProtocol requests
//! (docs/loadgen-logs.md).

mod arguments;
mod escape;
mod source;
mod timestamp;

pub mod method;

pub mod entry;

mod record;

mod access;
mod audit;

pub mod reader;
#[cfg(test)]
mod tests;
