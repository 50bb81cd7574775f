//! The calls of a log, as the source of a load thread.

use std::collections::VecDeque;

use anyhow::Result;
use ringcall::Engine;
use ringcall::codec::Output;
use ringcall::hadoop::{self, CLIENT_PROTOCOL, MethodClass, MethodInfo};
use ringcall::prost::bytes::BufMut;
use ringcall_proto::wire::{FieldValue, RequestHeader, encode_target, iterate_fields};

use super::input::{Batch, LogInput};
use super::log::method::ReplayMethod;
use super::path_locks::{Lock, LockMode, PathAccess, PathLocks};
use crate::load::source::{Call, CallSource, Pacing, User};
use crate::load::window::{NEVER, Nanos};
use crate::workload::effect::{Effect, EffectCheck, ResponseError, check_message_length};

/// A reused slot keeps at most this much of its buffer.
const MAX_RETAINED_BYTES: usize = 1024;
/// How long after the end a call that was due before it may still leave the source.
const MAX_OVERRUN: Nanos = 1_000_000_000;

pub struct ReplayLimits {
    /// With `--speed max`, the number of calls in progress. `None` at the log's pace.
    pub concurrency: Option<usize>,
    /// No call that is due at or after this time starts.
    pub end: Nanos,
    /// Whether calls that depend on each other keep their order. Reads alone never do.
    pub is_ordered: bool,
}

pub struct ReplaySource {
    pub input: LogInput,
    /// The planned time of the latest call.
    pub last_planned: Nanos,
    /// Whether the end has left out calls that were due before it.
    pub has_omitted_calls: bool,
    limits: ReplayLimits,
    methods: Vec<PreparedMethod>,
    users: Vec<User>,
    batch: Batch,
    /// The index in `batch` of the next call.
    next_index: usize,
    is_waiting_for_input: bool,
    is_exhausted: bool,
    /// The calls in progress. Slots are reused with their buffers.
    slots: Vec<Slot>,
    free_slots: Vec<u32>,
    locks: PathLocks,
    held_count: usize,
}

struct PreparedMethod {
    info: &'static MethodInfo,
    /// The encoded protocol, version and method.
    target: Vec<u8>,
    effect_check: EffectCheck,
    source_access: PathAccess,
}

#[derive(Default)]
struct Slot {
    call: Call,
    /// The request, followed by the encoded caller context.
    bytes: Vec<u8>,
    request_len: usize,
    locks: Vec<Lock>,
    missing_lock_count: usize,
}

impl ReplayLimits {
    fn has_expired(&self, now: Nanos) -> bool {
        now >= self.end.saturating_add(MAX_OVERRUN)
    }
}

impl PreparedMethod {
    fn new(method: ReplayMethod) -> Result<Self> {
        let name = method.name();
        let ancestors =
            if matches!(name, "mkdirs" | "create") { LockMode::Create } else { LockMode::Traverse };
        let path = if method.is_write() { LockMode::Write } else { LockMode::Read };
        Ok(Self {
            info: hadoop::find_method(CLIENT_PROTOCOL, name)
                .expect("it is a ClientProtocol method"),
            target: encode_target(Engine::Protobuf, CLIENT_PROTOCOL, 1, name)?,
            effect_check: EffectCheck::select(CLIENT_PROTOCOL, name),
            source_access: PathAccess { path, parent: ancestors, ancestors },
        })
    }

    fn add_locks(&self, request: &[u8], locks: &mut Vec<Lock>) {
        const DESTINATION_ACCESS: PathAccess = PathAccess {
            path: LockMode::Write,
            parent: LockMode::Read,
            ancestors: LockMode::Traverse,
        };
        for (number, value) in iterate_fields(request) {
            let FieldValue::Delimited(path) = value else { continue };
            if Some(number) == self.info.src_field {
                self.source_access.add_locks(path, locks);
            } else if Some(number) == self.info.dst_field {
                DESTINATION_ACCESS.add_locks(path, locks);
            }
        }
    }
}

impl ReplaySource {
    pub fn new(input: LogInput, limits: ReplayLimits) -> Result<Self> {
        let mut source = Self {
            input,
            last_planned: 0,
            has_omitted_calls: false,
            limits,
            methods: ReplayMethod::all().map(PreparedMethod::new).collect::<Result<_>>()?,
            users: Vec::new(),
            batch: Batch::default(),
            next_index: 0,
            is_waiting_for_input: false,
            is_exhausted: false,
            slots: Vec::new(),
            free_slots: Vec::new(),
            locks: PathLocks::default(),
            held_count: 0,
        };
        // The users of the first batch connect before the replay starts.
        source.take_next_batch();
        Ok(source)
    }

    fn take_next_batch(&mut self) {
        self.is_exhausted = !self.input.exchange_batch(&mut self.batch);
        self.is_waiting_for_input = self.batch.calls.is_empty();
        self.users.append(&mut self.batch.new_users);
        self.next_index = 0;
    }
}

impl CallSource for ReplaySource {
    fn get_pacing(&self) -> Pacing {
        if self.limits.concurrency.is_some() { Pacing::Unpaced } else { Pacing::Scheduled }
    }

    fn list_methods(&self) -> Vec<String> {
        self.methods.iter().map(|method| method.info.name.into()).collect()
    }

    fn get_users(&self) -> &[User] {
        &self.users
    }

    fn poll_due(&mut self, now: Nanos) -> Nanos {
        if !self.is_exhausted && self.next_index == self.batch.calls.len() {
            self.take_next_batch();
        }
        let next_call = self.batch.calls.get(self.next_index);
        let due = match (next_call, self.limits.concurrency) {
            (Some(call), None) => call.planned,
            _ => now,
        };
        let has_expired = self.limits.has_expired(now);
        self.has_omitted_calls |= has_expired && due < self.limits.end;
        self.is_exhausted |= has_expired || due >= self.limits.end;
        let is_full = (self.limits.concurrency)
            .is_some_and(|limit| self.slots.len() - self.free_slots.len() >= limit);
        if self.is_exhausted || is_full || next_call.is_none() { NEVER } else { due }
    }

    fn take_due_call(&mut self, planned: Nanos) -> Option<Call> {
        let logged = &self.batch.calls[self.next_index];
        self.next_index += 1;
        self.last_planned = planned;
        let index = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        });
        let method = &self.methods[logged.method.index()];
        let slot = &mut self.slots[index as usize];
        slot.call = Call {
            planned,
            sent: planned,
            slot: index,
            method: logged.method.index() as u32,
            user: logged.user,
            is_read: method.info.class == MethodClass::CoordinatedRead,
            is_measured: true,
            ..Call::default()
        };
        slot.bytes.extend_from_slice(&self.batch.bytes[logged.request.start..logged.context.end]);
        slot.request_len = logged.request.len();
        if self.limits.is_ordered {
            method.add_locks(&slot.bytes, &mut slot.locks);
            slot.missing_lock_count = self.locks.acquire(index, &slot.locks);
        }
        self.held_count += usize::from(slot.missing_lock_count > 0);
        (slot.missing_lock_count == 0).then_some(slot.call)
    }

    fn held_count(&self) -> usize {
        self.held_count
    }

    fn is_waiting_for_input(&self) -> bool {
        self.is_waiting_for_input && !self.is_exhausted
    }

    fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Calls that are overdue are dropped too, because the rest of a log has no bound.
    fn truncate(&mut self, _end: Nanos) {
        self.is_exhausted = true;
    }

    fn put_call(
        &mut self,
        call: &Call,
        header: RequestHeader<'_>,
        output: &mut Output,
    ) -> Result<()> {
        let slot = &self.slots[call.slot as usize];
        let (request, context) = slot.bytes.split_at(slot.request_len);
        let target = &self.methods[call.method as usize].target;
        let caller_context = header.caller_context.or(Some(context).filter(|it| !it.is_empty()));
        RequestHeader { caller_context, ..header }.encode(target.len() + request.len(), output);
        output.put_slice(target);
        output.put_slice(request);
        Ok(())
    }

    fn check_response(&mut self, call: &Call, body: &[u8]) -> Result<Effect, ResponseError> {
        check_message_length(body)?;
        Ok(self.methods[call.method as usize].effect_check.find_effect(body))
    }

    /// A call that has waited for this one is planned for `now`, as its client could not have made
    /// it earlier.
    fn end_call(&mut self, call: &Call, _succeeded: bool, now: Nanos, ready: &mut VecDeque<Call>) {
        if self.limits.has_expired(now) {
            // The calls that wait for this one never start, like the rest of the log.
            self.has_omitted_calls |= self.held_count > 0;
            return;
        }
        let mut locks = std::mem::take(&mut self.slots[call.slot as usize].locks);
        self.locks.release(&locks, |granted| {
            let slot = &mut self.slots[granted as usize];
            slot.missing_lock_count -= 1;
            if slot.missing_lock_count == 0 {
                self.held_count -= 1;
                ready.push_back(Call { planned: now, sent: now, ..slot.call });
            }
        });
        locks.clear();
        locks.shrink_to(MAX_RETAINED_BYTES / size_of::<Lock>());
        let slot = &mut self.slots[call.slot as usize];
        slot.locks = locks;
        slot.bytes.clear();
        slot.bytes.shrink_to(MAX_RETAINED_BYTES);
        self.free_slots.push(call.slot);
    }
}
