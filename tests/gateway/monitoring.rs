//! The metrics, the front page and the access log.

use std::fs;

use ringcall::class;
use ringcall_test_support::fields::Fields;
use ringcall_test_support::http::{create_browser_command, get_admin_address, get_page};
use ringcall_test_support::raw::{self, RawClient};
use ringcall_test_support::{
    ServerProcess, capture_output, capture_stdout, python, repository_root, wait_until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    connect, encode_call, start_gateway, sum_metric, wait_for_metric, wait_for_state,
};
use crate::mock_upstream::{ACTIVE, MockUpstream, STANDBY};

const MARKUP_USER: &str = "<img src=x>\"}\n&";

/// Starts a gateway to an HA pair, and makes one successful call and one that fails.
fn start_with_calls(arguments: &[&str]) -> ([MockUpstream; 2], ServerProcess) {
    let upstreams = [ACTIVE, STANDBY].map(MockUpstream::start);
    let gateway = start_gateway(&upstreams.each_ref().map(|upstream| upstream.address), arguments);
    let mut client = connect(&gateway, "alice");
    let request = Fields::new().with_bytes(1, "/a\n\"é").with_bytes(2, "/b").encode();
    let header = raw::header(1).with_bytes(7, Fields::new().with_bytes(1, "job_1").encode());
    client.send(&raw::frame(
        &header,
        &raw::call_body(ringcall::hadoop::CLIENT_PROTOCOL, 1, "rename", &request),
    ));
    upstreams[0].receive_call().respond(b"ok", None);
    client.reply();
    let mut client = connect(&gateway, MARKUP_USER);
    client.send(&encode_call(1, "getFileInfo", "/c"));
    upstreams[0].receive_call().fail(1, class::ACCESS_CONTROL, 1);
    client.reply();
    (upstreams, gateway)
}

#[test]
#[ignore = "needs Python: run tests/run"]
fn prometheus_reads_calls_by_method_upstream_and_user() {
    let (upstreams, gateway) = start_with_calls(&[]);
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("metrics");
    fs::write(&path, get_page(get_admin_address(&gateway), "/metrics").1).unwrap();
    let script = repository_root().join("tests/operations/read_metrics.py");
    let samples: Value =
        serde_json::from_str(&capture_stdout(python().arg(script).arg(path))).unwrap();

    let protocol = ringcall::hadoop::CLIENT_PROTOCOL;
    let active = upstreams[0].address;
    for name in [
        format!("calls_total {protocol} rename success"),
        format!("calls_total {protocol} getFileInfo error"),
        format!("queue_seconds_count {protocol} rename"),
        format!("processing_seconds_count {protocol} rename"),
        format!("gateway_upstream_calls_total {active} error"),
        format!("gateway_upstream_state {active} active"),
        format!("gateway_upstream_state {} standby", upstreams[1].address),
        format!("gateway_user_calls_total {MARKUP_USER} error"),
        "gateway_user_queue_seconds_count alice".into(),
        "gateway_user_processing_seconds_count alice".into(),
    ] {
        assert_eq!(samples[format!("ringcall_{name}")].as_f64(), Some(1.0), "{name}");
    }
}

#[test]
fn labels_are_bounded_however_many_names_clients_send() {
    let upstream = MockUpstream::start(ACTIVE);
    let gateway = start_gateway(&[upstream.address], &[]);
    for index in 0..300 {
        let mut client = RawClient::open(gateway.address(), &format!("user{index}"), "Any");
        client.send(&raw::call(1, "Any", &format!("method{index}"), &[]));
        upstream.receive_call().respond(b"", None);
        client.reply();
    }
    wait_for_metric(&gateway, "calls_total", &[], 300);
    assert_eq!(sum_metric(&gateway, "gateway_user_calls_total", &[]), 10.0);
    assert_eq!(sum_metric(&gateway, "calls_total", &["method=\"method0\""]), 1.0);
    assert!(sum_metric(&gateway, "calls_total", &["method=\"unknown\""]) > 150.0);
}

#[test]
fn health_with_active_requires_an_active_upstream() {
    let (upstreams, gateway) = start_with_calls(&[]);
    let get_statuses = || {
        ["/healthz", "/healthz?active"]
            .map(|target| get_page(get_admin_address(&gateway), target).0)
    };
    assert_eq!(get_statuses(), [200, 200]);
    upstreams[0].set_state(STANDBY);
    wait_for_state(&gateway, upstreams[0].address, "standby");
    assert_eq!(get_statuses(), [200, 503]);
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn browser_shows_users_methods_and_upstreams_as_text() {
    let (upstreams, gateway) = start_with_calls(&[]);
    let directory = TempDir::new().unwrap();
    let url = format!("http://{}/", get_admin_address(&gateway));
    let output = capture_output(create_browser_command(directory.path()).arg(url));
    let document = String::from_utf8(output.stdout).unwrap();
    for expected in [
        format!("<td>{}</td><td>active</td>", upstreams[0].address),
        format!("<td>{}</td><td>standby</td>", upstreams[1].address),
        "<td>alice</td>".into(),
        "<td>&lt;img src=x&gt;".into(),
        "<td>ClientProtocol.rename</td>".into(),
    ] {
        assert!(document.contains(&expected), "{expected} is not in {document}");
    }
    assert!(!document.contains("<img") && !document.contains("<script"), "{document}");
    // A resource that the page's policy blocks would be reported there.
    assert!(!String::from_utf8_lossy(&output.stderr).contains(":CONSOLE"));
}

#[test]
fn access_log_has_a_line_for_each_call_and_is_reopened() {
    let directory = TempDir::new().unwrap();
    let [path, rotated_path] =
        ["access.log", "access.log.1"].map(|name| directory.path().join(name));
    let (upstreams, mut gateway) = start_with_calls(&["--access-log", path.to_str().unwrap()]);
    let read_entries = |path| {
        let text = fs::read_to_string(path).unwrap();
        Vec::from_iter(text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
    };
    wait_until("two lines", || read_entries(&path).len() == 2);
    let mut entries = read_entries(&path);
    for key in ["time", "queue_us", "upstream_us"] {
        assert!(entries[0].as_object_mut().unwrap().remove(key).is_some(), "{key}");
    }
    let expected = json!({
        "user": "alice", "client": "127.0.0.1", "protocol": ringcall::hadoop::CLIENT_PROTOCOL,
        "method": "rename", "src": "/a\n\"é", "dst": "/b", "context": "job_1",
        "upstream": upstreams[0].address.to_string(), "request_bytes": 13, "response_bytes": 3,
    });
    assert_eq!(entries[0], expected);
    assert_eq!(
        [&entries[1]["user"], &entries[1]["exception"]],
        [MARKUP_USER, class::ACCESS_CONTROL]
    );

    fs::rename(&path, &rotated_path).unwrap();
    gateway.signal(libc::SIGHUP);
    gateway.wait_for_log("reopened the access log");
    let mut client = connect(&gateway, "bob");
    client.send(&encode_call(1, "mkdirs", "/d"));
    upstreams[0].receive_call().respond(b"", None);
    client.reply();
    drop(client);
    gateway.signal(libc::SIGTERM);
    assert!(gateway.wait().success());
    assert_eq!([&rotated_path, &path].map(|path| read_entries(path).len()), [2, 1]);
}
