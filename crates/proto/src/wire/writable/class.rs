//! Java class names, which precede every argument and result.

use std::fmt;

use bytes::BufMut;

use super::name::{format_name, read_name, split_name, unknown_class_error};
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};

/// Java allows arrays of this many dimensions.
const MAX_DIMENSIONS: usize = u8::MAX as usize;

/// The declared class of an array of primitives in the compact layout.
pub(super) const COMPACT_ARRAY: Class =
    Class::named("org.apache.hadoop.io.ArrayPrimitiveWritable$Internal");
/// The declared class of a null.
pub(super) const NULL_DECLARED: Class = Class::named("org.apache.hadoop.io.Writable");
/// The instance class of a null. The class of the null reference follows it.
pub(super) const NULL_INSTANCE: Class =
    Class::named("org.apache.hadoop.io.ObjectWritable$NullInstance");

/// The classes that every Hadoop process can load. `Value` decodes exactly these.
pub(super) const STANDARD_CLASS_NAMES: &[&str] = &[
    "boolean",
    "byte",
    "char",
    "double",
    "float",
    "int",
    "long",
    "short",
    "java.lang.String",
    "org.apache.hadoop.io.BooleanWritable",
    "org.apache.hadoop.io.ByteWritable",
    "org.apache.hadoop.io.BytesWritable",
    "org.apache.hadoop.io.DoubleWritable",
    "org.apache.hadoop.io.FloatWritable",
    "org.apache.hadoop.io.IntWritable",
    "org.apache.hadoop.io.LongWritable",
    "org.apache.hadoop.io.NullWritable",
    "org.apache.hadoop.io.ShortWritable",
    "org.apache.hadoop.io.Text",
    "org.apache.hadoop.io.UTF8",
    "org.apache.hadoop.io.VIntWritable",
    "org.apache.hadoop.io.VLongWritable",
    "org.apache.hadoop.ipc.ProtocolSignature",
];

/// The name of a Java class, known at compile time. It displays as `Class.getName()` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// The name without any array dimensions.
    pub(super) element: &'static str,
    /// The JVM type descriptor of a primitive `element`, which the name of an array class contains.
    descriptor: Option<u8>,
    pub(super) dimensions: u8,
}

impl Class {
    /// Creates the class with the fully qualified `name`. A nested class is
    /// `org.example.Outer$Inner`.
    ///
    /// # Panics
    /// If the name is too long for the wire or has a character above U+FFFF. In a constant that is
    /// a compile error.
    pub const fn named(name: &'static str) -> Self {
        let mut bytes = name.as_bytes();
        assert!(bytes.len() + MAX_DIMENSIONS + 2 <= u16::MAX as usize, "class name too long");
        // Without such characters, the name's UTF-8 encoding equals its CESU-8 wire encoding.
        while let [first, rest @ ..] = bytes {
            assert!(*first < 0xf0, "class name with a character above U+FFFF");
            bytes = rest;
        }
        Self { element: name, descriptor: None, dimensions: 0 }
    }

    pub(super) const fn primitive(name: &'static str, descriptor: u8) -> Self {
        Self { element: name, descriptor: Some(descriptor), dimensions: 0 }
    }

    /// Returns the array class whose element type is `self`.
    pub(super) const fn array(self) -> Self {
        Self { dimensions: self.dimensions + 1, ..self }
    }

    pub(super) const fn is_primitive(self) -> bool {
        self.descriptor.is_some() && self.dimensions == 0
    }

    /// Returns whether `name` is the name of this class.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is(self, name: &[u8]) -> bool {
        let Some((brackets, rest)) = name.split_at_checked(self.dimensions.into()) else {
            return false;
        };
        brackets.iter().all(|&byte| byte == b'[')
            && match (self.dimensions, self.descriptor) {
                (0, _) => rest == self.element.as_bytes(),
                (_, Some(descriptor)) => rest == [descriptor],
                (_, None) => {
                    matches!(rest, [b'L', name @ .., b';'] if name == self.element.as_bytes())
                }
            }
    }

    /// Returns whether the object at the start of `bytes` is declared as this class, including as a
    /// null or a compact array.
    #[inline(always)]
    pub(super) fn is_declared(self, mut bytes: &[u8]) -> bool {
        if let Some(mut rest) = strip_null_prefix(bytes) {
            return split_name(&mut rest).is_some_and(|name| self.is(name));
        }
        match split_name(&mut bytes) {
            Some(name) if self.dimensions == 1 && COMPACT_ARRAY.is(name) => {
                self.descriptor.is_some() && split_name(&mut bytes) == Some(self.element.as_bytes())
            }
            Some(name) => self.is(name),
            None => false,
        }
    }

    /// Writes the name.
    #[doc(hidden)]
    #[inline(always)]
    pub fn write(self, output: &mut Output) {
        let descriptor = [self.descriptor.unwrap_or(b'L')];
        let parts: [&[u8]; 3] = match (self.dimensions, self.descriptor) {
            (0, _) => [b"", self.element.as_bytes(), b""],
            (_, Some(_)) => [&descriptor, b"", b""],
            (_, None) => [&descriptor, self.element.as_bytes(), b";"],
        };
        let len = usize::from(self.dimensions) + parts[0].len() + parts[1].len() + parts[2].len();
        output.put_u16(len as u16);
        for _ in 0..self.dimensions {
            output.put_u8(b'[');
        }
        output.put_slice(parts[0]);
        output.put_slice(parts[1]);
        output.put_slice(parts[2]);
    }

    /// Reads a declared class, which must be this one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn read(self, input: &mut Input<'_>) -> Result<(), DecodeError> {
        let object = input.rest();
        match self.is(read_name(input)?) {
            true => Ok(()),
            false => Err(self.mismatch_error(object)),
        }
    }

    /// Consumes the next name if it is this class's, and returns whether it was.
    #[inline(always)]
    pub(super) fn skip(self, input: &mut Input<'_>) -> bool {
        split_name(&mut input.rest()).is_some_and(|name| self.is(name)) && read_name(input).is_ok()
    }

    /// Returns the error for `object` in a position where this class is expected.
    #[cold]
    pub(super) fn mismatch_error(self, mut object: &[u8]) -> DecodeError {
        let found = if strip_null_prefix(object).is_some() {
            "null".to_owned()
        } else {
            match split_name(&mut object).unwrap_or_default() {
                name if COMPACT_ARRAY.is(name) => {
                    format!(
                        "an array of {}",
                        format_name(split_name(&mut object).unwrap_or_default())
                    )
                }
                name => format_name(name),
            }
        };
        DecodeError::Mismatch(format!("expected {self}, found {found}").into())
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = Output::new();
        self.write(&mut output);
        f.write_str(&String::from_utf8_lossy(&output.into_bytes()[2..]))
    }
}

/// If `object` starts with a null, returns the bytes from the class of the null reference onward.
#[inline(always)]
pub(super) fn strip_null_prefix(mut object: &[u8]) -> Option<&[u8]> {
    (NULL_DECLARED.is(split_name(&mut object)?) && NULL_INSTANCE.is(split_name(&mut object)?))
        .then_some(object)
}

/// Returns the error for an instance of class `name`, which the `declared` type cannot represent.
#[cold]
pub fn unexpected_instance_error(name: &[u8], declared: Class) -> DecodeError {
    if NULL_INSTANCE.is(name) {
        DecodeError::Mismatch(format!("expected {declared}, found null").into())
    } else if STANDARD_CLASS_NAMES.iter().any(|standard| standard.as_bytes() == name) {
        DecodeError::Mismatch(format!("expected {declared}, found {}", format_name(name)).into())
    } else {
        unknown_class_error(name)
    }
}
