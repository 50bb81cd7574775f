//! The `Writable` trait.

use super::class::{Class, unexpected_instance_error};
use super::limits::read_each;
use super::name::read_name;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// A type that can be an argument, a result, or a field of another such type.
///
/// Derive it, or write the two methods to match a Java class's `write` and `readFields`:
///
/// ```
/// use ringcall::codec::{DecodeError, EncodeError, Input, Output};
/// use ringcall::writable::{Class, VLongWritable, Writable};
///
/// struct Offset(i64);
///
/// impl Writable for Offset {
///     const CLASS: Class = Class::named("org.example.Offset");
///
///     fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
///         VLongWritable(self.0).write(output)
///     }
///
///     fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
///         Ok(Self(VLongWritable::read(input)?.0))
///     }
/// }
/// ```
///
/// Reading a [`Vec`] or a [`Box`] checks counts and nesting, so read lists and recursive fields
/// through those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no encoding in Hadoop's Writable engine",
    note = "use bool, i8, u8, u16, i16, i32, i64, f32, f64, String, Bytes, Vec, Option, a type of \
            `ringcall::writable`, or your own type with `#[derive(Writable)]`"
)]
pub trait Writable: Sized {
    /// The Java class.
    const CLASS: Class;

    /// Writes the value without a class name, as a field of a Writable.
    fn write(&self, output: &mut Output) -> Result<(), EncodeError>;

    /// Reads exactly the bytes that [`Self::write`] writes.
    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError>;

    /// Writes the value with its class, as Hadoop's `ObjectWritable` does.
    #[inline]
    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        // The declared class is followed by the instance class.
        Self::CLASS.write(output);
        Self::CLASS.write(output);
        self.write(output)
    }

    /// Reads the bytes that [`Self::write_object`] writes.
    #[inline]
    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Self::CLASS.read(input)?;
        match read_name(input)? {
            name if Self::CLASS.is(name) => Self::read(input),
            name => Err(unexpected_instance_error(name, Self::CLASS)),
        }
    }

    /// Calls [`Self::write`] for each of `values`. Primitives override it with a bulk copy.
    #[doc(hidden)]
    fn write_all(values: &[Self], output: &mut Output) -> Result<(), EncodeError> {
        values.iter().try_for_each(|value| value.write(output))
    }

    /// Calls [`Self::read`] `count` times. The caller has accounted for the memory.
    #[doc(hidden)]
    fn read_all(count: usize, input: &mut Input<'_>) -> Result<Vec<Self>, DecodeError> {
        read_each(count, input, Self::read)
    }
}
