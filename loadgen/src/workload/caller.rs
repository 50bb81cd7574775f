//! The per-thread state of a workload: it selects and encodes calls, and validates responses.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use fastrand::Rng;
use ringcall::Bytes;
use ringcall::codec::Output;
use ringcall::prost::bytes::BufMut;
use ringcall_proto::wire::RequestHeader;
use slab::Slab;

use super::capture::capture_values;
use super::echo::put_bytes;
use super::effect::{Effect, ResponseError, check_message_length};
use super::encoding::Encoding;
use super::method::{Body, Method, Order, Request, Workload};
use super::template::Bindings;
use super::write_preset::{WriteStep, find_file_id};

/// Determines the request of a call, so that a resent call is identical.
#[derive(Clone, Copy)]
pub struct CallKey {
    /// The number of the call or of its sequence in the run. The threads' numbers interleave.
    pub sequence: u64,
    /// Likewise, among the calls of its method.
    pub method_sequence: u64,
    /// The index of its sequence's state.
    pub slot: u32,
    pub method: u32,
}

pub struct Caller<'a> {
    pub workload: &'a Workload,
    random: Rng,
    /// The seed from which the random placeholders of each call are derived.
    data_seed: u64,
    /// The sequence number of the next call.
    sequence: u64,
    threads: u64,
    method_sequences: Vec<u64>,
    /// The sequences in progress.
    states: Slab<SequenceState>,
    texts: Vec<String>,
    request: Vec<u8>,
    /// The last valid response of each method. An identical response is not decoded again.
    last_valid_responses: Vec<Option<Vec<u8>>>,
}

#[derive(Default)]
struct SequenceState {
    variables: Vec<String>,
    /// The file of the write preset.
    file_id: Option<u64>,
}

impl<'a> Caller<'a> {
    pub fn new(
        workload: &'a Workload,
        random: Rng,
        first_sequence: u64,
        thread: usize,
        threads: usize,
    ) -> Self {
        let methods = workload.methods.len();
        Self {
            workload,
            data_seed: random.clone().u64(..),
            random,
            sequence: first_sequence + thread as u64,
            threads: threads as u64,
            method_sequences: vec![thread as u64; methods],
            states: Slab::new(),
            texts: Vec::new(),
            request: Vec::new(),
            last_valid_responses: vec![None; methods],
        }
    }

    /// Selects the next call of a mix, or starts a sequence.
    #[inline]
    pub fn start_call(&mut self) -> CallKey {
        let method = match &self.workload.order {
            Order::Mix(sums) if sums.len() > 1 => {
                let draw = self.random.u64(..sums[sums.len() - 1]);
                sums.partition_point(|sum| *sum <= draw)
            }
            _ => 0,
        };
        let mut key = CallKey {
            sequence: self.sequence,
            method_sequence: self.method_sequences[method],
            slot: 0,
            method: method as u32,
        };
        self.sequence += self.threads;
        self.method_sequences[method] += self.threads;
        if matches!(self.workload.order, Order::Sequence { .. }) {
            key.slot = self.start_sequence(key);
        }
        key
    }

    /// Returns the next step of the call's sequence. A failure ends the sequence.
    #[inline]
    pub fn end_call(&mut self, key: CallKey, succeeded: bool) -> Option<CallKey> {
        let Order::Sequence { .. } = self.workload.order else { return None };
        let method = key.method + 1;
        if succeeded && (method as usize) < self.workload.methods.len() {
            return Some(CallKey { method, ..key });
        }
        self.states.remove(key.slot as usize);
        None
    }

    pub fn next_sequence(&self) -> u64 {
        self.sequence
    }

    /// Writes the frame of a call to `output`. If the rendered template cannot be encoded, `output`
    /// is unchanged.
    #[inline(always)]
    pub fn put_call(
        &mut self,
        key: CallKey,
        header: RequestHeader<'_>,
        output: &mut Output,
    ) -> Result<()> {
        let Method { engine, target, body, .. } = &self.workload.methods[key.method as usize];
        let start_frame = |body_len, output: &mut Output| {
            RequestHeader { kind: Some(*engine as i32), ..header }
                .encode(target.len() + body_len, output);
            output.put_slice(target);
        };
        match body {
            Body::Echo(echo) => {
                start_frame(echo.len(), output);
                echo.put(key.sequence, output);
            }
            Body::Preset(step) => {
                let request = self.encode_preset_request(key, *step);
                start_frame(request.len(), output);
                output.put_slice(request);
            }
            Body::Encoded(encoding, requests) => {
                let request = self.encode_request(key, encoding, requests)?;
                start_frame(request.len(), output);
                put_bytes(&request, output);
            }
        }
        Ok(())
    }

    /// Validates `response`, and keeps what later steps need of it.
    #[inline(always)]
    pub fn check_response(
        &mut self,
        key: CallKey,
        response: &[u8],
    ) -> Result<Effect, ResponseError> {
        match &self.workload.methods[key.method as usize].body {
            Body::Echo(echo) if echo.matches(key.sequence, response) => Ok(Effect::Unknown),
            _ => self.check_other_response(key, response),
        }
    }

    fn encode_preset_request(&mut self, key: CallKey, step: WriteStep) -> &[u8] {
        let preset = self.workload.write_preset.as_ref().expect("its steps are the methods");
        let file_id = self.states[key.slot as usize].file_id;
        self.request.clear();
        preset.encode_request(step, key.sequence, file_id, &mut self.request);
        &self.request
    }

    fn encode_request<'r>(
        &mut self,
        key: CallKey,
        encoding: &Encoding,
        requests: &'r [Request],
    ) -> Result<Cow<'r, Bytes>> {
        let request_count = requests.len() as u64;
        let templates = match &requests[(key.method_sequence % request_count) as usize] {
            Request::Fixed(bytes) => return Ok(Cow::Borrowed(bytes)),
            Request::Templated(templates) => templates,
        };
        let state = self.states.get(key.slot as usize);
        let mut bindings = Bindings {
            sequence: key.sequence,
            method_sequence: key.method_sequence / request_count,
            random: self.derive_random(key.sequence, key.method + 1),
            variables: state.map_or(&[], |state| &state.variables),
        };
        self.texts.resize(templates.len(), String::new());
        for (template, text) in templates.iter().zip(&mut self.texts) {
            template.render(&mut bindings, text);
        }
        encoding.encode(&self.texts).map(Cow::Owned)
    }

    /// Handles every response but a correct echo.
    fn check_other_response(
        &mut self,
        key: CallKey,
        response: &[u8],
    ) -> Result<Effect, ResponseError> {
        let Method { body, captures, effect_check, .. } =
            &self.workload.methods[key.method as usize];
        match body {
            Body::Echo(_) => return Err(anyhow!("the echo differs from the request").into()),
            Body::Preset(step) => {
                check_message_length(response)?;
                if *step == WriteStep::Create {
                    self.states[key.slot as usize].file_id = find_file_id(response);
                }
            }
            Body::Encoded(encoding, _) if !captures.is_empty() => {
                let variables = &mut self.states[key.slot as usize].variables;
                capture_values(captures, encoding, response, variables)?;
            }
            Body::Encoded(encoding, _) if encoding.get_schema().is_some() => {
                let last_valid = &mut self.last_valid_responses[key.method as usize];
                if last_valid.as_deref() != Some(response) {
                    encoding.validate_response(response)?;
                    response.clone_into(last_valid.get_or_insert_default());
                }
            }
            Body::Encoded(encoding, _) => encoding.validate_response(response)?,
        }
        Ok(effect_check.find_effect(response))
    }

    /// Evaluates the variables, and returns the slot of the sequence's state.
    fn start_sequence(&mut self, key: CallKey) -> u32 {
        let mut state = SequenceState::default();
        if let Order::Sequence { definitions, variable_count } = &self.workload.order {
            state.variables.resize(*variable_count, String::new());
            let mut random = self.derive_random(key.sequence, 0);
            for (index, definition) in definitions.iter().enumerate() {
                let (variables, rest) = state.variables.split_at_mut(index);
                let CallKey { sequence, method_sequence, .. } = key;
                let mut bindings =
                    Bindings { sequence, method_sequence, random: random.fork(), variables };
                definition.render(&mut bindings, &mut rest[0]);
            }
        }
        self.states.insert(state) as u32
    }

    /// A generator that depends only on `--seed` and the arguments.
    fn derive_random(&self, sequence: u64, stream: u32) -> Rng {
        let sequence_seed = Rng::with_seed(self.data_seed.wrapping_add(sequence)).u64(..);
        Rng::with_seed(sequence_seed.wrapping_add(stream.into())).fork()
    }
}
