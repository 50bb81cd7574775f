//! What a successful response says about its call, found without decoding the whole message.

use anyhow::{Error, Result, ensure};
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall::prost;
use ringcall_proto::wire::{FieldValue, iterate_fields};

/// The failure class of an invalid response.
pub const BAD_RESPONSE: &str = "wrong reply";

/// Whether a call found or changed anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The protocol is not HDFS's.
    Unknown,
    Present,
    Absent,
}

/// How a method reports that it did nothing.
#[derive(Clone, Copy)]
pub enum EffectCheck {
    Unknown,
    /// Only with an exception.
    Exception,
    /// Field 1 of its response is absent or false.
    FirstField,
}

/// Why a response without an exception fails its call.
#[derive(Debug, thiserror::Error)]
pub enum ResponseError {
    #[error("{0:#}")]
    Invalid(#[from] Error),
    #[error("a later step needs {{{{{placeholder}}}}}, but {reason}")]
    MissingValue { placeholder: String, reason: &'static str },
}

impl EffectCheck {
    pub fn select(protocol: &str, method: &str) -> Self {
        match method {
            _ if protocol != CLIENT_PROTOCOL => Self::Unknown,
            // These return no value for a missing path.
            "getFileInfo" | "getFileLinkInfo" | "getLocatedFileInfo" | "getListing"
            | "getBlockLocations" => Self::FirstField,
            // These return false.
            "mkdirs" | "delete" | "rename" | "setReplication" | "complete" => Self::FirstField,
            _ => Self::Exception,
        }
    }

    #[inline]
    pub fn find_effect(self, response: &[u8]) -> Effect {
        let is_result = |(number, value)| number == 1 && value != FieldValue::Varint(0);
        match self {
            Self::Unknown => Effect::Unknown,
            Self::FirstField if !iterate_fields(response).any(is_result) => Effect::Absent,
            Self::FirstField | Self::Exception => Effect::Present,
        }
    }
}

impl ResponseError {
    pub fn class(&self) -> &'static str {
        match self {
            Self::Invalid(_) => BAD_RESPONSE,
            Self::MissingValue { .. } => "missing value",
        }
    }
}

/// Checks that `response` holds as many bytes as its length prefix declares.
pub fn check_message_length(mut response: &[u8]) -> Result<()> {
    let length = prost::decode_length_delimiter(&mut response).ok();
    ensure!(
        length.is_some_and(|length| length <= response.len()),
        "the response message is truncated"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_value_and_false_result_have_no_effect() {
        for (protocol, method, response, expected) in [
            (CLIENT_PROTOCOL, "getFileInfo", &b"\x00"[..], Effect::Absent),
            (CLIENT_PROTOCOL, "getListing", b"\x02\x0a\x00", Effect::Present),
            (CLIENT_PROTOCOL, "delete", b"\x02\x08\x00", Effect::Absent),
            (CLIENT_PROTOCOL, "delete", b"\x04\x10\x00\x08\x01", Effect::Present),
            (CLIENT_PROTOCOL, "truncate", b"\x02\x08\x00", Effect::Present),
            ("org.example.Store", "delete", b"\x02\x08\x00", Effect::Unknown),
        ] {
            assert_eq!(EffectCheck::select(protocol, method).find_effect(response), expected);
        }
    }
}
