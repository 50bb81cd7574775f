//! Token connections, which the gateway relays to `ringcall serve`.

use std::net::TcpStream;

use ringcall::security::{Secret, Token};
use ringcall::{CallerContext, Client, Configuration, Engine, Error, ErrorKind, Raw};
use ringcall_test_support::fields::delimited;
use ringcall_test_support::raw::{self, BENCH};
use ringcall_test_support::{ServerProcess, ringcall_serve, wait_until};
use tempfile::TempDir;

use crate::harness::{start_gateway, sum_metric, wait_for_metric};

const LEVELS: [&str; 3] = ["authentication", "integrity", "privacy"];

struct Relay {
    level: &'static str,
    token: Token,
    upstream: ServerProcess,
    gateway: ServerProcess,
}

impl Relay {
    fn start(level: &'static str, gateway_arguments: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("token");
        let protection = format!("-Dhadoop.rpc.protection={level}");
        let upstream =
            ServerProcess::start(ringcall_serve().arg(&protection).arg("--token-file").arg(&path));
        let arguments =
            [&[&protection, "-Dhadoop.security.authentication=token"], gateway_arguments];
        let gateway = start_gateway(&[upstream.address()], &arguments.concat());
        Self { level, token: Token::read_file(&path).unwrap().remove(0), upstream, gateway }
    }

    fn connect(&self, token: Token) -> Client {
        let mut conf = Configuration::new();
        conf.set("hadoop.rpc.protection", self.level).unwrap();
        let builder = Client::builder().configuration(&conf).unwrap();
        builder.token(token).connect(self.gateway.address()).unwrap()
    }
}

fn encode_echo(len: usize) -> Raw {
    Raw(delimited(&raw::bytes_value(&vec![7; len])).into())
}

fn call_echo(client: &Client) -> Result<Raw, Error> {
    client.call_raw(Engine::Protobuf, BENCH, 1, "echo", encode_echo(1)).wait()
}

#[test]
fn calls_pass_at_every_level_and_are_charged_to_the_owner() {
    for level in LEVELS {
        let relay = Relay::start(level, &[]);
        let client = relay.connect(relay.token.clone());
        let sizes = || (0..300).map(|index| if index % 100 == 0 { 100_000 } else { index });
        let responses = Vec::from_iter(
            sizes()
                .map(|len| client.call_raw(Engine::Protobuf, BENCH, 1, "echo", encode_echo(len))),
        );
        for (response, len) in responses.into_iter().zip(sizes()) {
            assert!(response.wait().unwrap() == encode_echo(len), "{level}");
        }
        wait_for_metric(&relay.gateway, "gateway_user_calls_total", &["user=\"ringcall\""], 300);
        wait_for_metric(&relay.gateway, "gateway_upstream_in_flight_calls", &[], 0);
    }
}

#[test]
fn token_with_a_wrong_password_is_rejected_by_the_upstream() {
    for level in LEVELS {
        let relay = Relay::start(level, &[]);
        let client =
            relay.connect(Token { password: Secret::from(vec![1; 20]), ..relay.token.clone() });
        assert_eq!(call_echo(&client).unwrap_err().kind(), ErrorKind::Unauthenticated, "{level}");
        assert_eq!(sum_metric(&relay.gateway, "gateway_upstream_calls_total", &[]), 0.0);
    }
}

#[test]
fn rate_limit_of_the_owner_applies_at_every_level() {
    for level in LEVELS {
        let relay = Relay::start(level, &["-Dringcall.gateway.user.ringcall.rate=0.001"]);
        let client = relay.connect(relay.token.clone());
        call_echo(&client).unwrap();
        let _delayed = client.call_raw(Engine::Protobuf, BENCH, 1, "echo", encode_echo(1));
        wait_for_metric(&relay.gateway, "gateway_upstream_queued_calls", &[], 1);
    }
}

#[test]
fn signed_call_with_a_forged_address_is_not_relayed() {
    let relay = Relay::start("integrity", &[]);
    let client = relay.connect(relay.token.clone());
    let with_context = |text: &str| {
        client.with_caller_context(CallerContext { context: text.into(), signature: None })
    };
    call_echo(&with_context("job_1")).unwrap();
    assert_eq!(
        call_echo(&with_context("clientIp:10.9.9.9")).unwrap_err().kind(),
        ErrorKind::ConnectionLost
    );
    relay.gateway.wait_for_log("only the gateway may set clientIp:");
}

#[test]
fn client_is_disconnected_when_its_upstream_connection_ends() {
    for level in LEVELS {
        let mut relay = Relay::start(level, &[]);
        let client = relay.connect(relay.token.clone());
        call_echo(&client).unwrap();
        relay.upstream.signal(libc::SIGKILL);
        wait_for_metric(&relay.gateway, "connections_closed_total", &["upstream_lost"], 1);
        wait_for_metric(&relay.gateway, "open_connections", &[], 0);
    }
}

#[test]
fn drain_waits_for_an_encrypted_call_that_has_given_up_its_slot() {
    let mut relay = Relay::start("privacy", &["-Dringcall.server.drain.timeout=10m"]);
    let client = relay.connect(relay.token.clone());
    call_echo(&client).unwrap();
    relay.upstream.signal(libc::SIGSTOP);
    let response = client.call_raw(Engine::Protobuf, BENCH, 1, "echo", encode_echo(1));
    wait_for_metric(&relay.gateway, "gateway_upstream_calls_total", &[], 2);

    relay.gateway.signal(libc::SIGTERM);
    relay.gateway.wait_for_log("draining");
    wait_until("the listener to close", || TcpStream::connect(relay.gateway.address()).is_err());
    relay.upstream.signal(libc::SIGCONT);
    assert_eq!(response.wait().unwrap(), encode_echo(1));
    drop(client);
    assert!(relay.gateway.wait().success());
}

#[test]
fn responses_over_the_limit_on_unsent_bytes_all_arrive() {
    let relay = Relay::start("integrity", &["-Dringcall.server.connection.unsent.bytes=8k"]);
    let client = relay.connect(relay.token.clone());
    let start_call = |_| client.call_raw(Engine::Protobuf, BENCH, 1, "echo", encode_echo(200_000));
    for response in Vec::from_iter((0..20).map(start_call)) {
        assert!(response.wait().unwrap() == encode_echo(200_000));
    }
}
