//! The handle with which a method responds later, from any thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, thread};

use ringcall_io::sys::clock::estimate_now_ns;
use ringcall_proto::buffer::Output;
use ringcall_proto::wire::{Encode, EncodeError};
use ringcall_proto::{RemoteException, Target};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::completion::{complete_call, describe_panic};
use super::context::ExecutionContext;
use crate::call::Call;
use crate::server::queue::server_call::{CallNode, ServerCall};

/// A call that waits for its result. Dropping it fails the call with an `IOException`.
///
/// Until then the call counts against the server's limits, even if its connection has closed.
///
/// ```
/// use ringcall::{Call, Reply};
///
/// fn greet(greeting: String, reply: Reply<String>) {
///     std::thread::spawn(move || {
///         let text = format!("{greeting}, {}", reply.call().user());
///         reply.send(Ok(text));
///     });
/// }
///
/// // In a unit test:
/// let (reply, receiver) = Reply::channel(Call::builder().user("bob").build());
/// greet("hello".to_owned(), reply);
/// assert_eq!(receiver.wait().unwrap(), "hello, bob");
/// ```
#[must_use = "dropping a Reply fails its call"]
pub struct Reply<T>(Destination<T>);

/// Receives the result of a [`Reply::channel`]. Await it, or [`wait`](Self::wait) for it.
#[derive(Debug)]
pub struct ReplyReceiver<T> {
    receiver: oneshot::Receiver<Result<T, RemoteException>>,
    target: Arc<Target>,
}

enum Destination<T> {
    Server(PendingResponse, Encoder<T>),
    Channel(Box<Call>, Sender<T>),
}

type Encoder<T> = Box<dyn FnOnce(T, &mut Output) -> Result<(), EncodeError> + Send>;
type Sender<T> = Box<dyn FnOnce(Result<T, RemoteException>) + Send>;

/// A call that has left its thread. Dropping it fails the call.
pub(super) struct PendingResponse {
    /// `None` once the call has returned to its event loop.
    call: Option<CallNode>,
    context: Arc<ExecutionContext>,
}

impl<T: 'static> Reply<T> {
    pub(super) fn new(call: CallNode, context: Arc<ExecutionContext>) -> Self
    where
        T: Encode,
    {
        let encode = Box::new(|value: T, output: &mut Output| value.encode(output));
        Self(Destination::Server(PendingResponse::new(call, context), encode))
    }

    /// Creates a reply that belongs to no server, for a test of a deferred method.
    pub fn channel(call: Call) -> (Self, ReplyReceiver<T>)
    where
        T: Send,
    {
        let (sender, receiver) = oneshot::channel();
        let receiver = ReplyReceiver { receiver, target: call.target.clone() };
        let send = Box::new(move |result| _ = sender.send(result));
        (Self(Destination::Channel(Box::new(call), send)), receiver)
    }

    /// The call that this responds to.
    pub fn call(&self) -> &Call {
        match &self.0 {
            Destination::Server(pending, _) => pending.call(),
            Destination::Channel(call, _) => call,
        }
    }

    /// Completes the call. This never blocks. If the client has disconnected, the result is dropped.
    pub fn send(self, result: Result<T, RemoteException>) {
        if let Some(pending) = self.enqueue_result(result) {
            pending.context.wake_loop();
        }
    }

    /// Converts this into a handle that takes results of another type.
    pub fn map<U>(self, convert: impl FnOnce(U) -> T + Send + 'static) -> Reply<U> {
        Reply(match self.0 {
            Destination::Server(pending, encode) => Destination::Server(
                pending,
                Box::new(move |value, output| encode(convert(value), output)),
            ),
            Destination::Channel(call, send) => {
                Destination::Channel(call, Box::new(move |result| send(result.map(convert))))
            }
        })
    }

    /// For the runtimes, which wake the event loop once for many responses.
    pub(super) fn send_without_waking(self, result: Result<T, RemoteException>) {
        self.enqueue_result(result);
    }

    /// Returns `None` if there is no event loop to wake.
    fn enqueue_result(self, result: Result<T, RemoteException>) -> Option<PendingResponse> {
        match self.0 {
            Destination::Server(mut pending, encode) => {
                pending.complete(|call| {
                    result.and_then(|value| call.encode_response(|output| encode(value, output)))
                });
                Some(pending)
            }
            Destination::Channel(_, send) => {
                send(result);
                None
            }
        }
    }
}

impl<T> ReplyReceiver<T> {
    /// Blocks until the reply is sent or dropped.
    ///
    /// # Panics
    /// In an async context, where the receiver must be awaited.
    pub fn wait(self) -> Result<T, RemoteException> {
        self.receiver.blocking_recv().map_err(|_| describe_missing_reply(&self.target))?
    }

    /// Takes the result, or returns `None` if the reply has been neither sent nor dropped.
    pub fn try_take(&mut self) -> Option<Result<T, RemoteException>> {
        match self.receiver.try_recv() {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Closed) => Some(Err(describe_missing_reply(&self.target))),
        }
    }
}

impl<T> Future for ReplyReceiver<T> {
    type Output = Result<T, RemoteException>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let poll = Pin::new(&mut self.receiver).poll(context);
        poll.map(|result| result.map_err(|_| describe_missing_reply(&self.target))?)
    }
}

impl PendingResponse {
    #[inline]
    pub(super) fn new(call: CallNode, context: Arc<ExecutionContext>) -> Self {
        Self { call: Some(call), context }
    }

    #[inline]
    pub(super) fn call(&self) -> &Call {
        &self.call.as_ref().expect("present until the response is sent").call
    }

    /// Returns the call to its event loop, without waking that.
    #[inline]
    pub(super) fn complete(
        &mut self,
        get_result: impl FnOnce(&mut ServerCall) -> Result<(), RemoteException>,
    ) {
        // The call stays in `self` while the result is encoded, so that a panic still completes it.
        let Some(result) = self.call.as_deref_mut().map(get_result) else { return };
        let Some(mut call) = self.call.take() else { return };
        complete_call(&mut call, result, &self.context.settings);
        call.finished_ns = estimate_now_ns();
        self.context.enqueue_response(call);
    }
}

impl Drop for PendingResponse {
    #[inline]
    fn drop(&mut self) {
        if self.call.is_some() {
            self.complete(|call| match thread::panicking() {
                true => Err(describe_panic(&call.call)),
                false => Err(describe_missing_reply(&call.call.target)),
            });
            self.context.wake_loop();
        }
    }
}

impl<T: 'static> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reply").field(self.call()).finish()
    }
}

fn describe_missing_reply(target: &Target) -> RemoteException {
    RemoteException::io(format!("{target} gave no reply"))
}
