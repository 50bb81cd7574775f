//! SASL messages, which are sent in frames with call ID -33.

use bytes::BufMut;
use prost::Message;
use prost::encoding::encoded_len_varint;

use super::field::{
    DELIMITED, VARINT, make_key, put_varint, put_varint_field, read_delimited, read_varint,
    skip_value,
};
use super::frame::call_id;
use super::request::RequestHeader;
use super::response::ResponseHeader;
use crate::buffer::DecodeError;
use crate::buffer::Output;

/// The server ID in every offer of TOKEN.
pub(crate) const TOKEN_SERVER_ID: &str = "default";

const STATE: u64 = make_key(2, VARINT);
const TOKEN: u64 = make_key(3, DELIMITED);

/// Hadoop's `RpcSaslProto`.
#[derive(Clone, PartialEq, Message)]
pub struct SaslMessage {
    #[prost(enumeration = "SaslState", optional, tag = "2")]
    state: Option<i32>,
    /// The mechanism's payload.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub token: Option<Vec<u8>>,
    /// The methods that the server supports, or the one that the client selected.
    #[prost(message, repeated, tag = "4")]
    pub auths: Vec<SaslAuth>,
}

/// The type of a SASL message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum SaslState {
    /// The server has authenticated the client.
    Success = 0,
    /// The client requests the server's methods, or the server lists them.
    Negotiate = 1,
    /// The client selects a method.
    Initiate = 2,
    /// A handshake token from the server.
    Challenge = 3,
    /// A handshake token from the client.
    Response = 4,
    /// Signed or encrypted frames.
    Wrap = 5,
}

/// An authentication method and its SASL mechanism.
#[derive(Clone, PartialEq, Message)]
pub struct SaslAuth {
    /// `SIMPLE`, `TOKEN` or `KERBEROS`.
    #[prost(string, required, tag = "1")]
    pub method: String,
    /// `DIGEST-MD5` or `GSSAPI`. Empty for `SIMPLE`.
    #[prost(string, required, tag = "2")]
    pub mechanism: String,
    /// The service component of the server's principal.
    #[prost(string, optional, tag = "3")]
    pub protocol: Option<String>,
    /// The host component of the server's principal.
    #[prost(string, optional, tag = "4")]
    pub server_id: Option<String>,
    /// The mechanism's first challenge, which saves a round trip.
    #[prost(bytes = "vec", optional, tag = "5")]
    pub challenge: Option<Vec<u8>>,
}

/// An endpoint of a connection. The sender determines the header type of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// The endpoint that connected.
    Client,
    /// The endpoint that accepted.
    Server,
}

impl SaslMessage {
    /// Creates a message without methods.
    pub fn new(state: SaslState, token: Option<Vec<u8>>) -> Self {
        Self { state: Some(state as i32), token, auths: Vec::new() }
    }

    /// Decodes `body`, the bytes after the header.
    pub fn from_body(body: &[u8]) -> Result<Self, DecodeError> {
        Self::decode_length_delimited(body).map_err(DecodeError::malformed)
    }

    /// Returns the state, or `None` if it is absent or unknown. prost's getter returns `Success` in
    /// those cases.
    pub fn get_known_state(&self) -> Option<SaslState> {
        SaslState::try_from(self.state?).ok()
    }

    /// Appends a complete frame to `out`.
    pub fn put_frame(&self, sender: Endpoint, out: &mut Output) {
        let body = self.encode_length_delimited_to_vec();
        put_header(sender, body.len(), out);
        out.put_slice(&body);
    }
}

impl SaslAuth {
    pub(crate) fn simple() -> Self {
        Self { method: "SIMPLE".into(), ..Self::default() }
    }

    pub(crate) fn token() -> Self {
        Self::new("TOKEN", "DIGEST-MD5", "", TOKEN_SERVER_ID)
    }

    pub(crate) fn kerberos(service: &str, host: &str) -> Self {
        Self::new("KERBEROS", "GSSAPI", service, host)
    }

    fn new(method: &str, mechanism: &str, protocol: &str, server_id: &str) -> Self {
        Self {
            method: method.into(),
            mechanism: mechanism.into(),
            protocol: Some(protocol.into()),
            server_id: Some(server_id.into()),
            challenge: None,
        }
    }

    /// Whether all fields except the challenge are equal.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        (&self.method, &self.mechanism, self.protocol(), self.server_id())
            == (&other.method, &other.mechanism, other.protocol(), other.server_id())
    }
}

/// Formats the methods of `offers` as Hadoop's error messages do: `[TOKEN, KERBEROS]`.
pub(crate) fn format_methods(offers: &[SaslAuth]) -> String {
    format!("[{}]", offers.iter().map(|offer| &*offer.method).collect::<Vec<_>>().join(", "))
}

/// Starts a frame in state WRAP. The caller appends the token.
pub(crate) fn put_wrap_header(sender: Endpoint, token_len: usize, out: &mut Output) {
    let message_len = 3 + encoded_len_varint(token_len as u64) + token_len;
    put_header(sender, encoded_len_varint(message_len as u64) + message_len, out);
    put_varint(out.tail(), message_len as u64);
    put_varint_field(out.tail(), STATE, SaslState::Wrap as u64);
    put_varint_field(out.tail(), TOKEN, token_len as u64);
}

/// Returns the token of a WRAP frame without copying it, or `None` if `frame` is not a SASL
/// message.
pub(crate) fn read_wrap_token(
    receiver: Endpoint,
    frame: &[u8],
) -> Result<Option<&[u8]>, DecodeError> {
    let (id, body) = match receiver {
        Endpoint::Client => {
            ResponseHeader::decode(frame).map(|(header, body)| (header.call_id, body))?
        }
        Endpoint::Server => {
            RequestHeader::decode(frame).map(|(header, body)| (header.call_id, body))?
        }
    };
    if id != call_id::SASL {
        return Ok(None);
    }
    let state_error =
        || DecodeError::malformed("after the handshake a SASL message must be a WRAP");
    read_wrap(body).map(Some).ok_or_else(state_error)
}

fn read_wrap(mut body: &[u8]) -> Option<&[u8]> {
    let mut fields = read_delimited(&mut body)?;
    let mut state = None;
    let mut token = None;
    while !fields.is_empty() {
        match read_varint(&mut fields)? {
            STATE => state = Some(read_varint(&mut fields)?),
            TOKEN => token = Some(read_delimited(&mut fields)?),
            other => fields = skip_value(other, fields)?,
        }
    }
    token.filter(|_| state == Some(SaslState::Wrap as u64))
}

fn put_header(sender: Endpoint, body_len: usize, out: &mut Output) {
    match sender {
        Endpoint::Client => {
            RequestHeader::for_control_frame(call_id::SASL, &[]).encode(body_len, out)
        }
        Endpoint::Server => ResponseHeader::for_control_frame(call_id::SASL).encode(body_len, out),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn wrap_frame_encoding_matches_prost(len in 0..20_000_usize, from_client: bool, state in 0..7) {
            let (sender, receiver) =
                if from_client { (Endpoint::Client, Endpoint::Server) } else { (Endpoint::Server, Endpoint::Client) };
            let token = vec![7; len];
            let mut expected = Output::new();
            let mut actual = Output::new();
            SaslMessage { state: Some(state), token: Some(token.clone()), auths: Vec::new() }
                .put_frame(sender, &mut expected);
            put_wrap_header(sender, len, &mut actual);
            actual.put_slice(&token);

            let expected = expected.into_bytes();
            let is_wrap = state == SaslState::Wrap as i32;
            prop_assert_eq!(actual.into_bytes() == expected, is_wrap);
            prop_assert_eq!(read_wrap_token(receiver, &expected[4..]).ok(), is_wrap.then_some(Some(&token[..])));
        }
    }
}
