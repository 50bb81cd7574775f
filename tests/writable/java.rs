//! Interoperability with Hadoop's client and server.

use ringcall_test_support::{ServerProcess, capture_stdout, java};

use crate::types::{self, TypesProxy};
use crate::{connect, meta_info, serve};

#[test]
#[ignore = "needs Java: run tests/run"]
fn each_type_round_trips_from_the_hadoop_client() {
    let server = serve([types::protocol()]);
    let stdout = capture_stdout(java("ringcall.TypesClient").arg(server.local_addr().to_string()));
    assert_eq!(stdout, "39 of 39 types made the round trip\n");
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn each_type_round_trips_through_the_hadoop_server() {
    let server = ServerProcess::start(&mut java("ringcall.TypesServer"));
    types::assert_conformance(&TypesProxy::new(&connect(server.address())));
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_client_detects_supported_methods() {
    let server = serve(meta_info::protocols());
    let stdout =
        capture_stdout(java("ringcall.MethodSupport").arg(server.local_addr().to_string()));
    let expected = [
        "version 2",
        "add(int) true",
        "add(long) false",
        "clear true",
        "reset false",
        "meta info: clear true",
        "meta info: reset false",
        "meta info: echo true",
        "meta info: reverse false",
    ];
    assert_eq!(Vec::from_iter(stdout.lines()), expected);
}
