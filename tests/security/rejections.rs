//! Rejected credentials and frames: each gets Hadoop's exception class, and runs no handler.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use ringcall::client::{ClientBuilder, Failover};
use ringcall::security::{SecretManager, Token, TokenVerifier, VerifiedToken};
use ringcall::{Error, RemoteException, class};
use ringcall_test_support::fields::{Fields, delimited};
use ringcall_test_support::raw::{self, BENCH, RawClient, Status};

use crate::intercepting_proxy::InterceptingProxy;
use crate::realm::{Realm, run_in_realm};
use crate::service::{
    Service, TOKEN_KIND, call_echo, configure_client, connect_proxy, get_error_class,
    get_rejection_class,
};
use crate::{LEVELS, PROTECTION, Settings};

pub const SASL_PREAMBLE: &[u8] = b"hrpc\x09\x00\xdf";
const FATAL_UNAUTHORIZED: u64 = 15;

/// Checks the rejections that Hadoop's server and ringcall's share. `token` is valid, and bob's.
pub fn check_credentials(realm: &Realm, server: SocketAddr, token: &Token) {
    let with_token =
        |token: Token| configure_client(&Settings::tokens_only("authentication")).token(token);
    let mut unknown = token.clone();
    *unknown.identifier.last_mut().unwrap() ^= 8;
    let wrong_password = Token { password: vec![0; 20].into(), ..token.clone() };
    assert_eq!(
        get_rejection_class(configure_client(&Settings::default()), server),
        class::ACCESS_CONTROL
    );
    assert_eq!(get_rejection_class(with_token(wrong_password), server), class::SASL);
    assert_eq!(get_rejection_class(with_token(unknown), server), class::INVALID_TOKEN);
    assert_eq!(
        get_rejection_class(with_token(token.clone()).user("root"), server),
        class::ACCESS_CONTROL
    );
    assert_eq!(
        get_rejection_class(
            configure_client(&realm.get_login_settings("alice")).user("root"),
            server
        ),
        class::AUTHORIZATION
    );

    let call = raw::call(0, BENCH, "echo", &[]);
    for (premature_frames, id) in
        [(call.clone(), 0), ([raw::context("root", BENCH), call].concat(), -3)]
    {
        let reply = negotiate(server).0.exchange(&premature_frames);
        assert_eq!((reply.call_id(), reply.status()), (id, Status::Fatal));
        assert_eq!((reply.exception_class(), reply.error_code()), (class::RPC_SERVER, Some(12)));
    }

    let (mut client, offers) = negotiate(server);
    let last_offer = offers.bytes(4).unwrap();
    let reply = client.exchange(&encode_sasl_frame(
        Fields::new().with_varint(2, 2).with_bytes(3, "no ticket").with_bytes(4, last_offer),
    ));
    assert_eq!((reply.call_id(), reply.status()), (-33, Status::Fatal));
    assert_eq!(
        (reply.exception_class(), reply.error_code()),
        (class::SASL, Some(FATAL_UNAUTHORIZED))
    );
}

fn encode_sasl_frame(message: Fields) -> Vec<u8> {
    raw::frame(&raw::header(-33), &delimited(&message.encode()))
}

/// Returns a connection that has received the server's NEGOTIATE message, and that message.
fn negotiate(server: SocketAddr) -> (RawClient, Fields) {
    let mut client = RawClient::connect(server);
    client.send(SASL_PREAMBLE);
    let offers = Fields::decode(
        client.exchange(&encode_sasl_frame(Fields::new().with_varint(2, 1))).message(),
    );
    (client, offers)
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn invalid_credentials_and_premature_calls_are_rejected() {
    run_in_realm(|realm| {
        let service = Service::start(&realm.get_cluster_settings());
        check_credentials(realm, service.address(), &service.issue_token("bob"));
        assert_eq!(service.take_callers(), [""; 0]);
    });
}

#[test]
fn expired_or_cancelled_token_is_rejected() {
    let settings = Settings::tokens_only("integrity");
    let service = Service::start(&settings);
    let [cancelled, expired] = [(); 2].map(|()| service.issue_token("bob"));
    for token in [&cancelled, &expired] {
        call_echo(
            &connect_proxy(configure_client(&settings).token(token.clone()), service.address()),
            20,
        )
        .unwrap();
    }
    assert_eq!(service.take_callers(), ["bob (Token)"; 2]);

    service.tokens.cancel(&cancelled, "bob").unwrap();
    service.tokens.restore(&expired, SystemTime::now() - Duration::from_mins(1)).unwrap();
    for token in [cancelled, expired] {
        assert_eq!(
            get_rejection_class(configure_client(&settings).token(token), service.address()),
            class::INVALID_TOKEN
        );
    }
    assert_eq!(service.take_callers(), [""; 0]);
}

/// Returns `StandbyException` once and `RetriableException` twice, and then verifies tokens.
struct LaggingVerifier(SecretManager, AtomicUsize);

impl TokenVerifier for LaggingVerifier {
    fn verify(&self, identifier: &[u8]) -> Result<VerifiedToken, RemoteException> {
        match self.1.fetch_add(1, Relaxed) {
            0 => Err(RemoteException::new(class::STANDBY, "the server is a standby")),
            1 | 2 => Err(RemoteException::new(class::RETRIABLE, "the tokens are not loaded")),
            _ => self.0.verify(identifier),
        }
    }
}

#[test]
fn verifier_error_is_retried_but_a_wrong_password_is_not() {
    let verifier = Arc::new(LaggingVerifier(SecretManager::new(TOKEN_KIND), AtomicUsize::new(0)));
    let token = verifier.0.issue("bob", "", None).unwrap();
    let settings = Settings::tokens_only("authentication");
    let service =
        Service::start_with(&settings, |builder| builder.token_verifier(verifier.clone()));
    let with_token = |token: &Token| configure_client(&settings).token(token.clone());

    assert_eq!(get_rejection_class(with_token(&token), service.address()), class::STANDBY);
    assert_eq!(get_rejection_class(with_token(&token), service.address()), class::RETRIABLE);
    call_echo(
        &connect_proxy(with_token(&token).failover(Failover::default()), service.address()),
        20,
    )
    .unwrap();
    let wrong_password = Token { password: vec![1].into(), ..token };
    assert_eq!(
        get_rejection_class(
            with_token(&wrong_password).failover(Failover::default()),
            service.address()
        ),
        class::SASL
    );
    assert_eq!((verifier.1.load(Relaxed), service.take_callers().len()), (5, 1));
}

fn flip_bit(mut frame: Vec<u8>) -> Vec<u8> {
    let index = frame.len() - 30;
    frame[index] ^= 1;
    frame
}

fn check_tampering(service: &Service, client: impl Fn() -> ClientBuilder) {
    let open = || {
        let relay = InterceptingProxy::start(service.address());
        let proxy = connect_proxy(client(), relay.address);
        call_echo(&proxy, 20).unwrap();
        service.take_callers();
        (relay, proxy)
    };
    // The first size is unwrapped on the event loop, and the second in the blocking pool.
    for len in [100, 100_000] {
        let unwrapped = |_| raw::call(1, BENCH, "echo", &[]);
        for edit in [flip_bit, unwrapped] {
            let (relay, proxy) = open();
            relay.edit_next_request(edit);
            assert_eq!(get_error_class(call_echo(&proxy, len)), class::SASL);
            assert_eq!(service.take_callers(), [""; 0]);
        }

        let (relay, proxy) = open();
        let (frame_sender, frame_receiver) = std::sync::mpsc::channel();
        relay.edit_next_request(move |frame| {
            frame_sender.send(frame.clone()).map(|()| frame).unwrap()
        });
        call_echo(&proxy, len).unwrap();
        relay.edit_next_request(move |_| frame_receiver.recv().unwrap());
        assert_eq!(get_error_class(call_echo(&proxy, len)), class::SASL, "replayed");
        assert_eq!(service.take_callers().len(), 1);

        let plain_reply = |_| raw::frame(&Fields::new().with_varint(1, 1).with_varint(2, 0), &[0]);
        for edit in [flip_bit, plain_reply] {
            let (relay, proxy) = open();
            relay.edit_next_response(edit);
            assert!(matches!(call_echo(&proxy, len), Err(Error::BadResponse { .. })));
        }
    }
}

#[test]
fn tampered_frame_is_rejected_with_a_token() {
    for level in &LEVELS[1..] {
        let settings = Settings::tokens_only(level);
        let service = Service::start(&settings);
        check_tampering(&service, || configure_client(&settings).token(service.issue_token("bob")));
    }
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn tampered_frame_is_rejected_with_kerberos() {
    run_in_realm(|realm| {
        for level in &LEVELS[1..] {
            // The opt-in for the Go client does not weaken a client that wraps.
            let settings = realm
                .get_login_settings("alice")
                .with(PROTECTION, level)
                .with("ringcall.server.sasl.accept.unwrapped", true);
            check_tampering(&Service::start(&settings), || configure_client(&settings));
        }
    });
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn kerberos_client_rejects_weaker_security_and_other_principals() {
    run_in_realm(|realm| {
        let alice = realm.get_login_settings("alice").with(PROTECTION, "privacy");
        let capture_error = |settings: &Settings, service: &Service| {
            let error =
                call_echo(&connect_proxy(configure_client(settings), service.address()), 20)
                    .unwrap_err();
            assert_eq!(service.take_callers(), [""; 0]);
            error.to_string()
        };
        let simple = Service::start(&Settings::default());
        let weak = Service::start(&realm.get_cluster_settings());
        let fallback = "ipc.client.fallback-to-simple-auth-allowed";
        assert!(capture_error(&alice, &simple).contains(fallback));
        assert!(capture_error(&alice, &weak).contains("no protection in common"));
        let other = alice.with("ringcall.server.kerberos.principal", "hdfs/localhost@RING.TEST");
        assert!(
            capture_error(&other, &weak)
                .contains("ringcall/localhost@RING.TEST\", which does not match")
        );
        assert!(capture_error(&realm.get_cluster_settings(), &weak).contains("no Kerberos login"));

        call_echo(
            &connect_proxy(
                configure_client(&alice.with(fallback, true)).user("al"),
                simple.address(),
            ),
            20,
        )
        .unwrap();
        assert_eq!(simple.take_callers(), ["al (Simple)"]);
    });
}
