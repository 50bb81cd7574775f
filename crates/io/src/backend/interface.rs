//! The operations that the reactor requires of a backend, and their completions.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use crate::stream_id::StreamId;

/// The size of a shared receive buffer. A larger frame is received into a block of its own.
pub(crate) const SHARED_BUFFER_BYTES: usize = 16 << 10;

/// A condition to wait for on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// Delivers bytes in shared buffers until it is cancelled or the stream ends.
    Receive,
    /// Completes once. Valid only for a stream whose socket buffer has just been drained.
    Readable,
    /// Completes once. Valid only for a stream that is connecting, or whose last send was partial.
    Writable,
}

/// Received bytes in one of the backend's buffers, which [`Backend::release`] must return.
#[derive(Debug)]
pub(crate) struct Chunk {
    /// An index or an offset, as the backend defines it.
    pub(super) buffer: u32,
    pub(crate) len: u32,
}

#[derive(Debug)]
pub(crate) enum Completion {
    Accepted(Socket),
    /// Accepting is suspended, because a resource is exhausted or every attempt fails.
    AcceptFailed(io::Error),
    Received(StreamId, Chunk),
    Stream(StreamId, WatchResult),
}

/// Why a [`Watch`] has ended.
#[derive(Debug)]
pub(crate) enum WatchResult {
    /// [`Watch::Receive`] has stopped, and may be restarted.
    ReceiveStopped,
    /// [`Watch::Receive`] has stopped because no shared buffer was free.
    NoBuffers,
    /// The peer has sent its last byte, or the stream has failed.
    ReceiveEnded(io::Result<()>),
    Readable,
    Writable,
}

#[derive(Default)]
pub(crate) struct Completions {
    pub(crate) sent: Vec<(StreamId, io::Result<usize>)>,
    pub(crate) other: VecDeque<Completion>,
}

/// Requests are queued, and [`Backend::submit`] executes them. A completion may arrive after its
/// stream has been removed.
pub(crate) trait Backend {
    /// Must precede every other request for stream `id`.
    fn register(&mut self, id: StreamId, socket: BorrowedFd<'_>) -> io::Result<()>;

    /// For a socket that stays open after its stream is removed. It must have no watch.
    fn deregister(&mut self, socket: BorrowedFd<'_>) -> io::Result<()>;

    /// Accepts connections until [`Completion::AcceptFailed`] or [`Self::stop_accepting`].
    fn start_accepting(&mut self, listener: Arc<Socket>) -> io::Result<()>;

    /// Drops the backend's reference to the listener.
    fn stop_accepting(&mut self);

    /// Starts `watch` on stream `id`.
    ///
    /// # Safety
    /// `socket` must stay open until the watch ends or is cancelled, or the backend is dropped.
    unsafe fn watch(&mut self, id: StreamId, socket: BorrowedFd<'_>, watch: Watch);

    fn cancel(&mut self, id: StreamId, watch: Watch);

    /// Sends as much of `slices` as fits in the socket buffer.
    ///
    /// # Safety
    /// `socket` must stay open, and the bytes must neither move nor change, until the next
    /// [`Self::submit`] returns. Unless that returns `Ok`, the backend may only be dropped.
    unsafe fn send(&mut self, id: StreamId, socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]);

    /// Executes the queued requests, completes every send, and collects completions. It waits up to
    /// `timeout` for the first.
    fn submit(
        &mut self,
        timeout: Option<Duration>,
        completions: &mut Completions,
    ) -> io::Result<()>;

    fn get_bytes(&self, chunk: &Chunk) -> &[u8];

    fn release(&mut self, chunk: Chunk);
}
