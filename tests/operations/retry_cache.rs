//! At-most-once methods. `tests/client` tests them with proxies whose connections are reset.

use std::time::Duration;

use ringcall::protobuf::{BytesValue, Empty, UInt32Value};
use ringcall::{Call, Method, RemoteException, RetryCache, Server, class};
use ringcall_test_support::raw::{self, Reply, Status, uint32_value};
use ringcall_test_support::wait_until;

use crate::{
    Latch, PROTOCOL, connect, create_builder, encode_call, get_metrics, start_with_one_handler,
    wait_for_metric,
};

/// Returns a method body that responds with its execution count, starting at 1.
fn create_counter(
    latch: &Latch,
) -> impl Fn(&Call, Empty) -> Result<UInt32Value, RemoteException> + use<> {
    let latch = latch.clone();
    move |call, _| Ok(UInt32Value { value: latch.arrive_and_wait(call.user()) as u32 + 1 })
}

fn create_open_latch() -> Latch {
    let latch = Latch::default();
    latch.open();
    latch
}

fn start_counting_server(keys: &[(&str, &str)]) -> Server {
    start_with_one_handler(create_builder(
        [Method::queued("add", create_counter(&create_open_latch())).at_most_once()],
        keys,
    ))
}

fn encode_resend(id: i32, method: &str) -> Vec<u8> {
    raw::frame(&raw::header(id).with_sint32(5, 1), &raw::call_body(PROTOCOL, 1, method, &[]))
}

#[track_caller]
fn assert_count(reply: &Reply, count: u32) {
    assert_eq!(reply.message(), uint32_value(count));
}

#[test]
fn resends_wait_for_running_call_without_occupying_handlers() {
    let latch = Latch::default();
    let add = Method::queued("add", create_counter(&latch)).at_most_once();
    let noop = Method::queued("noop", |_, _: Empty| Ok(Empty {}));
    let server = create_builder([add, noop], &[]).handlers(2).start("127.0.0.1:0").unwrap();
    let mut disconnected = connect(&server, "alice");
    disconnected.send(&encode_call(7, "add"));
    latch.wait_for_arrivals(1);
    drop(disconnected);

    let mut clients: Vec<_> = (0..20).map(|_| connect(&server, "alice")).collect();
    for client in &mut clients {
        client.send(&encode_resend(7, "add"));
        assert_eq!(client.exchange(&encode_call(8, "noop")).call_id(), 8);
    }
    wait_for_metric(&server, "retry_cache_hits_total", 20);
    latch.open();
    for client in &mut clients {
        assert_count(&client.reply(), 1);
    }
    assert_count(&connect(&server, "alice").exchange(&encode_resend(7, "add")), 1);
    assert_eq!(latch.users().len(), 1);
}

#[test]
fn cache_applies_to_marked_methods_in_every_execution_mode() {
    let count = || create_counter(&create_open_latch());
    let deferred = count();
    let asynchronous = count();
    let methods = [
        Method::inline("inline", count()),
        Method::urgent("urgent", count()),
        Method::deferred("deferred", move |request, reply| {
            let result = deferred(reply.call(), request);
            reply.send(result);
        }),
        Method::asynchronous("async", async move |call, request| asynchronous(call, request)),
    ];
    let methods = methods.map(Method::at_most_once).into_iter();
    let server = start_with_one_handler(create_builder(
        methods.chain([Method::queued("plain", count())]),
        &[],
    ));
    let mut client = connect(&server, "alice");
    for (method, resend_count) in
        [("inline", 1), ("urgent", 1), ("deferred", 1), ("async", 1), ("plain", 2)]
    {
        assert_count(&client.exchange(&encode_call(1, method)), 1);
        assert_count(&client.exchange(&encode_resend(1, method)), resend_count);
        assert_count(&client.exchange(&encode_call(2, method)), resend_count + 1);
    }
}

#[test]
fn entries_are_keyed_by_user_and_client_id() {
    let server = start_counting_server(&[]);
    let encode_call_from = |id: &[u8]| {
        raw::frame(&raw::header(1).with_bytes(4, id), &raw::call_body(PROTOCOL, 1, "add", &[]))
    };
    let mut alice = connect(&server, "alice");
    assert_count(&alice.exchange(&encode_call(1, "add")), 1);
    assert_count(&connect(&server, "bob").exchange(&encode_call(1, "add")), 2);
    assert_count(&alice.exchange(&encode_call_from(&[9; 16])), 3);
    assert_count(&alice.exchange(&encode_call_from(&[])), 4);
    assert_count(&alice.exchange(&encode_call_from(&[])), 5);
    assert_eq!(
        alice.exchange(&encode_call_from(&[9; 5])).exception_class(),
        class::ILLEGAL_ARGUMENT
    );
}

#[test]
fn one_waiting_resend_runs_after_failure() {
    let latch = Latch::default();
    let count = create_counter(&latch);
    let add = Method::queued("add", move |call, request| match count(call, request)? {
        UInt32Value { value: 1 } => Err(RemoteException::io("the first execution fails")),
        later => Ok(later),
    });
    let server = create_builder([add.at_most_once()], &[]).start("127.0.0.1:0").unwrap();
    let mut first = connect(&server, "alice");
    first.send(&encode_call(1, "add"));
    latch.wait_for_arrivals(1);
    let mut resends = [0; 3].map(|_| connect(&server, "alice"));
    for client in &mut resends {
        client.send(&encode_resend(1, "add"));
    }
    wait_for_metric(&server, "retry_cache_hits_total", 3);
    latch.open();
    assert_eq!(first.reply().status(), Status::Error);
    for client in &mut resends {
        assert_count(&client.reply(), 2);
    }
}

#[test]
fn results_expire() {
    let server = start_counting_server(&[("ringcall.server.retry.cache.expiry", "20ms")]);
    let mut client = connect(&server, "alice");
    assert_count(&client.exchange(&encode_call(1, "add")), 1);
    wait_until("the entry to expire", || {
        client.exchange(&encode_resend(1, "add")).message() == uint32_value(2)
    });
}

#[test]
fn full_cache_stays_within_limit_and_rejects_evicted_resends() {
    let server = start_counting_server(&[("ringcall.server.retry.cache.bytes", "32k")]);
    let mut client = connect(&server, "alice");
    for id in 1..=2000 {
        assert_count(&client.exchange(&encode_call(id, "add")), id as u32);
    }
    assert!((16384.0..=32768.0).contains(&get_metrics(&server)["retry_cache_bytes"]));

    assert!(client.exchange(&encode_resend(1, "add")).error_text().contains("may have run"));
    assert_count(&client.exchange(&encode_resend(2000, "add")), 2000);
    assert_count(&client.exchange(&encode_resend(2001, "add")), 2001);
}

#[test]
fn resend_does_not_run_after_eviction_by_many_other_clients() {
    const OTHER_CLIENT_COUNT: u128 = 20_000;
    const PIPELINE_DEPTH: usize = 100;
    let latch = create_open_latch();
    let add = Method::queued("add", create_counter(&latch)).at_most_once();
    let server = start_with_one_handler(create_builder(
        [add],
        &[("ringcall.server.retry.cache.bytes", "32k")],
    ));
    let mut client = connect(&server, "alice");
    assert_count(&client.exchange(&encode_call(1, "add")), 1);

    let client_ids: Vec<_> = (0..OTHER_CLIENT_COUNT).map(u128::to_be_bytes).collect();
    let mut send_from_each_client = |retry_count| {
        let body = raw::call_body(PROTOCOL, 1, "add", &[]);
        let mut replies = Vec::new();
        for batch in client_ids.chunks(PIPELINE_DEPTH) {
            let frames = batch.iter().flat_map(|client_id| {
                let header = raw::header(1).with_bytes(4, client_id).with_sint32(5, retry_count);
                raw::frame(&header, &body)
            });
            client.send(&frames.collect::<Vec<_>>());
            replies.extend(batch.iter().map(|_| client.reply()));
        }
        replies
    };
    assert!(send_from_each_client(0).iter().all(|reply| reply.status() == Status::Success));
    for reply in send_from_each_client(1) {
        let is_replayed = reply.status() == Status::Success;
        assert!(is_replayed || reply.error_text().contains("may have run"), "{reply:?}");
    }
    assert!(client.exchange(&encode_resend(1, "add")).error_text().contains("may have run"));
    assert_eq!(latch.users().len(), 1 + client_ids.len());
}

#[test]
fn call_with_oversized_result_runs_once() {
    for key in ["ringcall.server.retry.cache.bytes", "ipc.maximum.response.length"] {
        let latch = create_open_latch();
        let count = create_counter(&latch);
        let large = Method::queued("large", move |call, request| {
            count(call, request).map(|_| BytesValue { value: vec![0; 100_000].into() })
        });
        let server =
            start_with_one_handler(create_builder([large.at_most_once()], &[(key, "64k")]));
        let mut client = connect(&server, "alice");
        client.exchange(&encode_call(1, "large"));
        assert!(client.exchange(&encode_resend(1, "large")).error_text().contains(key));
        assert_eq!(latch.users().len(), 1);
    }
}

#[test]
fn waiting_resend_receives_result_too_large_to_cache() {
    let latch = Latch::default();
    let count = create_counter(&latch);
    let large = Method::queued("large", move |call, request| {
        count(call, request).map(|_| BytesValue { value: vec![7; 100_000].into() })
    });
    let keys = [("ringcall.server.retry.cache.bytes", "64k")];
    let server = create_builder([large.at_most_once()], &keys).start("127.0.0.1:0").unwrap();
    let mut clients = [0; 2].map(|_| connect(&server, "alice"));
    for client in &mut clients {
        client.send(&encode_resend(1, "large"));
    }
    wait_for_metric(&server, "retry_cache_hits_total", 1);
    latch.open();
    for mut client in clients {
        assert!(client.reply().message() == raw::bytes_value(&[7; 100_000]));
    }
    assert_eq!(latch.users().len(), 1);
}

#[test]
fn inserted_entries_are_replayed() {
    let cache = RetryCache::new(1 << 20, Duration::from_secs(3600));
    let client_id = raw::CLIENT_ID.try_into().unwrap();
    for value in [42, 43] {
        cache.insert(client_id, 7, "alice", "add", &UInt32Value { value }).unwrap();
    }
    let add = Method::queued("add", create_counter(&create_open_latch())).at_most_once();
    let server = start_with_one_handler(create_builder([add], &[]).retry_cache(cache));
    let mut client = connect(&server, "alice");
    assert_count(&client.exchange(&encode_resend(7, "add")), 42);
    assert_count(&client.exchange(&encode_resend(8, "add")), 1);
}
