//! Arrays and boxes: the types whose allocation size and recursion depth a peer controls.
//!
//! An array of primitives has two layouts. The per-element layout repeats the class name, and is up
//! to nine times the size of the compact layout. Both are read; the compact layout is written.

use bytes::{Buf, BufMut, Bytes};

use super::class::{COMPACT_ARRAY, Class};
use super::limits::{check_count, read_boxed, read_count, read_each, write_count};
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// The field encoding is an `int` count followed by the elements.
impl<T: Writable> Writable for Vec<T> {
    const CLASS: Class = T::CLASS.array();

    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        write_count(self.len(), output)?;
        T::write_all(self, output)
    }

    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        let count = read_count::<T>(input)?;
        T::read_all(count, input)
    }

    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        if T::CLASS.is_primitive() {
            write_compact_prefix::<T>(output);
            return self.write(output);
        }
        Self::CLASS.write(output);
        write_count(self.len(), output)?;
        self.iter().try_for_each(|element| element.write_object(output))
    }

    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        if skip_compact_prefix::<T>(input) {
            return Self::read(input);
        }
        Self::CLASS.read(input)?;
        let count = read_count::<T>(input)?;
        read_each(count, input, T::read_object)
    }
}

/// The encoding equals that of `Vec<u8>`.
impl Writable for Bytes {
    const CLASS: Class = Vec::<u8>::CLASS;

    #[inline]
    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        write_count(self.len(), output)?;
        output.put(self.clone());
        Ok(())
    }

    #[inline]
    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        let len = i32::read(input)?;
        let len = check_count(len.into(), input.remaining())?;
        Ok(input.copy_to_bytes(len))
    }

    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        write_compact_prefix::<u8>(output);
        self.write(output)
    }

    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        match skip_compact_prefix::<u8>(input) {
            true => Self::read(input),
            false => Vec::read_object(input).map(Self::from),
        }
    }
}

impl<T: Writable> Writable for Box<T> {
    const CLASS: Class = T::CLASS;

    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        T::write(self, output)
    }

    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        read_boxed(input, T::read)
    }

    fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
        T::write_object(self, output)
    }

    fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        read_boxed(input, T::read_object)
    }
}

fn write_compact_prefix<T: Writable>(output: &mut Output) {
    COMPACT_ARRAY.write(output);
    T::CLASS.write(output);
}

fn skip_compact_prefix<T: Writable>(input: &mut Input<'_>) -> bool {
    T::CLASS.is_primitive()
        && Vec::<T>::CLASS.is_declared(input.rest())
        && COMPACT_ARRAY.skip(input)
        && T::CLASS.skip(input)
}
