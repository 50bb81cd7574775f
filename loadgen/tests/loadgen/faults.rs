//! Server crashes, stalls, rejections and invalid responses; signals; invalid arguments.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ringcall_test_support::wait_until;

use crate::server::{ECHO_IMMEDIATELY, MockBehavior, MockServer};
use crate::{CommandOutput, TestDirectory, as_number, assert_within, spawn_piped};

#[test]
fn run_completes_after_server_crash() {
    let server =
        MockServer::start(|call| if call < 100 { ECHO_IMMEDIATELY } else { MockBehavior::Crash });
    let result =
        TestDirectory::new().measure(server.address, "--qps 500 --duration 4s --connections 2", 1);
    assert_eq!(result["planned"], 2000);
    assert_within(&result["ok"], 98.0, 100.0);
    assert_within(&result["unsent"], 1.0, 1900.0);
    assert!(result["failures"].to_string().contains("cannot connect"));
}

#[test]
fn lost_connection_is_replaced() {
    let server =
        MockServer::start(|call| if call == 10 { MockBehavior::Close } else { ECHO_IMMEDIATELY });
    let result = TestDirectory::new().measure(
        server.address,
        "--qps 100 --duration 1s --connections 1 --depth 1",
        1,
    );
    assert_eq!(
        (&result["ok"], &result["failures"][0]["class"]),
        (&99.into(), &"connection lost".into())
    );
    assert_eq!(server.connections(), 2);
}

#[test]
fn reconnections_are_rate_limited() {
    let directory = TestDirectory::new();
    let server = MockServer::start(|_| MockBehavior::Fatal("org.example.Rejected"));
    let start_time = Instant::now();
    directory
        .run_load(server.address, "--qps max --duration 1s --connections 2")
        .assert_exit_code(1)
        .assert_stderr_contains("Rejected: connection rejected");
    // Each of the two connections may be replaced once without a delay.
    assert!(server.connections() as f64 <= 4.0 + 100.0 * start_time.elapsed().as_secs_f64());
}

#[test]
fn refused_connection_ends_the_run_immediately() {
    let bound = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    bound.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let directory = TestDirectory::new();
    let address = bound.local_addr().unwrap().as_socket().unwrap();
    directory
        .run_load(address, "--duration 1h --out run.json")
        .assert_exit_code(1)
        .assert_stderr_contains("refused")
        .assert_stderr_contains(&address.to_string());
    assert_eq!(directory.read_result("run.json")["ok"], 0);
    directory.run("compare run.json run.json --html page.html").assert_exit_code(0);
    directory
        .run("compare run.json run.json --fail-above p99=10%")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot be evaluated");

    directory.write("good.json", "earlier");
    for command in ["--out good.json", "sweep --slo p99=1s --out good.json"] {
        directory
            .run_load(address, command)
            .assert_exit_code(1)
            .assert_stderr_contains("not overwritten")
            .assert_stderr_contains("refused");
        assert_eq!(directory.read("good.json"), "earlier");
    }
}

const LONG_SWEEP: &str = "sweep --slo p50=9s --from 10 --duration 1s -c 1 --out run.json";

#[test]
fn sweep_reports_cause_and_no_best_rate_after_server_crash() {
    // The first rate makes ten calls.
    let server =
        MockServer::start(|call| if call < 12 { ECHO_IMMEDIATELY } else { MockBehavior::Crash });
    let directory = TestDirectory::new();
    directory
        .run_load(server.address, LONG_SWEEP)
        .assert_exit_code(1)
        .assert_stdout_contains("is not known")
        .assert_stdout_contains("held at 10 calls/s")
        .assert_stderr_contains("ended early, at 20 calls/s: ");
    let sweep = &directory.read_result("run.json")["sweep"];
    assert!(sweep["best_qps"].is_null() && sweep["points"][0]["met"] == true, "{sweep}");
}

#[test]
fn interrupted_sweep_is_marked_interrupted() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    let mut command = directory.build_load_command(server.address, LONG_SWEEP);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("a second rate", || server.requests().len() > 11);
    interrupt_and_wait(child).assert_exit_code(0).assert_stdout_contains("is not known");
    assert_eq!(directory.read_result("run.json")["interrupted"], true);
}

pub fn interrupt_and_wait(child: Child) -> CommandOutput {
    signal_and_wait(child, libc::SIGINT)
}

#[allow(unsafe_code)]
fn signal_and_wait(child: Child, signal: i32) -> CommandOutput {
    // SAFETY: `kill` takes no pointers. The child is not yet reaped, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
    child.wait_with_output().unwrap().into()
}

#[test]
fn calls_without_response_time_out() {
    let server = MockServer::start(|_| MockBehavior::Ignore);
    let result = TestDirectory::new().measure(
        server.address,
        "--qps 500 --duration 3s --timeout 400ms -c 1 --depth 4",
        1,
    );
    assert_eq!(
        (&result["planned"], &result["ok"], &result["errors"]),
        (&1500.into(), &0.into(), &0.into())
    );
    assert!(as_number(&result["timeouts"]) >= 4.0 && as_number(&result["unsent"]) >= 1400.0);
    assert!(as_number(&result["latency_us"]["p50"]) >= 400e3);
}

#[test]
fn success_latency_under_overload_is_bounded_by_the_timeout() {
    let server = MockServer::start(|_| MockBehavior::Block(Duration::from_millis(100)));
    let result = TestDirectory::new().measure(
        server.address,
        "--qps 100 --duration 5s --timeout 1s -c 1 --depth 2",
        1,
    );
    assert!(as_number(&result["ok"]) >= 2.0 && as_number(&result["unsent"]) >= 400.0);
    assert!(as_number(&result["ok_us"]["max"]) <= as_number(&result["latency_us"]["p50"]));
}

#[test]
fn write_blocked_connection_receives_no_more_calls() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = "--qps max --size 16MiB -c 1 --depth 2 --duration 2s --timeout 100ms";
    let result = TestDirectory::new().measure(listener.local_addr().unwrap(), arguments, 1);
    assert_eq!((&result["planned"], &result["timeouts"]), (&2.into(), &2.into()));
}

#[test]
fn open_loop_bounds_unsent_bytes() {
    let directory = TestDirectory::new();
    let non_reading_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let arguments = "--qps 100 --size 32MiB -c 1 --duration 500ms --timeout 3s";
    let result = directory.measure(non_reading_listener.local_addr().unwrap(), arguments, 1);
    assert_eq!((&result["timeouts"], &result["unsent"]), (&1.into(), &49.into()));

    // No response arrives before the last call, so only send completions can trigger the later
    // calls.
    let server =
        MockServer::start(|call| if call < 3 { MockBehavior::Ignore } else { MockBehavior::Close });
    let result = directory.measure(
        server.address,
        "--qps 4k --size 8MiB -c 1 --duration 1ms --timeout 1m",
        1,
    );
    assert_eq!((&result["errors"], server.requests().len()), (&4.into(), 4));
}

#[test]
fn full_connections_are_rescheduled_after_timeouts() {
    for qps in ["max", "100"] {
        let server =
            MockServer::start(
                |call| if call < 50 { MockBehavior::Ignore } else { ECHO_IMMEDIATELY },
            );
        let arguments = format!("--qps {qps} -c 50 --depth 1 --duration 4s --timeout 1s");
        let result = TestDirectory::new().measure(server.address, &arguments, 1);
        assert!(
            as_number(&result["timeouts"]) >= 50.0 && as_number(&result["ok"]) > 50.0,
            "{result}"
        );
    }
}

#[test]
fn late_response_counts_only_as_a_timeout() {
    let server = MockServer::with_delay_ms(600);
    let result = TestDirectory::new().measure(
        server.address,
        "--qps 10 --duration 1.5s --timeout 500ms -c 1",
        1,
    );
    assert_eq!((&result["ok"], &result["errors"], server.connections()), (&0.into(), &0.into(), 1));
}

#[test]
fn mismatched_echo_is_an_error() {
    let server = MockServer::start(|call| {
        if call % 2 == 0 { MockBehavior::Respond(b"\x03\x0a\x01\xff") } else { ECHO_IMMEDIATELY }
    });
    let result =
        TestDirectory::new().measure(server.address, "--qps 100 --duration 200ms --size 1", 1);
    assert_eq!(
        (&result["errors"], &result["failures"][0]["class"]),
        (&10.into(), &"wrong reply".into())
    );
}

#[test]
fn sigint_saves_partial_results() {
    let directory = TestDirectory::new();
    let server =
        MockServer::start(|call| if call < 50 { ECHO_IMMEDIATELY } else { MockBehavior::Ignore });
    let mut command = directory
        .build_load_command(server.address, "--qps 100 --duration 5m --timeout 1m --out run.json");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("some calls", || server.requests().len() > 50);
    assert!(!directory.path("run.json").exists());
    let signal_time = Instant::now();
    interrupt_and_wait(child).assert_exit_code(1).assert_stdout_contains("interrupted");
    assert!(
        signal_time.elapsed() < Duration::from_secs(50),
        "loadgen waited for --timeout after SIGINT"
    );
    let result = directory.read_result("run.json");
    assert_eq!((&result["interrupted"], &result["ok"]), (&true.into(), &50.into()));
    assert_within(&result["seconds"], 0.4, 200.0);
}

#[test]
fn every_terminating_signal_keeps_the_results() {
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        let directory = TestDirectory::new();
        let server = MockServer::with_delay_ms(0);
        let mut command = Command::new("env");
        let load = directory.build_load_command(server.address, "--duration 5m --out run.json");
        command.arg("--default-signal").arg(load.get_program()).args(load.get_args());
        let child = spawn_piped(command.current_dir(directory.path("")));
        wait_until("some calls", || server.requests().len() > 10);
        signal_and_wait(child, signal).assert_stdout_contains("interrupted");
        assert!(as_number(&directory.read_result("run.json")["ok"]) >= 10.0);
    }
}

#[test]
fn unwritable_output_fails_before_any_call() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    directory
        .run_load(server.address, "--out missing/run.json")
        .assert_exit_code(1)
        .assert_stderr_contains("missing/run.json: its directory");
    directory
        .run_load(server.address, "--hlog .")
        .assert_exit_code(1)
        .assert_stderr_contains("directory");
    directory
        .run_load(server.address, "--out a --hgrm a")
        .assert_exit_code(2)
        .assert_stderr_contains("two outputs");
    assert_eq!(server.connections(), 0);
    assert_eq!(std::fs::read_dir(directory.path("")).unwrap().count(), 0);
}

#[test]
fn usage_errors_exit_2_and_name_the_cause() {
    let directory = TestDirectory::new();
    let server = MockServer::with_delay_ms(0);
    for (arguments, cause) in [
        ("--qps 0", "above 0"),
        ("--qps 50,000", "ambiguous"),
        ("--duration 10", "needs a unit"),
        ("--size 1GiB", "128MiB"),
        ("--method sleep", "--data 1ms"),
        ("--method echo=0", "weight"),
        ("--method fail --data {{nope}}", "not a placeholder"),
        ("--method echo --data x", "--size"),
        ("--protocol a.B --method c --data {}", "--proto"),
        ("--preset namenode --method delete", "only getFileInfo"),
        ("--method sleep --data 1500ns", "whole number of microseconds"),
        ("--method getFileInfo", "--protocol hdfs"),
        ("--user u{{seq}}", "--user does not expand a placeholder; for several users"),
        ("--context job{{seq}}", "--context does not expand"),
        ("--out {{seq}}.json", "--out does not expand"),
        ("sweep --slo p99=1s --label {{seq}}", "--label does not expand"),
        ("--preset namenode-write", "needs --path"),
        ("--preset namenode-write --path /{{seq}}", "cannot hold a placeholder"),
        ("--preset namenode-write --path /a/../b", "absolute HDFS path"),
        ("--preset namenode-write --path /a --method chmod", "no step chmod"),
        ("--users 0", "1 to 100000 users"),
        ("--users a,b,a", "a twice"),
        ("--users 5 -c 4", "--connections must be at least"),
        ("--users a=2,b --qps max", "need a rate"),
        ("--var a=1", "needs --step"),
        ("--observer-reads", "needs the protocol hdfs"),
        ("--cores 1000", "not available"),
        ("sweep --slo fast", "p99=1ms"),
    ] {
        directory
            .run_load(server.address, arguments)
            .assert_exit_code(2)
            .assert_stderr_contains(cause);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
#[allow(unsafe_code)]
fn blocked_stdout_does_not_disable_sigterm() {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::process::ExitStatusExt;

    use ringcall_test_support::wait_until;

    let (_reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: F_GETPIPE_SZ takes no pointer.
    let capacity = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![b'\n'; capacity.try_into().unwrap()]).unwrap();
    let server = MockServer::start(|_| MockBehavior::Ignore);
    let directory = TestDirectory::new();
    let arguments = "--duration 100ms --timeout 100ms --out run.json";
    let mut child =
        directory.build_load_command(server.address, arguments).stdout(writer).spawn().unwrap();
    wait_until("the result file", || directory.path("run.json").exists());
    wait_until("SIGTERM to end loadgen", || {
        // SAFETY: `kill` takes no pointers. The child is not yet reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) }, 0);
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}
