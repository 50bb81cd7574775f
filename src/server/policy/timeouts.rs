//! Decides when a client has stalled. Each connection's timers run independently of all others.
//!
//! A client is behind by its *lag*: the time that has passed, less the time that its bytes would
//! take at the minimum rate.

use std::time::Duration;

use crate::server::limits::Limits;
use crate::server::metrics::CloseReason;

const MIN_BYTES_PER_SECOND: f64 = 16384.0;
/// How long a client that has all its responses gets to close its side first.
const LINGER_TIMEOUT: Duration = Duration::from_millis(500);
/// While calls wait for response memory, the write timeout is divided by this, and a client must
/// read at a rate that would empty its send buffer in [`SHORTAGE_DRAIN_SECONDS`].
const SHORTAGE_TIMEOUT_DIVISOR: u32 = 12;
const SHORTAGE_DRAIN_SECONDS: f64 = 10.0;

/// What the event loop sees of a connection at one check.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ConnectionStatus {
    /// The server waits for the client to identify itself, or for a lookup about the client.
    pub(crate) is_handshaking: bool,
    /// The server has sent its last byte, and waits for the client to close.
    pub(crate) is_lingering: bool,
    /// Whether the client has acknowledged every byte. It matters only while lingering.
    pub(crate) is_delivered: bool,
    pub(crate) has_partial_frame: bool,
    /// The client cannot make progress until the server reads. A paused connection is not blocked
    /// while its frame is incomplete and its receive window is open.
    pub(crate) is_blocked_by_server: bool,
    pub(crate) frame_count: u32,
    /// All bytes that have reached this host, including those in the socket buffer.
    pub(crate) arrived_bytes: u64,
    /// All bytes that the client has acknowledged.
    pub(crate) delivered_bytes: u64,
    pub(crate) unsent_bytes: usize,
    /// The connection holds response memory that waiting calls need.
    pub(crate) delays_other_calls: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TimeoutStatus {
    Pending,
    /// With the text for the log.
    Expired(CloseReason, &'static str),
    LingerEnded,
}

/// One connection's timers.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    /// `frame_count`, `arrived_bytes` and `delivered_bytes` at the previous check.
    previous: Option<(u32, u64, u64)>,
    handshake_time: Duration,
    read_lag: Duration,
    write_lag: Duration,
    shortage_lag: Duration,
    linger_time: Duration,
}

/// The interval between checks that meets each timeout to within a quarter.
pub(crate) fn get_check_interval(limits: &Limits) -> Duration {
    let shortest = limits.handshake_timeout.min(limits.read_timeout).min(limits.write_timeout);
    (shortest / 4).clamp(Duration::from_millis(10), LINGER_TIMEOUT / 2)
}

impl Timers {
    /// `elapsed` is the time since the previous check. The first check only starts the timers.
    pub(crate) fn check_timeouts(
        &mut self,
        status: &ConnectionStatus,
        elapsed: Duration,
        limits: &Limits,
    ) -> TimeoutStatus {
        let current = (status.frame_count, status.arrived_bytes, status.delivered_bytes);
        let Some((frame_count, arrived_bytes, delivered_bytes)) = self.previous.replace(current)
        else {
            return TimeoutStatus::Pending;
        };
        let arrived_bytes = status.arrived_bytes.saturating_sub(arrived_bytes) as f64;
        let delivered_bytes = status.delivered_bytes.saturating_sub(delivered_bytes) as f64;
        let advance = |timer: &mut Duration, is_running: bool, credit_seconds: f64| {
            *timer = match is_running {
                true => (*timer + elapsed).saturating_sub(Duration::from_secs_f64(credit_seconds)),
                false => Duration::ZERO,
            };
        };

        if !status.is_blocked_by_server {
            let is_same_frame = status.has_partial_frame && status.frame_count == frame_count;
            advance(&mut self.read_lag, is_same_frame, arrived_bytes / MIN_BYTES_PER_SECOND);
            advance(&mut self.handshake_time, status.is_handshaking, 0.0);
        }
        let is_sending = status.unsent_bytes > 0;
        advance(&mut self.write_lag, is_sending, delivered_bytes / MIN_BYTES_PER_SECOND);
        let shortage_rate =
            MIN_BYTES_PER_SECOND.max(status.unsent_bytes as f64 / SHORTAGE_DRAIN_SECONDS);
        advance(&mut self.shortage_lag, is_sending, delivered_bytes / shortage_rate);
        advance(&mut self.linger_time, status.is_lingering && !is_sending, 0.0);

        let linger_timeout =
            if status.is_delivered { LINGER_TIMEOUT } else { limits.write_timeout };
        if self.handshake_time > limits.handshake_timeout {
            let text = "the handshake exceeded ringcall.server.handshake.timeout";
            TimeoutStatus::Expired(CloseReason::HandshakeTimeout, text)
        } else if self.read_lag > limits.read_timeout {
            let text = "the client stalled within a frame (ringcall.server.read.timeout)";
            TimeoutStatus::Expired(CloseReason::ReadTimeout, text)
        } else if self.write_lag > limits.write_timeout {
            let text = "the client does not read its responses (ringcall.server.write.timeout)";
            TimeoutStatus::Expired(CloseReason::WriteTimeout, text)
        } else if status.delays_other_calls
            && self.shortage_lag > limits.write_timeout / SHORTAGE_TIMEOUT_DIVISOR
        {
            let text = "the client's unread responses hold memory that other calls wait for \
                        (ringcall.server.memory.bytes)";
            TimeoutStatus::Expired(CloseReason::MemoryShortage, text)
        } else if self.linger_time >= linger_timeout {
            TimeoutStatus::LingerEnded
        } else {
            TimeoutStatus::Pending
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks once a second, and returns the second and the reason of the first expiry.
    fn find_expiry(get_status: impl Fn(u64) -> ConnectionStatus) -> Option<(u64, CloseReason)> {
        let mut timers = Timers::default();
        (0..1000).find_map(|second| {
            let status = get_status(second);
            match timers.check_timeouts(&status, Duration::from_secs(1), &Limits::default()) {
                TimeoutStatus::Expired(reason, _) => Some((second, reason)),
                _ => None,
            }
        })
    }

    #[test]
    fn read_timeout_measures_the_lag_behind_the_minimum_rate() {
        let find_expiry_at = |bytes_per_second: u64| {
            find_expiry(|second| ConnectionStatus {
                has_partial_frame: true,
                arrived_bytes: second * bytes_per_second,
                ..ConnectionStatus::default()
            })
        };
        assert_eq!(find_expiry_at(0), Some((31, CloseReason::ReadTimeout)));
        assert_eq!(find_expiry_at(8192), Some((61, CloseReason::ReadTimeout)));
        assert_eq!(find_expiry_at(16384), None);
    }

    #[test]
    fn read_and_handshake_timeouts_stop_while_the_server_blocks_the_client() {
        let expiry = find_expiry(|second| ConnectionStatus {
            is_handshaking: true,
            has_partial_frame: true,
            is_blocked_by_server: (11..=110).contains(&second),
            ..ConnectionStatus::default()
        });
        assert_eq!(expiry, Some((131, CloseReason::HandshakeTimeout)));
    }

    #[test]
    fn complete_frames_reset_the_read_timeout() {
        let expiry = find_expiry(|second| ConnectionStatus {
            has_partial_frame: true,
            frame_count: second as u32 / 20,
            ..ConnectionStatus::default()
        });
        assert_eq!(expiry, None);
    }

    #[test]
    fn write_timeout_is_shorter_only_while_other_calls_wait_for_memory() {
        let find_expiry_at = |bytes_per_second: u64, delays_other_calls| {
            find_expiry(|second| ConnectionStatus {
                unsent_bytes: 10 << 20,
                delivered_bytes: second * bytes_per_second,
                delays_other_calls,
                ..ConnectionStatus::default()
            })
        };
        assert_eq!(find_expiry_at(0, false), Some((61, CloseReason::WriteTimeout)));
        assert_eq!(find_expiry_at(16384, false), None);
        assert_eq!(find_expiry_at(16384, true), Some((6, CloseReason::MemoryShortage)));
        assert_eq!(find_expiry_at(1 << 20, true), None);
    }

    #[test]
    fn lingering_ends_early_only_when_the_client_has_every_byte() {
        let mut timers = Timers::default();
        let mut check = |is_delivered| {
            let status =
                ConnectionStatus { is_lingering: true, is_delivered, ..Default::default() };
            timers.check_timeouts(&status, Duration::from_secs(1), &Limits::default())
        };
        assert_eq!([check(false), check(false)], [TimeoutStatus::Pending, TimeoutStatus::Pending]);
        assert_eq!(check(true), TimeoutStatus::LingerEnded);
    }
}
