//! The epoll backend, for hosts that forbid io_uring. It converts readiness into completions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::Socket;

use super::accept::{Backlog, accept_batch};
use super::interface::{
    Backend, Chunk, Completion, Completions, SHARED_BUFFER_BYTES, Watch, WatchResult,
};
use crate::stream_id::StreamId;
use crate::sys;

const WAKER: Token = Token(usize::MAX);
const LISTENER: Token = Token(usize::MAX - 1);
const EVENTS_PER_POLL: usize = 1024;
const ARENA_BYTES: usize = 16 * SHARED_BUFFER_BYTES;

pub(crate) struct Epoll {
    poll: Poll,
    events: Events,
    listener: Option<Arc<Socket>>,
    may_accept: bool,
    /// Indexed like the reactor's streams.
    entries: Vec<Entry>,
    /// Streams to receive from, in the order they became ready.
    ready: VecDeque<StreamId>,
    /// The first `arena_len` bytes hold received chunks. It is reused once all are released.
    arena: Box<[u8]>,
    arena_len: usize,
    unreleased_chunk_count: usize,
    /// Completions that the next `submit` returns.
    pending: Completions,
}

#[derive(Clone, Default)]
struct Entry {
    id: Option<StreamId>,
    /// Open while `read_watch` is set.
    fd: RawFd,
    /// [`Watch::Receive`] or [`Watch::Readable`].
    read_watch: Option<Watch>,
    has_write_watch: bool,
    /// A writable edge has arrived since the last send.
    is_writable: bool,
    is_in_ready_queue: bool,
    /// The edge for the end of the stream has arrived, so a short receive must be followed by
    /// another.
    has_hung_up: bool,
}

impl Epoll {
    pub(crate) fn new(waker: BorrowedFd<'_>) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&waker.as_raw_fd()), WAKER, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(EVENTS_PER_POLL),
            listener: None,
            may_accept: false,
            entries: Vec::new(),
            ready: VecDeque::new(),
            arena: vec![0; ARENA_BYTES].into(),
            arena_len: 0,
            unreleased_chunk_count: 0,
            pending: Completions::default(),
        })
    }

    fn record_readiness(&mut self, completions: &mut Completions) {
        for event in &self.events {
            self.may_accept |= event.token() == LISTENER;
            let id = StreamId::from_bits(event.token().0 as u64);
            let Some(entry) = find_entry(&mut self.entries, id) else { continue };
            entry.has_hung_up |= event.is_read_closed() || event.is_error();
            if event.is_readable() || entry.has_hung_up {
                entry.mark_ready(id, &mut self.ready);
            }
            if event.is_writable() || event.is_write_closed() || event.is_error() {
                entry.is_writable = true;
                entry.report_writable(id, completions);
            }
        }
    }

    /// Receives once from each ready stream. If the arena fills, the remaining streams go first in
    /// the next iteration.
    fn receive_ready(&mut self, completions: &mut Completions) {
        if self.unreleased_chunk_count == 0 {
            self.arena_len = 0;
        }
        for _ in 0..self.ready.len() {
            let start = self.arena_len;
            let Some(buffer) = self.arena.get_mut(start..start + SHARED_BUFFER_BYTES) else {
                break;
            };
            let Some(id) = self.ready.pop_front() else { break };
            let Some(entry) = find_entry(&mut self.entries, id) else { continue };
            entry.is_in_ready_queue = false;
            let Some(watch) = entry.read_watch else { continue };
            // SAFETY: the caller of `watch` keeps the socket open until the watch ends.
            let socket = unsafe { BorrowedFd::borrow_raw(entry.fd) };
            let completion = match watch {
                Watch::Receive => match sys::socket::receive(socket, buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    Ok(len @ 1..) => {
                        self.arena_len += len;
                        if len == SHARED_BUFFER_BYTES || entry.has_hung_up {
                            entry.mark_ready(id, &mut self.ready);
                        }
                        let chunk = Chunk { buffer: start as u32, len: len as u32 };
                        completions.other.push_back(Completion::Received(id, chunk));
                        self.unreleased_chunk_count += 1;
                        continue;
                    }
                    end => Completion::Stream(id, WatchResult::ReceiveEnded(end.map(drop))),
                },
                _ => Completion::Stream(id, WatchResult::Readable),
            };
            entry.read_watch = None;
            completions.other.push_back(completion);
        }
    }

    fn accept_ready(&mut self, completions: &mut Completions) -> io::Result<()> {
        self.may_accept = false;
        let Some(listener) = &self.listener else { return Ok(()) };
        match accept_batch(listener, completions)? {
            Backlog::Empty => {}
            Backlog::Pending => self.may_accept = true,
            Backlog::Suspended => self.stop_accepting(),
        }
        Ok(())
    }
}

impl Backend for Epoll {
    fn register(&mut self, id: StreamId, socket: BorrowedFd<'_>) -> io::Result<()> {
        let token = Token(id.to_bits() as usize);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), token, interest)?;
        if self.entries.len() <= id.index() {
            self.entries.resize(id.index() + 1, Entry::default());
        }
        self.entries[id.index()] = Entry { id: Some(id), ..Entry::default() };
        Ok(())
    }

    fn deregister(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&socket.as_raw_fd()))
    }

    fn start_accepting(&mut self, listener: Arc<Socket>) -> io::Result<()> {
        self.poll.registry().register(
            &mut SourceFd(&listener.as_raw_fd()),
            LISTENER,
            Interest::READABLE,
        )?;
        self.listener = Some(listener);
        Ok(())
    }

    fn stop_accepting(&mut self) {
        if let Some(listener) = self.listener.take() {
            _ = self.poll.registry().deregister(&mut SourceFd(&listener.as_raw_fd()));
        }
    }

    unsafe fn watch(&mut self, id: StreamId, socket: BorrowedFd<'_>, watch: Watch) {
        let Some(entry) = find_entry(&mut self.entries, id) else { return };
        if watch == Watch::Writable {
            entry.has_write_watch = true;
            entry.report_writable(id, &mut self.pending);
        } else {
            entry.fd = socket.as_raw_fd();
            entry.read_watch = Some(watch);
            // The edge may have arrived while no watch was set.
            if watch == Watch::Receive || entry.has_hung_up {
                entry.mark_ready(id, &mut self.ready);
            }
        }
    }

    fn cancel(&mut self, id: StreamId, watch: Watch) {
        let Some(entry) = find_entry(&mut self.entries, id) else { return };
        if watch == Watch::Writable {
            entry.has_write_watch = false;
        } else if entry.read_watch.take() == Some(Watch::Receive) {
            self.pending.other.push_back(Completion::Stream(id, WatchResult::ReceiveStopped));
        }
    }

    unsafe fn send(&mut self, id: StreamId, socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) {
        self.pending.sent.push((id, sys::socket::send_vectored(socket, slices)));
        if let Some(entry) = find_entry(&mut self.entries, id) {
            entry.is_writable = false;
        }
    }

    fn submit(
        &mut self,
        timeout: Option<Duration>,
        completions: &mut Completions,
    ) -> io::Result<()> {
        completions.sent.append(&mut self.pending.sent);
        let has_work = self.may_accept || !self.ready.is_empty() || !self.pending.other.is_empty();
        completions.other.append(&mut self.pending.other);
        match self
            .poll
            .poll(&mut self.events, if has_work { Some(Duration::ZERO) } else { timeout })
        {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => self.record_readiness(completions),
        }
        self.receive_ready(completions);
        if self.may_accept {
            self.accept_ready(completions)?;
        }
        Ok(())
    }

    fn get_bytes(&self, chunk: &Chunk) -> &[u8] {
        &self.arena[chunk.buffer as usize..][..chunk.len as usize]
    }

    fn release(&mut self, _chunk: Chunk) {
        self.unreleased_chunk_count -= 1;
    }
}

impl Entry {
    fn report_writable(&mut self, id: StreamId, completions: &mut Completions) {
        if self.is_writable && std::mem::take(&mut self.has_write_watch) {
            completions.other.push_back(Completion::Stream(id, WatchResult::Writable));
        }
    }

    fn mark_ready(&mut self, id: StreamId, ready: &mut VecDeque<StreamId>) {
        if self.read_watch.is_some() && !std::mem::replace(&mut self.is_in_ready_queue, true) {
            ready.push_back(id);
        }
    }
}

fn find_entry(entries: &mut [Entry], id: StreamId) -> Option<&mut Entry> {
    entries.get_mut(id.index()).filter(|entry| entry.id == Some(id))
}
