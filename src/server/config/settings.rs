//! The settings and policies that all of a server's cores share.

use std::sync::Arc;
use std::time::Duration;

use ringcall_proto::security::ServerSecurity;
use tokio::runtime::Handle;

use super::reloadable::ReloadableSettings;
use crate::interceptor::Interceptors;
use crate::server::limits::Limits;
use crate::server::policy::flow_control::MemoryBudget;
use crate::server::policy::ha::HighAvailability;
use crate::server::policy::retry_cache::RetryCache;
use crate::server::policy::scheduler::SharedCostTable;

pub(crate) struct ServerSettings {
    pub(crate) limits: Limits,
    pub(crate) interceptors: Interceptors,
    /// The application's runtime, for spawned methods and interceptors' lookups.
    pub(crate) runtime: Option<Handle>,
    pub(crate) security: Arc<ServerSecurity>,
    /// The longest that an idle event loop polls before it sleeps.
    pub(crate) max_spin: Duration,
    pub(crate) handlers_per_core: usize,
    /// Whether Handlers and async runtimes run only on their event loop's CPU.
    pub(crate) shares_cpu_with_handlers: bool,
    pub(crate) reloadable: ReloadableSettings,
    pub(crate) budget: Arc<MemoryBudget>,
    /// Present with the fair queue.
    pub(crate) costs: Option<SharedCostTable>,
    pub(crate) retry_cache: RetryCache,
    pub(crate) ha: Option<HighAvailability>,
    pub(crate) on_burst_end: Option<fn()>,
}
