//! Builds a workload from the command-line options.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use ringcall::dynamic::{ProtoFiles, ProtoProtocol};
use ringcall::hadoop::CLIENT_PROTOCOL;

use super::encoding::Encoding;
use super::method::{Body, Method, Order, Workload};
use super::method_builder::{BENCH, CALCULATOR, MethodBuilder, RequestText, Scope};
use super::steps::SequenceDefinition;
use super::users::{WeightedName, accumulate_weights};
use super::write_preset::WritePreset;
use crate::files::{mark_as_input, read_text};
use crate::units;

const DEFAULT_SIZE: usize = 64;

/// The IDs of the arguments in which placeholders are expanded.
pub const TEMPLATE_ARGUMENTS: [&str; 6] = ["words", "data", "arg", "path", "step", "var"];

#[derive(Args)]
#[command(next_help_heading = "Calls")]
#[group(id = "calls")]
pub struct WorkloadOptions {
    /// Fields of the request, as `ringcall call` takes them: src=/a. They may hold placeholders. PROTOCOL METHOD may precede them
    #[arg(value_name = "FIELD=VALUE", conflicts_with_all = ["preset", "step", "sequence"])]
    words: Vec<String>,
    /// The method, or a weighted mix such as echo=9,sleep=1 [default: echo]
    #[arg(long, value_name = "NAME[=WEIGHT]", value_delimiter = ',')]
    method: Vec<WeightedName>,
    /// The payload of an echo, such as 64KiB [default: 64]
    #[arg(long, value_name = "BYTES", value_parser = units::parse_size, conflicts_with_all = ["schema", "arg", "preset"])]
    size: Option<usize>,
    /// The request: JSON, or a list of requests as an array or in lines; a time for sleep and spin; a text for fail;
    /// or @FILE or @-. Give it once, or once for each method. It may hold {{seq}}, {{random:1..100}} and {{line:FILE}}
    #[arg(long, value_name = "TEXT")]
    data: Vec<String>,
    /// The protocol: hdfs, ha, or its name on the wire [default: ringcall.Bench]
    #[arg(long, value_name = "NAME")]
    protocol: Option<String>,
    /// The protocol's version
    #[arg(long, value_name = "N", default_value_t = 1)]
    protocol_version: u64,
    #[command(flatten)]
    files: ProtoFiles,
    /// An argument of a Writable method, as `ringcall call` takes it; repeat for each. It may hold placeholders
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, conflicts_with_all = ["schema", "data"])]
    arg: Vec<String>,
    /// Use the Writable engine, for a method without arguments or for a sequence
    #[arg(long, conflicts_with_all = ["schema", "data", "size"])]
    writable: bool,
    /// A step of a sequence: '[LABEL:] METHOD FIELD=VALUE...'; repeat for each. It may use {{VARIABLE}} and {{STEP.FIELD}} of an earlier reply
    #[arg(long, value_name = "STEP", conflicts_with_all = ["method", "data", "arg"])]
    step: Vec<String>,
    /// A file with the variables and steps of a sequence, one on each line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["method", "data", "arg", "step"])]
    sequence: Option<PathBuf>,
    /// A variable that the steps of a sequence share, such as path=/tmp/{{seq}}
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// A predefined workload for a NameNode
    #[arg(long, value_enum, conflicts_with_all = ["protocol", "schema", "data", "arg", "writable", "step", "sequence"])]
    preset: Option<Preset>,
    /// The path that namenode reads, which may hold placeholders [default: /]; or the directory in which namenode-write creates its own
    #[arg(long, requires = "preset")]
    path: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Preset {
    /// Read-only: getFileInfo=9,getListing=1
    Namenode,
    /// Creates, reads, renames and deletes files in a new directory under --path, and deletes it
    NamenodeWrite,
}

/// The options that the positional arguments can also give.
struct CallNames<'a> {
    protocol: Option<&'a str>,
    methods: Vec<WeightedName>,
    arguments: &'a [String],
}

impl WorkloadOptions {
    pub fn build_workload(&self, has_several_users: bool) -> Result<Workload> {
        let names = self.resolve_names()?;
        let sequence = (self.sequence.is_some() || !self.step.is_empty())
            .then(|| SequenceDefinition::read(self.sequence.as_deref(), &self.var, &self.step))
            .transpose()?;
        ensure!(sequence.is_some() || self.var.is_empty(), "--var needs --step or --sequence");
        let mut builder = self.create_builder(&names, sequence.as_ref())?;
        let mut write_preset = None;
        let order = match &sequence {
            Some(sequence) => add_sequence(&mut builder, sequence)?,
            None if self.preset == Some(Preset::NamenodeWrite) => {
                write_preset = Some(self.add_write_preset(&mut builder, has_several_users)?);
                Order::Sequence { definitions: Vec::new(), variable_count: 0 }
            }
            None => self.add_mix(&mut builder, names)?,
        };
        let MethodBuilder { protocol, mut methods, .. } = builder;
        let has_echo = methods.iter().any(|method| matches!(method.body, Body::Echo(_)));
        ensure!(
            has_echo || self.size.is_none(),
            "--size is for echo methods; give other methods --data"
        );
        number_repeated_names(&mut methods);
        let variables = sequence.iter().flat_map(|sequence| &sequence.variables);
        let variable_descriptions =
            variables.map(|it| format!("{}={}", it.name, it.value)).collect();
        Ok(Workload { protocol, methods, order, variable_descriptions, write_preset })
    }

    fn resolve_names(&self) -> Result<CallNames<'_>> {
        let mut names = CallNames {
            protocol: self.protocol.as_deref(),
            methods: self.method.clone(),
            arguments: &self.words,
        };
        if let [protocol, methods, arguments @ ..] = &self.words[..]
            && !protocol.contains('=')
            && names.protocol.is_none()
            && names.methods.is_empty()
        {
            let methods = methods.split(',').map(str::parse).collect::<Result<_, _>>()?;
            names = CallNames { protocol: Some(protocol), methods, arguments };
        } else if let Some(word) = self.words.iter().find(|word| !word.contains('=')) {
            bail!("unexpected argument '{word}'; expected [PROTOCOL METHOD] [FIELD=VALUE]...");
        }
        ensure!(
            names.arguments.is_empty() || (self.data.is_empty() && self.arg.is_empty()),
            "give the request either as FIELD=VALUE or with --data or --arg"
        );
        if !self.arg.is_empty() {
            names.arguments = &self.arg;
        }
        Ok(names)
    }

    fn create_builder(
        &self,
        names: &CallNames<'_>,
        sequence: Option<&SequenceDefinition>,
    ) -> Result<MethodBuilder> {
        let steps = sequence.iter().flat_map(|sequence| &sequence.steps).map(|step| &step.method);
        let mut methods = names.methods.iter().map(|method| &method.name).chain(steps);
        let protocol = match names.protocol {
            Some(protocol) => protocol,
            None if !self.files.is_empty() => bail!("--proto and --protoset need --protocol"),
            None if self.preset.is_some() => CLIENT_PROTOCOL,
            None if methods.clone().any(|name| name == "add" || name == "sub") => CALCULATOR,
            None if let Some(name) = methods
                .find(|name| ringcall::hadoop::find_method(CLIENT_PROTOCOL, name).is_some()) =>
            {
                bail!("{BENCH} has no method {name}; give --protocol, such as --protocol hdfs")
            }
            None => BENCH,
        };
        for path in self.files.proto.iter().chain(&self.files.protoset) {
            mark_as_input(path);
        }
        let schema = ProtoProtocol::resolve(protocol, &self.files)?;
        let mut scope = Scope::default();
        scope.is_sequence = sequence.is_some();
        Ok(MethodBuilder {
            protocol: schema.as_ref().map_or(protocol, ProtoProtocol::name).into(),
            version: self.protocol_version,
            schema,
            is_built_in: self.files.is_empty(),
            is_writable: self.writable || !self.arg.is_empty(),
            echo_size: self.size.unwrap_or(DEFAULT_SIZE),
            methods: Vec::new(),
            scope,
        })
    }

    fn add_mix(&self, builder: &mut MethodBuilder, names: CallNames<'_>) -> Result<Order> {
        let mut mix = names.methods;
        if mix.is_empty() {
            let defaults: &[_] = match builder.protocol.as_str() {
                _ if self.preset.is_some() => &[("getFileInfo", 9), ("getListing", 1)],
                BENCH => &[("echo", 1)],
                CALCULATOR => &[("add", 1)],
                other => bail!("--method is required for protocol {other}"),
            };
            mix.extend(
                defaults.iter().map(|&(name, weight)| WeightedName { name: name.into(), weight }),
            );
        }
        ensure!(
            self.data.len() <= 1 || self.data.len() == mix.len(),
            "give --data once, or once for each of the {} methods",
            mix.len()
        );
        let data: Vec<_> = self.data.iter().map(|text| read_data(text)).collect::<Result<_>>()?;
        for (index, WeightedName { name, weight }) in mix.iter().enumerate() {
            let data_index = if data.len() > 1 { index } else { 0 };
            let text = RequestText {
                data: data.get(data_index).map(String::as_str),
                arguments: names.arguments,
            };
            match self.preset {
                Some(_) => self.add_read_preset_method(builder, name),
                None => builder.add_method(name, None, text),
            }
            .with_context(|| name.clone())?;
            let method = &mut builder.methods[index];
            if let Some(data) = self.data.get(data_index)
                && !matches!(method.body, Body::Echo(_))
            {
                method.description = format!("{name}({data})");
            }
            if mix.len() > 1 {
                method.description += &format!(" × {weight}");
            }
        }
        let has_only_echoes = builder.methods.iter().all(|it| matches!(it.body, Body::Echo(_)));
        ensure!(
            !has_only_echoes || self.data.is_empty(),
            "an echo takes --size; --data for other methods needs --proto"
        );
        Ok(Order::Mix(accumulate_weights(mix.iter().map(|method| method.weight))))
    }

    fn add_read_preset_method(&self, builder: &mut MethodBuilder, name: &str) -> Result<()> {
        let encoding = match name {
            "getFileInfo" => Encoding::FileInfo,
            "getListing" => Encoding::Listing,
            _ => bail!("the preset has only getFileInfo and getListing; use --protocol hdfs"),
        };
        builder.add_encoded_method(name, None, encoding, &[self.path.as_deref().unwrap_or("/")])
    }

    fn add_write_preset(
        &self,
        builder: &mut MethodBuilder,
        has_several_users: bool,
    ) -> Result<WritePreset> {
        let path = self.path.as_deref().context("namenode-write needs --path, such as /bench")?;
        ensure!(
            self.method.iter().all(|method| method.weight == 1),
            "--method selects steps of namenode-write, which have no weights"
        );
        let methods: Vec<_> = self.method.iter().map(|method| method.name.as_str()).collect();
        let preset = WritePreset::new(path, &methods, has_several_users)?;
        for step in &preset.steps {
            let name = step.method_name();
            builder.add_body(name, None, Body::Preset(*step), "")?;
            builder.methods.last_mut().expect("it was just added").description = name.into();
        }
        Ok(preset)
    }
}

fn add_sequence(builder: &mut MethodBuilder, sequence: &SequenceDefinition) -> Result<Order> {
    let mut definitions = Vec::new();
    for variable in &sequence.variables {
        let definition = builder.define_variable(&variable.name, &variable.value);
        definitions.push(definition.with_context(|| variable.origin.clone())?);
    }
    for step in &sequence.steps {
        let text = RequestText { data: step.json.as_deref(), arguments: &step.arguments };
        builder
            .add_method(&step.method, step.label.as_deref(), text)
            .with_context(|| format!("{}: {}", step.origin, step.method))?;
    }
    Ok(Order::Sequence { definitions, variable_count: builder.scope.variable_count() })
}

fn read_data(text: &str) -> Result<String> {
    text.strip_prefix('@').map_or_else(|| Ok(text.into()), |path| read_text(Path::new(path)))
}

/// Appends its position to each name that occurs more than once.
fn number_repeated_names(methods: &mut [Method]) {
    let names: Vec<_> = methods.iter().map(|method| method.name.clone()).collect();
    for (index, method) in methods.iter_mut().enumerate() {
        if names.iter().filter(|name| **name == method.name).count() > 1 {
            method.name += &format!(" #{}", index + 1);
        }
    }
}
