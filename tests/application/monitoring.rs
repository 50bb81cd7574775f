//! The application's metrics and health checks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;

use ringcall::{HealthError, Method, Monitor, Raw};
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, ringcall_serve};

use crate::harness::{
    PROTOCOL, call_method, connect, create_builder, fetch_page, fetch_status, find_admin_address,
    to_response,
};

#[test]
fn admin_port_and_monitor_have_the_custom_metrics() {
    let server = create_builder([])
        .admin("127.0.0.1:0")
        .metrics(|| "app_without_newline 1".into())
        .metrics(String::new)
        .metrics(|| "app_last 2\n".into())
        .start("127.0.0.1:0")
        .unwrap();
    let (head, body) = fetch_page(server.admin_addr().unwrap(), "/metrics");
    assert!(head.contains(&format!("Content-Type: {}\r\n", Monitor::METRICS_CONTENT_TYPE)));
    for text in [body, server.monitor().render_metrics()] {
        assert!(text.contains("\nringcall_open_connections 0\n"), "{text}");
        assert!(text.ends_with("\napp_without_newline 1\napp_last 2\n"), "{text}");
    }
}

#[test]
fn series_have_their_documented_names_and_decimal_bucket_bounds() {
    let methods = [Method::queued("m", |_, _: Raw| to_response(""))];
    let server = create_builder(methods).admin("127.0.0.1:0").start("127.0.0.1:0").unwrap();
    call_method(&mut connect(&server, "alice"), "m");
    let (_, text) = fetch_page(server.admin_addr().unwrap(), "/metrics");
    let labels = format!(r#"protocol="{PROTOCOL}",method="m""#);
    for expected in [
        "# TYPE ringcall_calls_total counter\n".to_owned(),
        "\nringcall_backoffs_total 0\n".to_owned(),
        format!("\nringcall_calls_total{{{labels},status=\"success\"}} 1\n"),
        format!("\nringcall_queue_seconds_bucket{{{labels},le=\"0.000000256\"}} "),
        format!("\nringcall_queue_seconds_bucket{{{labels},le=\"0.000065536\"}} "),
        format!("\nringcall_queue_seconds_bucket{{{labels},le=\"68.719476736\"}} "),
        format!("\nringcall_queue_seconds_bucket{{{labels},le=\"+Inf\"}} 1\n"),
    ] {
        assert!(text.contains(&expected), "{expected} is not in {text}");
    }
    assert!(!text.contains("# EOF"));
}

#[test]
fn health_check_works_without_ha() {
    let is_healthy = Arc::new(AtomicBool::new(true));
    let flag = is_healthy.clone();
    let server = create_builder([])
        .admin("127.0.0.1:0")
        .health_check(move || flag.load(SeqCst).then_some(()).ok_or("the database is down"))
        .start("127.0.0.1:0")
        .unwrap();
    let admin = server.admin_addr().unwrap();
    let monitor = server.monitor();
    assert_eq!(fetch_status(admin, "/healthz"), (200, "ok\n".into()));
    is_healthy.store(false, SeqCst);
    assert_eq!(fetch_status(admin, "/healthz"), (503, "the database is down\n".into()));
    let expected = HealthError::CheckFailed("the database is down".into());
    assert_eq!(monitor.check_health(), Err(expected));
    server.shutdown(TEST_TIMEOUT).unwrap();
    assert_eq!(monitor.check_health(), Err(HealthError::Draining));
}

#[test]
fn blocking_or_panicking_callback_fails_only_its_request() {
    let barrier = Arc::new(Barrier::new(2));
    let check_barrier = barrier.clone();
    let server = create_builder([])
        .admin("127.0.0.1:0")
        .health_check(move || -> Result<(), String> {
            check_barrier.wait();
            check_barrier.wait();
            panic!("expected panic")
        })
        .start("127.0.0.1:0")
        .unwrap();
    let admin = server.admin_addr().unwrap();
    let health_request = thread::spawn(move || fetch_status(admin, "/healthz").0);
    barrier.wait();
    assert_eq!(fetch_status(admin, "/metrics").0, 200);
    barrier.wait();
    assert_eq!(health_request.join().unwrap(), 500);
    assert_eq!(fetch_status(admin, "/metrics").0, 200);
}

#[test]
fn ringcall_serve_exports_the_count_of_dropped_log_lines() {
    let server = ServerProcess::start(ringcall_serve().args(["--admin", "127.0.0.1:0"]));
    let (_, text) = fetch_page(find_admin_address(&server), "/metrics");
    assert!(text.ends_with("\nringcall_log_lines_dropped_total 0\n"), "{text}");
}
