//! One connection, as the owner of a reactor sees it.

use std::os::fd::AsFd;
use std::sync::Arc;

use ringcall_proto::buffer::Input;
use ringcall_proto::security::Layer;
use socket2::Socket;

use super::direct_send::{DirectSend, DirectSendState, SharedSocket};
use super::notifier::StreamNotifier;
use super::protection::ProtectionState;
use crate::buffers::send_buffer::SendBuffer;
use crate::stream_id::StreamId;
use crate::sys::socket::{ReceiveStatus, get_receive_status, get_unacknowledged_bytes};

/// A connection with its owner's state. Changes take effect at the next poll.
pub struct Stream<T> {
    /// The owner's state.
    pub state: T,
    /// The bytes to send at the next poll.
    pub send_buffer: SendBuffer,
    /// Stops receiving. Bytes that the backend has already received are still delivered.
    pub paused: bool,
    /// Enables `Event::Sent`.
    pub report_sends: bool,
    pub(super) shared_socket: Arc<SharedSocket>,
    pub(super) direct_send_state: DirectSendState,
    pub(super) protection: Option<Box<ProtectionState>>,
    pub(super) is_finishing: bool,
    pub(super) received_bytes: u64,
    pub(super) sent_bytes: u64,
    pub(super) unread_bytes: usize,
    pub(super) awaited_bytes: usize,
    pub(super) input_memory_bytes: usize,
}

impl<T> Stream<T> {
    pub(super) fn new(socket: Socket, state: T) -> Self {
        Self {
            state,
            send_buffer: SendBuffer::default(),
            paused: false,
            report_sends: false,
            shared_socket: SharedSocket::new(socket),
            direct_send_state: DirectSendState::None,
            protection: None,
            is_finishing: false,
            received_bytes: 0,
            sent_bytes: 0,
            unread_bytes: 0,
            awaited_bytes: 0,
            input_memory_bytes: 0,
        }
    }

    /// Shuts down the sending side once the send buffer is empty. The stream closes only after the
    /// peer has shut down too, so that no reset can discard the last bytes.
    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    /// Passes all later input and output through `layer`. Frames of up to `frame_limit` bytes can
    /// be read. A reader inside `Reactor::read` must return 0 immediately after this call.
    pub fn protect(&mut self, layer: Layer, frame_limit: usize) {
        self.send_buffer.freeze();
        assert!(
            self.direct_send_state == DirectSendState::None,
            "a pending direct send would bypass the security layer"
        );
        self.direct_send_state = DirectSendState::Forbidden;
        self.protection = Some(Box::new(ProtectionState::new(layer, frame_limit)));
    }

    /// Passes `input` to `reader`, unwrapped if the stream has a security layer. Returns the length
    /// that `input` must reach.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        id: StreamId,
        input: &mut Input<'_>,
        notifier: &StreamNotifier,
        reader: impl FnOnce(&mut Self, &mut Input<'_>) -> usize,
    ) -> usize {
        let Some(mut protection) = self.protection.take() else { return reader(self, input) };
        if self.is_finishing {
            protection.stop_reading();
        }
        let awaited_bytes = protection.unwrap(input, self.paused, notifier, id);
        protection.read(|input| reader(self, input));
        self.protection = Some(protection);
        awaited_bytes
    }

    /// Whether `len` bytes can be sent or read without the blocking pool.
    pub(super) fn can_protect_inline(&self, len: usize) -> bool {
        self.protection.as_ref().is_none_or(|protection| protection.is_inline(len))
    }

    /// Whether the stream waits for the blocking pool to wrap or unwrap, and not for its peer.
    pub fn is_wrapping(&self) -> bool {
        self.protection.as_ref().is_some_and(|protection| protection.has_pending_task())
    }

    /// The total number of bytes received.
    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// The total number of bytes sent.
    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// The number of received bytes that have not been consumed.
    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes
    }

    /// What [`Self::unread_bytes`] must reach before the owner can continue.
    pub fn awaited_bytes(&self) -> usize {
        self.awaited_bytes
    }

    /// The memory that the unread bytes occupy.
    pub fn input_memory_bytes(&self) -> usize {
        self.input_memory_bytes
    }

    /// Queries the kernel. Returns `None` if the connection has been reset, which a paused stream
    /// does not otherwise report.
    pub fn get_receive_status(&self) -> Option<ReceiveStatus> {
        get_receive_status(self.shared_socket.socket.as_fd())
    }

    /// Queries the kernel for whether the peer has acknowledged every written byte.
    pub fn is_delivered(&self) -> bool {
        self.send_buffer.is_empty()
            && get_unacknowledged_bytes(self.shared_socket.socket.as_fd()) == 0
    }

    /// Queries the kernel for the total number of bytes that the peer has acknowledged.
    /// [`Self::sent_bytes`] advances only when a third of the socket buffer is free, which can take
    /// minutes with a slow reader.
    pub fn delivered_bytes(&self) -> u64 {
        self.sent_bytes.saturating_sub(get_unacknowledged_bytes(self.shared_socket.socket.as_fd()))
    }

    /// Lets another thread send the stream's next message. Returns `None` if the stream has a
    /// direct send pending, unsent bytes or a security layer, or is finishing.
    #[inline]
    pub fn offer_direct_send(&mut self) -> Option<DirectSend> {
        let is_available = self.direct_send_state == DirectSendState::None
            && self.send_buffer.is_empty()
            && !self.is_finishing;
        is_available.then(|| {
            self.direct_send_state = DirectSendState::Offered;
            DirectSend::offer(&self.shared_socket)
        })
    }

    /// Takes back the result of [`Self::offer_direct_send`], and queues what it has left unsent.
    pub fn end_direct_send(&mut self, direct_send: DirectSend) {
        self.direct_send_state = DirectSendState::None;
        self.sent_bytes += direct_send.sent_bytes() as u64;
        if let Some(unsent) = direct_send.into_unsent() {
            self.send_buffer.push_front(unsent);
        }
    }

    /// Revokes the offer of a direct send, if it is not too late. Returns whether the reactor may send.
    #[inline]
    pub(super) fn revoke_direct_send(&mut self) -> bool {
        if self.direct_send_state == DirectSendState::Offered {
            self.direct_send_state = match self.shared_socket.take_offer() {
                true => DirectSendState::Revoked,
                false => DirectSendState::Taken,
            };
        }
        self.direct_send_state != DirectSendState::Taken
    }
}
