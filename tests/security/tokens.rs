//! Which token a client selects, and what it reports if it selects none.

use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ringcall::protobuf::Empty;
use ringcall::security::Token;
use ringcall::{Engine, Method, Protocol, Raw, RemoteException};

use crate::realm::run_in_realm;
use crate::service::{Service, TOKEN_KIND, call_echo, configure_client, connect_proxy};
use crate::{AUTHENTICATION, Settings};

const CLIENT_PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

fn write_tokens(directory: &Path, tokens: &[Token]) -> Settings {
    let path = directory.join("tokens");
    Token::write_file(&path, tokens).unwrap();
    let files = format!("{},{}", directory.join("missing").display(), path.display());
    Settings::tokens_only("authentication").with("hadoop.token.files", files)
}

#[test]
fn hadoop_protocol_selects_its_token_kind_and_errors_list_unused_tokens() {
    let report_user = Method::queued("reportUser", |call, _: Empty| {
        Err::<Empty, _>(RemoteException::io(format!("called as {}", call.user())))
    });
    let protocol = Protocol::new(Engine::Protobuf, CLIENT_PROTOCOL, 1).method(report_user);
    let settings = Settings::tokens_only("authentication");
    let service = Service::start_with(&settings, |builder| builder.protocol(protocol));
    let directory = tempfile::tempdir().unwrap();
    let call_with = |tokens: &[Token]| {
        let client =
            configure_client(&write_tokens(directory.path(), tokens)).connect(service.address());
        let request = Raw(vec![0].into());
        let response =
            client.unwrap().call_raw(Engine::Protobuf, CLIENT_PROTOCOL, 1, "reportUser", request);
        response.wait().unwrap_err().to_string()
    };
    let hdfs_token = Token { kind: "HDFS_DELEGATION_TOKEN".into(), ..service.issue_token("alice") };
    let outcome = call_with(&[hdfs_token.clone(), service.issue_token("bob")]);
    assert!(outcome.contains("called as alice"), "{outcome}");

    let other_service = Token { service: "ha-hdfs:other".into(), ..hdfs_token };
    let error = call_with(&[other_service, service.issue_token("bob")]);
    for expected in [
        r#""ha-hdfs:other" is not used: its service is not one of"#,
        TOKEN_KIND,
        "requires another kind",
        r#"missing" does not exist"#,
        AUTHENTICATION,
    ] {
        assert!(error.contains(expected), "{expected} in {error}");
    }
}

#[test]
fn a_token_may_be_given_in_base64() {
    let settings = Settings::tokens_only("authentication");
    let service = Service::start(&settings);
    let Token { identifier, password, kind, service: address } = service.issue_token("alice");
    let mut bytes = Vec::new();
    for field in [&identifier, password.expose(), kind.as_bytes(), address.as_bytes()] {
        bytes.push(field.len() as u8);
        bytes.extend(field);
    }
    let settings = settings.with("hadoop.tokens", format!("?,{}", URL_SAFE_NO_PAD.encode(bytes)));
    call_echo(&connect_proxy(configure_client(&settings), service.address()), 20).unwrap();
    assert_eq!(service.take_callers(), ["alice (Token)"]);
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn a_kerberos_client_uses_a_token_only_for_its_owner() {
    run_in_realm(|realm| {
        let service = Service::start(&realm.get_cluster_settings());
        let token_client =
            || configure_client(&realm.get_cluster_settings()).token(service.issue_token("carol"));
        call_echo(&connect_proxy(token_client().user("carol"), service.address()), 20).unwrap();
        let error = call_echo(&connect_proxy(token_client().user("dave"), service.address()), 20)
            .unwrap_err();
        let error = error.to_string();
        assert!(error.contains("no Kerberos login"), "{error}");
        assert!(error.contains(r#"its owner is not "dave""#), "{error}");
        assert_eq!(service.take_callers(), ["carol (Token)"]);
    });
}
