//! The fair queue and back-off. The only Handler is blocked while the queue fills, so the order of
//! execution is deterministic.

use std::ops::Range;
use std::sync::mpsc;

use ringcall::protobuf::Empty;
use ringcall::{Method, Reply, Server, class};
use ringcall_test_support::raw::{RawClient, Status};
use ringcall_test_support::{TEST_TIMEOUT, wait_until};

use crate::{
    Latch, connect, create_builder, create_configuration, encode_call, get_metrics, get_page,
    start_with_one_handler, wait_for_metric,
};

const FAIR: (&str, &str) = ("ipc.0.callqueue.impl", "org.apache.hadoop.ipc.FairCallQueue");
const BACK_OFF: (&str, &str) = ("ipc.backoff.enable", "true");
const NO_DECAY: (&str, &str) = ("ipc.0.decay-scheduler.period-ms", "1d");
const NO_RESERVE: (&str, &str) = ("ringcall.server.fair.reserve", "false");
const QUEUE_SIZE: &str = "ipc.server.handler.queue.size";

struct BlockedServer {
    server: Server,
    latch: Latch,
    /// Its call 0 occupies the Handler.
    first: RawClient,
}

impl BlockedServer {
    fn start(keys: &[(&str, &str)]) -> Self {
        let latch = Latch::default();
        let server = start_with_one_handler(create_builder(
            [latch.create_method()],
            &[keys, &[NO_RESERVE]].concat(),
        ));
        let mut first = connect(&server, "flooder");
        first.send(&encode_call(0, "wait"));
        latch.wait_for_arrivals(1);
        Self { server, latch, first }
    }

    fn send(&self, user: &str, ids: Range<i32>) -> RawClient {
        let mut client = connect(&self.server, user);
        client.send(&ids.flat_map(|id| encode_call(id, "wait")).collect::<Vec<_>>());
        client
    }

    fn wait_for_queue(&self, calls: u32) {
        wait_for_metric(&self.server, "call_queue_length", calls);
    }

    /// Opens the latch, and returns the indices of `user`'s calls among the first `calls` to run.
    fn release_and_find_indices(&self, user: &str, calls: usize) -> Vec<usize> {
        self.latch.open();
        self.latch.wait_for_arrivals(calls);
        let users = self.latch.users();
        (0..calls).filter(|&index| users[index] == user).collect()
    }
}

#[test]
fn fair_queue_runs_light_user_before_queued_flood() {
    let for_all_ports = ("ipc.scheduler.impl", "org.apache.hadoop.ipc.DefaultRpcScheduler");
    for (keys, index) in [(&[][..], 101), (&[FAIR], 1), (&[FAIR, for_all_ports], 1)] {
        let blocked = BlockedServer::start(keys);
        let _flood = blocked.send("flooder", 0..100);
        blocked.wait_for_queue(100);
        let _light = blocked.send("light", 0..1);
        blocked.wait_for_queue(101);
        assert_eq!(blocked.release_and_find_indices("light", 102), [index]);
    }
}

#[test]
fn light_user_is_served_while_flood_blocks_every_handler() {
    let latch = Latch::default();
    let quick = Method::queued("quick", |_, request: Empty| Ok(request));
    let server = start_with_one_handler(create_builder([latch.create_method(), quick], &[FAIR]));
    let mut flood = connect(&server, "flooder");
    // Only the first calls of a new user have the highest priority, and the Handler takes them.
    for id in 0..20 {
        assert_eq!(flood.exchange(&encode_call(id, "quick")).status(), Status::Success);
    }
    flood.send(&(0..100).flat_map(|id| encode_call(id, "wait")).collect::<Vec<_>>());
    wait_for_metric(&server, "call_queue_length", 99);
    assert_eq!(
        connect(&server, "light").exchange(&encode_call(0, "quick")).status(),
        Status::Success
    );
    assert_eq!(latch.users().len(), 1);
    latch.open();
}

#[test]
fn flood_over_many_connections_leaves_queue_capacity_and_loses_no_call() {
    let blocked = BlockedServer::start(&[FAIR, (QUEUE_SIZE, "40")]);
    let flood: Vec<_> = (0..32).map(|_| blocked.send("flooder", 0..20)).collect();
    blocked.wait_for_queue(10);
    let _light = blocked.send("light", 0..1);
    wait_for_metric(&blocked.server, "fair_queue_length{level=\"0\"}", 1);
    assert_eq!(blocked.release_and_find_indices("light", 642), [1]);
    for mut client in flood {
        for _ in 0..20 {
            assert_eq!(client.reply().status(), Status::Success);
        }
    }
}

#[test]
fn levels_are_dequeued_by_reloaded_weights() {
    let keys = |weights| {
        [
            FAIR,
            NO_RESERVE,
            ("ipc.0.scheduler.priority.levels", "2"),
            ("ipc.0.decay-scheduler.service-users", "hdfs"),
            ("ipc.0.faircallqueue.multiplexer.weights", weights),
        ]
    };
    let blocked = BlockedServer::start(&keys("100,1"));
    let _clients = [blocked.send("flooder", 0..3), blocked.send("hdfs", 0..9)];
    blocked.wait_for_queue(12);
    blocked.server.reloader().reload(&create_configuration(&keys("3,1"))).unwrap();
    assert_eq!(blocked.release_and_find_indices("flooder", 13), [0, 4, 8, 12]);
}

#[test]
fn full_fifo_queue_backs_off_and_completes_accepted_calls() {
    let fail_over = ("ipc.0.callqueue.overflow.trigger.failover", "true");
    for (key, exception, text) in [
        (BACK_OFF, class::RETRIABLE, "Server too busy - disconnecting"),
        (fail_over, class::STANDBY, "Server too busy - disconnect and failover"),
    ] {
        let mut blocked = BlockedServer::start(&[BACK_OFF, key, (QUEUE_SIZE, "2")]);
        let mut client = blocked.send("flooder", 1..4);
        wait_for_metric(&blocked.server, "backoff_disconnects_total", 1);
        blocked.latch.open();
        assert_eq!(blocked.first.reply().status(), Status::Success);
        assert_eq!([client.reply().status(), client.reply().status()], [Status::Success; 2]);
        let rejection = client.reply();
        assert_eq!((rejection.call_id(), rejection.status()), (3, Status::Fatal));
        assert_eq!((rejection.exception_class(), rejection.error_text()), (exception, text));
        assert_eq!(rejection.error_code(), Some(4));
        client.expect_closed();
        assert_eq!(blocked.latch.users().len(), 3);
    }
}

#[test]
fn high_priority_overflows_to_lower_levels_then_backs_off_without_disconnect() {
    let service = ("ipc.0.decay-scheduler.service-users", "hdfs");
    let blocked = BlockedServer::start(&[FAIR, BACK_OFF, service, (QUEUE_SIZE, "8")]);
    let mut client = blocked.send("hdfs", 0..9);
    let rejection = client.reply();
    assert_eq!((rejection.call_id(), rejection.status()), (8, Status::Error));
    assert_eq!(
        (rejection.exception_class(), rejection.error_text()),
        (class::RETRIABLE, "Server too busy")
    );
    assert_eq!(blocked.release_and_find_indices("hdfs", 9).len(), 8);
}

#[test]
fn level_over_response_time_threshold_backs_off() {
    let method = Method::queued("noop", |_, _: Empty| Ok(Empty {}));
    let keys = [
        FAIR,
        BACK_OFF,
        ("ipc.0.decay-scheduler.period-ms", "50"),
        ("ipc.0.decay-scheduler.backoff.responsetime.enable", "true"),
        ("ipc.0.decay-scheduler.backoff.responsetime.thresholds", "1h,1h,1h,1ns"),
        ("ipc.0.decay-scheduler.service-users", "hdfs"),
    ];
    let server = start_with_one_handler(create_builder([method], &keys));
    let mut heavy = connect(&server, "heavy");
    wait_until("a back-off", || {
        heavy.exchange(&encode_call(0, "noop")).exception_class() == class::RETRIABLE
    });
    assert_eq!(
        connect(&server, "hdfs").exchange(&encode_call(0, "noop")).status(),
        Status::Success
    );
}

#[test]
fn deferred_calls_are_charged_and_timed_once_on_any_core() {
    let (sender, replies) = mpsc::channel::<Reply<Empty>>();
    let later = Method::deferred("later", move |_: Empty, reply| sender.send(reply).unwrap());
    let noop = Method::queued("noop", |_, _: Empty| Ok(Empty {}));
    let server = create_builder([later, noop], &[FAIR, NO_DECAY]).start("127.0.0.1:0").unwrap();
    let mut clients = [connect(&server, "a"), connect(&server, "a")];
    for client in &mut clients {
        // Until a method's first response shows its size, only 256 calls start on a connection.
        client.send(&encode_call(0, "later"));
        replies.recv_timeout(TEST_TIMEOUT).unwrap().send(Ok(Empty {}));
        assert_eq!(client.reply().status(), Status::Success);
    }
    for client in &mut clients {
        client.send(&(1..500).flat_map(|id| encode_call(id, "later")).collect::<Vec<_>>());
    }
    let pending_replies: Vec<_> =
        (0..998).map(|_| replies.recv_timeout(TEST_TIMEOUT).unwrap()).collect();
    for reply in pending_replies {
        reply.send(Ok(Empty {}));
    }
    for client in &mut clients {
        for _ in 1..500 {
            assert_eq!(client.reply().status(), Status::Success);
        }
    }

    // An event loop flushes its costs only while it has calls. Connections are assigned round-robin.
    let mut bean = serde_json::Value::Null;
    wait_until("every core to flush its costs", || {
        connect(&server, "b").exchange(&encode_call(0, "noop"));
        let (_, page) = get_page(server.admin_addr().unwrap(), "/jmx?qry=Hadoop:name=DecayRpc*");
        bean = serde_json::from_str::<serde_json::Value>(&page).unwrap()["beans"][0].take();
        bean["Caller(a).Volume"].as_u64() >= Some(1000)
    });
    assert_eq!((&bean["Caller(a).Volume"], &bean["Caller(a).Priority"]), (&1000.into(), &3.into()));
    let timed = "processing_seconds_count{protocol=\"org.example.Operations\",method=\"later\"}";
    assert_eq!(get_metrics(&server)[timed], 1000.0);
}

#[test]
fn time_cost_provider_charges_processing_time() {
    let slow = Method::queued("slow", |_, _: Empty| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        Ok(Empty {})
    });
    let noop = Method::queued("noop", |_, _: Empty| Ok(Empty {}));
    let by_time = ("ipc.0.cost-provider.impl", "org.apache.hadoop.ipc.WeightedTimeCostProvider");
    let server = start_with_one_handler(create_builder([slow, noop], &[FAIR, NO_DECAY, by_time]));
    assert_eq!(connect(&server, "a").exchange(&encode_call(0, "slow")).status(), Status::Success);
    wait_until("the processing time to be charged", || {
        connect(&server, "b").exchange(&encode_call(0, "noop"));
        let (_, page) = get_page(server.admin_addr().unwrap(), "/jmx?qry=Hadoop:name=DecayRpc*");
        let page: serde_json::Value = serde_json::from_str(&page).unwrap();
        page["beans"][0]["Caller(a).Volume"].as_u64() >= Some(20_000)
    });
}
