//! What a server serves: protocols and their methods. Generated code builds these.

use std::fmt;
use std::sync::Arc;

use ringcall_proto::wire::{Decode, Encode};
use ringcall_proto::{Engine, RemoteException};

use super::body::{CallSlot, DispatchError, MethodBody, MethodFuture, MethodOutcome};
use super::context::ExecutionContext;
use super::reply::{PendingResponse, Reply};
use crate::call::Call;
use crate::server::types::{ExecutionMode, MethodFlags};

/// A named, versioned set of methods.
///
/// `ringcall-build` and [`#[writable]`](macro@crate::writable) generate these. By hand:
///
/// ```
/// use ringcall::{Engine, Method, Protocol, Raw};
///
/// let mirror = Protocol::new(Engine::Protobuf, "org.example.Mirror", 1)
///     .method(Method::queued("reflect", |_call, request: Raw| Ok(request)));
/// ```
#[derive(Debug)]
pub struct Protocol {
    pub(crate) engine: Engine,
    pub(crate) name: String,
    pub(crate) version: u64,
    pub(crate) hashes: Vec<i32>,
    pub(crate) java_interface: Option<String>,
    pub(crate) methods: Vec<Method>,
}

/// One method of a [`Protocol`], with its execution mode.
pub struct Method {
    pub(super) name: String,
    pub(super) mode: ExecutionMode,
    pub(super) flags: MethodFlags,
    /// Each core gets its own body, so that cores share no reference count.
    pub(super) create_body: Box<dyn Fn() -> MethodBody + Send + Sync>,
}

impl Protocol {
    /// A protocol without methods. `name` and `version` are those of the Java interface: its
    /// `@ProtocolInfo`, or else its class name and `versionID`.
    pub fn new(engine: Engine, name: impl Into<String>, version: u64) -> Self {
        Self {
            engine,
            name: name.into(),
            version,
            hashes: Vec::new(),
            java_interface: None,
            methods: Vec::new(),
        }
    }

    /// Adds a method. Methods with the same name are overloads: the first whose request decodes runs.
    pub fn method(mut self, method: Method) -> Self {
        self.methods.push(method);
        self
    }

    /// Adds the hashes of the Java interface's methods, which Java's `isMethodSupported` requests.
    pub fn method_hashes(mut self, hashes: impl IntoIterator<Item = i32>) -> Self {
        self.hashes.extend(hashes);
        self
    }

    /// Lets a standby or an observer serve the methods whose names satisfy `predicate`, as a
    /// NameNode serves `getHAServiceState`.
    pub fn in_any_state(mut self, predicate: impl Fn(&str) -> bool) -> Self {
        for method in &mut self.methods {
            method.flags.any_state |= predicate(&method.name);
        }
        self
    }

    /// Sets the Java interface's class name, if that is not the protocol's name. Java's
    /// `RpcClientUtil.isMethodSupported` queries by it.
    pub fn java_interface(mut self, class_name: impl Into<String>) -> Self {
        self.java_interface = Some(class_name.into());
        self
    }
}

impl Method {
    /// A method that runs on a Handler thread, and may block.
    pub fn queued<A: Decode, R: Encode>(
        name: impl Into<String>,
        method: impl Fn(&Call, A) -> Result<R, RemoteException> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, ExecutionMode::Queued, method, |method, request, slot, _context| {
            let call = slot.get_call();
            let response = method(&call.call, request)?;
            call.encode_response(|output| response.encode(output))?;
            Ok(MethodOutcome::Done)
        })
    }

    /// A method that runs on the core's event loop. It must take microseconds and never block,
    /// because all of the core's connections wait for it.
    pub fn inline<A: Decode, R: Encode>(
        name: impl Into<String>,
        method: impl Fn(&Call, A) -> Result<R, RemoteException> + Send + Sync + 'static,
    ) -> Self {
        Self { mode: ExecutionMode::Inline, ..Self::queued(name, method) }
    }

    /// A method for health checks and administration. It runs on one of four threads reserved for
    /// such methods, so it never waits behind other calls. It may block, and a standby serves it too.
    pub fn urgent<A: Decode, R: Encode>(
        name: impl Into<String>,
        method: impl Fn(&Call, A) -> Result<R, RemoteException> + Send + Sync + 'static,
    ) -> Self {
        let flags = MethodFlags { any_state: true, ..MethodFlags::default() };
        Self { mode: ExecutionMode::Urgent, flags, ..Self::queued(name, method) }
    }

    /// A method that starts on a Handler thread, and responds later from any thread.
    pub fn deferred<A: Decode, R: Encode + 'static>(
        name: impl Into<String>,
        method: impl Fn(A, Reply<R>) + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, ExecutionMode::Deferred, method, |method, request, slot, context| {
            slot.get_call().mark_deferred();
            method(request, Reply::new(slot.take_call(), context.clone()));
            Ok(MethodOutcome::Deferred)
        })
    }

    /// A method that runs on the core's own runtime, which ends with the server: tokio-uring, or
    /// plain tokio under epoll. Its future need not be `Send`. To use tokio libraries that the rest
    /// of the application shares, choose [`Self::spawned`].
    pub fn asynchronous<A: Decode + 'static, R: Encode + 'static>(
        name: impl Into<String>,
        method: impl AsyncFn(&Call, A) -> Result<R, RemoteException> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, ExecutionMode::Async, method, |method, request, slot, context| {
            let method = method.clone();
            let mut pending = PendingResponse::new(slot.take_call(), context.clone());
            Ok(MethodOutcome::Future(MethodFuture::Local(Box::pin(async move {
                match method(pending.call(), request).await {
                    Ok(response) => pending
                        .complete(|call| call.encode_response(|output| response.encode(output))),
                    Err(exception) => pending.complete(|_| Err(exception)),
                }
            }))))
        })
    }

    /// A method that runs on the application's tokio runtime: the current one when the server
    /// starts, or the one given to [`ServerBuilder::runtime`](crate::ServerBuilder::runtime).
    ///
    /// ```
    /// use ringcall::{Call, Method, Raw};
    ///
    /// Method::spawned("reflect", |_call: Call, request: Raw| async move { Ok(request) });
    /// ```
    pub fn spawned<A: Decode + Send + 'static, R: Encode + 'static, F>(
        name: impl Into<String>,
        method: impl Fn(Call, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, RemoteException>> + Send + 'static,
    {
        Self::spawned_on(name, method, |method, request, reply| {
            let future = method(reply.call().clone(), request);
            async move { (future.await, reply) }
        })
    }

    /// [`Self::spawned`] for generated code. The future of `start` owns the service and the reply,
    /// so the method can borrow both, and the [`Call`] is not cloned.
    #[doc(hidden)]
    pub fn spawned_on<S: Send + Sync + 'static, A: Decode, R: Encode + 'static, F>(
        name: impl Into<String>,
        service: S,
        start: impl Fn(Arc<Arc<S>>, A, Reply<R>) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = (Result<R, RemoteException>, Reply<R>)> + Send + 'static,
    {
        Self::new(name, ExecutionMode::Spawned, service, move |service, request, slot, context| {
            let reply = Reply::new(slot.take_call(), context.clone());
            let future = start(service.clone(), request, reply);
            Ok(MethodOutcome::Future(MethodFuture::Send(Box::pin(async move {
                let (result, reply) = future.await;
                reply.send_without_waking(result);
            }))))
        })
    }

    /// Declares that an async method uses tokio-uring, so that the server fails to start without it.
    pub fn needs_uring(mut self) -> Self {
        self.flags.needs_uring = true;
        self
    }

    /// Declares that a resent call must not run again. The [`RetryCache`](crate::RetryCache)
    /// enforces this.
    pub fn at_most_once(mut self) -> Self {
        self.flags.at_most_once = true;
        self
    }

    /// Declares that the method changes nothing, so that an observer may serve it.
    pub fn read_only(mut self) -> Self {
        self.flags.read_only = true;
        self
    }

    /// `start` gets `method`, behind its core's own reference count, and the decoded request.
    fn new<A: Decode, F: Send + Sync + 'static>(
        name: impl Into<String>,
        mode: ExecutionMode,
        method: F,
        start: impl Fn(
            &Arc<Arc<F>>,
            A,
            &mut CallSlot,
            &Arc<ExecutionContext>,
        ) -> Result<MethodOutcome, RemoteException>
        + Copy
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let method = Arc::new(method);
        let create_body = Box::new(move || -> MethodBody {
            let method = Arc::new(method.clone());
            Box::new(move |slot, context| {
                let request = slot.decode_request(context.settings.limits.decoded_bytes)?;
                start(&method, request, slot, context).map_err(DispatchError::Exception)
            })
        });
        Self { name: name.into(), mode, flags: MethodFlags::default(), create_body }
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Method")
            .field("name", &self.name)
            .field("mode", &self.mode)
            .field("flags", &self.flags)
            .finish_non_exhaustive()
    }
}
