//! Lets another thread send one message on a stream that has nothing else to send, which saves the
//! latency of waking the event loop.
//!
//! The reactor can revoke the offer until the other thread begins to send. After that, the stream's
//! send buffer waits until the [`DirectSend`] is returned.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use socket2::Socket;

use crate::sys;

/// A socket, and whether a [`DirectSend`] may send on it.
pub(super) struct SharedSocket {
    pub(super) socket: Socket,
    is_offered: AtomicBool,
}

/// The reactor's record of a stream's direct send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DirectSendState {
    None,
    Offered,
    Revoked,
    Taken,
    /// All that the stream sends must pass through its security layer.
    Forbidden,
}

/// The permission to send one message from another thread. It must be returned to
/// `Stream::end_direct_send`, whether or not it was used.
pub struct DirectSend {
    /// Weak, so that a slow call does not keep a removed stream's socket open.
    shared_socket: Weak<SharedSocket>,
    sent_bytes: usize,
    unsent: Option<Box<[u8]>>,
}

impl SharedSocket {
    pub(super) fn new(socket: Socket) -> Arc<Self> {
        Arc::new(Self { socket, is_offered: AtomicBool::new(false) })
    }

    /// Returns true to exactly one caller for each offer.
    pub(super) fn take_offer(&self) -> bool {
        self.is_offered.swap(false, AcqRel)
    }
}

impl DirectSend {
    #[inline]
    pub(super) fn offer(shared_socket: &Arc<SharedSocket>) -> Self {
        shared_socket.is_offered.store(true, Release);
        Self { shared_socket: Arc::downgrade(shared_socket), sent_bytes: 0, unsent: None }
    }

    /// Calls `create_message` and sends the result, unless the offer has been revoked. The reactor
    /// later sends what does not fit in the socket buffer.
    pub fn send<'a>(&mut self, create_message: impl FnOnce() -> &'a [u8]) {
        let Some(shared_socket) =
            self.shared_socket.upgrade().filter(|shared_socket| shared_socket.take_offer())
        else {
            return;
        };
        let message = create_message();
        // After an error, the reactor's send of the remainder fails too and reports it.
        self.sent_bytes = sys::socket::send(shared_socket.socket.as_fd(), message).unwrap_or(0);
        self.unsent =
            Some(&message[self.sent_bytes..]).filter(|rest| !rest.is_empty()).map(Box::from);
    }

    /// The number of bytes that [`Self::send`] has sent.
    pub fn sent_bytes(&self) -> usize {
        self.sent_bytes
    }

    pub(super) fn into_unsent(self) -> Option<Bytes> {
        self.unsent.map(Bytes::from)
    }
}
