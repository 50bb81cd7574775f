//! Both state machines, connected in memory. tests/security covers Kerberos and real sockets.

use std::sync::Arc;

use proptest::prelude::*;

use super::{Acceptor, Initiator, SaslStep};
use crate::buffer::Output;
use crate::exception::{RemoteException, class};
use crate::security::client::{ClientSecurity, FALLBACK};
use crate::security::fuzzing::{create_destination, create_token};
use crate::security::keys::{AUTHENTICATION, PROTECTION};
use crate::security::layer::Layer;
use crate::security::policy::Identity;
use crate::security::server::{SecurityOptions, ServerSecurity};
use crate::security::test_support::create_configuration;
use crate::security::token::{TokenVerifier, VerifiedToken};
use crate::target::AuthMethod;
use crate::wire::sasl::{Endpoint, SaslAuth, SaslMessage, SaslState};
use crate::wire::{LENGTH_BYTES, PREAMBLE_BYTES};

/// Knows the token of [`create_token`], which oozie obtained for bob.
struct SingleTokenVerifier;

impl TokenVerifier for SingleTokenVerifier {
    fn verify(&self, identifier: &[u8]) -> Result<VerifiedToken, RemoteException> {
        let token = create_token();
        assert_eq!(identifier, token.identifier);
        let real_user = Some("oozie".into());
        Ok(VerifiedToken { password: token.password, owner: "bob".into(), real_user })
    }
}

struct Endpoints {
    server: Arc<ServerSecurity>,
    client: ClientSecurity,
}

#[derive(Debug)]
struct Negotiated {
    method: AuthMethod,
    identity: Identity,
    /// The client's and the server's.
    layers: Option<(Layer, Layer)>,
}

impl Endpoints {
    /// Creates a server with a verifier, and a client with a valid token.
    fn new(server_settings: &[(&str, &str)], client_settings: &[(&str, &str)]) -> Self {
        let mut client = ClientSecurity::load(&create_configuration(client_settings)).unwrap();
        client.token = Some(create_token());
        let options = SecurityOptions {
            verifier: Some(Arc::new(SingleTokenVerifier)),
            ..SecurityOptions::default()
        };
        let server = ServerSecurity::load(&create_configuration(server_settings), options).unwrap();
        Self { server: server.into(), client }
    }

    /// `tamper` may modify each message of the server in transit.
    fn run_handshake(
        self,
        tamper: impl Fn(&mut SaslMessage),
    ) -> Result<Negotiated, RemoteException> {
        let mut preamble = Output::new();
        let mut client_step =
            Initiator::start(&self.client.into(), create_destination(), &mut preamble);
        assert_eq!(preamble.len(), PREAMBLE_BYTES);
        let mut acceptor = Some(Acceptor::default());
        let mut server_result = (Identity::Unproven, None);
        loop {
            let (initiator, request) = match client_step {
                SaslStep::Continue(initiator, request) => (initiator, request),
                SaslStep::Done { identity: method, layer, .. } => {
                    let (identity, server_layer) = server_result;
                    return Ok(Negotiated { method, identity, layers: layer.zip(server_layer) });
                }
                SaslStep::Blocking(_) => unreachable!(),
            };
            let server_step = acceptor.take().unwrap().handle_message(
                request,
                [127, 0, 0, 1].into(),
                &self.server,
            )?;
            let mut response = match server_step.run_blocking_tasks()? {
                SaslStep::Continue(next, response) => {
                    acceptor = Some(next);
                    response
                }
                SaslStep::Done { final_message, identity, layer } => {
                    server_result = (identity, layer);
                    final_message.unwrap()
                }
                SaslStep::Blocking(_) => unreachable!(),
            };
            tamper(&mut response);
            let mut frame = Output::new();
            response.put_frame(Endpoint::Server, &mut frame);
            client_step = initiator
                .handle_frame(&frame.into_bytes()[LENGTH_BYTES..])?
                .run_blocking_tasks()?;
        }
    }
}

#[test]
fn token_handshake_selects_the_strongest_common_level() {
    let all_levels = [(PROTECTION, "authentication, INTEGRITY, privacy")];
    for (levels, is_wrapped, is_encrypted) in [
        ("authentication", false, false),
        ("integrity", true, false),
        ("integrity,privacy", true, true),
    ] {
        let endpoints = Endpoints::new(&all_levels, &[(PROTECTION, levels)]);
        let negotiated = endpoints.run_handshake(|_| {}).unwrap();
        assert_eq!(negotiated.method, AuthMethod::Token);
        assert_eq!(
            negotiated.identity,
            Identity::Token { owner: "bob".into(), real_user: Some("oozie".into()) }
        );
        assert_eq!(negotiated.layers.is_some(), is_wrapped);
        let Some((mut client, mut server)) = negotiated.layers else { continue };

        let frames = b"\0\0\0\x06secret\0\0\0\0";
        let mut wrapped = Output::new();
        client.wrap(frames, &mut wrapped).unwrap();
        let wrapped = wrapped.into_bytes();
        assert_eq!(wrapped.windows(6).any(|bytes| bytes == b"secret"), !is_encrypted);
        let mut received = Vec::new();
        server.unwrap(&wrapped, &mut received).unwrap();
        assert_eq!(received, frames);
    }
}

#[test]
fn client_rejects_downgrades_unless_fallback_is_allowed() {
    let secure = [(AUTHENTICATION, "token"), (PROTECTION, "privacy")];
    let get_error = |tamper: &dyn Fn(&mut SaslMessage)| {
        Endpoints::new(&secure, &secure).run_handshake(tamper).unwrap_err().to_string()
    };
    let skip_to_success =
        |message: &mut SaslMessage| *message = SaslMessage::new(SaslState::Success, None);
    assert!(get_error(&skip_to_success).contains(FALLBACK));
    assert!(get_error(&|message| message.auths = vec![SaslAuth::simple()]).contains(FALLBACK));
    let weaken_offer = |message: &mut SaslMessage| {
        message.auths[0].challenge = Some(b"realm=r,nonce=n,qop=auth".into())
    };
    assert!(get_error(&weaken_offer).contains("no protection in common"));
    let forge_confirmation = |message: &mut SaslMessage| message.token = Some(b"rspauth=0".into());
    assert!(get_error(&forge_confirmation).contains("does not know the token's password"));

    for client in [&[][..], &[secure[0], secure[1], (FALLBACK, "true")]] {
        let negotiated = Endpoints::new(&secure, client).run_handshake(skip_to_success).unwrap();
        assert_eq!(negotiated.method, AuthMethod::Simple);
    }
}

#[test]
fn server_accepts_only_offered_methods_in_the_expected_order() {
    let security = Endpoints::new(&[(AUTHENTICATION, "token")], &[]).server;
    let send_message = |acceptor: Acceptor, state, selection: Option<SaslAuth>| {
        let mut message = SaslMessage::new(state, Some(Vec::new()));
        message.auths.extend(selection);
        match acceptor.handle_message(message, [127, 0, 0, 1].into(), &security) {
            Ok(SaslStep::Continue(acceptor, response)) => {
                Ok((acceptor, response.get_known_state().unwrap()))
            }
            Ok(_) => panic!("the server accepted {state:?}"),
            Err(exception) => Err(exception.class_name().to_owned()),
        }
    };
    let get_error_class = |state, selection| {
        let (acceptor, _) = send_message(Acceptor::default(), SaslState::Negotiate, None).unwrap();
        send_message(acceptor, state, selection).err().unwrap()
    };
    assert_eq!(get_error_class(SaslState::Negotiate, None), class::ACCESS_CONTROL);
    assert_eq!(
        get_error_class(SaslState::Initiate, Some(SaslAuth::simple())),
        class::ACCESS_CONTROL
    );
    assert_eq!(get_error_class(SaslState::Initiate, Some(SaslAuth::token())), class::SASL);
    for state in [SaslState::Initiate, SaslState::Response, SaslState::Success, SaslState::Wrap] {
        assert_eq!(get_error_class(state, None), class::SASL);
    }
    let initiate_first = |selection| {
        send_message(Acceptor::default(), SaslState::Initiate, Some(selection)).unwrap().1
    };
    assert_eq!(initiate_first(SaslAuth::simple()), SaslState::Negotiate);
    assert_eq!(initiate_first(SaslAuth::token()), SaslState::Challenge);
}

proptest! {
    #![proptest_config(crate::wire::test_config::create_seeded_config())]

    #[test]
    fn modified_challenge_never_disables_wrapping(index: prop::sample::Index, byte: u8) {
        let endpoints =
            Endpoints::new(&[(PROTECTION, "authentication,privacy")], &[(PROTECTION, "privacy")]);
        let result = endpoints.run_handshake(|message| {
            if let Some(offer) = message.auths.first_mut() {
                *index.get_mut(offer.challenge.as_mut().unwrap()) = byte;
            }
        });
        prop_assert!(result.map_or(true, |negotiated| negotiated.layers.is_some()));
    }
}
