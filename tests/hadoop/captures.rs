//! Exchanges recorded from Hadoop, replayed against ringcall.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ringcall::protobuf::{BytesValue, Empty, UInt32Value};
use ringcall::{Engine, Method, Protocol, RemoteException, Server};
use ringcall_test_support::capture::{self, Capture, Line};
use ringcall_test_support::raw::{self, BENCH, RawClient, Reply, Status};

use crate::{describe_caller, start_server};

const OUT_OF_ORDER: &str = "protobuf-out-of-order";
const NEGATIVE_LENGTH: &str = "fatal-negative-length";

/// Captures that end at a client's first call to a NameNode, and the expected call metadata.
const FIRST_CALLS: [(&str, &str); 5] = [
    ("client-fsshell", r#"getFileInfo #0, retry 0, 16 id bytes, context Some(("CLI", None))"#),
    ("client-hdfs-cli", "getFileInfo #1, retry -1, 16 id bytes, context None"),
    ("client-hdfs-native", "getListing #0, retry 0, 16 id bytes, context None"),
    ("client-hdfs-native-0.11", "msync #0, retry 0, 16 id bytes, context None"),
    ("client-snakebite", "getFileInfo #0, retry -1, 16 id bytes, context None"),
];

/// Replays every capture that no other test covers, so that a new capture is always tested.
#[test]
fn responses_match_captures() {
    let is_tested_elsewhere = |name: &str| {
        let in_tests_writable = name.starts_with("writable-") || name == "protocol-meta-info";
        let is_first_call = FIRST_CALLS.iter().any(|(capture, _)| *capture == name);
        in_tests_writable || is_first_call || [OUT_OF_ORDER, NEGATIVE_LENGTH].contains(&name)
    };
    let server = start_recorded_service(thread::sleep);
    let names: Vec<_> = Capture::names().into_iter().filter(|n| !is_tested_elsewhere(n)).collect();
    assert!(!names.is_empty());
    for name in names {
        capture::replay(&name, server.local_addr());
    }
}

#[test]
fn responses_can_be_out_of_order() {
    // The sleep lasts until the echo's reply has arrived, so the order does not depend on timing.
    let (release_sender, release_receiver) = mpsc::channel::<()>();
    let release_receiver = Mutex::new(release_receiver);
    let server = start_recorded_service(move |_| {
        release_receiver.lock().unwrap().recv().unwrap_or_default()
    });
    // Declared after the server, so that a failure ends the sleep before the server is awaited.
    let release_sender = release_sender;

    let mut capture = Capture::load(OUT_OF_ORDER);
    let Some(Line::Server(sleep_response)) = capture.lines.pop() else {
        panic!("the last line is a response")
    };
    let mut client = capture.play(server.local_addr());
    drop(release_sender);
    assert_eq!(client.reply(), Reply::decode(&sleep_response[4..]));
    client.expect_open();
}

#[test]
fn first_call_of_each_hdfs_client_is_dispatched() {
    let name = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
    let methods = ["getFileInfo", "getListing", "msync"];
    let methods = methods.map(|method| Method::queued(method, describe_caller));
    let protocol = Protocol::new(Engine::Protobuf, name, 1);
    let server = start_server(methods.into_iter().fold(protocol, Protocol::method));

    for (name, metadata) in FIRST_CALLS {
        let mut client = Capture::load(name).play(server.local_addr());
        let expected = raw::bytes_value(format!("alice from 127.0.0.1: {metadata}").as_bytes());
        let reply = client.reply();
        assert_eq!(reply.message(), expected, "{name}: {reply:?}");
        client.expect_open();
    }
}

/// Hadoop closes the connection without a response here, so its client cannot report the cause.
#[test]
fn invalid_frame_length_gets_fatal_response_with_cause() {
    let server = start_recorded_service(thread::sleep);
    let negative = Capture::load(NEGATIVE_LENGTH).play(server.local_addr());
    let mut oversized = RawClient::open(server.local_addr(), "alice", BENCH);
    oversized.send(&((128_u32 << 20) + 1).to_be_bytes());

    for (mut client, cause) in [(negative, "-1"), (oversized, "ipc.maximum.data.length")] {
        let reply = client.reply();
        assert_eq!((reply.call_id(), reply.status()), (-1, Status::Fatal), "{reply:?}");
        assert!(reply.error_text().contains(cause), "{reply:?}");
        client.expect_closed();
    }
}

/// Starts the service that the captures were recorded from. It differs from `ringcall serve`'s.
fn start_recorded_service(sleep: impl Fn(Duration) + Send + Sync + 'static) -> Server {
    let create_failing_method = |name: &str, class: &'static str| {
        let throw = move || RemoteException::new(class, "on purpose");
        Method::queued(name, move |_, _: Empty| Err::<Empty, _>(throw()))
    };
    let sleep = Method::queued("sleep", move |_, millis: UInt32Value| {
        sleep(Duration::from_millis(millis.value.into()));
        Ok(Empty::default())
    });
    start_server(
        Protocol::new(Engine::Protobuf, BENCH, 1)
            .method(Method::queued("echo", |_, message: BytesValue| Ok(message)))
            .method(sleep)
            .method(create_failing_method("fail", "java.io.FileNotFoundException"))
            .method(create_failing_method("crash", "java.lang.IllegalStateException")),
    )
}
