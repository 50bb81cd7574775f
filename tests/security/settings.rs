//! Settings that would silently weaken security cause an error or a warning.

use std::io;
use std::sync::Arc;

use ringcall::security::{GroupResolver, SecretManager};
use ringcall::{Client, Server, ServerBuilder, class};
use ringcall_test_support::{ServerProcess, capture_output, ringcall_serve};

use crate::service::{Service, call_echo, configure_client, connect_proxy, get_rejection_class};
use crate::{AUTHENTICATION, PROTECTION, Settings};

const AUTHORIZATION: &str = "hadoop.security.authorization";
const ACL: &str = "security.ringcall.Bench.acl";
const UNWRAPPED: &str = "ringcall.server.sasl.accept.unwrapped";

fn create_setting(key: &str, value: &str) -> Settings {
    Settings::default().with(key, value)
}

fn configure_server(settings: &Settings) -> ServerBuilder {
    Server::builder().configuration(&settings.to_configuration())
}

#[track_caller]
fn assert_rejected(builder: ServerBuilder, cause: &str) {
    let error = builder.check("127.0.0.1:0").unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn capture_warnings(settings: &Settings) -> String {
    let output = capture_output(ringcall_serve().arg("--check").args(settings.to_args()));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    stderr
}

#[test]
fn unsupported_class_or_mechanism_fails_startup() {
    for (key, hadoops_default, applies_to_clients) in [
        (
            "hadoop.security.saslproperties.resolver.class",
            "org.apache.hadoop.security.SaslPropertiesResolver",
            true,
        ),
        ("hadoop.security.sasl.mechanism", "DIGEST-MD5", true),
        (
            "hadoop.security.impersonation.provider.class",
            "org.apache.hadoop.security.authorize.DefaultImpersonationProvider",
            false,
        ),
    ] {
        let default_value = create_setting(key, hadoops_default);
        let other_value = create_setting(key, "org.example.Other");
        configure_server(&default_value).check("127.0.0.1:0").unwrap();
        assert!(Client::builder().configuration(&default_value.to_configuration()).is_ok());
        assert_rejected(configure_server(&other_value), key);
        assert_eq!(
            Client::builder().configuration(&other_value.to_configuration()).is_err(),
            applies_to_clients
        );
    }
}

#[test]
fn unsupported_group_mapping_fails_only_if_a_rule_needs_groups() {
    struct EmptyResolver;
    impl GroupResolver for EmptyResolver {
        fn groups(&self, _: &str) -> io::Result<Vec<String>> {
            Ok(Vec::new())
        }
    }
    let key = "hadoop.security.group.mapping";
    let ldap = create_setting(key, "org.apache.hadoop.security.LdapGroupsMapping");
    let acls = ldap.with(AUTHORIZATION, true).with(ACL, "alice");
    configure_server(&acls).check("127.0.0.1:0").unwrap();
    let proxies = ldap.with("hadoop.proxyuser.a.hosts", "*").with("hadoop.proxyuser.a.groups", "g");
    for rules in [acls.with(ACL, " staff"), proxies] {
        assert_rejected(configure_server(&rules), key);
        configure_server(&rules).group_resolver(EmptyResolver).check("127.0.0.1:0").unwrap();
        let unix = "org.apache.hadoop.security.JniBasedUnixGroupsMappingWithFallback";
        configure_server(&rules.with(key, unix)).check("127.0.0.1:0").unwrap();
    }
}

#[test]
fn authorization_without_any_acl_is_rejected_and_a_reload_keeps_the_old_rules() {
    let without_acls = create_setting(AUTHORIZATION, "true");
    assert_rejected(configure_server(&without_acls), "hadoop-policy.xml");
    let service = Service::start(&without_acls.with(ACL, "alice"));
    service.server.reloader().reload(&without_acls.to_configuration()).unwrap_err();
    let bob = configure_client(&Settings::default()).user("bob");
    assert_eq!(get_rejection_class(bob, service.address()), class::AUTHORIZATION);
}

#[test]
fn check_warns_of_acls_that_are_off_and_of_open_protocols() {
    assert!(capture_warnings(&create_setting(ACL, "alice")).contains(ACL));
    assert!(!capture_warnings(&create_setting(ACL, "*")).contains(ACL));
    let acls = create_setting(AUTHORIZATION, "true").with(ACL, "alice");
    let open = capture_warnings(&acls);
    assert!(open.contains("ringcall.Calculator has no ACL") && !open.contains(ACL), "{open}");
    let closed = acls.with("security.service.authorization.default.acl", "root");
    assert!(!capture_warnings(&closed).contains("has no ACL"));
}

#[test]
fn privacy_with_simple_is_rejected_by_servers_and_clients() {
    let privacy = create_setting(PROTECTION, "privacy");
    assert_rejected(configure_server(&privacy), "in plaintext");
    assert!(
        !capture_warnings(&create_setting(PROTECTION, "privacy,authentication"))
            .contains("in plaintext")
    );
    let tokens = Arc::new(SecretManager::new("TEST"));
    assert_rejected(configure_server(&privacy).token_verifier(tokens), AUTHENTICATION);

    let service = Service::start(&Settings::default());
    service.server.reloader().reload(&privacy.to_configuration()).unwrap_err();
    assert_eq!(
        get_rejection_class(configure_client(&privacy), service.address()),
        class::ACCESS_CONTROL
    );
    let with_fallback = privacy.with("ipc.client.fallback-to-simple-auth-allowed", true);
    call_echo(&connect_proxy(configure_client(&with_fallback), service.address()), 20).unwrap();
}

#[test]
fn simple_server_with_a_verifier_accepts_clients_with_and_without_a_token() {
    let settings = create_setting(AUTHENTICATION, "simple");
    let service = Service::start(&settings);
    let with_token = configure_client(&settings).token(service.issue_token("bob"));
    for client in [configure_client(&settings).user("root"), with_token] {
        call_echo(&connect_proxy(client, service.address()), 20).unwrap();
    }
    assert_eq!(service.take_callers(), ["root (Simple)", "bob (Token)"]);
}

#[test]
fn a_second_configuration_keeps_the_security_of_the_first() {
    let secure = Settings::tokens_only("privacy");
    let tuning = create_setting("ipc.ping.interval", "1m").to_configuration();
    let service = Service::start_with(&secure, |builder| builder.configuration(&tuning));
    assert_eq!(
        get_rejection_class(configure_client(&Settings::default()), service.address()),
        class::ACCESS_CONTROL
    );
    let alice = configure_client(&secure)
        .configuration(&tuning)
        .unwrap()
        .token(service.issue_token("alice"));
    call_echo(&connect_proxy(alice, service.address()), 20).unwrap();
}

#[test]
fn reload_rejects_invalid_values_and_logs_keys_that_need_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    Settings::default().write_core_site(directory.path());
    let mut server = ServerProcess::start(ringcall_serve().arg("--conf").arg(directory.path()));
    for (key, value, before, after) in [
        (PROTECTION, "private", "keeping the old configuration: ", ""),
        (UNWRAPPED, "perhaps", "keeping the old configuration: ", ""),
        (UNWRAPPED, "true", "", " needs a restart"),
        ("ringcall.server.kerberos.principal", "a/b@C", "", " needs a restart"),
        ("dfs.namenode.keytab.file", "other.keytab", "", " needs a restart"),
    ] {
        create_setting(key, value).write_core_site(directory.path());
        server.signal(libc::SIGHUP);
        server.wait_for_log(&format!("{before}{key}{after}"));
    }
}

#[test]
fn check_rejects_an_admin_address_without_a_host() {
    let key = "ringcall.server.admin.address";
    assert_rejected(configure_server(&create_setting(key, "9870")), key);
}
