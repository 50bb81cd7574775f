//! Prints messages in protobuf's JSON mapping. prost-reflect's serializer would print the entries
//! of a map in a different order each time.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage as _,
    SerializeOptions, Value,
};

use super::hdfs_fields;
use super::terminal::{escape_for_terminal, quote_for_terminal};
use super::well_known::{JsonForm, has_null_value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OutputStyle {
    Json,
    /// Like JSON, but with file names as text, modes in octal, and no control character.
    Terminal,
}

/// Writes `message` indented, with fields in the order of their numbers and maps sorted by key.
pub(super) fn write_message(
    message: &DynamicMessage,
    style: OutputStyle,
    output: impl Write,
) -> io::Result<()> {
    Printer { output, style, depth: 0 }.write_message(message)
}

/// Writes the JSON of the smallest valid message of type `descriptor`, in which every field that
/// may be unset is `null`.
pub(super) fn write_template(descriptor: &MessageDescriptor, output: impl Write) -> io::Result<()> {
    Printer { output, style: OutputStyle::Json, depth: 0 }.write_template(descriptor, &[])
}

struct Printer<W> {
    output: W,
    style: OutputStyle,
    depth: usize,
}

impl<W: Write> Printer<W> {
    fn write_message(&mut self, message: &DynamicMessage) -> io::Result<()> {
        let descriptor = message.descriptor();
        match JsonForm::of(&descriptor) {
            JsonForm::Object => {}
            JsonForm::Field(name) if let Some(field) = descriptor.get_field_by_name(name) => {
                return self.write_value(&field.kind(), &message.get_field(&field));
            }
            _ => return self.write_well_known(message),
        }
        let fields = message
            .fields()
            .map(|(field, value)| (field.name().to_owned(), field.kind(), Some(field), value));
        let extensions = message.extensions().map(|(extension, value)| {
            (extension.json_name().to_owned(), extension.kind(), None, value)
        });
        let members = fields.chain(extensions);
        self.write_items(['{', '}'], members, |printer, (name, kind, field, value)| {
            printer.write_key(&name)?;
            match field.and_then(|field| printer.format_hdfs_value(&field, value)) {
                Some(text) => printer.output.write_all(text.as_bytes()),
                None => printer.write_value(&kind, value),
            }
        })
    }

    /// `ancestors` are the messages that contain this one.
    fn write_template(
        &mut self,
        descriptor: &MessageDescriptor,
        ancestors: &[&MessageDescriptor],
    ) -> io::Result<()> {
        match JsonForm::of(descriptor) {
            JsonForm::Object if !ancestors.contains(&descriptor) => {}
            JsonForm::Object | JsonForm::Value => return write!(self.output, "null"),
            JsonForm::Any => return write!(self.output, r#"{{"@type": ""}}"#),
            _ => return self.write_well_known(&DynamicMessage::new(descriptor.clone())),
        }
        let ancestors = [ancestors, &[descriptor]].concat();
        // In a `google.protobuf.Value`, null would set the field.
        let fields = descriptor
            .fields()
            .filter(|field| field.containing_oneof().is_none() || !has_null_value(field));
        self.write_items(['{', '}'], fields, |printer, field| {
            printer.write_key(field.name())?;
            match field.kind() {
                _ if field.supports_presence() && !field.is_required() => {
                    write!(printer.output, "null")
                }
                Kind::Message(message) if field.is_required() => {
                    printer.write_template(&message, &ancestors)
                }
                Kind::Uint32 if hdfs_fields::is_mode(&field) => printer.write_string("0755"),
                kind => printer.write_value(&kind, &Value::default_value_for_field(&field)),
            }
        })
    }

    /// Writes a message whose JSON form prost-reflect has to compute.
    fn write_well_known(&mut self, message: &DynamicMessage) -> io::Result<()> {
        let options = SerializeOptions::new().use_proto_field_name(true);
        let mut json = message.serialize_with_options(serde_json::value::Serializer, &options)?;
        json.sort_all_objects();
        let text = format!("{json:#}").replace('\n', &format!("\n{}", "  ".repeat(self.depth)));
        match self.style {
            OutputStyle::Json => self.output.write_all(text.as_bytes()),
            OutputStyle::Terminal => self.output.write_all(escape_for_terminal(&text).as_bytes()),
        }
    }

    /// Returns the terminal's form of `value`, if it differs from the JSON mapping's.
    fn format_hdfs_value(&self, field: &FieldDescriptor, value: &Value) -> Option<String> {
        match value {
            _ if self.style == OutputStyle::Json => None,
            Value::U32(mode) if hdfs_fields::is_mode(field) => Some(format!("\"0{mode:03o}\"")),
            Value::Bytes(text) if hdfs_fields::is_text(field) => Some(quote_for_terminal(text)),
            _ => None,
        }
    }

    fn write_value(&mut self, kind: &Kind, value: &Value) -> io::Result<()> {
        match value {
            Value::Bool(value) => write!(self.output, "{value}"),
            Value::I32(value) => write!(self.output, "{value}"),
            Value::U32(value) => write!(self.output, "{value}"),
            Value::I64(value) => write!(self.output, "\"{value}\""),
            Value::U64(value) => write!(self.output, "\"{value}\""),
            Value::F32(value) => self.write_float(*value),
            Value::F64(value) => self.write_float(*value),
            Value::String(text) => self.write_string(text),
            Value::Bytes(bytes) => {
                write!(self.output, "\"{}\"", Base64Display::new(bytes, &STANDARD))
            }
            Value::EnumNumber(number) => {
                match kind.as_enum().and_then(|descriptor| descriptor.get_value(*number)) {
                    Some(value) if value.full_name() == "google.protobuf.NULL_VALUE" => {
                        write!(self.output, "null")
                    }
                    Some(value) => self.write_string(value.name()),
                    None => write!(self.output, "{number}"),
                }
            }
            Value::Message(message) => self.write_message(message),
            Value::List(list) => self
                .write_items(['[', ']'], list, |printer, value| printer.write_value(kind, value)),
            Value::Map(map) => {
                let value_kind = kind.as_message().map(|it| it.map_entry_value_field().kind());
                let mut entries = Vec::from_iter(map);
                entries.sort_unstable_by_key(|(key, _)| *key);
                self.write_items(['{', '}'], entries, |printer, (key, value)| {
                    printer.write_key(&format_map_key(key))?;
                    printer.write_value(value_kind.as_ref().unwrap_or(kind), value)
                })
            }
        }
    }

    fn write_float<T: serde::Serialize + Into<f64> + Copy>(&mut self, value: T) -> io::Result<()> {
        match value.into() {
            f64::INFINITY => self.write_string("Infinity"),
            f64::NEG_INFINITY => self.write_string("-Infinity"),
            wide if wide.is_nan() => self.write_string("NaN"),
            _ => Ok(serde_json::to_writer(&mut self.output, &value)?),
        }
    }

    fn write_string(&mut self, text: &str) -> io::Result<()> {
        match self.style {
            OutputStyle::Json => Ok(serde_json::to_writer(&mut self.output, text)?),
            OutputStyle::Terminal => write!(self.output, "{}", quote_for_terminal(text.as_bytes())),
        }
    }

    fn write_key(&mut self, key: &str) -> io::Result<()> {
        self.write_string(key)?;
        self.output.write_all(b": ")
    }

    /// Writes `items` between two brackets, one on each line.
    fn write_items<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = T>,
        write_item: impl Fn(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        write!(self.output, "{open}")?;
        let mut separator = "";
        self.depth += 1;
        for item in items {
            write!(self.output, "{separator}\n{:1$}", "", 2 * self.depth)?;
            write_item(self, item)?;
            separator = ",";
        }
        self.depth -= 1;
        if !separator.is_empty() {
            write!(self.output, "\n{:1$}", "", 2 * self.depth)?;
        }
        write!(self.output, "{close}")
    }
}

fn format_map_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
