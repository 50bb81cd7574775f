//! Replays the calls of a log.

pub mod log;
mod pace;
mod path_locks;

mod input;

mod source;

pub mod command;
