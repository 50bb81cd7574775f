//! The host that generated the load.

use std::fs;

use procfs::{CpuInfo, Current};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub cpu: String,
    pub cpu_count: usize,
    pub loadgen: String,
    /// The cores that the load threads were pinned to.
    pub cores: Vec<usize>,
    /// The fraction of the time in which the busiest load thread had work, excluding polling.
    pub busy: f64,
    /// loadgen's CPU time divided by the duration of the run, including polling.
    pub cpu_cores_used: f64,
}

impl Host {
    /// Describes the local host. Fields that cannot be read from `/proc` are empty.
    pub fn detect() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let cpu_info = CpuInfo::current().ok();
        Self {
            name: read("/proc/sys/kernel/hostname"),
            kernel: read("/proc/sys/kernel/osrelease"),
            cpu: cpu_info.as_ref().and_then(|info| info.model_name(0)).unwrap_or_default().into(),
            cpu_count: cpu_info.as_ref().map_or(0, CpuInfo::num_cores),
            loadgen: env!("CARGO_PKG_VERSION").into(),
            ..Self::default()
        }
    }
}
