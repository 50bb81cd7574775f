//! One call, shared by its caller and the I/O thread. For a small call it is the only allocation.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::client_connection::CallIds;
use ringcall_proto::wire::{DecodeError, RequestHeader};

use super::prepared_method::{HeaderFields, PreparedMethod};
use crate::error::Error;

/// A request or response up to this size is stored in the `PendingCall` itself.
const INLINE_BYTES: usize = 128;
/// A request up to this size is copied out of its `Output`. A larger one takes the buffer.
pub(super) const MAX_COPIED_BYTES: usize = 8 << 10;

pub(super) type Decoder<R> = fn(&mut Input<'_>) -> Result<R, DecodeError>;

pub(super) struct PendingCall {
    pub(super) method: Arc<PreparedMethod>,
    pub(super) sequence: u64,
    /// Replaces the method's fields if the client has interceptors.
    header: Option<Box<HeaderFields>>,
    slot: Mutex<CallSlot>,
}

struct CallSlot {
    state: CallState,
    /// Whether any attempt has been written to a connection.
    is_written: bool,
    /// A small request, and later a small response. It is outside `state`, so that it never moves.
    inline: [u8; INLINE_BYTES],
}

enum CallState {
    Pending(RequestBody, Option<Waiter>),
    Completed(Result<ResponseBody, Error>),
    /// The caller has taken the result, or has cancelled the call.
    Released,
}

enum RequestBody {
    /// The length in [`CallSlot::inline`].
    Inline(usize),
    Copied(Box<[u8]>),
    Chunks(Vec<Bytes>),
}

enum ResponseBody {
    /// The length in [`CallSlot::inline`].
    Inline(usize),
    Shared(Bytes),
}

/// What is notified when a call has its result.
pub(super) enum Waiter {
    Task(Waker),
    /// A thread in `ResponseFuture::wait`.
    Thread(Waker),
    Callback(Box<dyn FnOnce() + Send>),
}

/// The I/O thread's end of a call. Dropping it fails the call, so that no caller waits forever.
pub(super) struct ResponseSender {
    call: Arc<PendingCall>,
    /// What the call counts against `max_queued_bytes`, until it is first written.
    pub(super) queued_bytes: usize,
    is_completed: bool,
}

impl PendingCall {
    /// There is a sender unless `request` is an error, which then is the call's result.
    #[inline]
    pub(super) fn create(
        method: Arc<PreparedMethod>,
        sequence: u64,
        header: Option<Box<HeaderFields>>,
        request: Result<(&mut Output, usize), Error>,
    ) -> (Arc<Self>, Option<ResponseSender>) {
        let mut inline = [0; INLINE_BYTES];
        let (state, frame_bytes) = match request {
            Ok((body, frame_bytes)) => {
                (CallState::Pending(RequestBody::take(body, &mut inline), None), Some(frame_bytes))
            }
            Err(error) => (CallState::Completed(Err(error)), None),
        };
        let slot = Mutex::new(CallSlot { state, is_written: false, inline });
        let call = Arc::new(Self { method, sequence, header, slot });
        let sender = frame_bytes.map(|frame_bytes| ResponseSender {
            call: call.clone(),
            queued_bytes: size_of::<Self>() + frame_bytes,
            is_completed: false,
        });
        (call, sender)
    }

    /// Takes the result, or registers `waker` as the waiter that `create_waiter` returns.
    #[inline]
    pub(super) fn poll<R>(
        &self,
        waker: &Waker,
        create_waiter: impl FnOnce(Waker) -> Waiter,
        decode: Decoder<R>,
    ) -> Poll<Result<R, Error>> {
        let CallSlot { state, inline, .. } = &mut *self.slot.lock();
        if let CallState::Pending(_, waiter) = state {
            match waiter {
                Some(Waiter::Task(registered)) => registered.clone_from(waker),
                _ => *waiter = Some(create_waiter(waker.clone())),
            }
            return Poll::Pending;
        }
        let CallState::Completed(result) = mem::replace(state, CallState::Released) else {
            panic!("a ResponseFuture was polled after it had finished")
        };
        // The I/O thread has finished with the call, so decoding under the lock cannot delay it.
        Poll::Ready(
            result.and_then(|body| decode(&mut body.as_input(inline)).map_err(Error::Decode)),
        )
    }

    /// Runs `callback` when there is a result, which may be at once.
    pub(super) fn set_callback(&self, callback: Box<dyn FnOnce() + Send>) {
        if let CallState::Pending(_, waiter) = &mut self.slot.lock().state {
            *waiter = Some(Waiter::Callback(callback));
            return;
        }
        callback();
    }

    /// Frees the request, which is then never sent unless it has already been written.
    pub(super) fn cancel(&self) {
        let state = mem::replace(&mut self.slot.lock().state, CallState::Released);
        if matches!(state, CallState::Pending(..)) {
            self.method.context().report_cancellation();
        }
    }

    /// Cancels a call that has no result yet. `create_error` gets whether the call was written, and
    /// its error becomes the result.
    pub(super) fn fail_if_pending(&self, create_error: impl FnOnce(bool) -> Error) {
        let CallSlot { state, is_written, .. } = &mut *self.slot.lock();
        if matches!(state, CallState::Pending(..)) {
            *state = CallState::Completed(Err(create_error(*is_written)));
            self.method.context().report_cancellation();
        }
    }

    #[inline]
    fn store_result(&self, result: Result<Input<'_>, Error>) -> Option<Waiter> {
        let CallSlot { state, inline, .. } = &mut *self.slot.lock();
        let CallState::Pending(_, waiter) = state else { return None };
        let waiter = waiter.take();
        *state = CallState::Completed(result.map(|body| ResponseBody::take(body, inline)));
        waiter
    }
}

impl ResponseSender {
    #[inline]
    pub(super) fn method(&self) -> &PreparedMethod {
        &self.call.method
    }

    pub(super) fn sequence(&self) -> u64 {
        self.call.sequence
    }

    #[inline]
    pub(super) fn get_ids(&self) -> CallIds {
        self.call.method.get_ids(self.call.sequence)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        !matches!(self.call.slot.lock().state, CallState::Pending(..))
    }

    /// Writes the call's whole frame and returns true, or writes nothing if it was cancelled.
    #[inline]
    pub(super) fn encode_frame(
        &self,
        ids: &CallIds,
        resend_count: u32,
        output: &mut Output,
    ) -> bool {
        let PendingCall { method, header, slot, .. } = &*self.call;
        let CallSlot { state, is_written, inline } = &mut *slot.lock();
        let (CallState::Pending(body, _), Ok(target)) = (&*state, &method.encoded_target) else {
            return false;
        };
        let fields = header.as_deref().unwrap_or(&method.header);
        let header = RequestHeader {
            retry_count: method.get_retry_count(resend_count),
            caller_context: fields.caller_context.as_deref(),
            state_id: method.get_state_id(),
            authorization: fields.authorization.as_deref(),
            ..RequestHeader::call(method.target.engine, ids.call_id, ids.client_id.as_bytes())
        };
        header.encode(target.len() + body.len(), output);
        output.put_slice(target);
        match body {
            RequestBody::Inline(len) => output.put_slice(&inline[..*len]),
            RequestBody::Copied(bytes) => output.put_slice(bytes),
            RequestBody::Chunks(chunks) => {
                for chunk in chunks {
                    output.put(chunk.clone());
                }
            }
        }
        *is_written = true;
        true
    }

    /// As [`Self::complete`]. The state ID is recorded first, so that the caller's next request, or
    /// a gateway's response, carries it.
    #[inline]
    pub(super) fn succeed(self, state_id: Option<i64>, body: Input<'_>) -> Option<Waiter> {
        if let Some(state_id) = state_id {
            let method = self.method();
            method.context().state_id.observe(state_id);
            if let Some(forwarded) = &method.forwarded {
                forwarded.origin.upstream_state_id.observe(state_id);
            }
        }
        self.complete(Ok(body))
    }

    /// Stores the result. The waiter is returned, so that a whole batch can be stored first.
    #[inline]
    pub(super) fn complete(mut self, result: Result<Input<'_>, Error>) -> Option<Waiter> {
        self.is_completed = true;
        self.call.store_result(result)
    }

    /// Completes the call with `error`, and wakes its waiter.
    pub(super) fn fail(self, error: Error) {
        if let Some(waiter) = self.complete(Err(error)) {
            waiter.wake();
        }
    }
}

impl Drop for ResponseSender {
    #[inline]
    fn drop(&mut self) {
        if !self.is_completed
            && let Some(waiter) = self.call.store_result(Err(Error::Stopped))
        {
            waiter.wake();
        }
    }
}

impl RequestBody {
    #[inline]
    fn take(output: &mut Output, inline: &mut [u8; INLINE_BYTES]) -> Self {
        match output.contiguous() {
            Some(bytes) if bytes.len() <= INLINE_BYTES => {
                inline[..bytes.len()].copy_from_slice(bytes);
                Self::Inline(bytes.len())
            }
            Some(bytes) if bytes.len() <= MAX_COPIED_BYTES => Self::Copied(bytes.into()),
            _ => Self::Chunks(output.take_pieces()),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Inline(len) => *len,
            Self::Copied(bytes) => bytes.len(),
            Self::Chunks(chunks) => chunks.iter().map(Bytes::len).sum(),
        }
    }
}

impl ResponseBody {
    #[inline]
    fn take(mut body: Input<'_>, inline: &mut [u8; INLINE_BYTES]) -> Self {
        match body.remaining() {
            len @ ..=INLINE_BYTES => {
                inline[..len].copy_from_slice(body.rest());
                Self::Inline(len)
            }
            len => Self::Shared(body.copy_to_bytes(len)),
        }
    }

    #[inline]
    fn as_input<'a>(&'a self, inline: &'a [u8; INLINE_BYTES]) -> Input<'a> {
        match self {
            Self::Inline(len) => Input::new(&inline[..*len]),
            Self::Shared(bytes) => Input::shared(bytes),
        }
    }
}

impl Waiter {
    /// A panic here does not affect other calls. The panic hook has reported it.
    #[inline]
    pub(super) fn wake(self) {
        _ = panic::catch_unwind(AssertUnwindSafe(|| match self {
            Self::Task(waker) | Self::Thread(waker) => waker.wake(),
            Self::Callback(callback) => callback(),
        }));
    }
}
