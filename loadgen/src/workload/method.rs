//! A workload's methods and their requests, which all load threads share.

use ringcall::{Bytes, Engine};

use super::capture::Capture;
use super::echo::Echo;
use super::effect::EffectCheck;
use super::encoding::Encoding;
use super::template::Template;
use super::write_preset::{WritePreset, WriteStep};

pub struct Workload {
    pub protocol: String,
    /// The methods of a mix, or the steps of a sequence.
    pub methods: Vec<Method>,
    pub(super) order: Order,
    pub variable_descriptions: Vec<String>,
    pub write_preset: Option<WritePreset>,
}

pub(super) enum Order {
    /// For each method, the sum of the weights up to and including its own.
    Mix(Vec<u64>),
    Sequence {
        /// The values of the first variables.
        definitions: Vec<Template>,
        /// These and the values that are taken from replies.
        variable_count: usize,
    },
}

pub struct Method {
    /// The name in results, which distinguishes two entries of the same method.
    pub name: String,
    pub wire_name: String,
    /// The name with the data and the weight.
    pub description: String,
    /// Whether an observer may serve it.
    pub is_read: bool,
    pub(super) engine: Engine,
    /// The encoded protocol, version and method.
    pub(super) target: Vec<u8>,
    pub(super) body: Body,
    pub(super) effect_check: EffectCheck,
    /// What later steps take from its reply.
    pub(super) captures: Vec<Capture>,
}

pub(super) enum Body {
    Echo(Echo),
    /// The requests are used round-robin.
    Encoded(Encoding, Vec<Request>),
    Preset(WriteStep),
}

pub(super) enum Request {
    Fixed(Bytes),
    /// Encoded for each call.
    Templated(Vec<Template>),
}

impl Workload {
    /// The number of calls that each start leads to.
    pub fn count_steps(&self) -> usize {
        match self.order {
            Order::Mix(_) => 1,
            Order::Sequence { .. } => self.methods.len(),
        }
    }
}
