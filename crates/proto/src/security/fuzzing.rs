//! Entry points into the parsers of handshakes, wrapped frames and rules, for tests/fuzz. Each
//! panics if its parser violates an invariant.

use std::sync::{Arc, LazyLock};

use super::client::{ClientSecurity, Destination};
use super::digest::Challenge;
use super::handshake::{Acceptor, Initiator, SaslStep};
use super::layer::{Layer, Mechanism, split_frames};
use super::policy::{Identity, NameRules};
use super::protection::{Levels, Protection};
use super::secret::generate_random_bytes;
use super::server::{SecurityOptions, ServerSecurity};
use super::token::{Token, TokenVerifier, VerifiedToken};
use crate::buffer::Output;
use crate::config::Configuration;
use crate::exception::RemoteException;
use crate::target::AuthMethod;
use crate::wire::sasl::{Endpoint, SaslAuth, SaslMessage, SaslState};
use crate::wire::{LENGTH_BYTES, RequestHeader};

const ALL_LEVELS: Levels = Levels(7);

/// Accepts every identifier, with a password that no input can know.
struct RandomPasswordVerifier;

impl TokenVerifier for RandomPasswordVerifier {
    fn verify(&self, _: &[u8]) -> Result<VerifiedToken, RemoteException> {
        let password = generate_random_bytes::<20>().to_vec().into();
        Ok(VerifiedToken { password, owner: "owner".into(), real_user: None })
    }
}

/// Treats `bytes` as a client's frames. They must never authenticate, because the nonce is random.
pub fn read_client_handshake(bytes: &[u8]) {
    static SECURITY: LazyLock<Arc<ServerSecurity>> = LazyLock::new(|| {
        let options = SecurityOptions {
            verifier: Some(Arc::new(RandomPasswordVerifier)),
            ..SecurityOptions::default()
        };
        ServerSecurity::load(&Configuration::new(), options).expect("the defaults are valid").into()
    });
    let mut acceptor = Acceptor::default();
    for frame in split_frame_bodies(bytes) {
        let Ok((_, body)) = RequestHeader::decode(frame) else { return };
        let Ok(message) = SaslMessage::from_body(body) else { return };
        match acceptor
            .handle_message(message, [127, 0, 0, 1].into(), &SECURITY)
            .and_then(SaslStep::run_blocking_tasks)
        {
            Ok(SaslStep::Continue(next, _)) => acceptor = next,
            Ok(SaslStep::Done { identity, .. }) => return assert_eq!(identity, Identity::Unproven),
            _ => return,
        }
    }
}

/// Treats `bytes` as a server's frames. They must never prove knowledge of the token's password.
pub fn read_server_handshake(bytes: &[u8]) {
    let mut security = ClientSecurity::default();
    security.token = Some(create_token());
    security.levels = ALL_LEVELS;
    let mut step = Ok(Initiator::start(&security.into(), create_destination(), &mut Output::new()));
    for frame in split_frame_bodies(bytes) {
        let Ok(SaslStep::Continue(initiator, _)) = step else { break };
        step = initiator.handle_frame(frame);
    }
    assert!(!matches!(step, Ok(SaslStep::Done { identity: AuthMethod::Token, .. })));
}

/// Treats `bytes` as each DIGEST-MD5 message. A client's response to it must verify if it parses.
pub fn read_digest(bytes: &[u8]) {
    let Token { identifier, password, .. } = create_token();
    let session = Challenge::decode(bytes)
        .and_then(|challenge| challenge.create_session(&identifier, &password, ALL_LEVELS));
    if let Ok(session) = session {
        let challenge = Challenge::decode(bytes).expect("it was decoded above");
        if let Ok(response) = challenge.read_response(&session.encode_response()) {
            let verified = response.verify_password(&password);
            assert_eq!(verified.map(|verified| verified.level()), Ok(session.level()));
        }
        assert!(session.verify_confirmation(bytes).is_err());
    }
    _ = Challenge::decode(bytes).and_then(|challenge| challenge.read_response(bytes));
}

/// As WRAP frames, `bytes` must yield no payload. As plain frames, they must round-trip.
pub fn read_wrapped(bytes: &[u8]) {
    for level in [Protection::Integrity, Protection::Privacy] {
        let mut received = Vec::new();
        for mut layer in create_layers(level) {
            _ = layer.unwrap(bytes, &mut received);
            assert!(received.is_empty());
        }
        let [mut client, mut server] = create_layers(level);
        let mut wrapped = Output::new();
        client.wrap(bytes, &mut wrapped).expect("DIGEST-MD5 wrapping cannot fail");
        server.unwrap(&wrapped.into_bytes(), &mut received).expect("the frames are valid");
        assert!(split_frames(&received).eq(split_frames(bytes)));
    }
}

/// Treats `bytes` as a line with a principal, followed by `auth_to_local` rules.
pub fn read_name_rules(bytes: &[u8]) {
    if let Some((principal, rules)) = String::from_utf8_lossy(bytes).split_once('\n')
        && let Ok(rules) = NameRules::parse(rules)
        && let Ok(short_name) = rules.shorten_name(principal)
    {
        assert!(!short_name.contains('@'));
    }
}

/// Returns valid inputs for the fuzzer to mutate.
pub fn seeds() -> Vec<Vec<u8>> {
    let challenge = Challenge::new(ALL_LEVELS).encode();
    let session = Challenge::decode(&challenge)
        .and_then(|challenge| challenge.create_session(b"id", &create_token().password, ALL_LEVELS))
        .expect("the challenge is valid");
    let encode_stream = |sender, second_state, token: Vec<u8>| {
        let mut out = Output::new();
        for state in [SaslState::Negotiate, second_state] {
            let mut message = SaslMessage::new(state, Some(token.clone()));
            message
                .auths
                .push(SaslAuth { challenge: Some(challenge.clone()), ..SaslAuth::token() });
            message.put_frame(sender, &mut out);
        }
        out.into_bytes().to_vec()
    };
    let mut wrapped = Output::new();
    for mut layer in create_layers(Protection::Privacy) {
        layer.wrap(b"\0\0\0\x04ping", &mut wrapped).expect("DIGEST-MD5 wrapping cannot fail");
    }
    vec![
        encode_stream(Endpoint::Client, SaslState::Initiate, session.encode_response()),
        encode_stream(Endpoint::Server, SaslState::Success, session.encode_confirmation()),
        wrapped.into_bytes().into(),
        session.encode_response(),
        challenge,
        // A token identifier, and a token file in each format without its first five bytes.
        b"\0\x03bob\x04yarn\0\x8e\x01\x02\x7f\x01\x02".into(),
        b"\x01\x01a\x01i\x01p\x01k\x01s\0".into(),
        b"\x13\x0a\x11\x0a\x01a\x12\x0c\x0a\x01i\x12\x01p\x1a\x01k\x22\x01s".into(),
        b"nn/host@R\nRULE:[2:$1@$0](n+@\\QR\\E)s/(n)n@.*/$1/g/L DEFAULT".into(),
    ]
}

pub(super) fn create_token() -> Token {
    Token {
        identifier: b"id".into(),
        password: vec![1].into(),
        kind: String::new(),
        service: String::new(),
    }
}

pub(super) fn create_destination() -> Destination {
    Destination {
        name: "nn:8020".into(),
        address: ([127, 0, 0, 1], 8020).into(),
        has_explicit_user: false,
        user: String::new(),
        protocol: "P".into(),
    }
}

/// Returns the client's and the server's layer of a new session.
fn create_layers(level: Protection) -> [Layer; 2] {
    let levels = Levels::from_iter([level]);
    let session = Challenge::new(levels)
        .create_session(b"id", &create_token().password, levels)
        .expect("the levels are equal");
    [Endpoint::Client, Endpoint::Server].map(|endpoint| {
        let mechanism = Mechanism::Digest(session.create_layer(endpoint).into());
        Layer::new(mechanism, level, endpoint).expect("the level needs wrapping")
    })
}

fn split_frame_bodies(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_frames(bytes).map(|frame| &frame[LENGTH_BYTES..])
}
