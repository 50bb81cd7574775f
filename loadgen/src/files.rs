//! Reads input files, and writes output files atomically.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::error::usage_error;

const MAX_INPUT_BYTES: u64 = 1 << 30;
/// The path that means stdin as an input, and stdout as an output.
const STANDARD_STREAM: &str = "-";

/// Each standard stream can be one input or one [`OutputFile`].
static IS_STDIN_CLAIMED: AtomicBool = AtomicBool::new(false);
static IS_STDOUT_CLAIMED: AtomicBool = AtomicBool::new(false);

/// The device and inode of each file that was read. No [`OutputFile`] may refer to one of them.
static INPUTS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

/// Protects `path` from being used as an output. [`open_input`] calls this itself.
pub fn mark_as_input(path: &Path) {
    INPUTS.lock().expect("the mutex is not poisoned").extend(get_file_id(path));
}

fn is_input(path: &Path) -> bool {
    get_file_id(path)
        .is_some_and(|file| INPUTS.lock().expect("the mutex is not poisoned").contains(&file))
}

fn get_file_id(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
}

pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == STANDARD_STREAM
}

/// Returns the name of the input `path` in messages.
pub fn describe_input(path: &Path) -> String {
    if is_standard_stream(path) { "stdin".into() } else { path.display().to_string() }
}

/// Opens `path`, or stdin for `-`.
pub fn open_input(path: &Path) -> Result<Box<dyn Read + Send>> {
    if is_standard_stream(path) {
        let is_claimed = IS_STDIN_CLAIMED.swap(true, Ordering::Relaxed);
        ensure!(!is_claimed, usage_error("- is given twice, but stdin can be read only once"));
        mark_as_input(Path::new("/dev/stdin"));
        return Ok(Box::new(io::stdin()));
    }
    let is_missing = matches!(path.try_exists(), Ok(false));
    ensure!(!is_missing, usage_error(format!("cannot read {}: no such file", path.display())));
    mark_as_input(path);
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}

/// Reads a text file, or stdin for `-`, in UTF-8 or in the encoding that its byte order mark names.
pub fn read_text(path: &Path) -> Result<String> {
    let name = describe_input(path);
    let mut bytes = Vec::new();
    (open_input(path)?.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_INPUT_BYTES, "{name} is larger than 1 GiB");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{name} is not UTF-8 text");
    Ok(text.into_owned())
}

/// Writes `text` to stdout, or to stderr if stdout is an [`OutputFile`].
pub fn print(text: &str) -> Result<()> {
    if IS_STDOUT_CLAIMED.load(Ordering::Relaxed) {
        write_stream(io::stderr(), text).context("cannot write to stderr")
    } else {
        write_stdout(text)
    }
}

fn write_stdout(text: &str) -> Result<()> {
    write_stream(io::stdout(), text).context("cannot write to stdout")
}

/// A broken pipe, as with `head`, is not an error.
fn write_stream(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Whether `path` is `-`, or another name of stdout such as `/dev/stdout`.
fn is_stdout(path: &Path) -> bool {
    let get_id = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let id = get_id(path).filter(|_| path != "/dev/null");
    is_standard_stream(path) || (id.is_some() && id == get_id(Path::new("/dev/stdout")))
}

/// A path that was verified to be writable before the run. It is `-` for stdout.
pub struct OutputFile(PathBuf);

impl OutputFile {
    /// Fails if `path` is an input or is not writable. Call it after all inputs have been read.
    pub fn validate(path: &Path) -> Result<Self> {
        ensure!(
            is_standard_stream(path) || !is_input(path),
            usage_error(format!("{} is an input, and would be overwritten", path.display()))
        );
        if is_stdout(path) {
            let is_claimed = IS_STDOUT_CLAIMED.swap(true, Ordering::Relaxed);
            ensure!(!is_claimed, usage_error("stdout is the path of two outputs"));
            return Ok(Self(STANDARD_STREAM.into()));
        }
        // Resolve symlinks, so that the rename replaces the target and not the link.
        let output = Self(fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        output.check_writable().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(output)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        if is_standard_stream(&self.0) {
            return write_stdout(text);
        }
        self.replace(text.as_bytes()).with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Returns the path if it is a non-empty file, which a write would replace.
    pub fn existing_path(&self) -> Option<&Path> {
        let exists = fs::metadata(&self.0).is_ok_and(|old| old.is_file() && old.len() > 0);
        (exists && !is_standard_stream(&self.0)).then_some(&self.0)
    }

    fn check_writable(&self) -> io::Result<()> {
        if self.0.is_dir() || self.0.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if self.0.try_exists()? && self.0.is_file() {
            File::options().append(true).open(&self.0)?;
        }
        if self.is_stream() { Ok(()) } else { self.create_temp_file().map(drop) }
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_stream() {
            return fs::write(&self.0, bytes);
        }
        let mut temp_file = self.create_temp_file()?;
        temp_file.write_all(bytes)?;
        temp_file.as_file().sync_all()?;
        temp_file.persist(&self.0)?;
        Ok(())
    }

    /// Whether the path is a pipe or a device, which is written directly instead of being replaced.
    fn is_stream(&self) -> bool {
        self.0.exists() && !self.0.is_file()
    }

    fn create_temp_file(&self) -> io::Result<NamedTempFile> {
        let directory = self.0.parent().unwrap_or(Path::new("."));
        let permissions =
            fs::metadata(&self.0).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        // Keep only the error kind: the full error would name the temporary file instead of the
        // user's path.
        let temp_file = tempfile::Builder::new()
            .prefix(".loadgen")
            .permissions(permissions)
            .tempfile_in(directory);
        temp_file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("its directory does not exist"),
            kind => kind.into(),
        })
    }
}
