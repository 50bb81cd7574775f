//! The streams of one thread, and their I/O.
//!
//! An iteration is [`Reactor::poll`], which sends and waits, followed by [`Reactor::next_event`]
//! until it returns `None`. Events stay queued across polls, but the latest [`Event::Readable`]
//! must be read before the next poll.

mod direct_send;
mod event;
mod notifier;

mod protection;

mod stream;

mod slot;

mod detached;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use ringcall_proto::buffer::Input;
use slab::Slab;
use socket2::{Domain, Socket, Type};

use self::detached::Interrupter;
pub use self::detached::{DetachedStream, InputPoller};
pub use self::direct_send::DirectSend;
pub use self::event::Event;
pub use self::notifier::StreamNotifier;
use self::slot::Slot;
pub use self::stream::Stream;
use crate::backend::accept::{self, is_connection_error};
use crate::backend::epoll::Epoll;
use crate::backend::interface::{Backend, Chunk, Completion, Completions};
use crate::backend::uring::{RingSize, Uring};
use crate::buffers::block::BlockPool;
use crate::buffers::send_buffer::BufferPool;
pub use crate::buffers::send_buffer::SendBuffer;
use crate::io_mode::IoMode;
pub use crate::stream_id::StreamId;
pub use crate::sys::socket::ReceiveStatus;
use crate::waker::LoopWaker;

/// A set of streams, each with a state `T` of the owner. It cannot leave the thread that created
/// it.
pub struct Reactor<T> {
    // Declared first, so that its requests end before the sockets close.
    backend: Box<dyn Backend>,
    mode: IoMode,
    waker: Arc<LoopWaker>,
    notifier: StreamNotifier,
    listener: Option<Arc<Socket>>,
    slots: Slab<Slot<T>>,
    generation: u64,
    /// The streams that may need new requests in the next poll.
    dirty_streams: Vec<StreamId>,
    completions: Completions,
    events: VecDeque<Event>,
    /// Their [`Event::Sent`] follows all other events. Streams send in the order in which they were
    /// marked, so an earlier event would put a stream that has just sent ahead of those that waited.
    sent_streams: VecDeque<StreamId>,
    /// The bytes behind the latest [`Event::Readable`], if they are still in a shared buffer.
    current_chunk: Option<(StreamId, Chunk)>,
    blocks: BlockPool,
    buffer_pool: BufferPool,
    sent_bytes: u64,
    is_metered: bool,
    /// A poll has failed or panicked, so the backend may hold requests that point to freed bytes.
    is_poisoned: bool,
}

impl<T> Reactor<T> {
    /// Creates a reactor whose wait `waker` can interrupt.
    pub fn new(mode: IoMode, waker: Arc<LoopWaker>) -> io::Result<Self> {
        Self::with_ring_size(mode, waker, RingSize::default())
    }

    fn with_ring_size(mode: IoMode, waker: Arc<LoopWaker>, size: RingSize) -> io::Result<Self> {
        let backend: Box<dyn Backend> = match mode {
            IoMode::Epoll => Box::new(Epoll::new(waker.as_fd())?),
            IoMode::Uring => Box::new(Uring::new(waker.clone(), size)?),
            IoMode::Auto => {
                return Self::with_ring_size(IoMode::Uring, waker.clone(), size).or_else(|error| {
                    tracing::warn!("using epoll, because {error}");
                    Self::new(IoMode::Epoll, waker)
                });
            }
        };
        Ok(Self {
            backend,
            mode,
            notifier: StreamNotifier::new(waker.clone()),
            waker,
            listener: None,
            slots: Slab::new(),
            generation: 0,
            dirty_streams: Vec::new(),
            completions: Completions::default(),
            events: VecDeque::new(),
            sent_streams: VecDeque::new(),
            current_chunk: None,
            blocks: BlockPool::default(),
            buffer_pool: BufferPool::default(),
            sent_bytes: 0,
            is_metered: false,
            is_poisoned: false,
        })
    }

    /// The backend in use, which is never [`IoMode::Auto`].
    pub fn mode(&self) -> IoMode {
        self.mode
    }

    /// The handle through which blocking tasks resume this reactor's streams.
    pub fn notifier(&self) -> &StreamNotifier {
        &self.notifier
    }

    /// Starts accepting connections on a listening socket.
    pub fn listen(&mut self, listener: Socket) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        self.listener = Some(Arc::new(listener));
        self.resume_accepting()
    }

    /// Resumes accepting after [`Event::AcceptFailed`].
    pub fn resume_accepting(&mut self) -> io::Result<()> {
        self.listener
            .as_ref()
            .map_or(Ok(()), |listener| self.backend.start_accepting(listener.clone()))
    }

    /// Closes the listening socket. Call it between iterations. The connections in the backlog
    /// become the next events, because closing the listener would reset them.
    pub fn stop_listening(&mut self) -> io::Result<()> {
        let Some(listener) = self.listener.take() else { return Ok(()) };
        self.backend.stop_accepting();
        self.poll(Some(Duration::ZERO), || true)?;
        let mut error_count = 0;
        while error_count < accept::BATCH_SIZE {
            match listener.accept() {
                Ok((socket, _)) => self.events.push_back(Event::Accepted(socket)),
                Err(error) if is_connection_error(&error) => error_count += 1,
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Adds a connected socket, and starts receiving on it.
    pub fn add(&mut self, socket: Socket, state: T) -> io::Result<StreamId> {
        self.insert(Stream::new(socket, state), false)
    }

    /// Starts connecting; [`Event::Connected`] or [`Event::Closed`] follows. The send buffer may be
    /// written to at once.
    pub fn connect(&mut self, address: SocketAddr, state: T) -> io::Result<StreamId> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => self.insert(Stream::new(socket, state), true),
        }
    }

    fn insert(&mut self, stream: Stream<T>, is_connecting: bool) -> io::Result<StreamId> {
        if self.slots.len() == StreamId::MAX_STREAMS {
            return Err(io::Error::other(format!(
                "the reactor has its maximum of {} streams",
                StreamId::MAX_STREAMS
            )));
        }
        self.generation += 1;
        let id = StreamId::new(self.slots.vacant_key(), self.generation);
        self.backend.register(id, stream.shared_socket.socket.as_fd())?;
        let slot = Slot::new(id, stream, is_connecting);
        self.slots.vacant_entry().insert(slot).mark_dirty(&mut self.dirty_streams);
        Ok(id)
    }

    /// Closes stream `id` at once, discards its unsent bytes, and returns its state.
    pub fn remove(&mut self, id: StreamId) -> Option<T> {
        self.peek(id)?;
        let slot = self.slots.remove(id.index());
        slot.cancel_watches(&mut *self.backend);
        Some(slot.stream.state)
    }

    /// Removes stream `id` without closing it, if it is idle and no event is queued. A stream stops
    /// receiving, and so can be idle, after a poll during which it is paused. It is resumed here in
    /// either case.
    pub fn detach(&mut self, id: StreamId) -> Option<DetachedStream<T>> {
        self.get(id)?.paused = false;
        let slot = &self.slots[id.index()];
        if self.has_events() || self.current_chunk.is_some() || !slot.is_idle() {
            return None;
        }
        let interrupter = Interrupter::new(slot.shared_socket.clone()).ok()?;
        self.backend.deregister(slot.shared_socket.socket.as_fd()).ok()?;
        let slot = self.slots.remove(id.index());
        Some(DetachedStream::new(slot, self.blocks.clone(), self.notifier.clone(), interrupter))
    }

    /// Adds a detached stream under a new ID.
    ///
    /// # Panics
    /// If the reactor has its maximum of streams.
    pub fn attach(&mut self, stream: DetachedStream<T>) -> StreamId {
        assert!(self.slots.len() < StreamId::MAX_STREAMS, "the reactor has no free stream ID");
        let (mut slot, events) = stream.into_parts();
        self.generation += 1;
        let id = StreamId::new(self.slots.vacant_key(), self.generation);
        self.events.extend(events.into_iter().map(|event| event.with_stream_id(id)));
        slot.attach(id, &mut *self.backend, &mut self.events);
        self.slots.vacant_entry().insert(slot).mark_dirty(&mut self.dirty_streams);
        id
    }

    /// Returns stream `id` for modification, and marks it for the next poll.
    #[inline]
    pub fn get(&mut self, id: StreamId) -> Option<&mut Stream<T>> {
        let slot = find_slot(&mut self.slots, id)?;
        if slot.mark_dirty(&mut self.dirty_streams) {
            self.buffer_pool.attach(&mut slot.stream.send_buffer);
        }
        Some(&mut slot.stream)
    }

    /// Returns stream `id` without marking it.
    pub fn peek(&self, id: StreamId) -> Option<&Stream<T>> {
        self.slots.get(id.index()).filter(|slot| slot.id == id).map(|slot| &slot.stream)
    }

    /// Iterates over all streams.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = (StreamId, &Stream<T>)> {
        self.slots.iter().map(|(_, slot)| (slot.id, &slot.stream))
    }

    /// Limits the memory of the large receive buffers that are kept for reuse.
    pub fn limit_pooled_bytes(&self, max_bytes: usize) {
        self.blocks.limit_pooled_bytes(max_bytes);
    }

    /// Frees pooled buffers. Call it about once a second while it returns true.
    pub fn trim(&mut self) -> bool {
        self.buffer_pool.trim();
        self.blocks.trim()
    }

    /// While the reactor is metered, a stream receives only through [`Self::receive`]. It also keeps
    /// no unused page, or a few bytes that announce a large frame could keep a used block resident.
    pub fn set_metered(&mut self, is_metered: bool) {
        if std::mem::replace(&mut self.is_metered, is_metered) || !is_metered {
            return;
        }
        self.blocks.clear();
        for (_, slot) in &mut self.slots {
            slot.receive_buffer.release_unused_pages();
            slot.publish_buffer_sizes();
            if slot.receives_shared() {
                slot.mark_dirty(&mut self.dirty_streams);
            }
        }
    }

    /// See [`Self::set_metered`].
    #[inline]
    pub fn is_metered(&self) -> bool {
        self.is_metered
    }

    /// Receives up to `max_bytes`, which is above 0, even on a paused stream. The usual events
    /// follow. It does nothing while the backend has a receive request for the stream.
    pub fn receive(&mut self, id: StreamId, max_bytes: usize) {
        if let Some(slot) = find_slot(&mut self.slots, id).filter(|slot| slot.may_receive_now()) {
            slot.receive_directly(max_bytes, &self.blocks, &mut self.events);
            slot.mark_dirty(&mut self.dirty_streams);
            slot.publish_buffer_sizes();
        }
    }

    /// The resident memory of the blocks in use, including those that calls still refer to.
    pub fn block_bytes(&self) -> usize {
        self.blocks.block_bytes()
    }

    /// Passes the unread bytes of stream `id` to `reader`. That advances past those that it
    /// consumes, and returns the length that the rest must reach, as [`Input::next_frame`] reports
    /// it.
    #[inline]
    pub fn read(
        &mut self,
        id: StreamId,
        reader: impl FnOnce(&mut Stream<T>, &mut Input<'_>) -> usize,
    ) {
        if self.get(id).is_none() {
            return;
        }
        let slot = &mut self.slots[id.index()];
        let reader = |stream: &mut Stream<T>, input: &mut Input<'_>| {
            stream.read(id, input, &self.notifier, reader)
        };
        match self.current_chunk.take_if(|(chunk_id, _)| *chunk_id == id) {
            Some((_, chunk)) => {
                let mut input = Input::new(self.backend.get_bytes(&chunk));
                slot.receive_buffer.set_awaited_bytes(reader(&mut slot.stream, &mut input));
                if !input.rest().is_empty() {
                    slot.buffer_unread(input.rest(), &self.blocks, &mut self.events);
                }
                self.backend.release(chunk);
            }
            None => slot.receive_buffer.read(|input| reader(&mut slot.stream, input)),
        }
        slot.publish_buffer_sizes();
    }

    /// Discards the unread bytes of stream `id`.
    pub fn discard_unread(&mut self, id: StreamId) {
        self.read(id, |_, input| {
            input.advance(input.remaining());
            0
        });
    }

    /// Returns the bytes that polls have sent on all streams, and resets the count.
    pub fn take_sent_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.sent_bytes)
    }

    /// Sends the written bytes and collects completions. With nothing to send or report, it waits
    /// for a completion, the waker or `timeout`. `has_work` is evaluated just before the wait, and
    /// returns whether other threads have queued work. A wait may end early, and epoll rounds it up
    /// to a millisecond. After an error, every later poll fails.
    ///
    /// To spin, pass a zero `timeout`: an idle io_uring reactor then makes no system call.
    pub fn poll(
        &mut self,
        timeout: Option<Duration>,
        has_work: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        // Cleared below, after the backend has completed every send.
        if std::mem::replace(&mut self.is_poisoned, true) {
            return Err(io::Error::other("the reactor is unusable after a failed poll"));
        }
        debug_assert!(self.current_chunk.is_none(), "the latest Event::Readable has not been read");
        if self.is_metered {
            self.blocks.clear();
        }
        for id in self.notifier.streams.take_all() {
            if self.get(*id).is_some() {
                self.events.push_back(Event::Readable(*id));
            }
        }
        let mut has_sends = false;
        for id in self.dirty_streams.drain(..) {
            if let Some(slot) = find_slot(&mut self.slots, id) {
                // SAFETY: a stream is in `dirty_streams` once, and nothing modifies it before the
                // `submit` below; `is_poisoned` prevents any later one if that does not succeed.
                // `remove` cancels a slot's watches, and the backend is dropped before the slots.
                has_sends |= unsafe {
                    slot.queue_requests(
                        &mut *self.backend,
                        &mut self.completions,
                        &mut self.events,
                        &self.notifier,
                        self.is_metered,
                    )
                };
                self.buffer_pool.reclaim(&mut slot.stream.send_buffer);
                slot.publish_buffer_sizes();
            }
        }
        let may_wait = timeout != Some(Duration::ZERO) && !has_sends && !self.has_events();
        let should_wait = may_wait
            && self.waker.sleep.may_sleep(|| has_work() || !self.notifier.streams.is_empty());
        let submitted = self.backend.submit(
            if should_wait { timeout } else { Some(Duration::ZERO) },
            &mut self.completions,
        );
        if may_wait {
            self.waker.sleep.mark_awake();
        }
        submitted?;
        self.is_poisoned = false;
        for (id, result) in self.completions.sent.drain(..) {
            self.sent_bytes += result.as_ref().map_or(0, |&len| len as u64);
            if let Some(slot) = find_slot(&mut self.slots, id) {
                if slot.record_send(result, &mut self.sent_streams) {
                    slot.mark_dirty(&mut self.dirty_streams);
                }
                self.buffer_pool.reclaim(&mut slot.stream.send_buffer);
                slot.publish_buffer_sizes();
            }
        }
        Ok(())
    }

    /// Whether the next poll has something to send or to report.
    pub fn is_busy(&self) -> bool {
        let is_sending = |&id| self.peek(id).is_some_and(|stream| !stream.send_buffer.is_empty());
        self.has_events() || self.dirty_streams.iter().any(is_sending)
    }

    /// Whether an event or a completion is queued for [`Self::next_event`].
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
            || !self.completions.other.is_empty()
            || !self.sent_streams.is_empty()
    }

    /// Returns the next event. It may concern a stream that has been removed.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if let Some((id, chunk)) = self.current_chunk.take() {
            self.buffer_chunk(id, chunk);
        }
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let Some(completion) = self.completions.other.pop_front() else {
                return self.sent_streams.pop_front().map(Event::Sent);
            };
            match completion {
                Completion::Received(id, chunk) => match find_slot(&mut self.slots, id) {
                    Some(slot) if chunk.len > 0 && !slot.is_closed() => {
                        slot.stream.received_bytes += u64::from(chunk.len);
                        if slot.receive_buffer.len() == 0 {
                            self.current_chunk = Some((id, chunk));
                            return Some(Event::Readable(id));
                        }
                        self.buffer_chunk(id, chunk);
                        return self.slots.get(id.index()).map(Slot::get_receive_event);
                    }
                    _ => self.backend.release(chunk),
                },
                Completion::Accepted(socket) => return Some(Event::Accepted(socket)),
                Completion::AcceptFailed(error) => return Some(Event::AcceptFailed(error)),
                Completion::Stream(id, watch_result) => {
                    if let Some(slot) = find_slot(&mut self.slots, id) {
                        slot.handle_watch_result(
                            watch_result,
                            self.is_metered,
                            &self.blocks,
                            &mut self.events,
                        );
                        slot.mark_dirty(&mut self.dirty_streams);
                        slot.publish_buffer_sizes();
                    }
                }
            }
        }
    }

    fn buffer_chunk(&mut self, id: StreamId, chunk: Chunk) {
        if let Some(slot) = find_slot(&mut self.slots, id) {
            slot.buffer_unread(self.backend.get_bytes(&chunk), &self.blocks, &mut self.events);
            slot.mark_dirty(&mut self.dirty_streams);
            slot.publish_buffer_sizes();
        }
        self.backend.release(chunk);
    }
}

#[inline]
fn find_slot<T>(slots: &mut Slab<Slot<T>>, id: StreamId) -> Option<&mut Slot<T>> {
    slots.get_mut(id.index()).filter(|slot| slot.id == id)
}
