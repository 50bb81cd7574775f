//! How a gateway's Reader turns a frame into a call for the forwarder.

use ringcall_io::reactor::StreamId;
use ringcall_proto::Engine;
use ringcall_proto::buffer::Input;
use ringcall_proto::server_connection::{FinalResponse, HeaderLayout, Request, WrappedFrame};
use ringcall_proto::wire::RequestHeader;

use super::{ArrivedCall, Reader, copy_ids};
use crate::server::dispatch::completion::describe_shutdown;
use crate::server::event_loop::connection::ClientStream;
use crate::server::event_loop::responder::Responder;
use crate::server::gateway::methods::WRAPPED_ROUTE;
use crate::server::metrics::CloseReason;
use crate::server::queue::server_call::ParsedCall;
use crate::server::types::{ExecutionMode, UNKNOWN_ROUTE};

impl Reader<'_> {
    /// Returns whether the next frame was a call.
    #[inline(always)]
    pub(super) fn forward_call(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
        responder: &mut Responder<'_>,
    ) -> bool {
        let limit = self.settings.limits.request_bytes;
        let protocol = &stream.state.protocol;
        let request = protocol.parse_call(input, limit, HeaderLayout::Minimal);
        let Some(Request { header, engine, body, frame_bytes }) =
            request.or_else(|| protocol.parse_call(input, limit, HeaderLayout::Any))
        else {
            return self.forward_wrapped_frame(id, stream, input, responder);
        };
        let method_cache = self.method_cache.as_mut().expect("this is a gateway");
        let (route, target) = loop {
            if let Some((route, target)) = method_cache.find_method(engine, body) {
                break (*route, target);
            }
            if let Err(exception) = method_cache.add_method(engine, body) {
                responder.write_error(stream, copy_ids(&header), UNKNOWN_ROUTE, &exception);
                return true;
            }
        };
        let info = stream.state.info.as_ref().expect("calls are parsed only after the handshake");
        if let Err(exception) = self.validator.check_call(info, target, &header, self.now_ns) {
            responder.write_error(stream, copy_ids(&header), route, &exception);
            return true;
        }
        let mut node = responder.pool.acquire(ParsedCall {
            header: &header,
            connection: info,
            target,
            stream_id: id,
            route,
            request: body,
            source: input,
            arrived_ns: self.now_ns,
        });
        responder.track_call(stream, &mut node, ExecutionMode::Forwarded, frame_bytes);
        self.arrived_calls.push(ArrivedCall { node, is_admitted: false });
        true
    }

    /// Returns whether the next frame was one of a token connection with integrity or privacy.
    #[inline(never)]
    fn forward_wrapped_frame(
        &mut self,
        id: StreamId,
        stream: &mut ClientStream,
        input: &mut Input<'_>,
        responder: &mut Responder<'_>,
    ) -> bool {
        let limit = self.settings.limits.request_bytes;
        let Some(result) = stream.state.protocol.parse_wrapped_frame(input, limit) else {
            return false;
        };
        let result = match result {
            _ if self.validator.is_draining => Err((CloseReason::Shutdown, describe_shutdown())),
            result => result.map_err(|exception| (CloseReason::Refused, exception)),
        };
        let WrappedFrame { bytes, call_count } = match result {
            Ok(frame) => frame,
            Err((reason, exception)) => {
                stream.state.begin_closing(reason, FinalResponse::fatal(None, &exception).into());
                return true;
            }
        };
        let mut node = responder.pool.acquire(ParsedCall {
            header: &RequestHeader::call(Engine::Protobuf, call_count as i32, &[]),
            connection: stream.state.info.as_ref().expect("the handshake has ended"),
            target: &self.method_cache.as_ref().expect("this is a gateway").wrapped_target,
            stream_id: id,
            route: WRAPPED_ROUTE,
            request: bytes,
            source: input,
            arrived_ns: self.now_ns,
        });
        responder.track_call(stream, &mut node, ExecutionMode::Forwarded, bytes.len());
        // It is admitted here rather than when it is sent, so that no later frame can overtake it.
        if let Err(node) = self.try_queue(id, &mut stream.state, node, responder) {
            responder.hold_call(stream, node);
        }
        true
    }
}
