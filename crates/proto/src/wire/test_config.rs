//! The configuration of property tests.

use proptest::test_runner::{Config, RngSeed};

/// Returns a configuration with a fixed seed, so that failures are reproducible.
pub(crate) fn create_seeded_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() }
}
