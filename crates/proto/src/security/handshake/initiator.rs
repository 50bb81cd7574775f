//! The client's state machine for the SASL handshake.

use std::sync::Arc;

use bytes::BufMut;

use super::step::SaslStep;
use crate::blocking_task::BlockingTask;
use crate::buffer::Output;
use crate::exception::RemoteException;
use crate::security::client::{ClientSecurity, Destination, FALLBACK};
use crate::security::digest::{Challenge, Session};
use crate::security::error::{access_denied, sasl_exception};
use crate::security::kerberos::InitiatorSession;
use crate::security::keys::AUTHENTICATION;
use crate::security::layer::{Layer, Mechanism};
use crate::security::token::{DelegationTokenIdentifier, Token};
use crate::target::AuthMethod;
use crate::wire::sasl::{Endpoint, SaslAuth, SaslMessage, SaslState, format_methods};
use crate::wire::{AuthProtocol, ResponseHeader, call_id, encode_preamble};

type Step = SaslStep<Initiator, AuthMethod>;
type StepResult = Result<Step, RemoteException>;

/// Authenticates one connection to a server, and the server to the client.
pub struct Initiator {
    security: Arc<ClientSecurity>,
    destination: Destination,
    state: InitiatorState,
}

/// Named for the message that the client expects next.
enum InitiatorState {
    Offers,
    DigestConfirmation(Session),
    KerberosReply(InitiatorSession),
    KerberosLevels(InitiatorSession),
    KerberosSuccess(Option<Layer>),
}

impl Initiator {
    /// Writes the preamble to `out`. A SIMPLE client without a token skips SASL, and is done.
    pub fn start(
        security: &Arc<ClientSecurity>,
        destination: Destination,
        out: &mut Output,
    ) -> Step {
        if !security.is_secure
            && security.allows_simple()
            && security.select_token(&destination).is_none()
        {
            out.put_slice(&encode_preamble(AuthProtocol::None));
            return SaslStep::Done {
                final_message: None,
                identity: AuthMethod::Simple,
                layer: None,
            };
        }
        out.put_slice(&encode_preamble(AuthProtocol::Sasl));
        let initiator =
            Self { security: security.clone(), destination, state: InitiatorState::Offers };
        SaslStep::Continue(initiator, SaslMessage::new(SaslState::Negotiate, None))
    }

    /// Handles the server's next frame, without its length prefix.
    pub fn handle_frame(self, frame: &[u8]) -> StepResult {
        let message = decode_server_message(frame)?;
        let sasl_state = message.get_known_state();
        let token = message.token();
        tracing::debug!(
            "SASL initiator awaiting {} from {} received {sasl_state:?}",
            self.state.get_name(),
            self.destination.address
        );
        match (self.state, sasl_state) {
            (state @ InitiatorState::Offers, Some(SaslState::Negotiate)) => {
                Self { state, ..self }.select_method(&message.auths)
            }
            (InitiatorState::Offers, Some(SaslState::Success)) => {
                fall_back_to_simple(&self.security, None)
            }
            (InitiatorState::DigestConfirmation(session), Some(SaslState::Success)) => {
                session.verify_confirmation(token).map_err(sasl_exception)?;
                let mechanism = Mechanism::Digest(session.create_layer(Endpoint::Client).into());
                let layer = Layer::new(mechanism, session.level(), Endpoint::Client);
                Ok(finish_handshake(None, AuthMethod::Token, layer))
            }
            (InitiatorState::KerberosReply(mut session), Some(SaslState::Challenge)) => {
                let reply = token.to_vec();
                // GSSAPI reads its configuration files to verify the reply.
                Ok(SaslStep::Blocking(BlockingTask::new(move || {
                    session.verify_reply(&reply).map_err(sasl_exception)?;
                    let state = InitiatorState::KerberosLevels(session);
                    Ok(Self { state, ..self }.send_response(Vec::new()))
                })))
            }
            (InitiatorState::KerberosLevels(session), Some(SaslState::Challenge)) => {
                let (level, layer, selection) =
                    session.select_level(self.security.levels, token).map_err(sasl_exception)?;
                let layer = Layer::new(Mechanism::Kerberos(layer), level, Endpoint::Client);
                let state = InitiatorState::KerberosSuccess(layer);
                Ok(Self { state, ..self }.send_response(selection))
            }
            (InitiatorState::KerberosSuccess(layer), Some(SaslState::Success)) => {
                Ok(finish_handshake(None, AuthMethod::Kerberos, layer))
            }
            _ => {
                Err(sasl_exception(format!("unexpected SASL state {sasl_state:?} from the server")))
            }
        }
    }

    /// Returns the token's owner or the client's principal. Only one state of each mechanism knows
    /// it, so call this after every step.
    pub fn get_authenticated_user(&mut self) -> Option<String> {
        match &mut self.state {
            InitiatorState::DigestConfirmation(_) => {
                let token = self.security.select_token(&self.destination)?;
                Some(DelegationTokenIdentifier::from_bytes(&token.identifier).ok()?.owner)
            }
            InitiatorState::KerberosLevels(session) => session.get_client_principal().ok(),
            _ => None,
        }
    }

    /// Prefers TOKEN to KERBEROS, and that to SIMPLE.
    fn select_method(self, offers: &[SaslAuth]) -> StepResult {
        let find_offer = |auth: SaslAuth| {
            let is_same = |offer: &&SaslAuth| {
                offer.method == auth.method && offer.mechanism == auth.mechanism
            };
            offers.iter().find(is_same).cloned()
        };
        let token_offer = find_offer(SaslAuth::token());
        let is_token_offered = token_offer.is_some();
        if let Some(offer) = token_offer
            && let Some(token) = self.security.select_token(&self.destination).cloned()
        {
            return self.send_digest_response(&token, offer);
        }
        if self.security.kerberos.is_some()
            && let Some(offer) = find_offer(SaslAuth::kerberos("", ""))
        {
            let task = BlockingTask::new(move || self.send_ticket(offer, is_token_offered));
            return Ok(SaslStep::Blocking(task));
        }
        if let Some(offer) = find_offer(SaslAuth::simple()) {
            return fall_back_to_simple(&self.security, Some(create_initiate(offer, None)));
        }
        let kerberos_note = match &self.security.kerberos {
            Some(_) => "the server does not offer KERBEROS".into(),
            None => format!("{AUTHENTICATION} is not kerberos"),
        };
        Err(access_denied(format!(
            "Client cannot authenticate via:{} at {}; {}; {kerberos_note}",
            format_methods(offers),
            self.destination.address,
            self.security.explain_tokens(&self.destination, is_token_offered),
        )))
    }

    fn send_digest_response(self, token: &Token, offer: SaslAuth) -> StepResult {
        let session = Challenge::decode(offer.challenge())
            .and_then(|challenge| {
                challenge.create_session(&token.identifier, &token.password, self.security.levels)
            })
            .map_err(sasl_exception)?;
        let message = create_initiate(offer, Some(session.encode_response()));
        let state = InitiatorState::DigestConfirmation(session);
        Ok(SaslStep::Continue(Self { state, ..self }, message))
    }

    /// Blocks while the server's name is resolved and the KDC is contacted.
    fn send_ticket(self, offer: SaslAuth, is_token_offered: bool) -> StepResult {
        let kerberos = self.security.kerberos.as_ref().expect("select_method has checked it");
        let add_token_notes = |error: &dyn std::error::Error| {
            let notes = self.security.explain_tokens(&self.destination, is_token_offered);
            sasl_exception(format!("{error}; {notes}"))
        };
        let server = kerberos
            .validate_server_principal(offer.protocol(), offer.server_id(), &self.destination)
            .map_err(|error| add_token_notes(&error))?;
        let (session, token) =
            kerberos.login.start_session(&server).map_err(|error| add_token_notes(&error))?;
        let state = InitiatorState::KerberosReply(session);
        Ok(SaslStep::Continue(Self { state, ..self }, create_initiate(offer, Some(token))))
    }

    fn send_response(self, token: Vec<u8>) -> Step {
        SaslStep::Continue(self, SaslMessage::new(SaslState::Response, Some(token)))
    }
}

impl InitiatorState {
    fn get_name(&self) -> &'static str {
        match self {
            Self::Offers => "Offers",
            Self::DigestConfirmation(_) => "DigestConfirmation",
            Self::KerberosReply(_) => "KerberosReply",
            Self::KerberosLevels(_) => "KerberosLevels",
            Self::KerberosSuccess(_) => "KerberosSuccess",
        }
    }
}

/// Decodes a frame of the server during the handshake, without its length prefix.
pub fn decode_server_message(frame: &[u8]) -> Result<SaslMessage, RemoteException> {
    let describe_malformed =
        |error| sasl_exception(format!("the server's SASL message is malformed: {error}"));
    match ResponseHeader::decode(frame).map_err(describe_malformed)? {
        (ResponseHeader { failure: Some(failure), .. }, _) => Err(failure.into()),
        (ResponseHeader { call_id: call_id::SASL, .. }, body) => {
            SaslMessage::from_body(body).map_err(describe_malformed)
        }
        _ => Err(sasl_exception("the server sent a call's response during the handshake")),
    }
}

/// An attacker on the network path can request this downgrade, so the user must have allowed it.
fn fall_back_to_simple(
    security: &ClientSecurity,
    final_message: Option<SaslMessage>,
) -> StepResult {
    if security.allows_simple() {
        return Ok(finish_handshake(final_message, AuthMethod::Simple, None));
    }
    Err(access_denied(format!(
        "the server requests SIMPLE, which has neither authentication nor protection; \
         {FALLBACK}=true allows it"
    )))
}

fn finish_handshake(
    final_message: Option<SaslMessage>,
    method: AuthMethod,
    layer: Option<Layer>,
) -> Step {
    tracing::debug!("SASL initiator finished with method {method:?} and layer {layer:?}");
    SaslStep::Done { final_message, identity: method, layer }
}

fn create_initiate(offer: SaslAuth, token: Option<Vec<u8>>) -> SaslMessage {
    let mut message = SaslMessage::new(SaslState::Initiate, token);
    message.auths.push(SaslAuth { challenge: None, ..offer });
    message
}
