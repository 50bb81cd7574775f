//! One client cannot delay the others, and a stalled one is closed with a logged reason.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringcall_test_support::raw::{self, BENCH, PREAMBLE, RawClient, Status};
use ringcall_test_support::{ServerProcess, ringcall_serve};

use crate::test_server::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(200);

#[test]
fn unfinished_handshake_times_out() {
    for sent in [&b""[..], b"hrp", PREAMBLE, &[PREAMBLE, &raw::ping()].concat()] {
        let server = TestServer::with_limits(|limits| limits.handshake_timeout = SHORT_TIMEOUT);
        let mut client = RawClient::connect(server.server.local_addr());
        client.send(sent);
        client.expect_closed();
        expect_close_reason(&client, "(handshake_timeout)");
    }
}

#[test]
fn stalled_or_trickling_frame_times_out() {
    for trickle in [false, true] {
        let server = TestServer::with_limits(|limits| limits.read_timeout = SHORT_TIMEOUT);
        let mut client = server.connect();
        client.send(&call(1, "echo", &[0; 1 << 20])[..if trickle { 100 } else { 500_000 }]);
        while trickle && client.stream.write_all(&[0]).is_ok() {
            assert_echoes(
                &mut server.connect(),
                TEST_PROTOCOL,
                "echo",
                b"other clients are served",
            );
            thread::sleep(Duration::from_millis(5));
        }
        client.expect_closed();
        expect_close_reason(&client, "(ringcall.server.read.timeout)");
    }
}

#[test]
fn client_that_never_reads_times_out() {
    let server = TestServer::with_limits(|limits| limits.write_timeout = SHORT_TIMEOUT);
    let mut client = server.connect();
    client.send(&produce(1, "", 32 << 20));
    expect_close_reason(&client, "(write_timeout)");
}

#[test]
fn slow_reader_does_not_time_out() {
    let server = TestServer::with_limits(|limits| limits.write_timeout = Duration::from_secs(3));
    let mut client = server.connect();
    client.send(&produce(1, "", 32 << 20));
    // Too slow to make the server's socket writable again within the timeout.
    let mut bytes = vec![0; 32 << 20];
    let (slowly, quickly) = bytes.split_at_mut(1 << 20);
    for piece in slowly.chunks_mut(16 << 10) {
        client.stream.read_exact(piece).unwrap();
        thread::sleep(Duration::from_millis(80));
    }
    client.stream.read_exact(quickly).unwrap();
}

#[test]
fn direct_sends_that_fill_the_socket_arrive_intact() {
    ["", "Async"].into_iter().for_each(assert_direct_sends_arrive_intact);
}

fn assert_direct_sends_arrive_intact(mode: &str) {
    const CALLS: usize = 1000;
    let server = TestServer::with_limits(|limits| limits.connection_unsent_bytes = 64 << 20);
    let mut client = server.connect();
    for id in 1..=CALLS {
        client.send(&produce(id as i32, mode, 8000));
        while server.state.started.load(SeqCst) < id {
            thread::yield_now();
        }
    }
    let mut ids: Vec<_> = (0..CALLS)
        .map(|_| client.reply())
        .inspect(|reply| assert!(reply.message() == raw::bytes_value(&[7; 8000])))
        .map(|reply| reply.call_id() as usize)
        .collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(1..=CALLS));
}

#[test]
fn timeouts_skip_idle_and_backpressured_connections() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let server = TestServer::with_limits(|limits| {
        limits.handshake_timeout = TIMEOUT;
        limits.read_timeout = TIMEOUT;
        limits.write_timeout = TIMEOUT;
        limits.connection_calls = 1;
    });
    let [mut quiet, mut waiting, mut backpressured] = [(); 3].map(|()| server.connect());
    waiting.send(&call(1, "block", b""));
    let large = call(2, "echo", &[0; 100_000]);
    backpressured.send(&[&call(1, "block", b"")[..], &large[..50_000]].concat());
    thread::sleep(2 * TIMEOUT);

    backpressured.send(&large[50_000..]);
    server.state.release();
    for reply in [waiting.reply(), backpressured.reply(), backpressured.reply()] {
        assert_eq!(reply.status(), Status::Success);
    }
    quiet.expect_open();
}

#[test]
fn full_queue_delays_only_queued_calls_and_loses_none() {
    let server = TestServer::with_builder(
        one_core().handlers(1).limits(create_limits(|limits| limits.queue_per_handler = 2)),
    );
    let mut clients = [(); 5].map(|()| server.connect());
    clients.iter_mut().for_each(|client| client.send(&call(1, "block", b"").repeat(300)));
    server.state.wait_for_started(1);
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echoInline", b"other clients are served");
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echoAsync", b"other clients are served");

    server.state.release();
    for client in &mut clients {
        (0..300).for_each(|_| assert_eq!(client.reply().status(), Status::Success));
        client.expect_open();
    }
}

#[test]
fn flood_gets_only_its_share_of_the_queue() {
    ["", "Deferred"].into_iter().for_each(assert_flood_gets_only_its_share);
}

fn assert_flood_gets_only_its_share(mode: &str) {
    let server = TestServer::with_builder(one_core().handlers(1));
    let [mut flood, mut other] = [(); 2].map(|()| server.connect());
    flood.send(&[call(1, "block", b""), produce(1, mode, 0).repeat(1000)].concat());
    server.state.wait_for_started(1);
    // The inline call's reply shows that the call before it is in the queue.
    other.send(&[call(1, "count", b""), call(2, "echoInline", b"")].concat());
    assert_eq!(other.reply().call_id(), 2);
    server.state.release();
    let ahead: usize = decode_text(&other.reply()).parse().unwrap();
    assert!(ahead <= 128, "{ahead} calls went first");
}

#[test]
fn queued_calls_of_a_closed_connection_do_not_run() {
    let server = TestServer::with_builder(
        one_core().handlers(1).limits(create_limits(|limits| limits.read_timeout = SHORT_TIMEOUT)),
    );
    let mut client = server.connect();
    client.send(&call(1, "block", b"").repeat(50));
    server.state.wait_for_started(1);
    client.send(&[0]);
    client.expect_closed();
    // Once the loop has served another connection, it has finished closing this one.
    server.connect().expect_open();
    server.state.release();
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", b"after them in the queue");
    assert_eq!(server.state.started.load(SeqCst), 1);
}

#[test]
fn connections_over_the_limit_are_rejected() {
    let server = TestServer::with_limits(|limits| limits.connections = 1);
    let mut first = server.connect();
    first.expect_open();
    let mut second = RawClient::connect(server.server.local_addr());
    second.expect_closed();
    expect_close_reason(&second, "ipc.server.max.connections is 1");
    first.expect_open();
}

#[test]
fn log_is_throttled_and_a_client_cannot_forge_a_line() {
    let server = ServerProcess::start(ringcall_serve().args(["--cores", &select_cores(1)]));
    let user = create_proxy_context("x\n2027 ERROR forged\x1b[2J");
    let start_time = std::time::Instant::now();
    for _ in 0..200 {
        let mut client = RawClient::connect(server.address());
        assert_eq!(client.exchange(&[PREAMBLE, &user].concat()).status(), Status::Fatal);
    }
    let line = server.wait_for_log("(refused)");
    assert!(line.contains(r"x\n2027 ERROR forged\u{1b}[2J"), "{line}");
    assert!(server.log().matches("(refused)").count() as u64 <= start_time.elapsed().as_secs() + 1);
    assert_echoes(&mut open(server.address()), BENCH, "echo", b"other clients are served");
}

/// A context in which `user` claims to act for another, which no rule allows.
fn create_proxy_context(user: &str) -> Vec<u8> {
    use ringcall_test_support::fields::{Fields, delimited};
    let users = Fields::new().with_bytes(1, "alice").with_bytes(2, user).encode();
    raw::frame(&raw::header(-3), &delimited(&Fields::new().with_bytes(2, users).encode()))
}
