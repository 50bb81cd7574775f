//! Java's primitives: fixed-width and big-endian.

use bytes::BufMut;

use super::class::Class;
use super::traits::Writable;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

macro_rules! primitive {
    ($rust:ty, $java:literal, $letter:literal) => {
        primitive!($rust, $java, $letter, <$rust>::to_be_bytes, <$rust>::from_be_bytes);
    };
    ($rust:ty, $java:literal, $letter:literal, $to_bytes:expr, $from_bytes:expr) => {
        impl Writable for $rust {
            const CLASS: Class = Class::primitive($java, $letter);

            #[inline]
            fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
                output.put_slice(&$to_bytes(*self));
                Ok(())
            }

            #[inline]
            fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
                Ok($from_bytes(input.read(size_of::<Self>())?.as_chunks().0[0]))
            }

            #[inline]
            fn write_object(&self, output: &mut Output) -> Result<(), EncodeError> {
                Self::CLASS.write(output);
                self.write(output)
            }

            #[inline]
            fn read_object(input: &mut Input<'_>) -> Result<Self, DecodeError> {
                Self::CLASS.read(input)?;
                Self::read(input)
            }

            fn write_all(values: &[Self], output: &mut Output) -> Result<(), EncodeError> {
                output.tail().extend(values.iter().copied().flat_map($to_bytes));
                Ok(())
            }

            fn read_all(count: usize, input: &mut Input<'_>) -> Result<Vec<Self>, DecodeError> {
                let (values, _) = input.read(count * size_of::<Self>())?.as_chunks();
                Ok(values.iter().copied().map($from_bytes).collect())
            }
        }
    };
}

primitive!(bool, "boolean", b'Z', bool_to_bytes, bool_from_bytes);
primitive!(i8, "byte", b'B');
primitive!(u8, "byte", b'B');
primitive!(u16, "char", b'C');
primitive!(i16, "short", b'S');
primitive!(i32, "int", b'I');
primitive!(i64, "long", b'J');
primitive!(f32, "float", b'F');
primitive!(f64, "double", b'D');

#[inline]
fn bool_to_bytes(value: bool) -> [u8; 1] {
    [value.into()]
}

#[inline]
fn bool_from_bytes([byte]: [u8; 1]) -> bool {
    byte != 0
}
