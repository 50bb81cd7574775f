//! The encoded requests for mixes, placeholders, `.proto` files and the preset.

use std::fs::File;

use crate::server::{MockBehavior, MockServer};
use crate::{CommandOutput, TestDirectory, assert_within, list_counts, list_file_variants};

const PROTO: &str = r#"syntax = "proto2";
    message Key { required string name = 1; optional uint32 shard = 2; }
    service Store { rpc find(Key) returns (Key); }"#;

#[test]
fn mix_follows_weights_and_is_reported_per_method() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    let arguments =
        "--qps 2k --duration 500ms --method echo=3,sleep=1 --data 1ms --user alice --out run.json";
    directory
        .run_load(server.address, arguments)
        .assert_exit_code(0)
        .assert_stdout_contains("\n  sleep ");
    let methods = &directory.read_result("run.json")["methods"];
    assert_eq!((&methods[0]["name"], &methods[1]["name"]), (&"echo".into(), &"sleep".into()));
    assert_within(&methods[1]["ok"], 200.0, 300.0);
    assert_eq!(
        methods[1]["ok"],
        server.requests().iter().filter(|request| *request == b"\x03\x08\xe8\x07").count()
    );
    assert_eq!(server.users(), ["alice"; 16]);
}

#[test]
fn json_is_encoded_with_the_proto_schema() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    directory.write("store.proto", PROTO);
    directory.write("names.txt", "\u{feff}a\r\n\r\n\"\r\n");
    directory.write("key.json", r#"{"name": "{{line:names.txt}}", "shard": {{seq}}}"#);
    let arguments =
        "--qps 30 --duration 100ms -c 1 --protocol a.Store --proto store.proto --method find";
    directory.measure(server.address, &format!("{arguments} --data @key.json"), 0);
    assert_eq!(
        server.requests(),
        [b"\x05\x0a\x01a\x10\x00", b"\x05\x0a\x01\"\x10\x01", b"\x05\x0a\x01a\x10\x02"]
    );

    directory
        .run_load(server.address, arguments)
        .assert_exit_code(2)
        .assert_stderr_contains("required field name");
    let incomplete = MockServer::start(|_| MockBehavior::Respond(b"\x00"));
    directory
        .run_load(incomplete.address, &format!("{arguments} --data @key.json"))
        .assert_exit_code(1)
        .assert_stderr_contains("wrong reply");
}

#[test]
fn namenode_preset_encodes_requests_without_proto_file() {
    let server = MockServer::with_delay_ms(0);
    TestDirectory::new().measure(
        server.address,
        "--qps 1k --duration 200ms --preset namenode --path /{{random:7..7}}",
        0,
    );
    let mut requests = server.requests();
    requests.sort();
    requests.dedup();
    assert_eq!(requests, [&b"\x04\x0a\x02/7"[..], b"\x08\x0a\x02/7\x12\x00\x18\x00"]);
}

#[test]
fn echo_succeeds_for_small_and_large_payloads() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    for size in ["0", "5", "9KiB", "3MiB"] {
        assert_eq!(
            directory.measure(
                server.address,
                &format!("--qps 50 --duration 100ms -c 1 --size {size}"),
                0
            )["ok"],
            5
        );
    }
}

#[test]
fn built_in_protocol_takes_fields_and_counts_calls_without_effect() {
    let directory = TestDirectory::new();
    for names in ["hdfs delete", "--protocol hdfs --method delete"] {
        let server = MockServer::start(|call| {
            MockBehavior::Respond(if call == 0 { b"\x02\x08\x01" } else { b"\x02\x08\x00" })
        });
        let load = format!("{} {names} src=/{{{{seq}}}} recursive=true", server.address);
        directory
            .run(&format!("{load} --qps 30 -d 100ms -c 1 --warmup 0 --out run.json"))
            .assert_exit_code(0)
            .assert_stdout_contains("3 ok (2 did nothing)")
            .assert_stdout_contains("2 of 3 successful calls did nothing");
        assert_eq!(server.requests()[2], b"\x06\x0a\x02/2\x10\x01");
        let result = directory.read_result("run.json");
        assert_eq!(list_counts(&result["methods"], "no_effect"), [("delete", 2)]);
        directory.run("merge run.json --out merged.json").assert_exit_code(0);
        assert_eq!(directory.read_result("merged.json")["no_effect"], 2);
    }
}

#[test]
fn request_lists_are_sent_in_turn() {
    let directory = TestDirectory::new();
    directory.write("store.proto", PROTO);
    let lines = "{\"name\": \"\\\"\"}\n{\"name\": \"b\", \"shard\": 7}\n";
    let array = format!("[\n{}]\n", lines.replacen('\n', ",\n", 1));
    let load = "--qps 30 -d 100ms -c 1 --protocol a.Store --proto store.proto --method find";
    for (text, data) in
        [(lines, "@list"), (&array, "@list"), (lines, "{{line:list}}"), (lines, "@-")]
    {
        for variant in list_file_variants(text) {
            directory.write("list", variant);
            let server = MockServer::with_delay_ms(0);
            let mut command =
                directory.build_load_command(server.address, &format!("{load} --data {data}"));
            command.stdin(File::open(directory.path("list")).unwrap());
            CommandOutput::from(command.output().unwrap()).assert_exit_code(0);
            let first = &b"\x03\x0a\x01\""[..];
            assert_eq!(server.requests(), [first, b"\x05\x0a\x01b\x10\x07", first], "{data}");
        }
    }

    let server = MockServer::with_delay_ms(0);
    directory.write("list", lines.replace("shard", "shards"));
    for data in ["@list", "{{line:list}}"] {
        directory
            .run_load(server.address, &format!("{load} --data {data}"))
            .assert_exit_code(2)
            .assert_stderr_contains("request 2: ")
            .assert_stderr_contains("shards");
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn result_on_stdout_is_only_json_and_a_closed_pipe_is_no_error() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    for path in ["-", "/dev/stdout"] {
        let load = format!("--qps 50 -d 100ms --out {path}");
        let output = directory.run_load(server.address, &load).assert_exit_code(0);
        assert_eq!(output.assert_stderr_contains("5 ok").parse_json()["ok"], 5);

        let (_, closed_pipe) = std::io::pipe().unwrap();
        let mut command = directory.build_load_command(server.address, &load);
        command.stdout(closed_pipe.try_clone().unwrap()).stderr(closed_pipe);
        assert_eq!(command.status().unwrap().code(), Some(0));
    }
    assert!(!directory.path("-").exists());
}
