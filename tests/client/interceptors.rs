//! Interceptors on both ends of a call.

use std::sync::{Arc, Mutex};

use ringcall::client::Failover;
use ringcall::protobuf::BytesValue;
use ringcall::{
    Call, CallerContext, Client, Engine, Error, Interceptor, Method, Protocol, RemoteException,
    Server, class,
};
use ringcall_test_support::{io_backend, raw};

use crate::mock_server::{ERROR, MockServer};
use crate::{FAIL, builder, call, echo};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn take(&self) -> String {
        self.0.lock().unwrap().split_off(0).join(", ")
    }
}

/// Logs what it sees, adds its name to the caller context, and rejects the user of its own name.
struct RecordingInterceptor(&'static str, Log);

impl Interceptor for RecordingInterceptor {
    type State = i32;

    fn before(&self, call: &mut Call) -> Result<i32, RemoteException> {
        let Self(name, log) = self;
        log.push(format!("{name} {}", call.method()));
        let earlier = call.caller_context().map_or("", |it| &it.context);
        let context = format!("{earlier}/{name}");
        call.set_caller_context(CallerContext { context, signature: None });
        call.set_authorization_header(*name);
        if call.user() == *name {
            return Err(RemoteException::new(class::ACCESS_CONTROL, "rejected"));
        }
        Ok(call.id())
    }

    fn after(&self, call: &Call, id: i32, outcome: Result<(), &Error>) {
        let outcome = match outcome {
            Ok(()) => "ok".into(),
            Err(Error::Remote(exception)) => exception.message().into(),
            Err(other) => other.to_string(),
        };
        let suffix = if id == call.id() { "" } else { " with another call's state" };
        self.1.push(format!("{} {outcome}{suffix}", self.0));
    }
}

fn start_with_recording() -> (Server, Client, Log) {
    let log = Log::default();
    let create_interceptor = |name| RecordingInterceptor(name, log.clone());
    let bench = Protocol::new(Engine::Protobuf, raw::BENCH, 1)
        .method(Method::queued("echo", |call: &Call, _: BytesValue| {
            Ok(BytesValue { value: call.caller_context().unwrap().context.clone().into() })
        }))
        .method(Method::queued("fail", |_: &Call, _: BytesValue| {
            Err::<BytesValue, _>(RemoteException::io("failed"))
        }));
    let server = Server::builder().io_mode(io_backend().parse().unwrap()).protocol(bench);
    let server = server
        .intercept(create_interceptor("s1"))
        .intercept(create_interceptor("s2"))
        .start("127.0.0.1:0")
        .unwrap();
    let client = builder().intercept(create_interceptor("c1")).intercept(create_interceptor("c2"));
    let client = client.connect(server.local_addr()).unwrap();
    (server, client, log)
}

#[test]
fn interceptors_nest_around_the_method_and_see_its_outcome() {
    let (_server, client, log) = start_with_recording();
    assert_eq!(echo(&client, "").wait().unwrap().value, "/c1/c2/s1/s2");
    assert_eq!(log.take(), "c1 echo, c2 echo, s1 echo, s2 echo, s2 ok, s1 ok, c2 ok, c1 ok");
    call(&client, FAIL, "").wait().unwrap_err();
    assert_eq!(
        log.take(),
        "c1 fail, c2 fail, s1 fail, s2 fail, s2 failed, s1 failed, c2 failed, c1 failed"
    );
}

#[test]
fn rejection_skips_later_interceptors_and_the_method() {
    let (_server, client, log) = start_with_recording();
    for (user, expected) in [
        ("c1", "c1 echo"),
        ("c2", "c1 echo, c2 echo, c1 rejected"),
        ("s2", "c1 echo, c2 echo, s1 echo, s2 echo, s1 rejected, c2 rejected, c1 rejected"),
    ] {
        let error = echo(&client.as_user(user), "").wait().unwrap_err();
        assert_eq!(error.remote().unwrap().class_name(), class::ACCESS_CONTROL);
        assert_eq!(error.may_have_run(), user == "s2");
        assert_eq!(log.take(), expected);
    }
}

#[test]
fn resent_and_cancelled_call_is_intercepted_once() {
    let server = MockServer::new();
    let log = Log::default();
    let client =
        builder().failover(Failover::default()).intercept(RecordingInterceptor("c", log.clone()));
    let response = echo(&client.connect(server.address()).unwrap(), "");
    let mut peer = server.accept();
    let first = peer.request();
    peer.raise(first.id(), ERROR, class::RETRIABLE);
    assert_eq!(peer.request().header.bytes(7).unwrap(), first.header.bytes(7).unwrap());
    assert_eq!(first.header.text(10), Some("c"));
    drop(response);
    assert_eq!(log.take(), "c echo, c the call was cancelled");
}
