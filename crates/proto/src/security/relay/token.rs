//! Relays a token's SASL exchange to the upstream, which alone can verify the token.

use std::any::Any;
use std::fmt;
use std::net::IpAddr;

use parking_lot::Mutex;

use crate::exception::RemoteException;
use crate::security::digest::{Challenge, read_claims};
use crate::security::error::sasl_exception;
use crate::security::protection::{Levels, Protection};
use crate::security::token::DelegationTokenIdentifier;
use crate::wire::sasl::{SaslAuth, SaslMessage, SaslState};

/// The user to whom a token is charged if its identifier has a format of its own.
const UNKNOWN_OWNER: &str = "unknown-token-owner";

/// Opens connections to a gateway's upstream.
pub trait TokenRelay: Send + Sync {
    /// Connects, sends NEGOTIATE, and returns the upstream's response. It blocks.
    fn negotiate(&self) -> Result<(SaslMessage, Box<dyn SaslChannel>), RemoteException>;
}

/// A connection to the upstream during its SASL exchange.
pub trait SaslChannel: Any + Send {
    /// Sends `message` and returns the response. It blocks.
    fn exchange_message(&mut self, message: &SaslMessage) -> Result<SaslMessage, RemoteException>;

    /// The address that the upstream sees.
    fn get_local_address(&self) -> IpAddr;
}

/// An upstream connection whose challenge a client has yet to answer.
pub(in crate::security) struct TokenExchange {
    channel: Box<dyn SaslChannel>,
    pub(in crate::security) challenge: Vec<u8>,
}

/// A token that the upstream has accepted.
pub struct RelayedToken {
    pub(in crate::security) owner: String,
    pub(in crate::security) real_user: Option<String>,
    pub(in crate::security) level: Protection,
    pub(in crate::security) gateway_address: IpAddr,
    channel: Mutex<Option<Box<dyn SaslChannel>>>,
}

impl TokenExchange {
    /// Returns `None` if the upstream does not offer TOKEN at one of `levels`. It blocks.
    pub(in crate::security) fn begin(
        relay: &dyn TokenRelay,
        levels: Levels,
    ) -> Result<Option<Self>, RemoteException> {
        let (message, channel) = relay.negotiate()?;
        let offer = message.auths.into_iter().find(|offer| offer.matches(&SaslAuth::token()));
        let Some(offer) = offer else { return Ok(None) };
        // Clients select a level from this list, the Go client even with Kerberos. The digest does
        // not cover it.
        let challenge = Challenge::decode(offer.challenge()).map_err(sasl_exception)?;
        let challenge = challenge.restrict_levels(levels);
        Ok(challenge.map(|challenge| Self { channel, challenge: challenge.encode() }))
    }

    /// Has the upstream verify the client's `response`, and returns the upstream's confirmation.
    /// It blocks.
    pub(in crate::security) fn finish(
        mut self,
        response: Vec<u8>,
        levels: Levels,
    ) -> Result<(Option<Vec<u8>>, RelayedToken), RemoteException> {
        let (identifier, level) = read_claims(&response, levels).map_err(sasl_exception)?;
        let mut message = SaslMessage::new(SaslState::Initiate, Some(response));
        message.auths.push(SaslAuth::token());
        let result = self.channel.exchange_message(&message)?;
        if result.get_known_state() != Some(SaslState::Success) {
            return Err(sasl_exception("the upstream did not end the token's SASL exchange"));
        }
        let (owner, real_user) = DelegationTokenIdentifier::from_bytes(&identifier)
            .map_or((UNKNOWN_OWNER.into(), String::new()), |token| (token.owner, token.real_user));
        let token = RelayedToken {
            owner,
            real_user: Some(real_user).filter(|name| !name.is_empty()),
            level,
            gateway_address: self.channel.get_local_address(),
            channel: Mutex::new(Some(self.channel)),
        };
        Ok((result.token, token))
    }
}

impl RelayedToken {
    /// Whether frames are signed or encrypted with keys that only client and upstream have.
    pub fn is_wrapped(&self) -> bool {
        self.level > Protection::Authentication
    }

    /// Whether the gateway cannot read the frames.
    pub fn is_encrypted(&self) -> bool {
        self.level == Protection::Privacy
    }

    /// Takes the authenticated connection to the upstream.
    pub fn take_channel(&self) -> Option<Box<dyn SaslChannel>> {
        self.channel.lock().take()
    }
}

/// Each value stands for one upstream connection.
impl PartialEq for RelayedToken {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RelayedToken {}

impl fmt::Debug for RelayedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelayedToken")
            .field("owner", &self.owner)
            .field("level", &self.level)
            .finish_non_exhaustive()
    }
}
