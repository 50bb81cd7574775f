//! Connections and polls that fail.

use std::assert_matches;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::BufMut;
use socket2::{Domain, Socket, Type};

use super::fixture::{
    IO_MODES, TIMEOUT, create_reactor, encode_frames, reset_connection, run_on_each_backend,
    wait_until,
};
use crate::reactor::Event;

#[test]
fn refused_connection_is_reported() {
    // A bound socket that does not listen reserves a port that refuses connections.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    for mode in IO_MODES {
        let mut reactor = create_reactor(mode);
        reactor.connect(socket.local_addr().unwrap().as_socket().unwrap(), ()).unwrap();
        reactor.poll(Some(TIMEOUT), || false).unwrap();
        let Some(Event::Closed(_, Err(error))) = reactor.next_event() else {
            panic!("expected Event::Closed with an error under {mode}")
        };
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    }
}

#[test]
fn bytes_before_reset_are_delivered_after_failed_send() {
    run_on_each_backend(|fixture, mut peer| {
        let frame = encode_frames(1, &[20_000]);
        peer.write_all(&frame).unwrap();
        fixture.wait_for_queued_bytes(frame.len());
        reset_connection(peer);
        wait_until(|| fixture.get_receive_status().is_none());

        fixture.stream().send_buffer.output().put_slice(b"unsent");
        let mut event = fixture.wait_for_event();
        while let Event::Readable(_) = event {
            fixture.read_all();
            event = fixture.wait_for_event();
        }
        assert_matches!(event, Event::Closed(_, Err(error)) if error.kind() == ErrorKind::ConnectionReset);
        assert!(fixture.stream().state == frame, "the stream received other bytes");
    });
}

#[test]
fn poll_fails_after_earlier_poll_panicked() {
    run_on_each_backend(|fixture, _peer| {
        let poll = || fixture.reactor.poll(Some(TIMEOUT), || panic!("intentional panic"));
        assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
        assert!(fixture.reactor.poll(Some(TIMEOUT), || true).is_err());
    });
}
