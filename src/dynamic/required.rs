//! Checks that a message has its `required` fields, which prost-reflect does not.

use prost_reflect::{DynamicMessage, ReflectMessage as _, Value};

use super::error::Error;

/// Fails with the path of every required field that `message` or a message in it lacks.
pub(super) fn check_required(message: &DynamicMessage) -> Result<(), Error> {
    let paths = find_missing_fields(message);
    if paths.is_empty() {
        return Ok(());
    }
    let noun = if paths.len() == 1 { "field" } else { "fields" };
    let name = message.descriptor().name().to_owned();
    Err(Error(format!("{name} lacks the required {noun} {}", paths.join(", "))))
}

fn find_missing_fields(message: &DynamicMessage) -> Vec<String> {
    let descriptor = message.descriptor();
    let absent =
        descriptor.fields().filter(|field| field.is_required() && !message.has_field(field));
    let mut paths: Vec<_> = absent.map(|field| field.name().to_owned()).collect();
    for (field, value) in message.fields() {
        paths
            .extend(find_missing_in_value(value).iter().map(|path| field.name().to_owned() + path));
    }
    for (extension, value) in message.extensions() {
        let nested_paths = find_missing_in_value(value);
        paths.extend(nested_paths.iter().map(|path| extension.json_name().to_owned() + path));
    }
    paths
}

/// Of a list or map, reports only the first incomplete element.
fn find_missing_in_value(value: &Value) -> Vec<String> {
    let is_incomplete = |paths: &Vec<String>| !paths.is_empty();
    let (prefix, paths) = match value {
        Value::Message(message) => (".", Some(find_missing_fields(message))),
        Value::List(list) => ("[]", list.iter().map(find_missing_in_value).find(is_incomplete)),
        Value::Map(map) => ("[]", map.values().map(find_missing_in_value).find(is_incomplete)),
        _ => return Vec::new(),
    };
    paths.into_iter().flatten().map(|path| format!("{prefix}{path}")).collect()
}
