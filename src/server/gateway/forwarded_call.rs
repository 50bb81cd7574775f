//! A client's call on its way to an upstream, and how it is encoded there.

use std::rc::Rc;

use bytes::{Buf, BufMut};
use prost::Message;
use ringcall_proto::Engine;
use ringcall_proto::buffer::Output;
use ringcall_proto::client_connection::{CallIds, ClientId};
use ringcall_proto::wire::{RequestHeader, is_delimited_message, split_target};

use super::fair_queue::{CallSchedule, QueuedCall};
use super::retry::RetryHistory;
use super::session::{ContextCache, Session};
use super::users::UserAccount;
use crate::server::queue::server_call::CallNode;

/// A call as it passes through the forwarder's queues and tables. Moving the whole state through each
/// would be a large part of a call's cost.
pub(crate) type ForwardedCall = Box<ForwardingState>;

/// The `request` of its node is everything after the request header: the target and the arguments.
/// For a wrapped frame it is that frame.
pub(crate) struct ForwardingState {
    pub(crate) node: CallNode,
    pub(crate) session: Rc<Session>,
    pub(crate) schedule: CallSchedule,
    pub(crate) history: Option<Box<RetryHistory>>,
    /// While it is meant for an observer, the state that the observer must have reached.
    pub(crate) observer_state_id: Option<i64>,
    /// The upstream of its latest attempt.
    pub(crate) upstream_index: usize,
    /// The state ID of its successful response.
    pub(crate) response_state_id: Option<i64>,
    /// Whether flow control has reserved memory for its response.
    pub(crate) is_admitted: bool,
}

impl ForwardingState {
    #[inline(always)]
    pub(crate) fn get_ids(&self) -> CallIds {
        let call = &self.node.call;
        CallIds { client_id: ClientId::new(&call.client_id), call_id: call.id }
    }

    /// The request without its target.
    #[inline]
    pub(crate) fn get_arguments(&self) -> &[u8] {
        let body = self.node.request.as_input().rest();
        split_target(self.node.call.engine(), body).map_or(body, |(_, arguments)| arguments)
    }

    /// Whether an upstream may close the connection at this call. Hadoop's Reader does so for
    /// Writable arguments that it cannot decode, a truncated message, or a frame over its limit.
    #[inline]
    pub(crate) fn needs_isolation(&self, max_shared_bytes: usize) -> bool {
        let arguments = self.get_arguments();
        self.node.call.engine() == Engine::Writable
            || arguments.len() > max_shared_bytes
            || !is_delimited_message(arguments)
            || self.history.as_ref().is_some_and(|history| history.needs_isolation())
    }

    /// Appends the frame for the upstream.
    #[inline]
    pub(crate) fn encode_frame(&self, contexts: &mut ContextCache, output: &mut Output) {
        let call = &self.node.call;
        let body = self.node.request.as_input();
        let trace_info = call.trace_info().map(Message::encode_to_vec);
        let retry_count = match self.history.as_ref().map_or(0, |history| history.failure_count) {
            0 => call.retry_count,
            // -1 means that the client sent no count.
            failure_count => call.retry_count.max(0).saturating_add_unsigned(failure_count),
        };
        let header = RequestHeader {
            retry_count,
            trace_info: trace_info.as_deref(),
            caller_context: Some(contexts.get_context(&self.session, call)),
            state_id: call.state_id().max(self.observer_state_id),
            authorization: call.authorization_header(),
            ..RequestHeader::call(call.engine(), call.id, &call.client_id)
        };
        header.encode(body.remaining(), output);
        output.put(body);
    }
}

impl QueuedCall for ForwardedCall {
    #[inline]
    fn get_account(&self) -> &UserAccount {
        &self.session.user.account
    }

    #[inline]
    fn get_schedule(&mut self) -> &mut CallSchedule {
        &mut self.schedule
    }

    #[inline]
    fn get_arrival_ns(&self) -> u64 {
        self.node.call.arrived_ns
    }
}
