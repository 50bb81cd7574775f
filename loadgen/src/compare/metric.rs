//! The quantities that are compared.

use std::fmt;

use crate::results::histogram::Histogram;
use crate::units::Percentile;

/// A quantity that is tested for a significant difference.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Metric {
    Latency(Percentile),
    Rate,
}

impl Metric {
    /// Returns nanoseconds or calls per second, or `None` if there are no samples.
    pub fn evaluate(self, latency: &Histogram, qps: f64) -> Option<f64> {
        match self {
            Self::Latency(percentile) => {
                (latency.count() > 0).then(|| latency.at_percentile(percentile).max(1.0))
            }
            Self::Rate => (qps > 0.0 && qps.is_finite()).then_some(qps),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency(percentile) => percentile.fmt(f),
            Self::Rate => f.write_str("qps"),
        }
    }
}
