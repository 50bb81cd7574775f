//! The planned send times of an open loop. They depend only on the settings, never on the server.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use fastrand::Rng;

use super::window::{NEVER, Nanos, Window};
use crate::units::{ParseError, parse_rate};

/// Keeps the squared rate positive at the ends of a ramp from or to 0.
const MIN_SQUARED_RATE: f64 = f64::MIN_POSITIVE;

/// The value of `--qps`.
#[derive(Clone, Debug, PartialEq)]
pub enum Rate {
    /// A closed loop: each response triggers the next call.
    Max,
    /// An open loop whose stages divide the measurement window equally.
    Stages(Vec<Stage>),
}

/// A constant or linearly changing rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    from: f64,
    to: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Arrivals {
    /// Evenly spaced
    Even,
    /// At random, as from many independent clients
    Poisson,
}

impl Rate {
    pub fn steady(rate: f64) -> Self {
        Self::Stages(vec![Stage { from: rate, to: rate }])
    }

    pub fn divide(&self, divisor: usize) -> Self {
        let Self::Stages(stages) = self else { return Self::Max };
        let divisor = divisor as f64;
        let divide = |stage: &Stage| Stage { from: stage.from / divisor, to: stage.to / divisor };
        Self::Stages(stages.iter().map(divide).collect())
    }

    pub fn mean(&self) -> Option<f64> {
        match self {
            Self::Max => None,
            Self::Stages(stages) => {
                Some(stages.iter().map(Stage::mean).sum::<f64>() / stages.len() as f64)
            }
        }
    }
}

impl Stage {
    fn mean(&self) -> f64 {
        (self.from + self.to) / 2.0
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        let stage = |text: &str| {
            let (from, to) = text.split_once("..").unwrap_or((text, text));
            let is_zero = |end: &str| end.trim().parse() == Ok(0.0_f64);
            Ok(match (is_zero(from), is_zero(to)) {
                (true, false) => Stage { from: 0.0, to: parse_rate(to)? },
                (false, true) => Stage { from: parse_rate(from)?, to: 0.0 },
                _ => Stage { from: parse_rate(from)?, to: parse_rate(to)? },
            })
        };
        text.split(':').map(stage).collect::<Result<_, _>>().map(Self::Stages)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Stages(stages) = self else { return f.write_str("max") };
        let stage = |&Stage { from, to }| {
            if from == to { from.to_string() } else { format!("{from}..{to}") }
        };
        f.write_str(&stages.iter().map(stage).collect::<Vec<_>>().join(":"))
    }
}

/// One thread's subset of the planned send times.
///
/// The position of a call is the integral of the rate up to its send time, and is negative in the
/// warm-up. Each time is computed from the position, so rounding errors do not accumulate.
pub struct Schedule {
    stages: Vec<Stage>,
    window: Window,
    stage_seconds: f64,
    /// The current stage, and the position at which it begins.
    stage: (usize, f64),
    position: f64,
    /// The mean step between this thread's positions: the number of threads.
    stride: f64,
    /// For Poisson arrivals.
    random: Option<Rng>,
    due: Nanos,
}

impl Schedule {
    pub fn new(
        stages: &[Stage],
        window: Window,
        thread: usize,
        threads: usize,
        random: Option<Rng>,
    ) -> Self {
        let warmup_calls = window.start as f64 / 1e9 * stages[0].from;
        let mut schedule = Self {
            stages: stages.to_vec(),
            window,
            stage_seconds: window.seconds() / stages.len() as f64,
            stage: (0, 0.0),
            position: if random.is_some() {
                -warmup_calls
            } else {
                thread as f64 - threads as f64 - warmup_calls.floor()
            },
            stride: threads as f64,
            random,
            due: 0,
        };
        schedule.advance();
        schedule
    }

    /// When the next call is due, or [`NEVER`] after the last.
    #[inline]
    pub fn due(&self) -> Nanos {
        self.due
    }

    #[inline]
    pub fn advance(&mut self) {
        self.position +=
            self.stride * self.random.as_mut().map_or(1.0, |random| -(1.0 - random.f64()).ln());
        let due = self
            .seconds_to_position()
            .map(|seconds| (self.window.start as f64 + seconds * 1e9 + 0.5) as Nanos);
        self.due = due.filter(|due| *due < self.window.end).unwrap_or(NEVER);
    }

    /// Ends the schedule at `end`.
    pub fn truncate(&mut self, end: Nanos) {
        self.window.end = end;
        if self.due >= end {
            self.due = NEVER;
        }
    }

    #[inline]
    fn seconds_to_position(&mut self) -> Option<f64> {
        loop {
            let (index, first_position) = self.stage;
            let stage = self.stages.get(index)?;
            let calls = self.position - first_position;
            let stage_calls = stage.mean() * self.stage_seconds;
            if calls >= stage_calls {
                self.stage = (index + 1, first_position + stage_calls);
                continue;
            }
            // `rate` is the rate at this call. The mean rate since the start of the stage is the
            // mean of `rate` and `stage.from`.
            let slope = (stage.to - stage.from) / self.stage_seconds;
            let rate = (stage.from * stage.from + 2.0 * slope * calls.max(0.0))
                .max(MIN_SQUARED_RATE)
                .sqrt();
            return Some(index as f64 * self.stage_seconds + 2.0 * calls / (stage.from + rate));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    /// Returns the send times of a 1 s warm-up and a 2 s measurement window.
    fn collect_send_times(
        rate: &str,
        thread: usize,
        threads: usize,
        seed: Option<u64>,
    ) -> Vec<Nanos> {
        let Ok(Rate::Stages(stages)) = rate.parse() else { panic!("{rate} is no open loop") };
        let window = Window { start: SECOND, end: 3 * SECOND };
        let mut schedule =
            Schedule::new(&stages, window, thread, threads, seed.map(Rng::with_seed));
        let next =
            || Some(schedule.due()).filter(|due| *due != NEVER).inspect(|_| schedule.advance());
        std::iter::from_fn(next).collect()
    }

    fn count_per_second(times: &[Nanos]) -> [usize; 3] {
        [0, 1, 2].map(|second| times.iter().filter(|time| *time / SECOND == second).count())
    }

    #[test]
    fn threads_share_one_even_schedule() {
        let mut shared: Vec<_> =
            (0..3).flat_map(|thread| collect_send_times("1k", thread, 3, None)).collect();
        shared.sort_unstable();
        assert_eq!(shared, (0..3000).map(|call| call * 1_000_000).collect::<Vec<_>>());
    }

    #[test]
    fn call_count_is_the_integral_of_the_rate() {
        assert_eq!(count_per_second(&collect_send_times("100:300", 0, 1, None)), [100, 100, 300]);
        assert_eq!(count_per_second(&collect_send_times("100..500", 0, 1, None)), [100, 200, 400]);
        assert_eq!(count_per_second(&collect_send_times("500..100", 0, 1, None)), [500, 400, 200]);
        assert_eq!(count_per_second(&collect_send_times("0..200", 0, 1, None)), [0, 50, 150]);
        assert_eq!(count_per_second(&collect_send_times("200..0", 0, 1, None)), [200, 150, 50]);
        assert!("0..0".parse::<Rate>().is_err());
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed() {
        let first = collect_send_times("10k", 0, 1, Some(1));
        assert_eq!(first, collect_send_times("10k", 0, 1, Some(1)));
        assert_ne!(first, collect_send_times("10k", 0, 1, Some(2)));
        assert!(first.len().abs_diff(30_000) < 600);
        let above_mean = first.windows(2).filter(|pair| pair[1] - pair[0] > 100_000).count();
        assert!((above_mean as f64 / first.len() as f64 - (-1.0_f64).exp()).abs() < 0.01);
    }
}
