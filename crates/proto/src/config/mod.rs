//! Hadoop's configuration: XML files, and keys set by the program or on the command line.
//!
//! ```
//! use ringcall::Configuration;
//! use ringcall::config::MILLISECONDS;
//! use std::time::Duration;
//!
//! let mut conf = Configuration::new();
//! conf.set("base.timeout", "2m")?.set("ipc.client.rpc-timeout.ms", "${base.timeout}")?;
//! let timeout = conf.duration_or("ipc.client.rpc-timeout.ms", MILLISECONDS, Duration::ZERO)?;
//! assert_eq!(timeout, Duration::from_secs(120));
//! # Ok::<(), ringcall::config::Error>(())
//! ```

mod encoding;
mod property;
mod value;
mod variables;

mod error;

mod keys;

mod loader;

mod configuration;

mod directory;

#[cfg(feature = "args")]
mod args;
#[cfg(test)]
mod tests;

#[cfg(feature = "args")]
pub use args::Args;
pub use configuration::Configuration;
pub use error::Error;
#[doc(hidden)]
pub use keys::USER_RATE_AFFIXES;
pub use property::{Origin, Setting};
pub use value::{MILLISECONDS, MINUTES, SECONDS, Size, Value};
