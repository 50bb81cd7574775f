//! The state that callers share with the I/O thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::ThreadId;

use crossbeam_utils::CachePadded;
use ringcall_io::waker::LoopWaker;
use ringcall_proto::client_connection::IdGenerator;

use super::config::ClientSettings;
use super::endpoint::Endpoint;
use crate::call::HighestStateId;

pub(super) struct ClientContext {
    pub(super) settings: ClientSettings,
    pub(super) servers: Vec<Endpoint>,
    /// The index of the server that calls go to. Only the I/O thread changes it.
    pub(super) server_index: AtomicUsize,
    pub(super) waker: Arc<LoopWaker>,
    pub(super) id_generator: IdGenerator,
    pub(super) state_id: HighestStateId,
    /// Whether requests carry `state_id`.
    observer_reads: AtomicBool,
    next_sequence: CachePadded<AtomicU64>,
    has_cancellations: AtomicBool,
    is_closed: AtomicBool,
}

/// Every client, proxy and call holds this. Dropping it stops the I/O thread.
pub(super) struct ClientHandle {
    pub(super) context: Arc<ClientContext>,
    pub(super) io_thread: ThreadId,
}

impl ClientContext {
    pub(super) fn new(settings: ClientSettings, servers: Vec<Endpoint>) -> io::Result<Self> {
        Ok(Self {
            observer_reads: AtomicBool::new(settings.observer_reads.unwrap_or(false)),
            settings,
            servers,
            server_index: AtomicUsize::new(0),
            waker: Arc::new(LoopWaker::new()?),
            id_generator: IdGenerator::random(),
            state_id: HighestStateId::new(),
            next_sequence: CachePadded::default(),
            has_cancellations: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        })
    }

    pub(super) fn get_current_server(&self) -> &Endpoint {
        &self.servers[self.server_index.load(Relaxed)]
    }

    #[inline]
    pub(super) fn allocate_sequence(&self) -> u64 {
        self.next_sequence.fetch_add(1, Relaxed)
    }

    /// The state ID for a request's header. An observer rejects a request that has none.
    #[inline]
    pub(super) fn get_request_state_id(&self) -> Option<i64> {
        if self.observer_reads.load(Acquire) { self.state_id.get() } else { None }
    }

    pub(super) fn enable_observer_reads(&self) {
        self.observer_reads.store(true, Release);
    }

    /// Makes the I/O thread search for cancelled calls.
    pub(super) fn report_cancellation(&self) {
        if !self.has_cancellations.swap(true, Release) {
            self.waker.wake();
        }
    }

    pub(super) fn take_cancellations(&self) -> bool {
        self.has_cancellations.load(Relaxed) && self.has_cancellations.swap(false, Acquire)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Whether a flag requires the I/O thread to run.
    pub(super) fn has_notifications(&self) -> bool {
        self.is_closed() || self.has_cancellations.load(Relaxed)
    }
}

impl Drop for ClientHandle {
    fn drop(&mut self) {
        self.context.is_closed.store(true, Relaxed);
        self.context.waker.wake();
    }
}
