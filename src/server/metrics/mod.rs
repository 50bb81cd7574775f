//! What each core counts, and the logs that clients can trigger.

mod counters;
mod throttled_log;

mod slow_call_log;

pub(crate) use counters::{
    BUCKET_COUNT, CloseReason, CoreMetrics, Histogram, MethodMetrics, ServerEvent,
};
pub(crate) use slow_call_log::SlowCallLog;
pub(crate) use throttled_log::{Escaped, ThrottledLog};
