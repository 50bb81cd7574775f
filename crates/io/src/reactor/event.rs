//! What a reactor reports to its owner.

use std::io;

use socket2::Socket;

use crate::stream_id::StreamId;

/// An occurrence that the owner of a reactor must handle.
#[derive(Debug)]
pub enum Event {
    /// A new connection, to pass to `Reactor::add` of this or another reactor.
    Accepted(Socket),
    /// Descriptors or memory are exhausted, or every attempt to accept fails. Accepting is
    /// suspended until `Reactor::resume_accepting`.
    AcceptFailed(io::Error),
    /// `Reactor::connect` has succeeded.
    Connected(StreamId),
    /// The stream has bytes for `Reactor::read`.
    Readable(StreamId),
    /// The reactor is metered, and bytes are queued in the socket. The owner must call
    /// `Reactor::receive` or pause the stream.
    ReceiveReady(StreamId),
    /// Bytes have arrived, but fewer than the owner needs for its next frame.
    PartialFrame(StreamId),
    /// A stream with `Stream::report_sends` has sent bytes.
    Sent(StreamId),
    /// The security layer has rejected a frame of the peer, for the given reason. Later input is
    /// discarded. The stream can still send.
    LayerViolation(StreamId, Box<str>),
    /// The peer has sent its last byte. The stream can still send.
    Eof(StreamId),
    /// The stream has failed, or both sides have finished. The owner must call `Reactor::remove`.
    /// Unless the stream is paused, the bytes that arrived before a failure have been delivered.
    Closed(StreamId, io::Result<()>),
}

impl Event {
    /// The same event for stream `id`.
    pub(super) fn with_stream_id(mut self, id: StreamId) -> Self {
        match &mut self {
            Self::Accepted(_) | Self::AcceptFailed(_) => {}
            Self::Connected(old_id)
            | Self::Readable(old_id)
            | Self::ReceiveReady(old_id)
            | Self::PartialFrame(old_id)
            | Self::Sent(old_id)
            | Self::LayerViolation(old_id, _)
            | Self::Eof(old_id)
            | Self::Closed(old_id, _) => *old_id = id,
        }
        self
    }

    /// The stream that it concerns, if any.
    #[inline]
    pub fn get_stream_id(&self) -> Option<StreamId> {
        match self {
            Self::Accepted(_) | Self::AcceptFailed(_) => None,
            Self::Connected(id)
            | Self::Readable(id)
            | Self::ReceiveReady(id)
            | Self::PartialFrame(id)
            | Self::Sent(id)
            | Self::LayerViolation(id, _)
            | Self::Eof(id)
            | Self::Closed(id, _) => Some(*id),
        }
    }
}
