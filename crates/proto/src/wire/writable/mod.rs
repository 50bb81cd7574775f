//! Values as Hadoop's Writable engine sends them.
//!
//! | Rust | Java |
//! |---|---|
//! | `bool`, `i8` or `u8`, `u16`, `i16` | `boolean`, `byte`, `char`, `short` |
//! | `i32`, `i64`, `f32`, `f64` | `int`, `long`, `float`, `double` |
//! | `String` | `String` |
//! | `Vec<T>` | `T[]` |
//! | [`Bytes`](bytes::Bytes) | `byte[]`, zero-copy when large |
//! | `Option<T>` | a `T` that may be `null` |
//! | `()` | `void` |
//! | [`Text`], [`IntWritable`], ... | the classes of those names |
//! | your own, with [`Writable`](trait@Writable) | a Writable class, an interface, an enum or a protobuf message |

mod array;
mod body;
mod class;
mod hash;
mod limits;
pub(super) mod name;
mod null;
mod primitive;
mod signature;
mod standard;
pub(super) mod string;
mod traits;
mod value;

#[cfg(test)]
mod tests;

pub use class::Class;
pub use hash::method_hash;
pub use ringcall_macros::Writable;
pub use standard::{
    BooleanWritable, ByteWritable, BytesWritable, DoubleWritable, FloatWritable, IntWritable,
    LongWritable, NullWritable, ProtocolSignature, ShortWritable, Text, Utf8, VIntWritable,
    VLongWritable,
};
pub use traits::Writable;
pub use value::{Argument, Value};

/// Support for macro-generated code. It is not a stable API.
#[doc(hidden)]
pub mod generated {
    pub use super::body::{ArgumentList, Arguments, Invocation, MethodResult, Returned};
    pub use super::class::unexpected_instance_error;
    pub use super::hash::fingerprint;
    pub use super::name::read_name;
    pub use super::signature::{
        Interface, Signature, check_implementations, is_duplicate, method_hashes,
    };
    pub use super::string::{
        read_string, read_text, unknown_constant_error, write_string, write_text,
    };
}
