//! Connects a gateway's [`Forwarder`](crate::server::event_loop::forwarder::Forwarder) to the
//! iterations of its event loop.

use std::mem;

use ringcall_io::reactor::{Event, StreamId};

use super::EventLoop;
use crate::server::event_loop::forwarder::LoopContext;
use crate::server::event_loop::role::Role;

impl EventLoop<'_> {
    /// Returns `event` unless it is that of an upstream connection.
    #[inline]
    pub(super) fn take_upstream_event(&mut self, event: Event) -> Option<Event> {
        let Some(forwarder) = &mut self.forwarder else { return Some(event) };
        let is_upstream =
            |&id: &_| self.reactor.peek(id).is_some_and(|s| !s.state.role.is_client());
        let Some(id) = event.get_stream_id().filter(is_upstream) else { return Some(event) };
        let Self { reactor, responder, now_ns, .. } = self;
        forwarder.handle_event(id, event, &mut LoopContext { reactor, responder, now_ns: *now_ns });
        None
    }

    /// Pauses the upstream connection of the relaying client `id` while that client is behind in
    /// reading. One of its frames may cause any number of responses.
    #[cold]
    pub(super) fn limit_relayed_responses(&mut self, id: StreamId) {
        let limit = self.core_set.settings.limits.connection_unsent_bytes;
        if let Some(stream) = self.reactor.peek(id)
            && let Role::Client(Some(session)) = &stream.state.role
            && let Some(pinned) = session.pinned
            && let is_behind = stream.send_buffer.len() > limit
            && let Some(upstream) = self.reactor.get(pinned.stream_id)
        {
            upstream.paused = is_behind;
        }
    }

    #[inline]
    pub(super) fn forward_calls(&mut self) {
        let Self { forwarder: Some(forwarder), reactor, responder, reader, now_ns, .. } = self
        else {
            return;
        };
        let mut context = LoopContext { reactor, responder, now_ns: *now_ns };
        forwarder.run(&mut reader.arrived_calls, &mut context);
        if mem::take(&mut forwarder.has_new_route)
            && let Some(method_cache) = &mut reader.method_cache
        {
            method_cache.clear();
        }
        let mut updated_ids = mem::take(&mut forwarder.updated_ids);
        for id in updated_ids.drain(..) {
            self.update_connection(id);
        }
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.updated_ids = updated_ids;
        }
    }
}
