//! Sockets, threads and clocks for ringcall's server, client and load generator. Only this crate
//! distinguishes io_uring from epoll.
//!
//! It is an implementation detail of [`ringcall`](https://docs.rs/ringcall), which re-exports the
//! public parts. Everything else changes without notice.
//!
//! A module imports only from the groups declared above its own.

#![allow(unsafe_code)]

mod io_mode;
mod stream_id;
pub mod sync;
pub mod sys;

pub mod blocking_pool;
pub mod waker;

mod backend;

mod buffers;

pub mod reactor;

pub mod client_stream;

pub use io_mode::IoMode;
