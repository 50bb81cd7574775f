//! Non-blocking calls on connected TCP sockets.

use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

/// The flags of every send: a slow peer must not block the event loop, and a closed one must not
/// raise `SIGPIPE`.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// A smaller window may be the result of rounding up to the window scale.
const MIN_OPEN_WINDOW_BYTES: u32 = 4 << 10;
/// `TCP_CLOSE`: the state of a socket after a reset or a keep-alive timeout.
const TCP_STATE_CLOSED: u8 = 7;

/// The receiving side of a socket, as the kernel reports it.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveStatus {
    /// The bytes in the socket buffer.
    pub queued_bytes: usize,
    /// Whether the advertised TCP window lets the peer send. Before Linux 6.2, which does not report
    /// the window, this holds only if the socket buffer is empty.
    pub is_window_open: bool,
}

/// Receives into `buffer`. Returns the byte count, which is 0 at the end of the stream.
#[inline]
pub(crate) fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buffer, RecvFlags::DONTWAIT)?.0)
}

/// Like [`receive`], but returns the part of `buffer` that it has initialized.
pub(crate) fn receive_uninit<'a>(
    socket: BorrowedFd<'_>,
    buffer: &'a mut [MaybeUninit<u8>],
) -> io::Result<&'a [u8]> {
    let ((received, _), _) = rustix::net::recv(socket, buffer, RecvFlags::DONTWAIT)?;
    Ok(received)
}

/// Returns 1 if a byte is queued, and 0 at the end of the stream. It consumes nothing.
pub(crate) fn peek_byte(socket: BorrowedFd<'_>) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, &mut [0_u8], RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0)
}

/// Sends as much of `bytes` as fits in the socket buffer, and returns the byte count.
#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SEND_FLAGS)?)
}

/// Like [`send`], for the concatenation of `slices`.
pub(crate) fn send_vectored(socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    if let [slice] = slices {
        return send(socket, slice);
    }
    Ok(rustix::net::sendmsg(socket, slices, &mut SendAncillaryBuffer::default(), SEND_FLAGS)?)
}

/// Returns `None` if the connection has been reset.
pub(crate) fn get_receive_status(socket: BorrowedFd<'_>) -> Option<ReceiveStatus> {
    // SAFETY: all zeros is a valid `tcp_info`.
    let mut info: libc::tcp_info = unsafe { mem::zeroed() };
    let mut len = size_of_val(&info) as libc::socklen_t;
    let fd = socket.as_raw_fd();
    // SAFETY: the kernel writes at most `len` bytes to `info`.
    unsafe {
        libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len)
    };
    let queued_bytes = rustix::io::ioctl_fionread(socket).unwrap_or(0) as usize;
    let is_window_open = queued_bytes == 0 || info.tcpi_rcv_wnd >= MIN_OPEN_WINDOW_BYTES;
    (info.tcpi_state != TCP_STATE_CLOSED).then_some(ReceiveStatus { queued_bytes, is_window_open })
}

/// The bytes in the send queue that the peer has not acknowledged.
pub(crate) fn get_unacknowledged_bytes(socket: BorrowedFd<'_>) -> u64 {
    let mut byte_count: libc::c_int = 0;
    // SAFETY: `TIOCOUTQ` writes one `c_int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut byte_count) };
    byte_count as u64
}
