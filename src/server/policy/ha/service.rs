//! The HA states, and the application's part in changing them.

use std::fmt;
use std::str::FromStr;

use crate::call::Call;

/// Which calls a server accepts. The others get a `StandbyException`, and their clients fail over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// All calls.
    Active = 1,
    /// Only the calls of [urgent](crate::Method::urgent) methods, and of methods for
    /// [any state](crate::Protocol::in_any_state).
    Standby = 2,
    /// Also the calls of [read-only](crate::Method::read_only) methods.
    Observer = 3,
}

/// Who requests a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestSource {
    /// An administrator.
    User,
    /// An administrator who overrides automatic failover.
    UserForced,
    /// The failover controller.
    Controller,
}

/// The application's part in failover. `()` is a service with nothing to do.
pub trait Service: Send + Sync + 'static {
    /// Answers `monitorHealth` and `/healthz`, so it should return quickly.
    fn check_health(&self) -> Result<(), String> {
        Ok(())
    }

    /// Returns the reason why the service could not become active now.
    fn check_ready(&self) -> Result<(), String> {
        Ok(())
    }

    /// Does the work of a transition. Only one runs at a time. The server acts as a standby
    /// meanwhile, but calls that had started may still be running.
    ///
    /// `from` is the state that the service last reached. It equals `to` if a transition has failed
    /// and the server is told to return to its previous state.
    fn transition(&self, _from: State, _to: State, _source: RequestSource) -> Result<(), String> {
        Ok(())
    }

    /// Runs in place of [`Self::transition`] when a remote administrator requests the transition,
    /// and calls it by default. Implement this to learn who calls, as for an audit log.
    fn transition_for_call(
        &self,
        _call: &Call,
        from: State,
        to: State,
        source: RequestSource,
    ) -> Result<(), String> {
        self.transition(from, to, source)
    }
}

impl Service for () {}

impl State {
    pub(crate) const ALL: [Self; 3] = [Self::Active, Self::Standby, Self::Observer];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::Standby => "standby",
            Self::Observer => "observer",
        })
    }
}

impl FromStr for State {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let state = Self::ALL.into_iter().find(|state| state.to_string() == text);
        state.ok_or("expected active, standby or observer")
    }
}
