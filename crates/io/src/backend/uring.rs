//! The io_uring backend. Only the thread that created it may use it.
//!
//! Sends never wait in the kernel, so between two iterations of the event loop the kernel holds no
//! pointer into the process except to the receive buffers.
//!
//! No request refers to the listening socket. The kernel tears down a killed process's ring in the
//! background, so such a request would keep the port bound after the process has been reaped. The
//! ring polls an epoll instance instead, which watches the listener without holding it open.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use socket2::Socket;

use super::accept::{Backlog, accept_batch};
use super::buffer_ring::{BufferRing, GROUP_ID};
use super::interface::{Backend, Chunk, Completion, Completions, Watch, WatchResult};
use crate::stream_id::StreamId;
use crate::sys::clock::now_ns;
use crate::sys::socket::{self, SEND_FLAGS};
use crate::waker::LoopWaker;

/// A timeout of at least this length uses the timer request.
const MIN_TIMER_DELAY: Duration = Duration::from_millis(20);
/// How much later than requested an armed timer may fire.
const TIMER_SLACK_NS: u64 = 500_000;
/// An iteration that served thousands of starved streams would last so long that all of them would
/// find no buffer again.
const STARVED_STREAMS_PER_SUBMIT: usize = 64;
const MIN_ENTRIES: u32 = 8;
const COMPLETIONS_PER_ENTRY: u32 = 8;

/// The operation code in the low bits of a request's user data. The other bits are the stream ID.
mod op {
    pub(crate) const BITS: u32 = 3;
    pub(crate) const RECEIVE: u64 = 0;
    pub(crate) const READABLE: u64 = 1;
    pub(crate) const WRITABLE: u64 = 2;
    pub(crate) const SEND: u64 = 3;
    pub(crate) const ACCEPT: u64 = 4;
    pub(crate) const WAKER: u64 = 5;
    pub(crate) const CANCEL: u64 = 6;
    pub(crate) const TIMER: u64 = 7;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RingSize {
    pub(crate) entries: u32,
    pub(crate) buffers: u16,
}

impl Default for RingSize {
    fn default() -> Self {
        Self { entries: 512, buffers: 512 }
    }
}

pub(crate) struct Uring {
    ring: IoUring,
    buffers: BufferRing,
    /// Streams whose receive found no buffer, and for which that has not been reported yet.
    starved_streams: VecDeque<StreamId>,
    waker: Arc<LoopWaker>,
    listener: Option<Arc<Socket>>,
    /// Readable while the listener's backlog is not empty. It is kept while accepting is suspended,
    /// when no descriptor may be left for another.
    listener_poll: Option<Poll>,
    may_accept: bool,
    /// Requests wait here, so that a full submission queue delays them but loses none.
    queued: Vec<squeue::Entry>,
    /// The memory that queued `sendmsg` requests point to.
    messages: Vec<(Box<libc::msghdr>, Vec<libc::iovec>)>,
    unfinished_send_count: usize,
    /// The most recently queued send of a single slice.
    latest_send: Option<(StreamId, RawFd, *const [u8])>,
    /// When the pending timer request fires, and the delay that it points to.
    timer_ns: Option<u64>,
    timer_delay: Box<Timespec>,
}

impl Uring {
    /// Halves the ring until it fits in the limit on locked memory.
    pub(crate) fn new(waker: Arc<LoopWaker>, size: RingSize) -> io::Result<Self> {
        match Self::with_size(waker.clone(), size) {
            Err(error)
                if error.kind() == io::ErrorKind::OutOfMemory && size.entries > MIN_ENTRIES =>
            {
                Self::new(waker, RingSize { entries: size.entries / 2, ..size })
            }
            result => result.map_err(add_remedy),
        }
    }

    fn with_size(waker: Arc<LoopWaker>, size: RingSize) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(size.entries * COMPLETIONS_PER_ENTRY)
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .dontfork()
            .build(size.entries)?;
        // SAFETY: `drop` unregisters the buffers before it frees them.
        let buffers = unsafe { BufferRing::register(&ring, size.buffers) }?;
        let mut backend = Self {
            ring,
            buffers,
            starved_streams: VecDeque::new(),
            waker,
            listener: None,
            listener_poll: None,
            may_accept: false,
            queued: Vec::new(),
            messages: Vec::new(),
            unfinished_send_count: 0,
            latest_send: None,
            timer_ns: None,
            timer_delay: Box::default(),
        };
        backend.watch_waker();
        // A seccomp filter may allow `io_uring_setup` and forbid `io_uring_enter`.
        backend.enter(0, Some(Duration::ZERO))?;
        Ok(backend)
    }

    fn watch_waker(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.waker.as_fd().as_raw_fd()), libc::POLLIN as u32)
            .multi(true);
        self.queued.push(poll.build().user_data(op::WAKER));
    }

    fn queue_accept(&mut self) {
        if let Some(listener_poll) = &self.listener_poll {
            let poll = opcode::PollAdd::new(Fd(listener_poll.as_raw_fd()), libc::POLLIN as u32);
            self.queued.push(poll.build().user_data(op::ACCEPT));
        }
    }

    fn accept_ready(&mut self, completions: &mut Completions) -> io::Result<()> {
        self.may_accept = false;
        let Some(listener) = &self.listener else { return Ok(()) };
        match accept_batch(listener, completions)? {
            Backlog::Empty | Backlog::Pending => self.queue_accept(),
            Backlog::Suspended => self.stop_accepting(),
        }
        Ok(())
    }

    fn queue_cancel(&mut self, user_data: u64) {
        let cancel = opcode::AsyncCancel::new(user_data).build();
        self.queued.push(cancel.flags(squeue::Flags::SKIP_SUCCESS).user_data(op::CANCEL));
    }

    /// Ensures a completion within `delay`. A timer that stays armed across many waits costs less
    /// than a timeout for each wait.
    fn arm_timer(&mut self, delay: Duration) {
        let due_ns = now_ns().saturating_add(delay.as_nanos().try_into().unwrap_or(u64::MAX));
        match self.timer_ns {
            Some(armed_ns) if armed_ns <= due_ns.saturating_add(TIMER_SLACK_NS) => return,
            Some(_) => self.queue_cancel(op::TIMER),
            None => {}
        }
        self.timer_ns = Some(due_ns);
        *self.timer_delay = delay.into();
        self.queued
            .push(opcode::Timeout::new(&raw const *self.timer_delay).build().user_data(op::TIMER));
    }

    fn run_requests(
        &mut self,
        mut timeout: Option<Duration>,
        completions: &mut Completions,
    ) -> io::Result<()> {
        // For a single send, a direct system call costs less than the ring.
        if let (Some((id, fd, bytes)), 1) = (self.latest_send.take(), self.queued.len()) {
            // SAFETY: the caller of `send` keeps the socket open and the bytes alive until this returns.
            let result = unsafe { socket::send(BorrowedFd::borrow_raw(fd), &*bytes) };
            completions.sent.push((id, result));
            self.queued.clear();
            self.unfinished_send_count = 0;
            timeout = Some(Duration::ZERO);
        }
        if let Some(delay) = timeout.take_if(|delay| *delay >= MIN_TIMER_DELAY) {
            self.arm_timer(delay);
        }
        let mut pushed_count = 0;
        loop {
            let mut submissions = self.ring.submission();
            let free_count = submissions.capacity() - submissions.len();
            let batch =
                &self.queued[pushed_count..self.queued.len().min(pushed_count + free_count)];
            // SAFETY: `self` owns the timer's delay and the message headers. Only sends point to
            // other memory, which the caller of `send` keeps alive until this returns. By then they
            // have completed, or no request will be submitted again.
            unsafe { submissions.push_multiple(batch) }.expect("the batch fits");
            pushed_count += batch.len();
            let to_submit = submissions.len() as u32;
            let has_work = to_submit > 0 || submissions.taskrun() || submissions.cq_overflow();
            drop(submissions);

            if pushed_count < self.queued.len()
                || self.unfinished_send_count > 0
                || !self.starved_streams.is_empty()
            {
                timeout = Some(Duration::ZERO);
            }
            if has_work || timeout != Some(Duration::ZERO) {
                self.enter(to_submit, timeout)?;
            }
            self.reap(completions);
            if pushed_count == self.queued.len()
                && self.unfinished_send_count == 0
                && self.ring.submission().is_empty()
            {
                self.queued.clear();
                self.messages.clear();
                self.report_starved(completions);
                return if self.may_accept { self.accept_ready(completions) } else { Ok(()) };
            }
            timeout = Some(Duration::ZERO);
        }
    }

    fn report_starved(&mut self, completions: &mut Completions) {
        self.buffers.grow_if_needed(self.starved_streams.len());
        let reported = self
            .starved_streams
            .drain(..self.starved_streams.len().min(STARVED_STREAMS_PER_SUBMIT));
        completions.other.extend(reported.map(|id| Completion::Stream(id, WatchResult::NoBuffers)));
    }

    fn enter(&self, to_submit: u32, timeout: Option<Duration>) -> io::Result<()> {
        let min_complete = u32::from(timeout != Some(Duration::ZERO));
        let timespec = timeout.filter(|timeout| !timeout.is_zero()).map(Timespec::from);
        let args = timespec.as_ref().map(|timespec| SubmitArgs::new().timespec(timespec));
        let mut flags = EnterFlags::GETEVENTS;
        // Without this flag, which Linux has from 6.15, an idle loop counts as iowait.
        flags.set(EnterFlags::NO_IOWAIT, self.ring.params().is_feature_no_iowait());
        flags.set(EnterFlags::EXT_ARG, args.is_some());
        // SAFETY: EXT_ARG is set exactly when `args` is passed, and `timespec` outlives the call.
        let result = unsafe {
            self.ring.submitter().enter(to_submit, min_complete, flags.bits(), args.as_ref())
        };
        match result.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => result.map(drop),
        }
    }

    fn reap(&mut self, completions: &mut Completions) {
        let mut has_waker_poll_ended = false;
        for entry in self.ring.completion() {
            let id = StreamId::from_bits(entry.user_data() >> op::BITS);
            let result = entry.result();
            let has_more = cqueue::more(entry.flags());
            let error = || io::Error::from_raw_os_error(-result);
            let mut push = |completion| completions.other.push_back(completion);
            match entry.user_data() & ((1 << op::BITS) - 1) {
                op::RECEIVE => {
                    if let Some(buffer) = cqueue::buffer_select(entry.flags()) {
                        let len = result.max(0) as u32;
                        // SAFETY: `entry` is a completion of this ring, and is reaped once.
                        unsafe { self.buffers.mark_received(buffer, len) };
                        push(Completion::Received(id, Chunk { buffer: buffer.into(), len }));
                    }
                    match -result {
                        _ if has_more => {}
                        libc::ENOBUFS => self.starved_streams.push_back(id),
                        ..0 | libc::ECANCELED => {
                            push(Completion::Stream(id, WatchResult::ReceiveStopped))
                        }
                        0 => push(Completion::Stream(id, WatchResult::ReceiveEnded(Ok(())))),
                        _ => push(Completion::Stream(id, WatchResult::ReceiveEnded(Err(error())))),
                    }
                }
                op::SEND => {
                    self.unfinished_send_count -= 1;
                    completions.sent.push((id, usize::try_from(result).map_err(|_| error())));
                }
                op::READABLE => push(Completion::Stream(id, WatchResult::Readable)),
                op::WRITABLE => push(Completion::Stream(id, WatchResult::Writable)),
                op::ACCEPT => self.may_accept |= result != -libc::ECANCELED,
                op::TIMER if result == -libc::ETIME => self.timer_ns = None,
                op::WAKER => has_waker_poll_ended |= !has_more,
                _ => {}
            }
        }
        if has_waker_poll_ended {
            self.watch_waker();
        }
    }
}

impl Backend for Uring {
    fn register(&mut self, _id: StreamId, _socket: BorrowedFd<'_>) -> io::Result<()> {
        Ok(())
    }

    fn deregister(&mut self, _socket: BorrowedFd<'_>) -> io::Result<()> {
        Ok(())
    }

    fn start_accepting(&mut self, listener: Arc<Socket>) -> io::Result<()> {
        let listener_poll = match &mut self.listener_poll {
            Some(listener_poll) => listener_poll,
            absent => absent.insert(Poll::new()?),
        };
        listener_poll.registry().register(
            &mut SourceFd(&listener.as_raw_fd()),
            Token(0),
            Interest::READABLE,
        )?;
        self.listener = Some(listener);
        self.queue_accept();
        Ok(())
    }

    fn stop_accepting(&mut self) {
        if let Some(listener) = self.listener.take()
            && let Some(listener_poll) = &self.listener_poll
        {
            _ = listener_poll.registry().deregister(&mut SourceFd(&listener.as_raw_fd()));
            self.queue_cancel(op::ACCEPT);
        }
    }

    unsafe fn watch(&mut self, id: StreamId, socket: BorrowedFd<'_>, watch: Watch) {
        let fd = socket.as_raw_fd();
        let entry = match watch {
            Watch::Receive => opcode::RecvMulti::new(Fd(fd), GROUP_ID).build(),
            Watch::Readable => opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).build(),
            Watch::Writable => opcode::PollAdd::new(Fd(fd), libc::POLLOUT as u32).build(),
        };
        self.queued.push(entry.user_data(encode_user_data(id, watch)));
    }

    fn cancel(&mut self, id: StreamId, watch: Watch) {
        self.queue_cancel(encode_user_data(id, watch));
    }

    unsafe fn send(&mut self, id: StreamId, socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) {
        let fd = socket.as_raw_fd();
        let entry = if let [slice] = slices {
            self.latest_send = Some((id, fd, &raw const **slice));
            let len = slice.len().min(i32::MAX as usize) as u32;
            opcode::Send::new(Fd(fd), slice.as_ptr(), len).flags(SEND_FLAGS.bits() as i32).build()
        } else {
            let create_iovec = |slice: &IoSlice<'_>| libc::iovec {
                iov_base: slice.as_ptr().cast_mut().cast(),
                iov_len: slice.len(),
            };
            let iovecs: Vec<_> = slices.iter().map(create_iovec).collect();
            // SAFETY: all zeros is an empty `msghdr`.
            let mut message: Box<libc::msghdr> = Box::new(unsafe { std::mem::zeroed() });
            message.msg_iov = iovecs.as_ptr().cast_mut();
            message.msg_iovlen = iovecs.len() as _;
            let (message, _) = self.messages.push_mut((message, iovecs));
            opcode::SendMsg::new(Fd(fd), &raw const **message).flags(SEND_FLAGS.bits()).build()
        };
        self.queued.push(entry.user_data(id.to_bits() << op::BITS | op::SEND));
        self.unfinished_send_count += 1;
    }

    fn submit(
        &mut self,
        timeout: Option<Duration>,
        completions: &mut Completions,
    ) -> io::Result<()> {
        self.run_requests(timeout, completions)
    }

    fn get_bytes(&self, chunk: &Chunk) -> &[u8] {
        self.buffers.get_bytes(chunk.buffer as u16)
    }

    fn release(&mut self, chunk: Chunk) {
        self.buffers.release(chunk.buffer as u16);
    }
}

impl Drop for Uring {
    /// Cancels all requests synchronously. Closing the ring would cancel them in the background,
    /// and keep their sockets open until then.
    fn drop(&mut self) {
        let submitter = self.ring.submitter();
        _ = submitter
            .register_sync_cancel(Some(Duration::from_secs(1).into()), CancelBuilder::any());
        if submitter.unregister_buf_ring(GROUP_ID).is_err() {
            self.buffers.leak();
        }
        // Cancelled requests release their sockets when the kernel runs their deferred work.
        while self.enter(0, Some(Duration::ZERO)).is_ok() && !self.ring.completion().is_empty() {
            self.reap(&mut Completions::default());
        }
    }
}

fn encode_user_data(id: StreamId, watch: Watch) -> u64 {
    let op = match watch {
        Watch::Receive => op::RECEIVE,
        Watch::Readable => op::READABLE,
        Watch::Writable => op::WRITABLE,
    };
    id.to_bits() << op::BITS | op
}

/// Adds the likely cause of a failed setup, and its remedy, to `error`.
fn add_remedy(error: io::Error) -> io::Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "a seccomp filter such as Docker's default, the sysctl kernel.io_uring_disabled or the \
             kernel's build forbids it; allow the io_uring_* system calls and set the sysctl to 0"
        }
        Some(libc::EINVAL) => "backend kernel lacks a needed feature; use Linux 6.1 or later",
        Some(libc::ENOMEM) => "the limit on locked memory is too low; raise `ulimit -l`",
        Some(libc::EMFILE | libc::ENFILE) => "no descriptor is left; raise `ulimit -n`",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("io_uring is unavailable ({error}): {remedy}"))
}
