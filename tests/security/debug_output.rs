//! `Debug` output omits passwords and tokens.

use std::fmt::Debug;

use clap::Parser;
use ringcall::Server;
use ringcall::codec::{BufMut, Input, Output};
use ringcall::config::Args;
use ringcall::security::{SecretManager, Token, TokenVerifier};

use crate::service::{Service, TOKEN_KIND, call_echo, configure_client};
use crate::{BenchProxy, Settings};

const PASSWORD: &str = "hunter2";

/// Checks for the password as text, and as a list of bytes.
#[track_caller]
fn assert_redacted(value: &dyn Debug) {
    let output = format!("{value:?}");
    let byte_list = format!("{:?}", PASSWORD.as_bytes());
    assert!(!output.contains(PASSWORD), "{output}");
    assert!(!output.contains(byte_list.trim_matches(['[', ']'])), "{output}");
}

#[test]
fn token_password_is_redacted_in_every_type_that_holds_it() {
    let settings = Settings::tokens_only("authentication");
    let service = Service::start(&settings);
    let token = Token { password: Vec::from(PASSWORD).into(), ..service.issue_token("bob") };
    let manager = SecretManager::new(TOKEN_KIND);
    let expiry = std::time::SystemTime::now() + std::time::Duration::from_hours(1);
    manager.restore(&token, expiry).unwrap();
    service.tokens.restore(&token, expiry).unwrap();
    assert_redacted(&token);
    assert_redacted(&manager);
    assert_redacted(&manager.verify(&token.identifier).unwrap());

    let builder = configure_client(&settings).token(token);
    assert_redacted(&builder);
    let client = builder.connect(service.address()).unwrap();
    call_echo(&BenchProxy::new(&client), 20).unwrap();
    assert_redacted(&client);
    assert_redacted(&service.server);
}

#[test]
fn secret_configuration_values_are_redacted() {
    #[derive(Debug, Parser)]
    struct CommandLine {
        #[command(flatten)]
        args: Args,
    }
    for key in ["hadoop.tokens", "ssl.server.keystore.password", "example.secret"] {
        let settings = Settings::default().with(key, PASSWORD);
        let conf = settings.to_configuration();
        assert_eq!(conf.text(key).unwrap().unwrap(), PASSWORD);
        assert_redacted(&conf);
        assert_redacted(&conf.settings());
        assert_redacted(&Server::builder().configuration(&conf));

        let arguments = ["program".to_owned()].into_iter().chain(settings.to_args());
        assert_redacted(&CommandLine::parse_from(arguments).args);
    }
}

#[test]
fn codec_buffers_omit_their_contents() {
    let mut output = Output::new();
    output.put_slice(PASSWORD.as_bytes());
    assert_redacted(&output);
    assert_redacted(&Input::new(PASSWORD.as_bytes()));
}
