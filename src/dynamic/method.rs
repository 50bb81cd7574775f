//! A protobuf method, with the conversions between text and its requests and responses.

use std::io;

use bytes::Buf;
use prost::Message as _;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use ringcall_proto::wire::Raw;

use super::error::Error;
use super::printer::{OutputStyle, write_message, write_template};
use super::request;
use super::required::check_required;

/// A service method, with JSON conversion for its requests and responses.
///
/// A request is encoded exactly as written, or the error names the field that prevents it.
#[derive(Clone, Debug)]
pub struct ProtoMethod(pub(super) MethodDescriptor);

impl ProtoMethod {
    /// Returns the method's name on the wire.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Returns the method's definition, which leads to those of its messages.
    pub fn descriptor(&self) -> &MethodDescriptor {
        &self.0
    }

    /// Encodes `json` as a request body. Fails if a required field is missing.
    pub fn request(&self, json: &str) -> Result<Raw, Error> {
        encode_request(&request::parse_json(&self.0.input(), json)?)
    }

    /// Encodes arguments such as `src=/a`, `masked.perm=0755`, `aclSpec[0].name=bob` and
    /// `srcs:=["/a","/b"]` as a request body. Fails if a required field is missing.
    pub fn request_from_fields(&self, arguments: &[impl AsRef<str>]) -> Result<Raw, Error> {
        encode_request(&request::parse_assignments(&self.0.input(), arguments)?)
    }

    /// Encodes a request body with no field set.
    pub fn empty_request(&self) -> Result<Raw, Error> {
        encode_request(&DynamicMessage::new(self.0.input()))
    }

    /// Writes JSON that [`request`](Self::request) takes and that names every field of the
    /// request. A field that may be unset is `null`.
    pub fn write_request_template(&self, output: impl io::Write) -> io::Result<()> {
        write_template(&self.0.input(), output)
    }

    /// Writes a response as indented JSON, with the field names of the `.proto` file. Fields are
    /// in the order of their numbers, and maps in the order of their keys.
    pub fn write_response(&self, Raw(body): Raw, output: impl io::Write) -> io::Result<()> {
        let message = self.decode_response(body).map_err(io::Error::other)?;
        write_message(&message, OutputStyle::Json, output)
    }

    /// Like [`write_response`](Self::write_response), but writes HDFS's file names as text and its
    /// modes in octal, and escapes every control character. The result may not be valid JSON.
    pub fn write_response_for_terminal(
        &self,
        Raw(body): Raw,
        output: impl io::Write,
    ) -> io::Result<()> {
        let message = self.decode_response(body).map_err(io::Error::other)?;
        write_message(&message, OutputStyle::Terminal, output)
    }

    /// Checks that `body` decodes as this method's response and has every required field.
    pub fn check_response(&self, body: &[u8]) -> Result<(), Error> {
        self.decode_response(body).map(drop)
    }

    /// Decodes `body` as this method's response. Fails if a required field is missing.
    pub fn decode_response(&self, body: impl Buf) -> Result<DynamicMessage, Error> {
        let mut message = DynamicMessage::new(self.0.output());
        message.merge_length_delimited(body).map_err(|reason| {
            Error(format!("the response is not a {}: {reason}", self.0.output().name()))
        })?;
        check_required(&message).map(|()| message)
    }
}

fn encode_request(message: &DynamicMessage) -> Result<Raw, Error> {
    check_required(message).map(|()| Raw(message.encode_length_delimited_to_vec().into()))
}
