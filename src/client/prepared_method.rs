//! What one client's calls of one method have in common, encoded once.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::fast::RandomState;
use prost::Message;
use ringcall_proto::client_connection::{CallIds, ClientId, ClientIdentity};
use ringcall_proto::time::duration_to_ns;
use ringcall_proto::wire::{EncodeError, encode_target};
use ringcall_proto::{CallerContext, Target};

use super::context::{ClientContext, ClientHandle};
use super::retry::ResendPolicy;
use crate::call::{Call, ConnectionInfo};

/// The settings in which the clients of one I/O thread may differ.
#[derive(Clone)]
pub(super) struct CallOptions {
    pub(super) identity: Arc<ClientIdentity>,
    pub(super) header: HeaderFields,
    pub(super) timeout: Duration,
    pub(super) total_timeout: Duration,
}

/// The optional fields of a request header. It has no `Debug`, because one is a credential.
#[derive(Clone, Default)]
pub(super) struct HeaderFields {
    /// An encoded [`CallerContext`].
    pub(super) caller_context: Option<Arc<[u8]>>,
    pub(super) authorization: Option<Arc<[u8]>>,
}

#[repr(C)]
pub(super) struct PreparedMethod {
    /// Callers change the preceding reference count while the I/O thread reads the other fields, so
    /// they are a cache line apart. An aligned allocation would be slow for each raw call.
    _padding: [u8; 48],
    pub(super) handle: Arc<ClientHandle>,
    pub(super) connection_key: ConnectionKey,
    pub(super) target: Arc<Target>,
    pub(super) encoded_target: Result<Vec<u8>, EncodeError>,
    pub(super) header: HeaderFields,
    pub(super) timeout_ns: u64,
    pub(super) total_timeout_ns: u64,
    pub(super) resend: ResendPolicy,
    pub(super) forwarded: Option<ForwardedCall>,
}

/// The header fields that a forwarded call has in place of the client's own.
pub(super) struct ForwardedCall {
    ids: CallIds,
    retry_count: i32,
    state_id: Option<i64>,
    /// The original caller's connection, whose responses carry the upstream's state ID.
    pub(super) origin: Arc<ConnectionInfo>,
}

/// Calls with equal keys share a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ConnectionKey {
    /// Of the other fields. It is precomputed, because every call looks up its key.
    hash: u64,
    pub(super) identity: Arc<ClientIdentity>,
    pub(super) protocol: Arc<str>,
}

impl HeaderFields {
    pub(super) fn set_caller_context(&mut self, context: &CallerContext) {
        self.caller_context = Some(context.encode_to_vec().into());
    }

    /// Replaces each field that `call` has.
    pub(super) fn copy_from_call(&mut self, call: &Call) {
        if let Some(context) = call.caller_context() {
            self.set_caller_context(context);
        }
        if let Some(authorization) = call.authorization_header() {
            self.authorization = Some(authorization.into());
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        let get_len = |field: &Option<Arc<[u8]>>| field.as_deref().map_or(0, <[u8]>::len);
        get_len(&self.caller_context) + get_len(&self.authorization)
    }
}

impl PreparedMethod {
    /// A method that is never resent once it may have run.
    pub(super) fn new(
        handle: Arc<ClientHandle>,
        options: &CallOptions,
        connection_protocol: &str,
        target: Arc<Target>,
    ) -> Self {
        let Target { engine, protocol, version, method } = &*target;
        Self {
            _padding: [0; _],
            handle,
            connection_key: ConnectionKey::new(options.identity.clone(), connection_protocol),
            encoded_target: encode_target(*engine, protocol, *version, method),
            target,
            header: options.header.clone(),
            timeout_ns: duration_to_ns(options.timeout),
            total_timeout_ns: duration_to_ns(options.total_timeout),
            resend: ResendPolicy::Never,
            forwarded: None,
        }
    }

    /// Takes over the header of `call`, which a server has received.
    pub(super) fn forwarding(mut self, call: &Call) -> Self {
        self.header.copy_from_call(call);
        self.forwarded = Some(ForwardedCall {
            ids: CallIds { client_id: ClientId::new(call.client_id()), call_id: call.id() },
            retry_count: call.retry_count(),
            state_id: call.state_id(),
            origin: call.connection.clone(),
        });
        self
    }

    #[inline]
    pub(super) fn context(&self) -> &ClientContext {
        &self.handle.context
    }

    #[inline]
    pub(super) fn get_ids(&self, sequence: u64) -> CallIds {
        match &self.forwarded {
            Some(forwarded) => forwarded.ids.clone(),
            None => self.context().id_generator.get_ids(sequence),
        }
    }

    /// The size of a forwarded client ID, which may have any length.
    #[inline]
    pub(super) fn get_extra_id_bytes(&self) -> usize {
        self.forwarded.as_ref().map_or(0, |forwarded| forwarded.ids.client_id.as_bytes().len())
    }

    /// The header's retry count, after this client has resent the call `resend_count` times.
    #[inline]
    pub(super) fn get_retry_count(&self, resend_count: u32) -> i32 {
        match self.forwarded.as_ref().map_or(0, |forwarded| forwarded.retry_count) {
            // -1 means that the original caller sent no count.
            original if resend_count == 0 => original,
            original => original.max(0).saturating_add_unsigned(resend_count),
        }
    }

    /// A forwarded call without a state ID gets none: its caller expects to see every finished
    /// write, which the highest ID that this client has seen does not ensure.
    #[inline]
    pub(super) fn get_state_id(&self) -> Option<i64> {
        match &self.forwarded {
            Some(forwarded) => forwarded.state_id,
            None => self.context().get_request_state_id(),
        }
    }
}

impl ConnectionKey {
    fn new(identity: Arc<ClientIdentity>, protocol: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self { hash: HASHER.hash_one((&identity, protocol)), identity, protocol: protocol.into() }
    }
}

impl Hash for ConnectionKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
