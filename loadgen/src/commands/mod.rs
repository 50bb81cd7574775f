//! The subcommands: their options and their top-level control flow.

pub mod compare;
pub mod merge;
pub mod sweep;
