//! Builds a request from JSON or from `FIELD=VALUE` arguments. Input is either represented exactly
//! or rejected, with the path of the field.

mod field_error;

mod node;

mod json;
mod scalar;

mod assignments;
mod message;

use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::error::Error;

/// Parses `text` in protobuf's JSON mapping.
pub(super) fn parse_json(
    descriptor: &MessageDescriptor,
    text: &str,
) -> Result<DynamicMessage, Error> {
    json::parse_json(text.trim_start_matches('\u{feff}'), 0)
        .and_then(|node| message::convert_message(descriptor, node))
        .map_err(|error| Error(format!("the JSON is not a {}: {error}", descriptor.name())))
}

/// Parses `FIELD=VALUE` and `FIELD:=JSON` arguments.
pub(super) fn parse_assignments(
    descriptor: &MessageDescriptor,
    arguments: &[impl AsRef<str>],
) -> Result<DynamicMessage, Error> {
    let mut members = Vec::new();
    let parsed = arguments
        .iter()
        .try_for_each(|argument| assignments::add_assignment(&mut members, argument.as_ref()));
    parsed
        .and_then(|()| message::convert_members(descriptor, members))
        .map_err(|error| Error(format!("the arguments are not a {}: {error}", descriptor.name())))
}
