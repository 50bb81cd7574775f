//! An upstream whose calls a test receives and answers one by one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use ringcall_test_support::TEST_TIMEOUT;
use ringcall_test_support::fields::{Fields, delimited, take_delimited};
use ringcall_test_support::raw;

/// The values of Hadoop's `HAServiceStateProto`, and one for a server that ignores its probes.
pub const ACTIVE: u64 = 1;
pub const STANDBY: u64 = 2;
pub const OBSERVER: u64 = 3;
pub const HUNG: u64 = 9;

pub struct MockUpstream {
    pub address: SocketAddr,
    state: Arc<AtomicU64>,
    calls: Receiver<ReceivedCall>,
}

pub struct ReceivedCall {
    pub header: Fields,
    /// The connection context's `UserInformationProto`.
    pub user: Fields,
    /// Everything after the request header.
    pub body: Vec<u8>,
    pub stream: TcpStream,
}

impl MockUpstream {
    pub fn start(state: u64) -> Self {
        Self::start_at("127.0.0.1:0".parse().unwrap(), state)
    }

    pub fn start_at(address: SocketAddr, state: u64) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let (sender, calls) = mpsc::channel();
        let mock =
            Self { address: listener.local_addr().unwrap(), state: Arc::new(state.into()), calls };
        let state = mock.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let sender = sender.clone();
                let state = state.clone();
                thread::spawn(move || serve_connection(stream, &state, &sender));
            }
        });
        mock
    }

    pub fn set_state(&self, state: u64) {
        self.state.store(state, SeqCst);
    }

    #[track_caller]
    pub fn receive_call(&self) -> ReceivedCall {
        self.calls.recv_timeout(TEST_TIMEOUT).expect("waiting for a call at the upstream")
    }

    #[track_caller]
    pub fn assert_no_call(&self) {
        assert_eq!(self.calls.try_recv().ok().map(|call| call.get_method()), None);
    }
}

impl ReceivedCall {
    pub fn get_method(&self) -> String {
        Fields::decode(take_delimited(&mut &self.body[..])).text(1).unwrap().to_owned()
    }

    pub fn get_call_id(&self) -> u64 {
        self.header.varint(3).unwrap() / 2
    }

    pub fn get_retry_count(&self) -> u64 {
        self.header.varint(5).unwrap() / 2
    }

    pub fn get_user(&self) -> &str {
        self.user.text(1).unwrap()
    }

    pub fn respond(&self, message: &[u8], state_id: Option<u64>) {
        let header = self.create_header(0);
        let header = state_id.into_iter().fold(header, |header, id| header.with_varint(9, id));
        self.send_frame(&header, &delimited(message));
    }

    /// `status` is 1 for ERROR and 2 for FATAL.
    pub fn fail(&self, status: u64, class: &str, code: u64) {
        let header =
            self.create_header(status).with_bytes(4, class).with_bytes(5, "the text\n\tat A.b");
        self.send_frame(&header.with_varint(6, code), &[]);
    }

    pub fn close_connection(&self) {
        self.stream.shutdown(Shutdown::Both).unwrap();
    }

    fn create_header(&self, status: u64) -> Fields {
        let header = Fields::new().with_varint(1, self.get_call_id()).with_varint(2, status);
        header.with_bytes(7, self.header.bytes(4).unwrap())
    }

    fn send_frame(&self, header: &Fields, body: &[u8]) {
        // The gateway may have closed the connection, which the test then observes.
        _ = (&self.stream).write_all(&raw::frame(header, body));
    }
}

fn serve_connection(
    mut stream: TcpStream,
    state: &AtomicU64,
    calls: &Sender<ReceivedCall>,
) -> io::Result<()> {
    stream.read_exact(&mut [0; 7])?;
    let mut user = Fields::new();
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut frame)?;
        let mut body = &frame[..];
        let header = Fields::decode(take_delimited(&mut body));
        match header.varint(3).unwrap() {
            // The zigzag encodings of the connection context's ID and of a ping's.
            5 => {
                user = Fields::decode(
                    Fields::decode(take_delimited(&mut body)).bytes(2).unwrap_or_default(),
                )
            }
            7 => {}
            _ => {
                let call = ReceivedCall {
                    header,
                    user: user.clone(),
                    body: body.to_vec(),
                    stream: stream.try_clone()?,
                };
                let is_probe =
                    call.header.varint(1) == Some(2) && call.get_method() == "getHAServiceState";
                match state.load(SeqCst) {
                    _ if !is_probe => calls.send(call).map_err(|_| io::ErrorKind::BrokenPipe)?,
                    HUNG => {}
                    state => call.respond(&Fields::new().with_varint(1, state).encode(), None),
                }
            }
        }
    }
}
