//! A crate outside this workspace, which depends on ringcall as a user's would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringcall_test_support::{ServerProcess, repository_root};

/// A generated crate. It shares this workspace's lock file and target directory, so that it builds
/// quickly and offline.
pub struct UserCrate {
    name: &'static str,
    pub directory: PathBuf,
}

impl UserCrate {
    pub fn new(name: &'static str) -> Self {
        let user_crate =
            Self { name, directory: Path::new(env!("CARGO_TARGET_TMPDIR")).join(name) };
        user_crate.write(
            "Cargo.lock",
            &fs::read_to_string(repository_root().join("Cargo.lock")).unwrap(),
        );
        let ringcall = repository_root().display();
        let manifest = format!(
            r#"
            package = {{ name = "{name}", edition = "2024" }}
            dependencies.ringcall = {{ path = "{ringcall}", default-features = false }}
            build-dependencies.ringcall-build.path = "{ringcall}/codegen/build"
            profile.dev.debug = false
            [workspace]
            "#
        );
        user_crate.write("Cargo.toml", &manifest);
        user_crate
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.directory.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Builds the crate, asserts that it has no warnings, and starts its binary.
    pub fn start(&self) -> ServerProcess {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--offline", "--target-dir"]).arg(target).current_dir(&self.directory);
        // There is no timeout, because the duration of a cold build is unbounded.
        let output = cargo.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        assert!(!log.contains(&format!("warning: `{}`", self.name)), "{log}");
        ServerProcess::start(&mut Command::new(target.join("debug").join(self.name)))
    }
}
