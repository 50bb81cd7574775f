//! End-to-end tests of the loadgen binary against servers with known behaviour.

mod admin;
mod calls;
mod compare;
mod connections;
mod faults;
mod files;
mod known_answers;
mod namenode;
mod nameservices;
mod peers;
mod replay;
mod sequences;
mod server;
mod users;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use ringcall_test_support::{binary, capture_output, io_backend};
use serde_json::Value;
use tempfile::TempDir;

/// A temporary working directory for loadgen.
struct TestDirectory(TempDir);

/// The exit status and the output of a command.
struct CommandOutput {
    code: i32,
    stdout: String,
    stderr: String,
}

impl TestDirectory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Reads a result file, and asserts that its call counts are consistent.
    #[track_caller]
    fn read_result(&self, name: &str) -> Value {
        let result: Value = serde_json::from_str(&self.read(name)).unwrap();
        let sum_outcomes = |counts: &Value| {
            ["ok", "errors", "timeouts", "unsent"]
                .map(|key| as_number(&counts[key]))
                .iter()
                .sum::<f64>()
        };
        assert_eq!(as_number(&result["planned"]), sum_outcomes(&result));
        for section in ["intervals", "methods"] {
            assert_eq!(
                result[section].as_array().unwrap().iter().map(sum_outcomes).sum::<f64>(),
                sum_outcomes(&result),
                "{section}"
            );
        }
        result
    }

    /// Builds a loadgen command. `arguments` is split at whitespace.
    fn build_command(&self, arguments: &str) -> Command {
        let mut command = binary("loadgen");
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// Builds a command that loads `server`, without a warm-up unless `arguments` sets one.
    fn build_load_command(&self, server: SocketAddr, arguments: &str) -> Command {
        let warmup = if arguments.contains("--warmup") { "" } else { "--warmup 0" };
        self.build_command(&format!("{arguments} {server} {warmup} --io {}", io_backend()))
    }

    fn run(&self, arguments: &str) -> CommandOutput {
        capture_output(&mut self.build_command(arguments)).into()
    }

    fn run_load(&self, server: SocketAddr, arguments: &str) -> CommandOutput {
        capture_output(&mut self.build_load_command(server, arguments)).into()
    }

    /// Runs a load, asserts exit status `code`, and returns the result file.
    #[track_caller]
    fn measure(&self, server: SocketAddr, arguments: &str, code: i32) -> Value {
        self.run_load(server, &format!("{arguments} --out run.json")).assert_exit_code(code);
        self.read_result("run.json")
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl CommandOutput {
    #[track_caller]
    fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn assert_stdout_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} in:\n{}", self.stdout);
        self
    }

    #[track_caller]
    fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in:\n{}", self.stderr);
        self
    }

    fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Starts `command` with pipes for stdin, stdout and stderr.
fn spawn_piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Returns the `name` and the value of `key` of each entry of `methods` or `users`.
#[track_caller]
fn list_counts<'a>(entries: &'a Value, key: &str) -> Vec<(&'a str, u64)> {
    let get_count =
        |entry: &'a Value| (entry["name"].as_str().unwrap(), entry[key].as_u64().unwrap());
    entries.as_array().unwrap().iter().map(get_count).collect()
}

/// Returns `text` as it is, and as editors on other systems save it.
fn list_file_variants(text: &str) -> [String; 3] {
    let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n"));
    [text.into(), windows, text.trim_end().into()]
}

#[track_caller]
fn as_number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
fn assert_within(value: &Value, low: f64, high: f64) {
    assert!((low..=high).contains(&as_number(value)), "{value} is outside {low}..={high}");
}

fn get_tests_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}
