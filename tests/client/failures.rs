//! Each way that a call can fail, with no policy to resend it.

use std::io::ErrorKind;
use std::sync::mpsc;

use ringcall::{Engine, Error, Raw, class};
use ringcall_test_support::{TEST_TIMEOUT, raw};

use crate::mock_server::{ClosedPort, ERROR, FATAL, MockServer, header};
use crate::{IDEMPOTENT, SHORT_TIMEOUT, builder, call, echo};

#[test]
fn address_without_port_is_named_in_the_error() {
    let error = builder().connect("127.0.0.1").unwrap_err();
    assert!(error.to_string().contains("\"127.0.0.1\" as a host:port"), "{error}");
    assert!(builder().connect_any([""; 0]).is_err());
}

#[test]
fn refused_connection_fails_the_call_and_the_next_call_reconnects() {
    let port = ClosedPort::new();
    let client = builder().connect(port.address()).unwrap();
    let error = echo(&client, "").wait().unwrap_err();
    let Error::Connect { server, cause } = &error else { panic!("{error}") };
    assert_eq!(**server, port.address().to_string());
    assert_eq!(cause.kind(), ErrorKind::ConnectionRefused);
    assert!(!error.may_have_run());
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), ErrorKind::ConnectionRefused);

    let server = port.listen(8);
    let _response = echo(&client, "second");
    assert_eq!(server.accept().serve().value(), b"second");
}

#[test]
fn connect_is_limited_by_connect_timeout_and_call_timeout() {
    let (server, _backlog) = MockServer::unresponsive();
    let client = builder().connect_timeout(SHORT_TIMEOUT).connect(server.address()).unwrap();
    let error = echo(&client, "").wait().unwrap_err();
    assert!(
        matches!(&error, Error::Connect { cause, .. } if cause.kind() == ErrorKind::TimedOut),
        "{error}"
    );

    let client = builder().timeout(SHORT_TIMEOUT).connect(server.address()).unwrap();
    let error = echo(&client, "").wait().unwrap_err();
    assert!(matches!(error, Error::Timeout { sent: false, timeout: SHORT_TIMEOUT, .. }), "{error}");
    assert!(!error.may_have_run());
}

#[test]
fn timeout_fails_one_call_and_retires_an_unresponsive_connection() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let long_lived = echo(&client, "long_lived");
    let mut peer = server.accept();
    let first = peer.request();
    let error = echo(&client.with_timeout(SHORT_TIMEOUT), "expiring").wait().unwrap_err();
    assert!(matches!(error, Error::Timeout { sent: true, .. }) && error.may_have_run(), "{error}");

    let _later = echo(&client, "later");
    assert_eq!(server.accept().serve().value(), b"later");
    assert_eq!(peer.serve().value(), b"expiring");
    peer.echo(&first);
    assert_eq!(long_lived.wait().unwrap().value, "long_lived");
}

#[test]
fn lost_call_is_not_resent_without_a_policy() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let response = call(&client, IDEMPOTENT, "lost");
    server.accept().request();
    let error = response.wait().unwrap_err();
    assert!(matches!(error, Error::ConnectionLost { sent: true, .. }), "{error}");
    assert!(error.may_have_run() && error.to_string().ends_with("the call may have run"));

    let _next = echo(&client, "next");
    assert_eq!(server.accept().serve().value(), b"next");
}

#[test]
fn queued_call_is_reported_as_not_sent() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let [_blocker, queued] = [64 << 20, 1].map(|len| echo(&client, vec![0; len]));
    let peer = server.accept();
    // This one can time out only once the I/O thread has taken those before it.
    let error = echo(&client.with_timeout(SHORT_TIMEOUT), "").wait().unwrap_err();
    assert!(matches!(error, Error::Timeout { sent: false, .. }), "{error}");
    drop(peer);
    let error = queued.wait().unwrap_err();
    assert!(matches!(error, Error::ConnectionLost { sent: false, .. }), "{error}");
}

#[test]
fn error_response_fails_one_call_and_fatal_response_fails_all() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let [first, second, third] = [(); 3].map(|()| echo(&client, ""));
    let mut peer = server.accept();
    let ids = [(); 3].map(|()| peer.request().id());

    peer.raise(ids[0], ERROR, class::FILE_NOT_FOUND);
    let error = first.wait().unwrap_err();
    assert_eq!(error.to_string(), "java.io.FileNotFoundException: as scripted");
    assert!(error.may_have_run());

    peer.raise(ids[1], FATAL, class::RETRIABLE);
    let error = second.wait().unwrap_err();
    assert_eq!(error.remote().unwrap().class_name(), class::RETRIABLE);
    assert!(!error.may_have_run());
    // The server rejected the second call. It may be running the third.
    let error = third.wait().unwrap_err();
    assert!(error.may_have_run() && error.to_string().contains(class::RETRIABLE), "{error}");
}

#[test]
fn malformed_or_oversized_response_closes_the_connection() {
    let other_client = raw::frame(&header(0, 0).with_bytes(7, "someone else's"), &[0]);
    let cases: [(&[u8], &str); 6] = [
        (&1001u32.to_be_bytes(), "1001 bytes is outside the limit of 1000"),
        (&[0xff; 4], "-1 bytes"),
        (b"HTTP/1.1 400 Bad Request\r\n", "check that this is a Hadoop IPC port"),
        (&[0; 4], "response header"),
        (&raw::frame(&header(0, 0).without(2), &[]), "response header"),
        (&other_client, "another client"),
    ];
    for (bytes, expected) in cases {
        let server = MockServer::new();
        let client = builder().max_response_bytes(1000).connect(server.address()).unwrap();
        let response = echo(&client, "");
        let mut peer = server.accept();
        peer.request();
        peer.wire.send(bytes);
        let error = response.wait().unwrap_err();
        assert!(matches!(error, Error::BadResponse { .. }), "{error}");
        assert!(error.to_string().contains(expected), "{error}");
        assert!(peer.request_or_close().is_none());
    }
}

#[test]
fn encode_or_decode_error_fails_only_its_call() {
    let server = MockServer::new();
    let client = builder().max_request_bytes(100_000).connect(server.address()).unwrap();
    let error = echo(&client, vec![0; 100_000]).wait().unwrap_err();
    assert!(matches!(error, Error::Encode(_)) && !error.may_have_run(), "{error}");
    let name = "x".repeat(70_000);
    let error = client.call_raw(Engine::Writable, "P", 1, &name, Raw::default()).wait();
    assert!(matches!(error, Err(Error::Encode(_))), "{error:?}");

    let [malformed, valid] = ["malformed", "valid"].map(|value| echo(&client, value));
    let mut peer = server.accept();
    let id = peer.request().id();
    peer.wire.send(&raw::frame(&header(id, 0), &[9, 1]));
    peer.serve();
    assert!(matches!(malformed.wait(), Err(Error::Decode(_))));
    assert_eq!(valid.wait().unwrap().value, "valid");
}

#[test]
fn wait_in_a_callback_panics_without_stopping_the_client() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let (alive, unwound) = mpsc::channel::<()>();
    let inner = client.clone();
    echo(&client, "").on_completion(move |_| {
        _ = echo(&inner, "never sent").wait();
        alive.send(()).unwrap();
    });
    let mut peer = server.accept();
    peer.serve();
    assert_eq!(unwound.recv_timeout(TEST_TIMEOUT), Err(mpsc::RecvTimeoutError::Disconnected));

    let _response = echo(&client, "next");
    assert_eq!(peer.serve().value(), b"next");
}
