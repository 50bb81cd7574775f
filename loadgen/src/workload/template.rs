//! Request data that differs from call to call: `{{seq}}`, `{{random:1..100}}`, `{{line:FILE}}`, and
//! in a sequence its variables and earlier replies.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::request_list::StringState;
use crate::files::read_text;

pub struct Template(Vec<Segment>);

enum Segment {
    Text(String),
    Sequence,
    Random(RangeInclusive<i64>),
    Line { lines: Arc<[String]>, is_in_json_string: bool },
    Variable { index: usize, is_in_json_string: bool },
}

/// The syntax of the enclosing text, which determines how inserted text is escaped.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Plain,
    Json,
}

/// The files of `{{line:FILE}}`. Each is read once, so several placeholders can name stdin.
#[derive(Default)]
pub struct LineFiles(HashMap<PathBuf, Arc<[String]>>);

/// What the placeholders of one call expand to.
pub struct Bindings<'a> {
    /// Counts all calls or sequences of the run.
    pub sequence: u64,
    /// Counts the calls of the method.
    pub method_sequence: u64,
    pub random: Rng,
    pub variables: &'a [String],
}

impl Template {
    /// `find_variable` returns the index in [`Bindings::variables`] of any other placeholder.
    pub fn parse(
        mut text: &str,
        syntax: Syntax,
        files: &mut LineFiles,
        mut find_variable: impl FnMut(&str) -> Result<usize>,
    ) -> Result<Self> {
        let mut segments = Vec::new();
        let mut state = StringState::Outside;
        while let Some(start) = text.find("{{") {
            // In `{{{seq}}`, the first brace is text.
            let brace_count = text[start..].bytes().take_while(|byte| *byte == b'{').count();
            let (before, rest) = text.split_at(start + brace_count - 2);
            let (placeholder, after) =
                rest[2..].split_once("}}").context("unterminated placeholder: {{ without }}")?;
            state = before.bytes().fold(state, StringState::advance);
            let is_in_json_string = syntax == Syntax::Json && state != StringState::Outside;
            let placeholder = placeholder.trim();
            let segment = match placeholder.split_once(':') {
                None if placeholder == "seq" => Segment::Sequence,
                Some(("random", range)) => Segment::Random(parse_range(range)?),
                Some(("line", path)) => {
                    Segment::Line { lines: files.read(Path::new(path.trim()))?, is_in_json_string }
                }
                _ => Segment::Variable { index: find_variable(placeholder)?, is_in_json_string },
            };
            segments.extend([Segment::Text(before.into()), segment]);
            text = after;
        }
        segments.push(Segment::Text(text.into()));
        Ok(Self(segments))
    }

    pub fn has_placeholders(&self) -> bool {
        self.0.len() > 1
    }

    /// The number of lines of its longest file, or 1.
    pub fn count_lines(&self) -> usize {
        let count = |segment: &Segment| match segment {
            Segment::Line { lines, .. } => lines.len(),
            _ => 1,
        };
        self.0.iter().map(count).max().unwrap_or(1)
    }

    /// Replaces the contents of `output` with the text of one call.
    pub fn render(&self, bindings: &mut Bindings<'_>, output: &mut String) {
        output.clear();
        for segment in &self.0 {
            match segment {
                Segment::Text(text) => *output += text,
                Segment::Sequence => _ = write!(output, "{}", bindings.sequence),
                Segment::Random(range) => {
                    _ = write!(output, "{}", bindings.random.i64(range.clone()));
                }
                Segment::Line { lines, is_in_json_string } => {
                    let line = &lines[bindings.method_sequence as usize % lines.len()];
                    append_text(line, *is_in_json_string, output);
                }
                Segment::Variable { index, is_in_json_string } => {
                    append_text(&bindings.variables[*index], *is_in_json_string, output);
                }
            }
        }
    }
}

impl LineFiles {
    fn read(&mut self, path: &Path) -> Result<Arc<[String]>> {
        if let Some(lines) = self.0.get(path) {
            return Ok(lines.clone());
        }
        let text = read_text(path)?;
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        let lines: Arc<[String]> = lines.map(String::from).collect();
        ensure!(!lines.is_empty(), "{} has no lines", path.display());
        self.0.insert(path.into(), lines.clone());
        Ok(lines)
    }
}

fn parse_range(text: &str) -> Result<RangeInclusive<i64>> {
    text.split_once("..")
        .and_then(|(low, high)| Some(low.trim().parse().ok()?..=high.trim().parse().ok()?))
        .filter(|range| !range.is_empty())
        .context("expected a non-empty integer range, such as {{random:1..100}}")
}

fn append_text(text: &str, is_in_json_string: bool, output: &mut String) {
    if is_in_json_string {
        let quoted = serde_json::to_string(text).expect("a string has a JSON form");
        *output += &quoted[1..quoted.len() - 1];
    } else {
        *output += text;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Template> {
        let find_variable = |name: &str| (name == "path").then_some(0).context("unknown");
        Template::parse(text, Syntax::Json, &mut LineFiles::default(), find_variable)
    }

    fn render(text: &str, calls: u64) -> Vec<String> {
        let template = parse(text).unwrap();
        let call = |sequence| {
            let mut output = String::new();
            let mut bindings = Bindings {
                sequence,
                method_sequence: sequence,
                random: Rng::with_seed(sequence),
                variables: &["\"a\"".into()],
            };
            template.render(&mut bindings, &mut output);
            output
        };
        (0..calls).map(call).collect()
    }

    #[test]
    fn placeholders_parse_inside_json_braces() {
        assert_eq!(render(r#"{"a":{"n":{{seq}}}}"#, 2), [r#"{"a":{"n":0}}"#, r#"{"a":{"n":1}}"#]);
        assert_eq!(render("{{{path}}:1}", 1), [r#"{"a":1}"#]);
        let drawn: std::collections::BTreeSet<_> =
            render("{{ random:-1..1 }}", 100).into_iter().collect();
        assert_eq!(Vec::from_iter(drawn), ["-1", "0", "1"]);
    }

    #[test]
    fn text_is_escaped_only_inside_a_json_string() {
        assert_eq!(render(r#"["\"{{path}}", {{path}}]"#, 1), [r#"["\"\"a\"", "a"]"#]);
    }

    #[test]
    fn lines_cycle_and_ignore_bom_crlf_and_blanks() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}/a\r\n\r\n/\"b\"\r\n").unwrap();
        assert_eq!(
            render(&format!("\"{{{{line:{}}}}}\"", file.path().display()), 3),
            [r#""/a""#, r#""/\"b\"""#, r#""/a""#]
        );
    }

    #[test]
    fn invalid_placeholders_are_rejected() {
        for text in
            ["{{seq", "{{sequence}}", "{{random:5..1}}", "{{random:5}}", "{{line:/no/such/file}}"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
