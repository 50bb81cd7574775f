//! The gateway and append examples, as processes.

use std::fs;
use std::net::SocketAddr;

use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::protobuf::{BytesValue, Empty};
use ringcall::{CallerContext, Engine, class};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::{
    ServerProcess, capture_output, example, hadoop_server, io_backend, ringcall_serve,
};

use crate::mock_server::MockServer;
use crate::{builder, calls, echo};

pub fn start_gateway(upstream: SocketAddr) -> ServerProcess {
    let mut command = example("gateway");
    command.args(["--listen", "127.0.0.1:0", "--io", io_backend()]);
    ServerProcess::start(command.arg("--upstream").arg(upstream.to_string()))
}

#[test]
fn gateway_forwards_both_engines_to_ringcall() {
    let upstream = ServerProcess::start(&mut ringcall_serve());
    let gateway = start_gateway(upstream.address());
    calls::check_all_call_styles(&builder().connect(gateway.address()).unwrap());
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn gateway_forwards_both_engines_to_hadoop() {
    let upstream = ServerProcess::start(&mut hadoop_server());
    let gateway = start_gateway(upstream.address());
    calls::check_all_call_styles(&builder().connect(gateway.address()).unwrap());
}

#[test]
fn gateway_calls_as_its_caller_and_no_thread_waits() {
    let upstream = MockServer::new();
    let gateway = start_gateway(upstream.address());
    let context = CallerContext { context: "job".into(), signature: None };
    let client = builder().user("bob").caller_context(context).connect(gateway.address()).unwrap();
    let responses: Vec<_> = (0..200).map(|n| echo(&client, n.to_string())).collect();

    let mut peer = upstream.accept();
    assert_eq!((peer.user.as_deref(), &*peer.protocol), (Some("bob"), "ringcall.Bench"));
    let requests: Vec<_> = (0..200).map(|_| peer.request()).collect();
    assert_eq!(Fields::decode(requests[0].header.bytes(7).unwrap()).text(1), Some("job"));
    requests.iter().for_each(|request| peer.echo(request));
    for (n, response) in responses.into_iter().enumerate() {
        assert_eq!(response.wait().unwrap().value, n.to_string());
    }
}

#[test]
fn append_keeps_every_record_or_under_epoll_refuses_to_start() {
    static JOURNAL: RemoteProtocol = RemoteProtocol::new(
        Engine::Protobuf,
        "ringcall.Journal",
        1,
        &[RemoteMethod::new("append")],
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal");
    fs::write(&path, "earlier\n").unwrap();
    let mut command = example("append");
    command.args(["--listen", "127.0.0.1:0", "--io", io_backend(), "--file"]).arg(&path);
    if io_backend() == "epoll" {
        let output = capture_output(&mut command);
        assert_eq!(output.status.code(), Some(1));
        return assert!(String::from_utf8_lossy(&output.stderr).contains("append"), "{output:?}");
    }

    let server = ServerProcess::start(&mut command);
    let journal = Stub::new(&builder().connect(server.address()).unwrap(), &JOURNAL);
    let append =
        |text: &str| journal.call::<_, Empty>(0, &BytesValue { value: format!("{text}\n").into() });
    let mut records: Vec<_> = (0..50).map(|n| format!("record {n:02}")).collect();
    let responses: Vec<_> = records.iter().map(|record| append(record)).collect();
    responses.into_iter().for_each(|response| _ = response.wait().unwrap());
    let mut lines: Vec<_> = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    lines[1..].sort();
    records.insert(0, "earlier".into());
    assert_eq!(lines, records);

    fs::remove_file(&path).unwrap();
    let error = append("lost").wait().unwrap_err();
    assert_eq!(error.remote().unwrap().class_name(), class::FILE_NOT_FOUND);
}
