//! The handle through which an application makes calls.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::wire::{Decode, Raw};
use ringcall_proto::{CallerContext, Engine, Target};

use super::response_future::{ResponseFuture, block_on};
use crate::call::Call;
use crate::client::context::ClientHandle;
use crate::client::prepared_method::{CallOptions, PreparedMethod};
use crate::client::submission_queue::SubmissionQueue;

/// Makes calls to one service, as one user. Clones share the I/O thread and the connections, which
/// end once the last clone, proxy and call are dropped.
///
/// ```no_run
/// use ringcall::{Client, Engine, Raw};
///
/// let client = Client::builder().user("alice").connect("127.0.0.1:9009")?;
/// let empty_message = Raw(vec![0].into());
/// let response = client.call_raw(Engine::Protobuf, "ringcall.Bench", 1, "echo", empty_message);
/// assert_eq!(response.wait()?.0, vec![0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Client {
    pub(super) handle: Arc<ClientHandle>,
    pub(super) queue: Arc<SubmissionQueue>,
    pub(super) options: CallOptions,
}

impl Client {
    /// A client that calls as `user`. It shares this one's I/O thread, so it is cheap enough to
    /// create for each call.
    pub fn as_user(&self, user: impl Into<String>) -> Self {
        self.with_identity(user.into(), None)
    }

    /// As [`Self::as_user`], with this client's user acting as a proxy for `user`. The server's
    /// proxy-user rules must allow that.
    pub fn on_behalf_of(&self, user: impl Into<String>) -> Self {
        let identity = &self.options.identity;
        let proxy = identity.real_user.as_ref().unwrap_or(&identity.user);
        self.with_identity(user.into(), Some(proxy.clone()))
    }

    /// A client with the same connections that labels its calls for audit logs.
    pub fn with_caller_context(&self, context: CallerContext) -> Self {
        self.with_options(|options| options.header.set_caller_context(&context))
    }

    /// A client with the same connections and another
    /// [authorization header](crate::client::ClientBuilder::authorization_header).
    pub fn with_authorization_header(&self, header: impl AsRef<[u8]>) -> Self {
        self.with_options(|options| options.header.authorization = Some(header.as_ref().into()))
    }

    /// A client with the same connections and another
    /// [timeout](crate::client::ClientBuilder::timeout).
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.with_options(|options| options.timeout = timeout)
    }

    /// A client with the same connections and another
    /// [total timeout](crate::client::ClientBuilder::total_timeout).
    pub fn with_total_timeout(&self, timeout: Duration) -> Self {
        self.with_options(|options| options.total_timeout = timeout)
    }

    /// Completes when the unsent calls are below
    /// [`max_queued_bytes`](crate::client::ClientBuilder::max_queued_bytes). Await it before each
    /// call to produce calls no faster than the server reads them. It reserves nothing, so another
    /// thread's call can fill the queue again.
    pub async fn ready(&self) {
        self.queue.wait_for_capacity().await;
    }

    /// As [`Self::ready`], blocking the thread.
    ///
    /// # Panics
    /// In a callback of the same client, where it would deadlock.
    pub fn wait_until_ready(&self) {
        block_on(&self.handle, self.ready());
    }

    /// The highest state ID that a server has sent. With
    /// [observer reads](crate::client::ClientBuilder::observer_reads), every request carries it, so
    /// that an observer responds from no older state.
    pub fn state_id(&self) -> Option<i64> {
        self.handle.context.state_id.get()
    }

    /// Raises [`Self::state_id`] to one that another client has seen, and enables
    /// [observer reads](crate::client::ClientBuilder::observer_reads) for all clients of this I/O
    /// thread.
    pub fn observe_state_id(&self, state_id: i64) {
        self.handle.context.state_id.observe(state_id);
        self.handle.context.enable_observer_reads();
    }

    /// Calls any method, with the request and response in their wire encoding.
    pub fn call_raw(
        &self,
        engine: Engine,
        protocol: &str,
        version: u64,
        method: &str,
        request: Raw,
    ) -> ResponseFuture<Raw> {
        let target = Target { engine, protocol: protocol.into(), version, method: method.into() };
        let method = self.prepare_method(protocol, Arc::new(target));
        ResponseFuture::start(&self.queue, Arc::new(method), &request, Raw::decode)
    }

    /// Forwards a call that a server has received, as this client's user.
    ///
    /// It keeps its method, connection protocol, client ID, call ID, retry count, state ID, caller
    /// context and authorization header, so the upstream's retry cache recognizes a resent call.
    /// The upstream's state ID returns in the responses on the caller's connection.
    pub fn forward(&self, call: &Call, request: Raw) -> ResponseFuture<Raw> {
        let protocol = call.connection_protocol().unwrap_or(call.protocol());
        let method = self.prepare_method(protocol, call.target.clone()).forwarding(call);
        ResponseFuture::start(&self.queue, Arc::new(method), &request, Raw::decode)
    }

    pub(super) fn prepare_method(&self, protocol: &str, target: Arc<Target>) -> PreparedMethod {
        PreparedMethod::new(self.handle.clone(), &self.options, protocol, target)
    }

    fn with_identity(&self, user: String, real_user: Option<String>) -> Self {
        let identity = Arc::new(ClientIdentity { user, real_user, is_explicit: true });
        self.with_options(|options| options.identity = identity)
    }

    fn with_options(&self, update: impl FnOnce(&mut CallOptions)) -> Self {
        let mut client = self.clone();
        update(&mut client.options);
        client
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("server", &self.handle.context.get_current_server().name)
            .field("user", &self.options.identity.user)
            .finish_non_exhaustive()
    }
}
