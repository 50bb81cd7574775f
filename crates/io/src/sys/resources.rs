//! Process-wide resources. Only binaries may call these functions.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the process's soft limit on file descriptors to its hard limit, as a JVM does.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// Returns the free pages of the C library's heap to the kernel. The time grows with the heap.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no precondition, and changes only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
