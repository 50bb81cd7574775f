//! Hadoop's RPC server and client, thread-per-core on io_uring. Stock Hadoop clients call it unchanged.
//!
//! | To | Start at |
//! |---|---|
//! | serve or call a protobuf protocol | the crate `ringcall-build`, then [`include_protos!`] |
//! | serve or call a Writable protocol | [`#[writable]`](macro@writable) |
//! | run a server | [`Server`] |
//! | run methods on a tokio runtime | [`Method::spawned`], [`Server::serve_with_shutdown`] |
//! | make calls | [`Client`] |
//! | call a NameNode | [`hadoop`] |
//! | inspect, trace or reject every call | [`Interceptor`] |
//! | test a method without a server | [`Call::builder`], [`Reply::channel`] |
//! | add metrics or a health check | [`ServerBuilder::metrics`], [`ServerBuilder::health_check`], [`Monitor`] |
//! | read Hadoop's XML files | [`Configuration`] |
//! | authenticate and authorize | [`security`] |
//! | fail over between servers | [`ha`], [`client::Failover`] |
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `args` | `config::Args`: `--conf` and `-D` for a program that uses clap |
//! | `dynamic` | the module `dynamic`: calls described at run time by a `.proto` file and JSON |
//! | `hadoop` | `hadoop::hdfs` and `hadoop::ha`: the messages and proxies of a NameNode's protocols |
//! | `logging` | the module `logging`: a logger that a program can start, which never blocks a thread |
//! | `serde` | `Serialize` and `Deserialize` for [`Bytes`] and the messages of [`protobuf`] |
//! | `cli`, the default | `args`, `dynamic`, `hadoop`, `logging` and the `ringcall` binary. A library user disables it |
//!
//! The library starts no logger, installs no signal handler, sets no allocator and never exits the
//! process. It logs through `tracing`.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

// Generated code refers to this crate by its name.
#[cfg(feature = "hadoop")]
extern crate self as ringcall;

// A module imports only from the groups declared above its own.
mod call;
mod error;
pub mod hadoop;
#[cfg(feature = "logging")]
pub mod logging;
pub mod security;

mod call_builder;
#[cfg(feature = "dynamic")]
pub mod dynamic;
mod interceptor;

pub mod client;

mod server;

pub use bytes::Bytes;
pub use prost;
pub use ringcall_macros::writable;

pub use ringcall_io::IoMode;
pub use ringcall_io::sys::cpu::{Cores, unpin_thread};
pub use ringcall_proto::config::{self, Configuration};
pub use ringcall_proto::wire::{Raw, protobuf, writable};
pub use ringcall_proto::{
    AuthMethod, CallerContext, Engine, ErrorCode, RemoteException, TraceInfo, class,
};

pub use call::Call;
pub use call_builder::CallBuilder;
pub use client::Client;
pub use error::{Error, ErrorKind};
pub use interceptor::{Interceptor, Lookup, Payload, TraceCalls};
pub use server::{
    BackOff, FairQueue, HealthError, Limits, Method, Monitor, Protocol, RegistrationError,
    Reloader, Reply, ReplyReceiver, RetryCache, Server, ServerBuilder, StartError, Stopper, ha,
};

/// What the `ringcall` binary needs for its gateway. It is not a stable interface.
#[doc(hidden)]
pub mod gateway {
    pub use crate::server::{AccessEntry, AccessLog, Gateway};
}

/// How requests and responses become bytes. Generated code implements these traits.
pub mod codec {
    pub use bytes::{Buf, BufMut};

    pub use ringcall_proto::buffer::{Input, Output};
    pub use ringcall_proto::wire::{Decode, DecodeError, Encode, EncodeError};
}

/// Includes the code that `ringcall-build` generated for one protobuf package: its messages, and
/// for each service `Name` the trait `Name`, `NameServer` and `NameProxy`.
///
/// It also defines the module `packages`, which contains every package of the same `generate` call,
/// such as `packages::hadoop::common`. Omit the argument for files with no `package`.
#[macro_export]
macro_rules! include_protos {
    ($($package:literal)?) => {
        include!(concat!(env!("OUT_DIR"), "/ringcall-", $($package,)? ".rs"));
    };
}
