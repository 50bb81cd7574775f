//! Latency histograms of fixed size, in nanoseconds with three significant digits.

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{self as hdr, Serializer as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::units::Percentile;

/// Larger values saturate to this, which exceeds the maximum timeout of one hour.
const HIGHEST_NANOS: u64 = 1 << 43;
/// The maximum call count of a file. It is low enough that sums over files do not overflow.
pub const MAX_COUNT: u64 = 1 << 52;

/// In a file, this is HdrHistogram's compressed encoding in base64.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Histogram {
    /// Decodes the base64 form from any HdrHistogram library, and multiplies its values by
    /// `unit_nanos`.
    pub fn decode(text: &str, unit_nanos: u64) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).context("a histogram is not base64")?;
        let source = Self::from_bytes(&bytes)?;
        ensure!(
            source.len() <= MAX_COUNT,
            "invalid histogram: call count {} exceeds {MAX_COUNT}",
            source.len()
        );
        Ok(Self::from_recorded(&source, unit_nanos))
    }

    fn from_recorded(source: &hdrhistogram::Histogram<u64>, unit_nanos: u64) -> Self {
        let mut histogram = Self::default();
        for step in source.iter_recorded() {
            let value = source.median_equivalent(step.value_iterated_to());
            histogram.record_n(value.saturating_mul(unit_nanos), step.count_at_value());
        }
        histogram
    }

    fn from_bytes(mut bytes: &[u8]) -> Result<hdrhistogram::Histogram<u64>> {
        hdr::Deserializer::new()
            .deserialize(&mut bytes)
            .map_err(|error| anyhow!("invalid histogram: {error}"))
    }

    pub fn encode(&self) -> String {
        let mut bytes = Vec::new();
        hdr::V2DeflateSerializer::new()
            .serialize(&self.0, &mut bytes)
            .expect("counts are below 2^63");
        BASE64_STANDARD.encode(bytes)
    }

    #[inline]
    pub fn record_n(&mut self, nanos: u64, count: u64) {
        self.0.saturating_record_n(nanos, count);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all histograms have one range");
    }

    /// Returns the counts and resets the histogram. It takes microseconds, so a load thread can
    /// call it between calls.
    pub fn take_packed(&mut self) -> PackedHistogram {
        let packed = self.pack();
        self.0.reset();
        packed
    }

    fn pack(&self) -> PackedHistogram {
        let mut bytes = Vec::new();
        hdr::V2Serializer::new().serialize(&self.0, &mut bytes).expect("counts are below 2^63");
        PackedHistogram(bytes.into())
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn at_percentile(&self, percentile: Percentile) -> f64 {
        self.at_quantile(percentile.quantile())
    }

    pub fn at_quantile(&self, quantile: f64) -> f64 {
        // The rank is rounded up, and 99.9 / 100 is slightly greater than 0.999 in floating point.
        self.0.value_at_quantile((quantile - 1e-14).clamp(0.0, 1.0)) as f64
    }

    pub fn min(&self) -> f64 {
        self.0.min() as f64
    }

    pub fn max(&self) -> f64 {
        self.0.max() as f64
    }

    pub fn mean(&self) -> f64 {
        self.0.mean()
    }

    pub fn raw(&self) -> &hdrhistogram::Histogram<u64> {
        &self.0
    }

    /// The counts between neighbouring `edges`, which ascend. Values beyond the ends count in the outer bins.
    pub fn count_in_bins(&self, edges: &[f64]) -> Vec<u64> {
        let inner = &edges[1..edges.len() - 1];
        let mut bins = vec![0; inner.len() + 1];
        for step in self.0.iter_recorded() {
            bins[inner.partition_point(|edge| *edge <= step.value_iterated_to() as f64)] +=
                step.count_at_value();
        }
        bins
    }

    /// Returns the summary for a result file, or `None` if the histogram is empty.
    pub fn summarize(&self) -> Option<LatencySummary> {
        let [p50, p90, p99, p999] =
            Percentile::DEFAULTS.map(|percentile| self.at_percentile(percentile) / 1e3);
        let max = self.max() / 1e3;
        let mean = self.mean().round() / 1e3;
        (self.count() > 0).then_some(LatencySummary { p50, p90, p99, p999, max, mean })
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new_with_max(HIGHEST_NANOS, 3).expect("the bounds are valid"))
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encode().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&String::deserialize(deserializer)?, 1).map_err(de::Error::custom)
    }
}

/// Has two significant digits and grows with its largest value, so it takes 10 to 40 kilobytes.
pub struct CoarseHistogram(hdrhistogram::Histogram<u64>);

impl CoarseHistogram {
    #[inline]
    pub fn record_n(&mut self, nanos: u64, count: u64) {
        self.0.record_n(nanos.min(HIGHEST_NANOS), count).expect("the histogram grows");
    }

    pub fn to_histogram(&self) -> Histogram {
        Histogram::from_recorded(&self.0, 1)
    }
}

impl Default for CoarseHistogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(2).expect("the precision is valid"))
    }
}

/// A serialized histogram. It takes a few kilobytes instead of 270, so a run can keep one per
/// interval.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Histogram", into = "Histogram")]
pub struct PackedHistogram(Box<[u8]>);

impl PackedHistogram {
    pub fn unpack(&self) -> Histogram {
        Histogram(Histogram::from_bytes(&self.0).expect("packed by this program"))
    }
}

impl From<Histogram> for PackedHistogram {
    fn from(histogram: Histogram) -> Self {
        histogram.pack()
    }
}

impl From<PackedHistogram> for Histogram {
    fn from(packed: PackedHistogram) -> Self {
        packed.unpack()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LatencySummary {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    pub mean: f64,
}

/// `bins + 1` edges from `low` to `high`, evenly spaced on a log axis.
pub fn log_edges(low: f64, high: f64, bins: usize) -> Vec<f64> {
    let low = low.max(1.0);
    let ratio = (high / low).max(1.1);
    (0..=bins).map(|edge| low * ratio.powf(edge as f64 / bins as f64)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_and_packing_are_lossless() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut histogram = Histogram::default();
        for _ in 0..10_000 {
            histogram.record_n(random.u64(..) >> random.u32(20..64), random.u64(1..100));
        }
        assert_eq!(Histogram::decode(&histogram.encode(), 1).unwrap(), histogram);
        assert_eq!(PackedHistogram::from(histogram.clone()).unpack(), histogram);
    }
}
