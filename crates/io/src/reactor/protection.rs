//! The state of a stream with integrity or privacy protection. Its owner reads and writes plain
//! frames, which pass through the security layer here.
//!
//! Tokens have sequence numbers, so the layer runs one operation at a time. A large one runs in the
//! blocking pool, and both directions wait for it.

use std::collections::VecDeque;
use std::task::Poll;
use std::{io, mem};

use bytes::{Buf, Bytes};
use ringcall_proto::blocking_task::BlockingTask;
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::security::{Layer, LayerError};
use ringcall_proto::wire::FrameStatus;

use super::event::Event;
use super::notifier::StreamNotifier;
use crate::blocking_pool::{COMPUTE_POOL, JoinHandle};
use crate::buffers::send_buffer::SendBuffer;
use crate::stream_id::StreamId;

/// How far a token may exceed the maximum frame size.
const TOKEN_OVERHEAD_BYTES: usize = 64 << 10;
/// From this size on, decoded fields share the unwrapped bytes instead of copying them.
const MIN_SHARED_BYTES: usize = 16 << 10;

pub(super) struct ProtectionState {
    /// `None` while `task` owns it.
    layer: Option<Layer>,
    task: Option<JoinHandle<(Layer, LayerOutput)>>,
    /// The input bytes that `task` holds.
    task_input_bytes: usize,
    frame_limit: usize,
    received: UnwrappedBuffer,
    /// Written by the owner and not yet wrapped. The send buffer's length includes it.
    unsent: Output,
    /// Why the layer rejected a frame, until that is reported.
    violation: Option<String>,
    discards_input: bool,
    /// The end of the input, which is reported after all earlier bytes have been delivered.
    pub(super) end: Option<io::Result<()>>,
}

enum LayerOutput {
    Wrapped { plain_len: usize, frames: Result<Bytes, LayerError> },
    Unwrapped { bytes: Vec<u8>, result: Result<(), LayerError> },
}

/// Unwrapped bytes that the owner has not consumed. At most one of `growing` and `shared` has any.
#[derive(Default)]
struct UnwrappedBuffer {
    growing: Vec<u8>,
    shared: Bytes,
    shared_capacity: usize,
    /// The length at which the owner can parse its next frame.
    awaited_bytes: usize,
}

impl ProtectionState {
    pub(super) fn new(layer: Layer, frame_limit: usize) -> Self {
        Self {
            layer: Some(layer),
            task: None,
            task_input_bytes: 0,
            frame_limit: frame_limit.saturating_add(TOKEN_OVERHEAD_BYTES),
            received: UnwrappedBuffer::default(),
            unsent: Output::new(),
            violation: None,
            discards_input: false,
            end: None,
        }
    }

    pub(super) fn has_pending_task(&self) -> bool {
        self.task.is_some()
    }

    /// Whether `len` bytes are wrapped or unwrapped without a task.
    pub(super) fn is_inline(&self, len: usize) -> bool {
        self.layer.as_ref().is_some_and(|layer| len <= layer.max_inline_bytes())
    }

    /// Whether it has no task, and has rejected no input.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_pending_task() && !self.discards_input
    }

    /// Whether [`Self::unwrap`] would consume frames now.
    pub(super) fn can_unwrap(&self) -> bool {
        !self.has_pending_task() && self.received.is_incomplete()
    }

    pub(super) fn unread_bytes(&self) -> usize {
        self.received.len() + self.task_input_bytes
    }

    /// The unwrapped bytes that the owner needs for its next frame.
    pub(super) fn awaited_bytes(&self) -> usize {
        self.received.awaited_bytes
    }

    pub(super) fn resident_bytes(&self) -> usize {
        // The task holds both the tokens and their unwrapped bytes.
        self.received.growing.capacity() + self.received.shared_capacity + 2 * self.task_input_bytes
    }

    /// Unwraps the complete frames in `input`, unless the owner already has its awaited bytes or
    /// `is_paused`. Returns the length that the next frame needs.
    pub(super) fn unwrap(
        &mut self,
        input: &mut Input<'_>,
        is_paused: bool,
        notifier: &StreamNotifier,
        id: StreamId,
    ) -> usize {
        if self.can_unwrap() && !is_paused && !self.discards_input {
            let mut rest = input.clone();
            while let FrameStatus::Complete(_) = rest.next_frame(self.frame_limit) {}
            match (input.remaining() - rest.remaining(), rest.next_frame(self.frame_limit)) {
                (0, FrameStatus::InvalidLength(len)) => {
                    let limit = self.frame_limit;
                    self.record_violation(format!(
                        "a wrapped frame of {len} bytes is outside the limit of {limit}"
                    ));
                }
                (len, _) => self.unwrap_frames(input, len, notifier, id),
            }
        }
        if self.discards_input {
            input.advance(input.remaining());
        }
        match input.clone().next_frame(self.frame_limit) {
            FrameStatus::Incomplete(bytes) => bytes,
            _ => 0,
        }
    }

    fn unwrap_frames(
        &mut self,
        input: &mut Input<'_>,
        len: usize,
        notifier: &StreamNotifier,
        id: StreamId,
    ) {
        let Some(layer) = &mut self.layer else { return };
        if len <= layer.max_inline_bytes() {
            let result = layer.unwrap(&input.rest()[..len], &mut self.received.growing);
            input.advance(len);
            return result.unwrap_or_else(|reason| self.record_violation(reason));
        }
        let frames = input.copy_to_bytes(len);
        let mut bytes = mem::take(&mut self.received.growing);
        self.task_input_bytes = len + bytes.len();
        self.spawn_task(notifier, id, move |layer| {
            let result = layer.unwrap(&frames, &mut bytes);
            LayerOutput::Unwrapped { bytes, result }
        });
    }

    /// Passes the unwrapped bytes to `reader`, as `Reactor::read` does.
    pub(super) fn read(&mut self, reader: impl FnOnce(&mut Input<'_>) -> usize) {
        self.received.read(reader);
    }

    /// Discards the unread bytes and all later input.
    pub(super) fn stop_reading(&mut self) {
        self.received = UnwrappedBuffer::default();
        self.discards_input = true;
    }

    /// Collects the result of a finished task, and wraps what the owner has written.
    pub(super) fn advance(
        &mut self,
        send_buffer: &mut SendBuffer,
        notifier: &StreamNotifier,
        id: StreamId,
        events: &mut VecDeque<Event>,
    ) -> io::Result<()> {
        send_buffer.take_for_wrapping(&mut self.unsent);
        let mut may_wrap = true;
        if let Some(Poll::Ready(result)) = self.task.as_ref().map(JoinHandle::poll) {
            let (layer, output) = result.map_err(io::Error::other)?;
            self.layer = Some(layer);
            self.task = None;
            self.task_input_bytes = 0;
            // The other direction is next, so that neither starves.
            may_wrap = matches!(output, LayerOutput::Unwrapped { .. });
            self.apply_output(output, send_buffer)?;
            events.push_back(Event::Readable(id));
        }
        events.extend(self.violation.take().map(|reason| Event::LayerViolation(id, reason.into())));
        match &mut self.layer {
            Some(layer) if may_wrap && !self.unsent.is_empty() => {
                let frames = mem::take(&mut self.unsent);
                if frames.len() <= layer.max_inline_bytes() {
                    let output = wrap_frames(layer, frames);
                    return self.apply_output(output, send_buffer);
                }
                self.spawn_task(notifier, id, |layer| wrap_frames(layer, frames));
            }
            _ => {}
        }
        Ok(())
    }

    fn spawn_task(
        &mut self,
        notifier: &StreamNotifier,
        id: StreamId,
        operation: impl FnOnce(&mut Layer) -> LayerOutput + Send + 'static,
    ) {
        let Some(mut layer) = self.layer.take() else { return };
        let task = BlockingTask::new(move || {
            let output = operation(&mut layer);
            (layer, output)
        });
        self.task = Some(notifier.spawn(&COMPUTE_POOL, task, id));
    }

    fn apply_output(
        &mut self,
        output: LayerOutput,
        send_buffer: &mut SendBuffer,
    ) -> io::Result<()> {
        match output {
            LayerOutput::Wrapped { plain_len, frames } => {
                send_buffer.push_wrapped(plain_len, frames.map_err(io::Error::other)?)
            }
            LayerOutput::Unwrapped { .. } if self.discards_input => {}
            LayerOutput::Unwrapped { bytes, result } => {
                self.received.growing = bytes;
                result.unwrap_or_else(|reason| self.record_violation(reason));
            }
        }
        Ok(())
    }

    fn record_violation(&mut self, reason: impl ToString) {
        let reason = reason.to_string();
        tracing::debug!("the security layer rejected a frame: {reason}");
        self.violation = Some(reason);
        self.discards_input = true;
    }
}

fn wrap_frames(layer: &mut Layer, frames: Output) -> LayerOutput {
    let plain_len = frames.len();
    let mut wrapped = Output::new();
    let frames = layer.wrap(&frames.into_bytes(), &mut wrapped).map(|()| wrapped.into_bytes());
    LayerOutput::Wrapped { plain_len, frames }
}

impl UnwrappedBuffer {
    fn len(&self) -> usize {
        self.growing.len() + self.shared.len()
    }

    fn is_incomplete(&self) -> bool {
        self.len() < self.awaited_bytes.max(1)
    }

    fn read(&mut self, reader: impl FnOnce(&mut Input<'_>) -> usize) {
        if self.growing.len() >= self.awaited_bytes.max(MIN_SHARED_BYTES) {
            self.shared_capacity = self.growing.capacity();
            self.shared = mem::take(&mut self.growing).into();
        }
        let mut input = match self.shared.is_empty() {
            true => Input::new(&self.growing),
            false => Input::shared_within(&self.shared, self.shared_capacity),
        };
        // While a task holds the prefix of a frame, `reader` gets no bytes and cannot report its
        // size.
        let known_awaited_bytes = if input.has_remaining() { 0 } else { self.awaited_bytes };
        self.awaited_bytes = reader(&mut input).max(known_awaited_bytes);
        let remaining = input.remaining();
        self.growing.drain(..self.growing.len().saturating_sub(remaining));
        self.shared.advance(self.shared.len().saturating_sub(remaining));
        if self.is_incomplete() && self.growing.is_empty() {
            // The remainder must be able to grow. If it is empty, this frees the memory.
            *self = Self {
                growing: self.shared.to_vec(),
                awaited_bytes: self.awaited_bytes,
                ..Self::default()
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Otherwise each of a large frame's tokens would cost a copy of all before it.
    #[test]
    fn frame_size_is_kept_while_task_holds_frame_prefix() {
        let reader = |input: &mut Input<'_>| match input.next_frame(usize::MAX) {
            FrameStatus::Incomplete(bytes) => bytes,
            _ => panic!("expected an incomplete frame"),
        };
        let mut received = UnwrappedBuffer {
            growing: vec![1; 2 * MIN_SHARED_BYTES],
            ..UnwrappedBuffer::default()
        };
        received.read(reader);
        let task_input = mem::take(&mut received.growing);
        received.read(reader);
        received.growing = task_input;
        assert!(received.is_incomplete());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        /// A token may hold several frames or part of one, and the owner may stop at any frame.
        #[test]
        fn frames_are_reassembled_for_any_token_size(
            sizes in vec(prop_oneof![0..50_usize, 0..3 * MIN_SHARED_BYTES], 1..8),
            token_bytes in prop_oneof![100..200_usize, 100..8 * MIN_SHARED_BYTES],
            frames_per_read in 1..4,
        ) {
            let sent: Vec<_> = sizes.iter().zip(1_u8..).map(|(&len, byte)| vec![byte; len]).collect();
            let framed = sent.iter().map(|frame| [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat());
            let stream = framed.collect::<Vec<_>>().concat();
            let mut received = UnwrappedBuffer::default();
            let mut frames = Vec::new();
            for token in stream.chunks(token_bytes) {
                received.growing.extend(token);
                while !received.is_incomplete() {
                    received.read(|input| {
                        for _ in 0..frames_per_read {
                            match input.next_frame(usize::MAX) {
                                FrameStatus::Complete(frame) => frames.push(frame.rest().to_vec()),
                                FrameStatus::Incomplete(bytes) => return bytes,
                                FrameStatus::InvalidLength(len) => panic!("invalid frame length {len}"),
                            }
                        }
                        0
                    });
                }
            }
            prop_assert!(frames == sent);
            prop_assert_eq!(received.growing.capacity() + received.shared_capacity, 0);
        }
    }
}
