//! Parses JSON to a [`Node`]. `serde_json::Value` would round numbers and drop duplicate keys.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field_error::FieldError;
use super::node::{Node, check_depth};

/// Parses `text`, which is a value `depth` levels below the request.
pub(super) fn parse_json(text: &str, depth: usize) -> Result<Node, FieldError> {
    parse_value(deserialize(text)?, depth)
}

fn parse_value(value: &RawValue, depth: usize) -> Result<Node, FieldError> {
    check_depth(depth)?;
    let text = value.get();
    Ok(match text.as_bytes().first() {
        Some(b'n') => Node::Null,
        Some(b't' | b'f') => Node::Bool(deserialize(text)?),
        Some(b'"') => Node::String(deserialize(text)?),
        Some(b'[') => {
            let elements = deserialize::<Vec<&RawValue>>(text)?.into_iter().enumerate();
            let nodes = elements.map(|(index, element)| {
                parse_value(element, depth + 1).map_err(|error| error.in_element(index))
            });
            Node::List(nodes.collect::<Result<_, _>>()?)
        }
        Some(b'{') => {
            let members = deserialize::<RawMembers<'_>>(text)?.0.into_iter().map(|(key, value)| {
                let node = parse_value(value, depth + 1).map_err(|error| error.in_field(&key))?;
                Ok((key, node))
            });
            Node::Object(members.collect::<Result<_, _>>()?)
        }
        _ => Node::Number(text.to_owned()),
    })
}

fn deserialize<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, FieldError> {
    serde_json::from_str(text).map_err(FieldError::new)
}

/// The members of an object, with their values unparsed. It is its own visitor.
struct RawMembers<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for RawMembers<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for RawMembers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
