//! Installs the working tree, outside the checkout, from its packages and from a git URL.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ringcall_test_support::{ServerProcess, capture_stdout, repository_root};
use tempfile::TempDir;

use crate::{TARGET_DIRECTORY, run_cargo, tutorial};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The name and the directory of each published package.
const PACKAGES: [(&str, &str); 6] = [
    ("ringcall", "."),
    ("ringcall-build", "codegen/build"),
    ("ringcall-io", "crates/io"),
    ("ringcall-loadgen", "loadgen"),
    ("ringcall-macros", "codegen/macros"),
    ("ringcall-proto", "crates/proto"),
];

#[test]
#[ignore = "needs Java, git and minutes: run tests/run"]
fn packages_and_git_url_install_and_tutorial_runs() {
    let scratch = create_scratch_directory();
    let checkout = scratch.path().join("ringcall");
    commit_working_tree(&checkout);

    let package_root = scratch.path().join("from-packages");
    install_from_packages(&checkout, &package_root);
    assert_loadgen_calls_server_through_gateway(&package_root);

    let git_root = scratch.path().join("from-git");
    install_from_git(&checkout, &git_root);
    assert_loadgen_calls_server_through_gateway(&git_root);

    let ringcall = git_root.join("bin/ringcall");
    tutorial::build_and_call_service(&checkout, &scratch.path().join("lookup"), &ringcall);
}

/// Cargo caches builds and clones by path, so every run uses the same path.
fn create_scratch_directory() -> TempDir {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(TARGET_DIRECTORY);
    let name = format!("ringcall-release-{hash:016x}");
    // The directory still exists if an earlier run was killed.
    fs::remove_dir_all(env::temp_dir().join(&name)).ok();
    tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir().unwrap()
}

/// Makes `copy` a repository whose only commit is the working tree, untracked files included.
///
/// Modification times are preserved and the commit's date is fixed, so that cargo reuses the
/// previous run's build of unchanged sources.
fn commit_working_tree(copy: &Path) {
    let run_git = |directory: &Path, arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]);
        git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@0 +0000")));
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        capture_stdout(git.args(arguments).current_dir(directory))
    };
    let files = run_git(
        repository_root(),
        &["ls-files", "-z", "--cached", "--others", "--exclude-standard"],
    );
    let files = files.split_terminator('\0').filter(|file| repository_root().join(file).exists());
    fs::create_dir(copy).unwrap();
    let mut cp = Command::new("cp");
    cp.args(["--parents", "--no-dereference", "--preserve=timestamps", "--"]).args(files).arg(copy);
    capture_stdout(cp.current_dir(repository_root()));
    run_git(copy, &["init"]);
    run_git(copy, &["add", "--all"]);
    run_git(copy, &["commit", "--message=The working tree"]);
}

fn install_from_packages(checkout: &Path, root: &Path) {
    // Verification would compile each package once more; the installation compiles all of them.
    run_cargo(checkout, &["package", "--workspace", "--frozen", "--no-verify"]);
    fs::create_dir_all(root.join(".cargo")).unwrap();
    let mut patches = String::from("[patch.crates-io]\n");
    for (package, source_directory) in PACKAGES {
        let directory = format!("{package}-{VERSION}");
        unpack_package(&directory, &checkout.join(source_directory), root);
        for file in ["LICENSE", "README.md"] {
            let packed = fs::read(root.join(&directory).join(file)).unwrap();
            assert!(packed == fs::read(checkout.join(file)).unwrap(), "{file} of {package}");
        }
        patches += &format!("{package}.path = \"{directory}\"\n");
    }
    fs::write(root.join(".cargo/config.toml"), patches).unwrap();
    for package in ["ringcall", "ringcall-loadgen"] {
        install(root, &["--offline", "--path", &format!("{package}-{VERSION}")]);
    }
}

/// Unpacks `<name>.crate` into `root`. An archive's modification times are constant, which would
/// hide changes from cargo, so each file gets the time of its original in `source_directory`.
fn unpack_package(name: &str, source_directory: &Path, root: &Path) {
    let archive = format!("{TARGET_DIRECTORY}/package/{name}.crate");
    let paths = capture_stdout(Command::new("tar").args(["-xvzf", &archive]).current_dir(root));
    for path in paths.lines().map(Path::new) {
        // Files that cargo generates have no original.
        if let Ok(original) = source_directory.join(path.strip_prefix(name).unwrap()).metadata() {
            let file = fs::File::open(root.join(path)).unwrap();
            file.set_modified(original.modified().unwrap()).unwrap();
        }
    }
}

fn install_from_git(checkout: &Path, root: &Path) {
    fs::create_dir(root).unwrap();
    let url = format!("file://{}", checkout.display());
    install(root, &["--git", &url, "ringcall", "ringcall-loadgen"]);
}

fn install(root: &Path, source: &[&str]) {
    let options = ["install", "--debug", "--locked", "--root", root.to_str().unwrap()];
    run_cargo(root, &[&options, source].concat());
}

fn assert_loadgen_calls_server_through_gateway(root: &Path) {
    let create_command = |name| {
        let mut command = Command::new(root.join("bin").join(name));
        command.env_clear().current_dir(root);
        command
    };
    let server =
        ServerProcess::start(create_command("ringcall").args(["serve", "--listen", "127.0.0.1:0"]));
    let mut gateway = create_command("ringcall");
    gateway.args([
        "gateway",
        "--listen",
        "127.0.0.1:0",
        "--upstream",
        &server.address().to_string(),
    ]);
    let gateway = ServerProcess::start(&mut gateway);
    let mut loadgen = create_command("loadgen");
    loadgen.arg(gateway.address().to_string());
    capture_stdout(loadgen.args(["--qps", "max", "--duration", "1s", "--out", "run.json"]));
    let run: serde_json::Value =
        serde_json::from_slice(&fs::read(root.join("run.json")).unwrap()).unwrap();
    assert!(run["ok"].as_u64() > Some(0), "{run}");
}
