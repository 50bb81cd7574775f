//! Load generation. Each core has one thread with its own connections, calls and histograms.
//! The threads synchronize at the start, and their results are merged at the end.

mod signals;
pub mod window;

pub mod schedule;
pub mod source;

mod diagnostics;
pub mod options;
mod placement;
mod progress;
mod recorder;
pub mod run_context;
mod validity;

pub mod calls;

mod worker;

pub mod executor;
mod workload_source;

pub mod runner;
