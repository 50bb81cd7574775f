//! A stream's receive and send buffers, and their pools.

pub(crate) mod block;
pub(crate) mod send_buffer;

pub(crate) mod receive_buffer;
