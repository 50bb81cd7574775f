//! `ringcall serve` and `ringcall call`, as an operator runs them.

use std::process::Command;

use ringcall::class;
use ringcall_test_support::raw::RawClient;
use ringcall_test_support::{
    ServerProcess, binary, capture_output, capture_stdout, ringcall_serve,
};

use crate::realm::{SERVICE_PRINCIPAL, run_in_realm};
use crate::service::Service;
use crate::{AUTHENTICATION, PROTECTION, Settings};

fn create_add_command(server: &ServerProcess, settings: &Settings) -> Command {
    let mut command = binary("ringcall");
    command.args(["call", &server.address().to_string(), "ringcall.Calculator", "add", "1", "2"]);
    command.args(settings.to_args());
    command
}

#[track_caller]
fn capture_error(command: &mut Command) -> String {
    let output = capture_output(command);
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn call_logs_in_with_the_ticket_cache_or_a_keytab() {
    run_in_realm(|realm| {
        let shared =
            Settings::default().with(AUTHENTICATION, "kerberos").with(PROTECTION, "privacy");
        let serve = |keytab| {
            let mut command = ringcall_serve();
            command.args(shared.to_args()).args([
                "--keytab",
                &realm.get_path(keytab),
                "--principal",
                SERVICE_PRINCIPAL,
            ]);
            command
        };
        assert!(capture_error(&mut serve("alice.keytab")).contains("alice.keytab"));
        let server = ServerProcess::start(&mut serve("service.keytab"));

        // The client connects by address, so `_HOST` is the reverse lookup of that address.
        let client = shared.with("ringcall.server.kerberos.principal", "ringcall/_HOST");
        assert!(
            capture_error(&mut create_add_command(&server, &client)).contains("no Kerberos login")
        );
        let missing = client.with("ringcall.client.keytab.file", realm.get_path("missing.keytab"));
        assert!(
            capture_error(&mut create_add_command(&server, &missing)).contains("missing.keytab")
        );
        let bob = client.with("ringcall.client.keytab.file", realm.get_path("bob.keytab"));
        assert_eq!(capture_stdout(&mut create_add_command(&server, &bob)), "3\n");
        assert!(
            !realm.0.join("tickets").exists(),
            "a keytab login does not write the user's ticket cache"
        );

        realm.run_kinit("alice");
        assert_eq!(
            capture_stdout(create_add_command(&server, &client).env("HADOOP_USER_NAME", "ignored")),
            "3\n"
        );
        assert!(
            capture_error(&mut create_add_command(&server, &shared)).contains(SERVICE_PRINCIPAL),
            "the error names the principal to configure"
        );
    });
}

#[test]
fn serve_fails_if_it_cannot_provide_the_configured_security() {
    let kerberos = format!("-D{AUTHENTICATION}=kerberos");
    for (args, cause) in [
        (&["--keytab", "service.keytab"][..], AUTHENTICATION),
        (&["--token-file", "unused", &format!("-D{AUTHENTICATION}=simple")], "--token-file"),
        (&[&*kerberos], "ringcall.server.kerberos.principal"),
        (&[&format!("-D{AUTHENTICATION}=kerbros")], "kerbros"),
        (&[&format!("-D{AUTHENTICATION}=token")], "token verifier"),
        (&[&format!("-D{PROTECTION}=private")], PROTECTION),
    ] {
        let error = capture_error(ringcall_serve().args(args));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn call_finds_its_token_and_sighup_reloads_the_acls() {
    let directory = tempfile::tempdir().unwrap();
    let token_file = directory.path().join("token");
    let settings = Settings::tokens_only("privacy");
    let write_rule = |key, value| {
        settings
            .with("hadoop.security.authorization", true)
            .with(key, value)
            .write_core_site(directory.path())
    };
    let acl = "security.ringcall.Calculator.acl";

    write_rule(acl, "ringcall");
    let mut serve = ringcall_serve();
    let mut server = ServerProcess::start(
        serve
            .arg("--conf")
            .arg(directory.path())
            .arg("--token-file")
            .arg(&token_file)
            .args(["--admin", "127.0.0.1:0"]),
    );
    assert!(capture_error(&mut create_add_command(&server, &settings)).contains("has no token"));
    let mut call = create_add_command(&server, &settings);
    call.env("HADOOP_TOKEN_FILE_LOCATION", &token_file);
    assert_eq!(capture_stdout(&mut call), "3\n");

    write_rule(acl, "alice");
    server.signal(libc::SIGHUP);
    server.wait_for_log("reloaded");
    assert!(capture_error(&mut call).contains(class::AUTHORIZATION));

    write_rule("hadoop.security.auth_to_local", "RULE:");
    server.signal(libc::SIGHUP);
    server.wait_for_log("auth_to_local");
    assert!(capture_error(&mut call).contains(acl), "the old rules still apply");

    let admin = server.wait_for_log("the admin pages are on");
    let mut scraper = RawClient::connect(admin.rsplit("http://").next().unwrap().parse().unwrap());
    scraper.send(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let metrics = String::from_utf8(scraper.read_until_closed()).unwrap();
    for line in [
        "authentication_successes_total 3",
        "authentication_failures_total 0",
        "authorization_successes_total 1",
        "authorization_failures_total 2",
    ] {
        assert!(metrics.contains(&format!("\nringcall_{line}\n")), "{line} in {metrics}");
    }
}

#[test]
fn token_file_alone_requires_a_token() {
    let directory = tempfile::tempdir().unwrap();
    let token_file = directory.path().join("token");
    let server = ServerProcess::start(ringcall_serve().arg("--token-file").arg(&token_file));
    let mut call = create_add_command(&server, &Settings::default());
    assert!(capture_error(&mut call).contains("SIMPLE authentication is not enabled"));
    assert_eq!(capture_stdout(call.env("HADOOP_TOKEN_FILE_LOCATION", &token_file)), "3\n");
}

#[test]
fn proxy_user_variable_selects_the_effective_user() {
    let rules = Settings::default()
        .with("hadoop.proxyuser.hdfs.users", "alice")
        .with("hadoop.proxyuser.hdfs.hosts", "*");
    let server = ServerProcess::start(ringcall_serve().args(rules.to_args()));
    let mut call = create_add_command(&server, &Settings::default());
    call.env("HADOOP_USER_NAME", "hdfs");
    assert_eq!(capture_stdout(call.env("HADOOP_PROXY_USER", "alice")), "3\n");
    assert!(capture_error(call.env("HADOOP_PROXY_USER", "")).contains("HADOOP_PROXY_USER"));
    let error = capture_error(call.env("HADOOP_PROXY_USER", "eve"));
    assert!(error.contains("hdfs is not allowed to impersonate eve"), "{error}");
    assert_eq!(capture_stdout(call.args(["--user", "bob"])), "3\n");

    let service = Service::start(&rules);
    let mut loadgen = binary("loadgen");
    loadgen.env("HADOOP_USER_NAME", "hdfs").env("HADOOP_PROXY_USER", "alice");
    loadgen
        .arg(service.address().to_string())
        .args("--qps 50 -d 100ms -c 1 --timeout 2m".split(' '));
    let directory = tempfile::tempdir().unwrap();
    capture_stdout(loadgen.current_dir(directory.path()));
    let mut callers = service.take_callers();
    callers.dedup();
    assert_eq!(callers, ["alice via hdfs (Simple)"]);
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn check_fails_if_the_replay_cache_is_unwritable() {
    run_in_realm(|realm| {
        let mut check = ringcall_serve();
        check.arg("--check").args(realm.get_cluster_settings().to_args());
        capture_stdout(&mut check);
        check.env("KRB5RCACHENAME", format!("file2:{}", realm.get_path("missing/replays")));
        let error = capture_error(&mut check);
        assert!(error.contains("replay cache") && error.contains("missing/replays"), "{error}");
    });
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn principal_pattern_works_alone_and_with_domain_realm() {
    run_in_realm(|realm| {
        let server =
            ServerProcess::start(ringcall_serve().args(realm.get_cluster_settings().to_args()));
        realm.run_kinit("alice");
        let with_pattern = |pattern| {
            let kerberos = Settings::default().with(AUTHENTICATION, "kerberos");
            kerberos.with("dfs.namenode.kerberos.principal.pattern", pattern)
        };
        assert_eq!(
            capture_stdout(&mut create_add_command(&server, &with_pattern("ringcall/*"))),
            "3\n"
        );
        assert!(
            capture_error(&mut create_add_command(&server, &with_pattern("nn/*")))
                .contains("does not match")
        );

        // The client's default realm and configured principal now differ from the server's realm.
        let original = std::fs::read_to_string(realm.get_path("krb5.conf")).unwrap();
        let remote = original.replace("default_realm = RING.TEST", "default_realm = HOME.TEST")
            + "[domain_realm]\nlocalhost = RING.TEST\n";
        std::fs::write(realm.get_path("remote.conf"), remote).unwrap();
        let settings =
            with_pattern("*").with("dfs.namenode.kerberos.principal", "nn/_HOST@HOME.TEST");
        let mut call = create_add_command(&server, &settings);
        assert_eq!(capture_stdout(call.env("KRB5_CONFIG", realm.get_path("remote.conf"))), "3\n");
    });
}
