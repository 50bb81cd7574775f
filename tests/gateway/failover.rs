//! Which calls are held and resent when an upstream fails, and which are not.

use ringcall::class;
use ringcall_test_support::raw::{self, Status};
use ringcall_test_support::{PortReservation, ServerProcess};

use crate::harness::{connect, encode_call, start_gateway, wait_for_metric, wait_for_state};
use crate::mock_upstream::{ACTIVE, HUNG, MockUpstream, STANDBY};

fn start_pair(arguments: &[&str]) -> ([MockUpstream; 2], ServerProcess) {
    let upstreams = [ACTIVE, STANDBY].map(MockUpstream::start);
    let gateway = start_gateway(&upstreams.each_ref().map(|upstream| upstream.address), arguments);
    (upstreams, gateway)
}

#[test]
fn call_rejected_by_a_standby_is_held_until_another_is_active() {
    let ([first, second], gateway) = start_pair(&[]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(5, "unknownWrite", "/a"));
    let call = first.receive_call();
    first.set_state(STANDBY);
    wait_for_state(&gateway, first.address, "standby");
    call.fail(1, class::STANDBY, 1);
    client.send(&encode_call(6, "create", "/b"));
    wait_for_metric(&gateway, "gateway_held_calls", &[], 2);

    second.set_state(ACTIVE);
    for _ in 0..2 {
        let call = second.receive_call();
        assert_eq!(call.header.bytes(4), Some(raw::CLIENT_ID));
        assert_eq!(call.get_retry_count(), u64::from(call.get_call_id() == 5));
        call.respond(b"ok", None);
        let reply = client.reply();
        assert_eq!((reply.message(), reply.header.varint(8)), (&b"ok"[..], Some(0)));
    }
}

#[test]
fn calls_on_a_hung_active_move_to_its_successor() {
    let ([first, second], gateway) = start_pair(&[]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(5, "delete", "/a"));
    let _unanswered = first.receive_call();
    first.set_state(HUNG);
    wait_for_state(&gateway, first.address, "unresponsive");
    second.assert_no_call();

    second.set_state(ACTIVE);
    let call = second.receive_call();
    assert_eq!((call.get_call_id(), call.get_retry_count()), (5, 1));
    call.respond(b"ok", None);
    assert_eq!(client.reply().message(), b"ok");
}

#[test]
fn retriable_exception_is_retried_and_returned_only_at_the_hold_timeout() {
    let ([first, _second], gateway) = start_pair(&[]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "create", "/a"));
    first.receive_call().fail(1, class::RETRIABLE, 1);
    first.receive_call().respond(b"ok", None);
    assert_eq!(client.reply().message(), b"ok");

    let ([first, _second], gateway) = start_pair(&["-Dringcall.gateway.hold.timeout=1ms"]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "create", "/a"));
    first.receive_call().fail(1, class::RETRIABLE, 1);
    assert_eq!(client.reply().exception_class(), class::RETRIABLE);
}

#[test]
fn lost_call_that_is_unsafe_to_resend_closes_its_client_after_the_other_responses() {
    let no_cache = ["-Ddfs.namenode.enable.retrycache=false"];
    for (method, arguments) in [("unknownWrite", &[][..]), ("delete", &no_cache)] {
        let upstream = MockUpstream::start(ACTIVE);
        let gateway = start_gateway(&[upstream.address], arguments);
        let mut client = connect(&gateway, "alice");
        client.send(&[encode_call(1, method, "/a"), encode_call(2, "getFileInfo", "/a")].concat());
        upstream.receive_call();
        upstream.receive_call().close_connection();

        let resent = upstream.receive_call();
        assert_eq!(resent.get_method(), "getFileInfo");
        resent.respond(b"ok", None);
        assert_eq!(client.reply().call_id(), 2);
        client.expect_closed();
        upstream.assert_no_call();
        wait_for_metric(&gateway, "connections_closed_total", &["upstream_lost"], 1);
    }
}

#[test]
fn call_that_always_loses_its_connection_is_given_up() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "getFileInfo", "/a"));
    for _ in 0..4 {
        upstream.receive_call().close_connection();
    }
    client.expect_closed();
    upstream.assert_no_call();
}

#[test]
fn call_waits_for_an_upstream_that_starts_later() {
    let port = PortReservation::bind();
    let gateway = start_gateway(&[port.address()], &[]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "unknownWrite", "/a"));
    wait_for_metric(&gateway, "gateway_held_calls", &[], 1);

    let upstream = MockUpstream::start_at(port.address(), ACTIVE);
    upstream.receive_call().respond(b"ok", None);
    assert_eq!(client.reply().message(), b"ok");
}

#[test]
fn call_that_never_ran_gets_a_standby_exception_at_the_hold_timeout() {
    let port = PortReservation::bind();
    let gateway = start_gateway(&[port.address()], &["-Dringcall.gateway.hold.timeout=100ms"]);
    let reply = connect(&gateway, "alice").exchange(&encode_call(1, "create", "/a"));
    assert_eq!((reply.status(), reply.exception_class()), (Status::Error, class::STANDBY));
}
