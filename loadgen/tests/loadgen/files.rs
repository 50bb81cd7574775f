//! Input and output files. `fixtures/format-1.json` is never regenerated: every later loadgen must
//! read it.

use std::fs::{self, File};
use std::io;

use serde_json::Value;

use crate::server::MockServer;
use crate::{CommandOutput, TestDirectory, as_number, assert_within, get_tests_directory};

fn create_directory_with_fixture() -> (TestDirectory, Value) {
    let directory = TestDirectory::new();
    fs::copy(get_tests_directory().join("fixtures/format-1.json"), directory.path("old.json"))
        .unwrap();
    let fixture = directory.read_result("old.json");
    (directory, fixture)
}

#[test]
fn format_1_is_read_without_loss() {
    let (directory, fixture) = create_directory_with_fixture();
    directory.run("merge old.json --out new.json").assert_exit_code(0);
    let rewritten = directory.read_result("new.json");
    for key in [
        "planned",
        "ok",
        "errors",
        "qps",
        "latency_us",
        "from_send_us",
        "failures",
        "settings",
        "hosts",
    ] {
        assert!(!fixture[key].is_null(), "{key}");
        for (field, value) in fixture[key].as_object().into_iter().flatten() {
            assert_eq!(&rewritten[key][field], value, "{key}.{field}");
        }
        assert!(fixture[key].is_object() || rewritten[key] == fixture[key], "{key}");
    }
}

#[test]
fn newer_malformed_and_foreign_files_are_rejected_with_the_cause() {
    let (directory, _) = create_directory_with_fixture();
    let text = directory.read("old.json");
    for (contents, cause) in [
        (r#"{"format": 2, "all": "new"}"#, "format 2, and this loadgen reads up to 1"),
        (&text[..text.len() / 2], "truncated"),
        (&text.replace("HISTF", "AAAAA"), "invalid histogram"),
        (r#"{"name": "other"}"#, "not a loadgen result file"),
        (&text.replace(r#""unsent": 0"#, r#""unsent": 7"#), "do not match"),
        ("", "neither"),
    ] {
        directory.write("bad.json", contents);
        directory
            .run("compare old.json bad.json")
            .assert_exit_code(1)
            .assert_stderr_contains("bad.json")
            .assert_stderr_contains(cause);
    }
    directory.run("compare old.json --html old.json").assert_exit_code(2);
    assert_eq!(directory.read("old.json"), text);
}

#[test]
fn formats_agree_across_encodings_and_line_endings() {
    let (directory, fixture) = create_directory_with_fixture();
    directory.run("merge old.json --hlog old.hlog --hgrm old.hgrm").assert_exit_code(0);
    for name in ["old.json", "old.hlog", "old.hgrm"] {
        let windows = format!("\u{feff}\r\n{}", directory.read(name).replace('\n', "\r\n\r\n"));
        directory.write("windows", &windows);
        directory
            .write("utf16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        let comparison = directory
            .run(&format!("compare {name} windows utf16 --format json"))
            .assert_exit_code(0)
            .parse_json();
        for group in comparison["sides"].as_array().unwrap() {
            let median = as_number(&fixture["latency_us"]["p50"]);
            assert_within(&group["figures"]["p50"]["value"], median * 0.995, median * 1.005);
        }
    }
}

#[test]
fn file_without_unit_requires_the_unit_option() {
    let (directory, fixture) = create_directory_with_fixture();
    directory.run("merge old.json --hlog old.hlog").assert_exit_code(0);
    directory.write("other.hlog", directory.read("old.hlog").replace("#[Unit: ns]\n", ""));
    directory.run("compare other.hlog").assert_exit_code(2).assert_stderr_contains("--unit");
    let comparison = directory
        .run("compare other.hlog --unit us --format json")
        .assert_exit_code(0)
        .parse_json();
    let median = 1e3 * as_number(&fixture["latency_us"]["p50"]);
    assert_within(
        &comparison["sides"][0]["figures"]["p50"]["value"],
        median * 0.995,
        median * 1.005,
    );
}

#[test]
fn merge_sums_counts_and_histograms() {
    let directory = TestDirectory::new();
    let fast = MockServer::with_delay_ms(0);
    let slow = MockServer::with_delay_ms(3000);
    directory.run_load(fast.address, "--qps 300 --duration 1s --out fast.json").assert_exit_code(0);
    directory.run_load(slow.address, "--qps 100 --duration 1s --out slow.json").assert_exit_code(0);
    directory
        .run("merge fast.json slow.json --out all.json")
        .assert_exit_code(0)
        .assert_stdout_contains("did not start and end together");
    let all = directory.read_result("all.json");
    assert_eq!((&all["ok"], as_number(&all["asked_qps"])), (&400.into(), 400.0));
    assert_eq!(all["latency_us"]["max"], directory.read_result("slow.json")["latency_us"]["max"]);
    assert!(
        as_number(&all["latency_us"]["p50"]) < 3e6 && as_number(&all["latency_us"]["p90"]) >= 3e6
    );
    assert_eq!(
        (all["hosts"].as_array().unwrap().len(), &all["settings"]["connections"]),
        (2, &32.into())
    );

    directory.run("merge slow.json --hlog slow.hlog").assert_exit_code(0);
    for files in ["fast.json slow.hlog", "slow.hlog fast.json"] {
        directory.run(&format!("merge {files} --out mixed.json")).assert_exit_code(0);
        let mixed: serde_json::Value = serde_json::from_str(&directory.read("mixed.json")).unwrap();
        assert_eq!((&mixed["ok"], &mixed["methods"][0]["ok"]), (&400.into(), &300.into()));
        assert_eq!(mixed["settings"], directory.read_result("fast.json")["settings"]);
    }
}

#[test]
fn outputs_cannot_overwrite_inputs() {
    let (directory, _) = create_directory_with_fixture();
    let server = MockServer::with_delay_ms(0);
    let text = directory.read("old.json");
    std::os::unix::fs::symlink("old.json", directory.path("link")).unwrap();
    for command in
        ["compare . --html old.json", "merge old.json --hgrm old.json", "merge old.json --out link"]
    {
        directory.run(command).assert_exit_code(2).assert_stderr_contains("is an input");
    }
    directory
        .run_load(server.address, "--method fail --data {{line:old.json}} --out old.json")
        .assert_exit_code(2)
        .assert_stderr_contains("is an input");
    assert_eq!(directory.read("old.json"), text);
    directory
        .run("compare old.json missing.json")
        .assert_exit_code(2)
        .assert_stderr_contains("missing.json");
}

#[test]
fn merge_rejects_duplicates_and_omits_unknown_values() {
    let (directory, fixture) = create_directory_with_fixture();
    directory
        .run("merge old.json --label mine --out a.json --hlog a.hlog --hgrm a.hgrm")
        .assert_exit_code(0);
    directory.run("merge a.json --out b.json").assert_exit_code(0);
    assert_eq!(directory.read_result("b.json")["label"], "mine");
    directory.run("merge a.json a.json").assert_exit_code(2).assert_stderr_contains("the same run");
    directory.run("merge a.json b.json").assert_exit_code(2).assert_stderr_contains("the same run");

    let text = directory
        .run("merge a.hlog")
        .assert_exit_code(0)
        .assert_stdout_contains("does not say which calls failed")
        .stdout;
    assert!(!["0 errors", "busy", "no reason"].iter().any(|claim| text.contains(claim)), "{text}");
    directory.run("merge a.hgrm --hlog g.hlog").assert_exit_code(0);
    let comparison = directory
        .run("compare g.hlog --format json --html page.html")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(comparison["sides"][0]["calls"]["ok"], fixture["planned"]);
}

#[test]
fn failures_of_other_tools_are_shown_as_stated_or_as_unknown() {
    let (directory, _) = create_directory_with_fixture();
    let table = "Detailed Percentile spectrum:\nValue Percentile TotalCount 1/(1-Percentile)\n\
        0.1 0.0 1 1.00\n4.0 1.0 1000 inf\n";
    directory.write("table.txt", table);
    let summary = "1000 requests in 10.00s\nNon-2xx or 3xx responses: 900\nRequests/sec: 100.00\n";
    directory.write("wrk2.txt", [table, summary].concat());
    directory.run("merge table.txt old.json --out mixed.json").assert_exit_code(0);
    directory.run("merge wrk2.txt --out wrk2.json").assert_exit_code(0);

    let text =
        directory.run("compare table.txt wrk2.txt wrk2.json mixed.json").assert_exit_code(0).stdout;
    let get_row = |name| {
        let row = text.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        row.split_whitespace().collect::<Vec<_>>()
    };
    assert_eq!(get_row("qps")[..3], ["-", "100", "100"]);
    assert_eq!(get_row("failed")[..5], ["unknown", "900", "900", "at", "least"]);
    let comparison = directory.run("compare table.txt --format json").parse_json();
    assert!(comparison["sides"][0]["calls"]["errors"].is_null());
}

#[test]
fn a_dash_is_stdin_or_stdout() {
    let (directory, fixture) = create_directory_with_fixture();
    let run_with_stdin = |arguments| {
        let stdin = File::open(directory.path("old.json")).unwrap();
        CommandOutput::from(directory.build_command(arguments).stdin(stdin).output().unwrap())
    };
    for arguments in ["merge - --out -", "merge - --out /dev/stdout"] {
        let output =
            run_with_stdin(arguments).assert_exit_code(0).assert_stderr_contains("planned");
        assert_eq!(output.parse_json()["planned"], fixture["planned"]);
    }
    let page = run_with_stdin("compare - --html -").assert_exit_code(0).stdout;
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>\n"));
    run_with_stdin("compare - -").assert_exit_code(2).assert_stderr_contains("only once");
    run_with_stdin("merge - --out - --hlog /dev/stdout").assert_exit_code(2);
    run_with_stdin("merge - --hgrm old.json")
        .assert_exit_code(2)
        .assert_stderr_contains("is an input");

    let server = MockServer::with_delay_ms(0);
    let sweep = "sweep --slo p50=10s --from 50 --to 50 -d 200ms --out -";
    let output = directory.run_load(server.address, sweep).assert_exit_code(0);
    assert_eq!(output.parse_json()["sweep"]["best_qps"], 50.0);
    assert!(!directory.path("-").exists());
}

#[test]
fn closed_pipes_are_no_error_and_files_are_still_written() {
    let (directory, _) = create_directory_with_fixture();
    let server = MockServer::with_delay_ms(0);
    let sweep = "sweep --slo p50=10s --from 50 --to 50 -d 200ms --out sweep.json --hlog -";
    for (mut command, file) in [
        (directory.build_command("compare old.json --html page.html"), "page.html"),
        (directory.build_command("merge old.json --out - --hgrm a.hgrm"), "a.hgrm"),
        (directory.build_load_command(server.address, sweep), "sweep.json"),
    ] {
        let (_, writer) = io::pipe().unwrap();
        let status = command.stderr(writer.try_clone().unwrap()).stdout(writer).status().unwrap();
        assert!(status.success() && directory.path(file).exists(), "{file}: {status}");
    }
}
