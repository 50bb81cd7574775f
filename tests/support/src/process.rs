//! Child processes that cannot outlive or hang their test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use crate::wait::{TEST_TIMEOUT, wait_until};

/// A [`BackgroundProcess`] that listens on an address.
#[derive(Debug)]
pub struct ServerProcess {
    process: BackgroundProcess,
    address: SocketAddr,
}

impl ServerProcess {
    /// Starts `command`, and waits for it to print `listening on ADDR` to stdout.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let (address_sender, address_receiver) = mpsc::channel();
        let process = BackgroundProcess::start_with_callback(command, move |line| {
            if let Some(address) = line.strip_prefix("listening on ") {
                address_sender.send(address.parse()).ok();
            }
        });
        let Ok(Ok(address)) = address_receiver.recv_timeout(TEST_TIMEOUT) else {
            panic!("{command:?} did not print `listening on ADDR`:\n{}", process.log());
        };
        Self { process, address }
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Deref for ServerProcess {
    type Target = BackgroundProcess;

    fn deref(&self) -> &BackgroundProcess {
        &self.process
    }
}

impl DerefMut for ServerProcess {
    fn deref_mut(&mut self) -> &mut BackgroundProcess {
        &mut self.process
    }
}

/// A running program, killed on drop. Its output is shown if the test fails.
#[derive(Debug)]
pub struct BackgroundProcess {
    child: KillOnDrop,
    log: Arc<Mutex<String>>,
    command_count: usize,
}

impl BackgroundProcess {
    /// Starts `command`, with a pipe as its stdin.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_callback(command, |_| {})
    }

    #[track_caller]
    fn start_with_callback(
        command: &mut Command,
        on_stdout_line: impl Fn(&str) + Send + 'static,
    ) -> Self {
        let mut child = KillOnDrop::spawn(command.stdin(Stdio::piped()));
        let log = Arc::new(Mutex::new(String::new()));
        spawn_line_logger(child.0.stderr.take().unwrap(), log.clone(), |_| {});
        spawn_line_logger(child.0.stdout.take().unwrap(), log.clone(), on_stdout_line);
        Self { child, log, command_count: 0 }
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    /// The output so far, from both stdout and stderr.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for a line that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_until(&format!("{text:?} in the program's log"), || self.log().contains(text));
        self.log().lines().find(|line| line.contains(text)).unwrap().to_owned()
    }

    /// Writes `line` to stdin, and waits for the line `completed command N`, where N counts from 1.
    #[track_caller]
    pub fn execute_command(&mut self, line: &str) {
        self.command_count += 1;
        let confirmation = format!("completed command {}\n", self.command_count);
        // The write fails if the program has exited, which the loop below reports.
        writeln!(self.child.0.stdin.as_mut().expect("stdin is open"), "{line}").ok();
        wait_until(&format!("the completion of `{line}`"), || {
            if let Some(status) = self.child.0.try_wait().unwrap() {
                panic!("the program ended with {status} during `{line}`:\n{}", self.log());
            }
            self.log().contains(&confirmation)
        });
    }

    /// Closes stdin.
    pub fn close_stdin(&mut self) {
        self.child.0.stdin = None;
    }

    /// Sends a signal, such as `libc::SIGTERM`.
    #[allow(unsafe_code)]
    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        assert_eq!(self.child.0.try_wait().unwrap(), None, "the program has already exited");
        // SAFETY: `kill` takes no pointers. The child is not yet reaped, so its ID has not been reused.
        assert_eq!(unsafe { libc::kill(self.id().cast_signed(), signal) }, 0);
    }

    /// Waits for the program to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait()
    }
}

/// Runs `command` to completion, with empty stdin.
#[track_caller]
pub fn capture_output(command: &mut Command) -> Output {
    collect_output(KillOnDrop::spawn(command.stdin(Stdio::null())))
}

/// Runs `command` to completion, with `stdin` in a pipe.
#[track_caller]
pub fn capture_output_with_stdin(command: &mut Command, stdin: &[u8]) -> Output {
    let mut child = KillOnDrop::spawn(command.stdin(Stdio::piped()));
    let mut pipe = child.0.stdin.take().unwrap();
    let bytes = stdin.to_vec();
    thread::spawn(move || pipe.write_all(&bytes));
    collect_output(child)
}

#[track_caller]
fn collect_output(mut child: KillOnDrop) -> Output {
    let stdout = spawn_pipe_reader(child.0.stdout.take().unwrap());
    let stderr = spawn_pipe_reader(child.0.stderr.take().unwrap());
    let status = child.wait();
    Output { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
}

/// Runs `command`, which must succeed, and returns its stdout.
#[track_caller]
pub fn capture_stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = capture_output(command);
    let stdout = String::from_utf8_lossy(&stdout);
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(status.success(), "{command:?} exited with {status}:\n{stdout}\n{stderr}");
    stdout.into_owned()
}

#[derive(Debug)]
pub(crate) struct KillOnDrop(pub(crate) Child);

impl KillOnDrop {
    #[track_caller]
    fn spawn(command: &mut Command) -> Self {
        match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {command:?} (tests/run installs tools): {error}"),
        }
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        wait_until("a child process to exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn spawn_line_logger(
    pipe: impl Read + Send + 'static,
    log: Arc<Mutex<String>>,
    on_line: impl Fn(&str) + Send + 'static,
) {
    thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            eprintln!("server: {line}");
            log.lock().unwrap().extend([&*line, "\n"]);
            on_line(&line);
        }
    });
}

fn spawn_pipe_reader(mut pipe: impl Read + Send + 'static) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).expect("reading a child's output");
        bytes
    })
}
