//! The server inside an application: its runtime, middleware, monitoring and unit tests.

mod harness;
// The example's own unit tests run here.
#[path = "../../examples/tokio_service/pool.rs"]
mod pool;

#[path = "../../examples/tokio_service/service.rs"]
#[expect(dead_code, reason = "only the example's `main` uses the interceptor and the directory")]
mod service;

mod affinity;
mod example;
mod interceptors;
mod monitoring;
mod shutdown;
mod spawned;
mod start_errors;
mod without_sockets;
