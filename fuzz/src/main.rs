//! Fuzzes the target that `RINGCALL_FUZZ_TARGET` names. All targets share one binary and one build.

#![no_main]

#[path = "../../tests/fuzz/targets.rs"]
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let requested = std::env::var("RINGCALL_FUZZ_TARGET").unwrap_or_default();
    let entry = targets::TARGETS.iter().find(|(name, _)| *name == requested);
    entry.unwrap_or_else(|| panic!("tests/fuzz/targets.rs has no target {requested:?}")).1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
