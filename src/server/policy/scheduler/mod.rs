//! Hadoop's FairCallQueue and DecayRpcScheduler: the more of the server a user takes, the lower the
//! priority of that user's calls.
//!
//! Each event loop counts in its own [`LocalCostTable`]. Many times a second it flushes that to the
//! server's [`SharedCostTable`], unless another loop is doing so.

mod settings;

mod shared_costs;

mod local_costs;

pub(crate) use local_costs::{LocalCostTable, PriorityAssignment};
pub use settings::{BackOff, FairQueue};
pub(crate) use shared_costs::{CostReport, SharedCostTable};
