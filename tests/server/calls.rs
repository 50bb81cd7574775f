//! Every accepted call gets exactly one reply.

use std::net::Shutdown;
use std::time::Duration;

use ringcall::protobuf::BytesValue;
use ringcall::{Engine, Method, Protocol, Raw, Server};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, RawClient, Status};
use ringcall_test_support::{ServerProcess, ringcall_serve, wait_until};

use crate::test_server::*;

#[test]
fn every_mode_echoes_every_size() {
    let server = TestServer::start();
    let mut client = server.connect();
    for size in [0, 1, 127, 8191, 8192, 16_300, 16_384, 16_385, 70_000, 600_000, 5 << 20, 3] {
        let payload: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
        for mode in MODE_SUFFIXES {
            assert_echoes(&mut client, TEST_PROTOCOL, &format!("echo{mode}"), &payload);
        }
    }
}

#[test]
fn frame_of_128_mib_is_served_and_a_larger_one_is_rejected_at_once() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let mut client = RawClient::open(server.address(), "alice", raw::BENCH);
    let overhead =
        raw::call(77, raw::BENCH, "echo", &raw::bytes_value(&[0; 4 << 20])).len() - 4 - (4 << 20);
    assert_echoes(&mut client, raw::BENCH, "echo", &vec![9; (128 << 20) - overhead]);

    let rejection = client.exchange(&((128_u32 << 20) + 1).to_be_bytes());
    assert_eq!(rejection.status(), Status::Fatal);
    assert!(
        rejection.error_text().contains("134217728 (ipc.maximum.data.length)"),
        "{rejection:?}"
    );
    client.expect_closed();
}

#[test]
fn method_sees_its_caller() {
    let server = TestServer::start();
    let mut client = server.connect();
    let context = Fields::new().with_bytes(1, "job-1").encode();
    let header = Fields::new().with_varint(1, 2).with_varint(2, 0).with_sint32(3, 41);
    let header = header.with_bytes(4, "abc").with_sint32(5, 2).with_bytes(7, context);
    let peer = client.stream.local_addr().unwrap();
    for mode in MODE_SUFFIXES {
        let method = format!("caller{mode}");
        let reply =
            client.exchange(&raw::frame(&header, &raw::call_body(TEST_PROTOCOL, 1, &method, &[])));
        assert_eq!(decode_text(&reply), format!("alice {peer} abc 41 2 job-1"));
        let reply = client.exchange(&call(5, &method, b""));
        assert_eq!(
            decode_text(&reply),
            format!("alice {peer} 0123456789abcdef 5 0 "),
            "nothing is left over"
        );
    }
}

#[test]
fn method_may_keep_part_of_its_request() {
    let kept = std::sync::Mutex::new(Vec::new());
    let collect = Method::queued("collect", move |_, request: BytesValue| {
        let mut kept = kept.lock().unwrap();
        kept.push(request.value);
        Ok(BytesValue { value: kept.concat().into() })
    });
    let server = TestServer::with_builder(
        one_core().protocol(Protocol::new(Engine::Protobuf, "Collector", 1).method(collect)),
    );
    let mut client = server.connect();
    let mut expected = String::new();
    for (letter, size) in "abcdefgh".chars().zip([10, 10, 50_000, 50_000].into_iter().cycle()) {
        let payload = letter.to_string().repeat(size);
        expected += &payload;
        let reply = client.exchange(&raw::call(
            1,
            "Collector",
            "collect",
            &raw::bytes_value(payload.as_bytes()),
        ));
        assert!(decode_text(&reply) == expected);
    }
}

#[test]
fn panic_fails_only_its_call_and_its_text_is_not_sent() {
    let server = TestServer::with_builder(one_core().handlers(1));
    let mut client = server.connect();
    for (mode, id) in MODE_SUFFIXES.into_iter().flat_map(|mode| [(mode, 0), (mode, 1)]) {
        let reply = client.exchange(&call(id, &format!("panic{mode}"), b""));
        assert_eq!(
            (reply.status(), reply.exception_class()),
            (Status::Error, "java.lang.RuntimeException")
        );
        assert!(reply.error_text().contains(&format!("panic{mode} panicked")), "{reply:?}");
        assert!(!reply.error_text().contains("on purpose"), "{reply:?}");
        assert_echoes(&mut client, TEST_PROTOCOL, &format!("echo{mode}"), b"still here");
    }
}

#[test]
fn dropped_reply_fails_its_call() {
    let server = TestServer::start();
    let mut client = server.connect();
    client.send(&call(3, "keep", b""));
    drop(server.take_deferred_reply());
    let reply = client.reply();
    assert_eq!((reply.call_id(), reply.exception_class()), (3, "java.io.IOException"));
    client.expect_open();
}

#[test]
fn invalid_engine_header_or_body_fails_only_its_call() {
    let server = TestServer::start();
    let mut client = server.connect();
    let no_version = ringcall_test_support::fields::delimited(
        &Fields::new().with_bytes(1, "echo").with_bytes(2, TEST_PROTOCOL).encode(),
    );
    for body in [
        &[][..],
        &[2, 0xff, 0xff],
        &[9],
        &no_version,
        &raw::call_body(TEST_PROTOCOL, 1, "echo", &[0xff]),
    ] {
        let reply = client.exchange(&raw::frame(&raw::header(8), body));
        assert_eq!((reply.call_id(), reply.status()), (8, Status::Error), "{reply:?}");
    }
    client.expect_open();
}

#[test]
fn error_for_long_unknown_names_is_small() {
    let server = TestServer::start();
    let mut client = server.connect();
    let long = "x".repeat(1 << 20);
    for (protocol, method) in [(TEST_PROTOCOL, &long[..]), (&long, "echo")] {
        let reply = client.exchange(&raw::call(1, protocol, method, b""));
        assert_eq!(reply.status(), Status::Error);
        assert!(reply.error_text().contains("over 4096 bytes") && reply.error_text().len() < 200);
    }
}

#[test]
fn engine_header_in_another_field_order_is_routed() {
    let server = TestServer::start();
    let engine = Fields::new()
        .with_varint(3, 1)
        .with_bytes(9, "extra")
        .with_bytes(2, TEST_PROTOCOL)
        .with_bytes(1, "echo");
    let body = [engine.encode(), raw::bytes_value(b"hi")]
        .map(|part| ringcall_test_support::fields::delimited(&part));
    assert_eq!(
        decode_text(&server.connect().exchange(&raw::frame(&raw::header(1), &body.concat()))),
        "hi"
    );
}

#[test]
fn oversized_response_becomes_an_error() {
    let server = TestServer::with_limits(|limits| limits.response_bytes = 1000);
    let mut client = server.connect();
    for mode in MODE_SUFFIXES {
        let reply = client.exchange(&produce(1, mode, 1000));
        assert_eq!((reply.status(), reply.error_code()), (Status::Error, Some(5)));
        assert!(reply.error_text().contains("1000 (ipc.maximum.response.length)"), "{reply:?}");
        assert_eq!(client.exchange(&produce(2, mode, 900)).status(), Status::Success);
    }
}

#[test]
fn replies_follow_a_half_close() {
    let server = TestServer::with_limits(|limits| limits.connection_calls = 2);
    let mut client = server.connect();
    let echoes = (2..100).flat_map(|id| call(id, "echo", b"x"));
    client.send(
        &[call(0, "keep", b""), call(1, "block", b""), echoes.collect(), vec![0, 0]].concat(),
    );
    client.stream.shutdown(Shutdown::Write).unwrap();
    let kept = server.take_deferred_reply();
    server.state.wait_for_started(1);
    server.state.release();
    kept.send(Ok(BytesValue::default()));

    let mut ids: Vec<_> =
        std::iter::from_fn(|| client.reply_or_close()).map(|reply| reply.call_id()).collect();
    ids.sort_unstable();
    assert_eq!(ids, (0..100).collect::<Vec<_>>());
}

#[test]
fn fatal_response_follows_other_responses_and_precedes_end_of_stream() {
    let server = TestServer::start();
    let mut client = server.connect();
    // The bytes after the bad frame would cause a reset, if the server closed without reading them.
    client.send(&[call(1, "block", b""), vec![0; 4], vec![1; 2 << 20]].concat());
    server.state.release();
    assert_eq!(client.reply().status(), Status::Success);
    assert_eq!(client.reply().status(), Status::Fatal);
    assert_eq!(std::io::Read::read(&mut client.stream, &mut [0]).unwrap(), 0);
    assert_echoes(&mut server.connect(), TEST_PROTOCOL, "echo", b"other clients are served");
}

#[test]
fn late_response_does_not_reach_the_next_connection() {
    let server = TestServer::start();
    let mut first = server.connect();
    first.send(&[call(1, "keep", b""), produce(2, "", 32 << 20)].concat());
    let kept = server.take_deferred_reply();
    first.stream.peek(&mut [0]).unwrap();
    // Closing with bytes unread resets the connection, so the server frees its slot.
    drop(first);
    wait_until("the server to see the reset", || kept.call().is_disconnected());

    let mut second = server.connect();
    second.expect_open();
    kept.send(Ok(BytesValue { value: "stray".into() }));
    second.expect_open();
    second.expect_open();
}

#[test]
fn fallback_gets_only_unknown_protocols() {
    let server = TestServer::with_builder(one_core().fallback(|request: Raw, reply| {
        assert_eq!((reply.call().protocol(), reply.call().method()), ("Other", "any"));
        reply.send(Ok(request));
    }));
    let mut client = server.connect();
    assert_echoes(&mut client, "Other", "any", b"forwarded");
    assert_eq!(client.exchange(&call(1, "missing", b"")).error_code(), Some(2));
}

#[test]
fn blocking_inline_method_is_logged_by_name() {
    let server = TestServer::start();
    let mut client = server.connect();
    client.send(&call(1, "blockInline", b""));
    server.state.wait_for_started(1);
    // The method must block for longer than the 10 ms threshold.
    std::thread::sleep(Duration::from_millis(50));
    server.state.release();
    wait_until("the report", || read_log().contains("inline method test.Service.blockInline held"));
}

#[test]
fn invalid_builder_settings_are_named_in_the_error() {
    let protocol = || Protocol::new(Engine::Protobuf, "Twice", 1);
    let method = || Method::queued("m", |_, request: Raw| Ok(request));
    let taken = TestServer::start();
    let error = |builder: ringcall::ServerBuilder, address: &str| {
        builder.start(address).err().unwrap().to_string()
    };
    let cases = || {
        [
            (
                Server::builder().protocol(protocol()).protocol(protocol()),
                "Twice is registered twice",
            ),
            (
                Server::builder().protocol(protocol().method(method()).method(method())),
                "Twice.m is defined twice",
            ),
            (Server::builder().handlers(0), "ringcall.server.handlers"),
            (Server::builder().cores("1000".parse().unwrap()), "core 1000 is not available"),
            (
                Server::builder().limits(create_limits(|limits| limits.connection_calls = 0)),
                "ringcall.server.connection.calls",
            ),
        ]
    };
    for ((started, expected), (checked, _)) in cases().into_iter().zip(cases()) {
        let error = error(started, "127.0.0.1:0");
        assert!(error.contains(expected), "{error}");
        assert_eq!(checked.check("127.0.0.1:0").unwrap_err().to_string(), error);
    }
    assert!(
        error(Server::builder(), &taken.server.local_addr().to_string())
            .contains("cannot listen on")
    );
}
