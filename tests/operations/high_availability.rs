//! States, `HAServiceProtocol` and observer reads.

use ringcall::ha::{self, HighAvailability, RequestSource, State};
use ringcall::protobuf::Empty;
use ringcall::{Call, Method, Server, class};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, RawClient, Reply, Status};

use crate::{
    Latch, PROTOCOL, connect, create_builder, encode_call, get_page, start_with_one_handler,
    wait_for_metric,
};

const HA_PROTOCOL: &str = "org.apache.hadoop.ha.HAServiceProtocol";
const STATE_ID: u64 = 9;

fn start_ha_server(ha: &HighAvailability, keys: &[(&str, &str)]) -> Server {
    let noop = |_: &Call, _: Empty| Ok(Empty {});
    let methods = [
        Method::queued("write", noop),
        Method::queued("read", noop).read_only(),
        Method::inline("readInline", noop).read_only(),
        Method::asynchronous("readAsync", async |_, _: Empty| Ok(Empty {})).read_only(),
    ];
    start_with_one_handler(create_builder(methods, keys).high_availability(ha))
}

fn start_observer(state_id: i64, wait: &str) -> (HighAvailability, Server) {
    let ha = HighAvailability::new(State::Observer, ());
    ha.advance_state_id(state_id);
    let server = start_ha_server(&ha, &[("ringcall.server.observer.wait", wait)]);
    (ha, server)
}

/// The user that the servers of these tests run as.
fn get_server_user() -> String {
    whoami::username().unwrap()
}

/// Calls `HAServiceProtocol` as the server's own user. Those methods that need no `reqInfo`
/// ignore it.
pub fn call_ha_protocol(address: std::net::SocketAddr, method: &str) -> Reply {
    let request = Fields::new().with_bytes(1, Fields::new().with_varint(1, 2).encode());
    RawClient::open(address, &get_server_user(), HA_PROTOCOL).exchange(&raw::call(
        0,
        HA_PROTOCOL,
        method,
        &request.encode(),
    ))
}

fn encode_call_with_state_id(state_id: u64, id: i32, method: &str) -> Vec<u8> {
    raw::frame(&raw::header(id).with_varint(8, state_id), &raw::call_body(PROTOCOL, 1, method, &[]))
}

#[test]
fn state_determines_which_calls_are_accepted() {
    let server = start_ha_server(&HighAvailability::new(State::Standby, ()), &[]);
    let address = server.local_addr();
    let admin = server.admin_addr().unwrap();
    let mut client = connect(&server, "alice");
    for (transition, number, [write, read], active_status_code) in [
        ("transitionToActive", 1, ["", ""], 200),
        ("transitionToStandby", 2, [class::STANDBY; 2], 503),
        ("transitionToObserver", 3, [class::STANDBY, ""], 503),
    ] {
        assert_eq!(call_ha_protocol(address, transition).message(), b"");
        let status = Fields::decode(call_ha_protocol(address, "getServiceStatus").message());
        assert_eq!((status.varint(1), status.varint(2)), (Some(number), Some(1)));
        assert_eq!(client.exchange(&encode_call(0, "write")).exception_class(), write);
        for method in ["read", "readInline", "readAsync"] {
            assert_eq!(
                client.exchange(&encode_call(0, method)).exception_class(),
                read,
                "{method}"
            );
        }
        assert_eq!(get_page(admin, "/healthz").0, 200);
        for query in ["active", "active=", "active=true", "from=balancer&active"] {
            assert_eq!(
                get_page(admin, &format!("/healthz?{query}")).0,
                active_status_code,
                "{query}"
            );
        }
    }
}

#[test]
fn health_and_transition_failures_are_reported() {
    struct UnhealthyService;
    impl ha::Service for UnhealthyService {
        fn check_health(&self) -> Result<(), String> {
            Err("the disk is full".into())
        }

        fn transition(&self, from: State, to: State, source: RequestSource) -> Result<(), String> {
            Err(format!("{from} to {to} by {source:?}"))
        }
    }
    let ha = HighAvailability::new(State::Active, UnhealthyService);
    let server = start_ha_server(&ha, &[]);
    let health = call_ha_protocol(server.local_addr(), "monitorHealth");
    assert_eq!(health.exception_class(), "org.apache.hadoop.ha.HealthCheckFailedException");
    assert_eq!(
        get_page(server.admin_addr().unwrap(), "/healthz"),
        (503, "the disk is full\n".into())
    );
    // A repeated request must fail too, because the service never completed the transition.
    for _ in 0..2 {
        let response = call_ha_protocol(server.local_addr(), "transitionToStandby");
        assert_eq!(response.exception_class(), "org.apache.hadoop.ha.ServiceFailedException");
        assert_eq!(response.error_text(), "active to standby by Controller");
        assert_eq!(ha.state(), State::Standby);
    }
}

#[test]
fn failover_bypasses_full_queue_and_rejects_queued_calls() {
    let latch = Latch::default();
    let ha = HighAvailability::new(State::Active, ());
    let keys = [("ipc.server.handler.queue.size", "4")];
    let server = start_with_one_handler(
        create_builder([latch.create_method()], &keys).high_availability(&ha),
    );
    let mut client = connect(&server, "alice");
    client.send(&(0..10).flat_map(|id| encode_call(id, "wait")).collect::<Vec<_>>());
    latch.wait_for_arrivals(1);
    wait_for_metric(&server, "call_queue_length", 4);

    for method in ["monitorHealth", "getServiceStatus", "transitionToStandby"] {
        assert_eq!(call_ha_protocol(server.local_addr(), method).status(), Status::Success);
    }
    assert_eq!(latch.users().len(), 1);
    latch.open();
    assert_eq!(client.reply().status(), Status::Success);
    for _ in 1..10 {
        assert_eq!(client.reply().exception_class(), class::STANDBY);
    }
    server.shutdown(ringcall_test_support::TEST_TIMEOUT).unwrap();
}

#[test]
fn read_with_newer_state_id_is_suspended_until_observer_reaches_it() {
    for method in ["read", "readInline", "readAsync"] {
        let (ha, server) = start_observer(5, "1h");
        let mut client = connect(&server, "alice");
        client.send(
            &[encode_call_with_state_id(7, 1, method), encode_call_with_state_id(6, 2, method)]
                .concat(),
        );
        let mut assert_response = |frame: &[u8], id, state_id| {
            let reply = client.exchange(frame);
            assert_eq!((reply.call_id(), reply.status()), (id, Status::Success));
            assert_eq!(reply.header.varint(STATE_ID), Some(state_id));
        };
        assert_response(&encode_call_with_state_id(5, 3, "read"), 3, 5);
        wait_for_metric(&server, "busy_handlers", 0);
        ha.advance_state_id(6);
        assert_response(&[], 2, 6);
        ha.advance_state_id(9);
        assert_response(&[], 1, 9);
    }
}

#[test]
fn suspended_read_is_redirected_to_active_after_timeout() {
    let (_ha, server) = start_observer(5, "50ms");
    let mut client = connect(&server, "alice");
    for id in 0..2 {
        let reply = client.exchange(&encode_call_with_state_id(6, id, "read"));
        assert_eq!(reply.exception_class(), class::OBSERVER_RETRY_ON_ACTIVE);
    }
    assert_eq!(client.exchange(&encode_call(2, "read")).exception_class(), class::STANDBY);
}

#[test]
fn transition_resumes_suspended_reads() {
    for (state, exception) in [(State::Active, ""), (State::Standby, class::STANDBY)] {
        let (ha, server) = start_observer(5, "1h");
        let mut client = connect(&server, "alice");
        client.send(&encode_call_with_state_id(6, 1, "read"));
        assert_eq!(client.exchange(&encode_call_with_state_id(5, 2, "read")).call_id(), 2);
        ha.transition(state, RequestSource::User).unwrap();
        // The transition to active passes through standby.
        assert!([exception, class::STANDBY].contains(&client.reply().exception_class()));
        assert_eq!(
            client.exchange(&encode_call_with_state_id(6, 3, "read")).exception_class(),
            exception
        );
    }
}

#[test]
fn reactivation_after_failed_transition_calls_service() {
    struct FailingService;
    impl ha::Service for FailingService {
        fn transition(&self, from: State, to: State, _: RequestSource) -> Result<(), String> {
            Err(format!("{from} to {to}"))
        }
    }
    let ha = HighAvailability::new(State::Active, FailingService);
    ha.transition(State::Active, RequestSource::User).unwrap();
    ha.transition(State::Standby, RequestSource::User).unwrap_err();
    assert_eq!(ha.transition(State::Active, RequestSource::User).unwrap_err(), "active to active");
    assert_eq!(ha.state(), State::Standby);
}
