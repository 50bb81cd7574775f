//! Checks the harness itself against Hadoop's server.

use ringcall_test_support::capture::{self, Capture};
use ringcall_test_support::raw::{self, BENCH, RawClient};
use ringcall_test_support::{ServerProcess, hadoop_server};

#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_server_matches_captures_and_serves_raw_client() {
    let server = ServerProcess::start(hadoop_server().args(["--handlers", "2", "--readers", "2"]));

    let fatal = Capture::names().into_iter().filter(|name| name.starts_with("fatal-"));
    let others =
        ["protobuf-echo", "error-no-such-method", "writable-add-sub", "protocol-meta-info"];
    for name in fatal.chain(others.map(String::from)) {
        capture::replay(&name, server.address());
    }

    let mut client = RawClient::open(server.address(), "alice", BENCH);
    client.send(&raw::ping());
    let text = raw::bytes_value(b"text");
    let micros = raw::uint32_value(1000);
    for (method, request) in [("echoInline", &text), ("sleep", &micros), ("spin", &micros)] {
        assert_eq!(client.exchange(&raw::call(7, BENCH, method, request)).message(), request);
    }
    let failure = client.exchange(&raw::call(8, BENCH, "fail", &text));
    assert_eq!((failure.call_id(), failure.exception_class()), (8, "java.io.IOException"));
    assert!(failure.error_text().starts_with("text"), "{failure:?}");
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_server_applies_configuration_arguments() {
    let server = ServerProcess::start(hadoop_server().arg("-Dipc.maximum.data.length=1000"));
    let mut client = RawClient::open(server.address(), "alice", BENCH);
    client.expect_open();
    client.send(&1001_u32.to_be_bytes());
    client.expect_closed();
}
