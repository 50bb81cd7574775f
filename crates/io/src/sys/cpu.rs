//! The CPU affinity and the scheduling policy of threads.

use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io, mem, thread};

use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A list of cores in the syntax of `taskset`: `0`, `0,2-3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cores(Vec<usize>);

impl Cores {
    /// The cores' numbers, in ascending order.
    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_core =
            |text: &str| text.trim().parse::<usize>().ok().filter(|&core| core < CpuSet::MAX_CPU);
        let mut cores = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (parse_core(first), parse_core(last)) {
                (Some(first), Some(last)) if first <= last => cores.extend(first..=last),
                _ => {
                    return Err(format!(
                        "{item:?} is not a core or a range; write a list such as 0,2-3"
                    ));
                }
            }
        }
        cores.sort_unstable();
        cores.dedup();
        Ok(Self(cores))
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

/// Returns one entry for each event loop, with the core to pin it to: the `requested` cores, or
/// else all in the affinity mask.
///
/// If the cgroup's CPU quota is below the size of the mask, there is one unpinned loop for each CPU
/// of the quota. Otherwise every container on the host would compete for its first cores.
pub fn select_loop_cores(requested: Option<&Cores>) -> io::Result<Vec<Option<usize>>> {
    let allowed = get_thread_cores(None)?;
    if let Some(core) =
        requested.into_iter().flat_map(Cores::as_slice).find(|core| !allowed.0.contains(core))
    {
        let message = format!("core {core} is not available; this process may use {allowed}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let quota = thread::available_parallelism().map_or(allowed.0.len(), NonZero::get);
    Ok(match requested {
        None if quota < allowed.0.len() => vec![None; quota],
        _ => requested.unwrap_or(&allowed).0.iter().copied().map(Some).collect(),
    })
}

/// Restricts the calling thread to `cores`.
///
/// # Panics
/// If a core's number is too large for [`Cores`].
pub fn set_thread_cores(cores: &[usize]) -> io::Result<()> {
    let mut mask = CpuSet::new();
    for &core in cores {
        mask.set(core);
    }
    Ok(sched_setaffinity(None, &mask)?)
}

/// The affinity mask of `thread`, or of the calling thread.
fn get_thread_cores(thread: Option<Pid>) -> io::Result<Cores> {
    let mask = sched_getaffinity(thread)?;
    Ok(Cores((0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect()))
}

/// Restores the calling thread's affinity to all of the process's cores, with normal scheduling.
///
/// A thread or process that a handler starts inherits the handler's single core. Call this at the
/// start of such a thread.
pub fn unpin_thread() -> io::Result<()> {
    // The process ID identifies the main thread, which is never pinned.
    set_thread_cores(get_thread_cores(Some(getpid()))?.as_slice())?;
    set_scheduling(Scheduling::Normal);
    Ok(())
}

/// How a thread shares its core.
#[derive(Clone, Copy)]
pub enum Scheduling {
    /// The kernel's default.
    Normal,
    /// Preempts the running thread when it wakes. Its share of CPU time is unchanged.
    LowLatency,
    /// Does not preempt when it wakes, so that the thread that woke it can finish a batch.
    Batch,
}

/// Sets the calling thread's scheduling policy, unless the operator has chosen one other than
/// `SCHED_OTHER` or `SCHED_BATCH`. It affects only latency, so a failure is ignored.
pub fn set_scheduling(scheduling: Scheduling) {
    let (policy, time_slice) = match scheduling {
        Scheduling::Normal => (libc::SCHED_OTHER, Duration::ZERO),
        Scheduling::LowLatency => (libc::SCHED_OTHER, Duration::from_micros(100)),
        Scheduling::Batch => (libc::SCHED_BATCH, Duration::ZERO),
    };
    // SAFETY: all zeros is a valid `sched_attr`.
    let mut attributes: libc::sched_attr = unsafe { mem::zeroed() };
    // SAFETY: the kernel writes at most `size_of_val(&attributes)` bytes.
    let status = unsafe {
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0)
    };
    if status == 0
        && matches!(attributes.sched_policy as i32, libc::SCHED_OTHER | libc::SCHED_BATCH)
    {
        attributes.sched_policy = policy as u32;
        attributes.sched_runtime = time_slice.as_nanos() as u64;
        // SAFETY: the kernel reads `attributes.size` bytes, and has set that field itself.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_lists_parse_in_taskset_syntax() {
        assert_eq!("3, 0,2-3".parse::<Cores>().unwrap().as_slice(), [0, 2, 3]);
        for invalid in ["", "a", "3-1", "0,", "0-99999999999"] {
            assert!(invalid.parse::<Cores>().is_err(), "{invalid}");
        }
    }

    #[test]
    fn unpin_thread_restores_affinity_of_process() {
        let allowed = get_thread_cores(None).unwrap();
        thread::spawn(move || {
            set_thread_cores(&allowed.0[..1]).unwrap();
            assert_eq!(get_thread_cores(None).unwrap().0, allowed.0[..1]);
            unpin_thread().unwrap();
            assert_eq!(get_thread_cores(None).unwrap(), allowed);
        })
        .join()
        .unwrap();
    }
}
