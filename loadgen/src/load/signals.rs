//! The signals that end a run early. They are caught until its results are saved.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use procfs::process::Process;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Dropping it lets the signals end the process again.
pub struct SignalGuard {
    pub interrupted: Arc<AtomicBool>,
    is_dropped: Arc<AtomicBool>,
}

impl SignalGuard {
    pub fn install() -> io::Result<Self> {
        let guard = Self { interrupted: Arc::default(), is_dropped: Arc::default() };
        // `nohup` starts a process with SIGHUP ignored, and it must stay ignored.
        let ignored_mask = Process::myself().and_then(|it| it.status()).map_or(0, |it| it.sigign);
        let hangup = Some(SIGHUP).filter(|signal| ignored_mask & (1 << (signal - 1)) == 0);
        for signal in [SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup) {
            signal_hook::flag::register_conditional_default(signal, guard.is_dropped.clone())?;
            signal_hook::flag::register(signal, guard.interrupted.clone())?;
        }
        Ok(guard)
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.is_dropped.store(true, SeqCst);
    }
}
