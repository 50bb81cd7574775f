//! A server's metrics and health, together with the application's.

use std::fmt;
use std::sync::Arc;

use super::prometheus::render_snapshot;
use super::snapshot::Snapshot;
use crate::server::dispatch::core::CoreSet;
use crate::server::types::Stage;

/// Reads a server's metrics and health from any thread, for an application that serves them from
/// its own HTTP server. Its methods block only if the application's callbacks do.
///
/// ```
/// let server = ringcall::Server::builder()
///     .metrics(|| "# TYPE app_users gauge\napp_users 3\n".to_owned())
///     .start("127.0.0.1:0")?;
/// let monitor = server.monitor();
/// assert!(monitor.render_metrics().ends_with("app_users 3\n"));
/// assert!(monitor.check_health().is_ok());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Monitor {
    pub(super) core_set: Arc<CoreSet>,
    hooks: Arc<MonitoringHooks>,
}

/// Why a server should get no new calls.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HealthError {
    /// The server is draining or has stopped.
    #[error("draining")]
    Draining,
    /// A health check of the application, or of its HA service, failed with this message.
    #[error("{0}")]
    CheckFailed(String),
}

/// The application's callbacks.
#[derive(Default)]
pub(crate) struct MonitoringHooks {
    pub(crate) metrics: Vec<Callback<String>>,
    pub(crate) health_checks: Vec<Callback<Result<(), HealthError>>>,
}

type Callback<T> = Box<dyn Fn() -> T + Send + Sync>;

impl Monitor {
    /// The `Content-Type` of [`Self::render_metrics`].
    pub const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    pub(crate) fn new(core_set: Arc<CoreSet>, hooks: MonitoringHooks) -> Self {
        Self { core_set, hooks: Arc::new(hooks) }
    }

    /// The body of `/metrics`: the server's metrics, then the
    /// [application's](crate::ServerBuilder::metrics). A call is counted once its event loop has
    /// seen it end, which can be microseconds after its client has the response.
    pub fn render_metrics(&self) -> String {
        let mut text = render_snapshot(Snapshot::take(&self.core_set));
        for render in &self.hooks.metrics {
            text += &render();
            if !text.ends_with('\n') {
                text.push('\n');
            }
        }
        text
    }

    /// The result of `/healthz`: the server must be serving, and every
    /// [health check](crate::ServerBuilder::health_check) must pass.
    pub fn check_health(&self) -> Result<(), HealthError> {
        if self.core_set.lifecycle.stage() != Stage::Serving {
            return Err(HealthError::Draining);
        }
        if let Some(ha) = &self.core_set.settings.ha {
            ha.service().check_health().map_err(HealthError::CheckFailed)?;
        }
        self.hooks.health_checks.iter().try_for_each(|check| check())
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
