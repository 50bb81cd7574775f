//! The settings that a reload changes while calls read them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use ringcall_proto::time::duration_to_ns;

use super::options::ServerOptions;
use crate::server::policy::scheduler::{BackOff, FairQueue};

pub(crate) struct ReloadableSettings {
    /// By priority level.
    weights: Box<[AtomicU32]>,
    /// `u64::MAX` if the slow-call log is off.
    slow_call_ns: AtomicU64,
    drain_timeout_ns: AtomicU64,
    back_off: AtomicU8,
}

impl ReloadableSettings {
    pub(crate) fn new(options: &ServerOptions) -> Self {
        let weights = options.fair_queue.iter().flat_map(|fair_queue| &fair_queue.weights);
        let settings = Self {
            weights: weights.map(|&weight| weight.into()).collect(),
            slow_call_ns: AtomicU64::default(),
            drain_timeout_ns: AtomicU64::default(),
            back_off: AtomicU8::default(),
        };
        settings.apply_options(options);
        settings
    }

    #[inline]
    pub(crate) fn get_weight(&self, level: usize) -> u32 {
        self.weights[level].load(Relaxed)
    }

    #[inline]
    pub(crate) fn slow_call_ns(&self) -> u64 {
        self.slow_call_ns.load(Relaxed)
    }

    pub(crate) fn drain_timeout_ns(&self) -> u64 {
        self.drain_timeout_ns.load(Relaxed)
    }

    pub(crate) fn back_off(&self) -> BackOff {
        BackOff::ALL[usize::from(self.back_off.load(Relaxed))]
    }

    /// Applies all but the weights.
    pub(crate) fn apply_options(&self, options: &ServerOptions) {
        let slow_call_ns = options.slow_call_threshold.map_or(u64::MAX, duration_to_ns);
        self.slow_call_ns.store(slow_call_ns, Relaxed);
        self.drain_timeout_ns.store(duration_to_ns(options.drain_timeout), Relaxed);
        self.back_off.store(options.back_off as u8, Relaxed);
    }

    /// `fair_queue` must have as many levels as the server started with.
    pub(crate) fn apply_weights(&self, fair_queue: &FairQueue) {
        for (current, &weight) in self.weights.iter().zip(&fair_queue.weights) {
            current.store(weight, Relaxed);
        }
    }
}
