//! What a gateway reports about each call that has ended.

use std::time::Duration;

use crate::call::Call;

/// Receives each call on its event loop, so it must not block.
pub trait AccessLog: Send + Sync {
    /// Records one call.
    fn record_call(&self, entry: &AccessEntry<'_>);
}

/// One call. A wrapped frame of a token connection counts as one.
#[derive(Debug)]
pub struct AccessEntry<'a> {
    /// The caller, the method and the client's caller context.
    pub call: &'a Call,
    /// The path that a method of `ClientProtocol` acts on.
    pub src: Option<&'a [u8]>,
    /// Its second path.
    pub dst: Option<&'a [u8]>,
    /// The upstream of the last attempt.
    pub upstream: Option<&'a str>,
    /// The class of the exception, if the call failed.
    pub exception: Option<&'a str>,
    /// From the call's arrival until its last attempt.
    pub queue_time: Duration,
    /// The duration of that attempt.
    pub upstream_time: Duration,
    /// The size of the request, without its headers.
    pub request_bytes: usize,
    /// The size of the response, without its header.
    pub response_bytes: usize,
}
