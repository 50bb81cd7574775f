//! `ringcall call`, against ringcall's server and Hadoop's.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use ringcall_test_support::{
    ServerProcess, binary, capture_output, capture_output_with_stdin, capture_stdout,
    capture_terminal, example, hadoop_server, repository_root, ringcall_serve,
};
use serde_json::json;

use crate::{modes, shapes_proto};

fn call(address: SocketAddr, arguments: &[&str]) -> Command {
    let mut command = binary("ringcall");
    command.arg("call").arg(address.to_string()).args(arguments).current_dir(repository_root());
    command
}

fn call_modes(address: SocketAddr, method: &str, data: &str) -> Command {
    let mut command = call(address, &[modes::PROTOCOL, method, "--protocol-version", "7"]);
    command.args(["--user", "carol", "--data", data, "--proto"]).arg(shapes_proto());
    command
}

#[track_caller]
pub fn assert_fails(mut command: Command, status: i32, expected_message: &str) {
    let output = capture_output(&mut command);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert!(stderr.contains(expected_message), "{expected_message:?} is not in: {stderr}");
    assert!(output.stdout.is_empty());
}

fn assert_built_in_protocols_work(address: SocketAddr) {
    let calculator =
        |arguments: &[&str]| call(address, &[&["ringcall.Calculator"], arguments].concat());
    assert_eq!(capture_stdout(&mut calculator(&["add", "1", "2"])), "3\n");
    assert_eq!(capture_stdout(&mut calculator(&["sub", "-5", "int:2"])), "-7\n");
    assert_fails(calculator(&["add", "1L", "2"]), 1, "NoSuchMethodException");
    assert_fails(calculator(&["add", "1", "2", "--protocol-version", "2"]), 1, "VersionMismatch");

    assert_fails(call(address, &["ringcall.Bench", "echo"]), 1, "needs --proto");
    let bench = |arguments: &[&str]| {
        call(address, &[&["ringcall.Bench", "--proto", "proto/bench.proto"], arguments].concat())
    };
    assert_eq!(capture_stdout(&mut bench(&["echo", "--data", "\"aGk=\""])), "\"aGk=\"\n");
    assert_eq!(capture_stdout(&mut bench(&["Bench.sleep"])), "0\n");
    assert_fails(bench(&["fail", "--data", "\"b29wcw==\""]), 1, "java.io.IOException: oops");
    assert_fails(bench(&["sleep", "--data", "10000000", "--timeout", "50ms"]), 1, "within 50ms");
}

#[test]
fn call_works_against_ringcall() {
    assert_built_in_protocols_work(ServerProcess::start(&mut ringcall_serve()).address());
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn call_works_against_hadoop() {
    assert_built_in_protocols_work(ServerProcess::start(&mut hadoop_server()).address());
}

#[test]
fn json_round_trips() {
    let server = modes::start_server();
    let pair = json!({"left": 0, "right": -2});
    let tree = json!({"list": [pair], "by_key": {"3": pair}, "second": {"extra": {"inner": pair}}});
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("tree.json");
    fs::write(&file, format!("\u{feff}{tree:#}\n").replace('\n', "\r\n")).unwrap();

    let stdout = capture_stdout(&mut call_modes(
        server.local_addr(),
        "mirror",
        &format!("@{}", file.display()),
    ));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&stdout).unwrap(), tree);
    let stdout = capture_stdout(&mut call_modes(server.local_addr(), "queued", "{}"));
    assert!(stdout.starts_with("\"carol queued"), "{stdout}");
}

#[test]
fn data_is_read_from_stdin_in_any_unicode_encoding() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let echo = |data, stdin: &[u8]| {
        let mut command = call(server.address(), &["ringcall.Bench", "echo", "--data", data]);
        command.args(["--proto", "tests/protobuf/requests.proto"]);
        capture_output_with_stdin(&mut command, stdin)
    };
    let json = "\u{feff}\r\n{\r\n}\r\n\r\n";
    let utf16 = Vec::from_iter(json.encode_utf16().flat_map(u16::to_le_bytes));
    for (data, stdin) in [("-", json.as_bytes()), ("@-", json.as_bytes()), ("-", &utf16)] {
        let output = echo(data, stdin);
        assert_eq!(output.stdout, b"{}\n", "{output:?}");
    }
    for (stdin, expected_message) in
        [(&b"{\"left\": \"\xe9\"}"[..], "stdin is not valid UTF-8"), (b"\n", "stdin is empty")]
    {
        let output = echo("-", stdin);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected_message), "{output:?}");
    }
}

#[test]
fn closed_output_is_no_panic() {
    let server = ServerProcess::start(&mut ringcall_serve());
    for (method, expected_status) in [("add", 0), ("missing", 1)] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = call(server.address(), &["ringcall.Calculator", method, "1", "2"]);
        let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(expected_status));
    }
}

#[test]
fn terminal_gets_invalid_utf8_and_control_characters_escaped() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("name.proto");
    let schema = "package hadoop.hdfs; message M { optional bytes path = 1; }
        service S { rpc echo(M) returns (M); rpc fail(M) returns (M); }";
    fs::write(&file, schema).unwrap();
    let run = |method, argument| {
        let mut command = call(server.address(), &["ringcall.Bench", method, argument, "--proto"]);
        command.arg(&file);
        capture_terminal(command).1
    };
    assert_eq!(run("echo", "path:=\"Yf9cfw==\""), "{\n  \"path\": \"a\\xff\\\\\\u007f\"\n}\n");
    let trace = "path=a\r\n\tat A.b(A.java:1)\nCaused by: c\n\t... 3 more";
    assert_eq!(run("fail", trace), "ringcall: java.io.IOException: a\\u000d\nCaused by: c\n");
}

/// The server declares the messages of `HAServiceProtocol` apart from the built-in schema.
#[test]
fn built_in_ha_protocol_controls_a_ringcall_server() {
    let journal = tempfile::NamedTempFile::new().unwrap();
    let namenode = ServerProcess::start(
        example("namenode").args(["--listen", "127.0.0.1:0", "--journal"]).arg(journal.path()),
    );
    let call_json = |arguments: &[&str]| {
        let stdout = capture_stdout(&mut call(namenode.address(), arguments));
        serde_json::from_str::<serde_json::Value>(&stdout).unwrap()
    };
    assert_eq!(call_json(&["ha", "monitorHealth"]), json!({}));
    for (method, state) in [
        ("transitionToObserver", "OBSERVER"),
        ("transitionToStandby", "STANDBY"),
        ("transitionToActive", "ACTIVE"),
    ] {
        call_json(&["ha", method, "reqInfo.reqSource=REQUEST_BY_USER"]);
        let expected = json!({"state": state, "readyToBecomeActive": true});
        assert_eq!(call_json(&["ha", "getServiceStatus"]), expected);
        assert_eq!(call_json(&["hdfs", "getHAServiceState"]), json!({"state": state}));
    }
}

#[test]
fn usage_errors_are_reported_before_connecting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for (method, data, expected_message) in [
        ("mirror", r#"{"child": {"list": [{"left": 1}]}}"#, "required field child.list[].right"),
        ("mirror", r#"{"chlid": {}}"#, "chlid"),
        ("mirror", "{} {}", "line 1 column 4"),
        ("mirror", "@no-such.json", "cannot read no-such.json"),
        ("miror", "{}", "no service has a method miror"),
    ] {
        assert_fails(call_modes(address, method, data), 2, expected_message);
    }
    assert_fails(call(address, &["P", "m", "int:x"]), 2, "int");
    for argument in ["1e999", "float:1e39", "FloatWritable:16777217", "double[]:1,1e-999"] {
        assert_fails(call(address, &["P", "m", argument]), 2, "is not a valid");
    }
    assert_fails(call(address, &["hdfs", "getFileInfo"]), 2, "required field src");
    assert_fails(call(address, &["hdfs", "getFileInfo", "/a"]), 2, "FIELD=VALUE");
    assert_fails(call(address, &["P", "m", "--data", "{}"]), 2, "--proto");
    assert_fails(call(address, &["P", "m", "1", "2", "--data", "1"]), 2, "--data");
    assert_fails(call(address, &["P", "m", "--proto", "no-such.proto"]), 2, "no-such.proto");

    let directory = tempfile::tempdir().unwrap();
    let ambiguous = directory.path().join("ambiguous.proto");
    let service = |name| format!("service {name} {{ rpc m(M) returns (M); }}");
    fs::write(&ambiguous, format!("message M {{}} {} {}", service("A"), service("B"))).unwrap();
    assert_fails(call(address, &["P", "m", "--proto", ambiguous.to_str().unwrap()]), 2, "A.m, B.m");

    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the command opened a connection");
}

#[test]
fn address_accepts_a_url_and_requires_a_port() {
    let add = |address: &str| {
        let mut command = binary("ringcall");
        command.args(["call", address, "ringcall.Calculator", "add", "1", "2"]);
        command
    };
    let server = ServerProcess::start(&mut ringcall_serve());
    assert_eq!(capture_stdout(&mut add(&format!("hdfs://{}/", server.address()))), "3\n");
    for address in ["127.0.0.1", "127.0.0.1:99999", "127.0.0.1:x"] {
        assert_fails(add(address), 2, address);
    }
}

#[test]
fn serve_reports_invalid_addresses_and_cores_as_usage_errors() {
    for (arguments, expected_message) in [
        ("--listen 9009", "HOST:PORT"),
        ("--listen 127.0.0.1:0 --admin foo", "HOST:PORT"),
        ("--listen 127.0.0.1:0 --cores 1000", "core 1000 is not available"),
    ] {
        let mut command = binary("ringcall");
        command.arg("serve").args(arguments.split(' '));
        assert_fails(command, 2, expected_message);
    }
}
