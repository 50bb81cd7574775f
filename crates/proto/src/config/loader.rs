//! Reads the properties of an XML file and of the files that it includes.
//!
//! Hadoop ignores the structure of the document. It keeps one pending name, value and final flag,
//! resets them at each `<property>` and emits them at each `</property>`. [`DocumentParser`] has
//! the same state, so that an irregular file yields the same properties.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node, ParsingOptions};

use super::encoding::decode_xml;
use super::error::Error;
use super::keys;
use super::property::{Origin, Property};

/// The limits apply to a top-level file together with all of its includes.
const MAX_TOTAL_BYTES: u64 = 16 << 20;
const MAX_FILE_COUNT: usize = 100;

/// The optional files that a load looked for: site files, and includes.
#[derive(Clone, Default)]
pub(super) struct SourceFiles {
    pub(super) loaded: BTreeSet<PathBuf>,
    pub(super) missing: BTreeSet<PathBuf>,
}

impl SourceFiles {
    pub(super) fn extend(&mut self, other: &Self) {
        self.loaded.extend(other.loaded.iter().cloned());
        self.missing.extend(other.missing.iter().cloned());
    }
}

/// The result of loading one top-level file.
#[derive(Default)]
pub(super) struct Loader {
    /// In document order. A key can occur more than once.
    pub(super) properties: Vec<(String, Property)>,
    pub(super) files: SourceFiles,
    /// As in Hadoop, every `href` is relative to the top-level file, even in an included file.
    base_directory: PathBuf,
    file_count: usize,
    total_bytes: u64,
}

impl Loader {
    pub(super) fn load(path: &Path) -> Result<Self, Error> {
        let base_directory = path.parent().unwrap_or(path).to_owned();
        let mut loader = Self { base_directory, ..Self::default() };
        let file = File::open(path).map_err(|error| Error::in_file(path, error))?;
        loader.parse_file(path, file)?;
        Ok(loader)
    }

    fn parse_file(&mut self, path: &Path, file: File) -> Result<(), Error> {
        let bytes = self.read_within_limits(path, file)?;
        let text = decode_xml(&bytes).map_err(|error| Error::in_file(path, error))?;
        let options = ParsingOptions {
            allow_dtd: true,
            entity_resolver: Some(&|_, _| {
                Err("external entities are not supported; use <xi:include>".to_owned())
            }),
            ..ParsingOptions::default()
        };
        let document = Document::parse_with_options(&text, options)
            .map_err(|error| Error::in_file(path, format!("invalid XML: {error}")))?;
        self.files.loaded.insert(path.to_owned());
        DocumentParser {
            loader: self,
            path: path.into(),
            newline_offsets: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            pending: PendingProperty::default(),
            field_text: String::new(),
            missing_href: None,
            is_in_fallback: false,
        }
        .parse_document(&document)
    }

    fn read_within_limits(&mut self, path: &Path, file: File) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        file.take(MAX_TOTAL_BYTES - self.total_bytes + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| Error::in_file(path, error))?;
        self.total_bytes += bytes.len() as u64;
        self.file_count += 1;
        if self.total_bytes > MAX_TOTAL_BYTES {
            let reason = format!("the file and its includes exceed {} MiB", MAX_TOTAL_BYTES >> 20);
            return Err(Error::in_file(path, reason));
        }
        if self.file_count > MAX_FILE_COUNT {
            let reason = format!("more than {MAX_FILE_COUNT} includes; check for an include cycle");
            return Err(Error::in_file(path, reason));
        }
        Ok(bytes)
    }
}

struct DocumentParser<'a> {
    loader: &'a mut Loader,
    path: Arc<Path>,
    newline_offsets: Vec<usize>,
    pending: PendingProperty,
    /// The character data since the last start tag of a field, such as `<name>` or `<value>`.
    field_text: String,
    /// The `href` of the open `<include>`, if its target does not exist.
    missing_href: Option<String>,
    is_in_fallback: bool,
}

#[derive(Default)]
struct PendingProperty {
    name: Option<String>,
    value: Option<String>,
    is_final: bool,
    line: u64,
    /// Whether a `</property>` has consumed `name`.
    is_closed: bool,
}

impl DocumentParser<'_> {
    fn parse_document(mut self, document: &Document<'_>) -> Result<(), Error> {
        // Hadoop accepts any root element. Without a property, though, this is the wrong file,
        // and the defaults would disable security.
        let root = document.root_element();
        let root_name = root.tag_name().name();
        let is_relevant = |node: Node<'_, '_>| {
            matches!(node.tag_name().name(), "configuration" | "property" | "include")
        };
        if !root.descendants().any(is_relevant) {
            let reason = format!("expected <configuration>, found <{root_name}>");
            return Err(self.create_error(self.get_line(root), reason));
        }

        let mut open_elements = Vec::new();
        for node in root.descendants() {
            while let Some(element) = open_elements.pop_if(|open| Some(*open) != node.parent()) {
                self.handle_end_tag(element)?;
            }
            if node.is_element() {
                self.handle_start_tag(node)?;
                open_elements.push(node);
            } else if node.is_text() {
                self.field_text.push_str(node.text().unwrap_or_default());
            }
        }
        while let Some(element) = open_elements.pop() {
            self.handle_end_tag(element)?;
        }
        self.report_unclosed_name()
    }

    fn handle_start_tag(&mut self, element: Node<'_, '_>) -> Result<(), Error> {
        let line = self.get_line(element);
        match element.tag_name().name() {
            "property" => {
                self.report_unclosed_name()?;
                self.pending = PendingProperty {
                    name: element.attribute("name").map(str::to_owned),
                    value: element.attribute("value").map(str::to_owned),
                    is_final: element.attribute("final") == Some("true"),
                    line,
                    is_closed: false,
                };
            }
            "name" | "value" | "final" | "source" | "tag" => self.field_text.clear(),
            "include" => match element.attribute("href") {
                Some(href) => self.include_file(href, line)?,
                None => self.log_warning(line, "ignoring an <include> without href"),
            },
            "fallback" => self.is_in_fallback = true,
            "configuration" | "description" => {}
            name => self.log_warning(line, format!("unknown element <{name}>")),
        }
        Ok(())
    }

    fn handle_end_tag(&mut self, element: Node<'_, '_>) -> Result<(), Error> {
        let line = self.get_line(element);
        match element.tag_name().name() {
            "name" if !self.field_text.is_empty() => {
                // Java trims ASCII only; a no-break space remains part of the name.
                let name = self.field_text.trim_ascii().to_owned();
                if self.pending.name.as_ref() != Some(&name) {
                    self.report_unclosed_name()?;
                }
                if self.pending.is_closed {
                    self.pending.line = line;
                }
                self.pending.name = Some(name);
                self.pending.is_closed = false;
            }
            "value" if !self.field_text.is_empty() => {
                self.pending.value = Some(self.field_text.clone());
            }
            "final" => {
                self.pending.is_final = self.field_text == "true";
                if !matches!(&*self.field_text, "true" | "false" | "") {
                    let text = &self.field_text;
                    self.log_warning(line, format!("<final> is {text:?}, which means false"));
                }
            }
            "include" => {
                if let Some(href) = self.missing_href.take()
                    && !self.is_in_fallback
                {
                    let reason = format!("cannot include {href}: no such file, and no fallback");
                    return Err(self.create_error(line, reason));
                }
                self.is_in_fallback = false;
            }
            "property" => self.emit_property()?,
            _ => {}
        }
        Ok(())
    }

    fn include_file(&mut self, href: &str, line: u64) -> Result<(), Error> {
        let url_path = ["file://localhost", "file://", "file:"]
            .iter()
            .find_map(|scheme| href.strip_prefix(scheme));
        let relative_path = match url_path {
            Some(url_path) => percent_decode_str(url_path).decode_utf8_lossy(),
            None if href.contains("://") => {
                let reason = format!("cannot include {href}: only local files are supported");
                return Err(self.create_error(line, reason));
            }
            None => href.into(),
        };
        let path = self.loader.base_directory.join(&*relative_path);
        match File::open(&path) {
            Ok(file) => self.loader.parse_file(&path, file),
            // A fallback replaces a missing file only, never one that cannot be opened.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.loader.files.missing.insert(path);
                self.missing_href = Some(href.to_owned());
                Ok(())
            }
            Err(error) => Err(self.create_error(line, format!("cannot include {href}: {error}"))),
        }
    }

    fn emit_property(&mut self) -> Result<(), Error> {
        self.pending.is_closed = true;
        let PendingProperty { name, value, is_final, line, .. } = &self.pending;
        let is_in_unused_fallback = self.is_in_fallback && self.missing_href.is_none();
        match name.as_deref() {
            _ if is_in_unused_fallback => {}
            None | Some("") if value.is_none() => {}
            None | Some("") => self.log_warning(*line, "ignoring a <property> without a name"),
            Some(key) if key != key.trim() => {
                self.report_ignored_key(key, "the name starts or ends with white space")?;
            }
            Some(key) => {
                let origin = Origin::File(self.path.clone(), *line);
                let property = Property { value: value.clone(), origin, is_final: *is_final };
                self.loader.properties.push((key.to_owned(), property));
            }
        }
        Ok(())
    }

    /// Reports a pending name that is about to be lost without having been emitted.
    fn report_unclosed_name(&self) -> Result<(), Error> {
        match &self.pending.name {
            Some(key) if !self.pending.is_closed => {
                self.report_ignored_key(key, "no </property> follows it before the next property")
            }
            _ => Ok(()),
        }
    }

    /// Reports a key that Hadoop drops silently. For a security key this is an error, because the
    /// default would admit callers that the file excludes.
    fn report_ignored_key(&self, key: &str, cause: &str) -> Result<(), Error> {
        let line = self.pending.line.max(1);
        if keys::is_security_key(key.trim()) {
            return Err(self.create_error(line, format!("Hadoop ignores {key:?}: {cause}")));
        }
        self.log_warning(line, format!("ignoring {key:?}, as Hadoop does: {cause}"));
        Ok(())
    }

    fn get_line(&self, node: Node<'_, '_>) -> u64 {
        self.newline_offsets.partition_point(|offset| *offset < node.range().start) as u64 + 1
    }

    fn log_warning(&self, line: u64, message: impl Display) {
        tracing::warn!("{}:{line}: {message}", self.path.display());
    }

    fn create_error(&self, line: u64, reason: impl Display) -> Error {
        Error::in_file(&self.path, format!("line {line}: {reason}"))
    }
}
