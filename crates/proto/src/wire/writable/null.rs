//! `null` and `void`.

use super::class::{Class, NULL_DECLARED, NULL_INSTANCE, strip_null_prefix};
use super::name::read_name;
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// Consumes a null if one is next, and returns whether it was.
#[inline]
pub(super) fn skip_null(input: &mut Input<'_>) -> Result<bool, DecodeError> {
    let Some(rest) = strip_null_prefix(input.rest()) else { return Ok(false) };
    input.read(input.rest().len() - rest.len())?;
    read_name(input).map(|_| true)
}

/// Writes the prefix of a null. The caller appends the class of the null reference.
#[inline]
pub(super) fn write_null_prefix(output: &mut Output) {
    NULL_DECLARED.write(output);
    NULL_INSTANCE.write(output);
}

/// The field encoding is a boolean followed by the value, if present. An argument or result is a
/// value or `null`, so `T` cannot be a primitive:
///
/// ```compile_fail,E0080
/// # use ringcall::writable::{Class, Writable};
/// const NULLABLE_INT: Class = Option::<i32>::CLASS;
/// ```
impl<T: Writable> Writable for Option<T> {
    const CLASS: Class = {
        assert!(!T::CLASS.is_primitive(), "a Java primitive cannot be null: remove the Option");
        T::CLASS
    };

    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.is_some().write(output)?;
        self.as_ref().map_or(Ok(()), |value| value.write(output))
    }

    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        bool::read(input)?.then(|| T::read(input)).transpose()
    }

    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        if let Some(value) = self {
            return value.write_object(output);
        }
        write_null_prefix(output);
        Self::CLASS.write(output);
        Ok(())
    }

    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        (!skip_null(input)?).then(|| T::read_object(input)).transpose()
    }
}

impl Writable for () {
    const CLASS: Class = Class::named("void");

    fn write(&self, _: &mut Output) -> Result<(), EncodeError> {
        Ok(())
    }

    fn read(_: &mut Input<'_>) -> Result<Self, DecodeError> {
        Ok(())
    }

    #[inline]
    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        None::<Self>.write_object(output)
    }

    #[inline]
    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        if skip_null(input)? { Ok(()) } else { Self::CLASS.read(input) }
    }
}
