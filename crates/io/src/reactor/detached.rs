//! A stream that has left its reactor, so that any thread can send and receive on it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use ringcall_proto::buffer::Input;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::direct_send::SharedSocket;
use super::event::Event;
use super::notifier::StreamNotifier;
use super::slot::Slot;
use super::stream::Stream;
use crate::buffers::block::BlockPool;
use crate::buffers::receive_buffer::MAX_SMALL_RECEIVE_BYTES;

/// The result of `Reactor::detach`. It does only the work that needs no waiting. Once it
/// [needs a reactor](Self::needs_reactor), its owner must pass it to `Reactor::attach`, which
/// continues that work and reports any failure.
pub struct DetachedStream<T> {
    slot: Slot<T>,
    /// For the reactor to report.
    events: VecDeque<Event>,
    blocks: BlockPool,
    notifier: StreamNotifier,
    interrupter: Interrupter,
}

/// Lets a thread wait for the input of a [`DetachedStream`] without borrowing it.
pub struct InputPoller {
    shared_socket: Arc<SharedSocket>,
    /// Readable once the stream has been attached or dropped.
    eventfd: OwnedFd,
}

/// Dropping it ends every current and later wait.
pub(super) struct Interrupter(Arc<InputPoller>);

impl<T> DetachedStream<T> {
    pub(super) fn new(
        slot: Slot<T>,
        blocks: BlockPool,
        notifier: StreamNotifier,
        interrupter: Interrupter,
    ) -> Self {
        Self { slot, events: VecDeque::new(), blocks, notifier, interrupter }
    }

    pub(super) fn into_parts(self) -> (Slot<T>, VecDeque<Event>) {
        (self.slot, self.events)
    }

    /// The stream, with its owner's state.
    pub fn stream(&mut self) -> &mut Stream<T> {
        &mut self.slot.stream
    }

    /// The poller of this stream's input.
    pub fn get_poller(&self) -> Arc<InputPoller> {
        self.interrupter.0.clone()
    }

    /// Whether the stream has ended, has unsent bytes, or has work for the blocking pool.
    pub fn needs_reactor(&self) -> bool {
        !self.slot.is_idle()
    }

    /// Sends as much of the send buffer as fits in the socket buffer.
    pub fn send(&mut self) {
        if self.slot.stream.can_protect_inline(self.slot.stream.send_buffer.len()) {
            self.slot.send_directly(&self.notifier, &mut self.events);
        }
    }

    /// Receives once without waiting, and passes the unread bytes to `reader` as `Reactor::read`
    /// does. Returns whether any bytes have arrived.
    pub fn receive(
        &mut self,
        reader: impl FnOnce(&mut Stream<T>, &mut Input<'_>) -> usize,
    ) -> bool {
        let Self { slot, events, blocks, notifier, .. } = self;
        let is_large = slot.receive_buffer.awaits_large_frame();
        let max_bytes = if is_large { usize::MAX } else { MAX_SMALL_RECEIVE_BYTES };
        slot.receive_directly(max_bytes, blocks, events);
        let has_bytes = events
            .pop_back_if(|event| matches!(event, Event::Readable(_) | Event::PartialFrame(_)))
            .is_some();
        let Slot { id, stream, receive_buffer, .. } = slot;
        if receive_buffer.is_ready() && stream.can_protect_inline(receive_buffer.len()) {
            receive_buffer.read(|input| stream.read(*id, input, notifier, reader));
        }
        has_bytes
    }
}

impl InputPoller {
    /// Waits until the socket is readable, the stream is no longer detached, or `timeout` has
    /// passed. It may return early.
    pub fn wait(&self, timeout: Option<Duration>) {
        let mut descriptors = [
            PollFd::new(&self.shared_socket.socket, PollFlags::IN),
            PollFd::new(&self.eventfd, PollFlags::IN),
        ];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        _ = poll(&mut descriptors, timeout.as_ref());
    }
}

impl Interrupter {
    pub(super) fn new(shared_socket: Arc<SharedSocket>) -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(InputPoller { shared_socket, eventfd })))
    }
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        // The write fails only if the counter overflows, and this is the only write.
        _ = rustix::io::write(&self.0.eventfd, &1_u64.to_ne_bytes());
    }
}
