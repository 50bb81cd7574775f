//! The warning about missing connections.

use std::process::Stdio;

use ringcall_test_support::wait_until;

use crate::TestDirectory;
use crate::faults::interrupt_and_wait;
use crate::server::{MockBehavior, MockServer};

#[test]
fn missing_connections_produce_a_warning() {
    let directory = TestDirectory::new();
    let server = MockServer::start(|_| MockBehavior::Close);
    let mut command =
        directory.build_load_command(server.address, "--qps max --connections 20 --duration 5m");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("120 rate-limited reconnections", || server.connections() > 140);
    interrupt_and_wait(child)
        .assert_exit_code(1)
        .assert_stdout_contains("% of the 20 connections were not open");
}

#[test]
fn open_connections_produce_no_warning() {
    let server = MockServer::with_delay_ms(0);
    let result =
        TestDirectory::new().measure(server.address, "--qps 100 --duration 200ms --timeout 2m", 0);
    assert!(!result["warnings"].to_string().contains("not open"), "{}", result["warnings"]);
}
