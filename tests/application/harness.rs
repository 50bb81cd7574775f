//! What this binary's tests share.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use ringcall::{Call, Engine, Method, Protocol, Raw, RemoteException, Server, ServerBuilder};
use ringcall_test_support::raw::{self, RawClient};
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, io_backend, select_cores};
use tokio::runtime::Runtime;

pub const PROTOCOL: &str = "org.example.Application";
/// The names of the methods of [`create_method_for_each_mode`].
pub const MODES: [&str; 6] = ["queued", "inline", "urgent", "deferred", "async", "spawned"];

/// A runtime with two workers, whose threads are named `app-worker`.
pub fn create_runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("app-worker").enable_all().build().unwrap()
}

/// A server with one core and one Handler.
pub fn create_builder(methods: impl IntoIterator<Item = Method>) -> ServerBuilder {
    let protocol = Protocol::new(Engine::Protobuf, PROTOCOL, 1);
    Server::builder()
        .protocol(methods.into_iter().fold(protocol, Protocol::method))
        .io_mode(io_backend().parse().unwrap())
        .cores(select_cores(1).parse().unwrap())
        .handlers(1)
}

pub fn start_server(builder: ServerBuilder, runtime: &Runtime) -> Server {
    builder.runtime(runtime.handle().clone()).start("127.0.0.1:0").unwrap()
}

/// Each method responds with the result of `describe`. The async ones first wait once, and the
/// deferred one responds from another thread.
pub fn create_method_for_each_mode(
    describe: impl Fn(&Call) -> String + Clone + Send + Sync + 'static,
) -> [Method; 6] {
    let respond = move |call: &Call, _: Raw| to_response(describe(call));
    let [for_deferred, for_async, for_spawned] = [(); 3].map(|()| respond.clone());
    [
        Method::queued("queued", respond.clone()),
        Method::inline("inline", respond.clone()),
        Method::urgent("urgent", respond),
        Method::deferred("deferred", move |request, reply| {
            let result = for_deferred(reply.call(), request);
            thread::spawn(move || reply.send(result));
        }),
        Method::asynchronous("async", async move |call: &Call, request| {
            tokio::task::yield_now().await;
            for_async(call, request)
        }),
        Method::spawned("spawned", move |call, request| {
            let respond = for_spawned.clone();
            async move {
                tokio::task::yield_now().await;
                respond(&call, request)
            }
        }),
    ]
}

pub fn to_response(text: impl Into<String>) -> Result<Raw, RemoteException> {
    Ok(Raw(text.into().into()))
}

pub fn connect(server: &Server, user: &str) -> RawClient {
    RawClient::open(server.local_addr(), user, PROTOCOL)
}

pub fn encode_call(id: i32, method: &str) -> Vec<u8> {
    raw::call(id, PROTOCOL, method, b"request")
}

/// The text of a response from [`to_response`], or the message of an exception.
pub fn get_text(reply: &raw::Reply) -> String {
    match reply.status() {
        raw::Status::Success => String::from_utf8(reply.body.clone()).unwrap(),
        _ => format!("error: {}", reply.error_text()),
    }
}

pub fn call_method(client: &mut RawClient, method: &str) -> String {
    get_text(&client.exchange(&encode_call(0, method)))
}

/// Closes the connection with a reset, which a server cannot mistake for a half-close.
pub fn reset_connection(client: RawClient) {
    socket2::SockRef::from(&client.stream).set_linger(Some(Default::default())).unwrap();
}

/// Returns the status line with the headers, and the body.
pub fn fetch_page(address: SocketAddr, path: &str) -> (String, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), body.to_owned())
}

/// Returns the status code and the body.
pub fn fetch_status(address: SocketAddr, path: &str) -> (u16, String) {
    let (head, body) = fetch_page(address, path);
    (head[9..12].parse().unwrap(), body)
}

pub fn find_admin_address(server: &ServerProcess) -> SocketAddr {
    let line = server.wait_for_log("the admin pages are on");
    line.rsplit("http://").next().unwrap().parse().unwrap()
}
