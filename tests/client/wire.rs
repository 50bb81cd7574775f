//! What the client puts on the wire, and which connection it takes.

use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::protobuf::Empty;
use ringcall::{CallerContext, Engine};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw;

use crate::mock_server::{MockServer, header};
use crate::{SHORT_TIMEOUT, builder, echo};

#[test]
fn request_encoding_matches_java() {
    let server = MockServer::new();
    let response = echo(&builder().connect(server.address()).unwrap(), "hi");
    let mut peer = server.accept();
    let request = peer.serve();

    assert_eq!((peer.user.as_deref(), peer.real_user), (Some("alice"), None));
    assert_eq!(peer.protocol, raw::BENCH);
    assert_eq!(request.client_id().len(), 16);
    let expected = raw::header(0).without(4).without(5).with_bytes(4, request.client_id());
    assert_eq!(request.header, expected.with_sint32(5, 0));
    assert_eq!(request.body, raw::call_body(raw::BENCH, 1, "echo", &raw::bytes_value(b"hi")));
    assert_eq!(response.wait().unwrap().value, "hi");
}

#[test]
fn reordered_and_fragmented_responses_match_their_calls() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let responses = ["a", "b", "c"].map(|value| echo(&client, value));
    let mut peer = server.accept();
    let requests = [(); 3].map(|()| peer.request());
    for request in requests.iter().rev() {
        let frame = raw::frame(&header(request.id(), 0), request.argument());
        for byte in frame.chunks(1) {
            peer.wire.send(byte);
        }
    }
    assert_eq!(responses.map(|response| response.wait().unwrap().value), ["a", "b", "c"]);
}

#[test]
fn each_user_and_protocol_has_one_connection() {
    let server = MockServer::new();
    let alice = builder().connect(server.address()).unwrap();
    let users = [
        (alice.clone(), Some("alice"), None),
        (alice.as_user("bob"), Some("bob"), None),
        (alice.on_behalf_of("bob"), Some("bob"), Some("alice")),
        (alice.on_behalf_of("bob").on_behalf_of("carol"), Some("carol"), Some("alice")),
        (alice.as_user(""), None, None),
    ];
    let mut peers = users.map(|(client, user, real_user)| {
        let _response = echo(&client, "");
        let mut peer = server.accept();
        peer.serve();
        assert_eq!((peer.user.as_deref(), peer.real_user.as_deref()), (user, real_user));
        peer
    });
    let _again = echo(&alice.as_user("bob"), "again");
    assert_eq!(peers[1].serve().value(), b"again");
    server.expect_no_connection();

    const INHERITED: RemoteMethod = RemoteMethod::new("ask").declared_in("Parent", 7);
    static CHILD: RemoteProtocol = RemoteProtocol::new(Engine::Protobuf, "Child", 1, &[INHERITED]);
    let _other = Stub::new(&alice, &CHILD).call::<_, Empty>(0, &Empty {});
    let mut peer = server.accept();
    assert_eq!(peer.protocol, "Child");
    assert_eq!(peer.request().body, raw::call_body("Parent", 7, "ask", &[]));
}

#[test]
fn caller_context_is_sent_with_each_call() {
    let context = |text: &str| CallerContext { context: text.into(), signature: None };
    let server = MockServer::new();
    let client = builder().caller_context(context("job")).connect(server.address()).unwrap();
    let long = "x".repeat(5000);
    let _responses = [echo(&client, ""), echo(&client.with_caller_context(context(&long)), "")];
    let mut peer = server.accept();
    for expected in ["job", &long] {
        let header = peer.request().header;
        assert_eq!(Fields::decode(header.bytes(7).unwrap()).text(1), Some(expected));
    }
}

#[test]
fn authorization_header_is_sent_and_never_printed() {
    let server = MockServer::new();
    let builder = builder().authorization_header("first secret");
    let builder_text = format!("{builder:?}");
    let client = builder.connect(server.address()).unwrap();
    let responses = [echo(&client, ""), echo(&client.with_authorization_header("second"), "")];
    let mut peer = server.accept();
    for expected in ["first secret", "second"] {
        assert_eq!(peer.request().header.text(10), Some(expected));
    }
    let text = format!("{builder_text} {:?} {responses:?}", Stub::new(&client, &crate::BENCH));
    let bytes = format!("{:?}", b"first secret");
    assert!(!text.contains("secret") && !text.contains(bytes.trim_matches(['[', ']'])), "{text}");
}

#[test]
fn with_observer_reads_requests_carry_the_highest_state_id_seen() {
    let server = MockServer::new();
    let client = builder().observer_reads(true).connect(server.address()).unwrap();
    let mut response = echo(&client, "");
    let mut peer = server.accept();
    for (expected, returned) in [(None, 7), (Some(7), 5), (Some(7), 9)] {
        let request = peer.request();
        assert_eq!(request.header.varint(8), expected);
        peer.wire.send(&raw::frame(&header(request.id(), 0).with_varint(9, returned), &[0]));
        response.wait().unwrap();
        response = echo(&client, "");
    }
    assert_eq!(peer.request().header.varint(8), Some(9));
    client.observe_state_id(20);
    client.observe_state_id(10);
    assert_eq!(client.state_id(), Some(20));
}

#[test]
fn pings_are_sent_while_a_call_is_in_flight() {
    let server = MockServer::new();
    let response =
        echo(&builder().ping_interval(SHORT_TIMEOUT).connect(server.address()).unwrap(), "slow");
    let mut peer = server.accept();
    let request = peer.request();
    for ping in [peer.request(), peer.request()] {
        assert_eq!((ping.id(), ping.retry_count(), ping.body.len()), (-4, -1, 0));
    }
    peer.echo(&request);
    assert_eq!(response.wait().unwrap().value, "slow");
}

#[test]
fn idle_connection_closes_and_the_next_call_reconnects() {
    let server = MockServer::new();
    let client = builder()
        .idle_timeout(SHORT_TIMEOUT)
        .ping_interval(3 * SHORT_TIMEOUT)
        .connect(server.address())
        .unwrap();
    for _ in 0..2 {
        let response = echo(&client, "hi");
        let mut peer = server.accept();
        let request = peer.request();
        // A ping shows that the connection has outlasted the idle timeout while it had a call.
        assert_eq!(peer.request().id(), -4);
        peer.echo(&request);
        response.wait().unwrap();
        while let Some(ping) = peer.request_or_close() {
            assert_eq!(ping.id(), -4);
        }
    }
}

#[test]
fn host_name_is_resolved() {
    let server = MockServer::new();
    let client = builder().connect(format!("localhost:{}", server.address().port())).unwrap();
    let response = echo(&client, "hi");
    let mut peer = server.accept();
    peer.serve();
    assert_eq!(response.wait().unwrap().value, "hi");
}
