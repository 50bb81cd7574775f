//! Macros for ringcall's Writable engine. Use them through `ringcall`, which re-exports them.

mod derive;
mod interface;
mod options;
mod service;

use proc_macro::TokenStream;

/// Makes a trait a protocol of the Writable engine.
///
/// For a trait `Name` it adds `NameServer`, which serves an implementation, and `NameProxy`, which
/// calls a remote one.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "..."` | the protocol's name: the Java interface's `@ProtocolInfo`, or else its full name |
/// | `version = N` | the protocol's version |
/// | `interface = "..."` | the Java interface's full name, if that is not the protocol's |
///
/// A method takes `&self`, an optional `&Call`, then its arguments. It returns a `Result`, or an
/// alias of one, whose error converts into a `RemoteException`. It runs on a Handler thread, or on
/// the core's async runtime if it is an `async fn`. `#[writable(...)]` on a method takes:
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "..."` | the Java name, by default the Rust name in camel case; methods that share one are overloads |
/// | `spawned` | an `async fn` with a `Send` future, which runs on the application's tokio runtime |
/// | `inline` | runs on the I/O loop, so it must never block |
/// | `deferred` | takes a last parameter `Reply<T>` instead of returning, and may respond from any thread |
/// | `needs_uring` | an `async fn` that uses tokio-uring |
/// | `idempotent` | a client with a retry policy may send it again |
/// | `at_most_once` | the same, and the server responds to a retry from its retry cache |
/// | `read_only` | `idempotent`, and an observer may serve it |
#[proc_macro_attribute]
pub fn writable(options: TokenStream, item: TokenStream) -> TokenStream {
    interface::Interface::parse(options.into(), item.into())
        .map_or_else(syn::Error::into_compile_error, |interface| service::generate(&interface))
        .into()
}

/// Implements `Writable`. `#[writable(class = "...")]` names the Java class.
///
/// | On | In Java |
/// |---|---|
/// | a struct | a Writable class that writes the same fields in the same order |
/// | an enum without fields | an enum; `DarkRed` is `DARK_RED` unless it has `#[writable(name = "...")]` |
/// | an enum whose variants each hold one Writable | an interface or base class of those |
/// | a struct that holds one protobuf message, with the option `protobuf` | that message's class |
#[proc_macro_derive(Writable, attributes(writable))]
pub fn derive_writable(item: TokenStream) -> TokenStream {
    derive::generate(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
