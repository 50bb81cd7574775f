//! Keeps the log's order between calls whose results depend on it, while all others run
//! concurrently. Each call requests locks on its paths and their ancestors in the order of the log,
//! and is sent once it has them all. A call waits only for earlier ones, so there is no deadlock.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

/// Of two locks of one call on one path, the greater suffices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// On an ancestor.
    Traverse,
    /// On an ancestor that `mkdirs` or `create` may create.
    Create,
    /// On a path that is read, or that must exist because it is the parent of a destination.
    Read,
    Write,
}

/// Paths with equal hashes share a lock, which only adds ordering.
#[derive(Clone, Copy)]
pub struct Lock {
    path_hash: u64,
    mode: LockMode,
}

/// The modes in which a call locks a path, its parent, and its other ancestors.
#[derive(Clone, Copy)]
pub struct PathAccess {
    pub path: LockMode,
    pub parent: LockMode,
    pub ancestors: LockMode,
}

#[derive(Default)]
pub struct PathLocks(HashMap<u64, LockQueue>);

#[derive(Default)]
struct LockQueue {
    holder_counts: ModeCounts,
    /// Of the holders and the waiters.
    total_counts: ModeCounts,
    /// The slot and the mode of each waiting call.
    waiters: VecDeque<(u32, LockMode)>,
}

#[derive(Default, PartialEq)]
struct ModeCounts([u32; 4]);

impl ModeCounts {
    fn conflicts_with(&self, mode: LockMode) -> bool {
        let [traverse, create, read, write] = self.0;
        match mode {
            LockMode::Traverse => write > 0,
            LockMode::Create => read + write > 0,
            LockMode::Read => create + write > 0,
            LockMode::Write => traverse + create + read + write > 0,
        }
    }
}

impl PathAccess {
    /// Adds the locks for `path` to `locks`, which holds those of one call.
    pub fn add_locks(self, path: &[u8], locks: &mut Vec<Lock>) {
        let earlier_count = locks.len();
        let names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
        let mut remaining_count = names.clone().count() + 1;
        let mut path_hash = 0;
        for name in [&b""[..]].into_iter().chain(names) {
            path_hash = FixedState::default().hash_one((path_hash, name));
            remaining_count -= 1;
            let mode = match remaining_count {
                0 => self.path,
                _ if name.is_empty() => LockMode::Traverse,
                1 => self.parent,
                _ => self.ancestors,
            };
            match locks[..earlier_count].iter_mut().find(|lock| lock.path_hash == path_hash) {
                Some(lock) => lock.mode = lock.mode.max(mode),
                None => locks.push(Lock { path_hash, mode }),
            }
        }
    }
}

impl PathLocks {
    /// Returns the number of `locks` for which the call in `slot` must wait.
    pub fn acquire(&mut self, slot: u32, locks: &[Lock]) -> usize {
        let mut missing_count = 0;
        for &Lock { path_hash, mode } in locks {
            let queue = self.0.entry(path_hash).or_default();
            if queue.total_counts.conflicts_with(mode) {
                queue.waiters.push_back((slot, mode));
                missing_count += 1;
            } else {
                queue.holder_counts.0[mode as usize] += 1;
            }
            queue.total_counts.0[mode as usize] += 1;
        }
        missing_count
    }

    /// Releases `locks`, which are all held, and calls `grant` with the slot of each new holder.
    pub fn release(&mut self, locks: &[Lock], mut grant: impl FnMut(u32)) {
        for &Lock { path_hash, mode } in locks {
            let Entry::Occupied(mut entry) = self.0.entry(path_hash) else {
                unreachable!("a held lock has a queue")
            };
            let LockQueue { holder_counts, total_counts, waiters } = entry.get_mut();
            holder_counts.0[mode as usize] -= 1;
            total_counts.0[mode as usize] -= 1;
            while let Some((slot, mode)) =
                waiters.pop_front_if(|(_, mode)| !holder_counts.conflicts_with(*mode))
            {
                holder_counts.0[mode as usize] += 1;
                grant(slot);
            }
            if *total_counts == ModeCounts::default() {
                entry.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LockMode::{Read, Traverse, Write};
    use super::*;

    fn list_locks(path: &str, is_write: bool) -> Vec<Lock> {
        let mode = if is_write { Write } else { Read };
        let mut locks = Vec::new();
        PathAccess { path: mode, parent: Traverse, ancestors: Traverse }
            .add_locks(path.as_bytes(), &mut locks);
        locks
    }

    #[test]
    fn siblings_and_reads_do_not_wait() {
        let mut locks = PathLocks::default();
        for (path, is_write) in [("/a/b", true), ("/a/c", true), ("/a", false), ("/a/", false)] {
            assert_eq!(locks.acquire(0, &list_locks(path, is_write)), 0, "{path}");
        }
    }

    #[test]
    fn dependent_calls_run_in_order_and_all_calls_finish() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let generate_call = |_| {
                let names = (0..random.u32(..4)).map(|_| format!("/{}", random.char('a'..='c')));
                (names.collect::<String>(), random.bool())
            };
            let calls: Vec<_> = (0..40).map(generate_call).collect();
            let covers = |(path, is_write): &(String, bool), (other, _): &(String, bool)| {
                *is_write && other.starts_with(path)
            };
            let mut locks = PathLocks::default();
            let mut missing_counts = Vec::new();
            let mut finished = vec![false; calls.len()];
            while finished.contains(&false) {
                let mut running = Vec::from_iter(0..missing_counts.len());
                running.retain(|slot| missing_counts[*slot] == 0 && !finished[*slot]);
                for &slot in &running {
                    for earlier in (0..slot).filter(|earlier| !finished[*earlier]) {
                        let is_dependent = covers(&calls[slot], &calls[earlier])
                            || covers(&calls[earlier], &calls[slot]);
                        assert!(!is_dependent, "seed {seed}: {slot} overtakes {earlier}");
                    }
                }
                let next = missing_counts.len();
                if next < calls.len() && (running.is_empty() || random.u32(..3) > 0) {
                    let (path, is_write) = &calls[next];
                    missing_counts.push(locks.acquire(next as u32, &list_locks(path, *is_write)));
                } else {
                    let slot = random.choice(running).expect("there is no deadlock");
                    let held = list_locks(&calls[slot].0, calls[slot].1);
                    locks.release(&held, |granted| missing_counts[granted as usize] -= 1);
                    finished[slot] = true;
                }
            }
            assert!(locks.0.is_empty());
        }
    }
}
