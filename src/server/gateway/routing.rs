//! Decides from the upstreams' states where calls go.

use std::net::SocketAddr;

/// The result of an upstream's latest probe. An upstream without HA is active if it is reachable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum UpstreamState {
    Active,
    Standby,
    Observer,
    /// It has not responded within the probe's timeout.
    Unresponsive,
    /// It cannot be reached, or rejects the gateway.
    #[default]
    Down,
}

/// Each event loop has a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Routing {
    pub(crate) upstreams: Vec<UpstreamRoute>,
    /// The index of the upstream that gets every call except observer reads.
    pub(crate) active_index: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct UpstreamRoute {
    pub(crate) state: UpstreamState,
    /// The last address at which it accepted a connection.
    pub(crate) address: Option<SocketAddr>,
    /// Whether it was a standby or an observer when it last responded.
    was_inactive: bool,
}

impl UpstreamState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Active, Self::Standby, Self::Observer, Self::Unresponsive, Self::Down];

    pub(crate) fn get_label(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Standby => "standby",
            Self::Observer => "observer",
            Self::Unresponsive => "unresponsive",
            Self::Down => "down",
        }
    }

    fn is_responsive(self) -> bool {
        !matches!(self, Self::Unresponsive | Self::Down)
    }
}

impl Routing {
    pub(crate) fn new(upstream_count: usize) -> Self {
        Self { upstreams: vec![UpstreamRoute::default(); upstream_count], active_index: None }
    }

    /// Of two upstreams that claim to be active, the one that was promoted last wins. An
    /// unresponsive one keeps its calls until another is active, because it may only be slow.
    pub(crate) fn record_probe(
        &mut self,
        index: usize,
        state: UpstreamState,
        address: Option<SocketAddr>,
    ) {
        let upstream = &mut self.upstreams[index];
        let is_promoted = state == UpstreamState::Active && upstream.was_inactive;
        upstream.state = state;
        upstream.address = address.or(upstream.address);
        if state.is_responsive() {
            upstream.was_inactive = state != UpstreamState::Active;
        }
        let find_in_state = |expected| {
            let indexes = self.active_index.into_iter().chain(0..self.upstreams.len());
            indexes.into_iter().find(|&index| self.upstreams[index].state == expected)
        };
        let is_slow = |&index: &usize| self.upstreams[index].state == UpstreamState::Unresponsive;
        self.active_index = (is_promoted.then_some(index))
            .or_else(|| find_in_state(UpstreamState::Active))
            .or(self.active_index.filter(is_slow));
    }

    /// Whether the calls in flight on upstream `index` should be taken from it and resent.
    pub(crate) fn is_abandoned(&self, index: usize) -> bool {
        !self.upstreams[index].state.is_responsive()
            && self.active_index.is_some_and(|active_index| active_index != index)
    }
}

#[cfg(test)]
mod tests {
    use super::UpstreamState::{Active, Down, Observer, Standby, Unresponsive};
    use super::*;

    fn apply_probes(probes: &[(usize, UpstreamState)]) -> Routing {
        let mut routing = Routing::new(2);
        for &(index, state) in probes {
            routing.record_probe(index, state, None);
        }
        routing
    }

    #[test]
    fn unresponsive_active_keeps_its_calls_until_another_is_active() {
        let mut routing = apply_probes(&[(0, Active), (1, Standby), (0, Unresponsive)]);
        assert_eq!((routing.active_index, routing.is_abandoned(0)), (Some(0), false));
        routing.record_probe(1, Active, None);
        assert_eq!((routing.active_index, routing.is_abandoned(0)), (Some(1), true));
    }

    #[test]
    fn latest_promotion_wins_when_two_upstreams_claim_to_be_active() {
        let promotion = [(0, Active), (1, Standby), (1, Active)];
        for later in [&[][..], &[(0, Active)], &[(0, Unresponsive), (0, Active)]] {
            assert_eq!(apply_probes(&[&promotion, later].concat()).active_index, Some(1));
        }
    }

    #[test]
    fn no_upstream_is_active_after_a_demotion_or_a_failure() {
        for state in [Standby, Observer, Down] {
            let routing = apply_probes(&[(0, Active), (1, Observer), (0, state)]);
            assert_eq!(routing.active_index, None, "{state:?}");
        }
    }
}
