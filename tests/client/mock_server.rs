//! A server that the test scripts, frame by frame, with none of ringcall's codecs.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use ringcall_test_support::fields::{Fields, take_delimited};
use ringcall_test_support::raw::{self, RawClient};
use ringcall_test_support::{TEST_TIMEOUT, wait_until};
use socket2::{Domain, Socket, Type};

pub const ERROR: u64 = 1;
pub const FATAL: u64 = 2;

pub struct MockServer(TcpListener);

/// The server's end of a connection whose context has been read.
pub struct MockConnection {
    pub wire: RawClient,
    pub user: Option<String>,
    pub real_user: Option<String>,
    pub protocol: String,
}

/// A frame from the client.
pub struct Request {
    pub header: Fields,
    pub body: Vec<u8>,
}

/// A loopback port that is taken, and refuses connections until [`Self::listen`].
pub struct ClosedPort(Socket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn listen(self, backlog: i32) -> MockServer {
        self.0.listen(backlog).unwrap();
        self.0.set_nonblocking(true).unwrap();
        MockServer(self.0.into())
    }
}

impl MockServer {
    pub fn new() -> Self {
        ClosedPort::new().listen(128)
    }

    /// A server whose backlog is full, so that connecting hangs for as long as the streams are kept.
    pub fn unresponsive() -> (Self, Vec<TcpStream>) {
        let server = ClosedPort::new().listen(0);
        let mut backlog = vec![TcpStream::connect(server.address()).unwrap()];
        while let Ok(more) =
            TcpStream::connect_timeout(&server.address(), Duration::from_millis(300))
        {
            backlog.push(more);
        }
        (server, backlog)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn accept(&self) -> MockConnection {
        let mut accepted = None;
        wait_until("a connection", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        let (mut stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut preamble = [0; 7];
        stream.read_exact(&mut preamble).unwrap();
        assert_eq!(preamble, raw::PREAMBLE);

        let mut wire = RawClient { stream };
        let context = read(&mut wire).expect("a context");
        assert_eq!((context.id(), context.retry_count()), (-3, -1));
        let context = Fields::decode(take_delimited(&mut &context.body[..]));
        let users = Fields::decode(context.bytes(2).unwrap_or_default());
        let [user, real_user] = [1, 2].map(|field| users.text(field).map(String::from));
        MockConnection { wire, user, real_user, protocol: context.text(3).unwrap().into() }
    }

    #[track_caller]
    pub fn expect_no_connection(&self) {
        assert_eq!(self.0.accept().err().map(|error| error.kind()), Some(ErrorKind::WouldBlock));
    }
}

impl MockConnection {
    pub fn request(&mut self) -> Request {
        self.request_or_close().expect("the client closed the connection")
    }

    pub fn request_or_close(&mut self) -> Option<Request> {
        read(&mut self.wire)
    }

    /// Reads a call and echoes it.
    pub fn serve(&mut self) -> Request {
        let request = self.request();
        self.echo(&request);
        request
    }

    pub fn echo(&mut self, request: &Request) {
        self.wire.send(&raw::frame(&header(request.id(), 0), request.argument()));
    }

    /// Responds with `status` and an exception of `class`.
    pub fn raise(&mut self, call_id: i32, status: u64, class: &str) {
        let header = header(call_id, status).with_bytes(4, class).with_bytes(5, "as scripted");
        self.wire.send(&raw::frame(&header, &[]));
    }
}

impl Request {
    pub fn id(&self) -> i32 {
        self.signed(3)
    }

    pub fn client_id(&self) -> &[u8] {
        self.header.bytes(4).unwrap()
    }

    pub fn retry_count(&self) -> i32 {
        self.signed(5)
    }

    /// A protobuf call's request, with its length.
    pub fn argument(&self) -> &[u8] {
        let mut rest = &self.body[..];
        take_delimited(&mut rest);
        rest
    }

    /// What the `BytesValue` in a protobuf call holds.
    pub fn value(&self) -> Vec<u8> {
        Fields::decode(take_delimited(&mut self.argument())).bytes(1).unwrap_or_default().to_vec()
    }

    fn signed(&self, field: u64) -> i32 {
        let zigzag = self.header.varint(field).unwrap();
        (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32)
    }
}

/// A response header with only the required fields.
pub fn header(call_id: i32, status: u64) -> Fields {
    Fields::new().with_varint(1, (call_id as u32).into()).with_varint(2, status)
}

/// Frames have the same layout in both directions.
fn read(wire: &mut RawClient) -> Option<Request> {
    wire.reply_or_close().map(|frame| Request { header: frame.header, body: frame.body })
}
