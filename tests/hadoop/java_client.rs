//! Hadoop's unmodified Java client. The checks themselves are in `ClientChecks.java`.

use std::net::SocketAddr;

use ringcall::{Engine, Method, Protocol};
use ringcall_test_support::raw::BENCH;
use ringcall_test_support::{ServerProcess, capture_stdout, hadoop_server, java, ringcall_serve};

use crate::{describe_caller, start_server};

/// Makes each check a test of `ringcall serve`, and lists them all in `CHECKS`.
macro_rules! checks {
    ($($test:ident: $check:literal,)*) => {
        const CHECKS: &[&str] = &[$($check),*];
        $(
            #[test]
            #[ignore = "needs Java: run tests/run"]
            fn $test() {
                let server = ServerProcess::start(&mut ringcall_serve());
                run_checks(server.address(), &[$check]);
            }
        )*
    };
}

checks! {
    echo_round_trips_0_bytes_to_32_mib: "checkSizes",
    threads_on_one_connection_get_matching_responses: "checkThreads",
    echo_completes_before_earlier_sleep: "checkOutOfOrderResponses",
    pings_are_ignored: "checkPings",
    client_with_token_falls_back_to_simple_authentication: "checkTokenFallback",
    call_error_has_hadoop_class_and_code_and_keeps_connection: "checkCallErrors",
    protocol_error_has_hadoop_class_and_code: "checkProtocolErrors",
    impersonation_without_a_rule_is_fatal: "checkImpersonation",
}

/// Validates the checks themselves against the reference implementation.
#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_server_passes_every_check() {
    let server = ServerProcess::start(&mut hadoop_server());
    run_checks(server.address(), CHECKS);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn method_receives_user_and_caller_context() {
    let protocol = Protocol::new(Engine::Protobuf, BENCH, 1);
    let server = start_server(protocol.method(Method::queued("echo", describe_caller)));
    let stdout = run_checks(server.local_addr(), &["printCallMetadata"]);
    let expected = r#"alice from 127.0.0.1: echo #0, retry 0, 16 id bytes, context Some(("job-1", Some([1, 2])))"#;
    assert_eq!(stdout.lines().next(), Some(expected));
}

/// Runs checks in one JVM, and returns its stdout.
fn run_checks(address: SocketAddr, checks: &[&str]) -> String {
    let stdout =
        capture_stdout(java("ringcall.ClientChecks").arg(address.to_string()).args(checks));
    let passed: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("passed ")).collect();
    assert_eq!(passed, checks);
    stdout
}
