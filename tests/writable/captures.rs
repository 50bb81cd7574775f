//! Replays the captured requests of Hadoop's client, and expects the responses of Hadoop's server.

use ringcall::codec::{Decode, Input};
use ringcall::writable::Value;
use ringcall_test_support::capture::{self, Capture, Line};
use ringcall_test_support::raw::{RawClient, Reply};
use ringcall_test_support::{ServerProcess, ringcall_serve};

use crate::{serve, types};

const ARRAY_CAPTURE: &str = "writable-arrays";
const TYPE_CAPTURES: [&str; 5] = [
    "writable-primitives",
    "writable-string-enum-null",
    "writable-instances",
    "writable-error-application",
    "writable-error-serializing-response",
];

#[test]
fn binary_responses_match_the_captures() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let mut names = Capture::names();
    names.retain(|name| {
        name.starts_with("writable-") && name != ARRAY_CAPTURE && !TYPE_CAPTURES.contains(&&**name)
    });
    assert!(!names.is_empty());
    names.push("protocol-meta-info".into());
    for name in &names {
        capture::replay(name, server.address());
    }
}

#[test]
fn responses_of_every_type_match_the_captures() {
    let server = serve([types::protocol()]);
    for name in TYPE_CAPTURES {
        capture::replay(name, server.local_addr());
    }
}

/// Hadoop's server writes arrays of primitives per element. ringcall uses the compact layout of
/// Hadoop's client, so an echo's result has the same bytes as its argument.
#[test]
fn array_responses_have_the_captured_values_in_the_compact_layout() {
    let server = serve([types::protocol()]);
    let mut client = RawClient::connect(server.local_addr());
    let decode_value = |reply: &Reply| Value::decode(&mut Input::new(&reply.body)).unwrap();
    let mut request = Vec::new();
    for line in Capture::load(ARRAY_CAPTURE).lines {
        match line {
            Line::Client(bytes) => {
                client.send(&bytes);
                request = bytes;
            }
            Line::Server(recorded) => {
                let actual = client.reply();
                let recorded = Reply::decode(&recorded[4..]);
                assert_eq!(
                    (&actual.header, decode_value(&actual)),
                    (&recorded.header, decode_value(&recorded))
                );
                let one_argument = [&1_i32.to_be_bytes(), &actual.body[..]].concat();
                assert!(request.ends_with(&one_argument), "{actual:?}");
            }
        }
    }
    client.expect_open();
}
