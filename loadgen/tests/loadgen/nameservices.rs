//! Nameservices: finding the active server, failover, and observer reads.

use std::net::SocketAddr;

use ringcall_proto::class;
use ringcall_test_support::io_backend;
use serde_json::Value;

use crate::server::{ECHO_IMMEDIATELY, FIRST_STATE_ID, MockBehavior, MockServer, RESPOND_EMPTY};
use crate::{TestDirectory, as_number};

const STANDBY: MockBehavior = MockBehavior::Fail(class::STANDBY, "standby");
const PROVIDER: &str = "-Ddfs.client.failover.proxy.provider.ns=\
    org.apache.hadoop.hdfs.server.namenode.ha.ObserverReadProxyProvider";

#[track_caller]
fn measure_nameservice(servers: &[SocketAddr], arguments: &str, code: i32) -> Value {
    let members: Vec<_> = (0..servers.len()).map(|index| format!("nn{index}")).collect();
    let mut load = format!("hdfs://ns/ {arguments} -Ddfs.ha.namenodes.ns={}", members.join(","));
    for (member, address) in members.iter().zip(servers) {
        load += &format!(" -Ddfs.namenode.rpc-address.ns.{member}={address}");
    }
    let directory = TestDirectory::new();
    directory
        .run(&format!("{load} --warmup 0 --io {} --out run.json", io_backend()))
        .assert_exit_code(code);
    directory.read_result("run.json")
}

/// A NameNode that reports `state`, the encoded response to `getHAServiceState`.
fn start_namenode(state: &'static [u8], behaviour: fn(&str) -> MockBehavior) -> MockServer {
    MockServer::start_with(move |call| match call.method.as_str() {
        "getHAServiceState" => MockBehavior::Respond(state),
        method => behaviour(method),
    })
}

fn count_calls(server: &MockServer, method: &str) -> usize {
    server.calls().iter().filter(|call| call.method == method).count()
}

#[test]
fn unreachable_and_standby_servers_are_passed_over() {
    let bound = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    bound.bind(&"127.0.0.1:0".parse::<SocketAddr>().unwrap().into()).unwrap();
    let unreachable = bound.local_addr().unwrap().as_socket().unwrap();
    for qps in ["500", "max"] {
        let standby = MockServer::start(|_| STANDBY);
        let active = MockServer::with_delay_ms(0);
        let servers = [unreachable, standby.address, active.address];
        let result = measure_nameservice(&servers, &format!("--qps {qps} -d 200ms"), 0);
        assert_eq!(result["ok"], active.requests().len());
        assert!(!result["warnings"].to_string().contains("failed over"), "{}", result["warnings"]);
    }
}

#[test]
fn failover_resends_each_refused_call_unchanged_and_once() {
    let first = MockServer::start(|call| if call < 50 { ECHO_IMMEDIATELY } else { STANDBY });
    // For its first five calls, neither server is active.
    let second = MockServer::start(|call| if call < 5 { STANDBY } else { ECHO_IMMEDIATELY });
    let load = "--method fail --data {{seq}}-{{random:1..1000000}} --qps 1k -d 300ms --timeout 1m";
    let result = measure_nameservice(&[first.address, second.address], load, 0);
    assert!(
        result["warnings"].to_string().contains(&format!("failed over from {}", first.address))
    );
    let mut served = [&first.requests()[..50], &second.requests()[5..]].concat();
    served.sort();
    assert_eq!((served.len(), &result["ok"]), (300, &300.into()));
    assert!(served.windows(2).all(|pair| pair[0] != pair[1]));
    assert!(first.requests().iter().all(|request| served.binary_search(request).is_ok()));
}

#[test]
fn nameservice_without_an_active_server_fails_with_few_attempts() {
    let servers = [MockServer::start(|_| STANDBY), MockServer::start(|_| STANDBY)];
    let addresses = servers.each_ref().map(|server| server.address);
    let start_time = std::time::Instant::now();
    let result = measure_nameservice(&addresses, "--qps 2k -d 1s --timeout 1s -c 1 --depth 8", 1);
    assert_eq!((&result["planned"], &result["ok"]), (&2000.into(), &0.into()));
    let attempt_count = servers.iter().map(|server| server.requests().len()).sum::<usize>();
    assert!(attempt_count as f64 <= 20.0 + 100.0 * start_time.elapsed().as_secs_f64());
}

#[test]
fn observers_serve_reads_with_the_state_id_of_the_active() {
    for (option, qps) in [("--observer-reads", "900"), (PROVIDER, "max")] {
        let observer = start_namenode(b"\x02\x08\x03", |method| match method {
            "getFileInfo" => RESPOND_EMPTY,
            _ => MockBehavior::Fail(class::OBSERVER_RETRY_ON_ACTIVE, "no locations"),
        });
        let active = start_namenode(b"\x02\x08\x01", |method| match method {
            "create" | "getFileInfo" | "getBlockLocations" | "append" => RESPOND_EMPTY,
            _ => MockBehavior::Respond(b"\x02\x08\x01"),
        });
        let load = format!("{option} --preset namenode-write --path / --qps {qps} -d 100ms");
        let result = measure_nameservice(&[observer.address, active.address], &load, 0);
        let sequence_count = as_number(&result["methods"][0]["ok"]) as usize;
        assert_eq!(result["ok"], 9 * sequence_count);
        assert_eq!(count_calls(&observer, "getFileInfo"), sequence_count);
        assert_eq!(count_calls(&active, "getFileInfo"), 0);
        assert_eq!(count_calls(&active, "getBlockLocations"), sequence_count);
        assert_eq!(count_calls(&observer, "getBlockLocations"), sequence_count);
        assert_eq!(count_calls(&observer, "create"), 0);
        assert!(result["warnings"].to_string().contains("resent from an observer"));

        let active_calls = active.calls();
        for read in observer.calls().iter().filter(|call| call.method == "getFileInfo") {
            let has_path = |request: &[u8]| {
                request.windows(read.request.len() - 1).any(|bytes| *bytes == read.request[1..])
            };
            let write = (active_calls.iter())
                .find(|call| call.method == "complete" && has_path(&call.request));
            assert!(read.state_id >= Some(FIRST_STATE_ID + write.unwrap().index as i64));
        }
    }
}

#[test]
fn observers_get_no_calls_by_default_and_can_be_loaded_directly() {
    let observer = start_namenode(b"\x02\x08\x03", |_| RESPOND_EMPTY);
    let active = start_namenode(b"\x02\x08\x01", |_| RESPOND_EMPTY);
    let load = "--preset namenode --qps 100 -d 100ms";
    measure_nameservice(&[observer.address, active.address], load, 0);
    assert_eq!((observer.calls().len(), active.calls().len()), (1, 11));
    assert!(active.calls().iter().all(|call| call.state_id.is_none()));

    TestDirectory::new().measure(observer.address, &format!("{load} --observer-reads"), 0);
    assert!(observer.calls()[2..].iter().all(|call| call.state_id > Some(FIRST_STATE_ID)));
}

#[test]
fn unknown_name_is_a_usage_error() {
    TestDirectory::new()
        .run("hdfs://elsewhere")
        .assert_exit_code(2)
        .assert_stderr_contains("'elsewhere' is not HOST:PORT, a nameservice");
}
