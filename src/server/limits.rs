//! The limits on what clients can make a server hold.

use std::time::Duration;

use ringcall_proto::config::Configuration;
use ringcall_proto::config::{Error, MILLISECONDS, Size};
use ringcall_proto::wire::MAX_FRAME_BYTES;

/// The limits on what clients can make a server hold. Each field names its configuration key.
///
/// ```
/// let mut limits = ringcall::Limits::default();
/// limits.memory_bytes = 1 << 30;
/// let builder = ringcall::Server::builder().limits(limits);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest request frame. `ipc.maximum.data.length`, 128 MiB.
    pub request_bytes: usize,
    /// The largest response frame. `ipc.maximum.response.length`, 128 MiB.
    pub response_bytes: usize,
    /// The most memory that the lists and nested messages of one request may decode to.
    /// `ringcall.server.decoded.bytes`, 256 MiB.
    pub decoded_bytes: usize,
    /// The memory for requests, and the same again for responses. When it is used up, connections
    /// are not read and calls do not start. `ringcall.server.memory.bytes`, 256 MiB.
    pub memory_bytes: usize,
    /// The slots in a core's call queue for each of its Handlers.
    /// `ipc.server.handler.queue.size`, 512.
    pub queue_per_handler: usize,
    /// The calls in flight at which a connection is no longer read.
    /// `ringcall.server.connection.calls`, 4096.
    pub connection_calls: usize,
    /// The same for the calls that wait for a Handler or occupy one, so that one connection cannot
    /// fill the queue. It is never less than twice the number of all Handlers.
    /// `ringcall.server.connection.queued.calls`, 128.
    pub connection_queued_calls: usize,
    /// The bytes of calls in flight at which a connection is no longer read.
    /// `ringcall.server.connection.request.bytes`, 32 MiB.
    pub connection_request_bytes: usize,
    /// The bytes of unsent responses above which none of a connection's calls starts. The expected
    /// responses of its started deferred, async and spawned calls count too.
    /// `ringcall.server.connection.unsent.bytes`, 4 MiB.
    pub connection_unsent_bytes: usize,
    /// The most open connections; 0 for no limit. `ipc.server.max.connections`, 0.
    pub connections: usize,
    /// The connections that the kernel keeps waiting to be accepted.
    /// `ipc.server.listen.queue.size`, 4096.
    pub listen_backlog: usize,
    /// How long a client has from connecting to the end of its handshake.
    /// `ringcall.server.handshake.timeout`, 30 s.
    pub handshake_timeout: Duration,
    /// How far a client may fall behind 16 KiB a second in the middle of a frame.
    /// `ringcall.server.read.timeout`, 30 s.
    pub read_timeout: Duration,
    /// How far a client may fall behind 16 KiB a second in reading its responses.
    /// `ringcall.server.write.timeout`, 60 s.
    pub write_timeout: Duration,
    /// How long a connection must have been idle to be closed when the server cannot accept another.
    /// `ringcall.server.idle.eviction.timeout`, 20 s.
    pub idle_eviction_timeout: Duration,
    /// The size of the retry cache, unless the builder is given one.
    /// `ringcall.server.retry.cache.bytes`, 64 MiB.
    pub retry_cache_bytes: usize,
    /// How long that cache keeps a result. `ringcall.server.retry.cache.expiry`, 10 minutes.
    pub retry_cache_expiry: Duration,
    /// How long an observer suspends a read whose caller has seen a later state.
    /// `ringcall.server.observer.wait`, 5 s.
    pub observer_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: MAX_FRAME_BYTES,
            response_bytes: MAX_FRAME_BYTES,
            decoded_bytes: 256 << 20,
            memory_bytes: 256 << 20,
            queue_per_handler: 512,
            connection_calls: 4096,
            connection_queued_calls: 128,
            connection_request_bytes: 32 << 20,
            connection_unsent_bytes: 4 << 20,
            connections: 0,
            listen_backlog: 4096,
            handshake_timeout: Duration::from_secs(30),
            read_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(60),
            idle_eviction_timeout: Duration::from_secs(20),
            retry_cache_bytes: 64 << 20,
            retry_cache_expiry: Duration::from_secs(600),
            observer_wait: Duration::from_secs(5),
        }
    }
}

impl Limits {
    /// These limits, overridden by the keys of `conf`. A limit that would allow no call is an error.
    pub(crate) fn with_configuration(&self, conf: &Configuration) -> Result<Self, Error> {
        const MAX_INT: usize = i32::MAX as usize;
        const RESPONSE_LENGTH: &str = "ipc.maximum.response.length";
        let count = |key, default| conf.get_within(key, default, 1..=MAX_INT);
        let bytes = |key, default| conf.get_or(key, Size(default)).map(|size| size.0);
        let frame_bytes = |key, default| {
            conf.get_within(key, Size(default), Size(1)..=Size(MAX_INT)).map(|size| size.0)
        };
        let time = |key, default| match conf.duration_or(key, MILLISECONDS, default)? {
            Duration::ZERO => Err(conf.invalid(key, "expected a time above 0")),
            time => Ok(time),
        };
        Ok(Self {
            request_bytes: frame_bytes("ipc.maximum.data.length", self.request_bytes)?,
            response_bytes: match conf.get::<i64>(RESPONSE_LENGTH) {
                // Hadoop's way to say that there is no limit.
                Ok(Some(..=0)) => MAX_INT,
                _ => frame_bytes(RESPONSE_LENGTH, self.response_bytes)?,
            },
            decoded_bytes: bytes("ringcall.server.decoded.bytes", self.decoded_bytes)?,
            memory_bytes: bytes("ringcall.server.memory.bytes", self.memory_bytes)?,
            queue_per_handler: count("ipc.server.handler.queue.size", self.queue_per_handler)?,
            connection_calls: count("ringcall.server.connection.calls", self.connection_calls)?,
            connection_queued_calls: conf
                .get_or("ringcall.server.connection.queued.calls", self.connection_queued_calls)?,
            connection_request_bytes: frame_bytes(
                "ringcall.server.connection.request.bytes",
                self.connection_request_bytes,
            )?,
            connection_unsent_bytes: bytes(
                "ringcall.server.connection.unsent.bytes",
                self.connection_unsent_bytes,
            )?,
            connections: conf.get_or("ipc.server.max.connections", self.connections)?,
            listen_backlog: conf.get_or("ipc.server.listen.queue.size", self.listen_backlog)?,
            handshake_timeout: time("ringcall.server.handshake.timeout", self.handshake_timeout)?,
            read_timeout: time("ringcall.server.read.timeout", self.read_timeout)?,
            write_timeout: time("ringcall.server.write.timeout", self.write_timeout)?,
            idle_eviction_timeout: time(
                "ringcall.server.idle.eviction.timeout",
                self.idle_eviction_timeout,
            )?,
            retry_cache_bytes: bytes("ringcall.server.retry.cache.bytes", self.retry_cache_bytes)?,
            retry_cache_expiry: time(
                "ringcall.server.retry.cache.expiry",
                self.retry_cache_expiry,
            )?,
            observer_wait: conf.duration_or(
                "ringcall.server.observer.wait",
                MILLISECONDS,
                self.observer_wait,
            )?,
        })
    }
}
