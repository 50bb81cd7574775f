//! The errors of `try_start`, and the `io::Error` that `start` returns for each.

use std::io::{self, ErrorKind};
use std::net::TcpListener;

use ringcall::{Configuration, Method, Raw, RegistrationError, StartError, config};

use crate::harness::{PROTOCOL, create_builder, to_response};

const ANY_PORT: &str = "127.0.0.1:0";

#[test]
fn invalid_key_is_a_config_error() {
    let mut conf = Configuration::default();
    conf.set("ringcall.server.pin.handlers", "sometimes").unwrap();
    let create_invalid_builder = || create_builder([]).configuration(&conf);
    assert!(matches!(create_invalid_builder().try_start(ANY_PORT), Err(StartError::Config(_))));
    for result in [
        create_invalid_builder().start(ANY_PORT).map(drop),
        create_invalid_builder().check(ANY_PORT),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.downcast::<config::Error>().unwrap().to_string().contains("pin.handlers"));
    }
}

#[test]
fn busy_port_names_its_listener() {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    let rpc_error = create_builder([]).try_start(address).unwrap_err();
    assert!(matches!(rpc_error, StartError::Listen(_)));
    let admin_error = create_builder([]).admin(address).try_start(ANY_PORT).unwrap_err();
    assert!(matches!(admin_error, StartError::AdminListen { .. }));
    for error in [rpc_error, admin_error] {
        assert_eq!(io::Error::from(error).kind(), ErrorKind::AddrInUse);
    }
}

#[test]
fn duplicate_method_is_a_registration_error() {
    let methods = [(); 2].map(|()| Method::queued("m", |_, _: Raw| to_response("")));
    let error = create_builder(methods).try_start(ANY_PORT).unwrap_err();
    assert!(matches!(error, StartError::Registration(RegistrationError::DuplicateMethod(_))));
}

#[test]
fn spawned_method_needs_a_runtime() {
    let method = Method::spawned("m", |_, _: Raw| async { to_response("") });
    let Err(StartError::MissingRuntime { method }) = create_builder([method]).try_start(ANY_PORT)
    else {
        panic!("expected StartError::MissingRuntime");
    };
    assert_eq!(method, format!("{PROTOCOL}.m"));
}
