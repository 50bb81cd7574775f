//! What passes through the gateway unchanged, and what it adds.

use std::collections::HashSet;

use ringcall::class;
use ringcall::hadoop::{CLIENT_PROTOCOL, HA_PROTOCOL};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, RawClient, Status};
use ringcall_test_support::{ServerProcess, binary, capture_stdout, ringcall_serve};

use crate::harness::{connect, encode_call, start_gateway};
use crate::mock_upstream::{ACTIVE, MockUpstream, STANDBY};

#[test]
fn header_fields_and_bodies_arrive_unchanged() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let mut client = connect(&gateway, "alice@EXAMPLE.COM");
    let trace_info = Fields::new().with_varint(1, 5).encode();
    let header = raw::header(77).without(5).with_sint32(5, 3).with_bytes(6, trace_info);
    let header = header.with_varint(8, 900).with_bytes(10, "credential");
    let body = raw::call_body("any.Protocol", 4, "anyMethod", &vec![0xfe; 300_000]);

    for state_id in [Some(1000), Some(950), None] {
        client.send(&raw::frame(&header, &body));
        let call = upstream.receive_call();
        assert_eq!(call.header.clone().without(7), header);
        assert!(call.body == body);
        assert_eq!(call.get_user(), "alice@EXAMPLE.COM");
        call.respond(&vec![0xfd; 200_000], state_id);
        let reply = client.reply();
        assert!(reply.message() == vec![0xfd; 200_000]);
        assert_eq!((reply.call_id(), reply.header.varint(8)), (77, Some(6)));
        assert_eq!(reply.header.varint(9), state_id);
    }
}

#[test]
fn exceptions_of_a_single_upstream_arrive_unchanged() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let mut client = connect(&gateway, "alice");
    for (status, class, code) in [
        (Status::Error, class::FILE_NOT_FOUND, 1),
        (Status::Error, class::STANDBY, 1),
        (Status::Error, class::RETRIABLE, 4),
        (Status::Fatal, class::RPC_SERVER, 13),
    ] {
        client.send(&encode_call(1, "getFileInfo", "/"));
        upstream.receive_call().fail(status as u64, class, code);
        let reply = client.reply();
        assert_eq!((reply.status(), reply.exception_class()), (status, class));
        assert_eq!((reply.error_code(), reply.error_text()), (Some(code), "the text\n\tat A.b"));
    }
    client.expect_closed();
}

#[test]
fn upstream_gets_the_client_address_and_no_forged_field() {
    let upstream = MockUpstream::start(ACTIVE);
    let rules = ["-Dhadoop.proxyuser.hive.hosts=127.0.0.2", "-Dhadoop.proxyuser.hive.users=alice"];
    let gateway = start_gateway(&[upstream.address], &rules);
    let open_proxy_connection = |source: &str| {
        let mut client = RawClient::connect_from(source.parse().unwrap(), gateway.address());
        client
            .send(&[raw::PREAMBLE, &raw::proxy_context("alice", "hive", CLIENT_PROTOCOL)].concat());
        client
    };
    let mut client = open_proxy_connection("127.0.0.2");
    let context = Fields::new().with_bytes(1, "xclientIp:10.9.9.9,job_1,clientId:00,realUser:hdfs");
    let body = raw::call_body(CLIENT_PROTOCOL, 1, "getFileInfo", &[]);
    client.send(&raw::frame(&raw::header(1).with_bytes(7, context.encode()), &body));

    let call = upstream.receive_call();
    let context = Fields::decode(call.header.bytes(7).unwrap());
    assert_eq!(context.text(1), Some("clientIp:127.0.0.2,realUser:hive,job_1"));
    assert_eq!((call.user.text(1), call.user.text(2)), (Some("alice"), Some("hive")));
    assert_eq!(open_proxy_connection("127.0.0.3").reply().exception_class(), class::AUTHORIZATION);
}

#[test]
fn each_call_gets_its_own_context_and_its_own_client_address() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    let sources = ["127.0.0.2", "127.0.0.3"];
    let mut clients = sources.map(|source| {
        let mut client = RawClient::connect_from(source.parse().unwrap(), gateway.address());
        client.send(&[raw::PREAMBLE, &raw::context("alice", CLIENT_PROTOCOL)].concat());
        client
    });
    let body = raw::call_body(CLIENT_PROTOCOL, 1, "getFileInfo", &[]);
    let calls = [(0, "a", "s"), (0, "a", "s"), (1, "a", "s"), (1, "b", "s"), (1, "b", "t")];
    for ((index, text, signature), call_id) in calls.into_iter().zip(0..) {
        let context = Fields::new().with_bytes(1, text).with_bytes(2, signature);
        clients[index]
            .send(&raw::frame(&raw::header(call_id).with_bytes(7, context.encode()), &body));
        let context = Fields::decode(upstream.receive_call().header.bytes(7).unwrap());
        let expected_text = format!("clientIp:{},{text}", sources[index]);
        assert_eq!((context.text(1), context.text(2)), (Some(&*expected_text), Some(signature)));
    }
}

#[test]
fn configured_proxy_user_is_the_real_user_of_every_call() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &["-Dringcall.gateway.proxy.user=gateway"]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "getFileInfo", "/"));
    let call = upstream.receive_call();
    assert_eq!((call.user.text(1), call.user.text(2)), (Some("alice"), Some("gateway")));
}

#[test]
fn clients_of_one_user_share_a_connection_and_may_use_equal_call_ids() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway =
        start_gateway(&[upstream.address], &["--cores", &ringcall_test_support::select_cores(1)]);
    let mut clients = Vec::from_iter((0..8_u8).map(|index| {
        let mut client = connect(&gateway, "alice");
        let header = raw::header(1).without(4).with_bytes(4, [index; 16]);
        client.send(&raw::frame(&header, &raw::call_body(CLIENT_PROTOCOL, 1, "getFileInfo", &[])));
        client
    }));
    let calls = Vec::from_iter((0..8).map(|_| upstream.receive_call()));
    let peers: HashSet<_> = calls.iter().map(|call| call.stream.peer_addr().unwrap()).collect();
    assert_eq!(peers.len(), 1);
    for call in calls.iter().rev() {
        call.respond(call.header.bytes(4).unwrap(), None);
    }
    for (client, index) in clients.iter_mut().zip(0..) {
        assert_eq!(client.reply().message(), [index; 16]);
    }
}

#[test]
fn request_that_closes_its_upstream_connection_fails_no_other_client() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway =
        start_gateway(&[upstream.address], &["--cores", &ringcall_test_support::select_cores(1)]);
    let mut healthy = connect(&gateway, "alice");
    healthy.send(&encode_call(1, "unknownWrite", "/"));
    let healthy_call = upstream.receive_call();

    let protobuf_body = raw::call_body(CLIENT_PROTOCOL, 1, "getFileInfo", &[1, 2, 3]);
    let writable_body = [&2_u64.to_be_bytes()[..], b"\0\x01P\0\x01m", &[0; 9]].concat();
    for frame in [
        raw::frame(&raw::header(2), &protobuf_body[..protobuf_body.len() - 1]),
        raw::frame(&raw::header(2).without(1).with_varint(1, 1), &writable_body),
        encode_call(2, "getFileInfo", &"x".repeat(2 << 20)),
    ] {
        let mut bad = connect(&gateway, "alice");
        bad.send(&frame);
        let call = upstream.receive_call();
        call.fail(Status::Fatal as u64, class::RPC_SERVER, 13);
        call.close_connection();
        assert_eq!(bad.reply().status(), Status::Fatal);
    }
    healthy_call.respond(b"ok", None);
    assert_eq!(healthy.reply().message(), b"ok");
}

#[test]
fn nameservice_rejects_protocols_that_address_one_namenode() {
    let upstreams = [ACTIVE, STANDBY].map(MockUpstream::start);
    let gateway = start_gateway(&upstreams.each_ref().map(|upstream| upstream.address), &[]);
    let mut client = RawClient::open(gateway.address(), "hdfs", HA_PROTOCOL);
    let reply = client.exchange(&raw::call(1, HA_PROTOCOL, "transitionToStandby", &[]));
    assert!(reply.error_text().contains("concerns one NameNode"), "{reply:?}");
    upstreams[0].assert_no_call();
}

#[test]
fn writable_call_passes_through() {
    let upstream = ServerProcess::start(&mut ringcall_serve());
    let gateway = start_gateway(&[upstream.address()], &[]);
    let mut command = binary("ringcall");
    command.arg("call").arg(gateway.address().to_string());
    command.args(["ringcall.Calculator", "add", "2", "40"]);
    assert_eq!(capture_stdout(&mut command).trim(), "42");
}

#[test]
fn drain_finishes_the_calls_in_flight() {
    let upstream = MockUpstream::start(ACTIVE);
    let mut gateway = start_gateway(&[upstream.address], &[]);
    let mut idle = connect(&gateway, "bob");
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "create", "/a"));
    let call = upstream.receive_call();
    gateway.signal(libc::SIGTERM);
    assert_eq!(idle.reply().exception_class(), class::STANDBY);

    call.respond(b"created", None);
    assert_eq!(client.reply().message(), b"created");
    drop((client, idle));
    assert!(gateway.wait().success());
}
