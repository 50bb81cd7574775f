//! Authorization of HA transitions, and token verification on a standby.

use std::sync::mpsc::{self, Sender};

use ringcall::client::ClientBuilder;
use ringcall::ha::{self, HighAvailability, RequestSource, State};
use ringcall::security::SecretManager;
use ringcall::{Call, Engine, Error, Raw, class};
use ringcall_test_support::fields::{Fields, delimited};

use crate::Settings;
use crate::realm::{SERVICE_PRINCIPAL, run_in_realm};
use crate::service::{Service, TOKEN_KIND, configure_client, get_rejection_class};

const STATIC_GROUPS: &str = "hadoop.user.group.static.mapping.overrides";

/// Reports the user of each remote transition.
struct AuditLog(Sender<String>);

impl ha::Service for AuditLog {
    fn transition_for_call(
        &self,
        call: &Call,
        _: State,
        _: State,
        _: RequestSource,
    ) -> Result<(), String> {
        self.0.send(call.user().into()).map_err(|error| error.to_string())
    }
}

fn request_transition(client: ClientBuilder, service: &Service, state: &str) -> Result<(), Error> {
    let request = Fields::new().with_bytes(1, Fields::new().with_varint(1, 0).encode());
    let request = Raw(delimited(&request.encode()).into());
    let client = client.connect(service.address()).unwrap();
    let protocol = "org.apache.hadoop.ha.HAServiceProtocol";
    let method = format!("transitionTo{state}");
    client.call_raw(Engine::Protobuf, protocol, 1, &method, request).wait().map(drop)
}

#[track_caller]
fn assert_denied(result: Result<(), Error>) {
    assert_eq!(result.unwrap_err().remote().unwrap().class_name(), class::ACCESS_CONTROL);
}

#[test]
fn only_administrators_change_the_state_and_the_service_receives_the_caller() {
    let base =
        Settings::tokens_only("authentication").with(STATIC_GROUPS, "al=supergroup;bo=ops;cy=");
    for (settings, administrator) in [
        (base.clone(), "al"),
        (base.with("dfs.permissions.superusergroup", "ops"), "bo"),
        (base.with("ringcall.server.ha.admin.acl", "cy"), "cy"),
    ] {
        let (sender, callers) = mpsc::channel();
        let ha = HighAvailability::new(State::Active, AuditLog(sender));
        let service = Service::start_with(&settings, |builder| builder.high_availability(&ha));
        let request_as = |user, state| {
            request_transition(
                configure_client(&settings).token(service.issue_token(user)),
                &service,
                state,
            )
        };
        for user in ["al", "bo", "cy"].into_iter().filter(|user| *user != administrator) {
            for state in ["Active", "Standby", "Observer"] {
                assert_denied(request_as(user, state));
            }
        }
        assert_eq!(ha.state(), State::Active);
        request_as(administrator, "Standby").unwrap();
        request_as(administrator, "Active").unwrap();
        assert_eq!(Vec::from_iter(callers.try_iter()), [administrator; 2]);
    }
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn the_servers_principal_is_an_administrator() {
    run_in_realm(|realm| {
        let ha = HighAvailability::new(State::Active, ());
        let service = Service::start_with(&realm.get_cluster_settings(), |builder| {
            builder.high_availability(&ha)
        });
        assert_denied(request_transition(
            configure_client(&realm.get_login_settings("alice")),
            &service,
            "Standby",
        ));
        let own_login = realm
            .get_login_settings("service")
            .with("ringcall.client.kerberos.principal", SERVICE_PRINCIPAL);
        request_transition(configure_client(&own_login), &service, "Standby").unwrap();
        assert_eq!(ha.state(), State::Standby);
    });
}

#[test]
fn only_an_active_server_reports_an_invalid_token() {
    let settings = Settings::tokens_only("authentication");
    let unknown_token = SecretManager::new(TOKEN_KIND).issue("bob", "", None).unwrap();
    let ha = HighAvailability::new(State::Standby, ());
    let service = Service::start_with(&settings, |builder| builder.high_availability(&ha));
    for (state, expected) in [
        (State::Standby, class::STANDBY),
        (State::Observer, class::STANDBY),
        (State::Active, class::INVALID_TOKEN),
    ] {
        ha.transition(state, RequestSource::User).unwrap();
        let token_client = configure_client(&settings).token(unknown_token.clone());
        assert_eq!(get_rejection_class(token_client, service.address()), expected, "{state}");
    }
}
