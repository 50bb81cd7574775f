//! Memory is bounded, grows only with the bytes received, and returns to the system.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringcall::protobuf::BytesValue;
use ringcall_io::sys::resources::raise_descriptor_limit;
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, BENCH, RawClient, Status};
use ringcall_test_support::{ServerProcess, ringcall_serve, wait_until};

use crate::test_server::*;

fn serve() -> (ServerProcess, usize) {
    let server = ServerProcess::start(ringcall_serve().args(["--cores", &select_cores(1)]));
    assert_echoes(&mut open(server.address()), BENCH, "echo", b"warm");
    let resident = read_memory_bytes(server.id(), "VmRSS");
    (server, resident)
}

#[test]
fn announced_frame_takes_memory_only_for_received_bytes() {
    let (server, before) = serve();
    let clients: Vec<_> = (0..200)
        .map(|index| {
            let mut client = open(server.address());
            client.send(&create_frame_prefix(100_000_000, index % 2 * 20_000));
            client
        })
        .collect();
    assert_echoes(&mut open(server.address()), BENCH, "echo", &[1; MIB]);
    assert!(wait_until_stable(|| read_memory_bytes(server.id(), "VmHWM")) - before < 16 * MIB);
    drop(clients);
}

#[test]
fn client_that_never_reads_is_paused_and_loses_no_response() {
    for (method, size) in [("echo", 100), ("echoInline", 100), ("echoAsync", 3000), ("echo", MIB)] {
        let (server, before) = serve();
        let mut client = open(server.address());
        let frame = raw::call(1, BENCH, method, &raw::bytes_value(&vec![0; size]));
        let sent = send_until_blocked(&mut client, &frame.repeat(200 * MIB / frame.len()));
        assert!(sent < 100 * MIB, "{method} took {sent} bytes");
        assert!(read_memory_bytes(server.id(), "VmHWM") - before < 64 * MIB);
        assert_echoes(&mut open(server.address()), BENCH, method, b"other clients are served");

        let mut replies = RawClient { stream: client.stream.try_clone().unwrap() };
        for _ in 0..sent / frame.len() {
            assert_eq!(replies.reply().status(), Status::Success);
        }
    }
}

#[test]
fn calls_do_not_start_while_their_replies_go_unread() {
    for mode in MODE_SUFFIXES {
        let server = TestServer::start();
        let mut client = server.connect();
        // Even ids, so that the async method answers without waiting.
        client.send(&(0..200).flat_map(|id| produce(2 * id, mode, MIB as u32)).collect::<Vec<_>>());
        server.state.wait_for_started(1);
        let started = wait_until_stable(|| server.state.started.load(SeqCst));
        assert!(started < 40, "{started} calls of produce{mode} started");

        let mut ids: Vec<_> = (0..200).map(|_| client.reply().call_id() / 2).collect();
        ids.sort_unstable();
        assert_eq!(ids, (0..200).collect::<Vec<_>>());
    }
}

#[test]
fn deferred_calls_are_limited_by_count_and_by_bytes() {
    for (size, calls, max_count) in [(0, 5000, 4096), (MIB, 50, 33)] {
        let server = TestServer::start();
        let mut client = server.connect();
        let mut sender = RawClient { stream: client.stream.try_clone().unwrap() };
        let sending =
            thread::spawn(move || sender.send(&call(1, "keep", &vec![0; size]).repeat(calls)));
        let kept = server.take_all_deferred_replies();
        assert!(kept.len() <= max_count, "{} calls started", kept.len());

        let rest = calls - kept.len();
        let all = kept.into_iter().chain((0..rest).map(|_| server.take_deferred_reply()));
        all.for_each(|reply| reply.send(Ok(BytesValue::default())));
        (0..calls).for_each(|_| assert_eq!(client.reply().status(), Status::Success));
        sending.join().unwrap();
    }
}

#[test]
fn large_frames_that_together_exceed_the_budget_all_finish() {
    let server = TestServer::with_builder(
        two_cores().limits(create_limits(|limits| limits.memory_bytes = 4 * MIB)),
    );
    thread::scope(|scope| {
        for seed in 0..12 {
            let mut client = server.connect();
            scope.spawn(move || {
                (0..3).for_each(|_| {
                    assert_echoes(&mut client, TEST_PROTOCOL, "echo", &vec![seed; 6 * MIB])
                })
            });
        }
    });
}

#[test]
fn large_frames_finish_when_their_replies_are_small_and_other_calls_stay_unanswered() {
    let server = TestServer::with_limits(|limits| limits.memory_bytes = 4 * MIB);
    let mut clients = [(); 8].map(|()| server.connect());
    clients.iter_mut().for_each(|client| client.send(&call(1, "keep", b"")));
    let kept = [(); 8].map(|()| server.take_deferred_reply());
    let frame = call(2, "count", &vec![0; 16 * MIB]);
    // The connections stay open and quiet after their replies.
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| assert_eq!(client.exchange(&frame).status(), Status::Success));
        }
    });
    drop(kept);
}

/// Sends what the socket takes at once, unless the server has closed the connection.
fn send_nonblocking(client: &mut RawClient, bytes: &[u8]) {
    client.stream.set_nonblocking(true).unwrap();
    _ = client.stream.write(bytes);
}

fn open_and_send_nonblocking(server: SocketAddr, count: usize, bytes: &[u8]) -> Vec<RawClient> {
    raise_descriptor_limit().unwrap();
    let open_one = |_| {
        let mut client = open(server);
        send_nonblocking(&mut client, bytes);
        client
    };
    (0..count).map(open_one).collect()
}

#[track_caller]
fn assert_serves_with_peak_under(server: &ServerProcess, before: usize, limit: usize) {
    assert_echoes(&mut open(server.address()), BENCH, "echo", b"other clients are served");
    let grown = wait_until_stable(|| read_memory_bytes(server.id(), "VmHWM")) - before;
    assert!(grown < limit, "memory grew by {} MiB", grown / MIB);
}

#[test]
fn many_unfinished_frames_stay_within_the_bound() {
    let (server, before) = serve_with_limits(16 * MIB, 16 * MIB);
    let _clients =
        open_and_send_nonblocking(server.address(), 500, &create_frame_prefix(15 * MIB, 600_000));
    assert_serves_with_peak_under(&server, before, 64 * MIB);
}

#[test]
fn budget_holds_when_all_connections_have_bytes_in_one_iteration() {
    let (mut server, before) = serve_with_limits(16 * MIB, 16 * MIB);
    let mut clients =
        open_and_send_nonblocking(server.address(), 500, &create_frame_prefix(15 * MIB, 20_000));
    assert_serves_with_peak_under(&server, before, 32 * MIB);
    server.signal(libc::SIGSTOP);
    clients.iter_mut().for_each(|client| send_nonblocking(client, &[0; 600_000]));
    server.signal(libc::SIGCONT);
    assert_serves_with_peak_under(&server, before, 48 * MIB);
}

#[test]
fn budget_holds_for_many_small_unfinished_frames() {
    let (server, before) = serve_with_limits(4 * MIB, 4 * MIB);
    let _clients =
        open_and_send_nonblocking(server.address(), 600, &create_frame_prefix(64_000, 60_000));
    assert_serves_with_peak_under(&server, before, 24 * MIB);
}

/// Reads concurrently, because the server starts a call only when others' responses have left.
fn read_one_response_each(clients: &mut [RawClient]) {
    thread::scope(|scope| {
        for client in clients {
            scope.spawn(|| assert_eq!(client.reply().status(), Status::Success));
        }
    });
}

#[test]
fn budget_holds_when_all_connections_request_large_results_together() {
    for mode in MODE_SUFFIXES {
        let limits = create_limits(|limits| {
            limits.memory_bytes = 16 * MIB;
            limits.write_timeout = Duration::MAX;
        });
        let server = TestServer::with_builder(one_core().handlers(2).limits(limits));
        let mut clients = [(); 40].map(|()| server.connect());
        clients
            .iter_mut()
            .for_each(|client| assert_echoes(client, TEST_PROTOCOL, "echoInline", b"in"));
        let mut holder = server.connect();
        holder.send(&call(1, "blockInline", b""));
        server.state.wait_for_started(1);
        clients.iter_mut().for_each(|client| client.send(&produce(0, mode, 8 * MIB as u32)));
        server.state.release();
        wait_until_stable(|| server.state.started.load(SeqCst));
        read_one_response_each(&mut clients);
        // Two fill the budget, and each thread may be producing another.
        let threads = if matches!(mode, "Inline" | "Async") { 1 } else { 2 };
        let max_count = server.state.products.peak_count();
        assert!(
            max_count <= 2 + 2 * threads,
            "{max_count} results of produce{mode} were held at once"
        );
    }
}

#[test]
fn budget_holds_when_all_connections_resume_together() {
    let server = TestServer::with_limits(|limits| {
        limits.memory_bytes = 16 * MIB;
        limits.connection_calls = 1;
        limits.write_timeout = Duration::MAX;
    });
    let calls = [call(1, "keep", b""), produce(2, "Inline", 8 * MIB as u32)].concat();
    let mut clients = open_and_send_nonblocking(server.server.local_addr(), 40, &calls);
    let kept: Vec<_> = clients.iter().map(|_| server.take_deferred_reply()).collect();
    let mut holder = server.connect();
    holder.send(&call(1, "blockInline", b""));
    server.state.wait_for_started(1);
    drop(kept);
    server.state.release();
    wait_until_stable(|| server.state.started.load(SeqCst));
    for client in &mut clients {
        client.stream.set_nonblocking(false).unwrap();
        assert_eq!(client.reply().call_id(), 1);
    }
    read_one_response_each(&mut clients);
    let max_count = server.state.products.peak_count();
    assert!(max_count <= 6, "{max_count} results were held at once");
}

#[test]
fn idle_connection_stays_open_while_the_budget_is_exhausted() {
    let server = TestServer::with_limits(|limits| limits.memory_bytes = 4 * MIB);
    let mut permit_holder = server.connect();
    permit_holder.send(&create_frame_prefix(7 * MIB, 5 * MIB));
    thread::sleep(QUIESCENCE_INTERVAL);
    let mut idle = server.connect();
    idle.send(&call(1, "keep", &[0; 65_200]));
    drop(server.take_deferred_reply());
    idle.reply();
    let _flood = open_and_send_nonblocking(
        server.server.local_addr(),
        200,
        &create_frame_prefix(64_000, 60_000),
    );
    thread::sleep(QUIESCENCE_INTERVAL);
    idle.expect_open();
}

#[test]
fn small_call_may_arrive_in_parts_while_calls_in_flight_exhaust_the_budget() {
    let server = TestServer::with_limits(|limits| limits.memory_bytes = MIB);
    let _clients =
        open_and_send_nonblocking(server.server.local_addr(), 200, &call(1, "keep", &[0; 12_000]));
    let kept = server.take_all_deferred_replies();
    assert!(kept.len() * 12_000 <= MIB, "{} calls started", kept.len());
    let mut client = server.connect();
    let frame = call(1, "echo", &[0; 4000]);
    client.send(&frame[..3000]);
    thread::sleep(QUIESCENCE_INTERVAL);
    assert_eq!(client.exchange(&frame[3000..]).status(), Status::Success);
}

#[test]
fn unread_replies_count_for_the_buffers_that_they_keep_alive() {
    let (server, before) = serve_with_limits(16 * MIB, 16 * MIB);
    // The echo is a fifteenth of its request, and shares that request's buffer.
    let request = Fields::new().with_bytes(1, vec![1; 65_536]).with_bytes(2, vec![0; 900_000]);
    let frame = raw::call(1, BENCH, "echo", &request.encode());
    let clients: Vec<_> = (0..4)
        .map(|_| {
            let mut client = open(server.address());
            client.stream.set_write_timeout(Some(QUIESCENCE_INTERVAL)).unwrap();
            _ = (0..200).try_for_each(|_| client.stream.write_all(&frame));
            client
        })
        .collect();
    assert!(read_memory_bytes(server.id(), "VmHWM") - before < 64 * MIB);
    drop(clients);
}

#[test]
fn stalled_large_frames_stay_within_the_budget_and_let_small_calls_pass() {
    let (server, before) = serve();
    let frame = create_frame_prefix(100_000_000, 99_000_000);
    let clients: Vec<_> = (0..8)
        .map(|_| {
            let mut client = open(server.address());
            send_until_blocked(&mut client, &frame);
            client
        })
        .collect();
    assert!(read_memory_bytes(server.id(), "VmHWM") - before < (256 + 128) * MIB);
    for method in ["echo", "echoAsync", "echoInline"] {
        assert_echoes(&mut open(server.address()), BENCH, method, &[1; 40_000]);
    }
    drop(clients);
}

#[test]
fn frame_prefixes_do_not_keep_the_buffers_of_earlier_large_frames() {
    let (server, before) = serve_with_limits(16 * MIB, 16 * MIB);
    let mut client = open(server.address());
    let stalled: Vec<_> = (0..20)
        .map(|_| {
            assert_echoes(&mut client, BENCH, "echo", &vec![1; 12 * MIB]);
            let mut stalled = open(server.address());
            stalled.send(&create_frame_prefix(12 * MIB, 20_000));
            client.expect_open();
            stalled
        })
        .collect();
    assert!(read_memory_bytes(server.id(), "VmHWM") - before < 80 * MIB);
    drop(stalled);
}

#[test]
fn clients_that_never_read_time_out_sooner_when_response_memory_is_short() {
    let server = TestServer::with_limits(|limits| {
        limits.memory_bytes = 16 * MIB;
        limits.write_timeout = Duration::from_secs(3);
    });
    let clients: Vec<_> = (0..40)
        .map(|_| {
            let mut client = server.connect();
            client.send(&produce(0, "", 8 * MIB as u32).repeat(3));
            client
        })
        .collect();
    wait_until("a client to be closed", || read_log().contains("(ringcall.server.memory.bytes)"));
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", b"other clients are served");
    drop(clients);
}

#[test]
fn memory_returns_after_a_burst_of_small_calls() {
    let (server, before) = serve();
    let calls = raw::call(1, BENCH, "echo", &raw::bytes_value(&[0; 3000])).repeat(10_000);
    let mut clients = [(); 6].map(|()| open(server.address()));
    clients.iter_mut().for_each(|client| _ = send_until_blocked(client, &calls));
    wait_until("the burst", || read_memory_bytes(server.id(), "VmRSS") > before + 16 * MIB);
    // What this connection allocates now lies above the burst in the heap.
    let mut later = open(server.address());
    later.expect_open();
    drop(clients);
    wait_until("memory to return", || read_memory_bytes(server.id(), "VmRSS") < before + 4 * MIB);
}

#[test]
fn memory_returns_after_a_burst() {
    let (server, before) = serve();
    let mut clients: Vec<_> = (0..6).map(|_| open(server.address())).collect();
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                [32 * MIB, 100_000, MIB]
                    .map(|size| assert_echoes(client, BENCH, "echo", &vec![1; size]))
            });
        }
    });
    assert!(read_memory_bytes(server.id(), "VmHWM") - before > 32 * MIB);
    wait_until("memory to return", || read_memory_bytes(server.id(), "VmRSS") < before + 4 * MIB);
    clients.iter_mut().for_each(RawClient::expect_open);
}
