//! A service inside an ordinary `#[tokio::main]` application.
//!
//! `Catalog` has a spawned method that uses a connection pool, which the rest of the application
//! shares. An interceptor authorizes each caller by calling a second service, `Directory`. Calls
//! have tracing spans, and the admin port has a custom metric and a health check.
//!
//! ```sh
//! cargo run --example tokio_service -- 127.0.0.1:9009 &
//! ringcall call 127.0.0.1:9009 catalog.Catalog findOwner --user alice \
//!     --proto examples/tokio_service/catalog.proto --data '{"path": "/search/index"}'
//! kill %1
//! cargo test --example tokio_service    # unit tests, which open no socket
//! ```

#[path = "tokio_service/pool.rs"]
mod pool;

#[path = "tokio_service/service.rs"]
mod service;

use std::sync::Arc;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use ringcall::{Client, Server, TraceCalls, logging};
use tokio::signal::unix::{SignalKind, signal};

use pool::Pool;
use service::{
    Authorization, CatalogServer, DirectoryProxy, DirectoryServer, PooledCatalog, StaticDirectory,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _flush_guard = logging::init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9009".to_owned());
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    // In production this service would run in another process.
    let directory =
        Server::builder().protocol(DirectoryServer::new(StaticDirectory)).start("127.0.0.1:0")?;
    let directory_client = Client::builder().connect(directory.local_addr())?;

    let pool = Arc::new(Pool::new([("/search/index", "alice"), ("/ads/clicks", "bob")]));
    let miss_count = Counter::default();
    let mut registry = Registry::default();
    registry.register("catalog_misses", "Paths that were not found", miss_count.clone());

    let server = Server::builder()
        .protocol(CatalogServer::new(PooledCatalog { pool: pool.clone(), miss_count }))
        .intercept(TraceCalls)
        .intercept(Authorization::new(DirectoryProxy::new(&directory_client)))
        .admin("127.0.0.1:0")
        .metrics(move || {
            let mut text = String::new();
            prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
            text
        })
        .health_check({
            let pool = pool.clone();
            move || pool.check_health()
        })
        .start(&address)?;
    logging::write_stdout(format_args!("listening on {}", server.local_addr()));

    let shutdown_signal = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.serve_with_shutdown(shutdown_signal).await?;

    // A method opened the pool's connection, on this runtime, so it outlives the server.
    let owner = pool.query_owner("/search/index").await?;
    tracing::info!(?owner, "the pool still works after the shutdown");
    Ok(directory.serve_with_shutdown(async {}).await?)
}
