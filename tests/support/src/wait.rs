//! Bounded waiting.

use std::thread;
use std::time::{Duration, Instant};

/// The timeout of every wait in a test. It is long, because the machine may be overloaded.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(180);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `condition` is true. On a timeout it panics with "timed out waiting for
/// `description`".
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < TEST_TIMEOUT, "timed out waiting for {description}");
        thread::sleep(POLL_INTERVAL);
    }
}
