//! The order of a direct send and the reactor's own sends.

use std::io::Read;
use std::thread;
use std::time::Duration;

use bytes::BufMut;

use super::fixture::{Fixture, run_on_each_backend};

/// Runs `test`, finishes the stream, and compares all that the peer has received with `expected`.
fn assert_peer_receives(expected: &[u8], test: impl Fn(&mut Fixture)) {
    run_on_each_backend(|fixture, mut peer| {
        fixture.stream().shared_socket.socket.set_send_buffer_size(4096).unwrap();
        test(fixture);

        let reader = thread::spawn(move || {
            let mut bytes = Vec::new();
            peer.read_to_end(&mut bytes).map(|_| bytes)
        });
        if let Some(stream) = fixture.reactor.get(fixture.id) {
            stream.finish();
        }
        while !reader.is_finished() {
            run_iteration(fixture);
        }
        assert!(reader.join().unwrap().unwrap() == expected, "the peer received other bytes");
    });
}

fn run_iteration(fixture: &mut Fixture) {
    fixture.reactor.poll(Some(Duration::from_millis(1)), || false).unwrap();
    while fixture.reactor.next_event().is_some() {}
}

#[test]
fn reactor_send_revokes_unused_direct_send() {
    assert_peer_receives(b"reactor", |fixture| {
        let mut direct_send = fixture.stream().offer_direct_send().unwrap();
        fixture.stream().send_buffer.output().put_slice(b"reactor");
        run_iteration(fixture);
        assert!(fixture.stream().offer_direct_send().is_none());
        direct_send.send(|| b"revoked");
    });
}

#[test]
fn remainder_of_partial_direct_send_precedes_buffered_bytes() {
    let message: Vec<_> = (0..200_000_u32).flat_map(u32::to_be_bytes).collect();
    assert_peer_receives(&[&message[..], b"reactor"].concat(), |fixture| {
        let mut direct_send = fixture.stream().offer_direct_send().unwrap();
        direct_send.send(|| &message);
        assert!((1..message.len()).contains(&direct_send.sent_bytes()));
        fixture.stream().send_buffer.output().put_slice(b"reactor");
        fixture.stream().finish();
        // The socket is writable again, but the reactor must not send yet.
        fixture.stream().shared_socket.socket.set_send_buffer_size(1 << 20).unwrap();
        run_iteration(fixture);
        fixture.stream().end_direct_send(direct_send);
    });
}

#[test]
fn direct_send_does_not_keep_removed_stream_open() {
    assert_peer_receives(b"", |fixture| {
        let mut direct_send = fixture.stream().offer_direct_send().unwrap();
        fixture.reactor.remove(fixture.id);
        direct_send.send(|| b"revoked");
    });
}
