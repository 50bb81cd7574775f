//! A reactor with one stream, whose peer the test controls.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::BufMut;
use socket2::Socket;

use crate::io_mode::IoMode;
use crate::reactor::{Event, Reactor, ReceiveStatus, Stream, StreamId};
use crate::waker::LoopWaker;

pub(super) const IO_MODES: [IoMode; 2] = [IoMode::Uring, IoMode::Epoll];
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);

/// The stream's state is the bytes that have been read from it.
pub(super) struct Fixture {
    pub(super) reactor: Reactor<Vec<u8>>,
    pub(super) id: StreamId,
}

/// Runs `test` on each backend, with the peer's socket. The reactor has not polled yet.
pub(super) fn run_on_each_backend(test: impl Fn(&mut Fixture, Socket)) {
    for mode in IO_MODES {
        println!("backend: {mode}");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut reactor = create_reactor(mode);
        let id = reactor.add(listener.accept().unwrap().0.into(), Vec::new()).unwrap();
        test(&mut Fixture { reactor, id }, peer.into());
    }
}

pub(super) fn create_reactor<T>(mode: IoMode) -> Reactor<T> {
    Reactor::new(mode, Arc::new(LoopWaker::new().unwrap())).unwrap()
}

/// Encodes one frame of random bytes for each of `sizes`.
pub(super) fn encode_frames(seed: u64, sizes: &[usize]) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = Vec::new();
    for &size in sizes {
        bytes.put_u32(size as u32);
        let start = bytes.len();
        bytes.resize(start + size, 0);
        random.fill(&mut bytes[start..]);
    }
    bytes
}

/// Closes `peer` with a TCP reset.
pub(super) fn reset_connection(peer: Socket) {
    peer.set_linger(Some(Duration::ZERO)).unwrap();
}

#[track_caller]
pub(super) fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition is still false after {TIMEOUT:?}");
        thread::yield_now();
    }
}

impl Fixture {
    pub(super) fn stream(&mut self) -> &mut Stream<Vec<u8>> {
        self.reactor.get(self.id).unwrap()
    }

    pub(super) fn get_receive_status(&self) -> Option<ReceiveStatus> {
        self.reactor.peek(self.id).unwrap().get_receive_status()
    }

    /// Waits, without polling, until the socket buffer holds `byte_count` bytes.
    pub(super) fn wait_for_queued_bytes(&self, byte_count: usize) {
        wait_until(|| self.get_receive_status().unwrap().queued_bytes == byte_count);
    }

    pub(super) fn wait_for_event(&mut self) -> Event {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(event) = self.reactor.next_event() {
                return event;
            }
            assert!(Instant::now() < deadline, "no event after {TIMEOUT:?}");
            self.reactor.poll(Some(TIMEOUT), || false).unwrap();
        }
    }

    /// Runs enough iterations for the stream's requests to reach the backend and complete.
    #[track_caller]
    pub(super) fn assert_no_event(&mut self) {
        for _ in 0..4 {
            self.reactor.poll(Some(Duration::ZERO), || false).unwrap();
            let event = self.reactor.next_event();
            assert!(event.is_none(), "unexpected {event:?}");
        }
    }

    /// Moves the unread bytes to the stream's state.
    pub(super) fn read_all(&mut self) {
        self.reactor.read(self.id, |stream, input| {
            stream.state.put(input);
            0
        });
    }
}
