//! Resending under a policy.

use std::time::Duration;

use ringcall::client::Failover;
use ringcall::{Client, Error, class};

use crate::mock_server::{ClosedPort, ERROR, FATAL, MockServer, Request};
use crate::{AT_MOST_ONCE, IDEMPOTENT, SHORT_TIMEOUT, builder, call, echo};

fn create_fast_failover() -> Failover {
    Failover {
        base_pause: Duration::from_millis(1),
        max_pause: SHORT_TIMEOUT,
        ..Failover::default()
    }
}

fn connect_to_two_servers() -> (MockServer, MockServer, Client) {
    let [a, b] = [(); 2].map(|()| MockServer::new());
    let client =
        builder().failover(create_fast_failover()).connect_any([a.address(), b.address()]).unwrap();
    (a, b, client)
}

#[track_caller]
fn assert_resent(first: &Request, again: &Request) {
    assert_eq!((again.client_id(), again.id()), (first.client_id(), first.id()));
    assert_eq!((again.retry_count(), &again.body), (first.retry_count() + 1, &first.body));
}

#[test]
fn standby_exception_fails_over_this_and_later_calls() {
    for class in [class::STANDBY, class::OBSERVER_RETRY_ON_ACTIVE] {
        let (a, b, client) = connect_to_two_servers();
        let response = echo(&client, vec![7; 100_000]);
        let mut standby = a.accept();
        let first = standby.request();
        standby.raise(first.id(), ERROR, class);
        let mut active = b.accept();
        assert_resent(&first, &active.serve());
        assert_eq!(response.wait().unwrap().value, vec![7; 100_000]);

        let _later = echo(&client, "later");
        assert_eq!(active.serve().retry_count(), 0);
    }
}

#[test]
fn connect_error_fails_over_any_call() {
    let down = ClosedPort::new();
    let up = MockServer::new();
    let client = builder()
        .failover(create_fast_failover())
        .connect_any([down.address(), up.address()])
        .unwrap();
    let _response = echo(&client, "hi");
    assert_eq!(up.accept().serve().value(), b"hi");
}

#[test]
fn without_a_policy_only_the_next_call_changes_server() {
    let down = ClosedPort::new();
    let up = MockServer::new();
    let client = builder().connect_any([down.address(), up.address()]).unwrap();
    assert!(matches!(echo(&client, "first").wait(), Err(Error::Connect { .. })));
    let _response = echo(&client, "second");
    assert_eq!(up.accept().serve().value(), b"second");
}

#[test]
fn retriable_exception_is_retried_up_to_max_retries() {
    let (a, b, client) = connect_to_two_servers();
    let response = echo(&client, "");
    let mut busy = a.accept();
    for retry_count in 0..=10 {
        let request = busy.request();
        assert_eq!(request.retry_count(), retry_count);
        busy.raise(request.id(), ERROR, class::RETRIABLE);
    }
    assert_eq!(response.wait().unwrap_err().remote().unwrap().class_name(), class::RETRIABLE);
    b.expect_no_connection();
}

#[test]
fn other_exceptions_are_final() {
    let (a, b, client) = connect_to_two_servers();
    let response = call(&client, IDEMPOTENT, "");
    let mut peer = a.accept();
    let id = peer.request().id();
    peer.raise(id, ERROR, class::ACCESS_CONTROL);
    assert_eq!(response.wait().unwrap_err().remote().unwrap().class_name(), class::ACCESS_CONTROL);
    b.expect_no_connection();
}

#[test]
fn lost_connection_resends_only_safe_calls() {
    // Hadoop's server, when it backs off, says Standby to one call while others run.
    for fatal in [None, Some((99, class::STANDBY)), Some((-1, class::RPC_SERVER))] {
        let (a, b, client) = connect_to_two_servers();
        let plain = echo(&client, "plain");
        let safe = [IDEMPOTENT, AT_MOST_ONCE].map(|method| call(&client, method, "safe"));
        let mut failing = a.accept();
        let [_, first, second] = [(); 3].map(|()| failing.request());
        fatal.inspect(|(call_id, class)| failing.raise(*call_id, FATAL, class));
        drop(failing);

        let mut next = b.accept();
        assert_resent(&first, &next.serve());
        assert_resent(&second, &next.serve());
        assert_eq!(safe.map(|response| response.wait().unwrap().value), ["safe"; 2]);
        assert!(matches!(plain.wait(), Err(Error::ConnectionLost { sent: true, .. })));
        drop(client);
        assert!(next.request_or_close().is_none());
    }
}

#[test]
fn timeout_fails_over_an_idempotent_call() {
    let (a, b, client) = connect_to_two_servers();
    // Too short to count on a response in time, so this looks only at where the call goes.
    let _response = call(&client.with_timeout(20 * SHORT_TIMEOUT), IDEMPOTENT, "");
    let mut hung = a.accept();
    assert_resent(&hung.request(), &b.accept().request());
}

#[test]
fn call_rejected_by_a_draining_server_is_resent() {
    let balancer = MockServer::new();
    let client = builder().failover(create_fast_failover()).connect(balancer.address()).unwrap();
    let responses = ["answered", "left"].map(|value| echo(&client, value));
    let mut draining = balancer.accept();
    draining.serve();
    let left = draining.request();
    draining.raise(-1, FATAL, class::STANDBY);

    let mut next = balancer.accept();
    assert_resent(&left, &next.serve());
    assert_eq!(responses.map(|response| response.wait().unwrap().value), ["answered", "left"]);
}

#[test]
fn final_error_reports_that_an_earlier_attempt_may_have_run() {
    let up = MockServer::new();
    let down = ClosedPort::new();
    let client = builder().failover(Failover { max_failovers: 1, ..create_fast_failover() });
    let client = client.connect_any([up.address(), down.address()]).unwrap();
    let response = call(&client, AT_MOST_ONCE, "");
    up.accept().request();
    assert!(response.wait().unwrap_err().may_have_run());
}

#[test]
fn connect_retries_continue_until_the_server_listens() {
    let port = ClosedPort::new();
    let client =
        builder().connect_retries(u32::MAX, SHORT_TIMEOUT / 10).connect(port.address()).unwrap();
    let [_kept, cancelled] = ["kept", "cancelled"].map(|value| echo(&client, value));
    // This call fails only after the I/O thread has tried to connect for the two before it.
    echo(&client.with_total_timeout(SHORT_TIMEOUT), "").wait().unwrap_err();
    drop(cancelled);
    let server = port.listen(8);
    let mut peer = server.accept();
    assert_eq!(peer.serve().value(), b"kept");
    let _next = echo(&client, "next");
    assert_eq!(peer.serve().value(), b"next");
}
