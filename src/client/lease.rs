//! An idle connection on which callers do their own I/O, which saves a blocking call two wakes.
//!
//! The I/O thread grants a lease as it goes to sleep, and ends it before it does anything else. In
//! between, one call at a time is sent by the thread that starts it, and received by the thread that
//! waits for it. A caller handles only a success. For every other outcome it revokes the lease, so
//! timers, retries and failover run only on the I/O thread.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ringcall_io::client_stream;
use ringcall_io::sys::clock::now_ns;

use super::context::ClientContext;
use super::pending_call::ResponseSender;
use super::pool::{Attempt, DetachedConnection};

/// The lease of one client, if it has one.
pub(super) struct LeaseSlot {
    context: Arc<ClientContext>,
    /// No thread waits for I/O while it holds this lock.
    lease: Mutex<Option<Lease>>,
    /// Whether there is a lease that has not been revoked.
    is_active: AtomicBool,
}

struct Lease {
    connection: DetachedConnection,
    /// When the I/O thread ends the lease at the latest.
    end_ns: u64,
    /// The sequence number of the latest call that was sent under this lease.
    sequence: Option<u64>,
}

impl LeaseSlot {
    pub(super) fn new(context: Arc<ClientContext>) -> Self {
        Self { context, lease: Mutex::new(None), is_active: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// For the I/O thread.
    pub(super) fn grant(&self, connection: DetachedConnection, end_ns: u64) {
        let mut lease = self.lease.lock();
        *lease = Some(Lease { connection, end_ns, sequence: None });
        self.is_active.store(true, Relaxed);
    }

    /// For the I/O thread. Attaching or dropping the connection wakes a caller that waits on it.
    pub(super) fn take_connection(&self) -> Option<DetachedConnection> {
        self.is_active.store(false, Relaxed);
        self.lease.lock().take().map(|lease| lease.connection)
    }

    /// Makes the I/O thread end the lease now.
    pub(super) fn revoke(&self) {
        if self.is_active.swap(false, Relaxed) {
            self.context.waker.wake();
        }
    }

    /// Sends the call on the leased connection, or returns it for the I/O thread.
    pub(super) fn try_send(&self, sender: ResponseSender) -> Result<(), ResponseSender> {
        let mut guard = self.lease.try_lock();
        let Some(Some(lease)) = guard.as_deref_mut().filter(|_| self.is_active()) else {
            return Err(sender);
        };
        let now_ns = now_ns();
        let server_index = self.context.server_index.load(Relaxed);
        let mut attempt = Attempt { sender, server_index, start_ns: now_ns, history: None };
        let connection = &mut lease.connection;
        if !connection.is_free_for(&attempt) || attempt.get_deadline_ns() < lease.end_ns {
            return Err(attempt.sender);
        }
        // No thread has been watching the socket, and the server may have closed it.
        if connection.receive(now_ns) || connection.needs_io_thread() {
            self.revoke();
            return Err(attempt.sender);
        }
        // The call has not been in the submission queue.
        attempt.sender.queued_bytes = 0;
        lease.sequence = Some(attempt.sender.sequence());
        let DetachedConnection { stream, outcomes, .. } = connection;
        client_stream::submit(stream.stream(), attempt.into_submission(), outcomes, now_ns);
        stream.send();
        if connection.needs_io_thread() {
            self.revoke();
        }
        Ok(())
    }

    /// Receives until call number `sequence` has its response, the I/O thread becomes responsible
    /// for the call, or the time that `get_timeout` returns is zero.
    pub(super) fn receive_response(
        &self,
        sequence: u64,
        get_timeout: impl Fn() -> Option<Duration>,
    ) {
        let is_pending = |lease: &mut Lease| {
            self.is_active() && lease.sequence == Some(sequence) && lease.connection.has_calls()
        };
        let mut guard = self.lease.lock();
        while let Some(lease) = &mut *guard
            && is_pending(lease)
        {
            let poller = lease.connection.stream.get_poller();
            let timeout = get_timeout();
            MutexGuard::unlocked(&mut guard, || poller.wait(timeout));
            if let Some(lease) = &mut *guard
                && is_pending(lease)
            {
                lease.connection.receive(now_ns());
                if lease.connection.needs_io_thread() {
                    self.revoke();
                }
            }
            if timeout == Some(Duration::ZERO) {
                break;
            }
        }
    }
}
