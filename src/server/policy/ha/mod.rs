//! High availability: a server that is active, a standby or an observer, as Hadoop's
//! `HAServiceProtocol` directs.
//!
//! ```
//! use ringcall::Server;
//! use ringcall::ha::{HighAvailability, State};
//!
//! let ha = HighAvailability::new(State::Standby, ());
//! let server = Server::builder().high_availability(&ha).start("127.0.0.1:0")?;
//! // After applying each entry of the shared log:
//! ha.advance_state_id(1);
//! # Ok::<(), std::io::Error>(())
//! ```

mod service;
mod suspended_reads;

mod state_machine;

mod tokens;

pub use service::{RequestSource, Service, State};
pub(crate) use state_machine::HaDecision;
pub use state_machine::HighAvailability;
