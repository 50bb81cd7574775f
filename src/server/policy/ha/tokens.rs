//! Token verification on a server that may lag behind the active one.

use std::sync::Arc;

use super::service::State;
use super::state_machine::HighAvailability;
use ringcall_proto::security::{TokenVerifier, VerifiedToken};
use ringcall_proto::{RemoteException, class};

/// Replaces `InvalidToken`, on which no client fails over, with `StandbyException` unless the server
/// is active. Known tokens are accepted in every state, so that an administrator who has only a
/// token can make a standby active.
struct StateAwareVerifier {
    ha: HighAvailability,
    verifier: Arc<dyn TokenVerifier>,
}

impl HighAvailability {
    pub(crate) fn wrap_verifier(&self, verifier: Arc<dyn TokenVerifier>) -> Arc<dyn TokenVerifier> {
        Arc::new(StateAwareVerifier { ha: self.clone(), verifier })
    }
}

impl TokenVerifier for StateAwareVerifier {
    fn verify(&self, identifier: &[u8]) -> Result<VerifiedToken, RemoteException> {
        // The state is read before and after the look-up, as a transition may overlap it.
        let initial_state = self.ha.state();
        self.verifier.verify(identifier).map_err(|error| {
            match [initial_state, self.ha.state()].into_iter().find(|&state| state != State::Active)
            {
                Some(state) if error.class_name() == class::INVALID_TOKEN => {
                    let text = format!("the token cannot be verified in state {state}");
                    RemoteException::new(class::STANDBY, text)
                }
                _ => error,
            }
        })
    }
}
