//! Builds methods from text: it selects their encodings, resolves their placeholders, and encodes a
//! request of each, so that invalid data is reported before the run.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use ringcall::dynamic::ProtoProtocol;
use ringcall::{Engine, hadoop};
use ringcall_proto::wire::encode_target;

use super::capture::Capture;
use super::echo::Echo;
use super::effect::EffectCheck;
use super::encoding::Encoding;
use super::method::{Body, Method, Request};
use super::request_list::split_requests;
use super::template::{Bindings, LineFiles, Syntax, Template};

pub const BENCH: &str = "ringcall.Bench";
pub const CALCULATOR: &str = "ringcall.Calculator";
/// The requests with this many first lines of a `{{line:FILE}}` are encoded before the run.
const MAX_CHECKED_LINES: usize = 1000;

/// How the command line gives a method's request.
#[derive(Clone, Copy, Default)]
pub struct RequestText<'a> {
    /// JSON, or the text of a benchmark method.
    pub data: Option<&'a str>,
    /// `FIELD=VALUE` texts, or the arguments of a Writable method.
    pub arguments: &'a [String],
}

pub struct MethodBuilder {
    pub protocol: String,
    pub version: u64,
    pub schema: Option<ProtoProtocol>,
    /// Whether `schema` is built in, and so lacks some of the protocol's methods.
    pub is_built_in: bool,
    pub is_writable: bool,
    pub echo_size: usize,
    pub methods: Vec<Method>,
    pub scope: Scope,
}

/// What placeholders can refer to.
#[derive(Default)]
pub struct Scope {
    pub is_sequence: bool,
    files: LineFiles,
    /// The names of the first variables. The others hold values from replies.
    names: Vec<String>,
    /// A value of each variable, with which requests are checked before the run.
    samples: Vec<String>,
    /// Whether the latest templates use a variable that has no sample.
    lacks_sample: bool,
}

impl Scope {
    pub fn variable_count(&self) -> usize {
        self.samples.len()
    }
}

impl MethodBuilder {
    /// Defines the next variable. All variables precede the first method.
    pub fn define_variable(&mut self, name: &str, value: &str) -> Result<Template> {
        let template = self.parse_template(value, Syntax::Plain)?;
        let mut sample = String::new();
        template.render(&mut self.bind_samples(0), &mut sample);
        self.scope.names.push(name.into());
        self.scope.samples.push(sample);
        Ok(template)
    }

    /// `label` replaces the method's name in results and placeholders.
    pub fn add_method(
        &mut self,
        name: &str,
        label: Option<&str>,
        text: RequestText<'_>,
    ) -> Result<()> {
        match self.select_encoding(name, text)? {
            Some((encoding, texts)) => self.add_encoded_method(name, label, encoding, &texts),
            None => {
                let description = format!("{} bytes", self.echo_size);
                self.add_body(name, label, Body::Echo(Echo::new(self.echo_size)), &description)
            }
        }
    }

    pub fn add_encoded_method(
        &mut self,
        name: &str,
        label: Option<&str>,
        encoding: Encoding,
        texts: &[&str],
    ) -> Result<()> {
        let lists = match encoding {
            Encoding::Json(_) => split_requests(texts[0])?.into_iter().map(|it| vec![it]).collect(),
            _ => vec![texts.to_vec()],
        };
        let mut requests = Vec::new();
        for (index, texts) in lists.iter().enumerate() {
            requests.push(match self.build_request(&encoding, texts) {
                Err(error) if lists.len() > 1 => bail!("request {}: {error:#}", index + 1),
                request => request?,
            });
        }
        self.add_body(name, label, Body::Encoded(encoding, requests), &texts.join(", "))
    }

    pub fn add_body(
        &mut self,
        name: &str,
        label: Option<&str>,
        body: Body,
        data: &str,
    ) -> Result<()> {
        let (engine, wire_name) = match &body {
            Body::Encoded(Encoding::Writable, _) => (Engine::Writable, name),
            Body::Encoded(encoding, _) if let Some(method) = encoding.get_schema() => {
                (Engine::Protobuf, method.name())
            }
            _ => (Engine::Protobuf, name),
        };
        let info = hadoop::find_method(&self.protocol, wire_name);
        self.methods.push(Method {
            name: label.unwrap_or(name).into(),
            wire_name: wire_name.into(),
            description: format!("{name}({data})"),
            is_read: info.is_some_and(|info| info.class == hadoop::MethodClass::CoordinatedRead),
            engine,
            target: encode_target(engine, &self.protocol, self.version, wire_name)?,
            effect_check: EffectCheck::select(&self.protocol, wire_name),
            body,
            captures: Vec::new(),
        });
        Ok(())
    }

    /// Returns the encoding of the request and the texts to encode, or `None` for an echo.
    fn select_encoding<'a>(
        &self,
        name: &str,
        RequestText { data, arguments }: RequestText<'a>,
    ) -> Result<Option<(Encoding, Vec<&'a str>)>> {
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let has_text = data.is_some() || !arguments.is_empty();
        if self.is_writable || (self.schema.is_none() && self.protocol == CALCULATOR) {
            ensure!(data.is_none(), "give a Writable method's arguments with --arg");
            let is_default = !self.is_writable && arguments.is_empty();
            return Ok(Some((
                Encoding::Writable,
                if is_default { vec!["1", "2"] } else { arguments },
            )));
        }
        if let Some(schema) = &self.schema {
            let may_be_empty = self.is_built_in
                && !has_text
                && hadoop::find_method(&self.protocol, name).is_some();
            return Ok(Some(match (schema.method(name), data) {
                (Err(_), _) if may_be_empty => (Encoding::Empty, Vec::new()),
                (method, Some(json)) => (Encoding::Json(method?), vec![json]),
                (method, None) => (Encoding::Fields(method?), arguments),
            }));
        }
        let data = match arguments[..] {
            [] => data,
            [argument] if self.scope.is_sequence => Some(argument),
            _ => bail!("fields need --proto or --protocol hdfs, and Writable arguments --writable"),
        };
        Ok(Some(match (self.protocol.as_str(), name) {
            (BENCH, "sleep" | "spin") => (
                Encoding::Micros,
                vec![data.context("--data must be a duration, such as --data 1ms")?],
            ),
            (BENCH, "fail") => (Encoding::Text, vec![data.unwrap_or("failed on request")]),
            (protocol, _) if protocol == BENCH || name.starts_with("echo") => {
                ensure!(!self.scope.is_sequence || !has_text, "an echo takes only --size");
                return Ok(None);
            }
            _ if has_text => bail!("--data needs --proto, which describes the request"),
            _ => (Encoding::Empty, Vec::new()),
        }))
    }

    fn build_request(&mut self, encoding: &Encoding, texts: &[&str]) -> Result<Request> {
        self.scope.lacks_sample = false;
        let parse = |text: &&str| {
            let is_json_field = text.split_once('=').is_some_and(|(name, _)| name.ends_with(':'));
            let syntax = match encoding {
                Encoding::Json(_) => Syntax::Json,
                Encoding::Fields(_) if is_json_field => Syntax::Json,
                _ => Syntax::Plain,
            };
            self.parse_template(text, syntax)
        };
        let templates: Vec<_> = texts.iter().map(parse).collect::<Result<_>>()?;
        let encode = |index: usize| {
            let mut bindings = self.bind_samples(index as u64);
            let mut texts = vec![String::new(); templates.len()];
            for (template, text) in templates.iter().zip(&mut texts) {
                template.render(&mut bindings, text);
            }
            encoding.encode(&texts)
        };
        if !templates.iter().any(Template::has_placeholders) {
            return encode(0).map(Request::Fixed);
        }
        let line_count = templates.iter().map(Template::count_lines).max().unwrap_or(1);
        for index in 0..line_count.min(MAX_CHECKED_LINES) {
            match encode(index) {
                _ if self.scope.lacks_sample => break,
                Err(error) if line_count > 1 => bail!("request {}: {error:#}", index + 1),
                request => request?,
            };
        }
        Ok(Request::Templated(templates))
    }

    fn bind_samples(&self, sequence: u64) -> Bindings<'_> {
        let variables = &self.scope.samples;
        Bindings { sequence, method_sequence: sequence, random: Rng::with_seed(0), variables }
    }

    fn parse_template(&mut self, text: &str, syntax: Syntax) -> Result<Template> {
        let Scope { is_sequence, files, names, samples, lacks_sample } = &mut self.scope;
        let find_variable = |placeholder: &str| {
            if let Some(index) = names.iter().position(|name| name == placeholder) {
                return Ok(index);
            }
            let step_name = placeholder.split('.').next().unwrap_or_default();
            let step = self.methods.iter_mut().rfind(|it| *is_sequence && it.name == step_name);
            let Some(step) = step else {
                let others = if *is_sequence { "a variable, an earlier step, " } else { "" };
                bail!(
                    "'{placeholder}' is not a placeholder; expected {others}seq, random:LOW..HIGH \
                     or line:FILE"
                );
            };
            let encoding = match &step.body {
                Body::Encoded(encoding, _) => Some(encoding),
                _ => None,
            };
            let capture = Capture::new(placeholder, encoding, syntax, samples.len())
                .with_context(|| format!("{{{{{placeholder}}}}}"))?;
            let sample = capture.get_sample();
            *lacks_sample |= sample.is_none();
            samples.push(sample.unwrap_or_default());
            step.captures.push(capture);
            Ok(samples.len() - 1)
        };
        Template::parse(text, syntax, files, find_variable)
    }
}
