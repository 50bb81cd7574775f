//! Decides whether a failed call is resent, to which server, and after what delay.

use std::ops::Range;
use std::time::Duration;

use ringcall_proto::time::add_duration;

use crate::error::{Error, ErrorKind};

/// Half of the default expiry of Hadoop's and ringcall's retry caches. The other half is the margin
/// for the last attempt to arrive.
const AT_MOST_ONCE_WINDOW: Duration = Duration::from_secs(5 * 60);

/// Hadoop's failover policy, with the defaults of HDFS.
///
/// | Failure | The call is resent to |
/// |---|---|
/// | `StandbyException`, `ObserverRetryOnActiveException`, or the call was not sent | the next server |
/// | `RetriableException` | the same server |
/// | a lost connection or a timeout | the next server, if the method is idempotent or at-most-once |
/// | anything else | no server |
///
/// The first pause is zero. After that it is `base_pause` doubled for each earlier attempt, at most
/// `max_pause`, times a random 0.5 to 1.5. A resent call keeps its client ID and call ID.
///
/// An at-most-once call is not resent later than 5 minutes after the start of its first attempt that
/// may have run, because its entry in the server's retry cache expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failover {
    /// How often one call may move to the next server. Default: 15.
    pub max_failovers: u32,
    /// How often one call may be resent to the same server. Default: 10.
    pub max_retries: u32,
    /// Default: 500 ms.
    pub base_pause: Duration,
    /// Default: 15 s.
    pub max_pause: Duration,
}

/// Whether a method's call may be resent once it may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResendPolicy {
    Never,
    WhileCached,
    Always,
}

/// The default resends nothing.
#[derive(Debug, Default)]
pub(super) struct RetryPolicy {
    pub(super) connect_retries: u32,
    pub(super) connect_pause: Duration,
    pub(super) failover: Option<Failover>,
}

/// The failed attempts of one call.
pub(super) struct RetryHistory {
    /// The end of the call's total timeout.
    pub(super) total_deadline_ns: u64,
    /// No attempt starts at or after this time.
    resend_deadline_ns: u64,
    connect_retry_count: u32,
    failover_count: u32,
    same_server_count: u32,
    /// The latest error after which the call may have run.
    indeterminate_error: Option<Error>,
}

pub(super) struct RetryDecision {
    /// Whether this and later calls should go to the next server.
    pub(super) changes_server: bool,
    /// When to resend the call, or the error that ends it.
    pub(super) resend_ns: Result<u64, Error>,
}

impl Default for Failover {
    fn default() -> Self {
        Self {
            max_failovers: 15,
            max_retries: 10,
            base_pause: Duration::from_millis(500),
            max_pause: Duration::from_secs(15),
        }
    }
}

impl Failover {
    fn get_pause(&self, earlier_attempts: u32) -> Duration {
        if earlier_attempts == 0 {
            return Duration::ZERO;
        }
        let doubled = self.base_pause.saturating_mul(2u32.saturating_pow(earlier_attempts));
        (doubled.min(self.max_pause) / 1000).saturating_mul(fastrand::u32(500..1500))
    }
}

impl RetryPolicy {
    /// `attempt_ns` is the duration of the failed attempt, and ends at the current time.
    pub(super) fn decide_retry(
        &self,
        error: Error,
        resend: ResendPolicy,
        attempt_ns: Range<u64>,
        history: &mut RetryHistory,
    ) -> RetryDecision {
        let kind = error.kind();
        let may_have_run = error.may_have_run();
        if resend == ResendPolicy::WhileCached && may_have_run {
            let window_end_ns = add_duration(attempt_ns.start, AT_MOST_ONCE_WINDOW);
            history.resend_deadline_ns = history.resend_deadline_ns.min(window_end_ns);
        }
        let retries_connect =
            kind == ErrorKind::Connect && history.connect_retry_count < self.connect_retries;
        let changes_server = !retries_connect
            && matches!(
                kind,
                ErrorKind::Standby
                    | ErrorKind::Connect
                    | ErrorKind::ConnectionLost
                    | ErrorKind::Timeout
            );
        let pause = match self.failover {
            _ if retries_connect => {
                history.connect_retry_count += 1;
                Some(self.connect_pause)
            }
            Some(policy)
                if kind == ErrorKind::Retriable
                    && history.same_server_count < policy.max_retries =>
            {
                let pause = policy.get_pause(history.get_retry_count());
                history.same_server_count += 1;
                Some(pause)
            }
            Some(policy)
                if changes_server
                    && (resend != ResendPolicy::Never || !may_have_run)
                    && history.failover_count < policy.max_failovers =>
            {
                let attempts =
                    if may_have_run { history.get_retry_count() } else { history.failover_count };
                history.failover_count += 1;
                history.connect_retry_count = 0;
                Some(policy.get_pause(attempts))
            }
            _ => None,
        };
        let resend_ns = match pause.map(|pause| add_duration(attempt_ns.end, pause)) {
            Some(time_ns) if time_ns < history.resend_deadline_ns => {
                if may_have_run {
                    history.indeterminate_error = Some(error);
                }
                Ok(time_ns)
            }
            // The final error must not say that the call did not run if an earlier attempt may have.
            _ => Err(history.indeterminate_error.take().filter(|_| !may_have_run).unwrap_or(error)),
        };
        RetryDecision { changes_server, resend_ns }
    }
}

impl RetryHistory {
    pub(super) fn new(total_deadline_ns: u64) -> Self {
        Self {
            total_deadline_ns,
            resend_deadline_ns: total_deadline_ns,
            connect_retry_count: 0,
            failover_count: 0,
            same_server_count: 0,
            indeterminate_error: None,
        }
    }

    pub(super) fn get_retry_count(&self) -> u32 {
        self.failover_count.saturating_add(self.same_server_count)
    }
}

#[cfg(test)]
mod tests {
    use ringcall_proto::{RemoteException, class};

    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    fn create_policy() -> RetryPolicy {
        RetryPolicy { failover: Some(Failover::default()), ..RetryPolicy::default() }
    }

    /// The times of the attempts that follow the first, if each fails at once with `class`.
    fn list_resend_times(class: &'static str, total_deadline_ns: u64) -> Vec<u64> {
        let mut history = RetryHistory::new(total_deadline_ns);
        let get_next_time = |&now_ns: &u64| {
            let error = Error::Remote(RemoteException::new(class, ""));
            let decision = create_policy().decide_retry(
                error,
                ResendPolicy::Never,
                now_ns..now_ns,
                &mut history,
            );
            decision.resend_ns.ok()
        };
        std::iter::successors(Some(0), get_next_time).skip(1).collect()
    }

    #[test]
    fn at_most_once_call_fails_before_its_cache_entry_expires() {
        let timeout = Error::Timeout { server: "a".into(), timeout: Duration::ZERO, sent: true };
        let standby = Error::Remote(RemoteException::standby(""));
        for (resend, fails) in [(ResendPolicy::WhileCached, true), (ResendPolicy::Always, false)] {
            let mut history = RetryHistory::new(u64::MAX);
            let mut fail_attempt = |error: &Error, minutes: Range<u64>| {
                let attempt_ns = minutes.start * 60 * SECOND_NS..minutes.end * 60 * SECOND_NS;
                create_policy().decide_retry(error.clone(), resend, attempt_ns, &mut history)
            };
            fail_attempt(&standby, 0..20).resend_ns.unwrap();
            fail_attempt(&timeout, 20..22).resend_ns.unwrap();
            fail_attempt(&timeout, 22..24).resend_ns.unwrap();
            let last = fail_attempt(&standby, 24..26).resend_ns;
            assert_eq!(last.is_err_and(|error| error.may_have_run()), fails);
        }
    }

    #[test]
    fn pauses_match_those_of_hdfs() {
        for (class, count) in [(class::STANDBY, 15), (class::RETRIABLE, 10), (class::IO, 0)] {
            let times = list_resend_times(class, u64::MAX);
            assert_eq!(times.len(), count, "{class}");
            let mut previous_ns = 0;
            for (time_ns, seconds) in times.into_iter().zip([0, 1, 2, 4, 8].iter().chain(&[15; 10]))
            {
                let mean_ns = seconds * SECOND_NS;
                let pause_ns = time_ns - previous_ns;
                assert!((mean_ns / 2..=mean_ns * 3 / 2).contains(&pause_ns), "{pause_ns} ns");
                previous_ns = time_ns;
            }
        }
    }

    #[test]
    fn no_attempt_starts_after_the_total_deadline() {
        let times = list_resend_times(class::STANDBY, 5 * SECOND_NS);
        assert!(times.len() >= 3 && times.iter().all(|&time_ns| time_ns < 5 * SECOND_NS));
    }
}
