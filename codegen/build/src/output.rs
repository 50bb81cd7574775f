//! Writes the file that `include_protos!` includes for each package.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::error::Error;

/// The files that this process has written. A file from an earlier run of the build script is
/// stale rather than conflicting, so the file system cannot serve as this record.
static WRITTEN_FILES: Mutex<BTreeMap<PathBuf, PackageFile>> = Mutex::new(BTreeMap::new());

struct PackageFile {
    code: String,
    /// Whether the `generate` call named a file or service of the package, or only imported it.
    is_requested: bool,
}

/// Writes `code_by_package` to `output_directory`, or writes nothing if an earlier call requested
/// one of `requested_packages` and generated different code for it.
///
/// Calls may share imports. A package's file belongs to the call that requested the package. If
/// several calls only imported it, including the file is a compile error.
pub(crate) fn write_packages(
    output_directory: &Path,
    code_by_package: BTreeMap<String, String>,
    requested_packages: &BTreeSet<&str>,
) -> Result<(), Error> {
    let write_error =
        |path: &Path, error| Error::new(format!("cannot write {}: {error}", path.display()));
    let directory =
        output_directory.canonicalize().map_err(|error| write_error(output_directory, error))?;
    let mut written_files = WRITTEN_FILES.lock().unwrap_or_else(PoisonError::into_inner);
    let mut pending_files = Vec::new();
    for (package, code) in code_by_package {
        let path = directory.join(format!("ringcall-{package}.rs"));
        let is_requested = requested_packages.contains(package.as_str());
        let code = match written_files.get(&path) {
            Some(earlier) if earlier.is_requested && is_requested && earlier.code != code => {
                return Err(Error::new(format!(
                    "an earlier `generate` call already generated package `{package}`; pass all \
                     the files of the package to one `protos` call"
                )));
            }
            Some(earlier) if earlier.is_requested => continue,
            Some(earlier) if !is_requested && earlier.code != code => {
                let message = format!(
                    "several `generate` calls import package `{package}`; use it through the \
                     `packages` module of one of them, or pass one of its files to `protos`"
                );
                format!("::core::compile_error!({message:?});\n")
            }
            _ => code,
        };
        pending_files.push((path, PackageFile { code, is_requested }));
    }
    for (path, file) in pending_files {
        fs::write(&path, &file.code).map_err(|error| write_error(&path, error))?;
        written_files.insert(path, file);
    }
    Ok(())
}
