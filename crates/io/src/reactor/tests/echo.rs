//! A reactor that echoes frames, with an io_uring that is far too small for the load.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use ringcall_proto::buffer::Input;
use ringcall_proto::wire::FrameStatus;
use socket2::Socket;

use super::fixture::{IO_MODES, TIMEOUT, encode_frames};
use crate::backend::uring::RingSize;
use crate::reactor::{Event, Reactor, Stream};
use crate::waker::LoopWaker;

const SMALL_RING: RingSize = RingSize { entries: 8, buffers: 4 };
const NO_ECHO_PAYLOAD: &[u8] = b"?";

/// Echoes frames while `run_clients` runs, until `connection_count` connections have closed.
fn run_echo_server(
    connection_count: usize,
    send_buffer_bytes: Option<usize>,
    run_clients: impl Fn(SocketAddr) + Sync,
) {
    for mode in IO_MODES {
        let listener = Socket::from(TcpListener::bind("127.0.0.1:0").unwrap());
        listener.listen(1024).unwrap();
        send_buffer_bytes.inspect(|&bytes| listener.set_send_buffer_size(bytes).unwrap());
        let address = listener.local_addr().unwrap().as_socket().unwrap();
        thread::scope(|scope| {
            let client_thread = scope.spawn(|| run_clients(address));
            let mut reactor =
                Reactor::with_ring_size(mode, Arc::new(LoopWaker::new().unwrap()), SMALL_RING)
                    .unwrap();
            reactor.listen(listener).unwrap();
            let mut closed_count = 0;
            let deadline = Instant::now() + TIMEOUT;
            let mut random = fastrand::Rng::with_seed(1);
            while closed_count < connection_count {
                assert!(Instant::now() < deadline, "timeout under {mode}");
                reactor.poll(Some(Duration::from_secs(1)), || false).unwrap();
                // Some polls start with events still queued, as the one after `stop_listening`
                // does.
                while random.u8(..) >= 8
                    && let Some(event) = reactor.next_event()
                {
                    match event {
                        Event::Accepted(socket) => _ = reactor.add(socket, ()).unwrap(),
                        Event::Readable(id) => reactor.read(id, echo_frames),
                        Event::Eof(id) => reactor.get(id).unwrap().finish(),
                        Event::Closed(id, _) => {
                            closed_count += usize::from(reactor.remove(id).is_some())
                        }
                        _ => {}
                    }
                }
            }
            assert_eq!(reactor.block_bytes(), 0);
            client_thread.join().unwrap();
        });
    }
}

fn echo_frames(stream: &mut Stream<()>, input: &mut Input<'_>) -> usize {
    loop {
        match input.next_frame(usize::MAX) {
            FrameStatus::Complete(frame) if frame.rest() == NO_ECHO_PAYLOAD => {}
            FrameStatus::Complete(mut frame) => {
                stream.send_buffer.output().put_u32(frame.remaining() as u32);
                stream.send_buffer.output().put(frame.copy_to_bytes(frame.remaining()));
            }
            FrameStatus::Incomplete(bytes) => return bytes,
            FrameStatus::InvalidLength(length) => {
                panic!("invalid frame length {length}: bytes were lost")
            }
        }
    }
}

/// Connects `connection_count` times, sends each connection's frames, and only then reads them back.
fn check_echo(address: SocketAddr, connection_count: u64, sizes: &[usize]) {
    let mut streams: Vec<_> =
        (0..connection_count).map(|_| TcpStream::connect(address).unwrap()).collect();
    for (seed, stream) in (0..).zip(&mut streams) {
        stream.write_all(&encode_frames(seed, sizes)).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    }
    for (seed, stream) in (0..).zip(&mut streams) {
        let mut echoed = Vec::new();
        stream.read_to_end(&mut echoed).unwrap();
        assert!(echoed == encode_frames(seed, sizes), "connection {seed} received other bytes");
    }
}

#[test]
fn large_frames_are_echoed_with_four_buffers() {
    run_echo_server(64, None, |address| check_echo(address, 64, &[1 << 20]));
}

#[test]
fn thousand_connections_are_served_with_eight_ring_entries() {
    crate::sys::resources::raise_descriptor_limit().unwrap();
    run_echo_server(1000, None, |address| check_echo(address, 1000, &[100; 20]));
}

#[test]
fn busy_streams_do_not_starve_others_of_buffers() {
    let burst = [&[0, 0, 0, 1], NO_ECHO_PAYLOAD].concat().repeat(200_000);
    run_echo_server(3, None, |address| {
        // These streams send faster than the reactor receives.
        let is_finished = AtomicBool::new(false);
        let mut busy_streams = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        thread::scope(|scope| {
            for busy_stream in &mut busy_streams {
                busy_stream.write_all(&burst).unwrap();
                scope.spawn(|| {
                    while !is_finished.load(Relaxed) {
                        busy_stream.write_all(&burst).unwrap();
                    }
                });
            }
            check_echo(address, 1, &[10]);
            is_finished.store(true, Relaxed);
        });
    });
}

#[test]
fn partial_sends_preserve_frame_order() {
    run_echo_server(1, Some(4096), |address| {
        check_echo(address, 1, &[1 << 20, 10, 20_000, 10, 0, 1 << 20, 10])
    });
}

#[test]
fn stream_switches_between_shared_and_direct_receives() {
    run_echo_server(1, None, |address| {
        let mut stream = TcpStream::connect(address).unwrap();
        for round in 0..100 {
            let frame = encode_frames(round, &[if round % 25 == 0 { 70_000 } else { 50 }]);
            stream.write_all(&frame).unwrap();
            let mut echoed = vec![0; frame.len()];
            stream.read_exact(&mut echoed).unwrap();
            assert!(echoed == frame);
        }
    });
}
