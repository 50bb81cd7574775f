//! Relays the frames of a token connection with integrity or privacy, unchanged and in order.
//!
//! A frame takes a slot for each of its calls. Responses are attributed to the oldest frame.

use std::io;

use bytes::{Buf, BufMut};
use ringcall_io::reactor::{Event, StreamId};
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::client_connection::ConnectionError;
use ringcall_proto::wire::{FrameStatus, LENGTH_BYTES};

use super::{Forwarder, LoopContext};
use crate::server::event_loop::role::{Role, WrappedUpstream};
use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::methods::WRAPPED_ROUTE;
use crate::server::gateway::retry::AttemptError;
use crate::server::gateway::session::PinnedConnection;
use crate::server::queue::server_call::CallOutcome;

/// An encrypted frame may be a ping or a part of a call, which get no response.
const ENCRYPTED_FRAME_TIMEOUT_NS: u64 = 1_000_000_000;
/// After this time, a frame that has given up its slot is taken to be no call.
const OVERDUE_FRAME_TIMEOUT_NS: u64 = 120_000_000_000;

impl Forwarder<'_> {
    /// Returns the call if its connection has closed.
    pub(super) fn send_wrapped_frame(
        &mut self,
        call: ForwardedCall,
        pinned: PinnedConnection,
        context: &mut LoopContext<'_, '_>,
    ) -> Result<(), ForwardedCall> {
        let Some(stream) = context.reactor.get(pinned.stream_id) else { return Err(call) };
        let Role::WrappedUpstream(upstream) = &mut stream.state.role else { return Err(call) };
        stream.send_buffer.output().put(call.node.request.as_input());
        let response_count = call.schedule.weight;
        upstream.sent_frames.push_back((call, response_count));
        Ok(())
    }

    pub(super) fn handle_wrapped_event(
        &mut self,
        id: StreamId,
        event: Event,
        context: &mut LoopContext<'_, '_>,
    ) {
        let result = match event {
            Event::Readable(_) => self.relay_responses(id, context),
            Event::Closed(_, Err(error)) => Err(error.into()),
            Event::Eof(_) | Event::Closed(_, Ok(())) => {
                Err(io::Error::other("the server closed it").into())
            }
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.close_connection(id, &error, context);
        }
    }

    fn relay_responses(
        &mut self,
        id: StreamId,
        context: &mut LoopContext<'_, '_>,
    ) -> Result<(), ConnectionError> {
        let limit = self.gateway.connection_config.max_response_bytes;
        let mut responses = Output::new();
        let mut frame_sizes = Vec::new();
        let mut owner_id = None;
        let mut result = Ok(());
        context.reactor.read(id, |stream, input| {
            owner_id = stream.state.role.get_link().and_then(|link| link.owner_id);
            loop {
                match Input::new(input.rest()).next_frame(limit) {
                    FrameStatus::Complete(frame) => {
                        let frame_bytes = LENGTH_BYTES + frame.remaining();
                        responses.put(input.part(&input.rest()[..frame_bytes]));
                        input.advance(frame_bytes);
                        frame_sizes.push(frame_bytes);
                    }
                    FrameStatus::Incomplete(len) => return len,
                    FrameStatus::InvalidLength(len) => {
                        let text =
                            format!("a frame of {len} bytes is outside the limit of {limit}");
                        result = Err(ConnectionError::bad_response(text));
                        return 0;
                    }
                }
            }
        });
        if let Some(owner_id) = owner_id
            && let Some(stream) =
                context.reactor.get(owner_id).filter(|stream| !stream.state.is_lingering())
        {
            stream.send_buffer.output().append(&mut responses);
            for &frame_bytes in &frame_sizes {
                let flow = &mut stream.state.flow;
                context.responder.flow_control.record_response(flow, WRAPPED_ROUTE, frame_bytes);
            }
            self.mark_updated(owner_id);
        }
        for frame_bytes in frame_sizes {
            self.release_frames_without_calls(id, context);
            self.count_response(id, frame_bytes, context);
        }
        result
    }

    fn count_response(
        &mut self,
        id: StreamId,
        frame_bytes: usize,
        context: &mut LoopContext<'_, '_>,
    ) {
        let Some(upstream) = get_upstream(id, context) else { return };
        let call = match upstream.sent_frames.front_mut() {
            Some((_, response_count @ 2..)) => return *response_count -= 1,
            Some(_) => upstream.sent_frames.pop_front().map(|(mut call, _)| {
                self.end_attempt(&mut call, Some(true), context);
                call
            }),
            None => upstream.overdue_frames.pop_front(),
        };
        if let Some(call) = call {
            self.end_frame(call, frame_bytes, context);
        }
    }

    /// Frees the slots of the frames that may get no response, once they have left the send buffer.
    /// Returns the number of frames that still have slots.
    pub(super) fn expire_wrapped_frames(
        &mut self,
        id: StreamId,
        is_orphan: bool,
        context: &mut LoopContext<'_, '_>,
    ) -> usize {
        let now_ns = context.now_ns;
        let Some(stream) = context.reactor.get(id) else { return 0 };
        stream.paused &= !is_orphan;
        let is_sent = stream.send_buffer.is_empty();
        let is_late_in_drain = now_ns >= self.rejection_ns;
        let is_overdue = |(call, _): &mut (ForwardedCall, u32)| {
            let token = call.node.call.connection.caller.get_relayed_token();
            token.is_some_and(|token| token.is_encrypted())
                && now_ns - call.node.started_ns >= ENCRYPTED_FRAME_TIMEOUT_NS
        };
        let is_expired = |call: &mut ForwardedCall| {
            is_late_in_drain || now_ns - call.node.started_ns >= OVERDUE_FRAME_TIMEOUT_NS
        };
        loop {
            if is_sent {
                self.release_frames_without_calls(id, context);
            }
            let Some(upstream) = get_upstream(id, context) else { return 0 };
            if let Some(call) = upstream.overdue_frames.pop_front_if(is_expired) {
                self.end_frame(call, 0, context);
            } else if is_sent
                && let Some((mut call, _)) = upstream.sent_frames.pop_front_if(is_overdue)
            {
                self.end_attempt(&mut call, Some(true), context);
                let upstream = get_upstream(id, context).expect("it was found above");
                upstream.overdue_frames.push_back(call);
            } else {
                return upstream.sent_frames.len();
            }
        }
    }

    /// Releases the oldest frames while no call ends in them. Until then they are charged to their
    /// client, and they are never counted.
    fn release_frames_without_calls(&mut self, id: StreamId, context: &mut LoopContext<'_, '_>) {
        while let Some(upstream) = get_upstream(id, context)
            && let Some((call, _)) = upstream.sent_frames.pop_front_if(|(_, count)| *count == 0)
        {
            let owner_id = call.node.stream_id;
            context.responder.release_call(context.reactor.get(owner_id), call.node);
            self.mark_updated(owner_id);
        }
    }

    /// For a frame whose attempt has ended.
    fn end_frame(
        &mut self,
        mut call: ForwardedCall,
        response_bytes: usize,
        context: &mut LoopContext<'_, '_>,
    ) {
        call.node.outcome = CallOutcome::Succeeded;
        let upstream_index = Some(call.upstream_index);
        self.end_without_response(call, upstream_index, response_bytes, context);
    }

    pub(super) fn close_wrapped_connection(
        &mut self,
        id: StreamId,
        context: &mut LoopContext<'_, '_>,
    ) {
        self.release_frames_without_calls(id, context);
        if let Some(Role::WrappedUpstream(upstream)) =
            context.reactor.remove(id).map(|state| state.role)
        {
            for call in upstream.overdue_frames {
                self.end_frame(call, 0, context);
            }
            for (call, _) in upstream.sent_frames {
                self.outcomes.failures.push((call, AttemptError::Lost));
            }
        }
    }
}

fn get_upstream<'c>(
    id: StreamId,
    context: &'c mut LoopContext<'_, '_>,
) -> Option<&'c mut WrappedUpstream> {
    match &mut context.reactor.get(id)?.state.role {
        Role::WrappedUpstream(upstream) => Some(upstream),
        _ => None,
    }
}
