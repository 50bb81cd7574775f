//! How work is spread over threads and cores.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ringcall::protobuf::BytesValue;
use ringcall::{Engine, IoMode, Method, Protocol, Raw};
use ringcall_test_support::raw::{self, Status};

use crate::test_server::*;

#[test]
fn connections_alternate_between_cores_and_each_mode_has_its_thread() {
    let server = TestServer::with_builder(two_cores());
    for core in [0, 1, 0, 1] {
        let mut client = server.connect();
        for (mode, role) in [("Inline", "loop"), ("Async", "async")] {
            assert_eq!(
                decode_text(&client.exchange(&call(1, &format!("thread{mode}"), b""))),
                format!("rc-{role}-{core}")
            );
        }
        assert!(decode_text(&client.exchange(&call(1, "thread", b""))).starts_with("rc-handler-"));
    }
}

#[test]
fn blocked_call_delays_neither_earlier_nor_later_calls() {
    let server = TestServer::start();
    let mut client = server.connect();
    for round in 1..=7 {
        client.send(&[call(1, "echo", b""), call(0, "block", b""), call(2, "echo", b"")].concat());
        assert_eq!(client.reply().call_id() + client.reply().call_id(), 3);
        server.state.wait_for_started(round);
    }
    server.state.release();
}

#[test]
fn idle_core_steals_the_calls_of_a_busy_one() {
    // Which thread is the last to see a call left behind depends on timing.
    for together in [true, true, true, false].repeat(25) {
        let server = TestServer::with_builder(two_cores().handlers(2));
        let mut client = server.connect();
        for id in 0..4 {
            client.send(&call(id, "block", b""));
            if !together {
                server.state.wait_for_started(id as usize + 1);
            }
        }
        server.state.wait_for_started(4);
        server.state.release();
        let mut threads = [(); 4].map(|()| decode_text(&client.reply()));
        threads.sort();
        assert_eq!(threads, ["rc-handler-0", "rc-handler-0", "rc-handler-1", "rc-handler-1"]);
    }
}

#[test]
fn file_io_finishes_while_the_async_runtime_is_never_idle() {
    let written = Arc::new(AtomicBool::new(false));
    let seen = written.clone();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal");
    let busy = Method::asynchronous("busy", async move |_, request: Raw| {
        while !seen.load(SeqCst) {
            tokio::task::yield_now().await;
        }
        Ok(request)
    });
    let write = Method::asynchronous("write", async move |_, request: BytesValue| {
        let file = tokio_uring::fs::File::create(&path).await?;
        file.write_all_at(request.value.to_vec(), 0).await.0?;
        file.sync_data().await?;
        written.store(true, SeqCst);
        Ok(request)
    });
    let journal =
        Protocol::new(Engine::Protobuf, "Journal", 1).method(busy).method(write.needs_uring());
    let server = one_core().protocol(journal).io_mode(IoMode::Uring).start("127.0.0.1:0").unwrap();
    let mut client = open(server.local_addr());
    client.send(
        &[
            raw::call(1, "Journal", "busy", &[]),
            raw::call(2, "Journal", "write", &raw::bytes_value(b"x")),
        ]
        .concat(),
    );
    assert_eq!([client.reply().status(), client.reply().status()], [Status::Success; 2]);
    assert_eq!(std::fs::read(directory.path().join("journal")).unwrap(), b"x");
}

#[test]
fn epoll_server_fails_to_start_if_a_method_needs_tokio_uring() {
    let method = Method::asynchronous("write", async |_, request: Raw| Ok(request)).needs_uring();
    let builder = one_core().protocol(Protocol::new(Engine::Protobuf, "Journal", 1).method(method));
    let error = builder.io_mode(IoMode::Epoll).start("127.0.0.1:0").err().unwrap();
    assert!(error.to_string().contains("Journal.write needs tokio-uring"), "{error}");
}

#[test]
fn starting_a_server_keeps_the_callers_affinity() {
    let before = core_affinity::get_core_ids();
    let _server = TestServer::start();
    assert_eq!(core_affinity::get_core_ids(), before);
}
