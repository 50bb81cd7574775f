//! How the commands that print a result end.

use std::io::{self, BufWriter, Write};

use clap::error::ErrorKind;
use ringcall::dynamic::escape_for_terminal;

/// Runs `write` on buffered stdout. A reader that has closed the pipe is not an error.
pub fn write_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints `error`, and exits with status 2.
pub fn exit_with_usage_error(error: &anyhow::Error) -> ! {
    let message = escape_for_terminal(&format!("{error:#}\n"));
    clap::Error::raw(ErrorKind::InvalidValue, message).exit()
}
