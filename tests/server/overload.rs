//! Overload slows clients down. It disconnects and starves no client that keeps up.

use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringcall::protobuf::BytesValue;
use ringcall::{Bytes, Engine, Method, Protocol, Raw, RemoteException};
use ringcall_io::sys::resources::raise_descriptor_limit;
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, BENCH, PREAMBLE, RawClient, Status};
use ringcall_test_support::{ServerProcess, ringcall_serve, wait_until};

use crate::test_server::*;

const KIB: usize = 1 << 10;

#[test]
fn ten_budgets_of_prompt_demand_are_served_within_the_memory_bound() {
    const BUDGET_BYTES: usize = 16 * MIB;
    const MAX_FRAME_BYTES: usize = 4 * MIB;
    const CLIENT_COUNT: usize = 200;
    let (server, initial_bytes) = serve_with_limits(BUDGET_BYTES, MAX_FRAME_BYTES);
    let barrier = Barrier::new(CLIENT_COUNT);
    thread::scope(|scope| {
        for index in 0..CLIENT_COUNT {
            let mut client = open(server.address());
            let barrier = &barrier;
            scope.spawn(move || {
                let size = [3 * MIB, 200 * KIB, 200 * KIB, 50 * KIB][index % 4];
                let message = raw::bytes_value(&vec![index as u8; size]);
                let frame =
                    raw::call(1, BENCH, ["echo", "echoAsync", "echoInline"][index % 3], &message);
                barrier.wait();
                for _ in 0..2 {
                    assert!(client.exchange(&frame).message() == message);
                }
            });
        }
    });
    // The formula of docs/limits.md, for one core whose methods allocate nothing.
    let bound =
        2 * BUDGET_BYTES + 2 * MAX_FRAME_BYTES + 2 * MIB + 24 * MIB + CLIENT_COUNT * 16 * KIB;
    let growth = read_memory_bytes(server.id(), "VmHWM") - initial_bytes;
    assert!(growth < bound, "memory grew by {} MiB", growth / MIB);
}

#[test]
fn unfinished_large_frames_do_not_delay_frames_of_smaller_classes() {
    let server = TestServer::with_limits(|limits| {
        limits.memory_bytes = 16 * MIB;
        limits.read_timeout = Duration::MAX;
    });
    let prefix = create_frame_prefix(120 * MIB, 40 * MIB);
    let _uploads = [(); 3].map(|()| {
        let mut client = server.connect();
        send_until_blocked(&mut client, &prefix);
        client
    });
    for size in [100, 50 * KIB, 256 * KIB, 10 * MIB] {
        assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", &vec![1; size]);
    }
}

#[test]
fn queued_calls_of_a_paused_connection_are_dropped_when_it_resets() {
    let server = TestServer::with_builder(one_core().handlers(1));
    let mut client = server.connect();
    // The call limit pauses the connection, and the unread response makes its close a reset.
    client.send(&[call(1, "echoInline", b""), call(1, "keep", b"")].concat());
    client.stream.peek(&mut [0]).unwrap();
    let deferred = server.take_deferred_reply();
    client.send(&call(2, "block", b"").repeat(200));
    server.state.wait_for_started(1);
    drop(client);
    wait_until("the server to see the reset", || deferred.call().is_disconnected());
    server.state.release();
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", b"after them in the queue");
    assert_eq!(server.state.started.load(SeqCst), 1);
}

#[test]
fn frozen_senders_time_out_while_they_are_paused() {
    let server = TestServer::with_limits(|limits| {
        limits.memory_bytes = MIB;
        limits.read_timeout = Duration::from_secs(1);
    });
    // This call holds its class's memory and overcommit permit, so the senders stay paused.
    let mut holder = server.connect();
    holder.send(&call(1, "keep", &vec![0; 1000 * KIB]));
    let deferred = server.take_deferred_reply();
    let mut frozen = [(); 20].map(|()| server.connect());
    for client in &mut frozen {
        client.send(&create_frame_prefix(900 * KIB, 20 * KIB));
    }
    // This one fills its socket buffer, so it is blocked by the server and must not time out.
    let mut prompt = server.connect();
    let frame = call(1, "echo", &vec![0; 900 * KIB]);
    thread::scope(|scope| {
        let response = scope.spawn(|| prompt.exchange(&frame));
        for client in &mut frozen {
            client.expect_closed();
        }
        drop(deferred);
        assert_eq!(response.join().unwrap().status(), Status::Success);
    });
}

#[test]
fn expected_response_size_limits_the_started_calls_of_a_connection() {
    let server = TestServer::start();
    let mut client = server.connect();
    client.send(&call(1, "keep", b"").repeat(1000));
    let first_replies = server.take_all_deferred_replies();
    assert!(first_replies.len() <= 256, "{} calls started", first_replies.len());

    let response = BytesValue { value: Bytes::from(vec![0; MIB]) };
    let first_count = first_replies.len();
    for reply in first_replies {
        reply.send(Ok(response.clone()));
    }
    for _ in 0..first_count {
        assert_eq!(client.reply().status(), Status::Success);
    }
    let later_replies = server.take_all_deferred_replies();
    assert!(later_replies.len() <= 4, "{} calls started", later_replies.len());
}

#[test]
fn calls_of_closed_connections_stay_charged_until_they_end() {
    let server = TestServer::with_limits(|limits| limits.memory_bytes = 2 * MIB);
    let frame = [call(1, "echoInline", b""), call(2, "keep", &vec![0; 60 * KIB])].concat();
    for _ in 0..100 {
        let mut client = server.connect();
        client.send(&frame);
        // The unread response makes the close a reset.
        client.stream.peek(&mut [0]).unwrap();
        thread::sleep(Duration::from_millis(2));
    }
    let deferred = server.take_all_deferred_replies();
    assert!(deferred.len() * 60 * KIB <= 2 * MIB, "{} calls started", deferred.len());
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", b"a small call is served");
    drop(deferred);
}

#[test]
fn slow_reader_of_a_response_over_the_budget_stays_connected_while_no_call_waits() {
    let server = TestServer::with_limits(|limits| {
        limits.memory_bytes = MIB;
        limits.write_timeout = Duration::from_secs(12);
    });
    let mut client = server.connect();
    client.send(&produce(1, "", 32 << 20));
    // This is twice the timeout that applies while calls wait.
    thread::sleep(Duration::from_secs(2));
    assert_eq!(client.reply().status(), Status::Success);
}

#[test]
fn exception_text_is_truncated() {
    let fail = Method::queued("fail", |_, _: Raw| -> Result<Raw, _> {
        Err(RemoteException::io("é".repeat(MIB)))
    });
    let protocol = Protocol::new(Engine::Protobuf, "Failing", 1).method(fail);
    let server = TestServer::with_builder(one_core().protocol(protocol));
    let response = server.connect().exchange(&raw::call(1, "Failing", "fail", &[]));
    let expected = format!("{}... (truncated from 2097152 bytes)", "é".repeat(32 * KIB));
    assert!(response.error_text() == expected);
}

#[test]
fn names_and_caller_contexts_are_limited() {
    let server = TestServer::start();
    let address = server.server.local_addr();
    let name = "n".repeat(KIB);
    let mut client = RawClient::open(address, &name, &name);
    for (context_bytes, expected) in [(16_000, Status::Success), (17_000, Status::Error)] {
        let context = Fields::new().with_bytes(1, vec![b'c'; context_bytes]).encode();
        let body = raw::call_body(TEST_PROTOCOL, 1, "echo", &[]);
        let response = client.exchange(&raw::frame(&raw::header(1).with_bytes(7, context), &body));
        assert_eq!(response.status(), expected);
    }
    let long_name = name + "n";
    for (user, protocol, field) in [(&*long_name, "p", "user"), ("u", &*long_name, "protocol")] {
        let bytes = [PREAMBLE, &raw::context(user, protocol)].concat();
        let response = RawClient::connect(address).exchange(&bytes);
        let expected = format!(
            "the {field} name in the connection context has 1025 bytes, and the limit is 1024"
        );
        assert_eq!((response.status(), response.error_text()), (Status::Fatal, &*expected));
    }
}

#[test]
fn longest_idle_connection_makes_room_at_the_connection_limit() {
    let server = TestServer::with_limits(|limits| {
        limits.connections = 3;
        limits.idle_eviction_timeout = Duration::from_nanos(1);
    });
    let [mut busy, mut longest_idle, mut idle] = [(); 3].map(|()| server.connect());
    busy.send(&call(1, "keep", b""));
    let _deferred = server.take_deferred_reply();
    longest_idle.expect_open();
    idle.expect_open();

    server.connect().expect_open();
    longest_idle.expect_closed();
    expect_close_reason(&longest_idle, "(idle_eviction)");
    idle.expect_open();
    busy.expect_open();
}

#[test]
fn idle_connections_make_room_when_descriptors_run_out() {
    raise_descriptor_limit().unwrap();
    let mut command = with_resource_limit(ringcall_serve(), libc::RLIMIT_NOFILE, 100);
    command.args(["--cores", &select_cores(2), "-Dringcall.server.idle.eviction.timeout=100ms"]);
    let server = ServerProcess::start(&mut command);
    let _leaked: Vec<_> = (0..200).map(|_| open(server.address())).collect();
    assert_echoes(&mut open(server.address()), BENCH, "echo", b"a new client is served");
    server.wait_for_log("(idle_eviction)");
}
