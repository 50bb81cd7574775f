//! The flow-control state of one connection, and of one call.

use super::estimate::SizeEstimate;
use super::size_class::SizeClass;
use crate::server::types::{ExecutionMode, RouteId};

/// Methods whose routes are equal modulo this share one estimate on a connection.
const ESTIMATE_SLOTS: usize = 16;

/// Whether a connection is read, and if not, what resumes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FlowState {
    #[default]
    Reading,
    /// It resumes when one of its own calls ends, or its client reads responses.
    AtConnectionLimit,
    /// It resumes from the resource's wait list.
    Waiting(Resource),
}

/// Something that connections wait for, in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// A slot in a call queue.
    CallQueue,
    /// Memory for the response of a call that is expected to have a small one.
    SmallResponse,
    /// A reservation for a response that is expected to be large.
    LargeResponse,
    Request(SizeClass),
}

/// The contents of a connection's buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BufferStatus {
    /// Received, and not yet parsed.
    pub(crate) unread_bytes: usize,
    /// What `unread_bytes` must reach for the next frame to be complete.
    pub(crate) awaited_bytes: usize,
    pub(crate) input_memory_bytes: usize,
    pub(crate) output_memory_bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct ConnectionFlow {
    pub(super) state: FlowState,
    /// A bit for each [`Resource`] whose wait list has this connection.
    pub(super) wait_lists: u16,
    /// Changes whenever frames are consumed.
    pub(super) frame_count: u32,
    /// Calls whose responses are not yet in the send buffer.
    pub(super) call_count: usize,
    /// Those among them that go through a Handler, and those of these that are deferred methods.
    pub(super) handler_call_count: usize,
    pub(super) deferrable_call_count: usize,
    pub(super) call_bytes: usize,
    /// The expected responses of its admitted deferred, async and spawned calls.
    pub(super) reserved_bytes: usize,
    pub(super) input_class: SizeClass,
    pub(super) input_bytes: usize,
    /// The size of the frame being received, if that much has been reserved for it.
    pub(super) reserved_frame_bytes: usize,
    /// It has come off a wait list, so it may take memory ahead of the connections still on it.
    pub(super) has_priority: bool,
    pub(super) output_bytes: usize,
    /// The class of its overcommit permit, and `frame_count` when it got the permit.
    pub(super) permit: Option<(SizeClass, u32)>,
    estimates: [SizeEstimate; ESTIMATE_SLOTS],
}

/// What one call holds of the budget, from when it is parsed until its response is in the send
/// buffer. It outlives a closed connection.
#[derive(Debug)]
pub(crate) struct CallCharge {
    pub(super) mode: ExecutionMode,
    pub(super) class: SizeClass,
    pub(super) permit: Option<SizeClass>,
    pub(super) estimate: SizeEstimate,
    pub(super) request_bytes: usize,
    pub(super) reserved_bytes: usize,
}

impl Resource {
    pub(super) const COUNT: usize = 3 + SizeClass::COUNT;

    /// In the order in which their wait lists are served: those that free memory come first.
    pub(super) fn iter() -> impl Iterator<Item = Self> {
        [Self::CallQueue, Self::SmallResponse, Self::LargeResponse]
            .into_iter()
            .chain(SizeClass::iter().map(Self::Request))
    }

    pub(super) fn index(self) -> usize {
        match self {
            Self::CallQueue => 0,
            Self::SmallResponse => 1,
            Self::LargeResponse => 2,
            Self::Request(class) => 3 + class.index(),
        }
    }
}

impl ConnectionFlow {
    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.state != FlowState::Reading
    }

    pub(crate) fn is_waiting_for(&self, resource: Resource) -> bool {
        self.state == FlowState::Waiting(resource)
    }

    #[inline]
    pub(crate) fn call_count(&self) -> usize {
        self.call_count
    }

    pub(crate) fn frame_count(&self) -> u32 {
        self.frame_count
    }

    #[inline]
    pub(crate) fn record_consumed_frames(&mut self) {
        self.frame_count = self.frame_count.wrapping_add(1);
        self.reserved_frame_bytes = 0;
    }

    /// Whether a change on the connection itself is a reason to try to resume it. It is not when
    /// that would let the connection overtake the others on a wait list.
    #[inline]
    pub(crate) fn may_retry(&self) -> bool {
        matches!(
            self.state,
            FlowState::AtConnectionLimit | FlowState::Waiting(Resource::Request(_))
        )
    }

    /// The next step that finds a limit pauses the connection again.
    #[inline]
    pub(crate) fn resume(&mut self) {
        self.state = FlowState::Reading;
    }

    #[inline]
    pub(super) fn get_estimate(&mut self, route: RouteId) -> &mut SizeEstimate {
        &mut self.estimates[route % ESTIMATE_SLOTS]
    }
}

impl CallCharge {
    /// The charge of a call that the event loop completes at once.
    pub(crate) fn empty() -> Self {
        Self {
            mode: ExecutionMode::Inline,
            class: SizeClass::default(),
            permit: None,
            estimate: SizeEstimate::default(),
            request_bytes: 0,
            reserved_bytes: 0,
        }
    }

    /// The charge of a call that has no connection, and so no flow control.
    pub(crate) fn unmetered(mode: ExecutionMode) -> Self {
        Self { mode, ..Self::empty() }
    }

    #[inline]
    pub(crate) fn mode(&self) -> ExecutionMode {
        self.mode
    }

    #[inline]
    pub(crate) fn expects_large_response(&self) -> bool {
        self.estimate.is_large()
    }
}
