//! How an event loop's connections are rejected, finished and closed, and how the loop ends.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use ringcall_io::reactor::{Reactor, StreamId};
use ringcall_proto::server_connection::FinalResponse;
use socket2::Socket;

use super::EventLoop;
use crate::server::dispatch::completion::describe_shutdown;
use crate::server::event_loop::connection::{ClientStream, Connection, Phase};
use crate::server::metrics::{CloseReason, Escaped};
use crate::server::types::Stage;

impl EventLoop<'_> {
    pub(super) fn accept_connection(&mut self, socket: Socket) {
        let core_set = self.core_set;
        let Some(listener) = &mut self.listener else { return };
        let Err(socket) = listener.assign_connection(socket, core_set) else { return };
        // If this core has an idle connection, the new one takes its place at once.
        let has_evicted = self.evict_idle_connection();
        let Some(listener) = &mut self.listener else { return };
        let Err(socket) = listener.assign_connection(socket, core_set) else { return };
        if !has_evicted {
            self.request_evictions();
        }
        let peer = socket.peer_addr().ok().and_then(|address| address.as_socket());
        let text = format!(
            "{} connections are open, and ipc.server.max.connections is {}",
            core_set.connection_count.load(Relaxed),
            core_set.settings.limits.connections,
        );
        let peer = peer.unwrap_or(([0; 4], 0).into());
        self.record_close(peer, CloseReason::TooManyConnections, &text);
    }

    pub(super) fn suspend_accepting(&mut self, error: &io::Error) {
        if let Some(listener) = &mut self.listener {
            listener.is_suspended = true;
        }
        let line = format_args!("cannot accept connections for now: {error}");
        self.accept_log.warn(self.now_ns, line);
        self.request_evictions();
    }

    fn request_evictions(&self) {
        for core in &self.core_set.cores {
            core.is_eviction_requested.store(true, Relaxed);
            core.context.wake_loop();
        }
    }

    /// Closes this core's longest-idle connection, if it has been idle for long enough.
    pub(super) fn evict_idle_connection(&mut self) -> bool {
        let get_idle_since_ns = |id| {
            let stream = self.reactor.peek(id)?;
            let is_idle = stream.state.flow.call_count() == 0
                && stream.send_buffer.is_empty()
                && stream.unread_bytes() == 0;
            is_idle.then_some(stream.state.last_active_ns)
        };
        let ids = list_clients(&self.reactor).map(|(id, _)| id);
        let Some(id) = self.idle_eviction.find_longest_idle(self.now_ns, ids, get_idle_since_ns)
        else {
            return false;
        };
        let text = "it was the longest idle when the server could not accept another connection \
                    (ringcall.server.idle.eviction.timeout)";
        self.close_connection(id, CloseReason::IdleEviction, text);
        true
    }

    /// Sends the final response, if any, of a connection with no call in flight, and ends its
    /// sending side.
    pub(super) fn finish_connection(&mut self, id: StreamId) {
        let Some(stream) = self.reactor.get(id) else { return };
        if self.reader.validator.is_draining && !stream.state.has_peer_finished {
            // This tells the client that whatever it has sent since did not run.
            let response = FinalResponse::fatal(None, &describe_shutdown());
            stream.state.begin_closing(CloseReason::Shutdown, response.into());
        }
        stream.finish();
        stream.state.handshake_task = None;
        if let Phase::Closing(reason, mut response) =
            mem::replace(&mut stream.state.phase, Phase::Lingering)
        {
            if !stream.state.protocol.is_relaying() {
                stream.send_buffer.output().append(&mut response.bytes);
            }
            let peer = stream.state.protocol.peer();
            self.record_close(peer, reason, &response.reason);
        }
        // This frees a partial frame, which will never be completed.
        self.reactor.discard_unread(id);
        if let Some(stream) = self.reactor.get(id) {
            stream.state.flow.record_consumed_frames();
            self.responder.charge_buffers(stream);
        }
    }

    /// Closes a connection at once, and counts and logs the reason.
    pub(super) fn close_connection(&mut self, id: StreamId, reason: CloseReason, text: &str) {
        if let Some(peer) = self.reactor.peek(id).map(|stream| stream.state.protocol.peer()) {
            self.record_close(peer, reason, text);
            self.remove_connection(id);
        }
    }

    /// Its queued calls do not start, and its running calls stay charged until they end.
    pub(super) fn remove_connection(&mut self, id: StreamId) {
        let Some(mut connection) = self.reactor.remove(id) else { return };
        tracing::debug!(peer = %connection.protocol.peer(), "the connection has closed");
        if let Some(info) = &connection.info {
            info.mark_closed();
        }
        for call in connection.overflow_queue {
            self.responder.drop_call(call);
        }
        if let Some(forwarder) = &mut self.forwarder {
            forwarder.record_closed_client(self.now_ns);
        }
        self.responder.flow_control.close_connection(&mut connection.flow);
        self.core_set.connection_count.fetch_sub(1, Relaxed);
    }

    fn record_close(&mut self, peer: SocketAddr, reason: CloseReason, text: &str) {
        self.core.context.metrics.closes[reason as usize].add(1);
        let line = format_args!(
            "closed the connection from {peer} ({}): {}",
            reason.label(),
            Escaped(text)
        );
        self.close_logs[reason as usize].warn(self.now_ns, line);
    }

    /// Acts on a change of the server's stage. Once the loop is to end, returns the number of calls
    /// without a response plus the number of connections with unsent bytes.
    #[inline]
    pub(super) fn follow_lifecycle(&mut self) -> io::Result<Option<usize>> {
        let lifecycle = &self.core_set.lifecycle;
        if lifecycle.stage() == Stage::Serving {
            return Ok(None);
        }
        if self.now_ns >= lifecycle.drain_deadline_ns() {
            self.core_set.advance_to(Stage::Stopped);
        }
        if lifecycle.stage() != self.stage {
            self.enter_stage(lifecycle.stage())?;
        }
        let is_drained = self.stage == Stage::Draining
            && self.responder.call_count == 0
            && list_clients(&self.reactor).next().is_none();
        Ok((is_drained || self.stage == Stage::Stopped).then(|| self.abandon_connections()))
    }

    fn enter_stage(&mut self, stage: Stage) -> io::Result<()> {
        self.stage = stage;
        match stage {
            Stage::ClosingListener if self.listener.is_some() => {
                self.reactor.stop_listening()?;
                self.process_events();
                self.core_set.advance_to(Stage::Draining);
            }
            Stage::Draining => {
                self.reader.validator.is_draining = true;
                if let Some(forwarder) = &mut self.forwarder {
                    forwarder.begin_drain(self.core_set.lifecycle.drain_deadline_ns(), self.now_ns);
                }
                self.add_new_connections();
                let ids: Vec<_> = list_clients(&self.reactor).map(|(id, _)| id).collect();
                for id in ids {
                    self.update_connection(id);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn abandon_connections(&self) -> usize {
        let mut unfinished_count =
            self.responder.call_count - self.core.context.metrics.uncounted_responses.load(Relaxed);
        for (_, stream) in list_clients(&self.reactor) {
            unfinished_count += usize::from(!stream.send_buffer.is_empty());
            if let Some(info) = &stream.state.info {
                info.mark_closed();
            }
        }
        if let Some(ha) = &self.core_set.settings.ha {
            // A suspended call refers to its core, and no event loop would expire it any more.
            ha.requeue_suspended_calls();
        }
        unfinished_count
    }
}

/// Omits a gateway's upstream connections.
fn list_clients(reactor: &Reactor<Connection>) -> impl Iterator<Item = (StreamId, &ClientStream)> {
    reactor.streams().filter(|(_, stream)| stream.state.role.is_client())
}
