//! What methods and interceptors know about a call.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::Extensions;
use prost::Message;
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::security::{Caller, Policy};
use ringcall_proto::wire::RequestHeader;
use ringcall_proto::{AuthMethod, CallerContext, Engine, RemoteException, Target, TraceInfo};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tracing::Span;

/// The metadata of one call: its caller, its method, and what interceptors have attached to it.
///
/// ```
/// use ringcall::{Call, RemoteException, class};
///
/// fn get_home_directory(call: &Call) -> Result<String, RemoteException> {
///     match call.user() {
///         "" => Err(RemoteException::new(class::ACCESS_CONTROL, "the call names no user")),
///         user => Ok(format!("/user/{user}")),
///     }
/// }
///
/// // In a unit test:
/// let call = Call::builder().user("bob").build();
/// assert_eq!(get_home_directory(&call).unwrap(), "/user/bob");
/// ```
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) id: i32,
    pub(crate) retry_count: i32,
    pub(crate) client_id: SmallVec<u8, 16>,
    pub(crate) connection: Arc<ConnectionInfo>,
    pub(crate) arrived_ns: u64,
    pub(crate) target: Arc<Target>,
    /// Boxed, as most calls have none.
    pub(crate) annotations: Option<Box<Annotations>>,
}

/// What all the calls of a connection have in common.
#[derive(Debug)]
pub(crate) struct ConnectionInfo {
    pub(crate) caller: Caller,
    /// On a server, the bytes of large results and of the send buffer.
    pub(crate) unsent_bytes: AtomicUsize,
    /// On a server, the calls in flight that have left their Handler with a `Reply`.
    pub(crate) deferred_count: AtomicUsize,
    /// On a server, from the responses to the calls that were forwarded for this connection.
    pub(crate) upstream_state_id: HighestStateId,
    is_closed: AtomicBool,
    closed: Notify,
}

/// The highest state ID that any thread has observed. `i64::MIN` means none.
#[derive(Debug)]
pub(crate) struct HighestStateId(AtomicI64);

/// The optional fields of a request header, and what interceptors attach to a call.
#[derive(Clone, Default)]
pub(crate) struct Annotations {
    pub(crate) caller_context: Option<CallerContext>,
    pub(crate) state_id: Option<i64>,
    pub(crate) authorization: Option<Vec<u8>>,
    pub(crate) trace_info: Option<TraceInfo>,
    pub(crate) extensions: Extensions,
    pub(crate) span: Option<Span>,
}

impl Call {
    pub(crate) fn new(connection: Arc<ConnectionInfo>, target: Arc<Target>) -> Self {
        Self {
            id: 0,
            retry_count: 0,
            client_id: SmallVec::new(),
            connection,
            arrived_ns: 0,
            target,
            annotations: None,
        }
    }

    /// Copies the fields of `header` into a call that has no annotations. If `header` has an
    /// optional field, `acquire_annotations` provides new or [recycled](Annotations::recycle) ones.
    #[inline(always)]
    pub(crate) fn assign_header(
        &mut self,
        header: &RequestHeader<'_>,
        acquire_annotations: impl FnOnce() -> Box<Annotations>,
    ) {
        self.id = header.call_id;
        self.retry_count = header.retry_count;
        match (<&mut [u8; 16]>::try_from(&mut self.client_id[..]), header.client_id.try_into()) {
            (Ok(destination), Ok(client_id)) => *destination = client_id,
            _ => self.client_id = header.client_id.into(),
        }
        let RequestHeader { caller_context, state_id, authorization, trace_info, .. } = *header;
        if caller_context.or(authorization).or(trace_info).is_some() || state_id.is_some() {
            let annotations = self.annotations.insert(acquire_annotations());
            annotations.assign(caller_context, state_id, authorization, trace_info);
        }
    }

    /// The name of the protocol.
    pub fn protocol(&self) -> &str {
        &self.target.protocol
    }

    /// The version of the protocol.
    pub fn version(&self) -> u64 {
        self.target.version
    }

    /// The method's name on the wire.
    pub fn method(&self) -> &str {
        &self.target.method
    }

    /// How the request and response are serialized.
    pub fn engine(&self) -> Engine {
        self.target.engine
    }

    /// The user on whose behalf the call runs. Empty if an unauthenticated client named none.
    ///
    /// On a server it is the short name that `hadoop.security.auth_to_local` gives.
    pub fn user(&self) -> &str {
        &self.connection.caller.user
    }

    /// The user who acts as a proxy for [`Self::user`], if any.
    pub fn real_user(&self) -> Option<&str> {
        self.connection.caller.real_user.as_deref()
    }

    /// The full Kerberos principal that authenticated: that of the real user, if there is one.
    pub fn principal(&self) -> Option<&str> {
        self.connection.caller.authorization.as_ref()?.principal.as_deref()
    }

    /// The short name that the server's `hadoop.security.auth_to_local` gives to `principal`, such
    /// as a token's renewer. The result compares with [`Self::user`].
    ///
    /// It fails if no rule matches, and on a client, which has no rules.
    pub fn shorten_principal(&self, principal: &str) -> Result<String, RemoteException> {
        self.get_policy()?.shorten_principal(principal)
    }

    pub(crate) fn get_policy(&self) -> Result<&Policy, RemoteException> {
        let policy = self.connection.caller.policy.as_deref();
        policy.ok_or_else(|| RemoteException::io("only a server's calls have security rules"))
    }

    /// How the connection was authenticated. On a client it is always `Simple`.
    pub fn auth_method(&self) -> AuthMethod {
        self.connection.caller.auth_method
    }

    /// The remote address of the connection.
    pub fn peer(&self) -> SocketAddr {
        self.connection.caller.peer
    }

    /// The protocol named when the connection opened. Each call may name another.
    pub fn connection_protocol(&self) -> Option<&str> {
        self.connection.caller.protocol.as_deref()
    }

    /// The client ID: normally 16 random bytes.
    pub fn client_id(&self) -> &[u8] {
        &self.client_id
    }

    /// The call ID, which the client assigns. A resent call keeps it.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The number of earlier attempts that the client reports; -1 if the header omits it.
    pub fn retry_count(&self) -> i32 {
        self.retry_count
    }

    /// The caller context, which clients set for audit logs.
    pub fn caller_context(&self) -> Option<&CallerContext> {
        self.annotations.as_ref()?.caller_context.as_ref()
    }

    /// Replaces the caller context. On a client, the new one is sent.
    pub fn set_caller_context(&mut self, context: CallerContext) {
        self.annotations.get_or_insert_default().caller_context = Some(context);
    }

    /// The latest state of the service that the client has seen, for observer reads.
    pub fn state_id(&self) -> Option<i64> {
        self.annotations.as_ref()?.state_id
    }

    /// The request's `authorizationHeader`, which the RPC layer does not interpret.
    pub fn authorization_header(&self) -> Option<&[u8]> {
        self.annotations.as_ref()?.authorization.as_deref()
    }

    /// Replaces the `authorizationHeader`. In a client's interceptor, the server gets the new one.
    pub fn set_authorization_header(&mut self, header: impl Into<Vec<u8>>) {
        self.annotations.get_or_insert_default().authorization = Some(header.into());
    }

    /// The request's `traceInfo`, for continuing the caller's distributed trace.
    pub fn trace_info(&self) -> Option<&TraceInfo> {
        self.annotations.as_ref()?.trace_info.as_ref()
    }

    /// The value of type `T` that an interceptor has attached, if any.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.annotations.as_ref()?.extensions.get()
    }

    /// Attaches `value` for later interceptors and the method, replacing any of the same type.
    pub fn insert_extension<T: Clone + Send + Sync + 'static>(&mut self, value: T) {
        self.annotations.get_or_insert_default().extensions.insert(value);
    }

    /// The span that an interceptor has set, or a disabled one. A deferred method enters it on the
    /// threads to which it passes its work.
    pub fn span(&self) -> Span {
        let span = self.annotations.as_ref().and_then(|annotations| annotations.span.clone());
        span.unwrap_or_else(Span::none)
    }

    /// Runs the rest of the call inside `span`: later interceptors, lookups, the method in any
    /// execution mode, and each `audit` and `after`. A disabled span is ignored.
    pub fn set_span(&mut self, span: Span) {
        if !span.is_disabled() {
            self.annotations.get_or_insert_default().span = Some(span);
        }
    }

    /// Drops the span and the extensions, so that their destructors do not run on the event loop.
    pub(crate) fn clear_context(&mut self) {
        if let Some(annotations) = &mut self.annotations {
            annotations.span = None;
            annotations.extensions.clear();
        }
    }

    /// When the server read the call, or when the client created it.
    pub fn arrival_time(&self) -> Instant {
        static REFERENCE: LazyLock<(u64, Instant)> = LazyLock::new(read_both_clocks);
        let (reference_ns, reference) = *REFERENCE;
        reference + Duration::from_nanos(self.arrived_ns.saturating_sub(reference_ns))
            - Duration::from_nanos(reference_ns.saturating_sub(self.arrived_ns))
    }

    /// Whether the server has lost the caller's connection, so that no response can reach it. A
    /// client that has only closed its sending side is still connected.
    pub fn is_disconnected(&self) -> bool {
        self.connection.is_closed()
    }

    /// Completes once [`Self::is_disconnected`] holds. It runs on any executor.
    pub async fn disconnected(&self) {
        let closed = self.connection.closed.notified();
        if !self.is_disconnected() {
            closed.await;
        }
    }
}

#[doc(hidden)]
impl AsRef<Target> for Call {
    fn as_ref(&self) -> &Target {
        &self.target
    }
}

impl ConnectionInfo {
    pub(crate) fn new(caller: Caller) -> Self {
        Self {
            caller,
            unsent_bytes: AtomicUsize::new(0),
            deferred_count: AtomicUsize::new(0),
            upstream_state_id: HighestStateId::new(),
            is_closed: AtomicBool::new(false),
            closed: Notify::new(),
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    pub(crate) fn mark_closed(&self) {
        self.is_closed.store(true, Release);
        self.closed.notify_waiters();
    }
}

impl HighestStateId {
    pub(crate) fn new() -> Self {
        Self(AtomicI64::new(i64::MIN))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|&id| id != i64::MIN)
    }

    #[inline]
    pub(crate) fn observe(&self, state_id: i64) {
        if self.0.load(Relaxed) < state_id {
            self.0.fetch_max(state_id, Relaxed);
        }
    }
}

impl Annotations {
    /// Replaces all the fields that come from a request header.
    #[inline(never)]
    fn assign(
        &mut self,
        caller_context: Option<&[u8]>,
        state_id: Option<i64>,
        authorization: Option<&[u8]>,
        trace_info: Option<&[u8]>,
    ) {
        // These two fields are diagnostic, so a malformed one does not fail the call.
        self.trace_info = trace_info.and_then(|bytes| TraceInfo::decode(bytes).ok());
        if caller_context
            .is_none_or(|bytes| self.caller_context.get_or_insert_default().merge(bytes).is_err())
        {
            self.caller_context = None;
        }
        self.state_id = state_id;
        self.authorization = authorization.map(Vec::from);
    }

    /// Clears these for another call. Only the allocation of the caller context's text remains.
    pub(crate) fn recycle(&mut self) {
        let Self { caller_context, state_id: _, authorization, trace_info, extensions, span } =
            self;
        if let Some(caller_context) = caller_context {
            caller_context.clear();
        }
        *authorization = None;
        *trace_info = None;
        *extensions = Extensions::new();
        *span = None;
    }

    /// Returns the heap size of recycled annotations.
    pub(crate) fn get_retained_bytes(&self) -> usize {
        size_of::<Self>() + self.caller_context.as_ref().map_or(0, |text| text.context.capacity())
    }
}

/// Hides the `authorizationHeader`, which is a credential.
impl fmt::Debug for Annotations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Annotations")
            .field("caller_context", &self.caller_context)
            .field("state_id", &self.state_id)
            .field("authorization", &self.authorization.as_ref().map(|_| "<hidden>"))
            .field("trace_info", &self.trace_info)
            .finish_non_exhaustive()
    }
}

/// Returns one moment as [`now_ns`] and as an `Instant`. Both read the monotonic clock, so the pair
/// converts any time. The closest of a few pairs is used, because the thread may be preempted.
fn read_both_clocks() -> (u64, Instant) {
    let [first, others @ ..] = [(); 4].map(|()| {
        let instant = Instant::now();
        let time_ns = now_ns();
        (instant.elapsed(), time_ns, instant)
    });
    let (_, time_ns, instant) = others.into_iter().fold(first, Ord::min);
    (time_ns, instant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_hides_the_authorization_header() {
        let annotations = Annotations { authorization: Some(vec![123]), ..Annotations::default() };
        let shown = format!("{annotations:?}");
        assert!(shown.contains("<hidden>") && !shown.contains("123"), "{shown}");
    }

    #[test]
    fn recycled_annotations_keep_nothing_of_the_previous_call() {
        let long = CallerContext { context: "a long context".into(), signature: Some(vec![1]) };
        let short = CallerContext { context: "short".into(), signature: None };
        let encoded_short = short.encode_to_vec();
        for (encoded, expected) in [
            (Some(&encoded_short[..]), Some(short)),
            (Some(&[]), Some(CallerContext::default())),
            (Some(&[0x0a, 9]), None),
            (None, None),
        ] {
            let mut annotations = Annotations::default();
            annotations.assign(Some(&long.encode_to_vec()), Some(7), Some(b"secret"), Some(&[]));
            annotations.extensions.insert(7_u8);
            annotations.recycle();
            assert_eq!(annotations.authorization, None);
            annotations.assign(encoded, None, None, None);
            assert_eq!(annotations.caller_context, expected);
            assert_eq!((annotations.state_id, annotations.trace_info), (None, None));
            assert!(annotations.extensions.is_empty());
        }
    }
}
