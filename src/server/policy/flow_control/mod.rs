//! Flow control: whether a connection is read, and whether a call starts.
//!
//! Half of the memory bound is for requests and half is for responses. Responses drain without new
//! requests, so the two cannot deadlock. A connection that cannot have memory is paused, and its
//! requests wait in the kernel's socket buffer; only [timeouts](super::timeouts) close connections.

mod size_class;

mod budget;
mod estimate;

mod connection;

mod controller;

#[cfg(test)]
mod simulation;

pub(crate) use budget::MemoryBudget;
pub(crate) use connection::{BufferStatus, CallCharge, ConnectionFlow, Resource};
pub(crate) use controller::FlowControl;
pub(crate) use size_class::SMALL_MESSAGE_BYTES;
