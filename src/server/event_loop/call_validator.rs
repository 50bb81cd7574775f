//! The checks that a parsed call must pass before it is queued or forwarded.

use ringcall_proto::wire::RequestHeader;
use ringcall_proto::{RemoteException, Target};

use crate::call::ConnectionInfo;
use crate::server::dispatch::completion::describe_shutdown;
use crate::server::metrics::{CoreMetrics, Escaped, ServerEvent, ThrottledLog};

/// Hadoop's audit log keeps 128 bytes of a caller context by default.
const MAX_CALLER_CONTEXT_BYTES: usize = 16 << 10;

pub(super) struct CallValidator<'a> {
    metrics: &'a CoreMetrics,
    denial_log: ThrottledLog,
    pub(super) is_draining: bool,
}

impl<'a> CallValidator<'a> {
    pub(super) fn new(metrics: &'a CoreMetrics) -> Self {
        Self { metrics, denial_log: ThrottledLog::default(), is_draining: false }
    }

    #[inline(always)]
    pub(super) fn check_call(
        &mut self,
        info: &ConnectionInfo,
        target: &Target,
        header: &RequestHeader<'_>,
        now_ns: u64,
    ) -> Result<(), RemoteException> {
        if self.is_draining
            || header.caller_context.is_some()
            || info.caller.authorization.is_some()
        {
            self.check_slow_path(info, &target.protocol, header.caller_context, now_ns)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn check_slow_path(
        &mut self,
        info: &ConnectionInfo,
        protocol: &str,
        caller_context: Option<&[u8]>,
        now_ns: u64,
    ) -> Result<(), RemoteException> {
        if self.is_draining {
            return Err(describe_shutdown());
        }
        if let Some(context) = caller_context.filter(|bytes| bytes.len() > MAX_CALLER_CONTEXT_BYTES)
        {
            return Err(RemoteException::not_run(format!(
                "the caller context has {} bytes, and the limit is {MAX_CALLER_CONTEXT_BYTES}",
                context.len()
            )));
        }
        info.caller.authorize_protocol(protocol).inspect_err(|denial| {
            self.metrics.count_event(ServerEvent::NotAuthorized);
            let line = format_args!("refused a call: {}", Escaped(denial.message()));
            self.denial_log.warn(now_ns, line);
        })
    }
}
