//! The queue in the gateway, its rate limits, and its memory while an upstream stalls.

use std::fs;
use std::time::Duration;

use ringcall_test_support::raw::RawClient;
use ringcall_test_support::{ServerProcess, wait_until};
use tempfile::TempDir;

use crate::harness::{connect, encode_call, start_gateway, sum_metric, wait_for_metric};
use crate::mock_upstream::{ACTIVE, MockUpstream};

/// Twice the default of `dfs.namenode.handler.count`.
const LIMIT: u32 = 20;

fn send_calls(gateway: &ServerProcess, user: &str, call_count: i32, path: &str) -> RawClient {
    let mut client = connect(gateway, user);
    client.send(&Vec::from_iter((0..call_count).flat_map(|id| encode_call(id, "mkdirs", path))));
    client
}

#[test]
fn light_user_passes_a_flood_that_fills_the_upstream() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let _flood = send_calls(&gateway, "flood", 200, "/");
    wait_for_metric(&gateway, "gateway_upstream_queued_calls", &[], 200 - LIMIT);
    let _unanswered = Vec::from_iter((0..LIMIT).map(|_| upstream.receive_call()));

    // Consecutive connections are on different cores.
    for _ in 0..2 {
        let mut light = send_calls(&gateway, "light", 1, "/");
        let call = upstream.receive_call();
        assert_eq!(call.get_user(), "light");
        call.respond(b"ok", None);
        assert_eq!(light.reply().message(), b"ok");
    }
    upstream.assert_no_call();
    wait_for_metric(&gateway, "gateway_upstream_in_flight_calls", &[], LIMIT);
}

#[test]
fn rate_limit_delays_calls_spares_lease_renewal_and_is_reloaded() {
    let directory = TempDir::new().unwrap();
    let write_rate = |rate: &str| {
        let property =
            format!("<name>ringcall.gateway.user.alice.rate</name><value>{rate}</value>");
        let text = format!("<configuration><property>{property}</property></configuration>");
        fs::write(directory.path().join("core-site.xml"), text).unwrap();
    };
    write_rate("0.001");
    let upstream = MockUpstream::start(ACTIVE);
    let mut gateway =
        start_gateway(&[upstream.address], &["--conf", directory.path().to_str().unwrap()]);
    let mut alice = send_calls(&gateway, "alice", 3, "/");
    upstream.receive_call().respond(b"", None);
    assert_eq!(alice.reply().call_id(), 0);

    alice.send(&encode_call(9, "renewLease", "client"));
    upstream.receive_call().respond(b"", None);
    assert_eq!(alice.reply().call_id(), 9);
    let _bob = send_calls(&gateway, "bob", 2, "/");
    for _ in 0..2 {
        assert_eq!(upstream.receive_call().get_user(), "bob");
    }

    write_rate("fast");
    gateway.signal(libc::SIGHUP);
    assert!(gateway.wait_for_log("keeping the old configuration").contains("alice.rate"));
    upstream.assert_no_call();
    write_rate("unlimited");
    gateway.signal(libc::SIGHUP);
    for call_id in [1, 2] {
        upstream.receive_call().respond(b"", None);
        assert_eq!(alice.reply().call_id(), call_id);
    }
    wait_for_metric(&gateway, "gateway_user_throttled_calls_total", &["alice"], 2);
    wait_for_metric(&gateway, "gateway_throttled_calls_total", &["mkdirs"], 2);
}

#[test]
fn queued_calls_of_closed_clients_are_dropped_while_the_upstream_stalls() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let client = send_calls(&gateway, "alice", 200, &"x".repeat(60_000));
    wait_for_metric(&gateway, "gateway_upstream_queued_calls", &[], 200 - LIMIT);
    assert!(sum_metric(&gateway, "memory_bytes", &["requests"]) > 10e6);

    socket2::SockRef::from(&client.stream).set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    wait_for_metric(&gateway, "calls_total", &["mkdirs", "dropped"], 200 - LIMIT);
    wait_for_metric(&gateway, "gateway_upstream_queued_calls", &[], 0);
    wait_until("the memory to be free", || {
        sum_metric(&gateway, "memory_bytes", &["requests"]) < 3e6
    });
}

#[test]
fn client_that_reads_nothing_gets_only_a_window_of_large_responses() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let response = vec![7; 1 << 20];
    let mut client = send_calls(&gateway, "alice", 1, "/");
    upstream.receive_call().respond(&response, None);
    client.reply();

    let call_count = 100;
    client.send(&Vec::from_iter((0..call_count).flat_map(|id| encode_call(id, "mkdirs", "/"))));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..call_count {
                upstream.receive_call().respond(&response, None);
            }
        });
        wait_until("the window to fill", || {
            sum_metric(&gateway, "memory_bytes", &["responses"]) > 3e6
                && sum_metric(&gateway, "gateway_upstream_in_flight_calls", &[]) == 0.0
        });
        // The window of 4 MiB, and the kernel's buffers.
        assert!(sum_metric(&gateway, "calls_total", &["success"]) < 30.0);
        for _ in 0..call_count {
            assert_eq!(client.reply().message().len(), 1 << 20);
        }
    });
}

#[test]
fn drain_rejects_the_calls_that_a_rate_limit_still_delays() {
    let upstream = MockUpstream::start(ACTIVE);
    let arguments =
        ["-Dringcall.gateway.default.rate=0.001", "-Dringcall.server.drain.timeout=10s"];
    let mut gateway = start_gateway(&[upstream.address], &arguments);
    let mut client = send_calls(&gateway, "alice", 2, "/");
    upstream.receive_call().respond(b"", None);
    assert_eq!(client.reply().call_id(), 0);
    wait_for_metric(&gateway, "gateway_upstream_queued_calls", &[], 1);

    gateway.signal(libc::SIGTERM);
    let reply = client.reply();
    assert_eq!((reply.call_id(), reply.exception_class()), (1, ringcall::class::STANDBY));
    drop(client);
    assert!(gateway.wait().success());
}
