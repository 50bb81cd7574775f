//! A client and a server in one process, without a socket.

use std::sync::{Barrier, mpsc};
use std::{fs, thread};

use ringcall::protobuf::BytesValue;
use ringcall::{
    Call, Client, Engine, Error, ErrorKind, Interceptor, Lookup, Method, Protocol, RemoteException,
    Reply, Server, ServerBuilder,
};
use ringcall_test_support::{TEST_TIMEOUT, io_backend, raw, wait_until};

use crate::footprint::{count_entries, run_isolated};
use crate::{FAIL, SHORT_TIMEOUT, builder, call, echo};

fn create_server(method: Method) -> ServerBuilder {
    let protocol = Protocol::new(Engine::Protobuf, raw::BENCH, 1).method(method);
    Server::builder().io_mode(io_backend().parse().unwrap()).protocol(protocol)
}

fn connect(method: Method) -> Client {
    create_server(method).connect_in_process(builder()).unwrap()
}

/// Looks up the caller's tenant, and rejects the user `mallory`.
struct TenantLookup;

impl Interceptor for TenantLookup {
    type State = ();

    fn before(&self, call: &mut Call) -> Result<(), RemoteException> {
        if call.user() == "mallory" { Err(RemoteException::access_control("")) } else { Ok(()) }
    }

    fn start_lookup(&self, call: &Call, (): &mut ()) -> Option<Lookup> {
        let tenant = format!("tenant of {}", call.user());
        Some(Lookup::new(async {
            tokio::task::yield_now().await;
            Ok(tenant)
        }))
    }
}

fn get_tenant(call: &Call, _: BytesValue) -> Result<BytesValue, RemoteException> {
    Ok(BytesValue { value: call.extension::<String>().unwrap().clone().into() })
}

#[tokio::test]
async fn every_execution_mode_runs_behind_the_interceptors() {
    for method in [
        Method::queued("echo", get_tenant),
        Method::inline("echo", get_tenant),
        Method::urgent("echo", get_tenant),
        Method::deferred("echo", |request, reply: Reply<BytesValue>| {
            let result = get_tenant(reply.call(), request);
            thread::spawn(|| reply.send(result));
        }),
        Method::asynchronous("echo", async |call: &Call, request| {
            tokio::task::yield_now().await;
            get_tenant(call, request)
        }),
        Method::spawned("echo", |call: Call, request| async move {
            tokio::task::yield_now().await;
            get_tenant(&call, request)
        }),
    ] {
        let server = create_server(method).intercept(TenantLookup);
        let client = server.connect_in_process(builder()).unwrap();
        assert_eq!(echo(&client, "").await.unwrap().value, "tenant of alice");
        let error = echo(&client.as_user("mallory"), "").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert_eq!(call(&client, FAIL, "").await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn calls_run_concurrently_and_may_outnumber_the_call_queue() {
    let barrier = Barrier::new(2);
    let method = Method::queued("echo", move |_: &Call, request: BytesValue| {
        barrier.wait();
        Ok(request)
    });
    let client = create_server(method).handlers(2).connect_in_process(builder()).unwrap();
    let responses: Vec<_> = (0..2000).map(|index| echo(&client, index.to_string())).collect();
    for (index, response) in responses.into_iter().enumerate() {
        assert_eq!(response.wait().unwrap().value, index.to_string());
    }
}

#[test]
fn call_times_out_and_its_method_sees_a_cancellation() {
    let (sender, replies) = mpsc::channel();
    let client =
        connect(Method::deferred("echo", move |_: BytesValue, reply: Reply<BytesValue>| {
            sender.send(reply).unwrap();
        }));
    let response = echo(&client, "");
    let reply = replies.recv_timeout(TEST_TIMEOUT).unwrap();
    assert!(!reply.call().is_disconnected());
    drop(response);
    wait_until("the cancellation", || reply.call().is_disconnected());
    let error = echo(&client.with_timeout(SHORT_TIMEOUT), "").wait().unwrap_err();
    assert!(matches!(error, Error::Timeout { timeout: SHORT_TIMEOUT, .. }), "{error}");
}

#[test]
fn no_socket_is_opened_and_the_threads_end_with_the_client() {
    run_isolated(|| {
        let count_sockets = || {
            let targets =
                fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| it?.path().read_link());
            targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
        };
        let socket_count = count_sockets();
        let thread_count = count_entries("task");
        let client = connect(Method::queued("echo", |_: &Call, request: BytesValue| Ok(request)));
        assert_eq!(echo(&client, "hi").wait().unwrap().value, "hi");
        assert_eq!(count_sockets(), socket_count);
        drop(client);
        wait_until("the threads to end", || count_entries("task") == thread_count);
    });
}
