//! Reads from observers, for clients that know nothing of them.

use ringcall::Client;
use ringcall::class;
use ringcall::hadoop::hdfs::{ClientProtocolProxy, GetFileInfoRequest, MkdirsRequest};
use ringcall_test_support::{ServerProcess, capture_stdout, example, java};
use tempfile::TempDir;

use crate::harness::{connect, encode_call, start_gateway, sum_metric, wait_for_state};
use crate::mock_upstream::{ACTIVE, MockUpstream, OBSERVER};

const ENABLED: &str = "-Dringcall.gateway.observer.reads=true";

fn start_mocks(arguments: &[&str]) -> ([MockUpstream; 2], ServerProcess) {
    let upstreams = [ACTIVE, OBSERVER].map(MockUpstream::start);
    let gateway = start_gateway(&upstreams.each_ref().map(|upstream| upstream.address), arguments);
    (upstreams, gateway)
}

/// The example's observer reads the journal only every 50 ms, so it is usually behind.
fn start_namenodes(directory: &TempDir) -> ([ServerProcess; 2], ServerProcess) {
    let nodes = ["active", "observer"].map(|state| {
        let mut command = example("namenode");
        command.args(["--listen", "127.0.0.1:0", "--state", state, "--journal"]);
        ServerProcess::start(command.arg(directory.path().join("journal")))
    });
    let gateway = start_gateway(&nodes.each_ref().map(ServerProcess::address), &[ENABLED]);
    wait_for_state(&gateway, nodes[1].address(), "observer");
    (nodes, gateway)
}

fn count_successes(gateway: &ServerProcess, upstream: &ServerProcess) -> f64 {
    let label = format!("\"{}\"", upstream.address());
    sum_metric(gateway, "gateway_upstream_calls_total", &[&label, "success"])
}

#[test]
fn read_uses_the_state_of_an_msync_that_was_sent_after_it_arrived() {
    let ([active, observer], gateway) = start_mocks(&[ENABLED]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "getFileInfo", "/a"));
    let first_msync = active.receive_call();
    assert_eq!(first_msync.get_method(), "msync");
    // The write shows that the gateway has read the two calls before it.
    let later_calls = [(2, "getFileInfo"), (3, "getListing"), (4, "mkdirs")];
    client.send(&later_calls.map(|(id, method)| encode_call(id, method, "/a")).concat());
    assert_eq!(active.receive_call().get_method(), "mkdirs");

    first_msync.respond(b"", Some(100));
    let read = observer.receive_call();
    assert_eq!((read.get_call_id(), read.header.varint(8)), (1, Some(100)));
    active.receive_call().respond(b"", Some(101));
    for call_id in [2, 3] {
        let read = observer.receive_call();
        assert_eq!((read.get_call_id(), read.header.varint(8)), (call_id, Some(101)));
    }
    active.assert_no_call();
}

#[test]
fn read_that_an_observer_does_not_serve_goes_to_the_active() {
    let ([active, observer], gateway) = start_mocks(&[ENABLED]);
    let mut client = connect(&gateway, "alice");
    for class in
        [Some(class::OBSERVER_RETRY_ON_ACTIVE), Some(class::RETRIABLE), Some(class::STANDBY), None]
    {
        client.send(&encode_call(1, "getBlockLocations", "/a"));
        active.receive_call().respond(b"", Some(100));
        match (observer.receive_call(), class) {
            (read, Some(class)) => read.fail(1, class, 1),
            (read, None) => read.close_connection(),
        }
        let read = active.receive_call();
        assert_eq!((&*read.get_method(), read.header.varint(8)), ("getBlockLocations", None));
        read.respond(b"ok", None);
        assert_eq!(client.reply().message(), b"ok");
    }
}

#[test]
fn reads_go_to_the_active_by_default_and_without_a_state_id() {
    for arguments in [&[][..], &[ENABLED]] {
        let ([active, observer], gateway) = start_mocks(arguments);
        let mut client = connect(&gateway, "alice");
        client.send(&encode_call(1, "getFileInfo", "/a"));
        if !arguments.is_empty() {
            active.receive_call().respond(b"", None);
            gateway.wait_for_log("dfs.namenode.state.context.enabled");
        }
        assert_eq!(active.receive_call().get_method(), "getFileInfo");
        observer.assert_no_call();
    }
}

#[test]
fn read_sees_a_write_that_bypassed_the_gateway() {
    let directory = TempDir::new().unwrap();
    let ([active, observer], gateway) = start_namenodes(&directory);
    let [writer, reader] = [&active, &gateway].map(|server| {
        ClientProtocolProxy::new(&Client::builder().connect(server.address()).unwrap())
    });
    for index in 0..20 {
        let src = format!("/directory-{index}");
        writer.mkdirs(MkdirsRequest { src: src.clone(), ..Default::default() }).wait().unwrap();
        assert!(reader.get_file_info(GetFileInfoRequest { src }).wait().unwrap().fs.is_some());
    }
    assert!(count_successes(&gateway, &observer) > 0.0);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn fs_shell_without_ha_reads_its_own_writes_from_an_observer() {
    let directory = TempDir::new().unwrap();
    let ([_active, observer], gateway) = start_namenodes(&directory);
    let mut shell = java("org.apache.hadoop.fs.FsShell");
    shell.args(["-fs", &format!("hdfs://{}", gateway.address())]);
    // Without -p, it reads each parent just after creating it.
    capture_stdout(shell.args(["-mkdir", "/a", "/a/b", "/a/b/c", "/a/b/c/d"]));
    assert!(count_successes(&gateway, &observer) >= 4.0);
}

#[test]
fn read_goes_to_the_active_when_an_observer_rejects_its_connection() {
    let ([active, observer], gateway) = start_mocks(&[ENABLED]);
    let mut client = connect(&gateway, "alice");
    client.send(&encode_call(1, "getFileInfo", "/a"));
    active.receive_call().respond(b"", Some(100));
    observer.receive_call().fail(2, class::AUTHORIZATION, 15);
    active.receive_call().respond(b"ok", None);
    assert_eq!(client.reply().message(), b"ok");
}
