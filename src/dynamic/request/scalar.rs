//! Converts a [`Node`] to a number, bool, string, `bytes` or enum value.

use std::fmt::Display;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use prost_reflect::{EnumDescriptor, Kind, Syntax, Value};
use ringcall_proto::float::parse_float;

use super::field_error::FieldError;
use super::node::Node;

/// `kind` is not a message.
pub(super) fn convert_scalar(kind: &Kind, node: Node) -> Result<Value, FieldError> {
    Ok(match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
            Value::I32(convert_integer(&node, i32::MIN, i32::MAX)?)
        }
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            Value::I64(convert_integer(&node, i64::MIN, i64::MAX)?)
        }
        Kind::Uint32 | Kind::Fixed32 => Value::U32(convert_integer(&node, 0, u32::MAX)?),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(convert_integer(&node, 0, u64::MAX)?),
        Kind::Float => Value::F32(convert_float(&node, "a float")?),
        Kind::Double => Value::F64(convert_float(&node, "a double")?),
        Kind::Bool => Value::Bool(match &node {
            Node::Bool(value) => *value,
            Node::Text(text) if let Ok(value) = text.parse() => value,
            _ => return Err(node.reject("true or false")),
        }),
        Kind::String => match node {
            Node::String(text) | Node::Text(text) => Value::String(text),
            _ => return Err(node.reject("a string")),
        },
        Kind::Bytes => Value::Bytes(convert_bytes(node)?.into()),
        Kind::Enum(descriptor) => Value::EnumNumber(convert_enum(descriptor, &node)?),
        Kind::Message(_) => return Err(node.reject("an object")),
    })
}

/// Converts a file mode. Text with a leading `0` is octal.
pub(super) fn convert_mode(node: &Node) -> Result<Value, FieldError> {
    let is_octal = |text: &str| !text.is_empty() && text.chars().all(|digit| digit.is_digit(8));
    let mode = match node {
        Node::String(text) | Node::Text(text) if text.len() > 1 && text.starts_with('0') => {
            let digits = Some(text.strip_prefix("0o").unwrap_or(text)).filter(|it| is_octal(it));
            let mode = digits.and_then(|digits| u32::from_str_radix(digits, 8).ok());
            mode.ok_or_else(|| node.reject("an octal mode such as 0755"))?
        }
        // chmod reads these digits as octal, and protobuf as decimal.
        Node::String(text) | Node::Text(text) if text.len() > 1 && is_octal(text) => {
            return Err(FieldError::new(format!(
                "{text} is ambiguous; write 0{text} for octal, or a JSON number for decimal"
            )));
        }
        _ => convert_integer(node, 0, u32::MAX)?,
    };
    Ok(Value::U32(mode))
}

fn get_number_text(node: &Node) -> Option<&str> {
    match node {
        Node::Number(text) | Node::String(text) | Node::Text(text) => Some(text),
        _ => None,
    }
}

/// `min` and `max` are the limits of `T`.
fn convert_integer<T: TryFrom<i128> + Display>(
    node: &Node,
    min: T,
    max: T,
) -> Result<T, FieldError> {
    let integer = get_number_text(node).and_then(parse_integer);
    integer
        .and_then(|integer| T::try_from(integer).ok())
        .ok_or_else(|| node.reject(&format!("an integer from {min} to {max}")))
}

/// Parses a decimal number whose exact value is an integer, such as `15`, `15.0` or `1.5e1`.
fn parse_integer(text: &str) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if whole.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_end_matches('0');
    let scale =
        i128::from(exponent.parse::<i64>().ok()?) + whole.len() as i128 - significant.len() as i128;
    if significant.is_empty() {
        return Some(0);
    }
    let power = 10_i128.checked_pow(scale.try_into().ok()?)?;
    let magnitude = significant.parse::<i128>().ok()?.checked_mul(power)?;
    Some(if mantissa.starts_with('-') { -magnitude } else { magnitude })
}

fn convert_float<T: FromStr + Into<f64> + Copy>(node: &Node, name: &str) -> Result<T, FieldError> {
    let value = get_number_text(node).and_then(parse_float);
    value.ok_or_else(|| node.reject(&format!("a number that {name} can hold")))
}

fn convert_bytes(node: Node) -> Result<Vec<u8>, FieldError> {
    let decoded = match node {
        Node::Text(text) => return Ok(text.into_bytes()),
        Node::String(ref text) => STANDARD_PAD_INDIFFERENT
            .decode(text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text))
            .ok(),
        _ => None,
    };
    decoded.ok_or_else(|| node.reject("bytes as a base64 string"))
}

fn convert_enum(descriptor: &EnumDescriptor, node: &Node) -> Result<i32, FieldError> {
    // A proto2 decoder ignores a number that the enum does not define.
    let is_open = descriptor.parent_file().syntax() == Syntax::Proto3;
    let number = match node {
        Node::Null if descriptor.full_name() == "google.protobuf.NullValue" => Some(0),
        Node::String(name) | Node::Text(name)
            if let Some(value) = descriptor.get_value_by_name(name) =>
        {
            Some(value.number())
        }
        _ => convert_integer(node, i32::MIN, i32::MAX)
            .ok()
            .filter(|&number| is_open || descriptor.get_value(number).is_some()),
    };
    number.ok_or_else(|| {
        let names: Vec<_> = descriptor.values().map(|value| value.name().to_owned()).collect();
        node.reject(&format!("one of {}", names.join(", ")))
    })
}
