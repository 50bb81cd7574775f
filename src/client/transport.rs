//! The consumer's end of a client: the I/O thread, or a server in the same process.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use bytes::Bytes;
use ringcall_io::sys::cpu::unpin_thread;
use ringcall_io::waker::LoopWaker;
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::client_connection::ClientIdentity;
use ringcall_proto::{Engine, RemoteException};

use super::context::ClientContext;
use super::pending_call::ResponseSender;
use super::submission_queue::SubmissionQueue;
use crate::error::Error;

/// Dropping it fails all further calls.
pub(crate) struct Transport {
    pub(super) context: Arc<ClientContext>,
    pub(super) queue: Arc<SubmissionQueue>,
}

/// A call that has one attempt. Dropping it fails the call.
pub(crate) struct TransportCall {
    /// With its length prefix.
    pub(crate) frame: Bytes,
    pub(crate) deadline_ns: u64,
    timeout_ns: u64,
    sender: ResponseSender,
}

/// Starts a client's thread, and returns once `create` has run on it. `run` is its event loop.
pub(crate) fn spawn_client_thread<T: 'static>(
    create: impl FnOnce() -> io::Result<T> + Send + 'static,
    run: fn(&mut T) -> io::Result<()>,
) -> io::Result<ThreadId> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let thread = thread::Builder::new().name("ringcall-client".into()).spawn(move || {
        // A pinned Handler may have created the client, and this thread would share its core.
        if let Err(error) = unpin_thread() {
            tracing::debug!("the client's thread keeps the CPU affinity of its parent: {error}");
        }
        match create() {
            Err(error) => _ = sender.send(Err(error)),
            Ok(mut event_loop) => {
                _ = sender.send(Ok(()));
                if let Err(error) = run(&mut event_loop) {
                    tracing::error!("the client's I/O has failed: {error}");
                }
            }
        }
    })?;
    receiver.recv().map_err(io::Error::other)??;
    Ok(thread.thread().id())
}

impl Transport {
    /// Callers wake this when [`Self::has_work`] becomes true.
    pub(crate) fn get_waker(&self) -> Arc<LoopWaker> {
        self.context.waker.clone()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.context.has_notifications() || !self.queue.is_empty()
    }

    /// Whether every client, proxy and call has been dropped.
    pub(crate) fn is_closed(&self) -> bool {
        self.context.is_closed()
    }

    /// Whether a call has been cancelled since this was last called.
    pub(crate) fn take_cancellations(&self) -> bool {
        self.context.take_cancellations()
    }

    /// Encodes the submitted calls that have not been cancelled.
    pub(crate) fn take_calls(&self, now_ns: u64) -> Vec<TransportCall> {
        let mut batch = Vec::new();
        self.queue.take_batch(&mut batch);
        self.queue.release_bytes(batch.iter().map(|sender| sender.queued_bytes).sum());
        let encode_call = |sender: ResponseSender| {
            let mut output = Output::new();
            let timeout_ns = sender.method().timeout_ns.min(sender.method().total_timeout_ns);
            sender.encode_frame(&sender.get_ids(), 0, &mut output).then(|| TransportCall {
                frame: output.into_bytes(),
                deadline_ns: now_ns.saturating_add(timeout_ns),
                timeout_ns,
                sender,
            })
        };
        batch.into_iter().filter_map(encode_call).collect()
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl TransportCall {
    pub(crate) fn get_engine(&self) -> Engine {
        self.sender.method().target.engine
    }

    /// The user and the protocol that a connection would name.
    pub(crate) fn get_connection_context(&self) -> (&ClientIdentity, &str) {
        let key = &self.sender.method().connection_key;
        (&key.identity, &key.protocol)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.sender.is_cancelled()
    }

    pub(crate) fn complete(self, state_id: Option<i64>, body: &Bytes) {
        if let Some(waiter) = self.sender.succeed(state_id, Input::shared(body)) {
            waiter.wake();
        }
    }

    pub(crate) fn fail(self, exception: RemoteException) {
        self.sender.fail(Error::Remote(exception));
    }

    /// It has no effect on a cancelled call.
    pub(crate) fn time_out(self) {
        let server = self.sender.method().context().get_current_server().name.clone();
        let timeout = Duration::from_nanos(self.timeout_ns);
        self.sender.fail(Error::Timeout { server, timeout, sent: true });
    }
}
