//! Runs a program on a pseudoterminal.

use std::fs::File;
use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use rustix::pty::{self, OpenptFlags};

use crate::process::KillOnDrop;

/// Runs `command` to completion with a terminal as stdout and stderr, and returns its exit status
/// and output. The terminal's translation of `\n` to `\r\n` is reverted.
#[track_caller]
pub fn capture_terminal(mut command: Command) -> (ExitStatus, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let controller = pty::openpt(flags).unwrap();
    pty::unlockpt(&controller).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&controller, flags).unwrap();
    command.stdin(Stdio::null()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let mut child = KillOnDrop(command.spawn().unwrap());
    // Reading ends with EIO once no process has the terminal open.
    drop(command);
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        File::from(controller).read_to_end(&mut bytes).ok();
        bytes
    });
    let status = child.wait();
    (status, String::from_utf8(reader.join().unwrap()).unwrap().replace("\r\n", "\n"))
}
