//! A server's HA state and state ID, and what they mean for each call.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU8};

use parking_lot::Mutex;
use ringcall_proto::{RemoteException, class};

use super::service::{RequestSource, Service, State};
use super::suspended_reads::SuspendedReads;
use crate::call::Call;
use crate::server::policy::suspension::ResumeCallback;
use crate::server::types::MethodFlags;

const NO_STATE_ID: i64 = i64::MIN;

/// A server's state and state ID. Clones share them.
#[derive(Clone)]
pub struct HighAvailability(Arc<SharedHaState>);

struct SharedHaState {
    service: Box<dyn Service>,
    state: AtomicU8,
    /// The state that the service last reached. It is locked during a transition.
    service_state: Mutex<State>,
    state_id: AtomicI64,
    suspended_reads: SuspendedReads,
}

#[derive(PartialEq, Eq)]
pub(crate) enum HaDecision {
    Serve,
    Reject(RemoteException),
    /// Suspend the call until the server has reached this state ID.
    Wait {
        state_id: i64,
    },
}

impl HighAvailability {
    /// Starts in `state`, without a state ID.
    pub fn new(state: State, service: impl Service) -> Self {
        Self(Arc::new(SharedHaState {
            service: Box::new(service),
            state: AtomicU8::new(state as u8),
            service_state: Mutex::new(state),
            state_id: AtomicI64::new(NO_STATE_ID),
            suspended_reads: SuspendedReads::default(),
        }))
    }

    /// The current state.
    pub fn state(&self) -> State {
        State::ALL[usize::from(self.0.state.load(SeqCst)) - 1]
    }

    /// Changes the state, as `HAServiceProtocol` does. If the service fails to, an observer stays
    /// one and any other server becomes a standby.
    pub fn transition(&self, to: State, source: RequestSource) -> Result<(), String> {
        self.change_state(to, |from| self.service().transition(from, to, source))
    }

    /// The service's progress, such as its last transaction ID. `None` until it is set.
    #[inline]
    pub fn state_id(&self) -> Option<i64> {
        Some(self.0.state_id.load(SeqCst)).filter(|&id| id != NO_STATE_ID)
    }

    /// Raises the state ID. Call it once a change is visible to reads, and before responding to the
    /// call that made the change. Responses carry the ID, and an observer suspends a read until it
    /// has reached the ID that the caller has seen.
    pub fn advance_state_id(&self, state_id: i64) {
        self.0.state_id.fetch_max(state_id, SeqCst);
        self.0.suspended_reads.release_up_to(state_id);
    }

    pub(crate) fn service(&self) -> &dyn Service {
        &*self.0.service
    }

    /// `run_service` does the service's part, given the state that it last reached.
    pub(crate) fn change_state(
        &self,
        to: State,
        run_service: impl FnOnce(State) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut service_state = self.0.service_state.lock();
        let from = *service_state;
        if from != to || self.state() != to {
            self.set_state(State::Standby);
            if let Err(reason) = run_service(from) {
                tracing::warn!("could not go from {from} to {to}: {reason}");
                self.set_state(if from == State::Observer { from } else { State::Standby });
                return Err(reason);
            }
            tracing::info!("went from {from} to {to}");
        }
        *service_state = to;
        self.set_state(to);
        Ok(())
    }

    pub(crate) fn decide_call(&self, call: &Call, flags: MethodFlags) -> HaDecision {
        let state = self.state();
        let qualifier = match state {
            State::Active => return HaDecision::Serve,
            _ if flags.any_state => return HaDecision::Serve,
            State::Observer if flags.read_only => match (call.state_id(), self.state_id()) {
                (Some(state_id), Some(reached)) if state_id > reached => {
                    return HaDecision::Wait { state_id };
                }
                // Such a client would not see its own writes.
                (None, Some(_)) => " without a state id",
                _ => return HaDecision::Serve,
            },
            _ => "",
        };
        let text = format!("{} is not served{qualifier} in state {state}", call.target);
        HaDecision::Reject(RemoteException::new(class::STANDBY, text))
    }

    /// Invokes `resume` when `state_id` is reached, the state changes, or `deadline_ns` has passed.
    pub(crate) fn suspend_call(&self, state_id: i64, deadline_ns: u64, resume: ResumeCallback) {
        let must_wait = || self.state() == State::Observer && self.state_id() < Some(state_id);
        self.0.suspended_reads.insert(state_id, deadline_ns, resume, must_wait);
    }

    /// The event loops call this periodically while they have calls in flight.
    pub(crate) fn expire_suspended_calls(&self, now_ns: u64) {
        self.0.suspended_reads.expire(now_ns);
    }

    pub(crate) fn requeue_suspended_calls(&self) {
        self.0.suspended_reads.release_up_to(i64::MAX);
    }

    fn set_state(&self, state: State) {
        if self.0.state.swap(state as u8, SeqCst) != state as u8 {
            self.requeue_suspended_calls();
        }
    }
}

impl fmt::Debug for HighAvailability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HighAvailability").field(&self.state()).field(&self.state_id()).finish()
    }
}
