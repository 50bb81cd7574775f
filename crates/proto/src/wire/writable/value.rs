//! Arguments and results whose types are known only at run time.

use std::fmt;
use std::str::FromStr;

use bytes::{BufMut, Bytes};

use super::class::{COMPACT_ARRAY, Class};
use super::limits::{read_count, read_each, write_count};
use super::name::{read_name, split_name, unknown_class_error};
use super::null;
use super::standard::{
    BooleanWritable, ByteWritable, BytesWritable, DoubleWritable, FloatWritable, IntWritable,
    LongWritable, NullWritable, ProtocolSignature, ShortWritable, Text, Utf8, VIntWritable,
    VLongWritable,
};
use super::string::{read_string, write_string};
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::float::parse_float;
use crate::wire::codec::{Decode, Encode, EncodeError};

/// An argument of any type. A `Vec` of them is a request.
///
/// | Text | Parses as |
/// |---|---|
/// | `1`, `1L`, `5000000000`, `1.5`, `true`, `hello` | `int`, `long`, `long`, `double`, `boolean`, `String` |
/// | `long:1`, `String:1`, `char:x`, `Text:hello`, `IntWritable:1` | that primitive or standard class, named in any case |
/// | `int[]:1,2,3`, `String[]:` | an array of one |
/// | `enum:org.example.Color.GREEN` | an enum's constant |
/// | `null:java.lang.String` | a null of that class |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument(Bytes);

impl Argument {
    /// Encodes `value` as an argument.
    pub fn new(value: &impl Writable) -> Result<Self, EncodeError> {
        Self::encode_with(|output| value.write_object(output))
    }

    fn encode_with(
        write: impl FnOnce(&mut Output) -> Result<(), EncodeError>,
    ) -> Result<Self, EncodeError> {
        let mut output = Output::new();
        write(&mut output)?;
        Ok(Self(output.into_bytes()))
    }

    /// Parses `text` as type `kind`. Returns `None` if `kind` is not a type name, in which case the
    /// colon is part of a string.
    fn parse_as(kind: &str, text: &str) -> Option<Result<Self, EncodeError>> {
        let find_class = |name| {
            STANDARD.iter().find(|standard| standard.get_simple_name().eq_ignore_ascii_case(name))
        };
        Some(match (kind, kind.strip_suffix("[]")) {
            ("enum", _) => Self::encode_with(|output| {
                let usage = || {
                    EncodeError::new("expected an enum argument in the form enum:CLASS.CONSTANT")
                };
                let (class, constant) = text.rsplit_once('.').ok_or_else(usage)?;
                write_string(class, output).and(write_string(constant, output))
            }),
            ("null", _) => Self::encode_with(|output| {
                null::write_null_prefix(output);
                write_string(
                    find_class(text).map_or(text, |standard| standard.class.element),
                    output,
                )
            }),
            (_, Some(element)) => (find_class(element)?.parse_array)(text),
            (_, None) => (find_class(kind)?.parse)(text),
        })
    }
}

impl FromStr for Argument {
    type Err = EncodeError;

    fn from_str(text: &str) -> Result<Self, EncodeError> {
        if let Some(typed) =
            text.split_once(':').and_then(|(kind, text)| Self::parse_as(kind, text))
        {
            return typed;
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let is_digits =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        if unsigned.strip_suffix('L').is_some_and(is_digits) {
            parse::<i64>(text.trim_end_matches('L'))
        } else if is_digits(unsigned) {
            parse::<i32>(text).or_else(|_| parse::<i64>(text))
        } else if unsigned.starts_with(|first: char| first.is_ascii_digit())
            && text.parse::<f64>().is_ok()
        {
            parse::<f64>(text)
        } else {
            parse::<bool>(text).or_else(|_| parse::<String>(text))
        }
    }
}

impl Encode for Vec<Argument> {
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError> {
        // The fingerprint is 0 because a dynamic call has no interface.
        0_i32.write(output)?;
        write_count(self.len(), output)?;
        for argument in self {
            output.put(argument.0.clone());
        }
        Ok(())
    }
}

/// A result of any primitive, enum, standard Writable or array of those.
///
/// It displays a string as it is, bytes in hexadecimal, and an array as `[1, "two"]`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `null`, `void` or a `NullWritable`.
    Null,
    /// A `boolean` or its Writable.
    Boolean(bool),
    /// An integer of any width, or its Writable.
    Integer(i64),
    /// A `float` or its Writable.
    Float(f32),
    /// A `double` or its Writable.
    Double(f64),
    /// A `String`, `char`, `Text` or enum constant.
    String(String),
    /// A `byte[]` or `BytesWritable`.
    Bytes(Bytes),
    /// Any other array. A `ProtocolSignature` is its version and its methods.
    Array(Vec<Value>),
}

/// The handling of a class that is not in `STANDARD`.
#[derive(Clone, Copy)]
enum CustomClasses<'a> {
    /// Decodes it as an enum if a constant name follows.
    AsEnums,
    /// Reports a mismatch if the predicate accepts the class name, and malformed input otherwise.
    Known(&'a dyn Fn(&[u8]) -> bool),
}

impl Decode for Value {
    fn decode(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Self::read(input, CustomClasses::AsEnums)
    }
}

impl Value {
    /// Consumes one object. An object of a non-standard class that `is_known` accepts cannot be
    /// skipped, and is a mismatch.
    pub(super) fn validate(
        input: &mut Input<'_>,
        is_known: &dyn Fn(&[u8]) -> bool,
    ) -> Result<(), DecodeError> {
        Self::read(input, CustomClasses::Known(is_known)).map(drop)
    }

    fn read(input: &mut Input<'_>, custom_classes: CustomClasses<'_>) -> Result<Self, DecodeError> {
        if null::skip_null(input)? || <()>::CLASS.skip(input) {
            return Ok(Self::Null);
        }
        if Bytes::CLASS.is_declared(input.rest()) {
            return Bytes::read_object(input).map(Self::Bytes);
        }
        let declared = read_name(input)?;
        if COMPACT_ARRAY.is(declared) {
            let element = read_name(input)?;
            let primitive =
                find_standard_class(element).filter(|standard| standard.class.is_primitive());
            return Self::read_array(
                input,
                primitive.ok_or_else(|| unknown_class_error(element))?.read,
            );
        }
        if declared.starts_with(b"[") {
            return Self::read_array(input, |input| Self::read(input, custom_classes));
        }
        if String::CLASS.is(declared) {
            return read_string(input).map(|text| Self::String(text.into()));
        }
        match find_standard_class(declared) {
            Some(standard) if standard.class.is_primitive() => (standard.read)(input),
            _ => Self::read_instance(declared, input, custom_classes),
        }
    }

    fn read_array(
        input: &mut Input<'_>,
        read: impl FnMut(&mut Input<'_>) -> Result<Self, DecodeError>,
    ) -> Result<Self, DecodeError> {
        let count = read_count::<Self>(input)?;
        read_each(count, input, read).map(Self::Array)
    }

    fn read_instance(
        declared: &[u8],
        input: &mut Input<'_>,
        custom_classes: CustomClasses<'_>,
    ) -> Result<Self, DecodeError> {
        let next = split_name(&mut input.rest()).unwrap_or_default();
        if let Some(standard) =
            find_standard_class(next).filter(|standard| !standard.class.is_primitive())
        {
            read_name(input)?;
            return (standard.read)(input);
        }
        let is_class_name = next.contains(&b'.') || next == declared;
        match custom_classes {
            CustomClasses::AsEnums if !next.is_empty() && next.len() <= 0xff && !is_class_name => {
                read_string(input).map(|constant| Self::String(constant.into()))
            }
            CustomClasses::Known(is_known) if is_known(declared) || is_known(next) => {
                Err(DecodeError::Mismatch("no method takes these arguments".into()))
            }
            _ => Err(unknown_class_error(if is_class_name { next } else { declared })),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::String(value) => f.write_str(value),
            Self::Bytes(bytes) => {
                bytes.chunks(4096).try_for_each(|chunk| f.write_str(&encode_hex(chunk)))
            }
            Self::Array(elements) => {
                f.write_str("[")?;
                for (index, element) in elements.iter().enumerate() {
                    f.write_str(if index == 0 { "" } else { ", " })?;
                    match element {
                        Self::String(text) => write!(f, "{text:?}")?,
                        other => write!(f, "{other}")?,
                    }
                }
                f.write_str("]")
            }
        }
    }
}

/// `{:x}` of a `Bytes` runs the formatter for each byte, which is slow for megabytes.
fn encode_hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

/// The decoder and text parsers of a class that every Hadoop process can load.
struct StandardClass {
    class: Class,
    /// Reads the field encoding.
    read: fn(&mut Input<'_>) -> Result<Value, DecodeError>,
    parse: fn(&str) -> Result<Argument, EncodeError>,
    parse_array: fn(&str) -> Result<Argument, EncodeError>,
}

impl StandardClass {
    const fn of<T: StandardValue>() -> Self {
        Self {
            class: T::CLASS,
            read: |input| T::read(input).map(T::into_value),
            parse: parse::<T>,
            parse_array: |text| {
                let elements = text.split(',').filter(|_| !text.is_empty()).map(from_text::<T>);
                Argument::new(&elements.collect::<Result<Vec<T>, _>>()?)
            },
        }
    }

    fn get_simple_name(&self) -> &'static str {
        self.class.element.rsplit('.').next().unwrap_or_default()
    }
}

fn find_standard_class(name: &[u8]) -> Option<&'static StandardClass> {
    STANDARD.iter().find(|standard| standard.class.is(name))
}

fn parse<T: StandardValue>(text: &str) -> Result<Argument, EncodeError> {
    Argument::new(&from_text::<T>(text)?)
}

fn from_text<T: StandardValue>(text: &str) -> Result<T, EncodeError> {
    T::from_text(text)
        .ok_or_else(|| EncodeError::new(format!("{text:?} is not a valid {}", T::CLASS)))
}

trait StandardValue: Writable {
    fn into_value(self) -> Value;
    fn from_text(text: &str) -> Option<Self>;
}

macro_rules! standard_classes {
    ($($rust:ty: |$value:ident| $into_value:expr, |$text:pat_param| $from_text:expr;)*) => {
        static STANDARD: &[StandardClass] = &[$(StandardClass::of::<$rust>()),*];

        $(impl StandardValue for $rust {
            fn into_value(self) -> Value {
                let $value = self;
                $into_value
            }

            fn from_text($text: &str) -> Option<Self> {
                $from_text
            }
        })*
    };
}

standard_classes! {
    bool: |value| Value::Boolean(value), |text| text.parse().ok();
    i8: |value| Value::Integer(value.into()), |text| text.parse().ok();
    i16: |value| Value::Integer(value.into()), |text| text.parse().ok();
    i32: |value| Value::Integer(value.into()), |text| text.parse().ok();
    i64: |value| Value::Integer(value), |text| text.parse().ok();
    f32: |value| Value::Float(value), |text| parse_float(text);
    f64: |value| Value::Double(value), |text| parse_float(text);
    u16: |unit| Value::String(String::from_utf16_lossy(&[unit])),
        |text| text.parse::<char>().ok()?.try_into().ok();
    String: |value| Value::String(value), |text| Some(text.into());
    Text: |value| Value::String(value.0), |text| Some(text.into());
    Utf8: |value| Value::String(value.0), |text| Some(Self(text.into()));
    BytesWritable: |value| Value::Bytes(value.0), |text| Some(Self(text.to_owned().into()));
    BooleanWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    ByteWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    ShortWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    IntWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    LongWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    FloatWritable: |value| value.0.into_value(), |text| parse_float(text).map(Self);
    DoubleWritable: |value| value.0.into_value(), |text| parse_float(text).map(Self);
    VIntWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    VLongWritable: |value| value.0.into_value(), |text| text.parse().ok().map(Self);
    NullWritable: |_value| Value::Null, |text| text.is_empty().then_some(Self);
    ProtocolSignature: |signature| {
        let hashes = |hashes: Vec<i32>| hashes.into_iter().map(i32::into_value).collect();
        let methods = signature.methods.map(hashes).map_or(Value::Null, Value::Array);
        Value::Array(vec![signature.version.into_value(), methods])
    }, |_| None;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::STANDARD;
    use crate::wire::writable::class::STANDARD_CLASS_NAMES;

    #[test]
    fn standard_class_names_match_the_decodable_classes() {
        let decodable =
            BTreeSet::from_iter(STANDARD.iter().map(|standard| &standard.class.element));
        assert_eq!(decodable, BTreeSet::from_iter(STANDARD_CLASS_NAMES));
    }
}
