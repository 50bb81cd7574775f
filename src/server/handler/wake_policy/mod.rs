//! When threads spin, yield and end a batch. These are heuristics: they change only latency and CPU
//! time, and [`WakeProtocol`](ringcall_io::sync::WakeProtocol) is correct whatever they decide.
//! docs/architecture.md has the measured gain of each.

mod batch;
mod spin_trial;
mod yield_backoff;

mod spin;

pub(crate) use batch::{BatchPolicy, MAX_BATCH_NS};
pub(crate) use spin::SpinPolicy;
pub(crate) use yield_backoff::YieldBackoff;
