//! The descriptions and the stub that generated proxies use.

use std::fmt;
use std::sync::{Arc, OnceLock};

use ringcall_proto::wire::{Decode, Encode};
use ringcall_proto::{Engine, Target};

use super::client::Client;
use super::response_future::ResponseFuture;
use crate::client::pending_call::Decoder;
use crate::client::prepared_method::PreparedMethod;
use crate::client::retry::ResendPolicy;

/// A protocol as its callers see it.
#[derive(Clone, Copy, Debug)]
pub struct RemoteProtocol {
    engine: Engine,
    name: &'static str,
    version: u64,
    methods: &'static [RemoteMethod],
}

/// One method of a [`RemoteProtocol`].
#[derive(Clone, Copy, Debug)]
pub struct RemoteMethod {
    name: &'static str,
    declared_in: Option<(&'static str, u64)>,
    resend: ResendPolicy,
}

/// Calls the methods of one protocol by their index in its list.
///
/// ```no_run
/// use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
/// use ringcall::protobuf::BytesValue;
/// use ringcall::{Client, Engine};
///
/// static BENCH: RemoteProtocol =
///     RemoteProtocol::new(Engine::Protobuf, "ringcall.Bench", 1, &[RemoteMethod::new("echo")]);
///
/// let stub = Stub::new(&Client::builder().connect("127.0.0.1:9009")?, &BENCH);
/// let echoed: BytesValue = stub.call(0, &BytesValue { value: "hello".into() }).wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Stub {
    client: Client,
    protocol: &'static RemoteProtocol,
    /// Filled on first use, so that a proxy of a hundred methods is cheap to create.
    prepared_methods: Arc<[OnceLock<Arc<PreparedMethod>>]>,
}

impl RemoteProtocol {
    /// A protocol with this name and version on the wire.
    pub const fn new(
        engine: Engine,
        name: &'static str,
        version: u64,
        methods: &'static [RemoteMethod],
    ) -> Self {
        Self { engine, name, version, methods }
    }
}

impl RemoteMethod {
    /// A method that is never resent once it may have run.
    pub const fn new(name: &'static str) -> Self {
        Self { name, declared_in: None, resend: ResendPolicy::Never }
    }

    /// Running it twice has the effect of running it once, so a [`Failover`](crate::client::Failover) policy may resend it.
    pub const fn idempotent(self) -> Self {
        Self { resend: ResendPolicy::Always, ..self }
    }

    /// The server's retry cache recognizes a resent call, so a [`Failover`](crate::client::Failover) policy may
    /// resend it, for 5 minutes.
    pub const fn at_most_once(self) -> Self {
        Self { resend: ResendPolicy::WhileCached, ..self }
    }

    /// Its calls name another protocol than their connection does, as those of an inherited
    /// method, of `VersionedProtocol` and of `ProtocolMetaInfoPB` do.
    pub const fn declared_in(self, protocol: &'static str, version: u64) -> Self {
        Self { declared_in: Some((protocol, version)), ..self }
    }
}

impl Stub {
    /// A stub that calls through `client`.
    pub fn new(client: &Client, protocol: &'static RemoteProtocol) -> Self {
        let prepared_methods = protocol.methods.iter().map(|_| OnceLock::new()).collect();
        Self { client: client.clone(), protocol, prepared_methods }
    }

    /// Starts a call. It panics if the protocol has no method at that index.
    #[inline]
    pub fn call<A: Encode + ?Sized, R: Decode>(
        &self,
        method: usize,
        request: &A,
    ) -> ResponseFuture<R> {
        self.call_with(method, request, R::decode)
    }

    /// As [`Self::call`], with a function that reads the response. For generated code.
    #[doc(hidden)]
    #[inline]
    pub fn call_with<A: Encode + ?Sized, R>(
        &self,
        method: usize,
        request: &A,
        decode: Decoder<R>,
    ) -> ResponseFuture<R> {
        let method = self.prepared_methods[method].get_or_init(|| self.prepare_method(method));
        ResponseFuture::start(&self.client.queue, method.clone(), request, decode)
    }

    fn prepare_method(&self, method: usize) -> Arc<PreparedMethod> {
        let RemoteProtocol { engine, name, version, methods } = *self.protocol;
        let method = methods[method];
        let (protocol, version) = method.declared_in.unwrap_or((name, version));
        let target =
            Target { engine, protocol: protocol.into(), version, method: method.name.into() };
        let mut prepared = self.client.prepare_method(name, target.into());
        prepared.resend = method.resend;
        Arc::new(prepared)
    }
}

impl fmt::Debug for Stub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stub").field(&self.protocol.name).field(&self.client).finish()
    }
}
