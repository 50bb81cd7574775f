//! Problems of a run that its call counts do not show. Each thread collects its own, and the
//! warnings describe their sum.

use std::collections::BTreeSet;

use ringcall_proto::client_connection::ConnectionError;

use crate::results::run::{Failure, MethodStatistics, Run};
use crate::results::sum::add_failure;
use crate::units;
use crate::workload::effect::BAD_RESPONSE;

/// A warning is issued if more than this fraction of the connection time is missing.
const MAX_MISSING_FRACTION: f64 = 0.01;

/// Why an open connection ended, as a failure class and a message.
pub struct ConnectionLoss {
    pub class: String,
    pub message: String,
}

#[derive(Default)]
pub struct RunDiagnostics {
    /// The error of the last connection attempt, if it failed.
    pub connect_error: Option<String>,
    /// The number of lost connections, and the cause of the first loss.
    pub lost_connections: Option<(u64, ConnectionLoss)>,
    /// The sum over all connections of the measured time in which they were not open.
    pub missing_seconds: f64,
    /// The number of calls that were due while no connection had a free slot.
    pub delayed_call_count: u64,
    pub warmup_failures: Vec<Failure>,
    /// The servers that were active and then failed or became a standby.
    pub failed_servers: BTreeSet<String>,
    /// The observers that stopped serving reads.
    pub rejected_observers: BTreeSet<String>,
    /// The number of reads that an observer did not serve.
    pub observer_redirect_count: u64,
}

impl From<&ConnectionError> for ConnectionLoss {
    fn from(error: &ConnectionError) -> Self {
        let (class, message) = match error {
            ConnectionError::Rejected(exception) | ConnectionError::Fatal(exception) => {
                (exception.class_name(), exception.message().into())
            }
            ConnectionError::BadResponse(_) => (BAD_RESPONSE, error.to_string()),
            ConnectionError::Io(_) => ("connection lost", error.to_string()),
            ConnectionError::Idle => ("connection lost", "too many calls had no response".into()),
        };
        Self { class: class.into(), message }
    }
}

impl RunDiagnostics {
    pub fn add(&mut self, other: Self) {
        self.connect_error = self.connect_error.take().or(other.connect_error);
        if let Some((count, reason)) = other.lost_connections {
            self.lost_connections.get_or_insert((0, reason)).0 += count;
        }
        self.missing_seconds += other.missing_seconds;
        self.delayed_call_count += other.delayed_call_count;
        self.failed_servers.extend(other.failed_servers);
        self.rejected_observers.extend(other.rejected_observers);
        self.observer_redirect_count += other.observer_redirect_count;
        for Failure { class, count, example } in other.warmup_failures {
            add_failure(&mut self.warmup_failures, &class, &example, count);
        }
    }

    pub fn into_warnings(self, run: &Run, connections: usize) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.connect_error);
        if let Some((count, ConnectionLoss { class, message })) = self.lost_connections {
            let count = units::format_count(count);
            let message = message.lines().next().unwrap_or_default();
            warnings.push(format!(
                "connections broke down {count} times, first with {class}: {message:.300}"
            ));
        }
        let expected_seconds = connections as f64 * run.seconds;
        if self.missing_seconds > MAX_MISSING_FRACTION * expected_seconds {
            warnings.push(format!(
                "on average, {} of the {} connections were not open",
                units::format_percent(self.missing_seconds / expected_seconds),
                units::format_count(connections as u64)
            ));
        }
        for server in self.failed_servers {
            warnings.push(format!("the load failed over from {server}"));
        }
        for server in self.rejected_observers {
            warnings.push(format!("the observer {server} failed, and got no further reads"));
        }
        if self.observer_redirect_count > 0 {
            let count = units::format_count(self.observer_redirect_count);
            warnings.push(format!("{count} reads were resent from an observer to the active"));
        }
        if self.delayed_call_count > 0 {
            warnings.push(format!(
                "{} calls had to wait: all connections were at --depth or behind with sending",
                units::format_count(self.delayed_call_count)
            ));
        }
        for Failure { class, count, example } in self.warmup_failures {
            if run.failures.iter().all(|failure| failure.class != class) {
                let count = units::format_count(count);
                warnings
                    .push(format!("{count} calls of the warm-up failed with {class}: {example}"));
            }
        }
        warnings
    }
}

pub fn describe_calls_without_effect(run: &Run) -> Option<String> {
    let total = run.total.no_effect.filter(|count| *count > 0)?;
    let describe = |method: &MethodStatistics| {
        let count = method.outcome.no_effect.filter(|count| *count > 0)?;
        Some(format!("{} {}", units::format_count(count), method.name))
    };
    Some(format!(
        "{} of {} successful calls did nothing, because a path was missing or the result was false: {}",
        units::format_count(total),
        units::format_count(run.total.counts.ok),
        run.methods.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diagnostics_of_threads_are_summed() {
        let mut sum = RunDiagnostics::default();
        for _thread in 0..2 {
            sum.add(RunDiagnostics {
                connect_error: Some("refused".into()),
                lost_connections: Some((
                    8,
                    ConnectionLoss {
                        class: "lost".into(),
                        message: "gone\n\tat a.stack.Trace".into(),
                    },
                )),
                missing_seconds: 20.0,
                delayed_call_count: 3,
                warmup_failures: vec![Failure { class: "E".into(), count: 5, example: "e".into() }],
                ..RunDiagnostics::default()
            });
        }
        assert_eq!(
            sum.into_warnings(&Run { seconds: 10.0, ..Run::default() }, 16),
            [
                "refused",
                "connections broke down 16 times, first with lost: gone",
                "on average, 25% of the 16 connections were not open",
                "6 calls had to wait: all connections were at --depth or behind with sending",
                "10 calls of the warm-up failed with E: e",
            ]
        );
        assert!(RunDiagnostics::default().into_warnings(&Run::default(), 16).is_empty());
    }
}
