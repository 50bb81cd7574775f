//! The server's state machine for the SASL handshake.

use std::net::IpAddr;
use std::sync::Arc;

use super::step::SaslStep;
use crate::blocking_task::{BlockingTask, SerializationKey};
use crate::exception::RemoteException;
use crate::security::digest::Challenge;
use crate::security::error::{access_denied, sasl_exception};
use crate::security::kerberos::AcceptorSession;
use crate::security::layer::{Layer, Mechanism};
use crate::security::policy::Identity;
use crate::security::relay::TokenExchange;
use crate::security::server::ServerSecurity;
use crate::security::token::VerifiedToken;
use crate::wire::sasl::{Endpoint, SaslAuth, SaslMessage, SaslState};

type Step = SaslStep<Acceptor, Identity>;
type StepResult = Result<Step, RemoteException>;

/// Authenticates the client of one connection.
#[derive(Default)]
pub(crate) struct Acceptor(AcceptorState);

/// Named for the last message that the server sent.
#[derive(Default)]
enum AcceptorState {
    #[default]
    Initial,
    /// Holds the challenge that accompanied the offer of TOKEN, if there was one.
    SentOffers(Option<TokenChallenge>),
    SentDigestChallenge(TokenChallenge),
    SentKerberosReply(AcceptorSession),
    SentKerberosLevels(AcceptorSession),
}

/// A DIGEST-MD5 challenge, by the server that verifies its response.
enum TokenChallenge {
    Local(Challenge),
    Upstream(TokenExchange),
}

impl Acceptor {
    /// Handles the client's next message.
    pub(crate) fn handle_message(
        self,
        message: SaslMessage,
        peer: IpAddr,
        security: &Arc<ServerSecurity>,
    ) -> StepResult {
        let sasl_state = message.get_known_state();
        tracing::debug!("SASL acceptor in state {} received {sasl_state:?}", self.0.get_name());
        let SaslMessage { token, auths, .. } = message;
        let token = token.ok_or_else(|| sasl_exception("the client's SASL message has no token"));
        match (self.0, sasl_state) {
            (AcceptorState::Initial, Some(SaslState::Negotiate)) => {
                if security.offers == [SaslAuth::simple()] {
                    Ok(send_success(None, Identity::Unproven, None))
                } else {
                    with_token_challenge(security, send_offers)
                }
            }
            (_, Some(SaslState::Negotiate)) => {
                Err(access_denied("the client sent NEGOTIATE a second time"))
            }
            (
                state @ (AcceptorState::Initial | AcceptorState::SentOffers(_)),
                Some(SaslState::Initiate),
            ) => {
                let [selection] = &auths[..] else {
                    return Err(sasl_exception("INITIATE must name exactly one method"));
                };
                handle_initiate(state, selection, token, peer, security)
            }
            (AcceptorState::SentDigestChallenge(challenge), Some(SaslState::Response)) => {
                verify_digest_response(challenge, &token?, peer, security)
            }
            (AcceptorState::SentKerberosReply(session), Some(SaslState::Response)) => {
                send_kerberos_levels(session, security)
            }
            (AcceptorState::SentKerberosLevels(session), Some(SaslState::Response)) => {
                let identity = Identity::Principal(session.principal.clone());
                let (level, layer) =
                    session.read_selection(security.levels, &token?).map_err(sasl_exception)?;
                let layer = Layer::new(Mechanism::Kerberos(layer), level, Endpoint::Server)
                    .map(|layer| layer.accept_unwrapped(security.accepts_unwrapped));
                Ok(send_success(None, identity, layer))
            }
            _ => {
                Err(sasl_exception(format!("unexpected SASL state {sasl_state:?} from the client")))
            }
        }
    }
}

impl TokenChallenge {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Local(challenge) => challenge.encode(),
            Self::Upstream(exchange) => exchange.challenge.clone(),
        }
    }
}

impl AcceptorState {
    fn get_name(&self) -> &'static str {
        match self {
            Self::Initial => "Initial",
            Self::SentOffers(_) => "SentOffers",
            Self::SentDigestChallenge(_) => "SentDigestChallenge",
            Self::SentKerberosReply(_) => "SentKerberosReply",
            Self::SentKerberosLevels(_) => "SentKerberosLevels",
        }
    }
}

/// Continues with a new challenge, or with `None` if no token can be verified. A gateway has to
/// fetch the challenge from its upstream.
fn with_token_challenge(
    security: &Arc<ServerSecurity>,
    respond: fn(Option<TokenChallenge>, &ServerSecurity) -> StepResult,
) -> StepResult {
    let Some(relay) = security.options.token_relay.clone() else {
        let challenge = security.options.verifier.as_ref().map(|_| Challenge::new(security.levels));
        return respond(challenge.map(TokenChallenge::Local), security);
    };
    let security = security.clone();
    Ok(SaslStep::Blocking(BlockingTask::new(move || {
        respond(
            TokenExchange::begin(&*relay, security.levels)?.map(TokenChallenge::Upstream),
            &security,
        )
    })))
}

fn send_offers(challenge: Option<TokenChallenge>, security: &ServerSecurity) -> StepResult {
    let mut message = SaslMessage::new(SaslState::Negotiate, None);
    for offer in security.offers.iter().cloned() {
        match &challenge {
            _ if !offer.matches(&SaslAuth::token()) => message.auths.push(offer),
            Some(challenge) => {
                message.auths.push(SaslAuth { challenge: Some(challenge.encode()), ..offer });
            }
            None => {}
        }
    }
    Ok(SaslStep::Continue(Acceptor(AcceptorState::SentOffers(challenge)), message))
}

fn send_digest_challenge(challenge: Option<TokenChallenge>, _: &ServerSecurity) -> StepResult {
    let challenge = challenge.ok_or_else(|| access_denied("the upstream does not offer TOKEN"))?;
    let token = challenge.encode();
    Ok(send_challenge(AcceptorState::SentDigestChallenge(challenge), token))
}

fn handle_initiate(
    state: AcceptorState,
    selection: &SaslAuth,
    token: Result<Vec<u8>, RemoteException>,
    peer: IpAddr,
    security: &Arc<ServerSecurity>,
) -> StepResult {
    let is_offered = security.offers.iter().any(|offer| offer.matches(selection));
    let is_token = selection.matches(&SaslAuth::token());
    match state {
        AcceptorState::Initial if !is_offered => with_token_challenge(security, send_offers),
        _ if !is_offered => Err(security.reject_method(&selection.method)),
        // Hadoop's clients expect no response when they select SIMPLE.
        _ if selection.matches(&SaslAuth::simple()) => {
            Ok(SaslStep::Done { final_message: None, identity: Identity::Unproven, layer: None })
        }
        AcceptorState::SentOffers(Some(challenge)) if is_token => {
            verify_digest_response(challenge, &token?, peer, security)
        }
        _ if is_token => with_token_challenge(security, send_digest_challenge),
        _ => {
            let token = token?;
            let security = security.clone();
            Ok(SaslStep::Blocking(BlockingTask::new(move || verify_ticket(&token, &security))))
        }
    }
}

fn verify_digest_response(
    challenge: TokenChallenge,
    response: &[u8],
    peer: IpAddr,
    security: &Arc<ServerSecurity>,
) -> StepResult {
    let challenge = match challenge {
        TokenChallenge::Local(challenge) => challenge,
        TokenChallenge::Upstream(exchange) => {
            let response = response.to_vec();
            let security = security.clone();
            return Ok(SaslStep::Blocking(BlockingTask::new(move || {
                let (confirmation, token) = exchange.finish(response, security.levels)?;
                // After SUCCESS, a client with a security layer could not read the rejection.
                security.policy.read().check_relayed_host(&token, peer)?;
                Ok(send_success(confirmation, Identity::RelayedToken(token.into()), None))
            })));
        }
    };
    let response = challenge.read_response(response).map_err(sasl_exception)?;
    let verifier =
        security.options.verifier.clone().expect("TOKEN is offered only with a verifier");
    let key = SerializationKey::of(security, &response.identifier);
    Ok(SaslStep::Blocking(BlockingTask::serialized(key, move || {
        let VerifiedToken { password, owner, real_user } = verifier.verify(&response.identifier)?;
        let session = response.verify_password(&password).map_err(sasl_exception)?;
        let mechanism = Mechanism::Digest(session.create_layer(Endpoint::Server).into());
        let layer = Layer::new(mechanism, session.level(), Endpoint::Server);
        let identity = Identity::Token { owner, real_user };
        Ok(send_success(Some(session.encode_confirmation()), identity, layer))
    })))
}

/// Blocks while the keytab is read.
fn verify_ticket(token: &[u8], security: &ServerSecurity) -> StepResult {
    let keytab = security.keytab.as_ref().expect("KERBEROS is offered only with a keytab");
    let (session, reply) = keytab.accept_ticket(token).map_err(sasl_exception)?;
    // The Go client does not request mutual authentication, so there is no reply token.
    if reply.is_empty() {
        send_kerberos_levels(session, security)
    } else {
        Ok(send_challenge(AcceptorState::SentKerberosReply(session), reply))
    }
}

fn send_kerberos_levels(mut session: AcceptorSession, security: &ServerSecurity) -> StepResult {
    let token = session.encode_offer(security.levels).map_err(sasl_exception)?;
    Ok(send_challenge(AcceptorState::SentKerberosLevels(session), token))
}

fn send_challenge(state: AcceptorState, token: Vec<u8>) -> Step {
    SaslStep::Continue(Acceptor(state), SaslMessage::new(SaslState::Challenge, Some(token)))
}

fn send_success(token: Option<Vec<u8>>, identity: Identity, layer: Option<Layer>) -> Step {
    tracing::debug!("SASL acceptor finished with identity {identity:?} and layer {layer:?}");
    let final_message = Some(SaslMessage::new(SaslState::Success, token));
    SaslStep::Done { final_message, identity, layer }
}
