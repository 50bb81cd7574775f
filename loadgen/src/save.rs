//! The output files of a run, a sweep or a merge.

use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use crate::error::usage_error;
use crate::files::OutputFile;
use crate::results::hdr::{format_hgrm, format_hlog};
use crate::results::run::Run;
use crate::table;

#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct SaveOptions {
    /// Write the result file, for `compare` and `merge`
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write an HdrHistogram interval log, in nanoseconds
    #[arg(long, value_name = "FILE")]
    hlog: Option<PathBuf>,
    /// Write an HdrHistogram percentile table, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
    /// The run's name in comparisons [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

type Format = fn(&Run) -> String;

pub struct Saver {
    outputs: Vec<(OutputFile, Format)>,
    label: Option<String>,
}

impl SaveOptions {
    /// Verifies before the run that every output is writable. Call it after all inputs have been
    /// read.
    pub fn prepare_saver(&self) -> Result<Saver> {
        let formats: [(_, Format); 3] =
            [(&self.out, Run::to_json), (&self.hlog, format_hlog), (&self.hgrm, format_hgrm)];
        let mut outputs = Vec::new();
        let mut paths = Vec::new();
        for (path, format) in formats {
            let Some(path) = path else { continue };
            outputs.push((OutputFile::validate(path)?, format));
            let path = path::absolute(path)?;
            ensure!(
                !paths.contains(&path),
                usage_error(format!("{} is the path of two outputs", path.display()))
            );
            paths.push(path);
        }
        Ok(Saver { outputs, label: self.label.clone() })
    }
}

impl Saver {
    /// Attempts to write every file, even if an earlier one failed.
    pub fn save(&self, run: &mut Run) -> Result<()> {
        if let Some(label) = &self.label {
            run.label.clone_from(label);
        }
        let write = |(output, format): &(OutputFile, Format)| match output.existing_path() {
            Some(path) if run.total.counts.planned() == 0 => {
                let path = table::escape_control(&path.display().to_string());
                ringcall::logging::write_stderr(format_args!(
                    "loadgen: {path} was not overwritten, because nothing was measured"
                ));
                Ok(())
            }
            _ => output.write(&format(run)),
        };
        let results: Vec<_> = self.outputs.iter().map(write).collect();
        results.into_iter().collect()
    }
}
