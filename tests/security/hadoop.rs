//! Hadoop's client against ringcall's server and the reverse, for both mechanisms at all levels.

use std::net::SocketAddr;

use ringcall::security::{DelegationTokenIdentifier, Token};
use ringcall_test_support::{ServerProcess, binary, capture_stdout};

use crate::intercepting_proxy::InterceptingProxy;
use crate::realm::{Realm, run_in_realm};
use crate::rejections::check_credentials;
use crate::service::{Service, call_echo, configure_client, connect_proxy};
use crate::{LEVELS, PROTECTION, Settings};

/// The server offers every level, and writes bob's token to the realm's directory in both formats.
fn start_hadoop_server(realm: &Realm) -> ServerProcess {
    let settings = realm
        .get_cluster_settings()
        .with(PROTECTION, LEVELS.join(","))
        .with("token.file", realm.get_path("tokens"));
    ServerProcess::start(
        realm.create_java_command("ringcall.SecureServer").args(settings.to_args()),
    )
}

#[test]
#[ignore = "needs Java and a KDC: run tests/run"]
fn hadoops_client_calls_ringcall() {
    run_in_realm(|realm| {
        let proxies = realm
            .get_cluster_settings()
            .with("hadoop.proxyuser.alice.users", "carol")
            .with("hadoop.proxyuser.alice.hosts", "127.0.0.1");
        let services = LEVELS.map(|level| Service::start(&proxies.with(PROTECTION, level)));
        Token::write_file(
            realm.get_path("tokens"),
            &services.each_ref().map(|service| service.issue_token("bob")),
        )
        .unwrap();

        let mut java = realm.create_java_command("ringcall.SecureClient");
        java.args(
            realm
                .get_login_settings("alice")
                .with("token.file", realm.get_path("tokens"))
                .to_args(),
        );
        for (level, service) in LEVELS.iter().zip(&services) {
            java.arg(format!("{level}={}", service.address().port()));
        }
        capture_stdout(&mut java);

        let principal = "(Kerberos alice@RING.TEST)";
        let callers = [
            format!("alice {principal}"),
            format!("carol via alice {principal}"),
            "bob (Token)".into(),
        ];
        for service in services {
            // A small call, one of 1 MiB, and another small one.
            assert_eq!(
                service.take_callers(),
                callers.clone().map(|caller| [(); 3].map(|()| caller.clone())).concat()
            );
        }
    });
}

#[test]
#[ignore = "needs Java and a KDC: run tests/run"]
fn proxies_call_hadoops_server() {
    run_in_realm(|realm| {
        let server = start_hadoop_server(realm);
        let tokens = Token::read_file(realm.get_path("tokens")).unwrap();
        assert_eq!(Token::read_file(realm.get_path("tokens.protobuf")).unwrap(), tokens);
        assert_eq!(
            DelegationTokenIdentifier::from_bytes(&tokens[0].identifier).unwrap().owner,
            "bob"
        );

        for level in LEVELS {
            let with_token =
                configure_client(&Settings::tokens_only(level)).token(tokens[0].clone());
            for client in [
                configure_client(&realm.get_login_settings("alice").with(PROTECTION, level)),
                with_token,
            ] {
                let relay = InterceptingProxy::start(server.address());
                let proxy = connect_proxy(client, relay.address);
                for len in [0, 64, 1 << 20, 64] {
                    call_echo(&proxy, len).unwrap();
                }
                assert_eq!(relay.infer_level(), level);
            }
        }
        // This confirms that the exception classes expected of ringcall's server are Hadoop's.
        check_credentials(realm, server.address(), &tokens[0]);
    });
}

#[test]
#[ignore = "needs Java and a KDC: run tests/run"]
fn loadgen_calls_hadoops_server() {
    run_in_realm(|realm| {
        let server = start_hadoop_server(realm);
        realm.run_kinit("alice");
        for level in LEVELS {
            for (size, tokens) in
                [("64", ""), ("1048576", ""), ("64", "tokens"), ("1048576", "tokens.protobuf")]
            {
                let (settings, file, user) = match tokens {
                    "" => (
                        realm.get_cluster_settings().with(PROTECTION, level),
                        String::new(),
                        "alice@RING.TEST",
                    ),
                    file => (Settings::tokens_only(level), realm.get_path(file), "bob"),
                };
                let recorded = &run_loadgen(server.address(), &settings, size, &file)["settings"];
                assert_eq!([&recorded["user"], &recorded["protection"]], [user, level]);
            }
        }
    });
}

/// Returns the result file. A run fails unless every response equals its request.
fn run_loadgen(
    address: SocketAddr,
    settings: &Settings,
    size: &str,
    token_file: &str,
) -> serde_json::Value {
    let mut loadgen = binary("loadgen");
    loadgen
        .arg(address.to_string())
        .args(settings.to_args())
        .env("HADOOP_TOKEN_FILE_LOCATION", token_file);
    loadgen.args(["--qps", "max", "--duration", "200ms", "--warmup", "0s", "--timeout", "3m"]);
    let output_directory = tempfile::tempdir().unwrap();
    loadgen.arg("--out").arg(output_directory.path().join("result.json"));
    capture_stdout(loadgen.args(["--connections", "2", "--busy-poll", "never", "--size", size]));
    let result = std::fs::read(output_directory.path().join("result.json")).unwrap();
    let result: serde_json::Value = serde_json::from_slice(&result).unwrap();
    assert_ne!(result["ok"].as_u64().unwrap(), 0);
    result
}
