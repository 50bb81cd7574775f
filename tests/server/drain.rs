//! Shutting down loses no accepted call, and runs no call that it does not answer.

use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringcall::protobuf::BytesValue;
use ringcall::{Engine, Method, Protocol, Raw};
use ringcall_test_support::raw::{self, BENCH, RawClient, Status};
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, binary, ringcall_serve, wait_until};

use crate::test_server::*;

const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";

#[track_caller]
fn expect_shutdown_response(client: &mut RawClient) {
    let reply = client.reply();
    assert_eq!(
        (reply.call_id(), reply.status(), reply.exception_class()),
        (-1, Status::Fatal, STANDBY)
    );
    client.expect_closed();
}

#[test]
fn accepted_calls_finish_and_later_ones_do_not_run() {
    let server = TestServer::with_builder(two_cores());
    let address = server.server.local_addr();
    let state = server.state.clone();
    let [mut busy, mut slow_reader, mut idle] = [(); 3].map(|()| server.connect());
    idle.expect_open();
    busy.send(&[call(1, "block", b""), call(2, "keep", b"")].concat());
    slow_reader.send(&produce(1, "", 32 << 20));
    let kept = server.take_deferred_reply();
    state.wait_for_started(2);

    let draining = thread::spawn(move || server.server.shutdown(TEST_TIMEOUT));
    // This one shares a core with `busy`.
    expect_shutdown_response(&mut idle);
    assert!(TcpStream::connect(address).is_err());
    let late = busy.exchange(&produce(3, "", 1));
    assert_eq!(
        (late.call_id(), late.status(), late.exception_class()),
        (3, Status::Error, STANDBY)
    );

    state.release();
    kept.send(Ok(BytesValue::default()));
    assert_eq!(
        [busy.reply().status(), busy.reply().status(), slow_reader.reply().status()],
        [Status::Success; 3]
    );
    expect_shutdown_response(&mut busy);
    expect_shutdown_response(&mut slow_reader);
    draining.join().unwrap().unwrap();
    assert_eq!(state.started.load(SeqCst), 2);
}

#[test]
fn under_load_exactly_the_calls_that_ran_are_answered() {
    let server = TestServer::with_builder(two_cores());
    let clients: Vec<_> = (0..8)
        .map(|index| {
            let mut client = server.connect();
            client.expect_open();
            let mut sender = client.stream.try_clone().unwrap();
            let calls = produce(1, MODE_SUFFIXES[index % 4], 10).repeat(50);
            thread::spawn(move || while std::io::Write::write_all(&mut sender, &calls).is_ok() {});
            thread::spawn(move || {
                let replies = std::iter::repeat_with(|| client.reply().status());
                let answered = replies.take_while(|&status| status != Status::Fatal);
                let succeeded = answered.filter(|&status| status == Status::Success).count();
                _ = client.stream.shutdown(std::net::Shutdown::Both);
                succeeded
            })
        })
        .collect();
    server.state.wait_for_started(5000);
    server.server.shutdown(TEST_TIMEOUT).unwrap();
    let succeeded: usize = clients.into_iter().map(|client| client.join().unwrap()).sum();
    assert_eq!(succeeded, server.state.started.load(SeqCst));
}

#[test]
fn drain_timeout_stops_the_server_with_an_error() {
    let server = TestServer::start();
    let mut client = server.connect();
    client.send(&call(1, "block", b""));
    server.state.wait_for_started(1);
    let error = server.server.shutdown(Duration::from_millis(100)).unwrap_err();
    assert!(error.to_string().contains("1 call(s)"), "{error}");
    client.expect_closed();
    server.state.release();
}

fn start_sleep_call(server: &ServerProcess, micros: u32) -> RawClient {
    let mut client = open(server.address());
    client.send(&raw::call(1, BENCH, "sleep", &raw::uint32_value(micros)));
    assert_echoes(&mut client, BENCH, "echoInline", b"so the sleep is accepted");
    client
}

#[test]
fn sigterm_drains_and_the_port_is_free_at_once() {
    let mut server = ServerProcess::start(&mut ringcall_serve());
    let mut client = start_sleep_call(&server, 2_000_000);
    server.signal(libc::SIGTERM);
    assert_eq!(client.reply().status(), Status::Success);
    expect_shutdown_response(&mut client);
    assert!(server.wait().success());

    let again = ServerProcess::start(binary("ringcall").args([
        "serve",
        "--listen",
        &server.address().to_string(),
    ]));
    assert_echoes(&mut open(again.address()), BENCH, "echo", b"back");
}

#[test]
fn second_signal_stops_the_server_at_once() {
    let mut server = ServerProcess::start(&mut ringcall_serve());
    let mut client = start_sleep_call(&server, 10_000_000);
    server.signal(libc::SIGTERM);
    server.wait_for_log("draining");
    server.signal(libc::SIGTERM);
    client.expect_closed();
    assert_eq!(server.wait().code(), Some(1));
}

#[test]
fn thread_failure_ends_the_server_with_an_error() {
    /// Panics again when the server drops the first panic's payload.
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let fatal = Method::queued("fatal", |_, _: Raw| -> Result<Raw, _> {
        std::panic::panic_any(PanicOnDrop)
    });
    let server = TestServer::with_builder(
        one_core().protocol(Protocol::new(Engine::Protobuf, "Fatal", 1).method(fatal)),
    );
    let mut client = server.connect();
    client.send(&raw::call(1, "Fatal", "fatal", &[]));
    let error = server.server.wait().unwrap_err();
    assert!(error.to_string().contains("rc-handler-0 died"), "{error}");
    client.expect_closed();
}

#[test]
fn dropping_a_server_in_the_middle_of_a_send_leaves_the_bytes_sent_intact() {
    let server = TestServer::start();
    let mut client = server.connect();
    client.send(&produce(1, "", 64 << 20));
    wait_until("the send to start", || client.stream.peek(&mut [0; 100]).unwrap() == 100);
    drop(server);
    let bytes = client.read_until_closed();
    assert!(bytes.len() < 64 << 20 && bytes[100..].iter().all(|&byte| byte == 7));
}
