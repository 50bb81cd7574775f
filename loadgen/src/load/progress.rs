//! The progress bar, which is drawn only on a terminal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::window::{NEVER, Nanos, Window};
use crate::results::run::Counts;
use crate::units;

/// The call counts that one load thread publishes.
#[derive(Default)]
pub struct ProgressCounters {
    ok: AtomicU64,
    failed: AtomicU64,
}

impl ProgressCounters {
    pub fn set(&self, counts: Counts) {
        self.ok.store(counts.ok, Relaxed);
        self.failed.store(counts.failed(), Relaxed);
    }
}

pub struct ProgressDisplay {
    bar: ProgressBar,
    window: Window,
}

impl ProgressDisplay {
    pub fn new(window: Window) -> Self {
        let template = match window.end {
            NEVER => "{prefix:>10} {msg}",
            _ => "{prefix:>10} {bar:30} {msg}",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self { bar: ProgressBar::new(window.end).with_style(style).with_prefix("starting"), window }
    }

    /// The interval between updates. Each update may briefly preempt a load thread.
    pub fn period(&self) -> Duration {
        if self.bar.is_hidden() { Duration::from_secs(3600) } else { Duration::from_millis(250) }
    }

    /// `now` is `None` until the connections are open.
    pub fn update(&self, now: Option<Nanos>, thread_counters: &[ProgressCounters]) {
        self.bar.set_position(now.unwrap_or(0));
        let Some(now) = now.filter(|now| *now > self.window.start) else {
            return self.bar.set_prefix(if now.is_some() { "warming up" } else { "connecting" });
        };
        let ok: u64 = thread_counters.iter().map(|counters| counters.ok.load(Relaxed)).sum();
        let failed: u64 =
            thread_counters.iter().map(|counters| counters.failed.load(Relaxed)).sum();
        let seconds = (now - self.window.start) as f64 / 1e9;
        let rate = units::format_rate(ok as f64 / seconds);
        let failed = units::format_count(failed);
        self.bar.set_prefix(if now < self.window.end { "measuring" } else { "finishing" });
        self.bar.set_message(format!("{seconds:.0} s, {rate} calls/s, {failed} failed"));
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
