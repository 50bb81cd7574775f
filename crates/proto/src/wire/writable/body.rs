//! Request and response bodies. A request is a fingerprint, a count and that many objects.

use std::marker::PhantomData;

use bytes::Buf;

use super::limits::check_count;
use super::signature::{Interface, Signature};
use super::traits::Writable;
use super::value::Value;
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::{Decode, Encode, EncodeError};

/// A method's arguments as nested pairs: `(A, (B, ()))`.
pub trait ArgumentList: Sized {
    /// The number of arguments.
    const COUNT: i32;

    /// Writes each argument as an `ObjectWritable`.
    fn write_each(&self, output: &mut Output) -> Result<(), EncodeError>;

    /// Reads each argument as an `ObjectWritable`.
    fn read_each(input: &mut Input<'_>) -> Result<Self, DecodeError>;
}

impl ArgumentList for () {
    const COUNT: i32 = 0;

    #[inline]
    fn write_each(&self, _: &mut Output) -> Result<(), EncodeError> {
        Ok(())
    }

    #[inline]
    fn read_each(_: &mut Input<'_>) -> Result<Self, DecodeError> {
        Ok(())
    }
}

impl<First: Writable, Rest: ArgumentList> ArgumentList for (First, Rest) {
    const COUNT: i32 = 1 + Rest::COUNT;

    #[inline]
    fn write_each(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.0.write_object(output)?;
        self.1.write_each(output)
    }

    #[inline]
    fn read_each(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        if !First::CLASS.is_declared(input.rest()) {
            return Err(overload_mismatch_error());
        }
        Ok((First::read_object(input)?, Rest::read_each(input)?))
    }
}

/// Returns a mismatch without allocating, because a call may try many overloads before one matches.
#[inline]
fn overload_mismatch_error() -> DecodeError {
    DecodeError::Mismatch(Box::default())
}

/// A request as a proxy sends it.
#[derive(Debug)]
pub struct Invocation<A> {
    /// The fingerprint of the caller's interface. Servers do not check it.
    pub fingerprint: i32,
    /// An [`ArgumentList`].
    pub arguments: A,
}

impl<A: ArgumentList> Encode for Invocation<A> {
    #[inline]
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.fingerprint.write(output)?;
        A::COUNT.write(output)?;
        self.arguments.write_each(output)
    }
}

/// A request as a server reads it.
///
/// Hadoop decodes the arguments before it looks up the method, so malformed arguments close the
/// connection, while well-formed arguments of the wrong types fail only the call. The `LAST`
/// overload to be tried distinguishes the two cases.
#[derive(Debug)]
pub struct Arguments<A, P = (), const LAST: bool = true>(pub A, PhantomData<fn() -> P>);

impl<A: ArgumentList, P: Interface, const LAST: bool> Decode for Arguments<A, P, LAST> {
    #[inline]
    fn decode(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        let _fingerprint = i32::read(input)?;
        let count = i32::read(input)?;
        let start = input.clone();
        match if count == A::COUNT { A::read_each(input) } else { Err(overload_mismatch_error()) } {
            Ok(arguments) => Ok(Self(arguments, PhantomData)),
            Err(DecodeError::Mismatch(_)) if LAST => {
                Err(classify_arguments(count, start, P::METHODS))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns the error for arguments that match no overload: a mismatch if they are well-formed.
#[cold]
fn classify_arguments(count: i32, mut input: Input<'_>, methods: &[Signature]) -> DecodeError {
    let classes =
        methods.iter().flat_map(|method| method.parameters.iter().chain([&method.result]));
    let is_known = |name: &[u8]| classes.clone().any(|class| class.element.as_bytes() == name);
    check_count(count.into(), input.remaining())
        .and_then(|count| (0..count).try_for_each(|_| Value::validate(&mut input, &is_known)))
        .err()
        .unwrap_or_else(|| DecodeError::Mismatch("no method takes these arguments".into()))
}

/// Extracts the success type from a method's return type, which may be an alias of `Result`.
///
/// ```compile_fail,E0277
/// #[ringcall::writable(name = "org.example.Counter", version = 1)]
/// trait Counter {
///     fn count(&self) -> i32;
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a method returns `Result<T, RemoteException>` or an alias of it, not `{Self}`"
)]
pub trait MethodResult {
    /// The `T` of `Result<T, E>`.
    type Success;
}

impl<T, E> MethodResult for Result<T, E> {
    type Success = T;
}

/// A response: one object.
#[derive(Debug)]
pub struct Returned<T>(pub T);

impl<T: Writable> Encode for Returned<T> {
    #[inline]
    fn encode(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.0.write_object(output)
    }
}
