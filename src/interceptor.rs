//! Middleware around every call of a server or a client.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;

use bytes::Bytes;
use ringcall_proto::RemoteException;
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::wire::{Decode, DecodeError};

use crate::call::Call;
use crate::error::Error;

/// Runs before and after each call, on a server or on a client.
///
/// Interceptors run `before` and `start_lookup` in the order in which they were added, and `audit`
/// and `after` in reverse order. On a server, the first two run on the method's thread, and the
/// last two on the thread that completes the call. Each runs at most once for a call.
///
/// ```
/// use ringcall::{Call, Interceptor, RemoteException, Server, class};
///
/// #[derive(Clone)]
/// struct Tenant(String);
///
/// struct RequireTenant;
///
/// impl Interceptor for RequireTenant {
///     type State = ();
///
///     fn before(&self, call: &mut Call) -> Result<(), RemoteException> {
///         let Some((tenant, _)) = call.user().split_once('-') else {
///             return Err(RemoteException::new(class::ACCESS_CONTROL, "the user belongs to no tenant"));
///         };
///         // A method reads this with `call.extension::<Tenant>()`.
///         call.insert_extension(Tenant(tenant.to_owned()));
///         Ok(())
///     }
/// }
///
/// let builder = Server::builder().intercept(RequireTenant);
/// ```
pub trait Interceptor: Send + Sync + 'static {
    /// What `before` passes to the other methods.
    type State: Send + 'static;

    /// Runs before the call is sent or its method runs. An error rejects the call: later
    /// interceptors are skipped, and only the earlier ones get their `after`.
    fn before(&self, call: &mut Call) -> Result<Self::State, RemoteException>;

    /// Runs on a server, directly after `before`. If it returns a [`Lookup`], later interceptors
    /// and the method wait for that, and the call occupies no thread meanwhile.
    fn start_lookup(&self, _call: &Call, _state: &mut Self::State) -> Option<Lookup> {
        None
    }

    /// Runs on a server, before any `after`, with the call's request and its response or error.
    fn audit(
        &self,
        _call: &Call,
        _state: &mut Self::State,
        _request: Payload<'_>,
        _response: Result<Payload<'_>, &Error>,
    ) {
    }

    /// Runs when the call has ended.
    fn after(&self, _call: &Call, _state: Self::State, _outcome: Result<(), &Error>) {}
}

/// Gives each call a `tracing` span named `call`, at level INFO, with the fields `protocol`,
/// `method`, `user`, `peer` and `id`. Add it first, so that the span covers the other interceptors.
/// For other fields, write an interceptor that calls [`Call::set_span`].
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceCalls;

/// A future for which a call waits before its method runs. See [`Interceptor::start_lookup`].
///
/// It runs on the server's [runtime](crate::ServerBuilder::runtime), and is dropped if the caller
/// disconnects.
#[must_use = "a lookup runs only if `start_lookup` returns it"]
pub struct Lookup(
    pub(crate) Pin<Box<dyn Future<Output = Result<CallUpdate, RemoteException>> + Send>>,
);

/// Stores the result of a [`Lookup`] in its call.
pub(crate) type CallUpdate = Box<dyn FnOnce(&mut Call) + Send>;

/// An encoded request or response. It is copied or decoded only on demand.
#[derive(Clone, Copy)]
pub struct Payload<'a>(PayloadSource<'a>);

#[derive(Clone, Copy)]
enum PayloadSource<'a> {
    Slice(&'a [u8]),
    Output(&'a Output),
}

/// The interceptors of one server or client.
#[derive(Default)]
pub(crate) struct Interceptors(Vec<Box<dyn ErasedInterceptor>>);

/// What each `before` of one call returned.
pub(crate) type InterceptorStates = Vec<ErasedState>;

type ErasedState = Box<dyn Any + Send>;

impl Interceptor for TraceCalls {
    type State = ();

    fn before(&self, call: &mut Call) -> Result<(), RemoteException> {
        call.set_span(tracing::info_span!(
            "call",
            protocol = call.protocol(),
            method = call.method(),
            user = call.user(),
            peer = %call.peer(),
            id = call.id(),
        ));
        Ok(())
    }
}

impl Lookup {
    /// The value of `future` becomes an [extension](Call::extension) of the call. An error fails
    /// the call, and its method does not run.
    pub fn new<T: Clone + Send + Sync + 'static>(
        future: impl Future<Output = Result<T, RemoteException>> + Send + 'static,
    ) -> Self {
        Self(Box::pin(async move {
            let value = future.await?;
            Ok(Box::new(move |call: &mut Call| call.insert_extension(value)) as CallUpdate)
        }))
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").finish_non_exhaustive()
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(PayloadSource::Slice(bytes))
    }
}

impl<'a> From<&'a Output> for Payload<'a> {
    fn from(output: &'a Output) -> Self {
        Self(PayloadSource::Output(output))
    }
}

impl Payload<'_> {
    /// The encoded size in bytes.
    pub fn len(&self) -> usize {
        match self.0 {
            PayloadSource::Slice(bytes) => bytes.len(),
            PayloadSource::Output(output) => output.len(),
        }
    }

    /// Whether the encoding has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A copy of the encoded bytes.
    pub fn to_bytes(&self) -> Bytes {
        match self.0 {
            PayloadSource::Slice(bytes) => Bytes::copy_from_slice(bytes),
            PayloadSource::Output(output) => output.clone().into_bytes(),
        }
    }

    /// Decodes it as `T`, which is normally the method's request or response type. A request is
    /// the caller's input, and may be malformed.
    pub fn decode<T: Decode>(&self) -> Result<T, DecodeError> {
        T::decode(&mut Input::shared(&self.to_bytes()))
    }
}

/// Omits the bytes, which may contain credentials.
impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Interceptors {
    pub(crate) fn push(&mut self, interceptor: impl Interceptor) {
        self.0.push(Box::new(interceptor));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a client. Whatever this returns, the caller must pass `states` to [`Self::after`].
    pub(crate) fn before(
        &self,
        call: &mut Call,
        states: &mut InterceptorStates,
    ) -> Result<(), RemoteException> {
        for interceptor in &self.0 {
            let _entered = call.span().entered();
            states.push(interceptor.before(call)?);
        }
        Ok(())
    }

    /// For a server. Runs the interceptors that have no entry in `states` yet, until one returns a
    /// lookup; the caller then applies the lookup's result, and calls this again. Whatever this
    /// returns, the caller must pass `states` to [`Self::complete`].
    pub(crate) fn run_until_lookup(
        &self,
        call: &mut Call,
        states: &mut InterceptorStates,
    ) -> Result<Option<Lookup>, RemoteException> {
        for interceptor in &self.0[states.len()..] {
            let state = states.push_mut(call.span().in_scope(|| interceptor.before(call))?);
            if let Some(lookup) = call.span().in_scope(|| interceptor.start_lookup(call, state)) {
                return Ok(Some(lookup));
            }
        }
        Ok(None)
    }

    /// For a server. Runs each `audit` and `after`, and closes the call's span. A panic in one of
    /// them neither skips the others nor changes the result.
    pub(crate) fn complete(
        &self,
        call: &mut Call,
        states: &mut InterceptorStates,
        request: Payload<'_>,
        response: Result<Payload<'_>, &Error>,
    ) {
        call.span().in_scope(|| {
            for (interceptor, state) in self.0.iter().zip(&mut *states).rev() {
                let audit = || interceptor.audit(call, state, request, response);
                _ = catch_unwind(AssertUnwindSafe(audit));
            }
        });
        while !states.is_empty() {
            _ = catch_unwind(AssertUnwindSafe(|| self.after(call, states, response.map(drop))));
        }
        call.clear_context();
    }

    pub(crate) fn after(
        &self,
        call: &Call,
        states: &mut InterceptorStates,
        outcome: Result<(), &Error>,
    ) {
        let _entered = call.span().entered();
        while let Some(state) = states.pop() {
            self.0[states.len()].after(call, state, outcome);
        }
    }
}

const STATE_INVARIANT: &str = "a state has the index of the interceptor that created it";

/// [`Interceptor`] without its associated type.
trait ErasedInterceptor: Send + Sync {
    fn before(&self, call: &mut Call) -> Result<ErasedState, RemoteException>;
    fn start_lookup(&self, call: &Call, state: &mut ErasedState) -> Option<Lookup>;
    fn audit(
        &self,
        call: &Call,
        state: &mut ErasedState,
        request: Payload<'_>,
        response: Result<Payload<'_>, &Error>,
    );
    fn after(&self, call: &Call, state: ErasedState, outcome: Result<(), &Error>);
}

impl<I: Interceptor> ErasedInterceptor for I {
    fn before(&self, call: &mut Call) -> Result<ErasedState, RemoteException> {
        Ok(Box::new(Interceptor::before(self, call)?))
    }

    fn start_lookup(&self, call: &Call, state: &mut ErasedState) -> Option<Lookup> {
        Interceptor::start_lookup(self, call, state.downcast_mut().expect(STATE_INVARIANT))
    }

    fn audit(
        &self,
        call: &Call,
        state: &mut ErasedState,
        request: Payload<'_>,
        response: Result<Payload<'_>, &Error>,
    ) {
        let state = state.downcast_mut().expect(STATE_INVARIANT);
        Interceptor::audit(self, call, state, request, response);
    }

    fn after(&self, call: &Call, state: ErasedState, outcome: Result<(), &Error>) {
        Interceptor::after(self, call, *state.downcast().expect(STATE_INVARIANT), outcome);
    }
}
