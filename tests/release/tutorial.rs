//! Builds and runs the code blocks of the README's "Write a service".

use std::fs;
use std::path::Path;
use std::process::Command;

use ringcall_test_support::{ServerProcess, capture_stdout, java};

use crate::{TARGET_DIRECTORY, run_cargo};

/// Builds the service in `directory`, a sibling of `checkout`, and calls it.
pub fn build_and_call_service(checkout: &Path, directory: &Path, ringcall: &Path) {
    let readme = fs::read_to_string(checkout.join("README.md")).unwrap();
    let (_, section) = readme.split_once("## Write a service\n").expect("the tutorial's heading");
    let blocks = section.split("```").skip(1).step_by(2);
    let mut blocks = blocks.map(|block| block.split_once('\n').unwrap().1);

    fs::create_dir_all(directory.join("src")).unwrap();
    for file in ["Cargo.toml", "lookup.proto", "build.rs", "src/main.rs"] {
        fs::write(directory.join(file), blocks.next().unwrap().replace(":9010", ":0")).unwrap();
    }
    // These versions are already downloaded and built.
    fs::copy(checkout.join("Cargo.lock"), directory.join("Cargo.lock")).unwrap();
    let log = run_cargo(directory, &["build", "--offline"]);
    assert!(!log.contains("warning: `lookup`"), "{log}");
    let server =
        ServerProcess::start(&mut Command::new(format!("{TARGET_DIRECTORY}/debug/lookup")));
    let address = server.address().to_string();

    let (command_line, expected_stdout) = blocks.next().unwrap().split_once('\n').unwrap();
    let command_line =
        command_line.replace("$ ringcall", r#""$0""#).replace("127.0.0.1:9010", &address);
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().args(["-c", &command_line]).arg(ringcall).current_dir(directory);
    assert_eq!(capture_stdout(&mut shell), expected_stdout);

    let stdout =
        capture_stdout(java("ringcall.LookupClient").args([&address, "/user/bob", "/tmp"]));
    assert_eq!(stdout, "bob\njava.io.FileNotFoundException\n");
}
