//! Encodes requests from text, and validates responses.

use anyhow::{Context, Result, ensure};
use ringcall::Bytes;
use ringcall::codec::{Encode, Output};
use ringcall::dynamic::ProtoMethod;
use ringcall::hadoop::hdfs::{GetFileInfoRequest, GetListingRequest};
use ringcall::prost::Message;
use ringcall::writable::Argument;

use super::effect::check_message_length;
use crate::units;

pub enum Encoding {
    /// JSON, for a method with a schema.
    Json(ProtoMethod),
    /// `FIELD=VALUE` texts, for a method with a schema.
    Fields(ProtoMethod),
    /// A text for each argument.
    Writable,
    /// A time, for `sleep` and `spin`.
    Micros,
    /// A `BytesValue`, for `fail`.
    Text,
    /// A protobuf message with no field set.
    Empty,
    /// A path, for a NameNode's `getFileInfo`.
    FileInfo,
    /// A path, for a NameNode's `getListing`.
    Listing,
}

impl Encoding {
    pub fn get_schema(&self) -> Option<&ProtoMethod> {
        match self {
            Self::Json(method) | Self::Fields(method) => Some(method),
            _ => None,
        }
    }

    /// `Fields` and `Writable` take any number of `texts`, `Empty` none, and the others one.
    pub fn encode(&self, texts: &[String]) -> Result<Bytes> {
        let text = texts.first().map_or("", String::as_str);
        let bytes = match self {
            Self::Json(method) => return Ok(method.request(text)?.0),
            Self::Fields(method) => return Ok(method.request_from_fields(texts)?.0),
            Self::Writable => {
                let mut output = Output::new();
                texts
                    .iter()
                    .map(|text| text.parse())
                    .collect::<Result<Vec<Argument>, _>>()?
                    .encode(&mut output)?;
                return Ok(output.into_bytes());
            }
            Self::Micros => parse_micros(text)?.encode_length_delimited_to_vec(),
            Self::Text => text.to_owned().encode_length_delimited_to_vec(),
            Self::Empty => ().encode_length_delimited_to_vec(),
            Self::FileInfo => {
                GetFileInfoRequest { src: text.into() }.encode_length_delimited_to_vec()
            }
            Self::Listing => GetListingRequest { src: text.into(), ..Default::default() }
                .encode_length_delimited_to_vec(),
        };
        Ok(bytes.into())
    }

    pub fn validate_response(&self, body: &[u8]) -> Result<()> {
        match self {
            Self::Json(method) | Self::Fields(method) => method.check_response(body)?,
            // The value is not decoded, because its class may be known only to the server.
            Self::Writable => ensure!(!body.is_empty(), "the response has no value"),
            _ => check_message_length(body)?,
        }
        Ok(())
    }
}

/// A number without a unit is in microseconds, as in the request message.
fn parse_micros(text: &str) -> Result<u32> {
    let micros = match text.trim().parse() {
        Ok(micros) => micros,
        Err(_) => {
            let time = units::parse_duration(text)?;
            ensure!(
                time.subsec_nanos() % 1000 == 0,
                "{text} is not a whole number of microseconds"
            );
            time.as_micros()
        }
    };
    u32::try_from(micros).ok().context("the duration exceeds 2^32 - 1 microseconds")
}
