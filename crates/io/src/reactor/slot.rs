//! The I/O state of one stream: its pending requests in the backend, and those that it needs next.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::direct_send::{DirectSendState, SharedSocket};
use super::event::Event;
use super::notifier::StreamNotifier;
use super::stream::Stream;
use crate::backend::interface::{
    Backend, Completion, Completions, SHARED_BUFFER_BYTES, Watch, WatchResult,
};
use crate::buffers::block::BlockPool;
use crate::buffers::receive_buffer::ReceiveBuffer;
use crate::stream_id::StreamId;
use crate::sys::socket::{peek_byte, send_vectored};

/// After a large frame, a stream returns to the shared buffers after this many small receives.
const DIRECT_RECEIVE_COUNT: u8 = 16;

pub(super) struct Slot<T> {
    pub(super) id: StreamId,
    pub(super) stream: Stream<T>,
    pub(super) receive_buffer: ReceiveBuffer,
    /// The backend uses this reference, because the owner can replace `stream` through `&mut`.
    pub(super) shared_socket: Arc<SharedSocket>,
    receive_state: ReceiveState,
    send_state: SendState,
    /// Reported after the bytes that arrived before the error have been received.
    send_error: Option<io::Error>,
    /// While it is above 0, the stream receives directly into blocks.
    remaining_direct_receives: u8,
    is_dirty: bool,
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReceiveState {
    /// No request is pending, and the socket may hold bytes.
    Idle,
    /// No request is pending, and the socket buffer has just been drained.
    Drained,
    /// [`Watch::Receive`] is pending.
    Shared,
    /// [`Watch::Receive`] is being cancelled. Until it stops, a direct receive could reorder bytes.
    Cancelling,
    AwaitingReadable,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SendState {
    Connecting,
    AwaitingConnection,
    Ready,
    Full,
    AwaitingWritable,
    Failed,
    Ended,
}

impl<T> Slot<T> {
    pub(super) fn new(id: StreamId, stream: Stream<T>, is_connecting: bool) -> Self {
        Self {
            id,
            shared_socket: stream.shared_socket.clone(),
            stream,
            receive_buffer: ReceiveBuffer::default(),
            receive_state: ReceiveState::Idle,
            send_state: if is_connecting { SendState::Connecting } else { SendState::Ready },
            send_error: None,
            remaining_direct_receives: 0,
            is_dirty: false,
            is_closed: false,
        }
    }

    pub(super) fn receives_shared(&self) -> bool {
        self.receive_state == ReceiveState::Shared
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Adds the stream to `dirty_streams`, unless it is there already. Returns whether it was
    /// added.
    #[inline]
    pub(super) fn mark_dirty(&mut self, dirty_streams: &mut Vec<StreamId>) -> bool {
        let was_clean = !mem::replace(&mut self.is_dirty, true);
        if was_clean {
            dirty_streams.push(self.id);
        }
        was_clean
    }

    #[inline]
    pub(super) fn publish_buffer_sizes(&mut self) {
        let stream = &mut self.stream;
        stream.unread_bytes = self.receive_buffer.len();
        stream.awaited_bytes = self.receive_buffer.awaited_bytes();
        stream.input_memory_bytes = self.receive_buffer.resident_bytes();
        if let Some(protection) = &stream.protection {
            stream.unread_bytes += protection.unread_bytes();
            stream.awaited_bytes =
                protection.awaited_bytes().max(stream.awaited_bytes + protection.unread_bytes());
            stream.input_memory_bytes += protection.resident_bytes();
        }
    }

    /// Whether no request is pending with which a direct receive could be reordered.
    pub(super) fn may_receive_now(&self) -> bool {
        matches!(self.receive_state, ReceiveState::Idle | ReceiveState::Drained) && !self.is_closed
    }

    /// Whether the stream is open, has no pending request, and has nothing to send or to report.
    pub(super) fn is_idle(&self) -> bool {
        let Stream { send_buffer, protection, direct_send_state, is_finishing, .. } = &self.stream;
        self.may_receive_now()
            && !self.receive_buffer.is_ready()
            && self.send_state == SendState::Ready
            && send_buffer.is_empty()
            && !is_finishing
            && matches!(direct_send_state, DirectSendState::None | DirectSendState::Forbidden)
            && protection.as_ref().is_none_or(|protection| protection.is_idle())
    }

    /// Makes a detached slot stream `id` of `backend`. If that fails, the stream is closed.
    pub(super) fn attach(
        &mut self,
        id: StreamId,
        backend: &mut dyn Backend,
        events: &mut VecDeque<Event>,
    ) {
        self.id = id;
        self.is_dirty = false;
        if self.receive_state == ReceiveState::Drained {
            self.receive_state = ReceiveState::Idle;
        }
        if let Err(error) = backend.register(id, self.shared_socket.socket.as_fd()) {
            self.close(Err(error), events);
        }
    }

    /// Sends once, without a backend.
    pub(super) fn send_directly(
        &mut self,
        notifier: &StreamNotifier,
        events: &mut VecDeque<Event>,
    ) {
        self.advance_layer(notifier, events);
        if self.send_state == SendState::Ready && self.stream.send_buffer.has_bytes_to_send() {
            let socket = self.shared_socket.socket.as_fd();
            let mut result = Ok(0);
            self.stream.send_buffer.submit(|slices| result = send_vectored(socket, slices));
            self.record_send(result, &mut VecDeque::new());
        }
    }

    /// Queues the requests that the stream needs now. Returns whether one of them is a send.
    ///
    /// # Safety
    /// After a send, the caller has the obligations of [`Backend::send`] for the send buffer. It
    /// must call [`Self::cancel_watches`] before it drops the slot, unless it drops `backend`
    /// first.
    #[inline]
    pub(super) unsafe fn queue_requests(
        &mut self,
        backend: &mut dyn Backend,
        completions: &mut Completions,
        events: &mut VecDeque<Event>,
        notifier: &StreamNotifier,
        is_metered: bool,
    ) -> bool {
        self.is_dirty = false;
        if is_metered {
            self.remaining_direct_receives = self.remaining_direct_receives.max(1);
        }
        let is_backpressured =
            self.stream.protection.is_some() && self.advance_layer(notifier, events);
        if self.is_closed {
            return false;
        }
        let id = self.id;
        let socket = self.shared_socket.socket.as_fd();
        let has_bytes = self.stream.send_buffer.has_bytes_to_send();
        let may_send = self.send_state == SendState::Ready
            && (has_bytes || self.stream.is_finishing)
            && self.stream.revoke_direct_send();
        let should_send = may_send && has_bytes;
        match self.send_state {
            SendState::Ready if should_send => self.stream.send_buffer.submit(|slices| {
                // SAFETY: the caller has the obligations of `send`.
                unsafe { backend.send(id, socket, slices) }
            }),
            SendState::Ready if may_send && self.stream.send_buffer.is_empty() => {
                // If the connection has failed, the receiving side reports the error.
                _ = self.shared_socket.socket.shutdown(Shutdown::Write);
                self.send_state = SendState::Ended;
            }
            SendState::Connecting => {
                // SAFETY: the slot keeps the socket open, and the caller cancels the watch.
                unsafe { backend.watch(id, socket, Watch::Writable) };
                self.send_state = SendState::AwaitingConnection;
            }
            SendState::Full => {
                // SAFETY: the slot keeps the socket open, and the caller cancels the watch.
                unsafe { backend.watch(id, socket, Watch::Writable) };
                self.send_state = SendState::AwaitingWritable;
            }
            SendState::Failed if self.stream.paused || self.has_reported_end() => {
                self.report_end(Ok(()), events);
                return false;
            }
            _ => {}
        }
        if self.send_state == SendState::Ended && self.receive_state == ReceiveState::Ended {
            self.close(Ok(()), events);
        } else if self.send_state != SendState::AwaitingConnection {
            let is_paused = self.stream.paused || is_backpressured;
            // SAFETY: the caller has the same obligations.
            unsafe { self.queue_receive_request(backend, completions, is_paused) };
        }
        should_send
    }

    /// Advances the security layer. Returns whether complete frames are waiting to be unwrapped.
    #[inline(never)]
    fn advance_layer(&mut self, notifier: &StreamNotifier, events: &mut VecDeque<Event>) -> bool {
        let Stream { protection: Some(protection), send_buffer, paused, .. } = &mut self.stream
        else {
            return false;
        };
        if let Err(error) = protection.advance(send_buffer, notifier, self.id, events) {
            self.close(Err(error), events);
            return false;
        }
        let has_frames = self.receive_buffer.is_ready();
        if has_frames && protection.can_unwrap() && !*paused {
            events.push_back(Event::Readable(self.id));
            return false;
        }
        if !has_frames
            && !protection.has_pending_task()
            && let Some(end) = protection.end.take()
        {
            self.report_end(end, events);
        }
        has_frames
    }

    /// # Safety
    /// As for [`Self::queue_requests`].
    #[inline]
    unsafe fn queue_receive_request(
        &mut self,
        backend: &mut dyn Backend,
        completions: &mut Completions,
        is_paused: bool,
    ) {
        let id = self.id;
        let socket = self.shared_socket.socket.as_fd();
        if self.receive_buffer.awaits_large_frame() {
            self.remaining_direct_receives = DIRECT_RECEIVE_COUNT;
        }
        let is_direct = self.remaining_direct_receives > 0;
        self.receive_state = match self.receive_state {
            ReceiveState::Shared if is_paused || is_direct => {
                backend.cancel(id, Watch::Receive);
                ReceiveState::Cancelling
            }
            ReceiveState::Idle | ReceiveState::Drained if is_paused => ReceiveState::Idle,
            ReceiveState::Idle | ReceiveState::Drained if !is_direct => {
                // SAFETY: the slot keeps the socket open, and the caller cancels the watch.
                unsafe { backend.watch(id, socket, Watch::Receive) };
                ReceiveState::Shared
            }
            ReceiveState::Idle => {
                completions.other.push_back(Completion::Stream(id, WatchResult::Readable));
                ReceiveState::AwaitingReadable
            }
            ReceiveState::Drained => {
                // SAFETY: the slot keeps the socket open, and the caller cancels the watch.
                unsafe { backend.watch(id, socket, Watch::Readable) };
                ReceiveState::AwaitingReadable
            }
            unchanged => unchanged,
        };
    }

    pub(super) fn cancel_watches(&self, backend: &mut dyn Backend) {
        match self.receive_state {
            ReceiveState::Shared => backend.cancel(self.id, Watch::Receive),
            ReceiveState::AwaitingReadable => backend.cancel(self.id, Watch::Readable),
            _ => {}
        }
        if matches!(self.send_state, SendState::AwaitingConnection | SendState::AwaitingWritable) {
            backend.cancel(self.id, Watch::Writable);
        }
    }

    /// Records the result of a send. Returns whether the stream needs another request.
    #[inline]
    pub(super) fn record_send(
        &mut self,
        result: io::Result<usize>,
        sent_streams: &mut VecDeque<StreamId>,
    ) -> bool {
        let len = match result {
            Ok(len) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) => {
                // After any error, receiving ends with the bytes that have already arrived.
                _ = self.shared_socket.socket.shutdown(Shutdown::Both);
                self.send_state = SendState::Failed;
                self.send_error = Some(error);
                return true;
            }
        };
        self.stream.sent_bytes += len as u64;
        if !self.stream.send_buffer.record_sent(len) {
            self.send_state = SendState::Full;
        }
        if self.stream.report_sends && len > 0 {
            sent_streams.push_back(self.id);
        }
        self.stream.is_finishing || !self.stream.send_buffer.is_empty()
    }

    pub(super) fn handle_watch_result(
        &mut self,
        watch_result: WatchResult,
        is_metered: bool,
        blocks: &BlockPool,
        events: &mut VecDeque<Event>,
    ) {
        match watch_result {
            WatchResult::ReceiveStopped => self.receive_state = ReceiveState::Idle,
            // Another shared receive would compete with the same streams in every iteration.
            WatchResult::NoBuffers => {
                self.receive_state = ReceiveState::Idle;
                self.remaining_direct_receives = self.remaining_direct_receives.max(1);
            }
            WatchResult::ReceiveEnded(result) => self.end_receiving(result, events),
            WatchResult::Readable if self.stream.paused || self.is_closed => {
                self.receive_state = ReceiveState::Idle
            }
            WatchResult::Readable if is_metered => {
                match peek_byte(self.shared_socket.socket.as_fd()) {
                    Ok(1..) => {
                        self.receive_state = ReceiveState::Idle;
                        events.push_back(Event::ReceiveReady(self.id));
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        self.receive_state = ReceiveState::Drained
                    }
                    end => self.end_receiving(end.map(drop), events),
                }
            }
            WatchResult::Readable => self.receive_directly(usize::MAX, blocks, events),
            WatchResult::Writable => {
                if mem::replace(&mut self.send_state, SendState::Ready)
                    == SendState::AwaitingConnection
                {
                    match self.shared_socket.socket.take_error() {
                        Ok(None) => events.push_back(Event::Connected(self.id)),
                        Ok(Some(error)) | Err(error) => self.close(Err(error), events),
                    }
                }
            }
        }
    }

    pub(super) fn receive_directly(
        &mut self,
        max_bytes: usize,
        blocks: &BlockPool,
        events: &mut VecDeque<Event>,
    ) {
        match self.receive_buffer.receive(self.shared_socket.socket.as_fd(), max_bytes, blocks) {
            Ok((len @ 1.., may_have_more)) => {
                self.stream.received_bytes += len as u64;
                self.receive_state =
                    if may_have_more { ReceiveState::Idle } else { ReceiveState::Drained };
                self.remaining_direct_receives = match len {
                    ..=SHARED_BUFFER_BYTES => self.remaining_direct_receives.saturating_sub(1),
                    _ => DIRECT_RECEIVE_COUNT,
                };
                events.push_back(self.get_receive_event());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.receive_state = ReceiveState::Drained
            }
            end => self.end_receiving(end.map(drop), events),
        }
    }

    fn end_receiving(&mut self, result: io::Result<()>, events: &mut VecDeque<Event>) {
        self.receive_state = ReceiveState::Ended;
        match &mut self.stream.protection {
            Some(protection) => protection.end = Some(result),
            None => self.report_end(result, events),
        }
    }

    fn has_reported_end(&self) -> bool {
        self.receive_state == ReceiveState::Ended
            && self.stream.protection.as_ref().is_none_or(|protection| protection.end.is_none())
    }

    fn report_end(&mut self, result: io::Result<()>, events: &mut VecDeque<Event>) {
        match self.send_error.take().map_or(result, Err) {
            Ok(()) if !self.is_closed => events.push_back(Event::Eof(self.id)),
            result => self.close(result, events),
        }
    }

    pub(super) fn buffer_unread(
        &mut self,
        bytes: &[u8],
        blocks: &BlockPool,
        events: &mut VecDeque<Event>,
    ) {
        if let Err(error) = self.receive_buffer.append(bytes, blocks) {
            // The buffered bytes must not be read, because later ones have been lost.
            self.receive_buffer = ReceiveBuffer::default();
            self.close(Err(error), events);
        }
    }

    /// The event for bytes that have just been added to the receive buffer.
    pub(super) fn get_receive_event(&self) -> Event {
        if self.receive_buffer.is_ready() {
            Event::Readable(self.id)
        } else {
            Event::PartialFrame(self.id)
        }
    }

    fn close(&mut self, result: io::Result<()>, events: &mut VecDeque<Event>) {
        if !mem::replace(&mut self.is_closed, true) {
            tracing::debug!(id = ?self.id, ?result, "a stream has closed");
            events.push_back(Event::Closed(self.id, result));
        }
    }
}
