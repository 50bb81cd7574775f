//! What `Client::forward` preserves, as the gateway example uses it.

use ringcall::client::Failover;
use ringcall::{ErrorKind, class};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, RawClient};

use crate::examples::start_gateway;
use crate::mock_server::{ClosedPort, ERROR, MockServer, Request, header};
use crate::{builder, echo};

const CALL_ID: i32 = 41;

/// Sends one call whose header has `client_id`, retry count 3 and `extend`'s fields.
fn send_call(client: &mut RawClient, client_id: &[u8], extend: impl FnOnce(Fields) -> Fields) {
    let fields = raw::header(CALL_ID).without(4).without(5).with_bytes(4, client_id);
    let body = raw::call_body(raw::BENCH, 1, "echo", &raw::bytes_value(client_id));
    client.send(&raw::frame(&extend(fields.with_sint32(5, 3)), &body));
}

fn create_response(request: &Request) -> Fields {
    header(request.id(), 0).with_bytes(7, request.client_id())
}

#[test]
fn header_reaches_the_upstream_and_its_state_id_returns() {
    let upstream = MockServer::new();
    let gateway = start_gateway(upstream.address());
    let mut client = RawClient::open(gateway.address(), "alice", raw::BENCH);
    send_call(&mut client, &[9; 16], |fields| fields.with_varint(8, 70).with_bytes(10, "secret"));

    let mut peer = upstream.accept();
    let request = peer.request();
    assert_eq!(request.client_id(), [9; 16]);
    assert_eq!((request.id(), request.retry_count()), (CALL_ID, 3));
    assert_eq!((request.header.varint(8), request.header.text(10)), (Some(70), Some("secret")));
    peer.wire.send(&raw::frame(&create_response(&request).with_varint(9, 77), &[0]));
    assert_eq!(client.reply().header.varint(9), Some(77));

    // Neither field is carried over to a call that lacks it.
    send_call(&mut client, b"short", |fields| fields);
    let request = peer.request();
    assert_eq!(request.client_id(), b"short");
    assert_eq!((request.header.varint(8), request.header.bytes(10)), (None, None));
}

#[test]
fn rejection_without_client_id_reaches_the_right_caller() {
    let upstream = MockServer::new();
    let gateway = start_gateway(upstream.address());
    let [mut accepted, mut rejected] =
        [(); 2].map(|()| RawClient::open(gateway.address(), "alice", raw::BENCH));
    send_call(&mut accepted, &[1; 16], |fields| fields);
    let mut peer = upstream.accept();
    let request = peer.request();
    send_call(&mut rejected, &[2; 16], |fields| fields);
    assert_eq!(peer.request().id(), request.id());

    peer.raise(CALL_ID, ERROR, class::RETRIABLE);
    peer.wire.send(&raw::frame(&create_response(&request), request.argument()));
    assert_eq!(accepted.reply().body, request.argument());
    assert_eq!(rejected.reply().header.text(4), Some(class::RETRIABLE));
}

#[test]
fn client_fails_over_from_a_gateway_whose_upstream_is_down() {
    let upstream = ClosedPort::new();
    let gateway = start_gateway(upstream.address());
    let error = echo(&builder().connect(gateway.address()).unwrap(), "").wait().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Standby, false));
    let expected = format!("cannot connect to {}", upstream.address());
    assert!(error.to_string().contains(&expected), "{error}");

    let other = MockServer::new();
    let client = builder().failover(Failover::default());
    let _response = echo(&client.connect_any([gateway.address(), other.address()]).unwrap(), "hi");
    assert_eq!(other.accept().serve().value(), b"hi");
}
