//! The command line of both programs.

#[path = "../../baselines/src/listing.rs"]
mod listing;
#[path = "../../baselines/src/load.rs"]
mod load;

mod clients;
mod server;

use anyhow::Result;
use clap::{Parser, Subcommand};
pub use clients::Baseline;
use ringcall::config;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serves on a free loopback port, and prints `listening on ADDR`
    Serve {
        /// Makes `create` an at-most-once method
        #[arg(long)]
        retry_cache: bool,
        #[command(flatten)]
        conf: config::Args,
    },
    /// Lists a directory of `--size` entries through the generated proxy
    List(load::LoadSettings),
    /// Calls getFileInfo, getBlockLocations, getListing and create
    Mix {
        /// Gives each connection its own proxy user and caller context
        #[arg(long)]
        impersonate: bool,
        #[command(flatten)]
        settings: load::LoadSettings,
        #[command(flatten)]
        conf: config::Args,
    },
}

pub fn run_role() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    match Arguments::parse().role {
        Role::Serve { retry_cache, conf } => server::serve(&conf.load()?, retry_cache),
        Role::List(settings) => runtime.block_on(load::run::<clients::ListingClient>(settings)),
        Role::Mix { impersonate, settings, conf } => {
            clients::configure_mix(conf.load_for_client()?, impersonate);
            runtime.block_on(load::run::<clients::MixClient>(settings))
        }
    }
}
