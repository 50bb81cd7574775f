//! The Writable engine, against Hadoop's recorded bytes and against Hadoop itself.

mod captures;
mod java;
mod meta_info;
mod methods;
mod types;

use std::net::SocketAddr;
use std::sync::LazyLock;

use ringcall::{Client, Error, Protocol, RemoteException, Server};
use ringcall_test_support::io_backend;
use tokio::runtime::Runtime;

fn serve(protocols: impl IntoIterator<Item = Protocol>) -> Server {
    // `Bench` has a spawned method, so its server needs a runtime.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let builder =
        Server::builder().io_mode(io_backend().parse().unwrap()).runtime(RUNTIME.handle().clone());
    protocols
        .into_iter()
        .fold(builder, |builder, protocol| builder.protocol(protocol))
        .start("127.0.0.1:0")
        .unwrap()
}

fn connect(address: SocketAddr) -> Client {
    Client::builder().user("alice").connect(address).unwrap()
}

#[track_caller]
fn exception<T: std::fmt::Debug>(result: Result<T, Error>) -> RemoteException {
    match result {
        Err(Error::Remote(exception)) => exception,
        other => panic!("expected a remote exception, found {other:?}"),
    }
}
