//! The client: against scripted servers, ringcall's and Hadoop's, and in the examples.

mod backpressure;
mod balancer;
mod calls;
mod configuration;
mod examples;
mod failover;
mod failures;
mod footprint;
mod forwarding;
mod in_process;
mod interceptors;
mod mock_server;
mod observer;
mod retry_cache;
mod timeouts;
mod wire;

use std::time::Duration;

use ringcall::client::{ClientBuilder, RemoteMethod, RemoteProtocol, ResponseFuture, Stub};
use ringcall::protobuf::BytesValue;
use ringcall::{Bytes, Client, Engine};
use ringcall_test_support::{TEST_TIMEOUT, io_backend, raw};

/// `ringcall.Bench`, with the same method under each resend policy.
static BENCH: RemoteProtocol = RemoteProtocol::new(
    Engine::Protobuf,
    raw::BENCH,
    1,
    &[
        RemoteMethod::new("echo"),
        RemoteMethod::new("echo").idempotent(),
        RemoteMethod::new("echo").at_most_once(),
        RemoteMethod::new("fail"),
    ],
);
const PLAIN: usize = 0;
const IDEMPOTENT: usize = 1;
const AT_MOST_ONCE: usize = 2;
const FAIL: usize = 3;

/// For a timeout that a test expects to expire.
const SHORT_TIMEOUT: Duration = Duration::from_millis(50);

/// A builder whose timeouts do not expire on a busy machine.
fn builder() -> ClientBuilder {
    let builder = Client::builder().user("alice").io_mode(io_backend().parse().unwrap());
    builder.timeout(TEST_TIMEOUT).connect_timeout(TEST_TIMEOUT).idle_timeout(TEST_TIMEOUT)
}

fn call(client: &Client, method: usize, value: impl Into<Bytes>) -> ResponseFuture<BytesValue> {
    Stub::new(client, &BENCH).call(method, &BytesValue { value: value.into() })
}

fn echo(client: &Client, value: impl Into<Bytes>) -> ResponseFuture<BytesValue> {
    call(client, PLAIN, value)
}
