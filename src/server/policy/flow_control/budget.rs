//! The server's memory budget, and one core's view of it.

use std::array;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::size_class::SizeClass;

/// The largest change that a core may leave unpublished is twice this.
const MAX_PUBLISH_STEP_BYTES: usize = 256 << 10;
/// The guaranteed shares of all classes but one add up to half of the budget.
const GUARANTEED_SHARE_DIVISOR: usize = 2 * (SizeClass::COUNT - 1);

/// What all cores use. Requests may take up `limit_bytes`, and so may responses.
pub(crate) struct MemoryBudget {
    limit_bytes: usize,
    request_bytes: CachePadded<AtomicUsize>,
    class_bytes: CachePadded<[AtomicUsize; SizeClass::COUNT]>,
    /// Results and send buffers that exist.
    response_bytes: CachePadded<AtomicUsize>,
    /// The expected size of the large results of queued and started calls.
    reserved_bytes: CachePadded<AtomicUsize>,
    /// The number of cores on which connections wait for response memory.
    waiting_core_count: AtomicUsize,
    permits: [PermitQueue; SizeClass::COUNT],
}

/// The overcommit permit of one size class. Its holder may finish one frame although the class has
/// no memory left, so partial frames cannot deadlock. Cores get it in the order of their tickets.
#[derive(Default)]
pub(super) struct PermitQueue {
    next_ticket: AtomicUsize,
    current_ticket: AtomicUsize,
}

/// One core's part of a shared sum. It is published in steps, so small calls write no shared memory.
pub(super) struct LocalSum<'a> {
    shared: &'a AtomicUsize,
    pub(super) bytes: usize,
    /// Never above `bytes` after [`Self::publish`], so an idle core holds none of the budget.
    published_bytes: usize,
}

/// What one core uses. Only that core's event loop touches it.
pub(super) struct CoreUsage<'a> {
    budget: &'a MemoryBudget,
    step_bytes: usize,
    pub(super) requests: LocalSum<'a>,
    pub(super) responses: LocalSum<'a>,
    classes: [LocalSum<'a>; SizeClass::COUNT],
    /// What this core's requests may take up before it is constrained.
    unconstrained_bytes: usize,
}

impl MemoryBudget {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            request_bytes: CachePadded::default(),
            class_bytes: CachePadded::default(),
            response_bytes: CachePadded::default(),
            reserved_bytes: CachePadded::default(),
            waiting_core_count: AtomicUsize::new(0),
            permits: Default::default(),
        }
    }

    /// Calls that are expected to have a large response stop at half of the budget, so that the
    /// other half stays available to the rest.
    #[inline]
    pub(crate) fn allows_start(&self, expects_large_response: bool) -> bool {
        self.response_bytes.load(Relaxed) <= self.limit_bytes >> u32::from(expects_large_response)
    }

    /// Whether some calls are waiting for clients to read their responses.
    pub(crate) fn is_short_of_response_memory(&self) -> bool {
        !self.allows_start(true) && self.waiting_core_count.load(Relaxed) > 0
    }

    /// For a core whose connections have begun, or have ceased, to wait for response memory.
    pub(super) fn report_response_waiters(&self, has_waiters: bool) {
        self.waiting_core_count.fetch_add(if has_waiters { 1 } else { usize::MAX }, Relaxed);
    }

    /// Counts a result until it reaches its connection's send buffer.
    pub(crate) fn add_result(&self, bytes: usize) {
        self.response_bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn remove_result(&self, bytes: usize) {
        self.response_bytes.fetch_sub(bytes, Relaxed);
    }

    /// The bytes of requests and of responses, as far as the cores have published them.
    pub(crate) fn get_usage(&self) -> (usize, usize) {
        (self.request_bytes.load(Relaxed), self.response_bytes.load(Relaxed))
    }

    pub(super) fn allows_reservation(&self) -> bool {
        self.response_bytes.load(Relaxed) + self.reserved_bytes.load(Relaxed)
            <= self.limit_bytes / 2
    }

    pub(super) fn reserve(&self, bytes: usize) {
        self.reserved_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn cancel_reservation(&self, bytes: usize) {
        self.reserved_bytes.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn get_permit_queue(&self, class: SizeClass) -> &PermitQueue {
        &self.permits[class.index()]
    }
}

impl PermitQueue {
    pub(super) fn take_ticket(&self) -> usize {
        self.next_ticket.fetch_add(1, Relaxed)
    }

    pub(super) fn is_current(&self, ticket: usize) -> bool {
        self.current_ticket.load(Relaxed) == ticket
    }

    /// Only the core with the current ticket may call this.
    pub(super) fn release(&self) {
        self.current_ticket.fetch_add(1, Relaxed);
    }
}

impl<'a> LocalSum<'a> {
    fn new(shared: &'a AtomicUsize) -> Self {
        Self { shared, bytes: 0, published_bytes: 0 }
    }

    #[inline]
    fn publish(&mut self, step_bytes: usize) {
        // A sum that has fallen below its published value wraps to a large difference.
        if self.bytes.wrapping_sub(self.published_bytes) > 2 * step_bytes {
            let bytes = self.bytes.saturating_sub(step_bytes);
            self.shared.fetch_add(bytes.wrapping_sub(self.published_bytes), Relaxed);
            self.published_bytes = bytes;
        }
    }

    #[inline]
    fn get_other_cores_bytes(&self) -> usize {
        self.shared.load(Relaxed) - self.published_bytes
    }
}

impl<'a> CoreUsage<'a> {
    pub(super) fn new(budget: &'a MemoryBudget) -> Self {
        Self {
            budget,
            step_bytes: MAX_PUBLISH_STEP_BYTES.min(budget.limit_bytes / 64),
            requests: LocalSum::new(&budget.request_bytes),
            responses: LocalSum::new(&budget.response_bytes),
            classes: array::from_fn(|index| LocalSum::new(&budget.class_bytes[index])),
            unconstrained_bytes: budget.limit_bytes / 4,
        }
    }

    #[inline]
    pub(super) fn add_request(&mut self, class: SizeClass, bytes: usize) {
        self.classes[class.index()].bytes += bytes;
        self.requests.bytes += bytes;
    }

    #[inline]
    pub(super) fn remove_request(&mut self, class: SizeClass, bytes: usize) {
        self.classes[class.index()].bytes -= bytes;
        self.requests.bytes -= bytes;
    }

    /// Publishes this core's changes, and reads the other cores'.
    #[inline]
    pub(super) fn synchronize(&mut self) {
        for sum in &mut self.classes {
            sum.publish(self.step_bytes);
        }
        self.requests.publish(self.step_bytes);
        self.responses.publish(self.step_bytes);
        self.unconstrained_bytes =
            (self.budget.limit_bytes / 4).saturating_sub(self.requests.get_other_cores_bytes());
    }

    /// Whether requests take up over a quarter of the budget. Below that, frames are received as
    /// they arrive. Above it, each must first reserve its whole size, because memory that is spread
    /// over many partial frames completes none of them.
    #[inline]
    pub(super) fn is_constrained(&self) -> bool {
        self.requests.bytes > self.unconstrained_bytes
    }

    /// Whether `bytes` fit in the half of the budget that all classes share, or in the class's own.
    pub(super) fn has_memory_for(&self, class: SizeClass, bytes: usize) -> bool {
        let fits = |sum: &LocalSum<'_>, divisor: usize| {
            sum.bytes + sum.get_other_cores_bytes() + bytes <= self.budget.limit_bytes / divisor
        };
        fits(&self.requests, 2) || fits(&self.classes[class.index()], GUARANTEED_SHARE_DIVISOR)
    }
}
