//! The caller's side of a call: its start, its interceptors, and the ways to take its result.

use std::cell::Cell;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use prost::Message;
use ringcall_io::sys::clock::now_ns;
use ringcall_proto::buffer::Output;
use ringcall_proto::security::Caller;
use ringcall_proto::wire::{Encode, EncodeError};
use ringcall_proto::{AuthMethod, CallerContext, ErrorCode};

use crate::call::{Annotations, Call, ConnectionInfo};
use crate::client::context::ClientHandle;
use crate::client::lease::LeaseSlot;
use crate::client::pending_call::{Decoder, MAX_COPIED_BYTES, PendingCall, Waiter};
use crate::client::prepared_method::{HeaderFields, PreparedMethod};
use crate::client::submission_queue::SubmissionQueue;
use crate::error::Error;
use crate::interceptor::InterceptorStates;

/// The maximum size of a request header, without the bytes of its [`HeaderFields`].
const MAX_HEADER_BYTES: usize = 72;

/// A call in progress. Take its result with [`wait`](Self::wait), with `.await` on any executor, or
/// with [`on_completion`](Self::on_completion).
///
/// Dropping it cancels the call: a request that is still queued is never sent, and the response to
/// one that was sent is discarded.
#[must_use = "dropping a ResponseFuture cancels its call"]
pub struct ResponseFuture<R> {
    call: Arc<PendingCall>,
    decode: Decoder<R>,
    interception: Option<Box<Interception>>,
    /// Present if the call was sent under a lease, so that no thread is receiving its response yet.
    lease: Option<Arc<LeaseSlot>>,
    is_finished: bool,
}

/// The arguments of the interceptors' `after`.
struct Interception {
    call: Call,
    states: InterceptorStates,
}

impl<R> ResponseFuture<R> {
    #[inline]
    pub(super) fn start(
        queue: &SubmissionQueue,
        method: Arc<PreparedMethod>,
        request: &(impl Encode + ?Sized),
        decode: Decoder<R>,
    ) -> Self {
        let (call, interception, lease) = with_scratch_buffer(|output| {
            submit_call(queue, method, request.encode(output).map(|()| output))
        });
        Self { call, decode, interception, lease, is_finished: false }
    }

    /// Blocks until the call ends.
    ///
    /// # Panics
    /// In a callback of the same client, where it would deadlock.
    pub fn wait(mut self) -> Result<R, Error> {
        with_thread_waker(self.call.method.handle.io_thread, |waker| {
            self.receive_under_lease(|| None);
            loop {
                match self.poll_result(waker, Waiter::Thread) {
                    Poll::Ready(result) => return result,
                    Poll::Pending => thread::park(),
                }
            }
        })
    }

    /// As [`Self::wait`], for at most `timeout`. After that it cancels the call, and returns
    /// [`Error::Timeout`].
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<R, Error> {
        let start_time = Instant::now();
        let call = self.call.clone();
        with_thread_waker(call.method.handle.io_thread, |waker| {
            self.receive_under_lease(|| Some(timeout.saturating_sub(start_time.elapsed())));
            loop {
                if let Poll::Ready(result) = self.poll_result(waker, Waiter::Thread) {
                    return result;
                }
                match timeout.checked_sub(start_time.elapsed()) {
                    Some(remaining) => thread::park_timeout(remaining),
                    None => {
                        let server = call.method.context().get_current_server().name.clone();
                        call.fail_if_pending(|sent| Error::Timeout { server, timeout, sent });
                    }
                }
            }
        })
    }

    /// Lets the call run to its end, and passes the result to `callback`. That runs on the client's
    /// I/O thread, or on this one if the call has already ended, so it must not block.
    pub fn on_completion(mut self, callback: impl FnOnce(Result<R, Error>) + Send + 'static)
    where
        R: 'static,
    {
        self.revoke_lease();
        self.call.clone().set_callback(Box::new(move || {
            if let Poll::Ready(result) = self.poll_result(Waker::noop(), Waiter::Task) {
                callback(result);
            }
        }));
    }

    #[inline]
    fn receive_under_lease(&mut self, get_timeout: impl Fn() -> Option<Duration>) {
        if let Some(lease) = self.lease.take() {
            lease.receive_response(self.call.sequence, get_timeout);
        }
    }

    /// Makes the I/O thread receive the response, because this thread will not block for it.
    #[inline]
    fn revoke_lease(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.revoke();
        }
    }

    #[inline]
    fn poll_result(
        &mut self,
        waker: &Waker,
        create_waiter: impl FnOnce(Waker) -> Waiter,
    ) -> Poll<Result<R, Error>> {
        let result = ready!(self.call.poll(waker, create_waiter, self.decode));
        self.finish(result.as_ref().map(drop));
        Poll::Ready(result)
    }

    #[inline]
    fn finish(&mut self, outcome: Result<(), &Error>) {
        self.is_finished = true;
        if let Some(mut interception) = self.interception.take() {
            let Interception { call, states } = &mut *interception;
            self.call.method.context().settings.interceptors.after(call, states, outcome);
        }
    }
}

impl<R> Future for ResponseFuture<R> {
    type Output = Result<R, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.revoke_lease();
        self.poll_result(context.waker(), Waiter::Task)
    }
}

impl<R> Drop for ResponseFuture<R> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_finished {
            self.call.cancel();
            self.finish(Err(&Error::Cancelled));
        }
    }
}

impl<R> fmt::Debug for ResponseFuture<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ResponseFuture({})", self.call.method.target)
    }
}

/// Blocks on a future that the I/O thread of `handle` completes.
pub(super) fn block_on(handle: &ClientHandle, future: impl Future<Output = ()>) {
    let mut future = pin!(future);
    with_thread_waker(handle.io_thread, |waker| {
        while future.as_mut().poll(&mut Context::from_waker(waker)).is_pending() {
            thread::park();
        }
    });
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Passes `block` a waker that unparks the current thread, which must not be `io_thread`.
#[inline]
fn with_thread_waker<T>(io_thread: ThreadId, mut block: impl FnMut(&Waker) -> T) -> T {
    fn create_waker() -> (ThreadId, Waker) {
        let thread = thread::current();
        (thread.id(), Arc::new(ThreadWaker(thread)).into())
    }
    thread_local!(static WAKER: (ThreadId, Waker) = create_waker());
    let mut run = |(thread, waker): &(ThreadId, Waker)| {
        assert!(*thread != io_thread, "a callback must not wait for its own client");
        block(waker)
    };
    // A thread that is exiting may have dropped its thread-local.
    WAKER.try_with(&mut run).unwrap_or_else(|_| run(&create_waker()))
}

/// Passes `write` the thread's empty request buffer.
#[inline]
fn with_scratch_buffer<T>(write: impl FnOnce(&mut Output) -> T) -> T {
    thread_local!(static SCRATCH: Cell<Output> = Cell::default());
    let mut output = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let result = write(&mut output);
    if output.tail().capacity() <= 2 * MAX_COPIED_BYTES {
        output.clear();
        _ = SCRATCH.try_with(|scratch| scratch.set(output));
    }
    result
}

/// Runs the interceptors' `before`, and submits the call unless it has already failed.
fn submit_call(
    queue: &SubmissionQueue,
    method: Arc<PreparedMethod>,
    request: Result<&mut Output, EncodeError>,
) -> (Arc<PendingCall>, Option<Box<Interception>>, Option<Arc<LeaseSlot>>) {
    let sequence = method.context().allocate_sequence();
    let interceptors = &method.context().settings.interceptors;
    let mut interception = None;
    let mut header = None;
    let request = if interceptors.is_empty() {
        validate_request(&method, &method.header, request)
    } else {
        let call = describe_call(&method, sequence);
        let Interception { call, states } =
            &mut **interception.insert(Box::new(Interception { call, states: Vec::new() }));
        let result = interceptors.before(call, states);
        let header = header.insert(Box::new(HeaderFields::default()));
        header.copy_from_call(call);
        // The code tells `Error::may_have_run` that no method threw the exception.
        result
            .map_err(|exception| Error::Remote(exception.with_code(ErrorCode::RpcServer)))
            .and_then(|()| validate_request(&method, header, request))
    };
    let (call, sender) = PendingCall::create(method, sequence, header, request);
    (call, interception, sender.and_then(|sender| queue.submit(sender)))
}

/// Returns the request with an upper bound on the size of its frame, if that is within the limit.
#[inline]
fn validate_request<'a>(
    method: &PreparedMethod,
    header: &HeaderFields,
    request: Result<&'a mut Output, EncodeError>,
) -> Result<(&'a mut Output, usize), Error> {
    let target = method.encoded_target.as_ref().map_err(|error| Error::Encode(error.clone()))?;
    let request = request.map_err(Error::Encode)?;
    let len = MAX_HEADER_BYTES
        + method.get_extra_id_bytes()
        + header.len()
        + target.len()
        + request.len();
    let limit = method.context().settings.max_request_bytes.min(i32::MAX as usize);
    if len > limit {
        let text = format!("with its headers it takes {len} bytes, over the limit of {limit}");
        return Err(Error::Encode(EncodeError::new(text)));
    }
    Ok((request, len))
}

/// The call as interceptors see it.
fn describe_call(method: &PreparedMethod, sequence: u64) -> Call {
    let key = &method.connection_key;
    let address = method.context().get_current_server().get_first_address();
    let caller = Caller {
        user: key.identity.user.clone(),
        real_user: key.identity.real_user.clone(),
        auth_method: AuthMethod::Simple,
        peer: address.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))),
        protocol: Some(key.protocol.as_ref().into()),
        authorization: None,
        policy: None,
    };
    let HeaderFields { caller_context, authorization } = &method.header;
    let annotations = Annotations {
        caller_context: caller_context.as_deref().and_then(|it| CallerContext::decode(it).ok()),
        state_id: method.get_state_id(),
        authorization: authorization.as_deref().map(Vec::from),
        ..Annotations::default()
    };
    let ids = method.get_ids(sequence);
    Call {
        id: ids.call_id,
        retry_count: method.get_retry_count(0),
        client_id: ids.client_id.as_bytes().into(),
        connection: Arc::new(ConnectionInfo::new(caller)),
        arrived_ns: now_ns(),
        target: method.target.clone(),
        annotations: Some(Box::new(annotations)),
    }
}
