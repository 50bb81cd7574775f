//! Ends a running server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::time::add_duration;

use crate::server::dispatch::core::CoreSet;
use crate::server::types::Stage;

/// Ends a server from any thread.
#[derive(Clone)]
pub struct Stopper(pub(super) Arc<CoreSet>);

impl Stopper {
    /// Stops accepting, and closes each connection once its accepted calls have their responses.
    /// Later calls get a `StandbyException` and do not run. After `timeout` the server stops.
    pub fn drain(&self, timeout: Duration) {
        self.0.lifecycle.limit_drain(add_duration(now_ns(), timeout));
        self.0.advance_to(Stage::ClosingListener);
    }

    /// The drain timeout in effect: `ringcall.server.drain.timeout`, or else the
    /// [builder's](crate::ServerBuilder::drain_timeout).
    pub fn drain_timeout(&self) -> Duration {
        Duration::from_nanos(self.0.settings.reloadable.drain_timeout_ns())
    }

    /// Closes every connection at once.
    pub fn stop(&self) {
        self.0.advance_to(Stage::Stopped);
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stopper").field(&self.0.lifecycle.stage()).finish()
    }
}
