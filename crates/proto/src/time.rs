//! Times are nanoseconds of the monotonic clock in a `u64`, and `u64::MAX` means never.

use std::time::Duration;

/// Saturates at `u64::MAX`, which is over 500 years.
#[inline]
pub fn duration_to_ns(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The time that is `duration` after `time_ns`, or never.
#[inline]
pub fn add_duration(time_ns: u64, duration: Duration) -> u64 {
    time_ns.saturating_add(duration_to_ns(duration))
}
