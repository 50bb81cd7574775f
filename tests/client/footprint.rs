//! Memory, threads and descriptors return to where they were.

use std::alloc::System;
use std::fs::File;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, iter, thread};

use cap::Cap;
use ringcall::Error;
use ringcall::client::{Failover, Stub};
use ringcall::protobuf::StringValue;
use ringcall_test_support::{capture_stdout, wait_until};

use crate::mock_server::MockServer;
use crate::{BENCH, PLAIN, SHORT_TIMEOUT, builder, echo};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Runs the calling test in a process of its own, where no other test affects the measurements. It has few
/// descriptors, so that a test can exhaust them.
pub fn run_isolated(test: impl FnOnce()) {
    if env::var_os("RINGCALL_TEST_ALONE").is_some() {
        return test();
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 512 && exec "$0" "$@""#]).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env("RINGCALL_TEST_ALONE", "1");
    assert!(capture_stdout(&mut command).contains(" 1 passed"));
}

pub fn count_entries(directory: &str) -> usize {
    fs::read_dir(format!("/proc/self/{directory}")).unwrap().count()
}

#[test]
fn cancelled_calls_are_freed_while_the_server_does_not_read() {
    run_isolated(|| {
        let server = MockServer::new();
        let client = builder().connect(server.address()).unwrap();
        let first = echo(&client, "");
        let mut peer = server.accept();
        peer.serve();
        first.wait().unwrap();
        let (heap, threads) = (HEAP.allocated(), count_entries("task"));

        let calls: Vec<_> = (0..10_000).map(|_| echo(&client, vec![7; 5000])).collect();
        let last_result = echo(&client.with_timeout(SHORT_TIMEOUT), "").wait();
        assert!(matches!(last_result, Err(Error::Timeout { sent: false, .. })), "{last_result:?}");
        assert!(HEAP.allocated() > heap + 50_000_000);
        drop(calls);
        // What remains is the send buffer, which holds the rest of a frame that is half sent.
        wait_until("the calls to be freed", || HEAP.allocated() < heap + 750_000);
        assert_eq!(count_entries("task"), threads);

        // Those that had been written arrive whole, and the others never.
        let last = echo(&client, "last");
        let mut arrived = 0;
        while let value = peer.serve().value()
            && value != b"last"
        {
            assert_eq!(value, [7; 5000]);
            arrived += 1;
        }
        assert!((1..5000).contains(&arrived), "{arrived} arrived");
        assert_eq!(last.wait().unwrap().value, "last");
    });
}

#[test]
fn many_users_share_one_thread_and_their_connections_close() {
    run_isolated(|| {
        let server = MockServer::new();
        let threads = count_entries("task");
        let descriptors = count_entries("fd");
        let client = builder().idle_timeout(SHORT_TIMEOUT).connect(server.address()).unwrap();
        let idle_descriptors = count_entries("fd");

        let user = |n| client.as_user(format!("user{n}"));
        let calls: Vec<_> = (0..100).map(|n| echo(&user(n), "")).collect();
        let mut peers: Vec<_> = (0..100).map(|_| server.accept()).collect();
        assert_eq!(count_entries("task"), threads + 1);
        peers.iter_mut().for_each(|peer| drop(peer.serve()));
        calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
        assert!(peers.into_iter().all(|mut peer| peer.request_or_close().is_none()));
        wait_until("the sockets to close", || count_entries("fd") == idle_descriptors);

        drop(client);
        wait_until("the client to end", || {
            (count_entries("task"), count_entries("fd")) == (threads, descriptors)
        });
    });
}

#[test]
fn retry_loop_without_pause_does_not_starve_other_calls() {
    run_isolated(|| {
        let no_pause = Duration::ZERO;
        let policy =
            Failover { max_failovers: u32::MAX, max_pause: no_pause, ..Failover::default() };
        for builder in [builder().connect_retries(u32::MAX, no_pause), builder().failover(policy)] {
            let server = MockServer::new();
            let threads = count_entries("task");
            let client = builder.connect(server.address()).unwrap();
            let first = echo(&client, "");
            let mut peer = server.accept();
            peer.serve();
            first.wait().unwrap();

            let descriptors: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
            let without_a_socket = echo(&client.as_user("bob"), "");
            for _ in 0..3 {
                let response = echo(&client, "other");
                peer.serve();
                assert_eq!(response.wait().unwrap().value, "other");
            }
            drop(descriptors);
            server.accept().serve();
            without_a_socket.wait().unwrap();
            drop(client);
            wait_until("the client to end", || count_entries("task") == threads);
        }
    });
}

#[test]
fn rejected_large_request_is_freed() {
    run_isolated(|| {
        let server = MockServer::new();
        let client = builder().max_request_bytes(1000).connect(server.address()).unwrap();
        let heap = HEAP.allocated();
        let request = StringValue { value: "x".repeat(10 << 20) };
        let result = Stub::new(&client, &BENCH).call::<_, StringValue>(PLAIN, &request).wait();
        assert!(matches!(result, Err(Error::Encode(_))));
        drop(request);
        assert!(HEAP.allocated() < heap + 100_000);
    });
}
