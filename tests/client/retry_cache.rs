//! The client's resends and the server's retry cache, together.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringcall::client::{Failover, RemoteMethod, RemoteProtocol, Stub};
use ringcall::protobuf::{Empty, UInt64Value};
use ringcall::{Call, Engine, Method, Protocol, Server};
use ringcall_test_support::io_backend;

use crate::builder;

const CALLS: u64 = 500;
/// How many bytes of replies each connection passes on before it is cut. Most end within a frame.
const DISCONNECT_AFTER_BYTES: [u64; 8] = [0, 1, 700, 33, 2500, 0, 1234, u64::MAX];

static COUNTER: RemoteProtocol = RemoteProtocol::new(
    Engine::Protobuf,
    "Counter",
    1,
    &[RemoteMethod::new("increment").at_most_once()],
);

/// Relays one connection after another, and ends when the client closes the last.
fn start_disconnecting_relay(server: SocketAddr) -> (SocketAddr, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let relay = thread::spawn(move || {
        for limit in DISCONNECT_AFTER_BYTES {
            let (client, server) =
                (&listener.accept().unwrap().0, &TcpStream::connect(server).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| {
                    _ = io::copy(&mut { client }, &mut { server });
                    _ = server.shutdown(Shutdown::Both);
                });
                // Even a cut after no bytes comes once a call has run.
                _ = server.peek(&mut [0]);
                _ = io::copy(&mut server.take(limit), &mut { client });
                _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    (address, relay)
}

#[test]
fn at_most_once_calls_run_once_across_connection_failures() {
    let count = AtomicU64::new(0);
    let increment = Method::queued("increment", move |_: &Call, _: Empty| {
        Ok(UInt64Value { value: count.fetch_add(1, Relaxed) })
    });
    let protocol = Protocol::new(Engine::Protobuf, "Counter", 1).method(increment.at_most_once());
    let server = Server::builder().io_mode(io_backend().parse().unwrap()).protocol(protocol);
    let server = server.start("127.0.0.1:0").unwrap();
    let (address, relay) = start_disconnecting_relay(server.local_addr());

    let policy = Failover { max_pause: Duration::from_millis(5), ..Failover::default() };
    let counter = Stub::new(&builder().failover(policy).connect(address).unwrap(), &COUNTER);
    let increment = || counter.call::<_, UInt64Value>(0, &Empty {});
    let responses: Vec<_> = (0..CALLS).map(|_| increment()).collect();
    let mut seen: Vec<_> = responses.into_iter().map(|it| it.wait().unwrap().value).collect();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..CALLS));
    assert_eq!(increment().wait().unwrap().value, CALLS);

    drop(counter);
    relay.join().unwrap();
}
