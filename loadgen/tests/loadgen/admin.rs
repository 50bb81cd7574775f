//! `--admin`: the queue and processing times that the server reports.

use ringcall_test_support::hdfs::HdfsCluster;
use ringcall_test_support::{ServerProcess, ringcall_serve};

use crate::{TestDirectory, as_number, assert_within};

#[test]
fn server_times_cover_only_the_measurement_window() {
    let server = ServerProcess::start(ringcall_serve().args(["--admin", "127.0.0.1:0"]));
    let line = server.wait_for_log("the admin pages are on");
    let directory = TestDirectory::new();
    let admin = line.rsplit("http://").next().unwrap();
    directory
        .run_load(server.address(), "--method sleep --qps 100 -d 500ms --data 1us")
        .assert_exit_code(0);

    // The duration ensures that calls follow the first metrics snapshot, even if a host stall
    // delays it.
    let load = format!("--method sleep --qps 20 -d 2.5s --data 5ms --admin {admin} --out run.json");
    let output = directory.run_load(server.address(), &load);
    assert!(output.stdout.contains("in a handler"), "{}{}", output.stdout, output.stderr);
    let result = directory.read_result("run.json");
    let processing = &result["server"]["processing"];
    assert!((1.0..=50.0).contains(&as_number(&processing["calls"])), "{processing}");
    assert!(as_number(&processing["mean_us"]) >= 5000.0, "{processing}");
    assert!(as_number(&processing["p50_up_to_us"]) >= 5000.0, "{processing}");
    assert_eq!(result["server"]["queue"]["calls"], processing["calls"]);

    let mix =
        format!("--method sleep=9,sleep=1 --data 1us --qps 20 -d 2.5s --admin http://{admin}/");
    directory
        .run_load(server.address(), &mix)
        .assert_exit_code(0)
        .assert_stdout_contains("in a handler");
}

#[test]
fn admin_port_without_metrics_fails_before_the_load() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let output = TestDirectory::new()
        .run_load(server.address(), &format!("--qps 100 --admin {}", server.address()));
    assert!(output.code == 1 && output.stderr.contains("admin port"), "{}", output.stderr);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn namenode_times_are_read_from_jmx() {
    let cluster = HdfsCluster::start();
    let directory = TestDirectory::new();
    let admin = format!("http://{}/jmx", cluster.get_http_address("nn1"));
    let load =
        format!("--preset namenode --path / --qps 200 -d 2.5s --admin {admin} --out run.json");
    let output = directory.run_load(cluster.address(), &load).assert_exit_code(0);
    output.assert_stdout_contains("in a handler");
    let result = directory.read_result("run.json");
    let [queue, processing] = ["queue", "processing"].map(|phase| &result["server"][phase]);
    // No other client calls this NameNode, and a host stall can only exclude calls.
    assert_within(&queue["calls"], 1.0, 510.0);
    let server_mean_us = as_number(&queue["mean_us"]) + as_number(&processing["mean_us"]);
    assert!(server_mean_us > 0.0 && queue["p99_up_to_us"].is_null(), "{}", result["server"]);
}
