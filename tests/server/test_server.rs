//! A service that tests can observe and block, and functions that inspect a server's process.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use ringcall::protobuf::{BytesValue, UInt32Value};
use ringcall::{
    Bytes, Call, Engine, Limits, Method, Protocol, RemoteException, Reply, Server, ServerBuilder,
};
use ringcall_test_support::raw::{self, RawClient};
pub use ringcall_test_support::select_cores;
use ringcall_test_support::{
    LiveObjectCounter, ServerProcess, TEST_TIMEOUT, io_backend, ringcall_serve, wait_until,
};

pub const MIB: usize = 1 << 20;
pub const TEST_PROTOCOL: &str = "test.Service";
/// The suffix of a method's name for each execution mode. `keep` is always deferred.
pub const MODE_SUFFIXES: [&str; 4] = ["", "Async", "Inline", "Deferred"];

pub struct TestServer {
    pub server: Server,
    pub state: Arc<ServiceState>,
    kept: Receiver<Reply<BytesValue>>,
}

#[derive(Default)]
pub struct ServiceState {
    /// How many calls of `produce` and `block` have started.
    pub started: AtomicUsize,
    /// The results of `produce`.
    pub products: LiveObjectCounter,
    released: Mutex<bool>,
    release: Condvar,
}

impl TestServer {
    /// A server on one core.
    pub fn start() -> Self {
        Self::with_limits(|_| {})
    }

    pub fn with_limits(change: impl FnOnce(&mut Limits)) -> Self {
        Self::with_builder(one_core().limits(create_limits(change)))
    }

    pub fn with_builder(builder: ServerBuilder) -> Self {
        read_log();
        let state = Arc::new(ServiceState::default());
        let (keep, kept) = mpsc::channel();
        let mut protocol =
            Protocol::new(Engine::Protobuf, TEST_PROTOCOL, 1)
                .method(Method::deferred("keep", move |_: BytesValue, reply| {
                    keep.send(reply).unwrap()
                }));
        protocol = add_in_every_mode(protocol, "echo", |_, request: BytesValue| request.value);
        protocol = add_in_every_mode(protocol, "panic", |_, _: BytesValue| panic!("on purpose"));
        protocol = add_in_every_mode(protocol, "thread", |_, _: BytesValue| get_thread_name());
        protocol = add_in_every_mode(protocol, "caller", |call, _: BytesValue| {
            let context = call.caller_context().map_or("", |context| &context.context);
            let client_id = call.client_id().escape_ascii();
            format!(
                "{} {} {client_id} {} {} {context}",
                call.user(),
                call.peer(),
                call.id(),
                call.retry_count()
            )
            .into()
        });
        let produce = state.clone();
        protocol = add_in_every_mode(protocol, "produce", move |_, size: UInt32Value| {
            let product = produce.products.allocate(size.value as usize);
            produce.started.fetch_add(1, SeqCst);
            Bytes::from_owner(product)
        });
        let count = state.clone();
        protocol = add_in_every_mode(protocol, "count", move |_, _: BytesValue| {
            count.started.load(SeqCst).to_string().into()
        });
        let block = state.clone();
        protocol = add_in_every_mode(protocol, "block", move |_, _: BytesValue| {
            block.started.fetch_add(1, SeqCst);
            drop(block.release.wait_while(block.released.lock().unwrap(), |released| !*released));
            get_thread_name()
        });
        let builder = builder.protocol(protocol).io_mode(io_backend().parse().unwrap());
        Self { server: builder.start("127.0.0.1:0").unwrap(), state, kept }
    }

    pub fn connect(&self) -> RawClient {
        open(self.server.local_addr())
    }

    /// The handle of the next `keep` call.
    pub fn take_deferred_reply(&self) -> Reply<BytesValue> {
        self.kept.recv_timeout(TEST_TIMEOUT).unwrap()
    }

    /// The handles of all the `keep` calls that the server starts.
    pub fn take_all_deferred_replies(&self) -> Vec<Reply<BytesValue>> {
        let mut kept = vec![self.take_deferred_reply()];
        kept.extend(std::iter::from_fn(|| self.kept.recv_timeout(QUIESCENCE_INTERVAL).ok()));
        kept
    }
}

impl ServiceState {
    /// Lets every `block` call end, now and from now on.
    pub fn release(&self) {
        *self.released.lock().unwrap() = true;
        self.release.notify_all();
    }

    pub fn wait_for_started(&self, calls: usize) {
        wait_until("calls to start", || self.started.load(SeqCst) >= calls);
    }
}

fn add_in_every_mode<A: ringcall::codec::Decode + 'static>(
    protocol: Protocol,
    name: &str,
    method: impl Fn(&Call, A) -> Bytes + Clone + Send + Sync + 'static,
) -> Protocol {
    let method = move |call: &Call, request| {
        Ok::<_, RemoteException>(BytesValue { value: method(call, request) })
    };
    let asynchronous = method.clone();
    let deferred = method.clone();
    protocol
        .method(Method::queued(name, method.clone()))
        .method(Method::inline(format!("{name}Inline"), method))
        .method(Method::asynchronous(format!("{name}Async"), async move |call, request| {
            if call.id() % 2 == 1 {
                tokio::task::yield_now().await;
            }
            asynchronous(call, request)
        }))
        .method(Method::deferred(format!("{name}Deferred"), move |request, reply| {
            let result = deferred(reply.call(), request);
            reply.send(result);
        }))
}

fn get_thread_name() -> Bytes {
    thread::current().name().unwrap().to_owned().into()
}

pub fn create_limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

pub fn one_core() -> ServerBuilder {
    Server::builder().cores(select_cores(1).parse().unwrap())
}

pub fn two_cores() -> ServerBuilder {
    Server::builder().cores(select_cores(2).parse().unwrap())
}

pub fn open(address: SocketAddr) -> RawClient {
    RawClient::open(address, "alice", TEST_PROTOCOL)
}

pub fn call(id: i32, method: &str, payload: &[u8]) -> Vec<u8> {
    raw::call(id, TEST_PROTOCOL, method, &raw::bytes_value(payload))
}

pub fn produce(id: i32, mode: &str, bytes: u32) -> Vec<u8> {
    raw::call(id, TEST_PROTOCOL, &format!("produce{mode}"), &raw::uint32_value(bytes))
}

/// The payload of a successful reply, as text.
pub fn decode_text(reply: &raw::Reply) -> String {
    let message = <BytesValue as ringcall::prost::Message>::decode(reply.message()).unwrap();
    String::from_utf8(message.value.into()).unwrap()
}

#[track_caller]
pub fn assert_echoes(client: &mut RawClient, protocol: &str, method: &str, payload: &[u8]) {
    let message = raw::bytes_value(payload);
    let reply = client.exchange(&raw::call(77, protocol, method, &message));
    assert!(reply.call_id() == 77 && reply.message() == message, "{reply:?}");
}

/// After this long without a change, the server is taken to have stopped. On a slow machine that
/// can be too soon, which makes a test weaker and never fails it.
pub const QUIESCENCE_INTERVAL: Duration = Duration::from_millis(500);

/// Sends `bytes` until they are all gone or the server takes no more. Returns how many it took.
pub fn send_until_blocked(client: &mut RawClient, bytes: &[u8]) -> usize {
    client.stream.set_write_timeout(Some(QUIESCENCE_INTERVAL)).unwrap();
    let mut sent = 0;
    while sent < bytes.len() {
        match client.stream.write(&bytes[sent..]) {
            Ok(len) => sent += len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => panic!("sending: {error}"),
        }
    }
    client.stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
    sent
}

/// Waits until a number stops changing, and returns it.
pub fn wait_until_stable(mut read: impl FnMut() -> usize) -> usize {
    let mut value = read();
    wait_until("a number to stop changing", || {
        thread::sleep(QUIESCENCE_INTERVAL);
        std::mem::replace(&mut value, read()) == value
    });
    value
}

/// A field of /proc/PID/status, such as `VmRSS`, in bytes.
pub fn read_memory_bytes(pid: u32, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

pub fn count_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// What all the servers in this process have logged.
pub fn read_log() -> String {
    struct Writer(&'static Mutex<Vec<u8>>);
    impl Write for Writer {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static STARTED: OnceLock<()> = OnceLock::new();
    STARTED.get_or_init(|| {
        tracing_subscriber::fmt().with_writer(|| Writer(&LOG)).with_ansi(false).init()
    });
    String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned()
}

/// Waits for a line that says the server closed this client's connection for `reason`. The log may
/// have an earlier line about the same port, from another test.
#[track_caller]
pub fn expect_close_reason(client: &RawClient, reason: &str) {
    let from = format!("from {} ", client.stream.local_addr().unwrap());
    wait_until(&format!("a close {from}{reason} in the log"), || {
        read_log().lines().any(|line| line.contains(&from) && line.contains(reason))
    });
}

/// Starts `ringcall serve` on one core. Also returns its resident bytes.
pub fn serve_with_limits(budget_bytes: usize, max_frame_bytes: usize) -> (ServerProcess, usize) {
    let limits = [
        ("ringcall.server.memory.bytes", budget_bytes),
        ("ipc.maximum.data.length", max_frame_bytes),
    ]
    .map(|(key, bytes)| format!("-D{key}={bytes}"));
    let server =
        ServerProcess::start(ringcall_serve().args(["--cores", &select_cores(1)]).args(limits));
    let resident = read_memory_bytes(server.id(), "VmRSS");
    (server, resident)
}

/// The length prefix of a frame, and the first `sent_bytes` of its content.
pub fn create_frame_prefix(frame_bytes: usize, sent_bytes: usize) -> Vec<u8> {
    [&(frame_bytes as u32).to_be_bytes()[..], &vec![0; sent_bytes]].concat()
}

#[allow(unsafe_code, reason = "the limit is set between fork and exec")]
pub fn with_resource_limit(
    mut command: Command,
    resource: libc::__rlimit_resource_t,
    limit: u64,
) -> Command {
    let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || check_syscall(libc::setrlimit(resource, &limit))) };
    command
}

pub fn check_syscall(result: i32) -> std::io::Result<()> {
    if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}
