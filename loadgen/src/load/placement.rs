//! Selects the cores of the load threads, and detects cores shared with a local server.

use std::collections::BTreeSet;

use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;
use procfs::net::{self, TcpState};
use procfs::process::{self, FDTarget, Process, Task};
use ringcall::Cores;
use ringcall_io::sys::cpu;

use crate::error::usage_error;

pub struct Placement {
    /// The core of each thread, or `None` for an unpinned thread.
    pub cores: Vec<Option<usize>>,
    /// The subset of `cores` on which the server may run.
    pub shared: Vec<usize>,
}

impl Placement {
    /// If `requested` is `None`, selects one thread on the last core that the server does not use.
    pub fn choose(requested: Option<&Cores>, server: &[SocketAddr]) -> Result<Self> {
        let server_cores = server.iter().find_map(find_local_server_cores).unwrap_or_default();
        let mut cores = cpu::select_loop_cores(requested).map_err(usage_error)?;
        if requested.is_none() {
            let best = cores
                .iter()
                .max_by_key(|core| core.is_some_and(|core| !server_cores.contains(&core)));
            cores = best.into_iter().copied().collect();
        }
        let shared =
            cores.iter().flatten().copied().filter(|core| server_cores.contains(core)).collect();
        Ok(Self { cores, shared })
    }
}

/// Returns `None` if the server is remote, or if this user cannot read its `/proc` entry.
fn find_local_server_cores(address: &SocketAddr) -> Option<BTreeSet<usize>> {
    // Only an address of this machine can be bound.
    UdpSocket::bind((address.ip(), 0)).ok()?;
    let inodes = find_listening_inodes(address.port());
    let owns_socket = |process: &Process| {
        let mut descriptors = process.fd().into_iter().flatten().flatten();
        descriptors
            .any(|fd| matches!(fd.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    let server = process::all_processes()
        .ok()?
        .flatten()
        .take_while(|_| !inodes.is_empty())
        .find(owns_socket)?;
    let masks: Vec<_> =
        server.tasks().ok()?.flatten().filter_map(|task| read_affinity(&task)).collect();
    // If the server pins some of its threads, those are the threads that process calls.
    let narrowest = masks.iter().map(Vec::len).min()?;
    Some(masks.into_iter().filter(|mask| mask.len() == narrowest).flatten().collect())
}

/// Returns the inodes of the sockets that listen on `port`.
fn find_listening_inodes(port: u16) -> Vec<u64> {
    let sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    sockets
        .filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
        .map(|socket| socket.inode)
        .collect()
}

fn read_affinity(task: &Task) -> Option<Vec<usize>> {
    let ranges = task.status().ok()?.cpus_allowed_list?;
    Some(ranges.into_iter().flat_map(|(first, last)| first as usize..=last as usize).collect())
}
