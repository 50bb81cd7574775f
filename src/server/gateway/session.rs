//! What one event loop keeps for each client connection, each user and each upstream identity.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message;
use ringcall_io::reactor::StreamId;
use ringcall_proto::CallerContext;
use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::security::Caller;
use ringcall_proto::security::relay::create_gateway_context;
use slab::Slab;

use super::state::GatewayState;
use super::users::UserAccount;
use crate::call::Call;

/// How the calls of one client connection reach the upstreams.
pub(crate) struct Session {
    pub(crate) user: Rc<LocalUser>,
    /// The encoded caller context of a call that has none of its own.
    pub(crate) default_context: Vec<u8>,
    /// Present for a token, whose only upstream connection is the one that verified it.
    pub(crate) pinned: Option<PinnedConnection>,
    pub(crate) shared_group: Rc<ConnectionGroup>,
    /// For calls at which an upstream may close the connection.
    isolated_group: OnceCell<ConnectionGroup>,
}

#[derive(Clone, Copy)]
pub(crate) struct PinnedConnection {
    pub(crate) upstream_index: usize,
    pub(crate) stream_id: StreamId,
    pub(crate) is_wrapped: bool,
}

pub(crate) struct LocalUser {
    pub(crate) index: usize,
    pub(crate) account: Arc<UserAccount>,
}

/// The connections that have one identity and protocol, one for each upstream.
pub(crate) struct ConnectionGroup {
    pub(crate) identity: Arc<ClientIdentity>,
    pub(crate) protocol: Arc<str>,
    /// By upstream. An ID may be that of a closed stream.
    pub(crate) stream_ids: Box<[Cell<StreamId>]>,
}

#[derive(Default)]
pub(crate) struct SessionFactory {
    users: HashMap<Arc<str>, Rc<LocalUser>>,
    user_indexes: Slab<()>,
    groups: HashMap<(Arc<ClientIdentity>, Arc<str>), Rc<ConnectionGroup>>,
}

/// Remembers the latest rewritten caller context, because a client's calls usually share one.
#[derive(Default)]
pub(crate) struct ContextCache {
    /// The `default_context` of its session.
    gateway_fields: Vec<u8>,
    client_context: CallerContext,
    encoded: Vec<u8>,
}

impl ContextCache {
    /// Returns the encoded caller context that the upstream gets for `call` of `session`.
    #[inline]
    pub(crate) fn get_context<'a>(&'a mut self, session: &'a Session, call: &Call) -> &'a [u8] {
        let Some(client_context) = call.caller_context() else { return &session.default_context };
        if self.gateway_fields != session.default_context || self.client_context != *client_context
        {
            self.gateway_fields.clone_from(&session.default_context);
            self.client_context.context.clone_from(&client_context.context);
            self.client_context.signature.clone_from(&client_context.signature);
            self.encoded = encode_context(&call.connection.caller, Some(client_context));
        }
        &self.encoded
    }
}

impl Session {
    pub(crate) fn get_isolated_group(&self) -> &ConnectionGroup {
        let ConnectionGroup { identity, protocol, stream_ids } = &*self.shared_group;
        self.isolated_group.get_or_init(|| {
            ConnectionGroup::new(identity.clone(), protocol.clone(), stream_ids.len())
        })
    }
}

/// Returns the caller context that the upstream gets in place of `client_context`.
fn encode_context(caller: &Caller, client_context: Option<&CallerContext>) -> Vec<u8> {
    create_gateway_context(caller.peer.ip(), caller.real_user.as_deref(), client_context)
        .encode_to_vec()
}

impl ConnectionGroup {
    pub(crate) fn new(
        identity: Arc<ClientIdentity>,
        protocol: Arc<str>,
        upstream_count: usize,
    ) -> Self {
        Self {
            identity,
            protocol,
            stream_ids: vec![Cell::new(StreamId::NONE); upstream_count].into(),
        }
    }
}

impl SessionFactory {
    /// Creates the session of the connection whose first call is `call`.
    pub(crate) fn create_session(&mut self, call: &Call, gateway: &GatewayState) -> Session {
        let caller = &call.connection.caller;
        let user = self.users.entry(call.user().into()).or_insert_with(|| {
            let account = gateway.users.get_account(call.user());
            Rc::new(LocalUser { index: self.user_indexes.insert(()), account })
        });
        let identity = Arc::new(ClientIdentity {
            user: caller.get_full_user().into(),
            real_user: gateway.options.proxy_user.as_ref().or(caller.real_user.as_ref()).cloned(),
            // A token names its user itself.
            is_explicit: caller.get_relayed_token().is_none(),
        });
        let protocol = call.connection_protocol().unwrap_or(call.protocol());
        let group = self.groups.entry((identity, protocol.into())).or_insert_with_key(|key| {
            let upstream_count = gateway.options.addresses.len();
            Rc::new(ConnectionGroup::new(key.0.clone(), key.1.clone(), upstream_count))
        });
        Session {
            user: user.clone(),
            default_context: encode_context(caller, None),
            pinned: None,
            shared_group: group.clone(),
            isolated_group: OnceCell::new(),
        }
    }

    /// Forgets what no session uses, except for groups with an open connection. Returns the indexes
    /// of the forgotten users.
    pub(crate) fn remove_unused(&mut self, is_open: impl Fn(StreamId) -> bool) -> Vec<usize> {
        self.groups.retain(|_, group| {
            Rc::strong_count(group) > 1 || group.stream_ids.iter().any(|id| is_open(id.get()))
        });
        let unused = self.users.extract_if(|_, user| Rc::strong_count(user) == 1);
        let indexes: Vec<_> = unused.map(|(_, user)| user.index).collect();
        for &index in &indexes {
            self.user_indexes.remove(index);
        }
        indexes
    }
}
