//! The options that runs, sweeps and replays share.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};
use ringcall::{Cores, IoMode, config};
use ringcall_proto::address::split_host_port;

use super::schedule::Arrivals;
use crate::units::{ParseError, parse_duration, parse_positive_duration};
use crate::workload::options::WorkloadOptions;

/// This must be within the range of the histograms.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Args)]
#[group(id = "load")]
pub struct LoadOptions {
    #[command(flatten)]
    pub server: ServerOptions,
    /// The duration of the measurement
    #[arg(long, short, value_name = "TIME", default_value = "10s", value_parser = parse_positive_duration)]
    pub duration: Duration,
    /// The duration of the warm-up, which is not measured
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    pub warmup: Duration,
    /// The number of connections, over all threads [default: 16, or as many for each of --users]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub connections: Option<u32>,
    /// The maximum number of calls in flight per connection [default: 1 with --qps max, else 1024]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 16))]
    pub depth: Option<u32>,
    /// How the calls of an open loop are spaced
    #[arg(long, value_enum, default_value = "even")]
    pub arrivals: Arrivals,
    /// The seed of arrivals, mixes and random data
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Call as several users, and report each: a number, a list such as etl=9,alice, or a file with a NAME[=WEIGHT] on each line
    #[arg(long, value_name = "N|LIST|FILE")]
    pub users: Option<String>,
    #[command(flatten)]
    pub workload: WorkloadOptions,
}

#[derive(Args)]
#[group(id = "server")]
pub struct ServerOptions {
    /// The server, as HOST:PORT or a nameservice of the configuration
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9009", value_parser = parse_address)]
    pub address: String,
    /// The timeout of a call, from its planned send time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub timeout: Duration,
    /// Send reads to the nameservice's observers, or read from the observer at ADDR [default: as the nameservice's proxy provider does]
    #[arg(long)]
    pub observer_reads: bool,
    /// The caller context of each call, for the server's audit log
    #[arg(long, alias = "caller-context", value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub context: Option<String>,
    /// The user to call as [default: $HADOOP_PROXY_USER, else $HADOOP_USER_NAME, else the process's user; with Kerberos or a token, the authenticated user]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub user: Option<String>,
    /// A ringcall server's admin port or a NameNode's HTTP port, to show how much of the latency is queue and handler time
    #[arg(long, value_name = "ADDR", value_parser = parse_admin)]
    pub admin: Option<String>,
    /// A load thread on each of these cores, such as 0,2-3 [default: one core, apart from a local server's]
    #[arg(long, value_name = "LIST")]
    pub cores: Option<Cores>,
    /// The I/O backend
    #[arg(long, value_name = "auto|uring|epoll", default_value = "auto")]
    pub io: IoMode,
    /// Busy-poll instead of sleeping when a call is due or a response is expected
    #[arg(long, value_enum, value_name = "WHEN", default_value = "auto")]
    pub busy_poll: BusyPoll,
    #[command(flatten)]
    pub conf: config::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BusyPoll {
    /// Unless the core is shared with the server
    Auto,
    /// Even on a shared core
    Always,
    /// To save CPU time, at the cost of precision
    Never,
}

/// Also accepts `hdfs://nn:8020/`, the form of `fs.defaultFS`. A name without a port is checked once
/// the configuration is read.
fn parse_address(text: &str) -> Result<String, ParseError> {
    let text = text.trim().trim_start_matches("hdfs://").trim_end_matches('/');
    let is_name = !text.is_empty() && !text.contains([':', '/', '=']);
    if is_name { Some(text.into()) } else { parse_host_and_port(text) }
        .ok_or(ParseError::Syntax("HOST:PORT or a nameservice"))
}

/// Also accepts the URL of any page of that port.
fn parse_admin(text: &str) -> Result<String, ParseError> {
    let address = text.trim().trim_start_matches("http://");
    parse_host_and_port(address.split_once('/').map_or(address, |(address, _)| address))
        .ok_or(ParseError::Syntax("HOST:PORT or http://HOST:PORT"))
}

fn parse_host_and_port(text: &str) -> Option<String> {
    let address = text.trim_end_matches('/');
    split_host_port(address).is_ok_and(|(_, port)| port > 0).then(|| address.into())
}

fn parse_timeout(text: &str) -> Result<Duration, ParseError> {
    Some(parse_positive_duration(text)?)
        .filter(|time| *time <= MAX_TIMEOUT)
        .ok_or(ParseError::OutOfRange("the timeout must be at most 1h"))
}
