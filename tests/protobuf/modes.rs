//! A generated server with a method in each execution mode, and its generated proxy.

use std::thread;

use ringcall::Client;
use ringcall::protobuf::{Empty, StringValue};
use ringcall::{Call, Error, ErrorCode, RemoteException, Reply, Server, class};
use ringcall_test_support::io_backend;
use ringcall_test_support::raw::{self, RawClient, Status};

use crate::packages::google::protobuf::Timestamp;
use crate::{BOTH, LEFT, Lists, Modes, ModesProxy, ModesServer, Painted, Pair, Tree, nested};

pub const PROTOCOL: &str = "org.example.Modes";

struct Service;

/// Returns the user, the method, a request field and the current thread's ID.
fn describe_call(call: &Call, tree: &Tree) -> Result<StringValue, RemoteException> {
    let left = tree.pair.unwrap_or_default().left;
    let thread = thread::current().id();
    Ok(StringValue { value: format!("{} {} {left} on {thread:?}", call.user(), call.method()) })
}

impl Modes for Service {
    fn queued(&self, call: &Call, tree: Tree) -> Result<StringValue, RemoteException> {
        describe_call(call, &tree)
    }

    fn inline(&self, call: &Call, tree: Tree) -> Result<StringValue, RemoteException> {
        describe_call(call, &tree)
    }

    async fn r#async(&self, call: &Call, tree: Tree) -> Result<StringValue, RemoteException> {
        tokio::task::yield_now().await;
        tokio::runtime::Handle::try_current().expect("an async method runs on tokio");
        describe_call(call, &tree)
    }

    fn deferred(&self, tree: Tree, reply: Reply<StringValue>) {
        thread::spawn(move || {
            let result = describe_call(reply.call(), &tree);
            reply.send(result);
        });
    }

    fn mirror(&self, _: &Call, tree: Tree) -> Result<Tree, RemoteException> {
        Ok(tree)
    }

    fn new_(&self, _: &Call, painted: Painted) -> Result<Painted, RemoteException> {
        Ok(painted)
    }

    fn self_(&self, _: &Call, _: Lists) -> Result<Empty, RemoteException> {
        Ok(Empty {})
    }

    fn clone(&self, _: &Call, _: Empty) -> Result<Timestamp, RemoteException> {
        Ok(Timestamp { seconds: 86_400, nanos: 0 })
    }
}

pub fn start_server() -> Server {
    let builder = Server::builder().io_mode(io_backend().parse().unwrap());
    builder.protocol(ModesServer::new(Service)).start("127.0.0.1:0").unwrap()
}

fn connect_proxy(server: &Server) -> ModesProxy {
    ModesProxy::new(&Client::builder().user("alice").connect(server.local_addr()).unwrap())
}

fn send_request(client: &mut RawClient, method: &str, request: &[u8]) -> raw::Reply {
    client.exchange(&raw::frame(&raw::header(1), &raw::call_body(PROTOCOL, 7, method, request)))
}

#[test]
fn each_execution_mode_runs_on_a_different_thread() {
    let server = start_server();
    let proxy = connect_proxy(&server);
    let tree = Tree { pair: Some(Pair { left: 5, right: 6 }), ..Tree::default() };
    let calls = [
        ("queued", proxy.queued(&tree)),
        ("inline", proxy.inline(&tree)),
        ("async", proxy.r#async(&tree)),
        ("deferred", proxy.deferred(tree)),
    ];
    let mut threads = std::collections::HashSet::new();
    for (method, response) in calls {
        let text = response.wait().unwrap().value;
        let (description, thread) = text.split_once(" on ").unwrap();
        assert_eq!(description, format!("alice {method} 5"));
        assert!(threads.insert(thread.to_owned()), "{method} shares {thread}");
    }
}

#[test]
fn methods_may_be_named_like_keywords() {
    let server = start_server();
    let proxy = connect_proxy(&server);
    let painted = Painted { r#type: Some("wall".into()), ..Painted::default() };
    assert_eq!(proxy.new_(&painted).wait().unwrap(), painted);
    assert_eq!(proxy.self_(Lists::default()).wait().unwrap(), Empty {});
    assert_eq!(proxy.clone(Empty {}).wait().unwrap().seconds, 86_400);
}

#[test]
fn unimplemented_method_fails_with_no_such_method() {
    let server = start_server();
    let proxy = connect_proxy(&server);
    let pair = Pair::default();
    for response in [proxy.async_unimplemented(pair), proxy.deferred_unimplemented(pair)] {
        let Err(Error::Remote(exception)) = response.wait() else { panic!("no exception") };
        assert_eq!(exception.class_name(), class::NO_SUCH_METHOD);
        assert_eq!(exception.code(), ErrorCode::NoSuchMethod);
    }
}

#[test]
fn missing_required_field_fails_only_its_call() {
    let server = start_server();
    let mut client = RawClient::open(server.local_addr(), "alice", PROTOCOL);
    for method in ["queued", "inline", "async", "deferred"] {
        let response = send_request(&mut client, method, &nested(7, &nested(1, LEFT)));
        assert_eq!(response.status(), Status::Error);
        assert_eq!(response.exception_class(), class::INVALID_PROTOBUF);
        assert!(response.error_text().contains("child.pair.right"), "{}", response.error_text());
        assert_eq!(send_request(&mut client, method, &nested(1, BOTH)).status(), Status::Success);
    }
}

#[test]
fn request_over_the_decoded_size_limit_is_rejected() {
    let server = start_server();
    let mut client = RawClient::open(server.local_addr(), "alice", PROTOCOL);
    let response = send_request(&mut client, "self", &nested(1, &[]).repeat(500_000));
    assert_eq!(response.status(), Status::Error);
    assert!(response.error_text().contains("would decode to"), "{}", response.error_text());
    assert_eq!(send_request(&mut client, "self", &nested(1, &[])).status(), Status::Success);
}
