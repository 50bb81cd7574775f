//! The limit on unsent calls.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::{iter, thread};

use ringcall::{Error, ErrorKind};
use ringcall_test_support::TEST_TIMEOUT;

use crate::mock_server::{ClosedPort, MockServer};
use crate::{SHORT_TIMEOUT, builder, echo};

/// More than the socket buffers of both ends hold.
const BLOCKING_BYTES: usize = 64 << 20;

#[test]
fn full_queue_rejects_calls_until_the_server_reads() {
    let server = MockServer::new();
    let client = builder().max_queued_bytes(1000).connect(server.address()).unwrap();
    let _written = echo(&client, vec![0; BLOCKING_BYTES]);
    client.wait_until_ready();
    let _queued = echo(&client, vec![1; 1000]);

    let error = echo(&client, "rejected").wait().unwrap_err();
    assert!(matches!(error, Error::QueueFull { limit: 1000 }) && !error.may_have_run(), "{error}");
    assert!(pin!(client.ready()).poll(&mut Context::from_waker(Waker::noop())).is_pending());

    thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(async {
                client.ready().await;
                echo(&client, "accepted").await
            })
        });
        let mut peer = server.accept();
        let lengths = [(); 2].map(|()| peer.request().value().len());
        assert_eq!(lengths, [BLOCKING_BYTES, 1000]);
        peer.serve();
        assert_eq!(producer.join().unwrap().unwrap().value, "accepted");
    });
}

#[test]
fn cancelled_expired_and_failed_calls_release_their_bytes() {
    let server = MockServer::new();
    let client = builder().max_queued_bytes(1).connect(server.address()).unwrap();
    let _written = echo(&client, vec![0; BLOCKING_BYTES]);
    client.wait_until_ready();
    drop(echo(&client, "cancelled"));
    client.wait_until_ready();
    for _ in 0..2 {
        let error = echo(&client.with_timeout(SHORT_TIMEOUT), "").wait().unwrap_err();
        assert!(matches!(error, Error::Timeout { sent: false, .. }), "{error}");
    }

    let port = ClosedPort::new();
    let client = builder().max_queued_bytes(1).connect(port.address()).unwrap();
    for _ in 0..2 {
        assert_eq!(echo(&client, "").wait().unwrap_err().kind(), ErrorKind::Connect);
    }
}

#[test]
fn full_queue_does_not_block_the_io_thread() {
    let server = MockServer::new();
    let client = builder().max_queued_bytes(1).connect(server.address()).unwrap();
    let (sender, receiver) = mpsc::channel();
    let inner = client.clone();
    echo(&client, "").on_completion(move |_| {
        sender.send(iter::repeat_with(|| echo(&inner, "")).take(2).collect::<Vec<_>>()).unwrap();
    });
    let mut peer = server.accept();
    peer.serve();
    let mut responses = receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    assert_eq!(responses.pop().unwrap().wait().unwrap_err().kind(), ErrorKind::QueueFull);
    peer.serve();
    responses.pop().unwrap().wait().unwrap();
}
