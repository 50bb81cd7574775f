//! Hadoop's standard Writable classes.

use std::fmt;

use bytes::Bytes;

use super::class::Class;
use super::string::{read_string, read_vlong, write_string, write_vlong};
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// Defines a single-value class of `org.apache.hadoop.io`. By default it has the field encoding of
/// that value.
macro_rules! wrapper {
    ($(#[$attribute:meta])* $name:ident($inner:ty)) => {
        wrapper!($(#[$attribute])* $name($inner), stringify!($name), <$inner>::write, <$inner>::read);
    };
    ($(#[$attribute:meta])* $name:ident($inner:ty), $java:expr, $write:expr, $read:expr) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
        pub struct $name(pub $inner);

        impl From<$inner> for $name {
            fn from(value: $inner) -> Self {
                Self(value)
            }
        }

        impl Writable for $name {
            const CLASS: Class = Class::named(concat!("org.apache.hadoop.io.", $java));

            #[inline]
            fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
                $write(&self.0, output)
            }

            #[inline]
            fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
                $read(input).map(|value| Self(value.into()))
            }
        }
    };
}

wrapper! {
    /// Hadoop's `Text`: a string of up to 2 GiB.
    #[derive(Eq, Ord, Hash)]
    Text(String)
}
wrapper! {
    /// Hadoop's `UTF8`: a string of up to 65,535 bytes, encoded like a `String` argument.
    #[derive(Eq, Ord, Hash)]
    Utf8(String), "UTF8", write_string, read_string
}
wrapper! {
    /// Hadoop's `BytesWritable`. A large value is read and written without copying.
    #[derive(Eq, Ord, Hash)]
    BytesWritable(Bytes)
}
wrapper! {
    /// Hadoop's `BooleanWritable`.
    #[derive(Copy, Eq, Ord, Hash)]
    BooleanWritable(bool)
}
wrapper! {
    /// Hadoop's `ByteWritable`.
    #[derive(Copy, Eq, Ord, Hash)]
    ByteWritable(i8)
}
wrapper! {
    /// Hadoop's `ShortWritable`.
    #[derive(Copy, Eq, Ord, Hash)]
    ShortWritable(i16)
}
wrapper! {
    /// Hadoop's `IntWritable`.
    #[derive(Copy, Eq, Ord, Hash)]
    IntWritable(i32)
}
wrapper! {
    /// Hadoop's `LongWritable`.
    #[derive(Copy, Eq, Ord, Hash)]
    LongWritable(i64)
}
wrapper! {
    /// Hadoop's `FloatWritable`.
    #[derive(Copy)]
    FloatWritable(f32)
}
wrapper! {
    /// Hadoop's `DoubleWritable`.
    #[derive(Copy)]
    DoubleWritable(f64)
}
wrapper! {
    /// Hadoop's `VIntWritable`. Its field encoding is that of `WritableUtils.writeVInt`.
    #[derive(Copy, Eq, Ord, Hash)]
    VIntWritable(i32), "VIntWritable", write_variable_length, read_vint
}
wrapper! {
    /// Hadoop's `VLongWritable`. Its field encoding is that of `WritableUtils.writeVLong`.
    #[derive(Copy, Eq, Ord, Hash)]
    VLongWritable(i64), "VLongWritable", write_variable_length, read_vlong
}

fn write_variable_length(
    value: &(impl Copy + Into<i64>),
    output: &mut Output,
) -> Result<(), EncodeError> {
    write_vlong((*value).into(), output);
    Ok(())
}

fn read_vint(input: &mut Input<'_>) -> Result<i32, DecodeError> {
    read_vlong(input)?.try_into().map_err(|_| DecodeError::malformed("a VInt exceeds an int"))
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Hadoop's `NullWritable`, which has no fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NullWritable;

impl Writable for NullWritable {
    const CLASS: Class = Class::named("org.apache.hadoop.io.NullWritable");

    fn write(&self, _: &mut Output) -> Result<(), EncodeError> {
        Ok(())
    }

    fn read(_: &mut Input<'_>) -> Result<Self, DecodeError> {
        Ok(Self)
    }
}

/// The result of `VersionedProtocol.getProtocolSignature`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProtocolSignature {
    /// The server's version of the protocol.
    pub version: i64,
    /// The sorted hashes of the server's methods, or `None` if the client has the same methods.
    pub methods: Option<Vec<i32>>,
}

impl Writable for ProtocolSignature {
    const CLASS: Class = Class::named("org.apache.hadoop.ipc.ProtocolSignature");

    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.version.write(output)?;
        self.methods.write(output)
    }

    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Ok(Self { version: Writable::read(input)?, methods: Writable::read(input)? })
    }
}
