//! Commands for the programs that tests run: the workspace's own, Java's and Python's.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::environment::{io_backend, repository_root};
use crate::process::capture_stdout;

/// A binary of the workspace, `ringcall` or `loadgen`, built first if it is out of date.
pub fn binary(name: &str) -> Command {
    // Cargo has already built the binaries of the package under test.
    let built = env::var_os(format!("CARGO_BIN_EXE_{name}")).map(PathBuf::from);
    create_isolated_command(built.unwrap_or_else(|| find_executable("bin", name)))
}

/// An example of the workspace, built first if it is out of date.
pub fn example(name: &str) -> Command {
    create_isolated_command(find_executable("example", name))
}

/// `ringcall serve` on a free loopback port, with the backend under test.
pub fn ringcall_serve() -> Command {
    let mut command = binary("ringcall");
    command.args(["serve", "--listen", "127.0.0.1:0", "--io", io_backend()]);
    command
}

/// Hadoop's own server on a free loopback port; `HadoopServer.java` lists its arguments.
pub fn hadoop_server() -> Command {
    java("ringcall.HadoopServer")
}

/// Runs the `main` of a class from `tests/java` or from Hadoop.
pub fn java(class: &str) -> Command {
    let mut command = jvm();
    command.arg(class);
    command
}

/// A JVM with Hadoop and `tests/java` on its class path. Add its options, then the class.
pub fn jvm() -> Command {
    static CLASSES: OnceLock<PathBuf> = OnceLock::new();
    let classes = CLASSES.get_or_init(compile_java).clone();
    let mut command = create_isolated_command("java");
    command
        .env("LC_ALL", "C.UTF-8")
        .args(FAST_STARTUP_FLAGS)
        .arg("-Dslf4j.internal.verbosity=ERROR");
    command.arg("-cp").arg(
        env::join_paths([classes, get_java_source_directory(), get_hadoop_class_path()]).unwrap(),
    );
    command
}

/// The Python interpreter that has the packages of `tests/requirements.txt`.
pub fn python() -> Command {
    create_isolated_command(find_in_cache("venv/bin/python"))
}

const FAST_STARTUP_FLAGS: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// Creates a command without the `HADOOP_*` variables, which name the user's cluster and credentials.
fn create_isolated_command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("HADOOP_") {
            command.env_remove(name);
        }
    }
    command
}

/// Returns the path of the executable of target `name`, whose `kind` is `bin` or `example`.
fn find_executable(kind: &str, name: &str) -> PathBuf {
    static BUILD_MESSAGES: OnceLock<Vec<serde_json::Value>> = OnceLock::new();
    BUILD_MESSAGES
        .get_or_init(build_executables)
        .iter()
        .filter(|message| message["target"]["name"] == name && message["target"]["kind"][0] == kind)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .unwrap_or_else(|| panic!("the workspace has no {kind} named {name}"))
}

/// Brings every binary and example up to date, and returns cargo's JSON messages.
fn build_executables() -> Vec<serde_json::Value> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    // There is no timeout, because the duration of a cold build is unbounded.
    let output = Command::new(env!("CARGO"))
        .args(["build", "--message-format=json-render-diagnostics", "--profile", profile])
        // This selection has the features of `cargo test --workspace`, so it reuses that build.
        .args(["--workspace", "--bins", "--examples"])
        .current_dir(repository_root())
        .output()
        .expect("running cargo");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cargo build failed:\n{stderr}");
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// Compiles all of `tests/java` into a directory named by the hash of the sources, unless it exists.
fn compile_java() -> PathBuf {
    let sources = list_java_files(&get_java_source_directory());
    let mut hasher = DefaultHasher::new();
    for source in &sources {
        fs::read(source).unwrap().hash(&mut hasher);
    }

    let parent = repository_root().join("target/java");
    let classes = parent.join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&parent).unwrap();
    let lock = File::create(parent.join("lock")).unwrap();
    lock.lock().unwrap();
    if !classes.exists() {
        let partial = tempfile::tempdir_in(&parent).unwrap();
        let mut javac = Command::new("javac");
        javac.args(FAST_STARTUP_FLAGS.map(|flag| format!("-J{flag}")));
        javac.args(["-encoding", "UTF-8", "-proc:none", "-cp"]).arg(get_hadoop_class_path());
        capture_stdout(javac.arg("-d").arg(partial.path()).args(sources));
        fs::rename(partial.keep(), &classes).unwrap();
    }
    classes
}

fn list_java_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_java_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "java") {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn get_java_source_directory() -> PathBuf {
    repository_root().join("tests/java")
}

fn get_hadoop_class_path() -> PathBuf {
    find_in_cache("hadoop-3.5.0").join("*")
}

/// Returns the path of `name` in the cache directory that `tests/setup.sh` fills.
fn find_in_cache(name: &str) -> PathBuf {
    let configured = env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty());
    let default = || env::home_dir().expect("the user has a home directory").join(".cache");
    let path = configured.map_or_else(default, PathBuf::from).join("ringcall").join(name);
    assert!(path.exists(), "{} is missing: tests/run installs it", path.display());
    path
}
