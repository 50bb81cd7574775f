//! Reads a run from a file in any of the supported formats.

use std::path::Path;

use anyhow::{Context, Result};

use super::hdr::Unit;
use super::import::import_run;
use super::run::Run;
use crate::files;

/// Reads a result file, or another tool's histogram; the content determines the format. `default_unit`
/// applies to files that declare no unit.
pub fn read_run(path: &Path, default_unit: Option<Unit>) -> Result<Run> {
    let text = files::read_text(path)?;
    let run = if text.trim_start().starts_with('{') {
        Run::from_json(&text)
    } else {
        import_run(&text, default_unit)
    };
    run.with_context(|| format!("cannot use {}", files::describe_input(path)))
}
