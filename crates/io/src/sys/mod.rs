//! System calls. They go through `rustix`; `libc` serves only those that it lacks.

pub mod clock;
pub mod cpu;
pub mod resources;
pub(crate) mod socket;
