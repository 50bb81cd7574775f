//! Sends reads to observers without returning a stale result.
//!
//! A read waits for an `msync` that the active NameNode receives after the read has arrived. Its
//! state ID covers every write that had finished by then, and the observer holds the read until it
//! has reached that ID. One `msync` serves all the reads that are waiting when it is sent.

use std::mem;

use ringcall_proto::client_connection::Submission;

use super::outcomes::MsyncResult;
use super::read_barrier::ReadBarrier;
use super::{Forwarder, LoopContext};
use crate::server::event_loop::role::{UpstreamCall, UpstreamLink};
use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::retry::AttemptError;
use crate::server::gateway::routing::UpstreamState;
use crate::server::metrics::Escaped;

/// How long an observer gets no reads after a timeout, or all of them after a useless `msync`.
const SUSPENSION_NS: u64 = 10_000_000_000;

impl Forwarder<'_> {
    pub(super) fn is_observer(&self, upstream_index: usize) -> bool {
        self.routing.upstreams[upstream_index].state == UpstreamState::Observer
    }

    pub(super) fn suspend_observer(&mut self, upstream_index: usize, now_ns: u64) {
        self.read_barrier.suspension_ends_ns[upstream_index] = now_ns + SUSPENSION_NS;
    }

    /// Routes a new call that an observer may serve.
    pub(super) fn route_read(&mut self, call: ForwardedCall, context: &mut LoopContext<'_, '_>) {
        match self.find_next_observer(context.now_ns) {
            Some(_) => self.read_barrier.waiting_reads.push(call),
            None => self.route_call(call, context),
        }
    }

    /// Releases the reads of an `msync` that has ended, and sends the next one.
    #[inline]
    pub(super) fn synchronize_reads(&mut self, context: &mut LoopContext<'_, '_>) {
        if let Some(result) = self.outcomes.msync_result.take() {
            self.release_reads(result, context);
        }
        let ReadBarrier { waiting_reads, synchronizing_reads, .. } = &mut self.read_barrier;
        if !waiting_reads.is_empty() && synchronizing_reads.is_empty() {
            mem::swap(waiting_reads, synchronizing_reads);
            if self.send_msync(context).is_none() {
                self.outcomes.msync_result = Some(Err(AttemptError::NotRun));
            }
        }
    }

    fn send_msync(&mut self, context: &mut LoopContext<'_, '_>) -> Option<()> {
        let upstream_index = self.routing.active_index?;
        let link = UpstreamLink { upstream_index, owner_id: None, is_pinned: false };
        let id = self.find_connection(&self.read_barrier.group.clone(), link, context)?;
        let barrier = &mut self.read_barrier;
        barrier.msync_count += 1;
        let ids = barrier.id_generator.get_ids(barrier.msync_count);
        let submission = Submission { ids, deadline_ns: u64::MAX, call: UpstreamCall::Msync };
        self.submit_call(id, submission, context);
        Some(())
    }

    /// Without a state ID, the reads go to the active NameNode.
    fn release_reads(&mut self, result: MsyncResult, context: &mut LoopContext<'_, '_>) {
        let now_ns = context.now_ns;
        let problem = match &result {
            Ok(None) => {
                Some("its response has no state ID; see dfs.namenode.state.context.enabled")
            }
            Err(error @ AttemptError::Exception(exception))
                if error.is_result(&self.gateway.options) =>
            {
                Some(exception.message())
            }
            _ => None,
        };
        if let Some(problem) = problem {
            let line =
                format_args!("observers get no reads, because of msync: {}", Escaped(problem));
            self.failure_log.warn(now_ns, line);
            self.read_barrier.suspension_ends_ns.fill(now_ns + SUSPENSION_NS);
        }
        let state_id = result.ok().flatten();
        let mut reads = mem::take(&mut self.read_barrier.synchronizing_reads);
        for mut call in reads.drain(..) {
            match state_id.and_then(|_| self.find_next_observer(now_ns)) {
                Some(upstream_index) => {
                    self.read_barrier.last_observer_index = upstream_index;
                    call.observer_state_id = state_id;
                    self.queues[upstream_index].push_call(call);
                }
                None => self.route_call(call, context),
            }
        }
        self.read_barrier.synchronizing_reads = reads;
    }

    fn find_next_observer(&self, now_ns: u64) -> Option<usize> {
        let ReadBarrier { suspension_ends_ns, last_observer_index, .. } = &self.read_barrier;
        let upstream_count = suspension_ends_ns.len();
        (1..=upstream_count)
            .map(|offset| (last_observer_index + offset) % upstream_count)
            .find(|&index| self.is_observer(index) && suspension_ends_ns[index] <= now_ns)
    }
}
