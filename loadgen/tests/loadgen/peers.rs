//! Interoperability with ringcall, Hadoop's server, the Python HdrHistogram package and Chromium.

use std::net::SocketAddr;

use ringcall_test_support::http::create_browser_command;
use ringcall_test_support::{
    ServerProcess, capture_output, capture_stdout, hadoop_server, python, ringcall_serve,
};
use serde_json::Value;

use crate::server::{ECHO_IMMEDIATELY, MockBehavior, MockServer};
use crate::{CommandOutput, TestDirectory, as_number, assert_within, get_tests_directory};

const MARKUP: &str =
    r#"</title></text></svg><img src=x onerror="alert(1)"><script>alert(2)</script>&amp;"#;

fn assert_built_in_methods(server: SocketAddr) {
    let directory = TestDirectory::new();
    let measure = |arguments: &str, code| {
        directory.measure(server, &format!("--duration 500ms --timeout 2m {arguments}"), code)
    };
    assert_eq!(measure("--qps 200 --size 64KiB", 0)["ok"], 100);
    assert!(as_number(&measure("--qps max --depth 16", 0)["ok"]) >= 256.0);
    assert!(
        as_number(&measure("--qps 20 --method sleep --data 30ms", 0)["latency_us"]["p50"]) >= 30e3
    );
    assert_eq!(measure("--qps 200 --method add,sub --arg {{seq}} --arg -2", 0)["ok"], 100);
    assert_eq!(
        measure("--qps 20 --method fail --data boom", 1)["failures"][0]["class"],
        "java.io.IOException"
    );
    let unknown = measure("--qps 20 --method nothing", 1);
    assert_eq!(unknown["failures"][0]["class"], "org.apache.hadoop.ipc.RpcNoSuchMethodException");
}

#[test]
fn ringcall_serves_every_built_in_method() {
    assert_built_in_methods(ServerProcess::start(&mut ringcall_serve()).address());
}

#[test]
fn result_records_token_owner_and_negotiated_protection() {
    for level in ["authentication", "integrity", "privacy"] {
        let directory = TestDirectory::new();
        let keys = "-Dhadoop.security.authentication=token -Dhadoop.rpc.protection=";
        let server = ServerProcess::start(
            ringcall_serve()
                .args(format!("{keys}{level} --token-file").split(' '))
                .arg(directory.path("token")),
        );
        let load = format!("{keys}authentication,integrity,privacy -Dhadoop.token.files=token");
        let result =
            directory.measure(server.address(), &format!("{load} --qps 50 -d 100ms -c 1"), 0);
        let actual = ["user", "authentication", "protection"].map(|key| &result["settings"][key]);
        assert_eq!(actual, ["ringcall", "token", level]);
        directory
            .run_load(server.address(), &format!("{load} --qps 50 -d 100ms -c 2 --users 2"))
            .assert_stdout_contains("every caller was ringcall");
    }
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_serves_every_built_in_method() {
    assert_built_in_methods(ServerProcess::start(&mut hadoop_server()).address());
}

#[test]
#[ignore = "needs Python's hdrhistogram: run tests/run"]
fn hlog_and_hgrm_interoperate_with_python() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(5);
    let result = directory.measure(server.address, "--qps 1k --duration 1s --hlog run.hlog", 0);
    let mut script = python();
    script
        .arg(get_tests_directory().join("read_hlog.py"))
        .args(["run.hlog", "python.hgrm"].map(|name| directory.path(name)));
    let python_metrics: Value = serde_json::from_str(&capture_stdout(&mut script)).unwrap();
    assert_eq!(python_metrics["count"], 1000);
    assert_eq!(as_number(&python_metrics["p50"]) / 1e3, as_number(&result["latency_us"]["p50"]));
    assert_eq!(as_number(&python_metrics["max"]) / 1e3, as_number(&result["latency_us"]["max"]));

    let read_back = &directory
        .run("compare python.hgrm --unit us --format json")
        .assert_exit_code(0)
        .parse_json()["sides"][0];
    assert_eq!(read_back["calls"]["ok"], 1000);
    // The Python table has no row for the median, so the median is only bounded by the adjacent
    // rows.
    assert_within(
        &read_back["figures"]["p50"]["value"],
        5e3,
        as_number(&result["latency_us"]["p90"]),
    );
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn report_escapes_markup_fits_the_viewport_and_loads_no_resources() {
    let directory = TestDirectory::new();
    let server = MockServer::start(|call| {
        if call % 50 == 0 { MockBehavior::Fail(MARKUP, MARKUP) } else { ECHO_IMMEDIATELY }
    });
    let mut load = directory.build_load_command(
        server.address,
        "--qps 500 --duration 500ms --method echo,echoInline --out a.json",
    );
    CommandOutput::from(capture_output(load.args(["--label", MARKUP, "--user", MARKUP])))
        .assert_exit_code(1);
    directory
        .run_load(server.address, "--qps 500 --duration 500ms --out b.json")
        .assert_exit_code(1);
    directory.run("compare a.json b.json --html report.html").assert_exit_code(0);

    for width in [1200, 360] {
        let actual = inspect_report(&directory, width);
        assert_eq!(actual["title"], format!("{MARKUP} vs b · loadgen"));
        assert_eq!(actual["legend"], serde_json::json!([MARKUP, "b"]));
        assert!(actual["cells"].as_array().unwrap().contains(&MARKUP.into()));
        assert_eq!(
            (&actual["injected"], &actual["links"], &actual["fetched"]),
            (&0.into(), &0.into(), &0.into())
        );
        assert_eq!(
            (&actual["charts"], &actual["overflows"]),
            (&4.into(), &false.into()),
            "at width {width}"
        );
        assert!(as_number(&actual["lines"]) > as_number(&actual["linesWithOneSideHidden"]));
    }
}

/// Returns the properties that `inspect_report.html` reads from the report in a frame of `width`
/// pixels.
fn inspect_report(directory: &TestDirectory, width: u32) -> Value {
    std::fs::copy(
        get_tests_directory().join("inspect_report.html"),
        directory.path("inspect.html"),
    )
    .unwrap();
    let mut chromium = create_browser_command(&directory.path(""));
    chromium.arg("--allow-file-access-from-files");
    chromium.arg(format!("file://{}?{width}", directory.path("inspect.html").display()));
    let output = CommandOutput::from(capture_output(&mut chromium)).assert_exit_code(0);

    // The inspector logs one line. Any other line is an error, such as a request blocked by the
    // content security policy.
    let console: Vec<_> = output.stderr.lines().filter(|line| line.contains(":CONSOLE")).collect();
    let [line] = console[..] else { panic!("the console has {console:#?}") };
    serde_json::Deserializer::from_str(line.split_once("seen ").unwrap().1)
        .into_iter()
        .next()
        .unwrap()
        .unwrap()
}
