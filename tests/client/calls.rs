//! The same calls against ringcall's server and Hadoop's.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::protobuf::{BytesValue, UInt32Value};
use ringcall::writable::{Argument, Value};
use ringcall::{Client, Engine, ErrorCode, Raw, class};
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, hadoop_server, raw, ringcall_serve};

use crate::{BENCH, FAIL, PLAIN, SHORT_TIMEOUT, builder, call, echo};

#[test]
fn calls_to_ringcall_succeed() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let client = builder().ping_interval(SHORT_TIMEOUT).connect(server.address()).unwrap();
    check_all_call_styles(&client);
    check_unauthorized_proxy_user(&client);
}

/// The connection moves between the callers and the I/O thread, at times that the threads' pauses vary.
#[test]
fn blocking_callers_get_their_own_responses() {
    let server = ServerProcess::start(&mut ringcall_serve());
    let client = builder().connect(server.address()).unwrap();
    thread::scope(|scope| {
        for thread_index in 0..3 {
            let client = &client;
            scope.spawn(move || {
                for call_index in 0..1000 {
                    let value = format!("{thread_index} {call_index}");
                    assert_eq!(echo(client, value.clone()).wait().unwrap().value, value);
                    if call_index % 20 == 0 {
                        thread::sleep(Duration::from_millis(4 * thread_index));
                    }
                }
            });
        }
    });
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn calls_to_hadoop_succeed() {
    let server = ServerProcess::start(&mut hadoop_server());
    let client = builder().ping_interval(SHORT_TIMEOUT).connect(server.address()).unwrap();
    check_all_call_styles(&client);
    check_unauthorized_proxy_user(&client);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn hadoop_accepts_a_proxy_user_that_its_rules_allow() {
    let rules = ["-Dhadoop.proxyuser.alice.hosts=*", "-Dhadoop.proxyuser.alice.users=bob"];
    let server = ServerProcess::start(hadoop_server().args(rules));
    let client = builder().user("bob").real_user("alice").connect(server.address()).unwrap();
    assert_eq!(echo(&client, "hi").wait().unwrap().value, "hi");
    check_unauthorized_proxy_user(&client);
}

/// Uses all that `ringcall serve` offers, in each of the client's ways.
pub fn check_all_call_styles(client: &Client) {
    check_payload_sizes(client);
    check_concurrent_threads(client);
    check_async_executor(client);
    check_callback(client);
    check_slow_call(client);
    check_exceptions(client);
    check_writable_engine(client);
}

fn check_payload_sizes(client: &Client) {
    let sizes = [0, 1, 125, 126, 8187, 8188, 8192, 16_384, 100_000, 5 << 20];
    let payloads = sizes.map(|len| (0..len).map(|i| (i % 251) as u8).collect::<Vec<_>>());
    let responses = payloads.clone().map(|payload| echo(client, payload));
    for (response, payload) in responses.into_iter().zip(payloads) {
        assert!(response.wait().unwrap().value == payload, "{} bytes differ", payload.len());
    }
}

fn check_concurrent_threads(client: &Client) {
    let stub = &Stub::new(client, &BENCH);
    thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                for n in 0..100 {
                    let request = BytesValue { value: format!("{thread}/{n}").into() };
                    assert_eq!(
                        stub.call::<_, BytesValue>(PLAIN, &request).wait().unwrap(),
                        request
                    );
                }
            });
        }
    });
}

fn check_async_executor(client: &Client) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let tasks: Vec<_> = (0..2000).map(|n| runtime.spawn(echo(client, n.to_string()))).collect();
    for (n, task) in tasks.into_iter().enumerate() {
        assert_eq!(runtime.block_on(task).unwrap().unwrap().value, n.to_string());
    }
}

fn check_callback(client: &Client) {
    let (sender, receiver) = mpsc::channel();
    echo(client, "hi").on_completion(move |result| sender.send(result).unwrap());
    assert_eq!(receiver.recv_timeout(TEST_TIMEOUT).unwrap().unwrap().value, "hi");
}

/// It outlasts several pings.
fn check_slow_call(client: &Client) {
    static SLEEPER: RemoteProtocol =
        RemoteProtocol::new(Engine::Protobuf, raw::BENCH, 1, &[RemoteMethod::new("sleep")]);
    let micros = UInt32Value { value: 4 * SHORT_TIMEOUT.as_micros() as u32 };
    let response = Stub::new(client, &SLEEPER).call::<_, UInt32Value>(0, &micros);
    assert_eq!(response.wait().unwrap(), micros);
}

fn check_exceptions(client: &Client) {
    let error = call(client, FAIL, "on purpose").wait().unwrap_err();
    assert_eq!(error.remote().unwrap().class_name(), class::IO);
    assert!(error.remote().unwrap().message().starts_with("on purpose") && error.may_have_run());

    for (protocol, version, method, code, class) in [
        (raw::BENCH, 1, "nope", ErrorCode::NoSuchMethod, class::NO_SUCH_METHOD),
        (raw::BENCH, 2, "echo", ErrorCode::RpcVersionMismatch, class::VERSION_MISMATCH),
        ("Nope", 1, "echo", ErrorCode::NoSuchProtocol, class::NO_SUCH_PROTOCOL),
    ] {
        let empty = Raw(vec![0].into());
        let error = client.call_raw(Engine::Protobuf, protocol, version, method, empty).wait();
        let error = error.unwrap_err();
        assert_eq!(error.remote().map(|it| (it.code(), it.class_name())), Some((code, class)));
        assert!(!error.may_have_run());
    }
}

fn check_writable_engine(client: &Client) {
    const VERSION: RemoteMethod = RemoteMethod::new("getProtocolVersion")
        .declared_in("org.apache.hadoop.ipc.VersionedProtocol", 0);
    const METHODS: &[RemoteMethod] = &[RemoteMethod::new("add"), VERSION];
    static CALCULATOR: RemoteProtocol =
        RemoteProtocol::new(Engine::Writable, "ringcall.Calculator", 1, METHODS);
    let call = |method, arguments: [&str; 2]| {
        let arguments = arguments.map(|text| text.parse::<Argument>().unwrap()).to_vec();
        let response = Stub::new(client, &CALCULATOR).call::<_, Value>(method, &arguments);
        response.wait().unwrap().to_string()
    };
    assert_eq!(call(0, ["40", "2"]), "42");
    assert_eq!(call(1, ["ringcall.Calculator", "long:1"]), "1");
}

fn check_unauthorized_proxy_user(client: &Client) {
    let error = echo(&client.on_behalf_of("mallory"), "").wait().unwrap_err();
    assert_eq!(error.remote().map(|it| it.class_name()), Some(class::AUTHORIZATION), "{error}");
    assert!(!error.may_have_run());
}
