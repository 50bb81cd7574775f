//! Properties of the test run: the checkout, the I/O backend and the CPU cores.

use std::env;
use std::path::Path;

/// The root directory of the checkout.
pub fn repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is tests/support")
}

/// The I/O backend under test, as a value for `--io`: `RINGCALL_TEST_IO`, by default `auto`.
pub fn io_backend() -> &'static str {
    let requested = env::var("RINGCALL_TEST_IO").unwrap_or_else(|_| "auto".into());
    let backend = ["auto", "uring", "epoll"].into_iter().find(|name| *name == requested);
    backend.unwrap_or_else(|| panic!("RINGCALL_TEST_IO is {requested:?}, not auto, uring or epoll"))
}

/// Returns the first `count` cores of this process's affinity mask, as a value for `--cores`.
pub fn select_cores(count: usize) -> String {
    let cores = core_affinity::get_core_ids().unwrap();
    assert!(cores.len() >= count, "this test needs {count} cores, but has {}", cores.len());
    cores[..count].iter().map(|core| core.id.to_string()).collect::<Vec<_>>().join(",")
}
