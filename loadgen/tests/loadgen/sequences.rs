//! Sequences: variables, values from earlier replies, and their syntax.

use ringcall_test_support::{ServerProcess, capture_output, ringcall_serve};

use crate::server::{ECHO_IMMEDIATELY, MockBehavior, MockServer};
use crate::{CommandOutput, TestDirectory, as_number, list_counts, list_file_variants};

const PROTO: &str = r#"syntax = "proto2";
    enum Color { RED = 0; GREEN = 1; }
    message Item {
      optional string name = 1; optional int64 number = 2; optional bytes data = 3;
      optional Color color = 4; repeated Item parts = 5;
    }
    service Store { rpc put(Item) returns (Item); rpc get(Item) returns (Item); }"#;
const STORE: &str = "--protocol a.Store --proto store.proto --sequence steps";

fn create_directory(steps: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("store.proto", PROTO);
    directory.write("steps", steps);
    directory
}

/// The server echoes, so a step that copies every field from a reply repeats the first request.
#[test]
fn values_of_every_type_pass_unchanged_from_a_reply_to_a_request() {
    let steps = r#"# A comment
        id = {{random:1..1000000}}
        name = 'a "{{seq}}" \ {{id}}'
        first: put name={{name}} number=-{{id}} data=xyz color=GREEN parts[0].name={{name}}
        put name={{name}} number=-{{id}} data={{first.data}} color={{first.color}} parts[0].name={{first.parts[0].name}}
        get {"name": "{{put.name}}", "number": {{put.number}}, "data": "{{put.data}}", "color": "{{put.color}}", "parts": [{{put.parts[0]}}]}
        last: get {"name": "{{name}}", "number": "{{get.number}}", "data": "eHl6", "color": 1, "parts": [{"name": "{{name}}"}]}
"#;
    let mut runs = Vec::new();
    for variant in list_file_variants(steps) {
        let server = MockServer::with_delay_ms(0);
        let load = format!("{STORE} --qps 400 -d 100ms");
        let result = create_directory(&variant).measure(server.address, &load, 0);
        let expected = [("first", 10), ("put", 10), ("get", 10), ("last", 10)];
        assert_eq!(list_counts(&result["methods"], "ok"), expected);
        let mut requests = server.requests();
        requests.sort();
        let groups: Vec<_> = requests.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
        assert_eq!(groups, [4; 10]);
        runs.push(requests);
    }
    assert!(runs.iter().all(|requests| *requests == runs[0]));
}

#[test]
fn each_step_has_its_own_latency_and_a_failure_ends_the_sequence() {
    let server = MockServer::start_with(|call| match call.method.as_str() {
        "sleep" => MockBehavior::Echo(std::time::Duration::from_secs(3)),
        "fail" => MockBehavior::Fail("java.io.IOException", "no"),
        _ => ECHO_IMMEDIATELY,
    });
    let directory = create_directory("sleep 1ms\necho\nfail\nspin 1ms\n");
    let result = directory.measure(server.address, "--sequence steps --qps 200 -d 100ms", 1);
    let methods = &result["methods"];
    assert_eq!(
        list_counts(methods, "planned"),
        [("sleep", 5), ("echo", 5), ("fail", 5), ("spin", 0)]
    );
    assert!(as_number(&methods[0]["latency_us"]["p50"]) >= 3e6);
    assert!(as_number(&methods[1]["latency_us"]["p50"]) < 3e6);
}

#[test]
fn closed_loop_finishes_each_sequence_and_passes_writable_replies() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let directory = TestDirectory::new();
    let mut command = directory
        .build_load_command(server.address(), "--qps max -d 300ms --depth 4 --out run.json");
    command.args(["--var", "n={{seq}}", "--step", "add {{n}} 2", "--step", "sub {{add}} {{n}}"]);
    CommandOutput::from(capture_output(&mut command)).assert_exit_code(0);
    let result = directory.read_result("run.json");
    let counts = list_counts(&result["methods"], "ok");
    assert!(counts[0].1 >= 64 && counts[0].1 == counts[1].1, "{counts:?}");
}

#[test]
fn reply_without_the_needed_value_fails_its_step() {
    let server = MockServer::with_delay_ms(0);
    create_directory("put name=a\nget number={{put.number}}\n")
        .run_load(server.address, &format!("{STORE} --qps 20 -d 100ms"))
        .assert_exit_code(1)
        .assert_stderr_contains(
            "a later step needs {{put.number}}, but the reply does not have it",
        );
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn invalid_sequences_are_rejected_with_the_line_and_the_cause() {
    let server = MockServer::with_delay_ms(0);
    for (steps, cause) in [
        ("# empty\n", "has 0 steps"),
        ("\r\nput name='a\r\n", "steps, line 2: a quote is not closed"),
        ("a = 1\na = 2\nput\n", "line 2: the variable a is defined twice"),
        ("a = b c\nput\n", "one word"),
        ("put name={{get.name}}\nget\n", "line 1: put: 'get.name' is not a placeholder"),
        ("put\nget name={{put.title}}\n", "Item has no field title; it has name, number"),
        ("put\nget name={{put.parts.name}}\n", "write parts[0]"),
        ("put\nget number={{put.color}}\n", "number"),
        ("{\"steps\": []}\n", "expected a step"),
    ] {
        create_directory(steps)
            .run_load(server.address, STORE)
            .assert_exit_code(2)
            .assert_stderr_contains(cause);
    }
    assert_eq!(server.connections(), 0);
}
