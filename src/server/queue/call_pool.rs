//! Reuses one core's finished calls, so that a small call allocates nothing.

use super::server_call::{CallNode, CallOutcome, ParsedCall, ServerCall};
use crate::call::Annotations;

const MAX_POOL_BYTES: usize = 4 << 20;
const MAX_POOLED_CALL_BYTES: usize = MAX_POOL_BYTES / 16;
/// Interceptors allocate annotations that are released here but never acquired, and those must not
/// displace the calls.
const MAX_POOLED_ANNOTATIONS: usize = 2048;
const MAX_ANNOTATION_BYTES: usize = 512;

/// A stack, so that the most recently used call, which is still in the CPU's cache, is taken first.
#[derive(Default)]
pub(crate) struct CallPool {
    /// Not counted in `bytes`, because consecutive inline calls use no other.
    top: Option<CallNode>,
    calls: Vec<CallNode>,
    /// Apart from the calls, so that a call without optional header fields never touches them.
    #[allow(clippy::vec_box, reason = "the pool reuses the boxes")]
    annotations: Vec<Box<Annotations>>,
    bytes: usize,
}

impl CallPool {
    #[inline(always)]
    pub(crate) fn acquire(&mut self, parsed: ParsedCall<'_>) -> CallNode {
        let mut call = match self.top.take() {
            Some(call) => call,
            None => match self.calls.pop() {
                Some(mut call) => {
                    self.bytes -= get_retained_bytes(&mut call);
                    call
                }
                None => CallNode::new(ServerCall::new(&parsed)),
            },
        };
        call.assign(parsed, || self.acquire_annotations());
        call
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, mut call: CallNode) {
        let bytes = get_retained_bytes(&mut call);
        if bytes > MAX_POOLED_CALL_BYTES || call.call.client_id.spilled() {
            return;
        }
        call.request.release_shared();
        if call.call.annotations.is_some() {
            self.release_annotations(&mut call);
        }
        call.is_deferred = false;
        call.response.clear();
        call.outcome = CallOutcome::NotStarted;
        if self.top.is_none() {
            self.top = Some(call);
        } else if self.bytes + bytes <= MAX_POOL_BYTES {
            self.bytes += bytes;
            self.calls.push(call);
        }
    }

    #[inline(never)]
    fn acquire_annotations(&mut self) -> Box<Annotations> {
        let annotations = self.annotations.pop();
        annotations.inspect(|each| self.bytes -= each.get_retained_bytes()).unwrap_or_default()
    }

    #[inline(never)]
    fn release_annotations(&mut self, call: &mut ServerCall) {
        let Some(mut annotations) = call.call.annotations.take() else { return };
        annotations.recycle();
        let bytes = annotations.get_retained_bytes();
        if bytes <= MAX_ANNOTATION_BYTES
            && self.annotations.len() < MAX_POOLED_ANNOTATIONS
            && self.bytes + bytes <= MAX_POOL_BYTES
        {
            self.bytes += bytes;
            self.annotations.push(annotations);
        }
    }
}

#[inline(always)]
fn get_retained_bytes(call: &mut ServerCall) -> usize {
    size_of::<ServerCall>() + call.request.capacity() + call.response.tail().capacity()
}
