//! `/metrics`, `/jmx` and `/healthz`.

use std::io::Write;
use std::net::TcpStream;

use ringcall::Method;
use ringcall::protobuf::Empty;
use ringcall_test_support::http::get_admin_address;
use ringcall_test_support::raw::{self, BENCH, RawClient, bytes_value, uint32_value};
use ringcall_test_support::{
    ServerProcess, TEST_TIMEOUT, capture_stdout, python, repository_root, ringcall_serve,
};
use serde_json::Value;

use crate::{
    Latch, connect, create_builder, encode_call, get_metrics, get_page, send_http_request,
    start_with_one_handler,
};

/// Starts a server and makes 30 successful calls, 2 failing calls, and 8 calls to unknown methods or
/// protocols, over two connections.
fn start_server_and_make_calls() -> (ServerProcess, Vec<RawClient>) {
    let mut command = ringcall_serve();
    command.args(["--admin", "127.0.0.1:0", "-Dringcall.server.jmx.service=NameNode"]);
    let server = ServerProcess::start(command.arg("-Dipc.callqueue.impl=FairCallQueue"));
    let clients = ["a", "b"].map(|user| {
        let mut client = RawClient::open(server.address(), user, BENCH);
        for (method, calls) in [("echo", 7), ("echoAsync", 4), ("echoInline", 3), ("fail", 1)] {
            for id in 0..calls {
                client.exchange(&raw::call(id, BENCH, method, &bytes_value(b"x")));
            }
        }
        client.exchange(&raw::call(0, BENCH, "sleep", &uint32_value(20_000)));
        for id in 0..2 {
            client.exchange(&raw::call(id, BENCH, &format!("unregistered{id}"), &[]));
            client.exchange(&raw::call(id, &format!("unregistered{id}"), "echo", &[]));
        }
        client
    });
    (server, clients.into())
}

#[test]
#[ignore = "needs prometheus-client: run tests/run"]
fn prometheus_counters_match_calls() {
    let (server, _clients) = start_server_and_make_calls();
    let (_, page) = get_page(get_admin_address(&server), "/metrics");
    assert!(!page.contains("unregistered"));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(page.as_bytes()).unwrap();
    let script = repository_root().join("tests/operations/read_metrics.py");
    let samples: Value =
        serde_json::from_str(&capture_stdout(python().arg(script).arg(file.path()))).unwrap();
    let sample = |name: &str| samples[format!("ringcall_{name}")].as_f64().expect(name);

    for (method, status, calls) in [
        ("echo", "success", 14.0),
        ("echoAsync", "success", 8.0),
        ("echoInline", "success", 6.0),
        ("sleep", "success", 2.0),
        ("fail", "error", 2.0),
    ] {
        assert_eq!(sample(&format!("calls_total {BENCH} {method} {status}")), calls);
        for histogram in ["queue_seconds", "processing_seconds"] {
            assert_eq!(sample(&format!("{histogram}_count {BENCH} {method}")), calls);
            assert_eq!(sample(&format!("{histogram}_bucket {BENCH} {method} +Inf")), calls);
        }
    }
    assert_eq!(sample("calls_total unknown unknown error"), 8.0);
    assert_eq!(sample(&format!("processing_seconds_bucket {BENCH} sleep 0.016777216")), 0.0);
    assert!(sample(&format!("processing_seconds_sum {BENCH} sleep")) >= 0.04);
    assert_eq!((sample("open_connections"), sample("call_queue_length")), (2.0, 0.0));
}

#[test]
fn jmx_exposes_hadoop_beans() {
    let (server, _clients) = start_server_and_make_calls();
    let beans = |query: &str| {
        let (_, page) = get_page(get_admin_address(&server), &format!("/jmx{query}"));
        serde_json::from_str::<Value>(&page).unwrap()["beans"].as_array().unwrap().clone()
    };
    let [activity] = &beans("?qry=Hadoop%3Aservice%3DNameNode%2Cname%3DRpcActivityForPort*")[..]
    else {
        panic!("expected exactly one bean");
    };
    let port = server.address().port();
    assert_eq!(activity["name"], format!("Hadoop:service=NameNode,name=RpcActivityForPort{port}"));
    for (name, value) in [
        ("TotalRequests", 40),
        ("RpcCallSuccesses", 30),
        ("RpcQueueTimeNumOps", 32),
        ("RpcProcessingTimeNumOps", 32),
        ("NumOpenConnections", 2),
        ("CallQueueLength", 0),
        ("RpcClientBackoff", 0),
    ] {
        assert_eq!(activity[name], value, "{name}");
    }
    let detailed = &beans("?qry=*:name=RpcDetailed*,*")[0];
    assert!(detailed["SleepNumOps"] == 2 && detailed["SleepAvgTime"].as_f64() >= Some(20.0));
    for (query, count) in [
        ("", 5),
        ("?qry=java.lang:*", 0),
        ("?qry=Hadoop:name=Rpc", 0),
        ("?qry=Hadoop:name=*ActivityForPort*", 2),
        ("?qry=Hadoop:name=Rpc*Detailed*Port*&_=1", 1),
        ("?qry=Hadoop:name=*Port*Activity*", 0),
    ] {
        assert_eq!(beans(query).len(), count, "{query}");
    }
}

#[test]
fn label_values_are_escaped() {
    let method = Method::inline("a\"b\\c\nd", |_, _: Empty| Ok(Empty {}));
    let server = start_with_one_handler(create_builder([method], &[]));
    let name =
        r#"calls_total{protocol="org.example.Operations",method="a\"b\\c\nd",status="error"}"#;
    assert_eq!(get_metrics(&server)[name], 0.0);
}

#[test]
fn call_is_counted_before_its_response_arrives() {
    let server = start_with_one_handler(create_builder(
        [Method::queued("m", |_, _: Empty| Ok(Empty {}))],
        &[],
    ));
    let mut client = connect(&server, "alice");
    let name = r#"calls_total{protocol="org.example.Operations",method="m",status="success"}"#;
    for calls in 1..=200 {
        client.exchange(&encode_call(calls, "m"));
        assert_eq!(get_metrics(&server)[name], f64::from(calls));
    }
}

#[test]
fn stalled_and_invalid_http_requests_do_not_block_others() {
    let server = start_with_one_handler(create_builder([], &[]));
    let admin = server.admin_addr().unwrap();
    let stall = |_| {
        let mut stream = TcpStream::connect(admin).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..100).map(stall).collect();
    assert_eq!(get_page(admin, "/healthz"), (200, "ok\n".into()));
    assert_eq!(get_page(admin, "/").0, 404);
    assert_eq!(get_page(admin, &"/a".repeat(20_000)).0, 431);
    assert_eq!(send_http_request(admin, b"hrpc\x09\0\0").0, 400);
    assert_eq!(
        send_http_request(admin, b"POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi").0,
        405
    );
    assert_eq!(send_http_request(admin, b"HEAD /metrics HTTP/1.0\r\n\r\n"), (200, String::new()));
}

#[test]
fn healthz_succeeds_with_blocked_handlers_and_fails_during_drain() {
    let latch = Latch::default();
    let server = start_with_one_handler(create_builder([latch.create_method()], &[]));
    let admin = server.admin_addr().unwrap();
    let mut client = connect(&server, "alice");
    client.send(&encode_call(0, "wait"));
    latch.wait_for_arrivals(1);
    assert_eq!(get_page(admin, "/healthz").0, 200);
    server.stopper().drain(TEST_TIMEOUT);
    assert_eq!(get_page(admin, "/healthz"), (503, "draining\n".into()));
    latch.open();
    server.wait().unwrap();
}
