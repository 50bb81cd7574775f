//! One thread's calls of a workload: at the times of a schedule, or in a closed loop.

use std::collections::VecDeque;

use anyhow::Result;
use ringcall::codec::Output;
use ringcall_proto::wire::RequestHeader;

use super::schedule::Schedule;
use super::source::{Call, CallSource, Pacing, User};
use super::window::{NEVER, Nanos};
use crate::workload::caller::{CallKey, Caller};
use crate::workload::effect::{Effect, ResponseError};
use crate::workload::users::UserRotation;

pub struct WorkloadSource<'a> {
    pub caller: Caller<'a>,
    /// `None` in a closed loop.
    pub schedule: Option<Schedule>,
    pub users: &'a [User],
    pub user_rotation: UserRotation,
    pub warmup_end: Nanos,
}

impl WorkloadSource<'_> {
    #[inline]
    fn build_call(&self, key: CallKey, user: u32, planned: Nanos, is_measured: bool) -> Call {
        let CallKey { sequence, method_sequence, slot, method } = key;
        Call {
            planned,
            sent: planned,
            sequence,
            method_sequence,
            slot,
            method,
            user,
            server: 0,
            is_read: self.caller.workload.methods[method as usize].is_read,
            is_measured,
        }
    }
}

#[inline]
fn get_key(call: &Call) -> CallKey {
    let Call { sequence, method_sequence, slot, method, .. } = *call;
    CallKey { sequence, method_sequence, slot, method }
}

impl CallSource for WorkloadSource<'_> {
    #[inline]
    fn get_pacing(&self) -> Pacing {
        if self.schedule.is_some() { Pacing::Scheduled } else { Pacing::ClosedLoop }
    }

    fn list_methods(&self) -> Vec<String> {
        self.caller.workload.methods.iter().map(|method| method.name.clone()).collect()
    }

    fn get_users(&self) -> &[User] {
        self.users
    }

    #[inline]
    fn poll_due(&mut self, _now: Nanos) -> Nanos {
        self.schedule.as_ref().map_or(NEVER, Schedule::due)
    }

    #[inline]
    fn take_due_call(&mut self, planned: Nanos) -> Option<Call> {
        self.schedule.as_mut()?.advance();
        let user = self.user_rotation.next_user();
        Some(self.create_call(user, planned))
    }

    #[inline]
    fn create_call(&mut self, user: u32, now: Nanos) -> Call {
        let key = self.caller.start_call();
        self.build_call(key, user, now, now >= self.warmup_end)
    }

    fn is_exhausted(&self) -> bool {
        self.schedule.as_ref().is_none_or(|schedule| schedule.due() == NEVER)
    }

    fn truncate(&mut self, end: Nanos) {
        if let Some(schedule) = &mut self.schedule {
            schedule.truncate(end);
        }
    }

    #[inline(always)]
    fn put_call(
        &mut self,
        call: &Call,
        header: RequestHeader<'_>,
        output: &mut Output,
    ) -> Result<()> {
        self.caller.put_call(get_key(call), header, output)
    }

    #[inline(always)]
    fn check_response(&mut self, call: &Call, body: &[u8]) -> Result<Effect, ResponseError> {
        self.caller.check_response(get_key(call), body)
    }

    /// A sequence is measured as a whole, so that its steps have equal counts.
    #[inline]
    fn end_call(&mut self, call: &Call, succeeded: bool, now: Nanos, ready: &mut VecDeque<Call>) {
        if let Some(key) = self.caller.end_call(get_key(call), succeeded) {
            ready.push_back(self.build_call(key, call.user, now, call.is_measured));
        }
    }
}
