//! `loadgen replay` against mock servers: pace, users, order, and early ends.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use ringcall_test_support::{io_backend, wait_until};
use serde_json::Value;

use crate::faults::interrupt_and_wait;
use crate::server::{MockBehavior, MockServer, RESPOND_EMPTY};
use crate::{TestDirectory, as_number, list_counts, list_file_variants, spawn_piped};

/// `ugi` is a user's name, or the whole field.
fn format_line(millis: u64, ugi: &str, command: &str, src: &str, dst: &str) -> String {
    let time = format!("11:{:02}:{:02},{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000);
    let auth = if ugi.contains('(') { "" } else { " (auth:SIMPLE)" };
    format!(
        "2027-01-08 {time} INFO FSNamesystem.audit: allowed=true\tugi={ugi}{auth}\tip=/10.0.0.7\t\
         cmd={command}\tsrc={src}\tdst={dst}\tperm=null\tproto=rpc\n"
    )
}

fn format_read(millis: u64, user: &str) -> String {
    format_line(millis, user, "getfileinfo", "/a", "null")
}

fn format_arguments(server: &MockServer, options: &str) -> String {
    format!("replay {} --io {} --out run.json {options}", server.address, io_backend())
}

#[track_caller]
fn replay(server: &MockServer, log: impl AsRef<[u8]>, options: &str, code: i32) -> Value {
    let directory = TestDirectory::new();
    directory.write("audit.log", log);
    let options = format!("--audit-log audit.log {options}");
    directory.run(&format_arguments(server, &options)).assert_exit_code(code);
    directory.read_result("run.json")
}

#[test]
fn reads_are_replayed_as_their_users_and_skipped_lines_are_reported() {
    let proxied = "bob (auth:PROXY) via hive/h1@A.COM (auth:KERBEROS)";
    let log = [
        format_read(0, "alice").replace('\n', "\tcallerContext=job_1\n"),
        format_line(1, "alice", "delete", "/a", "null"),
        format_line(2, proxied, "listStatus", "/", "null"),
        format_line(3, "alice", "delete", "/b", "null"),
        format_line(4, "alice", "frobnicate", "/b", "null"),
    ]
    .concat();
    for (variant, options) in list_file_variants(&log).iter().zip(["", "", "--proxy-users"]) {
        let server = MockServer::start(|_| RESPOND_EMPTY);
        let result = replay(&server, variant, options, 0);
        let mut calls = server.calls();
        calls.sort_by_key(|call| call.user.clone());
        let identities: Vec<_> = (calls.iter())
            .map(|it| (&*it.method, &*it.user, it.real_user.as_deref(), it.context.as_deref()))
            .collect();
        let real_user = (!options.is_empty()).then_some("hive/h1@A.COM");
        let expected =
            [("getFileInfo", "alice", None, Some("job_1")), ("getListing", "bob", real_user, None)];
        assert_eq!(identities, expected);
        assert_eq!(
            list_counts(&result["methods"], "no_effect"),
            [("getFileInfo", 1), ("getListing", 1)]
        );
        let skipped = (result["skipped"].as_array().unwrap().iter())
            .map(|lines| format!("{} {} {}", lines["count"], lines["command"], lines["reason"]));
        let expected = [r#"2 "delete" "write""#, r#"1 "frobnicate" "unknown_command""#];
        assert_eq!(skipped.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn speed_scales_the_pace_and_duration_ends_it() {
    let log: String = (0..=10).map(|index| format_read(index * 60_000, "alice")).collect();
    let server = MockServer::start(|_| RESPOND_EMPTY);
    let result = replay(&server, &log, "--speed 1200", 0);
    assert!((0.5..60.0).contains(&as_number(&result["seconds"])));
    assert_eq!((&result["ok"], as_number(&result["asked_qps"])), (&11.into(), 22.0));
    assert_eq!(replay(&server, &log, "--speed 1200 --duration 200ms", 0)["ok"], 4);
    assert!(as_number(&replay(&server, &log, "--speed max", 0)["seconds"]) < 60.0);
}

#[test]
fn more_users_than_connections_are_all_replayed() {
    let log: String = (0..3000).map(|index| format_read(0, &format!("u{}", index % 30))).collect();
    let server = MockServer::start(|_| RESPOND_EMPTY);
    let result = replay(&server, &log, "--speed max --connections 4 --timeout 2m", 0);
    let counts = list_counts(&result["users"], "ok");
    assert!(counts.len() == 30 && counts.iter().all(|(_, count)| *count == 100), "{counts:?}");
    assert_eq!(server.calls().iter().filter(|call| call.user == "u29").count(), 100);

    let server = MockServer::start(|_| MockBehavior::Ignore);
    let directory = TestDirectory::new();
    directory.write("audit.log", log);
    let arguments = format_arguments(&server, "--audit-log audit.log -c 4 --timeout 2m");
    let child = spawn_piped(&mut directory.build_command(&arguments));
    wait_until("the calls of four users", || server.calls().len() == 400);
    assert_eq!(server.connections(), 4);
    interrupt_and_wait(child).assert_exit_code(1);
}

#[test]
fn dependent_calls_wait_and_independent_ones_do_not() {
    let log = [
        format_line(0, "a", "mkdirs", "/d/e", "null"),
        format_line(0, "b", "rename", "/x", "/d/y"),
        format_line(0, "c", "getfileinfo", "/x", "null"),
        format_line(0, "d", "listStatus", "/other", "null"),
    ];
    let server = MockServer::start_with(|call| {
        MockBehavior::Echo(Duration::from_secs(if call.method == "mkdirs" { 3 } else { 0 }))
    });
    replay(&server, log.concat(), "--allow-writes", 0);
    let methods: Vec<_> = server.calls().into_iter().map(|call| call.method).collect();
    assert_eq!(methods[2..], ["rename", "getFileInfo"]);
}

#[test]
fn read_of_a_directory_waits_for_a_create_below_it() {
    let create = format_line(0, "a", "create", "/d/e/f", "null");
    let log = create + &format_line(0, "b", "listStatus", "/d", "null");
    let server = MockServer::start(|_| MockBehavior::Echo(Duration::from_secs(1)));
    let directory = TestDirectory::new();
    directory.write("audit.log", log);
    directory.run(&format_arguments(&server, "--audit-log audit.log --allow-writes"));
    assert!(as_number(&directory.read_result("run.json")["seconds"]) >= 2.0);
}

#[test]
fn duration_ends_a_replay_that_is_behind_its_pace() {
    let log = format_line(0, "a", "delete", "/d", "null").repeat(1000);
    let server = MockServer::start(|_| MockBehavior::Echo(Duration::from_millis(100)));
    let result = replay(&server, log, "--allow-writes --duration 200ms", 0);
    assert!((1.0..=13.0).contains(&as_number(&result["planned"])), "{}", result["planned"]);
    assert!(result["warnings"].to_string().contains("were not made or counted"));
    assert!(result["asked_qps"].is_null());
}

#[test]
fn lines_beyond_the_duration_are_not_reported() {
    let writes = (0..5).map(|index| format_line(index * 1000, "a", "delete", "/d", "null"));
    let log = format_read(0, "a") + &writes.collect::<String>();
    let result = replay(&MockServer::start(|_| RESPOND_EMPTY), log, "--duration 1500ms", 0);
    assert_eq!(result["skipped"][0]["count"], 2);
}

#[test]
fn log_that_starts_inside_a_timestamp_is_replayed() {
    let log = format_read(0, "a").repeat(3);
    let result = replay(&MockServer::start(|_| RESPOND_EMPTY), &log[17..], "", 0);
    assert_eq!(result["ok"], 2);
    assert_eq!(result["skipped"][0]["reason"], "no_timestamp");
}

#[test]
fn interrupt_ends_a_replay_of_an_open_pipe() {
    let directory = TestDirectory::new();
    let server = MockServer::start(|_| RESPOND_EMPTY);
    let arguments = format_arguments(&server, "--audit-log - --speed max");
    let mut child = spawn_piped(&mut directory.build_command(&arguments));
    let mut stdin = child.stdin.take().unwrap();
    for count in 1..=3 {
        stdin.write_all(format_read(0, "alice").as_bytes()).unwrap();
        wait_until("the line's call", || server.calls().len() == count);
    }
    interrupt_and_wait(child).assert_exit_code(0);
    let result = directory.read_result("run.json");
    assert_eq!((&result["ok"], &result["interrupted"]), (&3.into(), &true.into()));
}

#[test]
fn truncated_gzip_keeps_the_results_so_far() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(format_read(0, "alice").repeat(4000).as_bytes()).unwrap();
    let bytes = encoder.finish().unwrap();
    let server = MockServer::start(|_| RESPOND_EMPTY);
    assert_eq!(replay(&server, &bytes, "--speed max", 0)["ok"], 4000);
    let result = replay(&server, &bytes[..bytes.len() / 2], "--speed max", 1);
    assert!(as_number(&result["ok"]) >= 1000.0 && result["interrupted"] == true);
    assert!(result["warnings"].to_string().contains("the replay ended early"));
}

#[test]
fn log_without_replayable_calls_names_the_cause() {
    let directory = TestDirectory::new();
    let server = MockServer::start(|_| RESPOND_EMPTY);
    let arguments = format_arguments(&server, "--audit-log audit.log");
    directory.write("audit.log", format_line(0, "alice", "delete", "/a", "null"));
    directory
        .run(&arguments)
        .assert_exit_code(1)
        .assert_stdout_contains("delete: a write, which needs --allow-writes");
    directory.write("audit.log", format_read(0, "alice").split_once("audit: ").unwrap().1);
    directory.run(&arguments).assert_exit_code(1).assert_stdout_contains("which needs --speed max");
    assert_eq!(server.connections(), 0);
}
