//! The server's limits, timeouts and drain, before authentication and on wrapped connections.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringcall::security::{TokenVerifier, VerifiedToken};
use ringcall::{Bytes, Client, Engine, Limits, Method, Protocol, Raw, RemoteException, Reply};
use ringcall_test_support::raw::RawClient;
use ringcall_test_support::{LiveObjectCounter, TEST_TIMEOUT, select_cores};

use crate::intercepting_proxy::InterceptingProxy;
use crate::realm::run_in_realm;
use crate::rejections::SASL_PREAMBLE;
use crate::service::{Service, call_echo, configure_client, connect_proxy, create_message};
use crate::{BenchProxy, LEVELS, PROTECTION, Settings};

fn start_with_limits(settings: &Settings, configure: impl FnOnce(&mut Limits)) -> Service {
    let mut limits = Limits::default();
    configure(&mut limits);
    Service::start_with(settings, |builder| builder.limits(limits))
}

#[test]
fn unauthenticated_frame_size_is_limited() {
    let service = Service::start(&Settings::tokens_only("privacy"));
    let mut client = RawClient::connect(service.address());
    let reply = client.exchange(&[SASL_PREAMBLE, &(200_u32 << 10).to_be_bytes()].concat());
    assert!(reply.error_text().contains("the handshake's limit"), "{reply:?}");
    client.expect_closed();
}

/// Blocks until the test ends.
struct BlockingVerifier(Mutex<Receiver<()>>);

impl TokenVerifier for BlockingVerifier {
    fn verify(&self, _: &[u8]) -> Result<VerifiedToken, RemoteException> {
        _ = self.0.lock().unwrap().recv();
        Err(RemoteException::io("too late"))
    }
}

#[test]
fn handshake_times_out_on_a_silent_client_and_on_a_blocked_verifier() {
    let settings = Settings::tokens_only("privacy");
    let (_release_on_drop, release_receiver) = mpsc::channel();
    let mut limits = Limits::default();
    limits.handshake_timeout = Duration::from_millis(300);
    let verifier = Arc::new(BlockingVerifier(release_receiver.into()));
    let service =
        Service::start_with(&settings, |builder| builder.limits(limits).token_verifier(verifier));

    let mut silent = RawClient::connect(service.address());
    silent.send(SASL_PREAMBLE);
    silent.expect_closed();
    let error = call_echo(
        &connect_proxy(
            configure_client(&settings).token(service.issue_token("bob")),
            service.address(),
        ),
        20,
    )
    .unwrap_err();
    assert!(matches!(error, ringcall::Error::Connect { .. }), "{error}");
}

#[test]
fn the_size_limit_applies_inside_and_outside_a_wrapped_frame() {
    let settings = Settings::tokens_only("integrity");
    let service = start_with_limits(&settings, |limits| limits.request_bytes = 10_000);
    let call_with_size = |len| {
        call_echo(
            &connect_proxy(
                configure_client(&settings).token(service.issue_token("bob")),
                service.address(),
            ),
            len,
        )
    };
    call_with_size(9_900).unwrap();
    assert!(call_with_size(10_000).unwrap_err().to_string().contains("ipc.maximum.data.length"));
    assert!(call_with_size(100_000).unwrap_err().to_string().contains("a wrapped frame of 100"));
    assert_eq!(service.take_callers().len(), 1);
}

/// Sends concurrent calls, so that both directions alternate between the loop and the blocking pool.
fn call_with_mixed_sizes(proxies: &[BenchProxy]) {
    let sizes = [10, 300_000, 0, 5_000, 70_000, 20, 20, 17_000].repeat(4);
    let messages: Vec<_> = sizes.into_iter().map(create_message).collect();
    let calls =
        proxies.iter().flat_map(|proxy| messages.iter().map(|sent| (sent, proxy.echo(sent))));
    for (sent, reply) in calls.collect::<Vec<_>>() {
        assert!(reply.wait().unwrap() == *sent);
    }
}

/// Sets limits so low that connections are constantly paused and backpressured.
fn tighten_limits(limits: &mut Limits) {
    limits.memory_bytes = 200_000;
    limits.connection_calls = 2;
    limits.connection_unsent_bytes = 50_000;
}

#[test]
fn large_and_small_calls_keep_their_order_under_a_token() {
    for level in &LEVELS[1..] {
        let settings = Settings::tokens_only(level);
        for service in [Service::start(&settings), start_with_limits(&settings, tighten_limits)] {
            call_with_mixed_sizes(&[(); 3].map(|()| {
                connect_proxy(
                    configure_client(&settings).token(service.issue_token("bob")),
                    service.address(),
                )
            }));
        }
    }
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn large_and_small_calls_keep_their_order_under_kerberos() {
    run_in_realm(|realm| {
        let settings = realm.get_login_settings("alice").with(PROTECTION, "privacy");
        for service in [Service::start(&settings), start_with_limits(&settings, tighten_limits)] {
            call_with_mixed_sizes(
                &[(); 3].map(|()| connect_proxy(configure_client(&settings), service.address())),
            );
        }
    });
}

#[test]
fn request_awaiting_unwrap_is_served_after_end_of_stream() {
    let settings = Settings::tokens_only("privacy");
    let service = Service::start(&settings);
    let relay = InterceptingProxy::start(service.address());
    let proxy =
        connect_proxy(configure_client(&settings).token(service.issue_token("bob")), relay.address);
    call_echo(&proxy, 20).unwrap();
    relay.end_after_next_request();
    call_echo(&proxy, 200_000).unwrap();
}

#[test]
fn a_client_that_stalls_in_a_wrapped_frame_is_closed() {
    let settings = Settings::tokens_only("integrity");
    let service =
        start_with_limits(&settings, |limits| limits.read_timeout = Duration::from_millis(300));
    let relay = InterceptingProxy::start(service.address());
    let proxy =
        connect_proxy(configure_client(&settings).token(service.issue_token("bob")), relay.address);
    call_echo(&proxy, 20).unwrap();
    relay.edit_next_request(|frame| frame[..50].to_vec());
    assert!(matches!(call_echo(&proxy, 100), Err(ringcall::Error::ConnectionLost { .. })));
}

#[test]
fn a_client_that_leaves_wrapped_replies_unread_is_closed() {
    let settings = Settings::tokens_only("integrity");
    let (started_sender, started_receiver) = mpsc::channel();
    let flood = Method::queued("flood", move |_, _: Raw| {
        started_sender.send(()).unwrap();
        Ok(Raw(vec![0; 32 << 20].into()))
    });
    let mut limits = Limits::default();
    limits.write_timeout = Duration::from_millis(300);
    let protocol = Protocol::new(Engine::Protobuf, "Flood", 1).method(flood);
    let service =
        Service::start_with(&settings, |builder| builder.limits(limits).protocol(protocol));

    let relay = InterceptingProxy::start(service.address());
    let client = configure_client(&settings)
        .token(service.issue_token("bob"))
        .connect(relay.address)
        .unwrap();
    let call = |method| client.call_raw(Engine::Protobuf, "Flood", 1, method, Raw(vec![0].into()));
    call("open").wait().unwrap_err();
    let (_release_on_drop, release_receiver) = mpsc::channel::<()>();
    relay.edit_next_response(move |frame| release_receiver.recv().map_or(frame, |()| Vec::new()));
    let _calls = [call("stall"), call("flood")];
    started_receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    // The shutdown succeeds only after the connection has been closed.
    service.server.shutdown(TEST_TIMEOUT).unwrap();
}

#[test]
fn drain_delivers_a_response_that_awaits_wrapping() {
    let settings = Settings::tokens_only("privacy");
    let (reply_sender, reply_receiver) = mpsc::channel();
    let later = Method::deferred("later", move |_: Raw, reply: Reply<Raw>| {
        reply_sender.send(reply).unwrap()
    });
    let protocol = Protocol::new(Engine::Protobuf, "Later", 1).method(later);
    let service = Service::start_with(&settings, |builder| builder.protocol(protocol));
    let client = configure_client(&settings)
        .token(service.issue_token("bob"))
        .connect(service.address())
        .unwrap();
    let call = |method| client.call_raw(Engine::Protobuf, "Later", 1, method, Raw(vec![0].into()));

    let pending = call("later");
    let reply = reply_receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    service.server.stopper().drain(TEST_TIMEOUT);
    let body = Raw(create_message(1 << 20).value);
    reply.send(Ok(body.clone()));
    assert!(pending.wait().unwrap() == body);
    service.server.wait().unwrap();
}

#[test]
fn memory_budget_bounds_responses_that_await_wrapping() {
    let results = LiveObjectCounter::default();
    let (count_sender, count_receiver) = mpsc::channel();
    let flood = Method::queued("flood", move |_, _: Raw| {
        let result = results.allocate(1 << 20);
        _ = count_sender.send(results.peak_count());
        Ok(Raw(Bytes::from_owner(result)))
    });
    let mut limits = Limits::default();
    limits.memory_bytes = 2 << 20;
    limits.request_bytes = 128 << 10;
    let settings = Settings::tokens_only("privacy");
    let protocol = Protocol::new(Engine::Protobuf, "Flood", 1);
    let service = Service::start_with(&settings, |builder| {
        let builder = builder.cores(select_cores(1).parse().unwrap()).handlers(1);
        builder.limits(limits).protocol(protocol.method(flood))
    });

    // Four results fill twice the budget, two are in flight, and each task of the blocking pool may
    // outlive its connection.
    let bound = 6 + 2 * thread::available_parallelism().unwrap().get();
    let connect = |_| {
        configure_client(&settings).token(service.issue_token("bob")).connect(service.address())
    };
    let clients: Vec<_> = (0..3 * bound).map(|index| connect(index).unwrap()).collect();
    let call = |client: &Client, method| {
        client.call_raw(Engine::Protobuf, "Flood", 1, method, Raw(vec![0].into()))
    };
    for client in &clients {
        call(client, "open").wait().unwrap_err();
    }
    // Each second call waits for the first one's response to be sent.
    let _pending: Vec<_> =
        clients.iter().map(|client| [call(client, "flood"), call(client, "flood")]).collect();
    let peak_count =
        clients.iter().map(|_| count_receiver.recv_timeout(TEST_TIMEOUT).unwrap()).max().unwrap();
    assert!(peak_count <= bound, "{peak_count} results were held at once");
}
