//! The server. On each core, a call takes this path:
//!
//! `event_loop::listener` → `event_loop::reader` → `queue::call_queue` → `handler` → `dispatch` →
//! `queue::response_queue` → `event_loop::responder`
//!
//! A module imports only from the groups declared above its own.

mod limits;
mod types;

mod metrics;

mod policy;

mod config;

mod queue;

mod gateway;

mod dispatch;

mod handler;

mod admin;
mod event_loop;

mod runtime;

pub use admin::monitor::{HealthError, Monitor};
pub use dispatch::method::{Method, Protocol};
pub use dispatch::reply::{Reply, ReplyReceiver};
pub use dispatch::router::RegistrationError;
pub use gateway::access_log::{AccessEntry, AccessLog};
pub use limits::Limits;
pub use policy::ha;
pub use policy::retry_cache::RetryCache;
pub use policy::scheduler::{BackOff, FairQueue};
pub use runtime::builder::ServerBuilder;
pub use runtime::gateway::Gateway;
pub use runtime::reload::Reloader;
pub use runtime::server::Server;
pub use runtime::shutdown::Stopper;
pub use runtime::start_error::StartError;
