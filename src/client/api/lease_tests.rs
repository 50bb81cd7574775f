//! Calls under a lease. By default these leases never expire and a client gets only one, so a test
//! fails if a call depends on the expiry, and an active lease shows that the I/O thread is asleep.

#[path = "../../../tests/client/mock_server.rs"]
#[allow(dead_code, reason = "tests/client uses the rest")]
mod mock_server;

use std::io::Write;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringcall_io::IoMode;
use ringcall_proto::config::Configuration;
use ringcall_proto::{Engine, class};
use ringcall_test_support::fields::delimited;
use ringcall_test_support::{TEST_TIMEOUT, raw, wait_until};

use self::mock_server::{ERROR, MockConnection, MockServer, header};
use crate::client::{
    Client, ClientBuilder, Failover, RemoteMethod, RemoteProtocol, ResponseFuture, Stub,
};
use crate::protobuf::BytesValue;
use crate::security::SecretManager;
use crate::{Error, ErrorKind, Method, Protocol, Server, ServerBuilder};

const IO_MODES: [IoMode; 2] = [IoMode::Uring, IoMode::Epoll];
const SHORT_TIMEOUT: Duration = Duration::from_millis(50);
static BENCH: RemoteProtocol =
    RemoteProtocol::new(Engine::Protobuf, raw::BENCH, 1, &[RemoteMethod::new("echo")]);

/// A builder without timers, any of which would end the lease.
fn create_builder(mode: IoMode) -> ClientBuilder {
    let never = Duration::MAX;
    let mut builder = Client::builder().user("alice").io_mode(mode).timeout(never);
    builder.settings.lease_duration = never;
    builder.connect_timeout(never).idle_timeout(never).ping_interval(never)
}

fn call_echo(client: &Client, value: impl Into<Bytes>) -> ResponseFuture<BytesValue> {
    Stub::new(client, &BENCH).call(0, &BytesValue { value: value.into() })
}

#[track_caller]
fn wait_for_value(response: ResponseFuture<BytesValue>) -> Bytes {
    let start_time = Instant::now();
    let value = response.wait_timeout(TEST_TIMEOUT).unwrap().value;
    assert!(start_time.elapsed() < TEST_TIMEOUT, "the caller was not woken");
    value
}

fn has_lease(client: &Client) -> bool {
    client.queue.lease.is_active()
}

/// Runs `test` on each backend, with a client whose connection to `peer` is leased.
fn run_with_lease(test: impl Fn(&Client, &MockServer, MockConnection)) {
    run_with_lease_duration(Duration::MAX, test);
}

fn run_with_lease_duration(
    duration: Duration,
    test: impl Fn(&Client, &MockServer, MockConnection),
) {
    for mode in IO_MODES {
        println!("backend: {mode}");
        let server = MockServer::new();
        let mut builder = create_builder(mode).failover(Failover::default());
        builder.settings.lease_duration = duration;
        let client = builder.connect(server.address()).unwrap();
        let mut peer = None;
        wait_until("a lease", || {
            thread::scope(|scope| {
                scope.spawn(|| wait_for_value(call_echo(&client, "")));
                let peer = peer.get_or_insert_with(|| server.accept());
                let request = peer.request();
                // Only a caller that has blocked gets a lease.
                thread::sleep(Duration::from_millis(1));
                peer.echo(&request);
            });
            has_lease(&client)
        });
        test(&client, &server, peer.unwrap());
    }
}

#[test]
fn call_is_sent_when_it_starts_and_received_by_its_caller() {
    run_with_lease(|client, _, mut peer| {
        for value in ["first", "second"] {
            let response = call_echo(client, value);
            peer.serve();
            assert_eq!(response.wait().unwrap().value, value);
        }
        assert!(has_lease(client));
    });
}

#[test]
fn caller_receives_a_large_response_in_parts() {
    run_with_lease(|client, _, mut peer| {
        let response = call_echo(client, "");
        let value = vec![7; 1 << 20];
        let body = delimited(&raw::bytes_value(&value));
        let frame = raw::frame(&header(peer.request().id(), 0), &body);
        thread::scope(|scope| {
            scope.spawn(|| {
                for part in [&frame[..2], &frame[2..9], &frame[9..]] {
                    peer.wire.stream.write_all(part).unwrap();
                    thread::sleep(Duration::from_millis(1));
                }
            });
            assert!(wait_for_value(response) == value);
        });
        assert!(has_lease(client));
    });
}

#[test]
fn io_thread_sends_the_rest_of_a_large_request() {
    run_with_lease(|client, _, mut peer| {
        let value = vec![7; 16 << 20];
        let response = call_echo(client, value.clone());
        assert!(peer.serve().value() == value);
        assert!(wait_for_value(response) == value);
    });
}

#[test]
fn second_caller_does_not_wait_for_a_blocked_one() {
    run_with_lease(|client, server, mut peer| {
        thread::scope(|scope| {
            let first = scope.spawn(|| wait_for_value(call_echo(client, "first")));
            let first_request = peer.request();
            let second = call_echo(client, "second");
            peer.serve();
            assert_eq!(wait_for_value(second), "second");
            peer.echo(&first_request);
            assert_eq!(first.join().unwrap(), "first");
        });
        server.expect_no_connection();
    });
}

#[test]
fn pipelined_calls_keep_their_order() {
    run_with_lease(|client, _, mut peer| {
        let responses: Vec<_> = (0..100).map(|index| call_echo(client, vec![index])).collect();
        for (index, response) in (0..).zip(responses) {
            assert_eq!(peer.serve().value(), [index]);
            assert_eq!(wait_for_value(response), vec![index]);
        }
    });
}

#[test]
fn call_of_another_user_has_its_own_connection() {
    run_with_lease(|client, server, _peer| {
        let response = call_echo(&client.as_user("bob"), "bob");
        let mut peer = server.accept();
        assert_eq!(peer.user.as_deref(), Some("bob"));
        peer.serve();
        assert_eq!(wait_for_value(response), "bob");
    });
}

#[test]
fn callback_runs_on_the_io_thread() {
    run_with_lease(|client, _, mut peer| {
        let (sender, receiver) = mpsc::channel();
        call_echo(client, "value").on_completion(move |result| {
            sender.send((thread::current().id(), result.unwrap().value)).unwrap();
        });
        peer.serve();
        let expected = (client.handle.io_thread, "value".into());
        assert_eq!(receiver.recv_timeout(TEST_TIMEOUT).unwrap(), expected);
    });
}

#[test]
fn polled_call_completes() {
    run_with_lease(|client, _, mut peer| {
        let mut response = call_echo(client, "");
        peer.serve();
        let mut context = Context::from_waker(Waker::noop());
        wait_until("the response", || Pin::new(&mut response).poll(&mut context).is_ready());
    });
}

#[test]
fn timeouts_expire() {
    run_with_lease(|client, _, _peer| {
        let response = call_echo(&client.with_total_timeout(SHORT_TIMEOUT), "");
        let error = response.wait_timeout(TEST_TIMEOUT).unwrap_err();
        assert!(matches!(error, Error::Timeout { timeout: SHORT_TIMEOUT, .. }), "{error}");
    });
    run_with_lease(|client, _, mut peer| {
        let error = call_echo(client, "").wait_timeout(SHORT_TIMEOUT).unwrap_err();
        assert!(matches!(error, Error::Timeout { sent: true, .. }), "{error}");
        peer.serve();
        let response = call_echo(client, "next");
        peer.serve();
        assert_eq!(wait_for_value(response), "next");
    });
}

#[test]
fn expiry_wakes_a_blocked_caller_whose_call_then_times_out() {
    run_with_lease_duration(2 * SHORT_TIMEOUT, |client, _, _peer| {
        let timeout = 3 * SHORT_TIMEOUT;
        let start_time = Instant::now();
        let result = call_echo(&client.with_total_timeout(timeout), "").wait_timeout(TEST_TIMEOUT);
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
        assert!(start_time.elapsed() < TEST_TIMEOUT, "the caller was not woken");
    });
}

#[test]
fn expiry_delivers_a_response_that_no_caller_waits_for() {
    run_with_lease_duration(2 * SHORT_TIMEOUT, |client, _, mut peer| {
        let _response = call_echo(client, "");
        let header = header(peer.request().id(), 0).with_varint(9, 42);
        peer.wire.send(&raw::frame(&header, &[0]));
        wait_until("the state ID", || client.state_id() == Some(42));
    });
}

#[test]
fn dropped_client_ends_during_a_lease() {
    for mode in IO_MODES {
        let server = start_echo_server(Server::builder());
        let client = create_builder(mode).connect(server.local_addr()).unwrap();
        wait_for_lease(&client);
        let lease = Arc::downgrade(&client.queue.lease);
        drop(call_echo(&client, "cancelled"));
        drop(client);
        wait_until("the client to end", || lease.strong_count() == 0);
    }
}

#[test]
fn failed_call_is_resent() {
    run_with_lease(|client, _, mut peer| {
        let response = call_echo(client, "value");
        let call_id = peer.request().id();
        peer.raise(call_id, ERROR, class::RETRIABLE);
        thread::scope(|scope| {
            let resent = scope.spawn(|| peer.serve());
            assert_eq!(wait_for_value(response), "value");
            let resent = resent.join().unwrap();
            assert_eq!((resent.id(), resent.retry_count()), (call_id, 1));
        });
    });
}

#[test]
fn call_does_not_use_a_connection_that_the_server_has_closed() {
    run_with_lease(|client, server, peer| {
        // The close returns once the client's kernel has acknowledged it.
        socket2::SockRef::from(&peer.wire.stream).set_linger(Some(TEST_TIMEOUT)).unwrap();
        drop(peer);
        let response = call_echo(client, "value");
        assert_eq!(server.accept().serve().retry_count(), 0);
        assert_eq!(wait_for_value(response), "value");
    });
}

#[test]
fn connection_failure_fails_the_call() {
    run_with_lease(|client, _, mut peer| {
        let response = call_echo(client, "");
        peer.request();
        peer.wire.stream.shutdown(Shutdown::Both).unwrap();
        let error = response.wait_timeout(TEST_TIMEOUT).unwrap_err();
        assert!(matches!(error, Error::ConnectionLost { sent: true, .. }), "{error}");
    });
    run_with_lease(|client, _, mut peer| {
        let response = call_echo(client, "");
        let unknown_id = peer.request().id() + 1;
        peer.wire.send(&raw::frame(&header(unknown_id, 0), &[0]));
        let error = response.wait_timeout(TEST_TIMEOUT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadResponse, "{error}");
        peer.wire.expect_closed();
    });
}

/// Its method returns the request, or 100,000 bytes for an empty one.
fn start_echo_server(builder: ServerBuilder) -> Server {
    let echo = Method::queued("echo", |_, request: BytesValue| {
        thread::sleep(Duration::from_millis(1));
        Ok(if request.value.is_empty() {
            BytesValue { value: vec![7; 100_000].into() }
        } else {
            request
        })
    });
    let protocol = Protocol::new(Engine::Protobuf, raw::BENCH, 1).method(echo);
    builder.protocol(protocol).start("127.0.0.1:0").unwrap()
}

fn wait_for_lease(client: &Client) {
    wait_until("a lease", || {
        // A new thread has no pending unpark, so it returns only after the lease is granted.
        thread::scope(|scope| _ = scope.spawn(|| wait_for_value(call_echo(client, "small"))));
        has_lease(client)
    });
}

#[test]
fn security_layer_applies_and_large_frames_go_to_the_io_thread() {
    let mut conf = Configuration::new();
    conf.set("hadoop.security.authentication", "token").unwrap();
    conf.set("hadoop.rpc.protection", "privacy").unwrap();
    let tokens = Arc::new(SecretManager::new("KIND"));
    let server =
        start_echo_server(Server::builder().configuration(&conf).token_verifier(tokens.clone()));
    let large_value = vec![7; 100_000];
    for mode in IO_MODES {
        for request in [large_value.clone(), Vec::new()] {
            let builder = create_builder(mode).configuration(&conf).unwrap();
            let builder = builder.token(tokens.issue("alice", "", None).unwrap());
            let client = builder.connect(server.local_addr()).unwrap();
            wait_for_lease(&client);
            assert_eq!(wait_for_value(call_echo(&client, "leased")), "leased");
            assert!(has_lease(&client));
            assert!(wait_for_value(call_echo(&client, request)) == large_value);
            assert!(!has_lease(&client));
        }
    }
}
