//! What the gateway checks before it listens.

use std::process::Command;

use ringcall_test_support::{
    PortReservation, ServerProcess, binary, capture_output, capture_stdout, ringcall_serve,
};
use tempfile::TempDir;

use crate::harness::create_command;

#[track_caller]
fn assert_start_fails(command: &mut Command, exit_code: i32, expected: &str) {
    let output = capture_output(command);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(exit_code), &b""[..]), "{stderr}");
    assert!(stderr.contains(expected), "{stderr}");
}

#[test]
fn invalid_setting_is_named() {
    let port = PortReservation::bind();
    for (argument, expected) in [
        ("-Dringcall.gateway.default.rate=0", "ringcall.gateway.default.rate"),
        ("-Dringcall.gateway.user.a.b.rate=NaN", "ringcall.gateway.user.a.b.rate"),
        (
            "-Dringcall.gateway.user.alice.rates=5",
            "closest known key is ringcall.gateway.user.NAME.rate",
        ),
        ("-Dringcall.gateway.queue.delay=0", "ringcall.gateway.queue.delay"),
        ("-Dringcall.gateway.observer.reads=true", "not an HA nameservice"),
        ("-Dhadoop.security.authentication=kerberos", "keytab"),
    ] {
        assert_start_fails(create_command(&[port.address()]).arg(argument), 2, expected);
    }
    let mut command = create_command(&[port.address()]);
    assert_start_fails(command.args(["--access-log", "/no/such/file"]), 1, "/no/such/file");
}

#[test]
fn upstream_must_be_another_address_or_a_nameservice() {
    let address = PortReservation::bind();
    let address = address.address().to_string();
    let start_with = |arguments: &[&str], exit_code, expected| {
        let mut command = binary("ringcall");
        assert_start_fails(
            command.args(["gateway", "--listen", &address]).args(arguments),
            exit_code,
            expected,
        );
    };
    start_with(&["--upstream", "hdfs://mycluster/"], 2, "dfs.ha.namenodes.mycluster");
    start_with(
        &["--upstream", "ns", "-Ddfs.ha.namenodes.ns=a"],
        2,
        "dfs.namenode.rpc-address.ns.a",
    );
    start_with(&["--upstream", &address], 1, "the gateway's own address");
}

#[test]
fn insecure_listener_in_front_of_a_secure_upstream_is_an_error_even_with_a_token() {
    let directory = TempDir::new().unwrap();
    let token_path = directory.path().join("token");
    let upstream = ServerProcess::start(ringcall_serve().arg("--token-file").arg(&token_path));
    let mut command = create_command(&[upstream.address()]);
    command.env("HADOOP_TOKEN_FILE_LOCATION", token_path);
    assert_start_fails(&mut command, 1, "requires authentication, so the gateway must too");
}

#[test]
fn check_prints_the_settings_and_ignores_the_queue_of_the_namenode() {
    let mut command = binary("ringcall");
    command.args(["gateway", "--upstream", "127.0.0.1:1", "--listen", "127.0.0.1:8020", "--check"]);
    let settings = capture_stdout(command.arg("-Dipc.8020.scheduler.impl=org.example.Scheduler"));
    assert!(settings.contains("ringcall.gateway.queue.delay"), "{settings}");
}
