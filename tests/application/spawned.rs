//! Spawned methods.

use std::collections::HashSet;
use std::future::pending;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Instant;

use ringcall::{Call, Client, Method, Raw, RemoteException, Server, class};
use ringcall_test_support::raw::{self, BENCH, RawClient, bytes_value};
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, ringcall_serve};

use crate::harness::{
    call_method, connect, create_builder, create_method_for_each_mode, create_runtime, encode_call,
    get_text, reset_connection, start_server, to_response,
};

/// Pipelines `call_count` calls that each occupy their thread until all have started.
fn count_threads(call_count: i32, wait: fn(&Barrier)) -> usize {
    let runtime = create_runtime();
    let barrier = Arc::new(Barrier::new(call_count as usize));
    let method = Method::spawned("meet", move |_, _: Raw| {
        let barrier = barrier.clone();
        async move {
            wait(&barrier);
            assert_eq!(thread::current().name(), Some("app-worker"));
            to_response(format!("{:?}", thread::current().id()))
        }
    });
    let server = start_server(create_builder([method]), &runtime);
    let mut client = connect(&server, "alice");
    client.send(&Vec::from_iter((0..call_count).flat_map(|id| encode_call(id, "meet"))));
    HashSet::<_>::from_iter((0..call_count).map(|_| get_text(&client.reply()))).len()
}

#[test]
fn calls_of_one_connection_spread_over_the_workers() {
    assert_eq!(count_threads(2, |barrier| _ = barrier.wait()), 2);
}

#[test]
fn block_in_place_does_not_delay_other_calls() {
    assert_eq!(count_threads(8, |barrier| _ = tokio::task::block_in_place(|| barrier.wait())), 8);
}

#[test]
fn panic_fails_only_its_call() {
    let runtime = create_runtime();
    let method = Method::spawned("run", |call: Call, _: Raw| {
        assert_ne!(call.id(), 1, "expected panic");
        async move {
            assert_ne!(call.id(), 2, "expected panic");
            tokio::task::yield_now().await;
            assert_ne!(call.id(), 3, "expected panic");
            to_response("ok")
        }
    });
    let server = start_server(create_builder([method]), &runtime);
    let mut client = connect(&server, "alice");
    for id in 1..=3 {
        assert_eq!(client.exchange(&encode_call(id, "run")).exception_class(), class::RUNTIME);
        assert_eq!(call_method(&mut client, "run"), "ok");
    }
}

#[test]
fn calls_fail_once_the_runtime_has_shut_down() {
    let runtime = create_runtime();
    let (started_sender, started) = mpsc::channel();
    let wait = Method::spawned("wait", move |_, _: Raw| {
        started_sender.send(()).unwrap();
        pending::<Result<Raw, RemoteException>>()
    });
    let methods = create_method_for_each_mode(|_| "ok".into()).into_iter().chain([wait]);
    let server = start_server(create_builder(methods), &runtime);
    let mut client = connect(&server, "alice");
    client.send(&encode_call(1, "wait"));
    started.recv_timeout(TEST_TIMEOUT).unwrap();
    drop(runtime);
    assert!(client.reply().error_text().contains("gave no reply"));
    for id in 2..5 {
        assert_eq!(client.exchange(&encode_call(id, "spawned")).exception_class(), class::STANDBY);
    }
    assert_eq!(call_method(&mut client, "queued"), "ok");
}

#[test]
fn method_observes_arrival_and_disconnection() {
    let runtime = create_runtime();
    let (sender, observations) = mpsc::channel();
    let method = Method::spawned("wait", move |call: Call, _: Raw| {
        let sender = sender.clone();
        async move {
            sender.send((call.arrival_time(), call.is_disconnected())).unwrap();
            call.disconnected().await;
            sender.send((call.arrival_time(), call.is_disconnected())).unwrap();
            to_response("")
        }
    });
    let server = start_server(create_builder([method]), &runtime);
    let connect_time = Instant::now();
    let mut client = connect(&server, "alice");
    client.send(&encode_call(0, "wait"));
    let (arrival_time, is_disconnected) = observations.recv_timeout(TEST_TIMEOUT).unwrap();
    assert!((connect_time..=Instant::now()).contains(&arrival_time) && !is_disconnected);
    reset_connection(client);
    assert_eq!(observations.recv_timeout(TEST_TIMEOUT).unwrap(), (arrival_time, true));
}

#[test]
fn ringcall_serve_responds_to_every_pipelined_call() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let mut client = RawClient::open(server.address(), "alice", BENCH);
    let encode_echo =
        |id: i32| raw::call(id, BENCH, "echoSpawned", &bytes_value(&id.to_be_bytes()));
    for depth in (1..100).chain([1000]) {
        client.send(&Vec::from_iter((0..depth).flat_map(encode_echo)));
        for _ in 0..depth {
            let reply = client.reply();
            assert_eq!(reply.message(), bytes_value(&reply.call_id().to_be_bytes()));
        }
    }
}

type ServiceResult<T> = Result<T, RemoteException>;

#[ringcall::writable(name = "org.example.Greeter", version = 1)]
trait Greeter {
    #[writable(spawned)]
    async fn greet(&self, call: &Call, greeting: String) -> Result<String, RemoteException>;

    #[writable(spawned, read_only)]
    async fn add(&self, left: i32, right: i32) -> ServiceResult<i32> {
        tokio::task::yield_now().await;
        Ok(left + right)
    }
}

struct Punctuation(char);

impl Greeter for Punctuation {
    async fn greet(&self, call: &Call, greeting: String) -> Result<String, RemoteException> {
        tokio::task::yield_now().await;
        Ok(format!("{greeting}, {}{}", call.user(), self.0))
    }
}

#[tokio::test]
async fn writable_methods_run_on_the_current_single_threaded_runtime() {
    let builder = Server::builder().protocol(GreeterServer::new(Punctuation('!')));
    let server = builder.start("127.0.0.1:0").unwrap();
    let client = Client::builder().user("bob").connect(server.local_addr()).unwrap();
    let proxy = GreeterProxy::new(&client);
    assert_eq!(proxy.greet("hello".into()).await.unwrap(), "hello, bob!");
    assert_eq!(proxy.add(2, 3).await.unwrap(), 5);
}
