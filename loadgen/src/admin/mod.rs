//! Reads the queue and processing times that the server itself measures.

mod http;

mod jmx;
mod prometheus;

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use self::http::HttpClient;
use self::jmx::{JmxClient, JmxPoller};
use self::prometheus::{MetricsClient, MetricsSnapshot};
use crate::results::run::ServerTimes;

pub struct AdminClient(AdminSource);

enum AdminSource {
    Ringcall(MetricsClient),
    Hadoop(JmxClient),
}

/// The server's times since [`AdminClient::start_measurement`].
pub struct Measurement(MeasurementState);

enum MeasurementState {
    Ringcall(MetricsClient, MetricsSnapshot),
    Hadoop(JmxPoller),
}

impl AdminClient {
    /// Fails unless `address` serves ringcall's `/metrics` or Hadoop's `/jmx`. `methods` are the
    /// wire names of the workload's methods.
    pub fn new(address: &str, protocol: &str, methods: &[&str]) -> Result<Self> {
        let http = HttpClient::new(address);
        if let Some(client) = MetricsClient::detect(&http, protocol, methods)? {
            return Ok(Self(AdminSource::Ringcall(client)));
        }
        let client = JmxClient::connect(http).with_context(|| {
            format!("{address} is neither a ringcall admin port nor a NameNode's HTTP port")
        })?;
        Ok(Self(AdminSource::Hadoop(client)))
    }

    pub fn start_measurement(&self) -> Result<Measurement> {
        Ok(Measurement(match &self.0 {
            AdminSource::Ringcall(client) => {
                MeasurementState::Ringcall(client.clone(), client.read_snapshot()?)
            }
            AdminSource::Hadoop(client) => MeasurementState::Hadoop(client.start_poller()?),
        }))
    }
}

impl Measurement {
    /// Waits for a Hadoop server to refresh its metrics, unless `interrupted` is or becomes true.
    pub fn finish(
        self,
        interrupted: &AtomicBool,
        warnings: &mut Vec<String>,
    ) -> Result<ServerTimes> {
        match self.0 {
            MeasurementState::Ringcall(client, before) => client.read_snapshot()?.subtract(&before),
            MeasurementState::Hadoop(poller) => poller.finish(interrupted, warnings),
        }
    }
}
