//! The total timeout and the timed wait.

use std::time::Duration;

use ringcall::client::Failover;
use ringcall::{Error, ErrorKind};
use ringcall_test_support::{TEST_TIMEOUT, binary, capture_output};

use crate::mock_server::{ClosedPort, MockServer};
use crate::{IDEMPOTENT, SHORT_TIMEOUT, builder, call, echo};

fn create_unlimited_failover() -> Failover {
    Failover { max_failovers: u32::MAX, max_pause: SHORT_TIMEOUT / 10, ..Failover::default() }
}

#[test]
fn total_timeout_ends_unlimited_retries() {
    let port = ClosedPort::new();
    let failover = builder().failover(create_unlimited_failover());
    for builder in [failover, builder().connect_retries(u32::MAX, SHORT_TIMEOUT / 10)] {
        let client = builder.total_timeout(SHORT_TIMEOUT).connect(port.address()).unwrap();
        let error = echo(&client, "").wait().unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Connect | ErrorKind::Timeout), "{error}");
        assert!(!error.may_have_run());
    }
}

#[test]
fn total_timeout_ends_an_attempt() {
    let server = MockServer::new();
    let client = builder().failover(create_unlimited_failover()).connect(server.address()).unwrap();
    let error = call(&client.with_total_timeout(SHORT_TIMEOUT), IDEMPOTENT, "").wait().unwrap_err();
    assert!(matches!(error, Error::Timeout { timeout: SHORT_TIMEOUT, .. }), "{error}");
}

#[test]
fn wait_timeout_returns_the_result_or_cancels_the_call() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let [expiring, completing] = ["expiring", "completing"].map(|value| echo(&client, value));
    let mut peer = server.accept();
    let request = peer.request();
    let error = expiring.wait_timeout(SHORT_TIMEOUT).unwrap_err();
    assert!(matches!(error, Error::Timeout { timeout: SHORT_TIMEOUT, sent: true, .. }), "{error}");
    peer.echo(&request);
    peer.serve();
    assert_eq!(completing.wait_timeout(Duration::MAX).unwrap().value, "completing");

    let port = ClosedPort::new();
    let client = builder().connect_retries(1, TEST_TIMEOUT).connect(port.address()).unwrap();
    let error = echo(&client, "").wait_timeout(SHORT_TIMEOUT).unwrap_err();
    assert!(matches!(error, Error::Timeout { sent: false, .. }), "{error}");
}

#[test]
fn timeout_of_ringcall_call_covers_failover() {
    let port = ClosedPort::new();
    let mut command = binary("ringcall");
    command.args(["call", "cluster", "P", "m", "--timeout", "200ms"]);
    command.args(["-Ddfs.ha.namenodes.cluster=nn", "-Ddfs.client.failover.max.attempts=1000000"]);
    command.arg(format!("-Ddfs.namenode.rpc-address.cluster.nn={}", port.address()));
    let output = capture_output(&mut command);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(&port.address().to_string()));
}
