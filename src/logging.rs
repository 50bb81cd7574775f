//! A logger for programs, which never blocks or panics the thread that logs.
//!
//! Lines go to a bounded queue for each of stdout and stderr, and a thread writes each queue. A line
//! that finds its queue full, or whose write fails, is dropped and counted. The count is reported
//! on stderr as soon as stderr accepts a line again.
//!
//! ```no_run
//! use ringcall::{Server, logging};
//!
//! fn main() -> std::process::ExitCode {
//!     logging::run(|| {
//!         let server = Server::builder().start("127.0.0.1:9009")?;
//!         logging::write_stdout(format_args!("listening on {}", server.local_addr()));
//!         server.wait()
//!     })
//! }
//! ```
//!
//! `println!` and `eprintln!` bypass the queues: they block on a full pipe and panic on a full disk.

// tracing-appender does not fit: it counts no failed write, bounds its queue in lines rather than
// bytes, and calls `println!` at exit if the queue is full.

use parking_lot::{Condvar, Mutex};
use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fmt::{Debug, Display};
use std::io::{self, IsTerminal, Write};
use std::panic::{self, PanicHookInfo};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

/// A queue that holds this many bytes accepts no further line.
const QUEUE_BYTES: usize = 1 << 20;
/// The longest that a blocked stdout or stderr delays the exit of the process.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static STDOUT: LineQueue = LineQueue::new();
static STDERR: LineQueue = LineQueue::new();

/// Waits up to 2 seconds, when dropped, for the queued lines to be written.
#[derive(Debug)]
#[must_use = "lines that are queued at exit are lost unless this lives until the end of `main`"]
pub struct FlushGuard(());

/// Runs the body of `main` with the logger of [`init`], and queues its error for stderr. An error
/// that `main` itself returned would be written by a call that can block.
pub fn run<E: Debug>(main: impl FnOnce() -> Result<(), E>) -> ExitCode {
    let _flush_guard = init();
    let Err(error) = main() else { return ExitCode::SUCCESS };
    write_stderr(format_args!("Error: {error:?}"));
    ExitCode::FAILURE
}

/// Starts the writer threads, and sends `tracing` events from INFO up and panic messages to stderr.
///
/// # Panics
/// If the process already has a global `tracing` subscriber, or cannot start a thread.
pub fn init() -> FlushGuard {
    tracing_subscriber::fmt()
        .with_writer(|| EventWriter)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
    spawn_writer("rc-stdout", || STDOUT.write_batch(&mut io::stdout(), &STDERR));
    spawn_writer("rc-stderr", || STDERR.write_batch(&mut io::stderr(), &STDERR));
    panic::set_hook(Box::new(log_panic));
    FlushGuard(())
}

/// Queues `line` and a newline for stdout. Nothing is written before [`init`].
pub fn write_stdout(line: impl Display) {
    STDOUT.push(format!("{line}\n").into(), &STDERR);
}

/// Queues `line` and a newline for stderr. Nothing is written before [`init`].
pub fn write_stderr(line: impl Display) {
    STDERR.push(format!("{line}\n").into(), &STDERR);
}

/// The number of lines that have been dropped since the process started, for a metric.
pub fn get_dropped_line_count() -> u64 {
    STDERR.state.lock().dropped_count
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        // Each stream has its share of the timeout, so a blocked stdout cannot cost stderr its lines.
        let start_time = Instant::now();
        STDOUT.flush_until(start_time + FLUSH_TIMEOUT / 2);
        STDERR.flush_until(start_time + FLUSH_TIMEOUT);
    }
}

fn spawn_writer(name: &str, write_batch: fn()) {
    let spawned = thread::Builder::new().name(name.into()).spawn(move || {
        loop {
            write_batch();
        }
    });
    spawned.expect("cannot start a log writer thread");
}

fn log_panic(info: &PanicHookInfo<'_>) {
    let thread = thread::current();
    let name = thread.name().unwrap_or("<unnamed>");
    let backtrace = Backtrace::capture();
    match backtrace.status() {
        BacktraceStatus::Captured => {
            write_stderr(format_args!("thread '{name}' {info}\n{backtrace}"));
        }
        _ => write_stderr(format_args!("thread '{name}' {info}")),
    }
}

/// The subscriber passes each formatted event to one `write` call.
struct EventWriter;

impl Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        STDERR.push(event.to_vec(), &STDERR);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines for one stream. The lock is never held during a write to the stream.
struct LineQueue {
    state: Mutex<QueueState>,
    /// Notified when `has_work` is set, and when a batch has been written.
    changed: Condvar,
}

struct QueueState {
    lines: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    /// Dropped lines that this queue's stream is to report.
    unreported_count: u64,
    /// The same, including those that have been reported.
    dropped_count: u64,
    /// A line or a drop has been added since the writer took its last batch.
    has_work: bool,
    is_writing: bool,
}

impl LineQueue {
    const fn new() -> Self {
        let state = QueueState {
            lines: VecDeque::new(),
            queued_bytes: 0,
            unreported_count: 0,
            dropped_count: 0,
            has_work: false,
            is_writing: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Queues `line`, or counts it in `reporter` if the queue is full.
    fn push(&self, line: Vec<u8>, reporter: &Self) {
        let mut state = self.state.lock();
        if state.queued_bytes >= QUEUE_BYTES {
            drop(state);
            return reporter.count_dropped_line();
        }
        state.queued_bytes += line.len();
        state.lines.push_back(line);
        state.has_work = true;
        self.changed.notify_all();
    }

    fn count_dropped_line(&self) {
        let mut state = self.state.lock();
        state.unreported_count += 1;
        state.dropped_count += 1;
        state.has_work = true;
        self.changed.notify_all();
    }

    /// Waits for work, and writes the queued lines and then the count of dropped ones to `stream`.
    /// Lines whose write fails are counted in `reporter`.
    fn write_batch(&self, stream: &mut impl Write, reporter: &Self) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.has_work);
        let lines = std::mem::take(&mut state.lines);
        let dropped_count = state.unreported_count;
        state.queued_bytes = 0;
        state.has_work = false;
        state.is_writing = true;
        drop(state);

        for line in lines {
            if stream.write_all(&line).is_err() {
                reporter.count_dropped_line();
            }
        }
        // A failed report sets no `has_work`, so a stream that keeps failing causes no busy loop.
        if dropped_count > 0 {
            let report =
                format!("dropped {dropped_count} lines: stdout or stderr was blocked or failing\n");
            if stream.write_all(report.as_bytes()).is_ok() {
                self.state.lock().unreported_count -= dropped_count;
            }
        }
        self.state.lock().is_writing = false;
        self.changed.notify_all();
    }

    fn flush_until(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let is_busy = |state: &mut QueueState| state.has_work || state.is_writing;
        let mut state = self.state.lock();
        // A report that failed earlier gets a last attempt, since the stream may have recovered.
        state.has_work |= state.unreported_count > 0;
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, is_busy, timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_beyond_the_queue_limit_are_dropped_and_reported_once() {
        let queue = LineQueue::new();
        for _ in 0..7 {
            queue.push(vec![b'x'; QUEUE_BYTES / 4], &queue);
        }
        let mut written = Vec::new();
        queue.write_batch(&mut written, &queue);
        assert!(written[QUEUE_BYTES..].starts_with(b"dropped 3 lines"));

        written.clear();
        queue.push(b"next\n".into(), &queue);
        queue.write_batch(&mut written, &queue);
        assert_eq!(written, b"next\n");
    }

    #[test]
    fn flush_retries_a_failed_report() {
        let queue = LineQueue::new();
        let mut full_stream: &mut [u8] = &mut [];
        queue.count_dropped_line();
        queue.write_batch(&mut full_stream, &queue);
        queue.flush_until(Instant::now());
        assert!(queue.state.lock().has_work);

        let mut written = Vec::new();
        queue.write_batch(&mut written, &queue);
        assert!(written.starts_with(b"dropped 1 lines"));
    }

    #[test]
    fn failed_writes_are_reported_when_the_stream_recovers() {
        let queue = LineQueue::new();
        let mut full_stream: &mut [u8] = &mut [];
        queue.push(b"first\n".into(), &queue);
        queue.push(b"second\n".into(), &queue);
        queue.write_batch(&mut full_stream, &queue);
        queue.write_batch(&mut full_stream, &queue);
        assert!(!queue.state.lock().has_work, "the writer would spin");

        let mut written = Vec::new();
        queue.push(b"third\n".into(), &queue);
        queue.write_batch(&mut written, &queue);
        assert!(written.starts_with(b"third\ndropped 2 lines"));
    }
}
