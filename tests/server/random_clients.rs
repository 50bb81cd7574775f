//! Seeded clients that split, delay and cut their streams, against a server with tight limits. Every
//! whole call must get exactly one reply, with its own payload.

use std::collections::HashMap;
use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ringcall_test_support::TEST_TIMEOUT;
use ringcall_test_support::raw::{self, RawClient, Status};

use crate::test_server::*;

/// What a call must be answered with: this message, or else an error.
type Expected = Option<Vec<u8>>;

#[test]
fn each_call_gets_one_reply_however_its_stream_is_split_delayed_or_cut() {
    let tight = create_limits(|limits| {
        limits.memory_bytes = 300_000;
        limits.queue_per_handler = 2;
        limits.connection_calls = 16;
        limits.connection_request_bytes = 200_000;
        limits.connection_unsent_bytes = 50_000;
    });
    for limits in [tight, ringcall::Limits::default()] {
        let server = TestServer::with_builder(two_cores().handlers(2).limits(limits));
        let address = server.server.local_addr();
        thread::scope(|scope| {
            for client in 0..6 {
                let named = thread::Builder::new().name(format!("seeds {client}00 to {client}24"));
                named
                    .spawn_scoped(scope, move || {
                        (0..25).for_each(|run| run_client(address, client * 100 + run))
                    })
                    .unwrap();
            }
        });
        // A drain ends only if no call is counted as in flight.
        server.server.shutdown(TEST_TIMEOUT).unwrap();
    }
}

fn run_client(address: SocketAddr, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut bytes = [raw::PREAMBLE, &raw::context("alice", TEST_PROTOCOL)].concat();
    let mut calls = Vec::new();
    for id in 0..random.i32(1..80) {
        if random.u8(..10) == 0 {
            bytes.extend(raw::ping());
        }
        let (frame, expected) = generate_call(id, &mut random);
        bytes.extend(frame);
        calls.push((id, bytes.len(), expected));
    }
    if random.bool() {
        bytes.truncate(random.usize(..bytes.len()));
    }
    let whole = calls.into_iter().filter(|(_, end, _)| *end <= bytes.len());
    let mut in_flight: HashMap<_, _> = whole.map(|(id, _, expected)| (id, expected)).collect();

    let mut client = RawClient::connect(address);
    let mut sender = client.stream.try_clone().unwrap();
    let mut sender_random = random.fork();
    let sending = thread::spawn(move || {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let max_count = [3, 200, 20_000, 300_000][sender_random.usize(..4)];
            sender.write_all(
                rest.split_off(..sender_random.usize(1..=max_count.min(rest.len()))).unwrap(),
            )?;
            pause_at_random(&mut sender_random);
        }
        sender.shutdown(Shutdown::Write)
    });
    let disconnects_at = (random.u8(..5) == 0).then(|| random.usize(..=in_flight.len()));
    while disconnects_at != Some(in_flight.len()) {
        let Some(reply) = client.reply_or_close() else {
            assert!(in_flight.is_empty(), "seed {seed}: no reply to {:?}", in_flight.keys());
            return sending.join().unwrap().unwrap();
        };
        match in_flight.remove(&reply.call_id()) {
            Some(Some(message)) => {
                assert!(reply.message() == message, "seed {seed}: wrong {reply:?}")
            }
            Some(None) => assert_eq!(reply.status(), Status::Error, "seed {seed}"),
            None => panic!("seed {seed}: unexpected {reply:?}"),
        }
        pause_at_random(&mut random);
    }
    _ = client.stream.shutdown(Shutdown::Both);
}

fn generate_call(id: i32, random: &mut Rng) -> (Vec<u8>, Expected) {
    let mode = MODE_SUFFIXES[random.usize(..MODE_SUFFIXES.len())];
    let max_count = [100, 100, 100, 100, 20_000, 200_000][random.usize(..6)];
    let size = random.usize(..max_count);
    match random.u8(..10) {
        0 => (call(id, "missing", b""), None),
        1 => (raw::call(id, TEST_PROTOCOL, &format!("echo{mode}"), &[0xff]), None),
        2 => (produce(id, mode, size as u32), Some(raw::bytes_value(&vec![7; size]))),
        _ => {
            let mut payload = vec![0; size];
            random.fill(&mut payload);
            (call(id, &format!("echo{mode}"), &payload), Some(raw::bytes_value(&payload)))
        }
    }
}

fn pause_at_random(random: &mut Rng) {
    if random.u8(..8) == 0 {
        thread::sleep(Duration::from_micros(random.u64(..2000)));
    }
}
