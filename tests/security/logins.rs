//! Kerberos clients whose tickets expire.

use std::time::{Duration, Instant};

use ringcall::Error;
use ringcall_test_support::wait_until;

use crate::realm::{Realm, run_in_realm};
use crate::service::{Service, call_echo, configure_client, connect_proxy};
use crate::{PROTECTION, Settings};

/// Long enough for one handshake on a busy machine.
const TICKET_LIFETIME: Duration = Duration::from_secs(10);

fn shorten_tickets(realm: &Realm, user: &str) {
    realm.modify_principal(user, &["-maxlife", &format!("{} seconds", TICKET_LIFETIME.as_secs())]);
}

/// The KDC and GSSAPI read the real clock, so the tickets' lifetime must pass.
fn wait_for_ticket_expiry() {
    // Kerberos counts whole seconds.
    let expiry = Instant::now() + TICKET_LIFETIME + Duration::from_secs(1);
    wait_until("the tickets to expire", || Instant::now() > expiry);
}

fn connect(settings: &Settings, service: &Service) -> Result<(), Error> {
    call_echo(&connect_proxy(configure_client(settings), service.address()), 20)
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn keytab_login_is_repeated_and_open_connections_continue() {
    run_in_realm(|realm| {
        let service = Service::start(&realm.get_cluster_settings().with(PROTECTION, "privacy"));
        let alice = realm.get_login_settings("alice").with(PROTECTION, "privacy");
        // bob logs in as the keytab's first principal.
        let bob = alice
            .with("ringcall.client.kerberos.principal", "")
            .with("ringcall.client.keytab.file", realm.get_path("bob.keytab"));
        let users = [("alice", alice), ("bob", bob)];
        let open = users.each_ref().map(|(user, settings)| {
            shorten_tickets(realm, user);
            let proxy = connect_proxy(configure_client(settings), service.address());
            call_echo(&proxy, 20).unwrap();
            realm.modify_principal(user, &["-maxlife", "1 day"]);
            proxy
        });
        wait_for_ticket_expiry();

        for ((user, settings), open) in users.iter().zip(open) {
            call_echo(&open, 20).unwrap();
            assert_eq!(realm.count_logins(user), 1);
            for _ in 0..3 {
                connect(settings, &service).unwrap();
            }
            assert_eq!(
                realm.count_logins(user),
                2,
                "one new login serves all of {user}'s connections"
            );
        }
    });
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn failed_login_reports_its_cause_and_is_retried_immediately() {
    run_in_realm(|realm| {
        let service = Service::start(&realm.get_cluster_settings());
        let alice = realm.get_login_settings("alice");
        shorten_tickets(realm, "alice");
        connect(&alice, &service).unwrap();
        realm.modify_principal("alice", &["-allow_tix"]);
        wait_for_ticket_expiry();

        let error = connect(&alice, &service).unwrap_err().to_string();
        realm.modify_principal("alice", &["+allow_tix"]);
        connect(&alice, &service).unwrap();
        assert!(error.contains("alice.keytab") && error.contains("revoked"), "{error}");
    });
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn an_expired_ticket_cache_works_again_after_kinit() {
    run_in_realm(|realm| {
        let service = Service::start(&realm.get_cluster_settings());
        shorten_tickets(realm, "alice");
        realm.run_kinit("alice");
        wait_for_ticket_expiry();

        let error = connect(&realm.get_cluster_settings(), &service).unwrap_err().to_string();
        assert!(error.contains("kinit") && error.contains("expired"), "{error}");
        realm.run_kinit("alice");
        connect(&realm.get_cluster_settings(), &service).unwrap();
    });
}
