//! End-to-end calls from a generated proxy over loopback to a server on one core. Each case differs
//! in one parameter from `queued`, a 64-byte protobuf echo on a Handler thread. Times are per call.

mod common;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use criterion::Criterion;
use ringcall::client::ResponseFuture;
use ringcall::hadoop::hdfs::{ClientProtocolProxy, GetListingRequest};
use ringcall::protobuf::BytesValue;
use ringcall::{
    Bytes, Call, CallerContext, Client, Engine, FairQueue, Interceptor, IoMode, Method, Protocol,
    Raw, RemoteException, Reply, Server, ServerBuilder,
};
use ringcall_io::sys::cpu::{select_loop_cores, set_thread_cores};
use tokio::runtime::Runtime;

ringcall::include_protos!("ringcall");

/// How many calls a pipelined case keeps in flight, unless they are large.
const PIPELINE_DEPTH: usize = 64;

type CallResult<T> = Result<T, RemoteException>;

#[ringcall::writable(name = "ringcall.Mirror", version = 1)]
trait Mirror {
    fn echo(&self, value: Bytes) -> Result<Bytes, RemoteException>;
}

struct Echo;

impl Mirror for Echo {
    fn echo(&self, value: Bytes) -> CallResult<Bytes> {
        Ok(value)
    }
}

impl Bench for Echo {
    fn echo(&self, _: &Call, request: BytesValue) -> CallResult<BytesValue> {
        Ok(request)
    }

    async fn echo_async(&self, _: &Call, request: BytesValue) -> CallResult<BytesValue> {
        Ok(request)
    }

    async fn echo_spawned(&self, _: &Call, request: BytesValue) -> CallResult<BytesValue> {
        Ok(request)
    }

    fn echo_inline(&self, _: &Call, request: BytesValue) -> CallResult<BytesValue> {
        Ok(request)
    }
}

struct NoOpInterceptor;

impl Interceptor for NoOpInterceptor {
    type State = ();

    fn before(&self, _: &mut Call) -> CallResult<()> {
        Ok(())
    }
}

fn main() {
    let c = &mut common::create_criterion(Duration::from_millis(1300));
    bench_servers(c);
    bench_requests(c);
    bench_listing(c);
    bench_file_writes(c);
    c.final_summary();
}

/// The same call on differently configured servers.
fn bench_servers(c: &mut Criterion) {
    let create_builder =
        |method| create_single_core_builder().protocol(create_empty_protocol().method(method));
    let deferred = |request: BytesValue, reply: Reply<BytesValue>| reply.send(Ok(request));
    let queued = |_: &Call, request: BytesValue| Ok(request);
    let (_upstream, upstream) = start_server(create_echo_builder());
    let forward = move |request: Raw, reply: Reply<Raw>| {
        let response = upstream.forward(reply.call(), request);
        response.on_completion(move |result| reply.send(result.map_err(Into::into)));
    };
    let small_request = create_payload(64);
    for (name, builder) in [
        ("queued", create_echo_builder()),
        ("raw", create_single_core_builder().fallback(|request, reply| reply.send(Ok(request)))),
        ("deferred", create_builder(Method::deferred("echo", deferred))),
        ("at-most-once", create_builder(Method::queued("echo", queued).at_most_once())),
        ("interceptor", create_echo_builder().intercept(NoOpInterceptor)),
        ("fair-queue", create_echo_builder().fair_queue(FairQueue::default())),
        // The gateway shares its core with the upstream server.
        ("gateway", create_single_core_builder().fallback(forward)),
    ] {
        let (_server, client) = start_server(builder);
        let proxy = BenchProxy::new(&client);
        bench_calls(c, name, PIPELINE_DEPTH, |_| proxy.echo(&small_request));
    }
}

/// Different calls to the same server.
fn bench_requests(c: &mut Criterion) {
    let (server, client) = start_server(create_echo_builder().protocol(MirrorServer::new(Echo)));
    let context = CallerContext { context: "job_1700000000000_0042".into(), signature: None };
    let proxy_with_context = BenchProxy::new(&client.with_caller_context(context));
    let proxy = BenchProxy::new(&client);
    let writable_proxy = MirrorProxy::new(&client);
    let small_request = create_payload(64);
    bench_calls(c, "async", PIPELINE_DEPTH, |_| proxy.echo_async(&small_request));
    bench_calls(c, "spawned", PIPELINE_DEPTH, |_| proxy.echo_spawned(&small_request));
    bench_calls(c, "inline", PIPELINE_DEPTH, |_| proxy.echo_inline(&small_request));
    bench_calls(c, "writable", PIPELINE_DEPTH, |_| {
        writable_proxy.echo(small_request.value.clone())
    });
    bench_calls(c, "caller-context", PIPELINE_DEPTH, |_| proxy_with_context.echo(&small_request));

    for (name, bytes, depth) in [
        ("0B", 0, PIPELINE_DEPTH),
        ("4KiB", 4 << 10, PIPELINE_DEPTH),
        ("64KiB", 64 << 10, PIPELINE_DEPTH),
        ("1MiB", 1 << 20, 8),
        ("32MiB", 32 << 20, 2),
    ] {
        let request = create_payload(bytes);
        bench_calls(c, name, depth, |_| proxy.echo(&request));
    }

    let sizes = [0, 64, 64, 64, 512, 4 << 10, 64, 64 << 10].map(create_payload);
    bench_calls(c, "mixed", PIPELINE_DEPTH, |index| {
        match (index % 3, &sizes[index % sizes.len()]) {
            (0, request) => proxy.echo(request),
            (1, request) => proxy.echo_async(request),
            (_, request) => proxy.echo_inline(request),
        }
    });

    // This includes starting and ending the client's thread.
    c.bench_function("blocking/new-connection", |b| {
        b.iter(|| BenchProxy::new(&connect(&server)).echo(&small_request).wait().unwrap());
    });
}

fn bench_listing(c: &mut Criterion) {
    let listing = common::create_listing(1000);
    let method = Method::queued("getListing", move |_, _: GetListingRequest| Ok(listing.clone()));
    let namenode =
        Protocol::new(Engine::Protobuf, "org.apache.hadoop.hdfs.protocol.ClientProtocol", 1);
    let (_server, client) =
        start_server(create_single_core_builder().protocol(namenode.method(method)));
    let proxy = ClientProtocolProxy::new(&client);
    let request = GetListingRequest { src: "/user/alice".into(), ..Default::default() };
    bench_calls(c, "listing-1000", 8, |_| proxy.get_listing(&request));
}

/// The latency of a durable write, alone and while other async calls keep the core busy.
fn bench_file_writes(c: &mut Criterion) {
    // Not in /tmp, which may be memory.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = file.path().to_owned();
    let write = Method::asynchronous("echo", async move |_: &Call, record: BytesValue| {
        write_and_sync(&path, record.value).await?;
        Ok(BytesValue::default())
    });
    let echo = Method::asynchronous("echoAsync", async |_: &Call, request: BytesValue| Ok(request));
    let protocol = create_empty_protocol().method(write).method(echo);
    let (server, client) = start_server(create_single_core_builder().protocol(protocol));
    if server.io_mode() == IoMode::Epoll {
        return eprintln!("SKIPPED file-write: tokio-uring needs io_uring, which is unavailable");
    }
    let writer = BenchProxy::new(&client);
    let record = create_payload(4 << 10);
    c.bench_function("file-write/alone", |b| b.iter(|| writer.echo(&record).wait().unwrap()));

    let load_proxy = BenchProxy::new(&connect(&server));
    let small_request = create_payload(64);
    c.bench_function("file-write/saturated", |b| {
        let is_finished = AtomicBool::new(false);
        thread::scope(|scope| {
            let calls = (0..).take_while(|_| !is_finished.load(Relaxed));
            scope.spawn(|| {
                run_pipelined(
                    8 * PIPELINE_DEPTH,
                    calls.map(|_| load_proxy.echo_async(&small_request)),
                )
            });
            // A panic inside the scope would wait for the load thread, so `result` is checked after
            // `is_finished` is set.
            let mut result = Ok(());
            b.iter(|| writer.echo(&record).wait().map_err(|error| result = Err(error)));
            is_finished.store(true, Relaxed);
            result.unwrap();
        });
    });
}

async fn write_and_sync(path: &Path, record: Bytes) -> std::io::Result<()> {
    let file = tokio_uring::fs::OpenOptions::new().write(true).open(path).await?;
    file.write_all_at(Vec::from(record), 0).await.0?;
    file.sync_data().await?;
    file.close().await
}

/// Times `call` with one in flight, and with `depth`.
fn bench_calls<R>(
    c: &mut Criterion,
    name: &str,
    depth: usize,
    call: impl Fn(usize) -> ResponseFuture<R>,
) {
    for (mode, depth) in [("blocking", 1), ("pipelined", depth)] {
        c.bench_function(&format!("{mode}/{name}"), |b| {
            b.iter_custom(|count| {
                let start_time = Instant::now();
                run_pipelined(depth, (0..count as usize).map(&call));
                start_time.elapsed()
            });
        });
    }
}

fn run_pipelined<R>(depth: usize, mut calls: impl Iterator<Item = ResponseFuture<R>>) {
    let mut in_flight = VecDeque::from_iter(calls.by_ref().take(depth));
    while let Some(oldest) = in_flight.pop_front() {
        oldest.wait().unwrap();
        in_flight.extend(calls.next());
    }
}

/// The worker for spawned methods runs on the server's core too.
fn create_single_core_builder() -> ServerBuilder {
    // Under a CPU quota no core is selected, and any core is suitable.
    static CORE: LazyLock<usize> =
        LazyLock::new(|| select_loop_cores(None).unwrap()[0].unwrap_or(0));
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).on_thread_start(|| set_thread_cores(&[*CORE]).unwrap());
        builder.build().unwrap()
    });
    Server::builder().cores(CORE.to_string().parse().unwrap()).runtime(RUNTIME.handle().clone())
}

fn create_echo_builder() -> ServerBuilder {
    create_single_core_builder().protocol(BenchServer::new(Echo))
}

/// The protocol that `BenchProxy` calls, without methods.
fn create_empty_protocol() -> Protocol {
    Protocol::new(Engine::Protobuf, "ringcall.Bench", 1)
}

fn start_server(builder: ServerBuilder) -> (Server, Client) {
    let server = builder.start("127.0.0.1:0").unwrap();
    let client = connect(&server);
    (server, client)
}

fn connect(server: &Server) -> Client {
    Client::builder().user("alice").connect(server.local_addr()).unwrap()
}

fn create_payload(bytes: usize) -> BytesValue {
    BytesValue { value: vec![7; bytes].into() }
}
