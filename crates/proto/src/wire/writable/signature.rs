//! The signatures of a Java interface's methods, and their compile-time checks.

use super::class::Class;
use super::hash::method_hash;
use super::standard::ProtocolSignature;
use super::traits::Writable;

/// The methods of one protocol. Their classes, with Hadoop's own, are those that a server knows.
pub trait Interface {
    /// The signatures, in declaration order.
    const METHODS: &'static [Signature];
}

impl Interface for () {
    const METHODS: &'static [Signature] = &[];
}

/// A Java method.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// The method name.
    pub name: &'static str,
    /// The return type.
    pub result: Class,
    /// The parameter types.
    pub parameters: &'static [Class],
}

/// The methods of `VersionedProtocol`, which a server implements for every Writable protocol.
const VERSIONED: [Signature; 2] = [
    Signature {
        name: "getProtocolVersion",
        result: i64::CLASS,
        parameters: &[String::CLASS, i64::CLASS],
    },
    Signature {
        name: "getProtocolSignature",
        result: ProtocolSignature::CLASS,
        parameters: &[String::CLASS, i64::CLASS, i32::CLASS],
    },
];

/// Returns the method hashes of an interface that has `methods` and extends `VersionedProtocol`.
pub fn method_hashes(methods: &[Signature]) -> Vec<i32> {
    let mut hashes = Vec::from_iter(methods.iter().chain(&VERSIONED).map(Signature::hash));
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// Returns whether the method at `index` has the same Java name and parameters as an earlier one.
///
/// ```
/// # use ringcall::{Bytes, RemoteException};
/// #[ringcall::writable(name = "org.example.Store", version = 1)]
/// trait Store {
///     fn put(&self, value: Bytes) -> Result<(), RemoteException>;
///     #[writable(name = "put")]
///     fn put_shorts(&self, value: Vec<i16>) -> Result<(), RemoteException>;
/// }
/// ```
///
/// `Bytes` and `Vec<u8>` are both `byte[]`:
///
/// ```compile_fail,E0080
/// # use ringcall::{Bytes, RemoteException};
/// #[ringcall::writable(name = "org.example.Store", version = 1)]
/// trait Store {
///     fn put(&self, value: Bytes) -> Result<(), RemoteException>;
///     #[writable(name = "put")]
///     fn put_bytes(&self, value: Vec<u8>) -> Result<(), RemoteException>;
/// }
/// ```
pub const fn is_duplicate(methods: &[Signature], index: usize) -> bool {
    let mut earlier = 0;
    while earlier < index && !methods[earlier].conflicts_with(&methods[index]) {
        earlier += 1;
    }
    earlier < index
}

/// Panics at compile time unless `classes` can be distinct implementations of an interface.
pub const fn check_implementations(mut classes: &[Class]) {
    while let [first, rest @ ..] = classes {
        assert!(
            !first.is_primitive() && first.dimensions == 0 && !is_same_class(first, &String::CLASS),
            "a variant must hold a Writable class, such as Text or IntWritable"
        );
        let mut others = rest;
        while let [other, later @ ..] = others {
            assert!(!is_same_class(first, other), "two variants hold the same Java class");
            others = later;
        }
        classes = rest;
    }
}

impl Signature {
    fn hash(&self) -> i32 {
        let names = Vec::from_iter(self.parameters.iter().map(Class::to_string));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        method_hash(self.name, &self.result.to_string(), &names)
    }

    const fn conflicts_with(&self, other: &Self) -> bool {
        let mut left = self.parameters;
        let mut right = other.parameters;
        while let ([left_first, left_rest @ ..], [right_first, right_rest @ ..]) = (left, right)
            && is_same_class(left_first, right_first)
        {
            left = left_rest;
            right = right_rest;
        }
        left.is_empty() && right.is_empty() && is_same_string(self.name, other.name)
    }
}

const fn is_same_class(left: &Class, right: &Class) -> bool {
    left.dimensions == right.dimensions && is_same_string(left.element, right.element)
}

/// String equality for const contexts.
const fn is_same_string(left: &str, right: &str) -> bool {
    let mut left = left.as_bytes();
    let mut right = right.as_bytes();
    while let ([left_first, left_rest @ ..], [right_first, right_rest @ ..]) = (left, right)
        && *left_first == *right_first
    {
        left = left_rest;
        right = right_rest;
    }
    left.is_empty() && right.is_empty()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::wire::writable::standard::Text;

    #[test]
    fn methods_with_equal_java_signatures_are_duplicates() {
        let method = |name, parameters| Signature { name, result: i32::CLASS, parameters };
        let methods = [
            method("put", &[Bytes::CLASS]),
            method("get", &[Bytes::CLASS]),
            method("put", &[u8::CLASS]),
            method("put", &[Bytes::CLASS, i32::CLASS]),
            method("put", &[Option::<Vec<i8>>::CLASS]),
        ];
        let duplicates = [0, 1, 2, 3, 4].map(|index| is_duplicate(&methods, index));
        assert_eq!(duplicates, [false, false, false, false, true]);
    }

    #[test]
    #[should_panic = "must hold a Writable class"]
    fn string_variant_is_rejected() {
        check_implementations(&[Text::CLASS, String::CLASS]);
    }

    #[test]
    #[should_panic = "the same Java class"]
    fn variants_of_the_same_class_are_rejected() {
        check_implementations(&[Text::CLASS, Box::<Text>::CLASS]);
    }
}
