//! Records the outcomes of one thread's calls. Only the time series grows with the run, to about
//! 1,000 intervals.

use super::source::{Call, User};
use super::window::{Nanos, Window};
use crate::results::histogram::{CoarseHistogram, Histogram};
use crate::results::run::{
    CallStatistics, Counts, Failure, Interval, MethodStatistics, OTHER_USERS, Run, UserStatistics,
};
use crate::results::sum::add_failure;
use crate::workload::effect::Effect;

/// Further users share one entry in the results.
const MAX_REPORTED_USERS: usize = 1000;

/// Selects the counter that a failed call increments.
#[derive(Clone, Copy)]
pub enum FailureKind {
    Error,
    Timeout,
    Unsent,
}

/// The cause of a call's failure.
#[derive(Clone, Copy)]
pub struct FailureCause<'a> {
    pub kind: FailureKind,
    pub class: &'a str,
    pub message: &'a str,
}

pub struct Recorder {
    pub window: Window,
    timeout: Nanos,
    methods: Vec<MethodRecord>,
    /// `None` if the run reports no users.
    users: Option<Vec<UserRecord>>,
    failures: Vec<Failure>,
    pub warmup_failures: Vec<Failure>,
    intervals: Vec<Interval>,
    /// The window before any interruption, which determines the lengths of the intervals.
    planned_window: Window,
    open: OpenInterval,
    batch: SampleBatch,
}

/// Until [`Recorder::finish`], `latency` contains only failed calls, which saves one histogram
/// update per successful call.
#[derive(Default)]
struct MethodRecord {
    name: String,
    outcome: CallStatistics,
    responses_in_window: u64,
}

#[derive(Default)]
struct UserRecord {
    counts: Counts,
    latency: CoarseHistogram,
    responses_in_window: u64,
}

/// Consecutive successful calls with identical samples. Pipelined calls are sent and received in
/// batches, so one histogram update covers many.
#[derive(Default)]
struct SampleBatch {
    sample: Sample,
    consecutive_count: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Sample {
    method: u32,
    user: u32,
    from_plan: Nanos,
    from_send: Nanos,
}

#[derive(Default)]
struct OpenInterval {
    start: Nanos,
    end: Nanos,
    counts: Counts,
    latency: Histogram,
}

impl Recorder {
    pub fn new(window: Window, timeout: Nanos, methods: Vec<String>, reports_users: bool) -> Self {
        let create_record = |name| MethodRecord { name, ..MethodRecord::default() };
        let mut recorder = Self {
            window,
            timeout,
            methods: methods.into_iter().map(create_record).collect(),
            users: reports_users.then(Vec::new),
            failures: Vec::new(),
            warmup_failures: Vec::new(),
            intervals: Vec::new(),
            planned_window: window,
            open: OpenInterval::default(),
            batch: SampleBatch::default(),
        };
        recorder.open_interval(window.start);
        recorder
    }

    #[inline]
    pub fn record_lateness(&mut self, call: &Call, lateness: Nanos) {
        self.methods[call.method as usize].outcome.histograms.lateness.record_n(lateness, 1);
    }

    #[inline]
    pub fn record_success(&mut self, call: &Call, effect: Effect, now: Nanos) {
        // The rate counts responses by arrival time; otherwise it would include the backlog of an
        // overloaded server.
        let in_window = u64::from((self.window.start..=self.window.end).contains(&now));
        if let Some(users) = &mut self.users {
            get_user_record(users, call.user).responses_in_window += in_window;
        }
        let method = &mut self.methods[call.method as usize];
        method.responses_in_window += in_window;
        if call.is_measured {
            if effect != Effect::Unknown {
                *method.outcome.no_effect.get_or_insert(0) += u64::from(effect == Effect::Absent);
            }
            let sample = Sample {
                method: call.method,
                user: call.user,
                from_plan: now - call.planned,
                from_send: now - call.sent,
            };
            if sample != self.batch.sample {
                self.flush_batch();
                self.batch.sample = sample;
            }
            self.batch.consecutive_count += 1;
        }
    }

    fn flush_batch(&mut self) {
        let sample = self.batch.sample;
        let count = std::mem::take(&mut self.batch.consecutive_count);
        if count > 0 {
            let outcome = &mut self.methods[sample.method as usize].outcome;
            outcome.counts.ok += count;
            outcome.histograms.ok.record_n(sample.from_plan, count);
            outcome.histograms.from_send.record_n(sample.from_send, count);
            self.open.counts.ok += count;
            self.open.latency.record_n(sample.from_plan, count);
            if let Some(users) = &mut self.users {
                let user = get_user_record(users, sample.user);
                user.counts.ok += count;
                user.latency.record_n(sample.from_plan, count);
            }
        }
    }

    /// Records the call with the timeout as its latency, which is the upper bound for a successful
    /// call.
    pub fn record_failure(&mut self, call: &Call, cause: FailureCause<'_>) {
        if !call.is_measured {
            return add_failure(&mut self.warmup_failures, cause.class, cause.message, 1);
        }
        add_failure(&mut self.failures, cause.class, cause.message, 1);
        let mut counts = Counts::default();
        match cause.kind {
            FailureKind::Error => counts.errors = 1,
            FailureKind::Timeout => counts.timeouts = 1,
            FailureKind::Unsent => counts.unsent = 1,
        }
        if let Some(users) = &mut self.users {
            let user = get_user_record(users, call.user);
            user.counts += counts;
            user.latency.record_n(self.timeout, 1);
        }
        let outcome = &mut self.methods[call.method as usize].outcome;
        outcome.counts += counts;
        self.open.counts += counts;
        outcome.histograms.latency.record_n(self.timeout, 1);
        outcome.histograms.from_send.record_n(self.timeout, 1);
        self.open.latency.record_n(self.timeout, 1);
    }

    /// Closes the intervals that have passed.
    #[inline]
    pub fn close_elapsed_intervals(&mut self, now: Nanos) {
        while now >= self.open.end {
            self.close_interval(self.open.end);
        }
    }

    /// Returns the current call counts over all methods.
    pub fn sum_counts(&self) -> Counts {
        let mut counts = Counts::default();
        for method in &self.methods {
            counts += method.outcome.counts;
        }
        counts
    }

    pub fn finish(mut self, now: Nanos, users: &[User]) -> Run {
        self.close_interval(now.max(self.open.start));
        let seconds = self.window.seconds();
        let mut run =
            Run { seconds, failures: self.failures, intervals: self.intervals, ..Run::default() };
        let get_rate = |count: u64| if seconds > 0.0 { count as f64 / seconds } else { 0.0 };
        for MethodRecord { name, mut outcome, responses_in_window } in self.methods {
            outcome.histograms.latency.add(&outcome.histograms.ok);
            outcome.qps = get_rate(responses_in_window);
            run.total += &outcome;
            run.methods.push(MethodStatistics { name, outcome });
        }
        for (index, record) in self.users.into_iter().flatten().enumerate() {
            let latency = record.latency.to_histogram();
            run.users.push(UserStatistics {
                name: if index < MAX_REPORTED_USERS { &users[index].name } else { OTHER_USERS }
                    .into(),
                counts: record.counts,
                qps: get_rate(record.responses_in_window),
                latency_us: latency.summarize(),
                latency: latency.into(),
            });
        }
        run
    }

    #[cold]
    fn close_interval(&mut self, end: Nanos) {
        self.flush_batch();
        self.intervals.push(Interval {
            start: (self.open.start - self.window.start) as f64 / 1e9,
            seconds: (end - self.open.start) as f64 / 1e9,
            counts: std::mem::take(&mut self.open.counts),
            latency: self.open.latency.take_packed(),
        });
        self.open_interval(end);
    }

    /// The last interval of the window has double length, so that trailing responses do not form a
    /// very short interval. Later intervals double in length, so that a long timeout adds only a
    /// few.
    fn open_interval(&mut self, start: Nanos) {
        let length = self.planned_window.get_interval_length(start);
        let end = start + length.max(start.saturating_sub(self.window.end));
        let is_last = start < self.window.end && end + length / 2 > self.window.end;
        self.open.start = start;
        self.open.end = if is_last { end + length } else { end };
    }
}

#[inline]
fn get_user_record(users: &mut Vec<UserRecord>, user: u32) -> &mut UserRecord {
    let index = (user as usize).min(MAX_REPORTED_USERS);
    if index >= users.len() {
        users.resize_with(index + 1, UserRecord::default);
    }
    &mut users[index]
}
