//! A blocking Hadoop IPC client that sends exactly the bytes it is given, valid or not.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::fields::{Fields, delimited, take_delimited};
use crate::wait::TEST_TIMEOUT;

/// The first bytes of a connection with simple authentication.
pub const PREAMBLE: &[u8] = b"hrpc\x09\x00\x00";
/// The client ID in every header built here.
pub const CLIENT_ID: &[u8] = b"0123456789abcdef";
/// The name of the benchmark protocol of `ringcall serve`.
pub const BENCH: &str = "ringcall.Bench";

/// One connection to a server.
#[derive(Debug)]
pub struct RawClient {
    /// The socket, for operations such as a half-close.
    pub stream: TcpStream,
}

impl RawClient {
    /// Connects, and sends nothing.
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address)
            .unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"));
        Self::from_stream(stream)
    }

    /// Like [`connect`](Self::connect), from `source`, such as 127.0.0.2.
    pub fn connect_from(source: IpAddr, address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::from_stream(socket.into())
    }

    fn from_stream(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self { stream }
    }

    /// Connects, and sends the preamble and a context that names `user`.
    pub fn open(address: SocketAddr, user: &str, protocol: &str) -> Self {
        let mut client = Self::connect(address);
        client.send(&[PREAMBLE, &context(user, protocol)].concat());
        client
    }

    /// Sends all of `bytes`.
    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).expect("sending to the server");
    }

    /// Sends a frame and reads one reply.
    #[track_caller]
    pub fn exchange(&mut self, frame: &[u8]) -> Reply {
        self.send(frame);
        self.reply()
    }

    /// Reads the next reply.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.reply_or_close().expect("the server closed the connection instead of replying")
    }

    /// Reads the next reply, or returns `None` if the server closes the connection first.
    #[track_caller]
    pub fn reply_or_close(&mut self) -> Option<Reply> {
        let mut length = [0; 4];
        match self.stream.read_exact(&mut length[..1]) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return None,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
            other => other.expect("waiting for a reply"),
        };
        self.stream.read_exact(&mut length[1..]).expect("reading a reply's length");
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame).expect("reading a reply");
        Some(Reply::decode(&frame))
    }

    /// Reads all bytes until the server closes the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "waiting for the server to close");
        }
        bytes
    }

    /// Asserts that the server closes the connection without sending another frame.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.reply_or_close(), None, "expected the server to close the connection");
    }

    /// Asserts that the server still responds, and that no earlier reply is unread.
    #[track_caller]
    pub fn expect_open(&mut self) {
        let reply = self.exchange(&call(i32::MAX, "no.such.Protocol", "probe", &[]));
        assert_eq!((reply.call_id(), reply.status()), (i32::MAX, Status::Error), "{reply:?}");
    }
}

/// The `status` field of a response header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The body holds the result.
    Success,
    /// This call failed.
    Error,
    /// The connection failed.
    Fatal,
}

/// One frame from a server.
#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    /// The response header.
    pub header: Fields,
    /// The bytes after the header.
    pub body: Vec<u8>,
}

impl Reply {
    /// The number of the header's field that holds an error's text.
    pub(crate) const ERROR_TEXT: u64 = 5;

    /// Decodes a frame without its length prefix.
    pub fn decode(mut frame: &[u8]) -> Self {
        let header = Fields::decode(take_delimited(&mut frame));
        Self { header, body: frame.to_vec() }
    }

    /// The ID of the call that this replies to.
    pub fn call_id(&self) -> i32 {
        self.header.varint(1).expect("a reply has a call ID") as i32
    }

    /// The status of the call.
    pub fn status(&self) -> Status {
        match self.header.varint(2) {
            Some(0) => Status::Success,
            Some(1) => Status::Error,
            Some(2) => Status::Fatal,
            other => panic!("a reply has the status {other:?}"),
        }
    }

    /// The Java class name of a failure; empty on success.
    pub fn exception_class(&self) -> &str {
        self.header.text(4).unwrap_or_default()
    }

    /// The text of a failure; empty on success.
    pub fn error_text(&self) -> &str {
        self.header.text(Self::ERROR_TEXT).unwrap_or_default()
    }

    /// Hadoop's code for a failure.
    pub fn error_code(&self) -> Option<u64> {
        self.header.varint(6)
    }

    /// The encoded response of a protobuf call, which must have succeeded.
    #[track_caller]
    pub fn message(&self) -> &[u8] {
        assert_eq!(self.status(), Status::Success, "{self:?}");
        let mut rest = &self.body[..];
        let message = take_delimited(&mut rest);
        assert!(rest.is_empty(), "{} bytes follow the response", rest.len());
        message
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reply to {}: {:?}", self.call_id(), self.status())?;
        if let Some(code) = self.error_code() {
            write!(f, " {code} {} {:?}", self.exception_class(), self.error_text())?;
        }
        let prefix = &self.body[..self.body.len().min(200)];
        write!(f, ", body of {} bytes \"{}\"", self.body.len(), prefix.escape_ascii())
    }
}

/// A request header for the protobuf engine. Add or remove fields to make it invalid.
pub fn header(call_id: i32) -> Fields {
    let header = Fields::new().with_varint(1, 2).with_varint(2, 0).with_sint32(3, call_id);
    header.with_bytes(4, CLIENT_ID).with_sint32(5, if call_id < 0 { -1 } else { 0 })
}

/// A frame: its length, `header` delimited, then `body` unchanged.
pub fn frame(header: &Fields, body: &[u8]) -> Vec<u8> {
    let header = delimited(&header.encode());
    let length = u32::try_from(header.len() + body.len()).expect("a frame's length fits");
    [&length.to_be_bytes(), &header[..], body].concat()
}

/// The connection context frame.
pub fn context(user: &str, protocol: &str) -> Vec<u8> {
    encode_context(&Fields::new().with_bytes(1, user), protocol)
}

/// The connection context frame of `real_user` acting as `user`.
pub fn proxy_context(user: &str, real_user: &str, protocol: &str) -> Vec<u8> {
    encode_context(&Fields::new().with_bytes(1, user).with_bytes(2, real_user), protocol)
}

fn encode_context(user: &Fields, protocol: &str) -> Vec<u8> {
    let context = Fields::new().with_bytes(2, user.encode()).with_bytes(3, protocol);
    frame(&header(-3), &delimited(&context.encode()))
}

/// A ping frame.
pub fn ping() -> Vec<u8> {
    frame(&header(-4), &[])
}

/// The frame of a protobuf call to version 1 of `protocol`; `request` is an encoded message.
pub fn call(call_id: i32, protocol: &str, method: &str, request: &[u8]) -> Vec<u8> {
    frame(&header(call_id), &call_body(protocol, 1, method, request))
}

/// The bytes after the request header in a protobuf call.
pub fn call_body(protocol: &str, version: u64, method: &str, request: &[u8]) -> Vec<u8> {
    let engine = Fields::new().with_bytes(1, method).with_bytes(2, protocol);
    [delimited(&engine.with_varint(3, version).encode()), delimited(request)].concat()
}

/// An encoded `google.protobuf.BytesValue`.
pub fn bytes_value(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_empty() { Vec::new() } else { Fields::new().with_bytes(1, bytes).encode() }
}

/// An encoded `google.protobuf.UInt32Value`.
pub fn uint32_value(value: u32) -> Vec<u8> {
    if value == 0 { Vec::new() } else { Fields::new().with_varint(1, value.into()).encode() }
}
