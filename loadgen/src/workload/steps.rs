//! The syntax of a sequence: variables and steps, from options or from the lines of a file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::files::read_text;

/// Each step has a megabyte of histograms on each thread.
const MAX_STEPS: usize = 256;

#[derive(Default)]
pub struct SequenceDefinition {
    pub variables: Vec<VariableDefinition>,
    pub steps: Vec<StepDefinition>,
}

/// `NAME=VALUE`.
pub struct VariableDefinition {
    /// Where it was given, for errors.
    pub origin: String,
    pub name: String,
    pub value: String,
}

/// `[LABEL:] METHOD [ARGUMENT]...` or `[LABEL:] METHOD JSON`.
pub struct StepDefinition {
    pub origin: String,
    pub label: Option<String>,
    pub method: String,
    pub json: Option<String>,
    pub arguments: Vec<String>,
}

impl SequenceDefinition {
    /// A variable of `variables` replaces the file's variable of the same name.
    pub fn read(file: Option<&Path>, variables: &[String], steps: &[String]) -> Result<Self> {
        let mut sequence = Self::default();
        for text in variables {
            let variable = split_variable(text).map(|(name, value)| VariableDefinition {
                origin: format!("--var {name}"),
                name: name.into(),
                value: value.into(),
            });
            sequence.add_variable(variable.context("--var must be NAME=VALUE")?, 0)?;
        }
        if let Some(path) = file {
            let text = read_text(path)?.replace("\r\n", "\n");
            for (index, line) in text.split(['\r', '\n']).enumerate() {
                let origin = format!("{}, line {}", path.display(), index + 1);
                sequence.add_line(line.trim(), &origin, variables.len()).context(origin)?;
            }
        }
        for (index, text) in steps.iter().enumerate() {
            let origin = format!("--step {}", index + 1);
            sequence.steps.push(parse_step(text.trim(), &origin).context(origin)?);
        }
        let step_count = sequence.steps.len();
        ensure!(
            (1..=MAX_STEPS).contains(&step_count),
            "the sequence has {step_count} steps, and needs 1 to {MAX_STEPS}"
        );
        Ok(sequence)
    }

    fn add_line(&mut self, line: &str, origin: &str, override_count: usize) -> Result<()> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let Some((name, value)) = split_variable(line) else {
            self.steps.push(parse_step(line, origin)?);
            return Ok(());
        };
        let Ok([value]) = <[String; 1]>::try_from(split_words(value)?) else {
            bail!("the value of {name} must be one word; put it in quotes");
        };
        let variable = VariableDefinition { origin: origin.into(), name: name.into(), value };
        self.add_variable(variable, override_count)
    }

    /// Drops `variable` if one of the first `override_count` variables has its name.
    fn add_variable(&mut self, variable: VariableDefinition, override_count: usize) -> Result<()> {
        let name = &variable.name;
        ensure!(name != "seq", "seq is a built-in placeholder, and cannot be a variable");
        match self.variables.iter().position(|other| other.name == *name) {
            Some(index) => ensure!(index < override_count, "the variable {name} is defined twice"),
            None => self.variables.push(variable),
        }
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'))
}

fn split_variable(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once('=')?;
    Some((name.trim(), value)).filter(|(name, _)| is_name(name))
}

fn parse_step(text: &str, origin: &str) -> Result<StepDefinition> {
    let (label, text) = match text.split_once(':') {
        Some((label, rest)) if is_name(label) => (Some(label.into()), rest.trim_start()),
        _ => (None, text),
    };
    let (method, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    ensure!(
        method.split(['.', '$']).all(is_name),
        "expected a step such as `getFileInfo src=/a`, or a variable such as `path=/a`"
    );
    let rest = rest.trim_start();
    let is_json = rest.starts_with('{') && !rest.starts_with("{{");
    Ok(StepDefinition {
        origin: origin.into(),
        label,
        method: method.into(),
        json: is_json.then(|| rest.into()),
        arguments: if is_json { Vec::new() } else { split_words(rest)? },
    })
}

fn split_words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).context("a quote is not closed, or the line ends with a backslash")
}
