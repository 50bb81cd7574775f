//! Proxy users, ACLs and group lookups on a running server.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};

use ringcall::security::GroupResolver;
use ringcall::{Engine, Method, Protocol, Raw, class};
use ringcall_test_support::TEST_TIMEOUT;
use ringcall_test_support::raw::{self, BENCH, RawClient, Status};

use crate::Settings;
use crate::realm::run_in_realm;
use crate::service::{Service, call_echo, configure_client, connect_proxy, get_rejection_class};

fn create_acl_settings(value: &str) -> Settings {
    Settings::default()
        .with("hadoop.security.authorization", true)
        .with("security.ringcall.Bench.acl", value)
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn principals_are_shortened_before_authorization() {
    run_in_realm(|realm| {
        let rules = realm
            .get_cluster_settings()
            .with("hadoop.security.auth_to_local", "RULE:[1:$1@$0](alice@RING.TEST)s/.*/oozie/")
            .with("hadoop.proxyuser.oozie.users", "carol,dave")
            .with("hadoop.proxyuser.oozie.hosts", "127.0.0.0/8")
            .with("hadoop.security.authorization", true)
            .with("security.ringcall.Bench.acl.blocked", "dave");
        let service = Service::start(&rules);
        let alice = || configure_client(&realm.get_login_settings("alice"));
        call_echo(&connect_proxy(alice(), service.address()), 20).unwrap();
        call_echo(&connect_proxy(alice().user("carol"), service.address()), 20).unwrap();
        assert_eq!(
            get_rejection_class(alice().user("dave"), service.address()),
            class::AUTHORIZATION
        );
        assert_eq!(
            get_rejection_class(alice().user("eve"), service.address()),
            class::AUTHORIZATION
        );
        assert_eq!(
            get_rejection_class(
                configure_client(&realm.get_login_settings("bob")),
                service.address()
            ),
            class::ACCESS_CONTROL
        );
        let principal = "(Kerberos alice@RING.TEST)";
        assert_eq!(
            service.take_callers(),
            [format!("oozie {principal}"), format!("carol via oozie {principal}")]
        );
    });
}

#[test]
fn an_acl_applies_to_each_calls_protocol() {
    let open = Protocol::new(Engine::Protobuf, "Open", 1)
        .method(Method::queued("echo", |_, body: Raw| Ok(body)));
    let service =
        Service::start_with(&create_acl_settings("alice"), |builder| builder.protocol(open));

    let mut rejected = RawClient::open(service.address(), "eve", BENCH);
    let reply = rejected.exchange(&raw::call(0, BENCH, "echo", &[]));
    assert_eq!(
        (reply.call_id(), reply.status(), reply.exception_class()),
        (-3, Status::Fatal, class::AUTHORIZATION)
    );

    let mut other_protocol = RawClient::open(service.address(), "eve", "Open");
    for method in ["echo", "echoInline", "echoAsync"] {
        let reply = other_protocol.exchange(&raw::call(1, BENCH, method, &[]));
        assert_eq!(
            (reply.status(), reply.exception_class()),
            (Status::Error, class::AUTHORIZATION)
        );
        assert_eq!(
            other_protocol.exchange(&raw::call(2, "Open", "echo", &[])).status(),
            Status::Success
        );
    }
    assert_eq!(service.take_callers(), [""; 0]);
}

#[test]
fn valid_reload_applies_to_new_connections() {
    let service = Service::start(&create_acl_settings("alice"));
    let user = |name| configure_client(&Settings::default()).user(name);
    assert_eq!(get_rejection_class(user("bob"), service.address()), class::AUTHORIZATION);

    service.server.reloader().reload(&create_acl_settings("bob").to_configuration()).unwrap();
    let invalid = create_acl_settings("*").with("hadoop.security.auth_to_local", "RULE:[1");
    assert!(
        service
            .server
            .reloader()
            .reload(&invalid.to_configuration())
            .unwrap_err()
            .to_string()
            .contains("auth_to_local")
    );
    assert_eq!(get_rejection_class(user("alice"), service.address()), class::AUTHORIZATION);
    call_echo(&connect_proxy(user("bob"), service.address()), 20).unwrap();
}

/// Puts every user in "staff". The lookup of "slow" blocks until the test releases it.
struct BlockingResolver {
    started_sender: Sender<()>,
    release_receiver: Mutex<Receiver<()>>,
}

impl GroupResolver for BlockingResolver {
    fn groups(&self, user: &str) -> io::Result<Vec<String>> {
        if user == "slow" {
            self.started_sender.send(()).unwrap();
            self.release_receiver.lock().unwrap().recv().map_err(io::Error::other)?;
        }
        Ok(vec!["staff".into()])
    }
}

#[test]
fn slow_group_lookup_does_not_delay_other_users() {
    let (started_sender, started_receiver) = mpsc::channel();
    let (release_sender, release_receiver) = mpsc::channel();
    let resolver = BlockingResolver { started_sender, release_receiver: release_receiver.into() };
    let service = Service::start_with(&create_acl_settings(" staff"), |builder| {
        builder.group_resolver(resolver)
    });
    let send_call_as = |user| {
        let mut client = RawClient::open(service.address(), user, BENCH);
        client.send(&raw::call(0, BENCH, "echo", &[]));
        client
    };

    let mut waiting: Vec<_> = (0..40).map(|_| send_call_as("slow")).collect();
    // A half-closed connection still gets its response.
    waiting[0].stream.shutdown(std::net::Shutdown::Write).unwrap();
    started_receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    assert_eq!(send_call_as("quick").reply().status(), Status::Success);
    assert_eq!(service.take_callers(), ["quick (Simple)"]);

    release_sender.send(()).unwrap();
    assert!(waiting.iter_mut().all(|client| client.reply().status() == Status::Success));
    assert!(started_receiver.try_recv().is_err(), "all connections share one lookup");
}
