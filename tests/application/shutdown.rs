//! `serve_with_shutdown` and the drain timeout.

use std::future::pending;
use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ringcall::{Configuration, Method, Raw, Server, ServerBuilder, class};
use ringcall_test_support::raw::RawClient;
use ringcall_test_support::{TEST_TIMEOUT, wait_until};
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use crate::harness::{
    connect, create_builder, create_runtime, encode_call, get_text, start_server, to_response,
};
use crate::pool::Pool;

/// A server with one started call, which has used `pool` and ends when `release` is notified.
struct BusyServer {
    server: Server,
    client: RawClient,
    release: Arc<Notify>,
    pool: Arc<Pool>,
}

fn start_busy_server(
    runtime: &Runtime,
    configure: impl FnOnce(ServerBuilder) -> ServerBuilder,
) -> BusyServer {
    let release = Arc::new(Notify::new());
    let pool = Arc::new(Pool::new([("/a", "alice")]));
    let (started_sender, started) = mpsc::channel();
    let state = (release.clone(), pool.clone(), started_sender);
    let method = Method::spawned("wait", move |_, _: Raw| {
        let (release, pool, started_sender) = state.clone();
        async move {
            let owner = pool.query_owner("/a").await?;
            started_sender.send(()).unwrap();
            release.notified().await;
            to_response(owner.unwrap())
        }
    });
    let server = start_server(configure(create_builder([method])), runtime);
    let mut client = connect(&server, "alice");
    client.send(&encode_call(0, "wait"));
    started.recv_timeout(TEST_TIMEOUT).unwrap();
    BusyServer { server, client, release, pool }
}

#[test]
fn shutdown_finishes_started_calls_and_leaves_the_pool_usable() {
    let runtime = create_runtime();
    let BusyServer { server, mut client, release, pool } =
        start_busy_server(&runtime, |builder| builder.drain_timeout(TEST_TIMEOUT));
    let monitor = server.monitor();
    // `spawn` requires a `Send + 'static` future.
    let serving = runtime.spawn(server.serve_with_shutdown(async {}));
    wait_until("the drain to begin", || monitor.check_health().is_err());
    release.notify_one();
    assert_eq!(get_text(&client.reply()), "alice");
    assert_eq!(client.reply().exception_class(), class::STANDBY);
    client.expect_closed();
    drop(client);
    runtime.block_on(serving).unwrap().unwrap();
    assert_eq!(runtime.block_on(pool.query_owner("/a")).unwrap().unwrap(), "alice");
}

#[test]
fn drain_timeout_key_ends_a_drain_with_an_error() {
    let runtime = create_runtime();
    let mut conf = Configuration::default();
    conf.set("ringcall.server.drain.timeout", "20ms").unwrap();
    let busy = start_busy_server(&runtime, |builder| {
        builder.drain_timeout(TEST_TIMEOUT).configuration(&conf)
    });
    assert_eq!(busy.server.stopper().drain_timeout(), Duration::from_millis(20));
    let result = runtime.block_on(busy.server.serve_with_shutdown(async {}));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn drain_timeout_holds_without_a_waiting_thread() {
    let runtime = create_runtime();
    let mut busy = start_busy_server(&runtime, |builder| builder);
    busy.server.stopper().drain(Duration::from_millis(20));
    busy.client.read_until_closed();
    assert_eq!(busy.server.wait().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn dropping_the_future_stops_the_server() {
    let runtime = create_runtime();
    let mut busy = start_busy_server(&runtime, |builder| builder);
    drop(busy.server.serve_with_shutdown(pending()));
    assert!(busy.client.read_until_closed().is_empty());
}

#[tokio::test]
async fn future_completes_when_a_stopper_ends_the_server() {
    let server = create_builder([]).start("127.0.0.1:0").unwrap();
    let stopper = server.stopper();
    let serving = server.serve_with_shutdown(pending());
    stopper.stop();
    serving.await.unwrap();
}
