//! The gateway's access log: a JSON object on one line for each call.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use parking_lot::Mutex;
use ringcall::gateway::{AccessEntry, AccessLog};

/// Lines are dropped while this many bytes wait for the file, so that a slow disk delays no call.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const MAX_RETAINED_LINE_BYTES: usize = 64 << 10;
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that a blocked file delays the exit of the process.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AccessLogFile {
    path: PathBuf,
    /// With the lines being written, whose allocation alternates with that of `buffer`.
    file: Mutex<(File, Vec<u8>)>,
    buffer: Mutex<Vec<u8>>,
    dropped_count: AtomicU64,
}

impl AccessLogFile {
    /// Opens `path` for appending, and starts the thread that writes to it.
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self {
            path: path.into(),
            file: (open_file(path)?, Vec::new()).into(),
            buffer: Mutex::default(),
            dropped_count: AtomicU64::new(0),
        });
        let writer = log.clone();
        thread::Builder::new().name("rc-access-log".into()).spawn(move || {
            let mut has_failed = false;
            loop {
                thread::sleep(FLUSH_INTERVAL);
                match writer.write_lines() {
                    Ok(written_bytes) => has_failed &= written_bytes == 0,
                    Err(error) if !mem::replace(&mut has_failed, true) => {
                        tracing::warn!("cannot write the access log {:?}: {error}", writer.path);
                    }
                    Err(_) => {}
                }
            }
        })?;
        Ok(log)
    }

    /// Opens the path again, for log rotation.
    pub fn reopen(self: &Arc<Self>) {
        let log = self.clone();
        // A blocked write holds the file, and must not block the caller.
        thread::spawn(move || match open_file(&log.path) {
            Ok(file) => {
                log.file.lock().0 = file;
                tracing::info!("reopened the access log {:?}", log.path);
            }
            Err(error) => tracing::error!("cannot reopen the access log {:?}: {error}", log.path),
        });
    }

    /// Writes the remaining lines before the process exits.
    pub fn flush(self: &Arc<Self>) {
        let log = self.clone();
        let (sender, receiver) = std::sync::mpsc::channel();
        thread::spawn(move || sender.send(log.write_lines()));
        if !matches!(receiver.recv_timeout(EXIT_TIMEOUT), Ok(Ok(_))) {
            tracing::warn!("the access log {:?} lacks its last lines", self.path);
        }
    }

    pub fn get_dropped_count(&self) -> u64 {
        self.dropped_count.load(Relaxed)
    }

    /// Returns the number of bytes.
    fn write_lines(&self) -> io::Result<usize> {
        let (file, lines) = &mut *self.file.lock();
        lines.shrink_to(2 * lines.len());
        lines.clear();
        mem::swap(lines, &mut self.buffer.lock());
        let start_len = get_file_len(file);
        file.write_all(lines).inspect_err(|_| {
            self.dropped_count.fetch_add(discard_partial_line(file, start_len, lines), Relaxed);
        })?;
        Ok(lines.len())
    }
}

impl AccessLog for AccessLogFile {
    fn record_call(&self, entry: &AccessEntry<'_>) {
        thread_local!(static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        LINE.with_borrow_mut(|line| {
            write_entry(line, entry).expect("writing to a Vec cannot fail");
            let mut buffer = self.buffer.lock();
            if buffer.len() < MAX_BUFFERED_BYTES {
                buffer.extend_from_slice(line);
            } else {
                self.dropped_count.fetch_add(1, Relaxed);
            }
            drop(buffer);
            line.clear();
            line.shrink_to(MAX_RETAINED_LINE_BYTES);
        });
    }
}

/// A pipe has the length 0.
fn get_file_len(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// Follows a failed write of `lines` at offset `start_len`, as on a full disk. Truncates the file
/// after its last whole line, and returns the number of lines that it then lacks.
fn discard_partial_line(file: &File, start_len: u64, lines: &[u8]) -> u64 {
    let written_len = lines.len().min(get_file_len(file).saturating_sub(start_len) as usize);
    let line_end = lines[..written_len].iter().rposition(|&byte| byte == b'\n');
    let kept_len = line_end.map_or(0, |index| index + 1);
    if kept_len < written_len {
        _ = file.set_len(start_len + kept_len as u64);
    }
    lines[kept_len..].iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// The log names users' files, so others may not read it.
fn open_file(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().append(true).create(true).mode(0o640).open(path)
}

fn write_entry(line: &mut Vec<u8>, entry: &AccessEntry<'_>) -> io::Result<()> {
    let call = entry.call;
    let arrival_time = SystemTime::now() - call.arrival_time().elapsed();
    write!(line, r#"{{"time":"{}""#, humantime::format_rfc3339_micros(arrival_time))?;
    let [src, dst] = [entry.src, entry.dst].map(|path| path.map(String::from_utf8_lossy));
    // An address needs no escaping.
    write!(line, r#","client":"{}""#, call.peer().ip())?;
    for (key, text) in [
        ("user", Some(call.user())),
        ("real_user", call.real_user()),
        ("protocol", Some(call.protocol())),
        ("method", Some(call.method())),
        ("src", src.as_deref()),
        ("dst", dst.as_deref()),
        ("context", call.caller_context().map(|context| &*context.context)),
        ("upstream", entry.upstream),
        ("exception", entry.exception),
    ] {
        if let Some(text) = text {
            put_key(line, key);
            serde_json::to_writer(&mut *line, text)?;
        }
    }
    for (key, number) in [
        ("queue_us", entry.queue_time.as_micros() as usize),
        ("upstream_us", entry.upstream_time.as_micros() as usize),
        ("request_bytes", entry.request_bytes),
        ("response_bytes", entry.response_bytes),
    ] {
        put_key(line, key);
        serde_json::to_writer(&mut *line, &number)?;
    }
    line.write_all(b"}\n")
}

#[inline]
fn put_key(line: &mut Vec<u8>, key: &str) {
    for part in [",\"", key, "\":"] {
        line.extend_from_slice(part.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_write_leaves_only_whole_lines_and_counts_the_others() {
        let lines = b"one\ntwo\nthree\n";
        for (written_len, expected_text, expected_count) in [
            (0, "first\nlast\n", 3),
            (2, "first\nlast\n", 3),
            (4, "first\none\nlast\n", 2),
            (13, "first\none\ntwo\nlast\n", 1),
        ] {
            let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
            let mut file = open_file(&path).unwrap();
            file.write_all(&[b"first\n", &lines[..written_len]].concat()).unwrap();
            assert_eq!(discard_partial_line(&file, 6, lines), expected_count);
            file.write_all(b"last\n").unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), expected_text);
        }
    }
}
