//! A TCP proxy between a test's client and server that records and modifies their frames.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ringcall_test_support::raw::PREAMBLE;

use crate::service::MARKER;

pub struct InterceptingProxy {
    pub address: SocketAddr,
    /// The bytes from the client, and those from the server.
    recorded: [Arc<Mutex<Vec<u8>>>; 2],
    edits: [Arc<Mutex<Option<FrameEdit>>>; 2],
    to_server: TcpStream,
}

/// Returns the bytes to forward instead of a frame.
type FrameEdit = Box<dyn FnOnce(Vec<u8>) -> Vec<u8> + Send>;

impl InterceptingProxy {
    /// Accepts one connection, and forwards it to `server`.
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            recorded: Default::default(),
            edits: Default::default(),
            to_server: TcpStream::connect(server).unwrap(),
        };
        let recorded = relay.recorded.clone();
        let edits = relay.edits.clone();
        let mut server = relay.to_server.try_clone().unwrap();
        thread::spawn(move || {
            let mut client = listener.accept().unwrap().0;
            let mut preamble = [0; PREAMBLE.len()];
            client.read_exact(&mut preamble).unwrap();
            server.write_all(&preamble).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| forward_frames(&client, &server, &recorded[0], &edits[0]));
                forward_frames(&server, &client, &recorded[1], &edits[1]);
            });
        });
        relay
    }

    pub fn edit_next_request(&self, edit: impl FnOnce(Vec<u8>) -> Vec<u8> + Send + 'static) {
        *self.edits[0].lock().unwrap() = Some(Box::new(edit));
    }

    /// Shuts down the stream to the server directly after the next request.
    pub fn end_after_next_request(&self) {
        let to_server = self.to_server.try_clone().unwrap();
        self.edit_next_request(move |frame| {
            (&to_server).write_all(&frame).unwrap();
            to_server.shutdown(Shutdown::Write).unwrap();
            Vec::new()
        });
    }

    pub fn edit_next_response(&self, edit: impl FnOnce(Vec<u8>) -> Vec<u8> + Send + 'static) {
        *self.edits[1].lock().unwrap() = Some(Box::new(edit));
    }

    /// Infers the protection level from the recorded bytes. Both directions must agree.
    pub fn infer_level(&self) -> &'static str {
        let [sent, received] = self.recorded.each_ref().map(|recorded| {
            let recorded = recorded.lock().unwrap();
            let is_readable = recorded.windows(MARKER.len()).any(|bytes| bytes == MARKER);
            // A signature follows the message. Without one, a frame ends with the test's payload.
            let is_unsigned = recorded[recorded.len() - MARKER.len() - 4..].starts_with(MARKER);
            crate::LEVELS[usize::from(!is_unsigned) + usize::from(!is_readable)]
        });
        assert_eq!(sent, received);
        sent
    }
}

fn forward_frames(
    mut from: &TcpStream,
    mut to: &TcpStream,
    recorded: &Mutex<Vec<u8>>,
    edit: &Mutex<Option<FrameEdit>>,
) {
    let mut forward_frame = || {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut frame = length.to_vec();
        frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
        from.read_exact(&mut frame[4..])?;
        recorded.lock().unwrap().extend(&frame);
        let edit = edit.lock().unwrap().take();
        to.write_all(&match edit {
            Some(edit) => edit(frame),
            None => frame,
        })
    };
    while forward_frame().is_ok() {}
    _ = to.shutdown(Shutdown::Write);
}
