//! Decides whether a call that an upstream did not answer is resent.

use ringcall_proto::client_connection::{CallError, ConnectionError};
use ringcall_proto::{ErrorCode, RemoteException, class};

use super::options::GatewayOptions;
use crate::hadoop::MethodClass;

const FIRST_DELAY_NS: u64 = 50_000_000;
const MAX_DELAY_NS: u64 = 1_000_000_000;
/// A call that has lost its connection this often gets a connection of its own, because it may be
/// the cause.
const ISOLATION_LOSS_COUNT: u32 = 2;
const MAX_LOSS_COUNT: u32 = 4;

/// Why an attempt has no result.
#[derive(Debug)]
pub(crate) enum AttemptError {
    /// The upstream has responded with this exception, or has rejected the caller.
    Exception(RemoteException),
    /// The upstream has not run the call.
    NotRun,
    /// The connection has ended after the call was sent.
    Lost,
    /// An observer has not responded in time.
    Timeout,
}

/// What is known about the failed attempt of a call.
pub(crate) struct Attempt {
    /// `None` for an unknown method, which may not be resent once it may have run.
    pub(crate) class: Option<MethodClass>,
    /// A retry cache ignores a call without a standard client ID.
    pub(crate) has_client_id: bool,
    pub(crate) is_on_observer: bool,
    pub(crate) start_ns: u64,
}

/// How a call ends if it is not resent.
#[derive(Debug)]
pub(crate) enum FinalFailure {
    Respond(RemoteException),
    /// No exception means "it may have run", so the client's connection is closed. The client's
    /// own policy then decides, as it would without a gateway.
    Disconnect,
}

/// The state of a call that has failed or has been held. Most calls have none.
pub(crate) struct RetryHistory {
    /// When the call stops being held.
    pub(crate) hold_deadline_ns: u64,
    /// No attempt may start from this time on, because the retry cache may have lost its entry.
    pub(crate) resend_deadline_ns: u64,
    /// The earliest time for another attempt on the same upstream.
    pub(crate) retry_ns: u64,
    pub(crate) failure_count: u32,
    loss_count: u32,
    /// The upstream's last exception, which says that the call did not run.
    last_exception: Option<RemoteException>,
}

impl From<CallError<'_>> for AttemptError {
    fn from(error: CallError<'_>) -> Self {
        match error {
            CallError::Remote(error) if error.fatal => {
                Self::Exception(RemoteException::from(error).into_fatal())
            }
            CallError::Remote(error) => Self::Exception(error.into()),
            CallError::Closed { error: ConnectionError::Rejected(exception), .. } => {
                match exception.class_name() {
                    // These concern the upstream or the gateway's own login, and not the caller.
                    class::STANDBY | class::RETRIABLE | class::SASL => Self::NotRun,
                    _ => Self::Exception(exception.clone().into_fatal()),
                }
            }
            CallError::Closed { is_sent: true, .. } => Self::Lost,
            CallError::Timeout { .. } => Self::Timeout,
            CallError::Closed { .. } | CallError::Retired | CallError::Cancelled => Self::NotRun,
        }
    }
}

impl AttemptError {
    /// How a call ends that has only one attempt.
    pub(crate) fn into_final(self, options: &GatewayOptions) -> FinalFailure {
        match self {
            Self::Exception(exception) => FinalFailure::Respond(exception),
            Self::NotRun => FinalFailure::Respond(describe_unavailability(options)),
            Self::Lost | Self::Timeout => FinalFailure::Disconnect,
        }
    }

    /// Whether it is the call's result, which the client gets unchanged. Without HA the gateway
    /// stands for one server, whose every exception is for the client to act on.
    pub(crate) fn is_result(&self, options: &GatewayOptions) -> bool {
        let transient = [class::STANDBY, class::RETRIABLE, class::OBSERVER_RETRY_ON_ACTIVE];
        matches!(self, Self::Exception(exception)
            if !options.is_ha || !transient.contains(&exception.class_name()))
    }
}

impl RetryHistory {
    pub(crate) fn new(options: &GatewayOptions, now_ns: u64) -> Self {
        Self {
            hold_deadline_ns: now_ns + options.hold_timeout_ns,
            resend_deadline_ns: u64::MAX,
            retry_ns: now_ns,
            failure_count: 0,
            loss_count: 0,
            last_exception: None,
        }
    }

    /// Records an `error` that is not a result. Afterwards [`Self::is_expired`] tells whether the
    /// call may be resent.
    pub(crate) fn record_failure(
        &mut self,
        error: AttemptError,
        attempt: &Attempt,
        options: &GatewayOptions,
        now_ns: u64,
    ) {
        let delay_ns = (FIRST_DELAY_NS << self.failure_count.min(8)).min(MAX_DELAY_NS);
        self.retry_ns = now_ns + delay_ns;
        self.failure_count += 1;
        match error {
            _ if attempt.is_on_observer => {}
            AttemptError::Exception(exception) => self.last_exception = Some(exception),
            AttemptError::NotRun => {}
            AttemptError::Lost | AttemptError::Timeout => {
                self.loss_count += 1;
                if self.failure_count == 1 {
                    // An upstream may close an idle connection just as a call is sent on it.
                    self.retry_ns = now_ns;
                }
                let deadline_ns = match attempt.class {
                    _ if self.loss_count == MAX_LOSS_COUNT => 0,
                    Some(MethodClass::AtMostOnce) if attempt.has_client_id => {
                        attempt.start_ns + options.retry_cache_window_ns
                    }
                    Some(MethodClass::AtMostOnce) | None => 0,
                    Some(_) => u64::MAX,
                };
                self.resend_deadline_ns = self.resend_deadline_ns.min(deadline_ns);
            }
        }
    }

    pub(crate) fn is_expired(&self, now_ns: u64) -> bool {
        now_ns >= self.hold_deadline_ns.min(self.resend_deadline_ns)
    }

    pub(crate) fn needs_isolation(&self) -> bool {
        self.loss_count >= ISOLATION_LOSS_COUNT
    }

    /// How the call ends once it has expired.
    pub(crate) fn into_final(self, options: &GatewayOptions) -> FinalFailure {
        match self.last_exception {
            _ if self.loss_count > 0 => FinalFailure::Disconnect,
            Some(exception) => FinalFailure::Respond(exception),
            None => FinalFailure::Respond(describe_unavailability(options)),
        }
    }
}

/// An HA client tries its next server after this exception.
fn describe_unavailability(options: &GatewayOptions) -> RemoteException {
    let text = format!("the gateway could not pass the call to {}", options.upstream_name);
    RemoteException::standby(text).with_code(ErrorCode::RpcServer)
}

#[cfg(test)]
mod tests {
    use ringcall_proto::config::Configuration;

    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    /// Whether a call that was sent at time 0 may be resent after it is lost at `seconds`.
    fn may_resend(class: Option<MethodClass>, has_client_id: bool, seconds: u64) -> bool {
        let options = GatewayOptions::load(&Configuration::new(), "nn:8020").unwrap();
        let now_ns = seconds * SECOND_NS;
        let mut history = RetryHistory::new(&options, now_ns);
        let attempt = Attempt { class, has_client_id, is_on_observer: false, start_ns: 0 };
        history.record_failure(AttemptError::Lost, &attempt, &options, now_ns);
        let is_expired = history.is_expired(now_ns);
        assert!(matches!(history.into_final(&options), FinalFailure::Disconnect));
        !is_expired
    }

    #[test]
    fn lost_call_is_resent_only_while_that_is_safe() {
        assert!(may_resend(Some(MethodClass::IdempotentWrite), false, 3600));
        assert!(may_resend(Some(MethodClass::AtMostOnce), true, 299));
        assert!(!may_resend(Some(MethodClass::AtMostOnce), true, 300));
        assert!(!may_resend(Some(MethodClass::AtMostOnce), false, 1));
        assert!(!may_resend(None, true, 1));
    }
}
