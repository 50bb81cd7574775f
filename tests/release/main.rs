//! Installation, the README's tutorial, and shell completions.

mod install;
mod tutorial;

use std::path::Path;
use std::process::Command;

use ringcall_test_support::{binary, capture_output, capture_stdout, repository_root};

/// Runs cargo in `directory` and returns its stderr. There is no timeout, because the duration of a
/// cold build is unbounded.
#[track_caller]
fn run_cargo(directory: &Path, arguments: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).current_dir(directory).env("CARGO_TARGET_DIR", TARGET_DIRECTORY);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
    let output = cargo.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "cargo {arguments:?} failed:\n{log}");
    log
}

/// Shared by all builds and kept between runs, so that only changed crates are compiled again.
const TARGET_DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/release");

#[test]
fn library_without_default_features_has_no_cli_dependencies() {
    let list_dependencies = |features| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args(["tree", "--frozen", "--package=ringcall", "--edges=no-dev", "--prefix=none"]);
        capture_stdout(tree.arg(features).current_dir(repository_root()))
    };
    let [minimal, all] = ["--no-default-features", "--all-features"].map(list_dependencies);
    for name in ["clap", "clap_complete", "protox", "signal-hook", "tracing-subscriber"] {
        let line = format!("\n{name} v");
        assert!(all.contains(&line) && !minimal.contains(&line), "{name}:\n{minimal}");
    }
}

#[test]
fn bash_completes_subcommands_and_options() {
    for (program, input, expected) in [
        ("ringcall", "se", "serve"),
        ("ringcall", "serve --lis", "--listen"),
        ("loadgen", "sw", "sweep"),
        ("loadgen", "compare --ht", "--html"),
    ] {
        let script = capture_stdout(binary(program).args(["completions", "bash"]));
        let completion_script = format!(
            r#"{script}
            COMP_WORDS=({program} {input}) COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _{program} {program} "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(
            capture_stdout(Command::new("bash").args(["-c", &completion_script])).trim(),
            expected
        );
    }
}

#[test]
fn completions_support_zsh_and_fish_and_reject_unknown_shells() {
    for program in ["ringcall", "loadgen"] {
        for (shell, start) in [("zsh", "#compdef"), ("fish", "complete -c")] {
            let script = capture_stdout(binary(program).args(["completions", shell]));
            assert!(script.contains(&format!("{start} {program}")), "{script}");
        }
        let output = capture_output(binary(program).args(["completions", "csh"]));
        assert_eq!(output.status.code(), Some(2));
    }
}
