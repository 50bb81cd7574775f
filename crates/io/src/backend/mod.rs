//! The interface between the reactor and the kernel, and its io_uring and epoll implementations.

pub(crate) mod interface;

pub(crate) mod accept;
mod buffer_ring;

pub(crate) mod epoll;
pub(crate) mod uring;
