//! Servers on tarpc and tonic, and a load generator that calls each through its own client.
//!
//! Each uses its fastest single-core configuration: single-threaded tokio, mimalloc and
//! TCP_NODELAY.

#[allow(dead_code, clippy::all, reason = "generated code")]
mod hdfs {
    include!(concat!(env!("OUT_DIR"), "/hadoop.hdfs.rs"));
}
mod listing;
mod load;
mod tarpc_echo;
mod tonic_echo;

use std::marker::PhantomData;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{Parser, Subcommand, ValueEnum};
use tokio::net::TcpListener;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The default limit of ringcall and Hadoop.
const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// A framework's echo service. The implementing type is a handle to one client connection.
trait Baseline: Clone + Send + 'static {
    async fn serve(listener: TcpListener) -> Result<()>;
    fn connect(address: SocketAddr) -> impl Future<Output = Result<Self>> + Send;
    fn call(&mut self, payload: Bytes) -> impl Future<Output = Result<Bytes>> + Send;
}

/// The method of a framework's service that lists a directory.
trait ListDirectory {
    fn list_directory(
        &mut self,
        path: String,
    ) -> impl Future<Output = Result<hdfs::DirectoryListing>> + Send;
}

#[derive(Parser)]
struct Arguments {
    framework: Framework,
    #[command(subcommand)]
    role: Role,
}

#[derive(Clone, ValueEnum)]
enum Framework {
    Tarpc,
    Tonic,
}

#[derive(Subcommand)]
enum Role {
    /// Serves on a free loopback port, and prints `listening on ADDR`
    Serve,
    /// Loads a server, with loadgen's options and the main keys of its result file
    Load(load::LoadSettings),
    /// Like `load`, but opens a new connection for each call
    Redial(load::LoadSettings),
    /// Like `load`, but each call lists a directory of `--size` entries
    List(load::LoadSettings),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { framework, role } = Arguments::parse();
    match framework {
        Framework::Tarpc => run_role::<tarpc_echo::BenchClient>(role).await,
        Framework::Tonic => run_role::<tonic_echo::Client>(role).await,
    }
}

async fn run_role<R: Baseline + ListDirectory>(role: Role) -> Result<()> {
    match role {
        Role::Serve => {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            let listener = socket.listen(4096)?;
            println!("listening on {}", listener.local_addr()?);
            R::serve(listener).await
        }
        Role::Load(settings) => load::run::<R>(settings).await,
        Role::Redial(settings) => load::run::<ConnectionPerCall<R>>(settings).await,
        Role::List(settings) => load::run::<ListingClient<R>>(settings).await,
    }
}

#[derive(Clone)]
struct ConnectionPerCall<R>(SocketAddr, PhantomData<R>);

impl<R: Baseline> Baseline for ConnectionPerCall<R> {
    async fn serve(listener: TcpListener) -> Result<()> {
        R::serve(listener).await
    }

    async fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self(address, PhantomData))
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        R::connect(self.0).await?.call(payload).await
    }
}

/// Lists a directory with one entry for each byte of the payload.
#[derive(Clone)]
struct ListingClient<R>(R);

impl<R: Baseline + ListDirectory> Baseline for ListingClient<R> {
    async fn serve(listener: TcpListener) -> Result<()> {
        R::serve(listener).await
    }

    async fn connect(address: SocketAddr) -> Result<Self> {
        R::connect(address).await.map(Self)
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        let path = listing::format_directory_path(payload.len());
        let entry_count = self.0.list_directory(path).await?.partial_listing.len();
        ensure!(entry_count == payload.len(), "a listing has {entry_count} entries");
        Ok(payload)
    }
}
