//! Loads a server of `ringcall.Bench` with a new connection for every call, for perf/peers.

#[path = "baselines/src/load.rs"]
mod load;

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::protobuf::BytesValue;
use ringcall::{Bytes, Client, Configuration, Engine, config};

static CONF: OnceLock<Configuration> = OnceLock::new();
static ECHO: [RemoteMethod; 1] = [RemoteMethod::new("echo").declared_in("ringcall.Bench", 1)];

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: load::LoadSettings,
    #[command(flatten)]
    conf: config::Args,
}

/// The client operations that the load generator requires.
trait Baseline: Clone + Send + 'static {
    async fn connect(address: SocketAddr) -> Result<Self>;
    fn call(&mut self, payload: Bytes) -> impl Future<Output = Result<Bytes>> + Send;
}

impl Baseline for Client {
    async fn connect(address: SocketAddr) -> Result<Self> {
        static CLIENT: OnceLock<std::io::Result<Client>> = OnceLock::new();
        let builder = Client::builder().configuration(CONF.wait())?.idle_timeout(Duration::ZERO);
        Ok(CLIENT.get_or_init(|| builder.connect(address)).as_ref()?.clone())
    }

    /// A client opens one connection per protocol, so a unique protocol name forces a new
    /// connection.
    async fn call(&mut self, value: Bytes) -> Result<Bytes> {
        static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("load{}", CALL_COUNT.fetch_add(1, Ordering::Relaxed)).leak();
        let protocol = Box::leak(Box::new(RemoteProtocol::new(Engine::Protobuf, name, 1, &ECHO)));
        let response = Stub::new(self, protocol).call::<_, BytesValue>(0, &BytesValue { value });
        Ok(response.await?.value)
    }
}

fn main() -> std::process::ExitCode {
    ringcall::logging::run(generate_load)
}

fn generate_load() -> Result<()> {
    let Arguments { settings, conf } = Arguments::parse();
    let conf = conf.load_for_client()?;
    CONF.get_or_init(|| conf);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(load::run::<Client>(settings))
}
