//! The order of [`Event::Sent`], which decides the order of the next sends.

use std::assert_matches;
use std::io::Write;

use bytes::BufMut;

use super::fixture::run_on_each_backend;
use crate::reactor::Event;

#[test]
fn sent_event_follows_the_receive_events_of_its_poll() {
    run_on_each_backend(|fixture, mut peer| {
        fixture.assert_no_event();
        peer.write_all(b"request").unwrap();
        fixture.wait_for_queued_bytes(7);
        fixture.stream().report_sends = true;
        fixture.stream().send_buffer.output().put_slice(b"response");
        assert_matches!(fixture.wait_for_event(), Event::Readable(_));
        fixture.read_all();
        assert_matches!(fixture.wait_for_event(), Event::Sent(_));
    });
}
