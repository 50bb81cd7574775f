//! Measurements of servers with known latencies. The delays and durations are long enough that a
//! two-second host stall cannot move a metric out of its bounds.

use std::time::Duration;

use crate::server::{ECHO_IMMEDIATELY, MockBehavior, MockServer};
use crate::{TestDirectory, as_number, assert_within};

#[test]
fn latency_equals_fixed_server_delay() {
    let server = MockServer::with_delay_ms(200);
    let result =
        TestDirectory::new().measure(server.address, "--qps 25 --duration 12s --warmup 1s", 0);
    assert_eq!((&result["planned"], &result["ok"]), (&300.into(), &300.into()));
    assert_eq!(server.requests().len(), 325);
    assert_within(&result["latency_us"]["p50"], 200e3, 280e3);
    assert_within(&result["qps"], 20.0, 30.0);
    assert!(result["warnings"].to_string().contains("300 calls are too few for p99"));
}

#[test]
fn stall_affects_every_call_due_during_it() {
    let server = MockServer::start(|call| {
        if call == 3000 { MockBehavior::Block(Duration::from_secs(5)) } else { ECHO_IMMEDIATELY }
    });
    // `--depth` limits the calls sent during the stall, so the latency from the actual send omits
    // it.
    let result = TestDirectory::new().measure(
        server.address,
        "--qps 500 --duration 20s --timeout 1m --connections 1 --depth 32",
        0,
    );
    assert_eq!(result["ok"], 10_000);
    // The slowest 10% are the calls that were due in the first two seconds of the stall.
    assert_within(&result["latency_us"]["p90"], 2.89e6, 5.5e6);
    assert_within(&result["latency_us"]["p50"], 0.0, 0.4e6);
    assert_within(&result["from_send_us"]["p99"], 0.0, 0.4e6);
    assert_within(&result["lateness_us"]["p90"], 0.0, 0.4e6);
    assert_eq!(
        (&result["settings"]["mode"], as_number(&result["asked_qps"])),
        (&"open".into(), 500.0)
    );
}

#[test]
fn rejected_calls_are_counted_by_class_and_recorded_as_the_timeout() {
    let reject = || MockBehavior::Fail("org.example.Busy", "try later\n\tat a.stack.Trace");
    let server = MockServer::start(move |call| {
        if call % 3 == 0 { reject() } else { MockBehavior::Echo(Duration::from_millis(50)) }
    });
    let directory = TestDirectory::new();
    let output =
        directory.run_load(server.address, "--qps 300 --duration 1s --timeout 30s --out run.json");
    output
        .assert_exit_code(1)
        .assert_stderr_contains("100 of 300 calls failed, most with org.example.Busy: try later");
    let result = directory.read_result("run.json");
    assert_eq!((&result["ok"], &result["errors"]), (&200.into(), &100.into()));
    assert_eq!(
        result["failures"],
        serde_json::json!([{"class": "org.example.Busy", "count": 100, "example": "try later"}])
    );
    assert!(as_number(&result["latency_us"]["p50"]) >= as_number(&result["ok_us"]["p50"]));
    assert!(as_number(&result["latency_us"]["p90"]) >= 30e6);
}

#[test]
fn closed_loop_keeps_depth_calls_in_flight() {
    let server = MockServer::with_delay_ms(600);
    let result = TestDirectory::new().measure(
        server.address,
        "--qps max --connections 2 --depth 5 --duration 6s",
        0,
    );
    // Ten calls are in flight for at most ten round trips.
    assert_within(&result["planned"], 50.0, 100.0);
    assert!(result["asked_qps"].is_null());
}

#[test]
fn steps_ramps_and_poisson_plan_the_expected_call_count() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    assert_eq!(
        directory.measure(server.address, "--qps 100:300:100..300 --duration 1.5s", 0)["planned"],
        300
    );
    let planned = |seed| {
        let arguments = format!("--qps 2k --arrivals poisson --seed {seed} --duration 500ms");
        directory.measure(server.address, &arguments, 0)["planned"].clone()
    };
    let first = planned(1);
    assert_within(&first, 880.0, 1120.0);
    assert_eq!(first, planned(1));
    assert_ne!(first, planned(2));
}

#[test]
fn multiple_threads_send_the_planned_call_count() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let threads = cores.parse::<ringcall::Cores>().unwrap().as_slice().len();
    let server = MockServer::with_delay_ms(0);
    let arguments =
        format!("--qps 999 --duration 1s --cores {cores} --connections {}", threads + 1);
    let result = TestDirectory::new().measure(server.address, &arguments, 0);
    assert_eq!((&result["ok"], &result["settings"]["threads"]), (&999.into(), &threads.into()));
    assert_eq!(server.connections(), threads + 1);
    assert!(result["warnings"].to_string().contains("with the server"));
}

#[test]
fn sweep_finds_the_capacity_and_saves_the_curve() {
    // The capacity is 20 calls per second. Above it, the queue grows for the duration of the step.
    let directory = TestDirectory::new();
    let server = MockServer::start(|_| MockBehavior::Block(Duration::from_millis(50)));
    let arguments = "sweep --slo p90=300ms --from 10 --duration 1s --connections 1";
    let sweep = &directory.measure(server.address, arguments, 0)["sweep"];
    assert_within(&sweep["best_qps"], 10.0, 27.0);
    for point in sweep["points"].as_array().unwrap() {
        assert_eq!(point["met"], as_number(&point["asked_qps"]) <= as_number(&sweep["best_qps"]));
    }
    directory.run("compare run.json --html page.html").assert_exit_code(0);
    assert!(directory.read("page.html").contains("Latency by rate"));

    let unreachable_target = "sweep --slo p50=1ms --from 16 --duration 200ms";
    directory
        .run_load(server.address, unreachable_target)
        .assert_exit_code(1)
        .assert_stderr_contains("no rate met the target");
}
