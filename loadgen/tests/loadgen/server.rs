//! A mock server with scripted behaviour, including protocol violations.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringcall::codec::Output;
use ringcall::prost::Message;
use ringcall::{CallerContext, Engine};
use ringcall_proto::wire::{
    ConnectionContext, PREAMBLE_BYTES, RequestHeader, ResponseError, ResponseHeader, decode_target,
    split_target,
};

pub enum MockBehavior {
    /// Echoes after this delay, without blocking the connection.
    Echo(Duration),
    /// Blocks the connection for this duration, then echoes.
    Block(Duration),
    Fail(&'static str, &'static str),
    Fatal(&'static str),
    Respond(&'static [u8]),
    Ignore,
    Close,
    /// Stops listening, and closes each connection at its next call.
    Crash,
}

pub const ECHO_IMMEDIATELY: MockBehavior = MockBehavior::Echo(Duration::ZERO);
/// An empty message, which from a NameNode means that a path is missing.
pub const RESPOND_EMPTY: MockBehavior = MockBehavior::Respond(b"\x00");

pub struct MockServer {
    pub address: SocketAddr,
    state: Arc<MockState>,
}

#[derive(Clone, Debug)]
pub struct ReceivedCall {
    /// Counted over all connections. The response has this plus [`FIRST_STATE_ID`] as its state ID.
    pub index: usize,
    pub user: String,
    pub real_user: Option<String>,
    pub method: String,
    pub context: Option<String>,
    pub state_id: Option<i64>,
    /// The length-delimited request message.
    pub request: Vec<u8>,
}

pub const FIRST_STATE_ID: i64 = 1000;

struct MockState {
    behaviour: Box<dyn Fn(&ReceivedCall) -> MockBehavior + Send + Sync>,
    calls: Mutex<Vec<ReceivedCall>>,
    users: Mutex<Vec<String>>,
    connections: AtomicUsize,
    stopped: AtomicBool,
}

impl MockServer {
    /// `behaviour` takes [`ReceivedCall::index`].
    pub fn start(behaviour: impl Fn(usize) -> MockBehavior + Send + Sync + 'static) -> Self {
        Self::start_with(move |call| behaviour(call.index))
    }

    pub fn start_with(
        behaviour: impl Fn(&ReceivedCall) -> MockBehavior + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(MockState {
            behaviour: Box::new(behaviour),
            calls: Mutex::default(),
            users: Mutex::default(),
            connections: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let server = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !state.stopped.load(SeqCst))
            {
                state.connections.fetch_add(1, SeqCst);
                let state = state.clone();
                thread::spawn(move || serve(socket, &state));
            }
        });
        server
    }

    pub fn with_delay_ms(millis: u64) -> Self {
        Self::start(move |_| MockBehavior::Echo(Duration::from_millis(millis)))
    }

    /// Returns the length-delimited request messages received so far.
    pub fn requests(&self) -> Vec<Vec<u8>> {
        self.calls().into_iter().map(|call| call.request).collect()
    }

    pub fn calls(&self) -> Vec<ReceivedCall> {
        self.state.calls.lock().unwrap().clone()
    }

    pub fn users(&self) -> Vec<String> {
        self.state.users.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl MockState {
    fn stop(&self, address: SocketAddr) {
        // Connect only once, to unblock `accept`: afterwards another test may own the port.
        if !self.stopped.swap(true, SeqCst) {
            _ = TcpStream::connect(address);
        }
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.state.stop(self.address);
    }
}

fn serve(mut socket: TcpStream, state: &MockState) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; PREAMBLE_BYTES])?;
    let context =
        ConnectionContext::from_body(RequestHeader::decode(&read_frame(&mut socket)?).unwrap().1)
            .unwrap();
    let identity = context.user.unwrap();
    let user = identity.effective_user.unwrap();
    state.users.lock().unwrap().push(user.clone());

    let (responses, queue) = mpsc::channel::<(Instant, Vec<u8>)>();
    let mut writer = socket.try_clone()?;
    thread::spawn(move || {
        for (due, response) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            writer.write_all(&response)?;
        }
        writer.shutdown(Shutdown::Write)
    });

    loop {
        let frame = read_frame(&mut socket)?;
        let (header, body) = RequestHeader::decode(&frame).unwrap();
        let is_writable = header.kind == Some(Engine::Writable as i32);
        let engine = if is_writable { Engine::Writable } else { Engine::Protobuf };
        let (target, request) = split_target(engine, body).unwrap();
        let call = {
            let mut calls = state.calls.lock().unwrap();
            let call = ReceivedCall {
                index: calls.len(),
                user: user.clone(),
                real_user: identity.real_user.clone(),
                method: decode_target(engine, target).unwrap().method.to_string(),
                context: header.caller_context.map(|it| CallerContext::decode(it).unwrap().context),
                state_id: header.state_id,
                request: request.into(),
            };
            calls.push(call.clone());
            call
        };
        let failure = |class: &'static str, message: &'static str, fatal| {
            Some(ResponseError {
                fatal,
                class: class.as_bytes(),
                message: message.as_bytes(),
                code: 1,
            })
        };
        let (delay, failure, body) = match (state.behaviour)(&call) {
            _ if state.stopped.load(SeqCst) => break,
            MockBehavior::Echo(delay) => (delay, None, request),
            MockBehavior::Block(time) => {
                thread::sleep(time);
                (Duration::ZERO, None, request)
            }
            MockBehavior::Fail(class, message) => {
                (Duration::ZERO, failure(class, message, false), &[][..])
            }
            MockBehavior::Fatal(class) => {
                (Duration::ZERO, failure(class, "connection rejected", true), &[][..])
            }
            MockBehavior::Respond(body) => (Duration::ZERO, None, body),
            MockBehavior::Ignore => continue,
            MockBehavior::Close => break,
            MockBehavior::Crash => {
                state.stop(socket.local_addr()?);
                break;
            }
        };
        let mut response = Output::new();
        ResponseHeader {
            call_id: header.call_id,
            client_id: header.client_id,
            retry_count: 0,
            state_id: Some(FIRST_STATE_ID + call.index as i64),
            failure,
        }
        .encode(body.len(), &mut response);
        _ = responses.send((Instant::now() + delay, [&response.into_bytes(), body].concat()));
    }
    // Closing with unread input would reset the connection, which could discard responses in
    // transit.
    drop(responses);
    io::copy(&mut socket, &mut io::sink()).map(drop)
}

fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame).map(|()| frame)
}
