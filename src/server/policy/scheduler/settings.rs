//! The settings of the fair queue and of back-off, under Hadoop's keys.

use std::time::Duration;

use ringcall_proto::config;
use ringcall_proto::config::Configuration;
use ringcall_proto::config::MILLISECONDS;
use ringcall_proto::{ErrorCode, RemoteException, class};

const MAX_LEVELS: usize = 16;

const FIFO_QUEUE: &str = "java.util.concurrent.LinkedBlockingQueue";
const FAIR_QUEUE: &str = "org.apache.hadoop.ipc.FairCallQueue";
const NO_SCHEDULER: &str = "org.apache.hadoop.ipc.DefaultRpcScheduler";
const DECAY_SCHEDULER: &str = "org.apache.hadoop.ipc.DecayRpcScheduler";
const USER_IDENTITY: &str = "org.apache.hadoop.ipc.UserIdentityProvider";
const CALL_COST: &str = "org.apache.hadoop.ipc.DefaultCostProvider";
const TIME_COST: &str = "org.apache.hadoop.ipc.WeightedTimeCostProvider";

const WEIGHTS: &str = "faircallqueue.multiplexer.weights";
const CAPACITY_WEIGHTS: &str = "callqueue.capacity.weights";
const THRESHOLDS: &str = "decay-scheduler.thresholds";
const PERIOD: &str = "decay-scheduler.period-ms";
const DECAY_FACTOR: &str = "decay-scheduler.decay-factor";
const RESPONSE_TIMES: &str = "decay-scheduler.backoff.responsetime.thresholds";

/// The settings of the fair call queue. Each field names its key, which follows `ipc.<port>.`.
///
/// ```
/// let mut fair = ringcall::FairQueue::default();
/// fair.service_users.push("hdfs".into());
/// let builder = ringcall::Server::builder().fair_queue(fair);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FairQueue {
    /// How many calls in a row a Handler takes from each level, the highest priority first.
    /// `faircallqueue.multiplexer.weights`: 8, 4, 2, 1.
    pub weights: Vec<u32>,
    /// How the levels divide the queue's slots. `callqueue.capacity.weights`: equally.
    pub capacity_weights: Vec<u32>,
    /// The percentage of all cost from which a user is in level 1, 2 and so on.
    /// `decay-scheduler.thresholds`: 12.5, 25, 50.
    pub thresholds: Vec<f64>,
    /// How often costs decay. `decay-scheduler.period-ms`: 5 s.
    pub period: Duration,
    /// What they are then multiplied by. `decay-scheduler.decay-factor`: 0.5.
    pub decay_factor: f64,
    /// Users who stay in level 0 and are left out of the total. `decay-scheduler.service-users`.
    pub service_users: Vec<String>,
    /// Whether a call costs its processing time instead of 1. `cost-provider.impl`.
    pub cost_by_time: bool,
    /// Whether, with [`BackOff`], a level is refused while it or a higher one is over its limit in
    /// `response_times`. `decay-scheduler.backoff.responsetime.enable`: false.
    pub back_off_by_response_time: bool,
    /// `decay-scheduler.backoff.responsetime.thresholds`: 10, 20, 30 and 40 s.
    pub response_times: Vec<Duration>,
    /// Whether each core has one more Handler, which takes calls of level 0 while all others are
    /// busy. Its key is `ringcall.server.fair.reserve`, without the prefix: true.
    pub reserve_handler: bool,
}

/// What happens to a call that finds the queue full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackOff {
    /// It waits, and its connection is not read meanwhile.
    #[default]
    Never,
    /// It gets a `RetriableException`. `backoff.enable`.
    Retry,
    /// It gets a `StandbyException`. `callqueue.overflow.trigger.failover` as well.
    FailOver,
}

impl Default for FairQueue {
    fn default() -> Self {
        Self::with_levels(4)
    }
}

impl FairQueue {
    /// Hadoop's defaults for this many levels, from 1 to 16. `scheduler.priority.levels`.
    pub fn with_levels(levels: u8) -> Self {
        let get_weight = |level: u8| 2_u32.saturating_pow((levels - 1 - level).into());
        Self {
            weights: (0..levels).map(get_weight).collect(),
            capacity_weights: vec![1; levels.into()],
            thresholds: (1..levels).map(|level| 50.0 / f64::from(get_weight(level))).collect(),
            period: Duration::from_secs(5),
            decay_factor: 0.5,
            service_users: Vec::new(),
            cost_by_time: false,
            back_off_by_response_time: false,
            reserve_handler: true,
            response_times: (1..=levels).map(|n| Duration::from_secs(10 * u64::from(n))).collect(),
        }
    }

    /// `base`, overridden by the keys of `conf`. `None` is a FIFO queue.
    pub(crate) fn with_configuration(
        base: Option<&Self>,
        conf: &Configuration,
        port: u16,
    ) -> Result<Option<Self>, config::Error> {
        let key = |name| conf.port_key(port, name);
        let names_second_class = |key: &str, classes: [&str; 2], default: bool| {
            get_class_index(conf, key, &classes, default.into()).map(|index| index == 1)
        };
        // As in Hadoop, a port's own queue is not overruled by the scheduler for all ports.
        let queue_key = key("callqueue.impl");
        let scheduler_key = match conf.contains(&format!("ipc.{port}.callqueue.impl")) {
            true => format!("ipc.{port}.scheduler.impl"),
            false => key("scheduler.impl"),
        };
        if !names_second_class(&queue_key, [FIFO_QUEUE, FAIR_QUEUE], base.is_some())?
            || !names_second_class(&scheduler_key, [NO_SCHEDULER, DECAY_SCHEDULER], true)?
        {
            return Ok(None);
        }
        get_class_index(conf, &key("identity-provider.impl"), &[USER_IDENTITY], 0)?;
        let mut base = base.cloned().unwrap_or_default();
        let levels = base.weights.len();
        let levels = conf.get_within(&key("scheduler.priority.levels"), levels, 1..=MAX_LEVELS)?;
        if levels != base.weights.len() {
            let Self { weights, capacity_weights, thresholds, response_times, .. } =
                Self::with_levels(levels as u8);
            base = Self { weights, capacity_weights, thresholds, response_times, ..base };
        }
        let by_response_time = key("decay-scheduler.backoff.responsetime.enable");
        let fair = Self {
            weights: conf.get_or(&key(WEIGHTS), base.weights)?,
            capacity_weights: conf.get_or(&key(CAPACITY_WEIGHTS), base.capacity_weights)?,
            thresholds: conf.get_or(&key(THRESHOLDS), base.thresholds)?,
            period: conf.duration_or(&key(PERIOD), MILLISECONDS, base.period)?,
            decay_factor: conf.get_or(&key(DECAY_FACTOR), base.decay_factor)?,
            service_users: conf
                .get_or(&key("decay-scheduler.service-users"), base.service_users)?,
            reserve_handler: conf.get_or("ringcall.server.fair.reserve", base.reserve_handler)?,
            cost_by_time: names_second_class(
                &key("cost-provider.impl"),
                [CALL_COST, TIME_COST],
                base.cost_by_time,
            )?,
            back_off_by_response_time: conf
                .get_or(&by_response_time, base.back_off_by_response_time)?,
            response_times: conf.get_or(&key(RESPONSE_TIMES), base.response_times)?,
        };
        fair.validate(levels).map_err(|(name, problem)| conf.invalid(&key(name), problem))?;
        Ok(Some(fair))
    }

    /// The error is a key's name, and what is wrong with it.
    fn validate(&self, levels: usize) -> Result<(), (&'static str, String)> {
        let are_weights = |weights: &[u32]| weights.len() == levels && !weights.contains(&0);
        let weights = format!("expected {levels} numbers above 0, one for each level");
        let thresholds = &self.thresholds;
        let are_thresholds = thresholds.len() == levels - 1
            && thresholds.is_sorted()
            && thresholds.iter().all(|percent| (0.0..=100.0).contains(percent));
        Err(if !are_weights(&self.weights) {
            (WEIGHTS, weights)
        } else if !are_weights(&self.capacity_weights) {
            (CAPACITY_WEIGHTS, weights)
        } else if !are_thresholds {
            (THRESHOLDS, format!("expected {} rising percentages", levels - 1))
        } else if self.period < MILLISECONDS {
            (PERIOD, "expected at least 1ms".into())
        } else if !(self.decay_factor > 0.0 && self.decay_factor < 1.0) {
            (DECAY_FACTOR, "expected a number above 0 and below 1".into())
        } else if self.response_times.len() != levels {
            (RESPONSE_TIMES, format!("expected {levels} times, one for each level"))
        } else {
            return Ok(());
        })
    }

    /// Each level's part of `capacity`, at least 1. The highest priority gets the remainder.
    pub(crate) fn divide_capacity(&self, capacity: usize) -> Vec<usize> {
        let weights = self.capacity_weights.iter().map(|&weight| weight as usize);
        let total: usize = weights.clone().sum();
        let mut parts: Vec<_> = weights.map(|weight| (capacity * weight / total).max(1)).collect();
        parts[0] += capacity.saturating_sub(parts.iter().sum());
        parts
    }
}

impl BackOff {
    pub(crate) const ALL: [Self; 3] = [Self::Never, Self::Retry, Self::FailOver];

    pub(crate) fn with_configuration(
        self,
        conf: &Configuration,
        port: u16,
    ) -> Result<Self, config::Error> {
        let flag = |name, default| conf.get_or(&conf.port_key(port, name), default);
        let backs_off = flag("backoff.enable", self != Self::Never)?;
        let fails_over = flag("callqueue.overflow.trigger.failover", self == Self::FailOver)?;
        Ok(match (backs_off, fails_over) {
            (false, _) => Self::Never,
            (true, false) => Self::Retry,
            (true, true) => Self::FailOver,
        })
    }

    /// The exception for a rejected call, with Hadoop's text. `disconnects` makes it fatal.
    pub(crate) fn create_exception(self, disconnects: bool) -> Option<RemoteException> {
        let busy = |class, text| RemoteException::new(class, text).with_code(ErrorCode::RpcServer);
        Some(match self {
            Self::Never => return None,
            Self::Retry if !disconnects => busy(class::RETRIABLE, "Server too busy"),
            Self::Retry => busy(class::RETRIABLE, "Server too busy - disconnecting").into_fatal(),
            Self::FailOver => {
                busy(class::STANDBY, "Server too busy - disconnect and failover").into_fatal()
            }
        })
    }
}

/// Which of the Java classes a key names. The package may be left out.
fn get_class_index(
    conf: &Configuration,
    key: &str,
    classes: &[&str],
    default: usize,
) -> Result<usize, config::Error> {
    let name = conf.get_or(key, classes[default].to_owned())?;
    let is_named = |class: &&str| *class == name || class.ends_with(&format!(".{name}"));
    classes.iter().position(is_named).ok_or_else(|| {
        conf.invalid(key, format!("bad value {name:?}: expected {}", classes.join(" or ")))
    })
}
