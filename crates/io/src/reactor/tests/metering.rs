//! Metered receives and the receive status, on which the server's flow control depends.

use std::assert_matches;
use std::io::{ErrorKind, Write};
use std::net::Shutdown;

use super::fixture::{Fixture, encode_frames, reset_connection, run_on_each_backend, wait_until};
use crate::reactor::Event;

/// Expects [`Event::ReceiveReady`], receives up to `max_bytes`, and returns the resulting event.
#[track_caller]
fn grant_receive(fixture: &mut Fixture, max_bytes: usize) -> Event {
    assert_matches!(fixture.wait_for_event(), Event::ReceiveReady(id) if id == fixture.id);
    fixture.reactor.receive(fixture.id, max_bytes);
    fixture.reactor.next_event().unwrap()
}

#[test]
fn metered_stream_receives_only_granted_bytes() {
    // The small grant is copied through the stack, and the large one is received into a block.
    for grant_bytes in [10, 10_000] {
        run_on_each_backend(|fixture, mut peer| {
            fixture.reactor.set_metered(true);
            fixture.assert_no_event();
            let frame = encode_frames(1, &[3 * grant_bytes - 4]);
            peer.write_all(&frame).unwrap();
            fixture.wait_for_queued_bytes(frame.len());

            assert_matches!(grant_receive(fixture, grant_bytes), Event::Readable(_));
            fixture.reactor.read(fixture.id, |_, _| frame.len());
            assert_eq!(fixture.stream().unread_bytes(), grant_bytes);
            assert_eq!(fixture.stream().awaited_bytes(), frame.len());

            assert_matches!(grant_receive(fixture, grant_bytes), Event::PartialFrame(_));
            assert_eq!(fixture.stream().received_bytes(), 2 * grant_bytes as u64);
            assert_eq!(fixture.get_receive_status().unwrap().queued_bytes, grant_bytes);

            assert_matches!(grant_receive(fixture, usize::MAX), Event::Readable(_));
            fixture.read_all();
            assert!(fixture.stream().state == frame, "the stream received other bytes");
            assert_eq!(fixture.stream().input_memory_bytes(), 0);
            fixture.assert_no_event();
        });
    }
}

#[test]
fn set_metered_stops_and_restarts_shared_receives() {
    run_on_each_backend(|fixture, mut peer| {
        fixture.assert_no_event();
        fixture.reactor.set_metered(true);
        fixture.assert_no_event();
        peer.write_all(b"first").unwrap();
        assert_matches!(fixture.wait_for_event(), Event::ReceiveReady(_));
        assert_eq!(fixture.stream().received_bytes(), 0);

        fixture.reactor.set_metered(false);
        assert_matches!(fixture.wait_for_event(), Event::Readable(_));
        fixture.read_all();
        peer.write_all(b" second").unwrap();
        assert_matches!(fixture.wait_for_event(), Event::Readable(_));
        fixture.read_all();
        assert_eq!(fixture.stream().state, b"first second");
    });
}

#[test]
fn receive_does_nothing_while_shared_receive_is_pending() {
    run_on_each_backend(|fixture, mut peer| {
        fixture.assert_no_event();
        peer.write_all(b"bytes").unwrap();
        fixture.reactor.set_metered(true);
        fixture.reactor.receive(fixture.id, 2);
        assert_eq!(fixture.stream().received_bytes(), 0);
    });
}

#[test]
fn paused_metered_stream_receives_only_on_request() {
    run_on_each_backend(|fixture, mut peer| {
        fixture.reactor.set_metered(true);
        peer.write_all(b"abcd").unwrap();
        assert_matches!(fixture.wait_for_event(), Event::ReceiveReady(_));
        fixture.stream().paused = true;
        fixture.assert_no_event();

        fixture.reactor.receive(fixture.id, 3);
        assert_matches!(fixture.reactor.next_event(), Some(Event::Readable(_)));
        fixture.read_all();
        assert_eq!(fixture.stream().state, b"abc");
        fixture.assert_no_event();

        fixture.stream().paused = false;
        assert_matches!(grant_receive(fixture, 3), Event::Readable(_));
        fixture.read_all();
        assert_eq!(fixture.stream().state, b"abcd");
    });
}

#[test]
fn metered_stream_reports_eof_after_its_last_byte() {
    for sent in [&b""[..], b"bytes"] {
        run_on_each_backend(|fixture, mut peer| {
            fixture.reactor.set_metered(true);
            fixture.assert_no_event();
            peer.write_all(sent).unwrap();
            peer.shutdown(Shutdown::Write).unwrap();
            for _ in sent.chunks(3) {
                assert_matches!(grant_receive(fixture, 3), Event::Readable(_));
                fixture.read_all();
            }
            assert_matches!(fixture.wait_for_event(), Event::Eof(_));
            assert_eq!(fixture.stream().state, sent);

            fixture.stream().finish();
            assert_matches!(fixture.wait_for_event(), Event::Closed(_, Ok(())));
        });
    }
}

#[test]
fn metered_stream_reports_reset_after_its_last_byte() {
    for sent in [&b""[..], b"bytes"] {
        run_on_each_backend(|fixture, mut peer| {
            fixture.reactor.set_metered(true);
            fixture.assert_no_event();
            peer.write_all(sent).unwrap();
            fixture.wait_for_queued_bytes(sent.len());
            reset_connection(peer);
            for _ in sent.chunks(3) {
                assert_matches!(grant_receive(fixture, 3), Event::Readable(_));
                fixture.read_all();
            }
            assert_matches!(
                fixture.wait_for_event(),
                Event::Closed(_, Err(error)) if error.kind() == ErrorKind::ConnectionReset
            );
            assert_eq!(fixture.stream().state, sent);
        });
    }
}

#[test]
fn receive_status_reports_window_of_paused_stream() {
    run_on_each_backend(|fixture, peer| {
        fixture.stream().paused = true;
        fixture.assert_no_event();
        let status = fixture.get_receive_status().unwrap();
        assert_eq!(status.queued_bytes, 0);
        assert!(status.is_window_open);

        let mut sent_bytes = 0;
        wait_until(|| {
            match peer.send_with_flags(&[0; 4096], libc::MSG_DONTWAIT) {
                Ok(len) => sent_bytes += len,
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            !fixture.get_receive_status().unwrap().is_window_open
        });
        assert!((1..=sent_bytes).contains(&fixture.get_receive_status().unwrap().queued_bytes));

        fixture.stream().paused = false;
        while fixture.stream().state.len() < sent_bytes {
            assert_matches!(fixture.wait_for_event(), Event::Readable(_));
            fixture.read_all();
        }
        let status = fixture.get_receive_status().unwrap();
        assert_eq!(status.queued_bytes, 0);
        assert!(status.is_window_open);
    });
}

#[test]
fn receive_status_reports_reset_of_paused_stream() {
    run_on_each_backend(|fixture, mut peer| {
        fixture.stream().paused = true;
        peer.write_all(b"bytes").unwrap();
        fixture.wait_for_queued_bytes(5);
        reset_connection(peer);
        wait_until(|| fixture.get_receive_status().is_none());
        fixture.assert_no_event();
    });
}
