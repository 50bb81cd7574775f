//! The command-line options that select a configuration.

use std::fmt;
use std::path::PathBuf;

use super::configuration::Configuration;
use super::directory::{self, Role};
use super::error::Error;

/// `--conf` and `-D`. Add them to a clap parser with `#[command(flatten)]`.
#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "configuration")]
pub struct Args {
    /// Hadoop's configuration directory, or one XML file [default: $HADOOP_CONF_DIR]
    #[arg(long, value_name = "DIR")]
    conf: Option<PathBuf>,

    /// Set a configuration key, overriding the files
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_definition)]
    definitions: Vec<(String, String)>,
}

impl Args {
    /// Reads a server's files, as [`Configuration::from_dir`] does, and applies `-D`.
    pub fn load(&self) -> Result<Configuration, Error> {
        self.load_for_role(Role::Server)
    }

    /// Reads a client's files, as [`Configuration::from_dir_for_client`] does, and applies `-D`.
    pub fn load_for_client(&self) -> Result<Configuration, Error> {
        self.load_for_role(Role::Client)
    }

    fn load_for_role(&self, role: Role) -> Result<Configuration, Error> {
        let mut conf = Configuration::new();
        match &self.conf {
            Some(path) if path.is_dir() => conf = directory::load_directory(path, role)?,
            Some(path) => _ = conf.add_file(path)?,
            None => conf = directory::load_from_env(role)?,
        }
        for (key, value) in &self.definitions {
            conf.set(key, value)?;
        }
        Ok(conf)
    }
}

/// Omits the values of `-D`, which may be passwords or tokens.
impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.definitions.iter().map(|(key, _)| key).collect();
        f.debug_struct("Args").field("conf", &self.conf).field("definitions", &keys).finish()
    }
}

fn parse_definition(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
