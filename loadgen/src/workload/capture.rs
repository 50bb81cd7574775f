//! A value of a reply that a later step uses, as in `{{create.fs.fileId}}`.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ringcall::codec::{Decode, Input};
use ringcall::dynamic::prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value,
};
use ringcall::writable;

use super::effect::ResponseError;
use super::encoding::Encoding;
use super::template::Syntax;

pub struct Capture {
    placeholder: String,
    /// The index of the variable that receives the value.
    variable: usize,
    /// Each field from the response down, with an index if it is repeated.
    path: Vec<(FieldDescriptor, Option<usize>)>,
    /// Of the request that uses the value: bytes are base64 in JSON, and text elsewhere.
    syntax: Syntax,
}

impl Capture {
    /// `placeholder` is the step's name, followed by the path of a field of its response.
    pub fn new(
        placeholder: &str,
        encoding: Option<&Encoding>,
        syntax: Syntax,
        variable: usize,
    ) -> Result<Self> {
        let parts = placeholder.split('.').skip(1);
        let path = match encoding.and_then(Encoding::get_schema) {
            Some(method) => resolve_path(method.descriptor().output(), parts)?,
            None if matches!(encoding, Some(Encoding::Writable)) => {
                ensure!(parts.count() == 0, "the reply of a Writable method has no fields");
                Vec::new()
            }
            None => bail!("the reply has no schema; give one with --proto"),
        };
        Ok(Self { placeholder: placeholder.into(), variable, path, syntax })
    }

    /// A value of the right type, with which later requests are checked before the run. A message
    /// has none, because it may have required fields.
    pub fn get_sample(&self) -> Option<String> {
        let (field, _) = self.path.last()?;
        let kind = field.kind();
        let value = Value::default_value(&kind);
        kind.as_message().is_none().then(|| self.format_value(&value, field).ok())?
    }

    fn extract_from(
        &self,
        message: &DynamicMessage,
        path: &[(FieldDescriptor, Option<usize>)],
    ) -> Result<String, &'static str> {
        const ABSENT: &str = "the reply does not have it";
        let Some(((field, index), rest)) = path.split_first() else {
            return serde_json::to_string(message).map_err(|_| "it has no JSON form");
        };
        if field.supports_presence() && !message.has_field(field) {
            return Err(ABSENT);
        }
        let value = message.get_field(field);
        let value = match index {
            Some(index) => value.as_list().and_then(|list| list.get(*index)).ok_or(ABSENT)?,
            None => &value,
        };
        match value {
            Value::Message(message) => self.extract_from(message, rest),
            value => self.format_value(value, field),
        }
    }

    fn format_value(&self, value: &Value, field: &FieldDescriptor) -> Result<String, &'static str> {
        Ok(match value {
            Value::String(text) => text.clone(),
            Value::Bytes(bytes) if self.syntax == Syntax::Json => BASE64_STANDARD.encode(bytes),
            Value::Bytes(bytes) => str::from_utf8(bytes)
                .map_err(|_| "it is not UTF-8 text; use it in JSON, which takes base64")?
                .into(),
            Value::EnumNumber(number) => (field.kind().as_enum())
                .and_then(|descriptor| descriptor.get_value(*number))
                .map_or_else(|| number.to_string(), |value| value.name().into()),
            scalar => scalar.to_string(),
        })
    }
}

/// Stores the values of `captures` in `variables`.
pub fn capture_values(
    captures: &[Capture],
    encoding: &Encoding,
    response: &[u8],
    variables: &mut [String],
) -> Result<(), ResponseError> {
    let Some(method) = encoding.get_schema() else {
        let value = writable::Value::decode(&mut Input::new(response));
        let text = value.context("the reply cannot be decoded")?.to_string();
        for capture in captures {
            variables[capture.variable].clone_from(&text);
        }
        return Ok(());
    };
    let message = method.decode_response(response).map_err(anyhow::Error::from)?;
    for capture in captures {
        variables[capture.variable] =
            capture.extract_from(&message, &capture.path).map_err(|reason| {
                ResponseError::MissingValue { placeholder: capture.placeholder.clone(), reason }
            })?;
    }
    Ok(())
}

fn resolve_path<'a>(
    response: MessageDescriptor,
    parts: impl Iterator<Item = &'a str>,
) -> Result<Vec<(FieldDescriptor, Option<usize>)>> {
    let mut kind = Kind::Message(response);
    let mut path = Vec::new();
    for part in parts {
        let (name, index) = match part.strip_suffix(']').and_then(|part| part.split_once('[')) {
            Some((name, index)) => (name, Some(index.parse().context("invalid index")?)),
            None => (part, None),
        };
        let message = kind.as_message().with_context(|| format!("no message precedes {name}"))?;
        let field = message.get_field_by_name(name).or(message.get_field_by_json_name(name));
        let Some(field) = field else {
            let names: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
            bail!("{} has no field {name}; it has {}", message.name(), names.join(", "));
        };
        ensure!(!field.is_map(), "{name} is a map, which has no order");
        ensure!(!field.is_list() || index.is_some(), "{name} is repeated; write {name}[0]");
        ensure!(field.is_list() || index.is_none(), "{name} is not repeated");
        kind = field.kind();
        path.push((field, index));
    }
    Ok(path)
}
