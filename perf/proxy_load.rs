//! Loads a server of `ringcall.Bench` through generated proxies, for perf/peers.
//!
//! The same load generator drives the tarpc and tonic clients, so the results are comparable.

#[path = "baselines/src/load.rs"]
mod load;

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use ringcall::protobuf::BytesValue;
use ringcall::{Bytes, Client};

ringcall::include_protos!("ringcall");

#[derive(Parser)]
struct Arguments {
    mode: CallMode,
    #[command(flatten)]
    settings: load::LoadSettings,
}

#[derive(Clone, ValueEnum)]
enum CallMode {
    /// Tasks on single-threaded tokio
    Async,
    /// One thread that blocks on each call; use one connection and a depth of 1
    Blocking,
}

/// The client operations that the load generator requires.
trait Baseline: Clone + Send + 'static {
    async fn connect(address: SocketAddr) -> Result<Self>;
    fn call(&mut self, payload: Bytes) -> impl Future<Output = Result<Bytes>> + Send;
}

#[derive(Clone)]
struct Proxy<const BLOCKING: bool>(BenchProxy);

impl<const BLOCKING: bool> Baseline for Proxy<BLOCKING> {
    /// A client opens one connection per user, so a unique user forces a new connection.
    async fn connect(address: SocketAddr) -> Result<Self> {
        static CLIENT: OnceLock<std::io::Result<Client>> = OnceLock::new();
        static USER_COUNT: AtomicUsize = AtomicUsize::new(0);
        let client = CLIENT.get_or_init(|| Client::builder().user("load").connect(address));
        let user = format!("load{}", USER_COUNT.fetch_add(1, Ordering::Relaxed));
        Ok(Self(BenchProxy::new(&client.as_ref()?.as_user(user))))
    }

    async fn call(&mut self, value: Bytes) -> Result<Bytes> {
        let response = self.0.echo(BytesValue { value });
        Ok(if BLOCKING { response.wait() } else { response.await }?.value)
    }
}

fn main() -> std::process::ExitCode {
    ringcall::logging::run(generate_load)
}

fn generate_load() -> Result<()> {
    let Arguments { mode, settings } = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    match mode {
        CallMode::Async => runtime.block_on(load::run::<Proxy<false>>(settings)),
        CallMode::Blocking => runtime.block_on(load::run::<Proxy<true>>(settings)),
    }
}
