//! Applies a message's schema to a [`Node`].

use std::collections::{HashMap, HashSet};

use prost::Message as _;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::field_error::FieldError;
use super::node::{Members, Node};
use super::scalar::{convert_mode, convert_scalar};
use crate::dynamic::hdfs_fields;
use crate::dynamic::required::check_required;
use crate::dynamic::well_known::{JsonForm, has_null_value};

/// Converts `node` by protobuf's JSON mapping, which gives well-known types their own forms.
pub(super) fn convert_message(
    descriptor: &MessageDescriptor,
    node: Node,
) -> Result<DynamicMessage, FieldError> {
    let (name, node) = match (JsonForm::of(descriptor), node) {
        (JsonForm::Object, Node::Object(members)) => return convert_members(descriptor, members),
        (JsonForm::Any, Node::Object(members)) => return convert_any(descriptor, members),
        (JsonForm::Object | JsonForm::Any, node @ Node::Text(_)) => {
            return Err(node.reject("FIELD.NAME=VALUE or FIELD:=JSON for a message"));
        }
        (JsonForm::Object | JsonForm::Any, node) => return Err(node.reject("an object")),
        (JsonForm::String, node) => return convert_string_form(descriptor, &node),
        (JsonForm::Field(name), node) => (name, node),
        (JsonForm::Value, node) => {
            let name = match node {
                Node::Null => "null_value",
                Node::Bool(_) => "bool_value",
                Node::Number(_) => "number_value",
                Node::String(_) | Node::Text(_) => "string_value",
                Node::List(_) => "list_value",
                Node::Object(_) => "struct_value",
            };
            (name, node)
        }
    };
    let field = find_field(descriptor, name)?;
    let mut message = DynamicMessage::new(descriptor.clone());
    message.set_field(&field, convert_field(&field, node)?);
    Ok(message)
}

/// Converts `members`, which are named after the fields and extensions of `descriptor`.
pub(super) fn convert_members(
    descriptor: &MessageDescriptor,
    members: Members,
) -> Result<DynamicMessage, FieldError> {
    let mut builder = MessageBuilder {
        message: DynamicMessage::new(descriptor.clone()),
        given_numbers: HashSet::new(),
    };
    for (name, node) in members {
        builder.add_member(descriptor, &name, node).map_err(|error| error.in_field(&name))?;
    }
    Ok(builder.message)
}

struct MessageBuilder {
    message: DynamicMessage,
    /// The numbers of the fields that have had a member, even a null one.
    given_numbers: HashSet<u32>,
}

impl MessageBuilder {
    fn add_member(
        &mut self,
        descriptor: &MessageDescriptor,
        name: &str,
        node: Node,
    ) -> Result<(), FieldError> {
        if let Some(extension) = descriptor.get_extension_by_json_name(name) {
            self.mark_given(extension.number())?;
            let value = match node {
                Node::Null => return Ok(()),
                _ if extension.is_list() => convert_list(&extension.kind(), node)?,
                _ => convert_single(&extension.kind(), node)?,
            };
            self.message.set_extension(&extension, value);
            return Ok(());
        }
        let field = find_field(descriptor, name)?;
        // Each `FIELD=VALUE` of a repeated field appends one element.
        if matches!(node, Node::Text(_))
            && let Some(list) = field.is_list().then(|| self.message.get_field_mut(&field))
            && let Value::List(list) = list
        {
            list.push(convert_single(&field.kind(), node)?);
            self.given_numbers.insert(field.number());
            return Ok(());
        }
        self.mark_given(field.number())?;
        if matches!(node, Node::Null) && !has_null_value(&field) {
            return Ok(());
        }
        if let Some(oneof) = field.containing_oneof()
            && let Some(other) = oneof.fields().find(|other| self.message.has_field(other))
        {
            return Err(FieldError::new(format!(
                "{} is set too, and the oneof {} takes one field",
                other.name(),
                oneof.name()
            )));
        }
        self.message.set_field(&field, convert_field(&field, node)?);
        Ok(())
    }

    fn mark_given(&mut self, number: u32) -> Result<(), FieldError> {
        self.given_numbers
            .insert(number)
            .then_some(())
            .ok_or_else(|| FieldError::new("given twice"))
    }
}

fn find_field(descriptor: &MessageDescriptor, name: &str) -> Result<FieldDescriptor, FieldError> {
    let field = descriptor.get_field_by_name(name);
    field.or_else(|| descriptor.get_field_by_json_name(name)).ok_or_else(|| {
        let names: Vec<_> = descriptor.fields().map(|field| field.name().to_owned()).collect();
        let names = if names.is_empty() { "no fields".to_owned() } else { names.join(", ") };
        FieldError::new(format!("no such field; {} has {names}", descriptor.name()))
    })
}

fn convert_field(field: &FieldDescriptor, node: Node) -> Result<Value, FieldError> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => convert_map(&entry, node),
        kind if field.is_list() => convert_list(&kind, node),
        Kind::Uint32 if hdfs_fields::is_mode(field) => convert_mode(&node),
        kind => match convert_single(&kind, node)? {
            // prost-reflect takes -0 for the default value, and would omit it.
            value if !field.supports_presence() && is_negative_zero(&value) => {
                Err(FieldError::new("a proto3 field without `optional` cannot send -0"))
            }
            value => Ok(value),
        },
    }
}

fn is_negative_zero(value: &Value) -> bool {
    let float = value.as_f64().or(value.as_f32().map(f64::from));
    float.is_some_and(|float| float == 0.0 && float.is_sign_negative())
}

fn convert_single(kind: &Kind, node: Node) -> Result<Value, FieldError> {
    match kind {
        Kind::Message(descriptor) => convert_message(descriptor, node).map(Value::Message),
        _ => convert_scalar(kind, node),
    }
}

fn convert_list(kind: &Kind, node: Node) -> Result<Value, FieldError> {
    let Node::List(elements) = node else { return Err(node.reject("a list")) };
    let values = elements.into_iter().enumerate().map(|(index, element)| {
        convert_single(kind, element).map_err(|error| error.in_element(index))
    });
    values.collect::<Result<_, _>>().map(Value::List)
}

fn convert_map(entry: &MessageDescriptor, node: Node) -> Result<Value, FieldError> {
    let Node::Object(members) = node else { return Err(node.reject("an object")) };
    let key_kind = entry.map_entry_key_field().kind();
    let value_kind = entry.map_entry_value_field().kind();
    let mut map = HashMap::new();
    for (name, node) in members {
        let insert_entry = || {
            let key = convert_scalar(&key_kind, Node::Text(name.clone()))?.into_map_key();
            let key = key.ok_or_else(|| FieldError::new("not a map key"))?;
            match map.insert(key, convert_single(&value_kind, node)?) {
                Some(_) => Err(FieldError::new("given twice")),
                None => Ok(()),
            }
        };
        insert_entry().map_err(|error| error.in_field(&name))?;
    }
    Ok(Value::Map(map))
}

/// Converts a `Timestamp`, `Duration` or `FieldMask`.
fn convert_string_form(
    descriptor: &MessageDescriptor,
    node: &Node,
) -> Result<DynamicMessage, FieldError> {
    let (Node::String(text) | Node::Text(text)) = node else { return Err(node.reject("a string")) };
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
        return Err(node.reject("whole nanoseconds"));
    }
    DynamicMessage::deserialize(descriptor.clone(), serde_json::Value::from(text.as_str()))
        .map_err(FieldError::new)
}

fn convert_any(
    descriptor: &MessageDescriptor,
    mut members: Members,
) -> Result<DynamicMessage, FieldError> {
    let index = members.iter().position(|(name, _)| name == "@type");
    let (_, url) = members.remove(index.ok_or_else(|| FieldError::new("@type is missing"))?);
    let (url, packed_type) = match &url {
        Node::String(text) | Node::Text(text)
            if let Some((_, name)) = text.rsplit_once('/')
                && let Some(packed_type) = descriptor.parent_pool().get_message_by_name(name) =>
        {
            (text.clone(), packed_type)
        }
        _ => return Err(url.reject("the URL of a known message type").in_field("@type")),
    };
    let packed = if JsonForm::of(&packed_type) == JsonForm::Object {
        convert_members(&packed_type, members)?
    } else {
        match <[_; 1]>::try_from(members) {
            Ok([(name, node)]) if name == "value" => {
                convert_message(&packed_type, node).map_err(|error| error.in_field("value"))?
            }
            _ => return Err(FieldError::new(format!("{url} takes only @type and value"))),
        }
    };
    check_required(&packed).map_err(FieldError::new)?;
    let mut message = DynamicMessage::new(descriptor.clone());
    message.set_field(&find_field(descriptor, "type_url")?, Value::String(url));
    let bytes = Value::Bytes(packed.encode_to_vec().into());
    message.set_field(&find_field(descriptor, "value")?, bytes);
    Ok(message)
}
