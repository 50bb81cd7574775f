//! When an event loop does its periodic work. It is scheduled only while there is such work, so an
//! idle server sets no timer.

use std::time::Duration;

use ringcall_proto::time::duration_to_ns;

/// Pooled buffers are freed after about this long without use.
const TRIM_INTERVAL_NS: u64 = 1_000_000_000;

pub(super) struct MaintenanceSchedule {
    interval_ns: u64,
    /// The start of the current interval, if maintenance is scheduled.
    interval_start_ns: Option<u64>,
    /// When pooled buffers were last freed, if there may be any.
    trimmed_ns: Option<u64>,
}

impl MaintenanceSchedule {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval_ns: duration_to_ns(interval), interval_start_ns: None, trimmed_ns: None }
    }

    #[inline]
    pub(super) fn schedule(&mut self, now_ns: u64) {
        self.interval_start_ns.get_or_insert(now_ns);
    }

    /// For work that may have left pooled buffers.
    #[inline]
    pub(super) fn schedule_with_trim(&mut self, now_ns: u64) {
        self.schedule(now_ns);
        self.trimmed_ns.get_or_insert(now_ns);
    }

    /// `u64::MAX` if nothing is scheduled.
    #[inline]
    pub(super) fn due_ns(&self) -> u64 {
        self.interval_start_ns.map_or(u64::MAX, |start_ns| start_ns + self.interval_ns)
    }

    /// If maintenance is due, unschedules it and returns the time to add to the clients' timers.
    /// That is capped, because time in which the event loop did not run is not the clients' fault.
    #[inline]
    pub(super) fn take_due(&mut self, now_ns: u64) -> Option<Duration> {
        let due_ns = self.due_ns();
        let start_ns = self.interval_start_ns.take_if(|_| now_ns >= due_ns)?;
        Some(Duration::from_nanos((now_ns - start_ns).min(2 * self.interval_ns)))
    }

    /// Whether a trim is due. If so, it is unscheduled; if not, it keeps maintenance scheduled.
    pub(super) fn take_due_trim(&mut self, now_ns: u64) -> bool {
        let is_due = self.trimmed_ns.take_if(|ns| now_ns - *ns >= TRIM_INTERVAL_NS).is_some();
        if self.trimmed_ns.is_some() {
            self.schedule(now_ns);
        }
        is_due
    }
}
