//! Element counts and nesting depth, which bound the heap and stack that a peer can consume.

use std::cell::Cell;

use bytes::{Buf, BufMut};

use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::EncodeError;

/// The maximum nesting depth of arrays and boxes. It bounds the stack that a peer can use.
pub(super) const MAX_DEPTH: u32 = 100;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

#[inline]
pub(super) fn write_count(count: usize, output: &mut Output) -> Result<(), EncodeError> {
    output.put_i32(to_count(count)?);
    Ok(())
}

#[inline]
pub(super) fn to_count(count: usize) -> Result<i32, EncodeError> {
    i32::try_from(count).map_err(|_| EncodeError::new(format!("a count of {count} exceeds an int")))
}

/// Reads the number of `T` elements that follow, and charges their size to the memory limit.
#[inline]
pub(super) fn read_count<T>(input: &mut Input<'_>) -> Result<usize, DecodeError> {
    let count = i32::from_be_bytes(input.read(size_of::<i32>())?.as_chunks().0[0]);
    // Only a zero-sized type has an empty encoding. Charging one byte each bounds their count.
    let max_count = if size_of::<T>() == 0 { usize::MAX } else { input.remaining() };
    let count = check_count(count.into(), max_count)?;
    input.spend(count.saturating_mul(size_of::<T>().max(1)))?;
    Ok(count)
}

#[inline]
pub(super) fn check_count(count: i64, max_count: usize) -> Result<usize, DecodeError> {
    match usize::try_from(count) {
        Ok(count) if count <= max_count => Ok(count),
        Ok(_) => Err(DecodeError::malformed(format!("too few bytes for a count of {count}"))),
        Err(_) => Err(DecodeError::malformed(format!("the count {count} is negative"))),
    }
}

pub(super) fn read_each<T>(
    count: usize,
    input: &mut Input<'_>,
    mut read: impl FnMut(&mut Input<'_>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    let _guard = DepthGuard::enter()?;
    let mut elements = Vec::with_capacity(count);
    for _ in 0..count {
        elements.push(read(input)?);
    }
    Ok(elements)
}

pub(super) fn read_boxed<T>(
    input: &mut Input<'_>,
    read: impl FnOnce(&mut Input<'_>) -> Result<T, DecodeError>,
) -> Result<Box<T>, DecodeError> {
    let _guard = DepthGuard::enter()?;
    input.spend(size_of::<T>())?;
    read(input).map(Box::new)
}

/// Counts one level of nesting on this thread until it is dropped, including by a panic.
struct DepthGuard;

impl DepthGuard {
    #[inline]
    fn enter() -> Result<Self, DecodeError> {
        if DEPTH.get() == MAX_DEPTH {
            return Err(DecodeError::malformed(format!("values nest more than {MAX_DEPTH} deep")));
        }
        DEPTH.set(DEPTH.get() + 1);
        Ok(Self)
    }
}

impl Drop for DepthGuard {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}
