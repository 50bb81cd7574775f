//! One function for each parser of network bytes. libFuzzer drives them through fuzz/, and the
//! tests beside this file replay its findings.

use ringcall::codec::{Decode, Encode, Input, Output};
use ringcall::security::{DelegationTokenIdentifier, Token};
use ringcall::writable::{self, Text, VIntWritable, Writable};
use ringcall::{Bytes, RemoteException};
use ringcall_proto::security::fuzzing as sasl;
use ringcall_proto::wire::{FrameStatus, ResponseHeader};

#[path = "server_stream.rs"]
mod server_stream;

mod shapes {
    ringcall::include_protos!("shapes");
}

pub type Target = fn(&[u8]);

pub const TARGETS: &[(&str, Target)] = &[
    ("server", fuzz_server),
    ("client", fuzz_client),
    ("protobuf", fuzz_protobuf),
    ("writable", fuzz_writable),
    ("sasl-server", fuzz_sasl_server),
    ("sasl-client", fuzz_sasl_client),
];

/// Preamble, frames, request headers, contexts and engine headers. The result must not depend on
/// the chunk size.
fn fuzz_server(bytes: &[u8]) {
    let whole = server_stream::read_client_stream(bytes, usize::MAX);
    assert_eq!(server_stream::read_client_stream(bytes, 1 + bytes.len() % 7), whole);
}

/// Frames and response headers. A decoded header must survive a round trip.
fn fuzz_client(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    while let FrameStatus::Complete(frame) = input.next_frame(1 << 20) {
        let Ok((header, _)) = ResponseHeader::decode(frame.rest()) else { return };
        let mut encoded = Output::new();
        header.encode(0, &mut encoded);
        assert_eq!(ResponseHeader::decode(&encoded.into_bytes()[4..]).unwrap().0, header);
        _ = header.failure.map(RemoteException::from);
    }
}

/// Bodies with every kind of nesting. A decoded message must survive a round trip.
fn fuzz_protobuf(bytes: &[u8]) {
    fn assert_round_trip<M: Decode + Encode + PartialEq + std::fmt::Debug>(bytes: &Bytes) {
        if let Ok(message) = M::decode(&mut Input::shared(bytes)) {
            let mut encoded = Output::new();
            message.encode(&mut encoded).unwrap();
            assert_eq!(M::decode(&mut Input::new(&encoded.into_bytes())).unwrap(), message);
        }
    }
    let mut delimited = Vec::new();
    ringcall::prost::encode_length_delimiter(bytes.len(), &mut delimited).unwrap();
    let delimited = [&delimited, bytes].concat().into();
    assert_round_trip::<shapes::Tree>(&delimited);
    assert_round_trip::<shapes::Painted>(&delimited);
    assert_round_trip::<shapes::Lists>(&delimited);
}

#[derive(Debug, PartialEq, Writable)]
#[writable(class = "Node")]
struct Node {
    name: String,
    count: VIntWritable,
    digest: Bytes,
    owner: Option<Text>,
    grid: Vec<Vec<i32>>,
    children: Vec<Node>,
}

/// An `ObjectWritable` of any class, and the fields of a recursive type.
fn fuzz_writable(bytes: &[u8]) {
    _ = writable::Value::decode(&mut Input::new(bytes)).map(|value| value.to_string());
    if let Ok(node) = Node::read(&mut Input::new(bytes)) {
        let mut encoded = Output::new();
        // Four-byte UTF-8 is written as six bytes, so a string may have become too long.
        if node.write(&mut encoded).is_ok() {
            assert_eq!(Node::read(&mut Input::new(&encoded.into_bytes())).unwrap(), node);
        }
    }
}

/// The input of a secured server: handshakes, wrapped frames, token identifiers and principals.
fn fuzz_sasl_server(bytes: &[u8]) {
    sasl::read_client_handshake(bytes);
    sasl::read_wrapped(bytes);
    sasl::read_name_rules(bytes);
    if let Ok(identifier) = DelegationTokenIdentifier::from_bytes(bytes) {
        assert_eq!(
            DelegationTokenIdentifier::from_bytes(&identifier.to_bytes().unwrap()),
            Ok(identifier)
        );
    }
}

/// The input of a secured client: handshakes, digest challenges and token files.
fn fuzz_sasl_client(bytes: &[u8]) {
    sasl::read_server_handshake(bytes);
    sasl::read_digest(bytes);
    for header in [b"HDTS\0", b"HDTS\x01"] {
        let tokens = Token::decode_file(&[header, bytes].concat()).unwrap_or_default();
        let token_sizes =
            tokens.iter().map(|token| 4 + token.identifier.len() + token.service.len());
        assert!(token_sizes.sum::<usize>() <= bytes.len());
    }
}
