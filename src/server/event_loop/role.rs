//! What a stream of an event loop is for. Only a gateway has streams other than those of clients.

use std::collections::VecDeque;
use std::rc::Rc;

use ringcall_io::client_stream::ClientState;
use ringcall_io::reactor::StreamId;

use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::session::Session;

pub(crate) enum Role {
    /// A client's connection. In a gateway it has a session from its first call on.
    Client(Option<Rc<Session>>),
    Upstream(Box<ClientState<UpstreamCall, UpstreamLink>>),
    WrappedUpstream(Box<WrappedUpstream>),
}

pub(crate) enum UpstreamCall {
    Forwarded(ForwardedCall),
    /// The gateway's own request for the active NameNode's state ID.
    Msync,
}

/// What an upstream connection is connected to, and for whom.
#[derive(Clone, Copy)]
pub(crate) struct UpstreamLink {
    pub(crate) upstream_index: usize,
    /// The only client connection that uses it, if it is not shared.
    pub(crate) owner_id: Option<StreamId>,
    /// Whether the owner authenticated on it with a token, so that no other can replace it.
    pub(crate) is_pinned: bool,
}

/// The upstream connection of a token client with integrity or privacy.
pub(crate) struct WrappedUpstream {
    pub(crate) link: UpstreamLink,
    /// The frames that have been sent, oldest first, each with the responses that it still awaits.
    pub(crate) sent_frames: VecDeque<(ForwardedCall, u32)>,
    /// Encrypted frames that have given up their slots. A response may still arrive, so they keep
    /// their client's connection from finishing.
    pub(crate) overdue_frames: VecDeque<ForwardedCall>,
}

impl Role {
    #[inline]
    pub(crate) fn is_client(&self) -> bool {
        matches!(self, Self::Client(_))
    }

    pub(crate) fn get_link(&self) -> Option<UpstreamLink> {
        match self {
            Self::Client(_) => None,
            Self::Upstream(state) => Some(state.data),
            Self::WrappedUpstream(upstream) => Some(upstream.link),
        }
    }
}
