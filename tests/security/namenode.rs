//! Stock HDFS clients against `examples/namenode.rs` under Kerberos and privacy.

use std::process::Command;

use ringcall::hadoop::hdfs::{
    self, ClientProtocolProxy, GetDelegationTokenRequest, GetDelegationTokenResponse,
    RenewDelegationTokenRequest,
};
use ringcall::security::Token;
use ringcall_test_support::{
    ServerProcess, capture_output, capture_stdout, example, python, repository_root,
};

use crate::realm::{Realm, SERVICE_PRINCIPAL, run_in_realm};
use crate::service::configure_client;
use crate::{AUTHENTICATION, PROTECTION, Settings};

/// Returns the settings of a cluster's `*-site.xml` files, without any `ringcall.*` key.
fn create_site_settings(realm: &Realm, level: &str) -> Settings {
    Settings::default()
        .with(AUTHENTICATION, "kerberos")
        .with(PROTECTION, level)
        .with("dfs.namenode.kerberos.principal", SERVICE_PRINCIPAL.replace("localhost", "_HOST"))
        .with("dfs.namenode.keytab.file", realm.get_path("service.keytab"))
}

/// Also writes `settings` to the realm's directory, for the clients.
fn start_namenode(realm: &Realm, settings: &Settings) -> (ServerProcess, String) {
    settings.write_core_site(&realm.0);
    let mut command = example("namenode");
    command.args(["--listen", "127.0.0.1:0", "--conf", &realm.get_path("")]);
    // `_HOST` would be this machine's name.
    let server = ServerProcess::start(
        command.arg(format!("-Ddfs.namenode.kerberos.principal={SERVICE_PRINCIPAL}")),
    );
    let address = format!("localhost:{}", server.address().port());
    (server, address)
}

#[test]
fn debug_of_token_messages_omits_the_password() {
    let token = hdfs::Token {
        password: "hunter2".into(),
        kind: "TEST_KIND".into(),
        ..hdfs::Token::default()
    };
    let response = GetDelegationTokenResponse { token: Some(token.clone()) };
    for output in [format!("{response:?}"), format!("{:?}", RenewDelegationTokenRequest { token })]
    {
        assert!(output.contains("TEST_KIND") && !output.contains("hunter2"), "{output}");
    }
}

#[test]
#[ignore = "needs hdfs-native and a KDC: run tests/run"]
fn hdfs_native_works_with_privacy() {
    run_in_realm(|realm| {
        let (_server, address) = start_namenode(realm, &create_site_settings(realm, "privacy"));
        let hdfs = |args: &[&str]| {
            let mut command = python();
            command
                .arg(repository_root().join("tests/hdfs/clients.py"))
                .args(["native", &address])
                .args(args);
            command.env("HADOOP_CONF_DIR", &realm.0);
            command
        };
        assert!(!capture_output(&mut hdfs(&["mkdir", "/before-kinit"])).status.success());
        realm.run_kinit("alice");
        // The listing is large enough to be wrapped in the blocking pool.
        let paths: Vec<_> = (0..500).map(|index| format!("/directory-{index:03}")).collect();
        capture_stdout(hdfs(&["mkdir"]).args(&paths));
        assert_eq!(capture_stdout(&mut hdfs(&["ls", "/"])).lines().collect::<Vec<_>>(), paths);

        // hdfs-native also has its own implementation of DIGEST-MD5.
        let client = configure_client(&realm.get_cluster_settings().with(PROTECTION, "privacy"))
            .connect(&address)
            .unwrap();
        let request = GetDelegationTokenRequest { renewer: String::new() };
        let issued =
            ClientProtocolProxy::new(&client).get_delegation_token(request).wait().unwrap();
        let hdfs::Token { identifier, password, kind, .. } = issued.token.unwrap();
        let identifier = identifier.into();
        let password = Vec::from(password).into();
        Token::write_file(
            realm.get_path("token"),
            &[Token { identifier, password, kind, service: address.clone() }],
        )
        .unwrap();
        std::fs::remove_file(realm.get_path("tickets")).unwrap();
        let listing = capture_stdout(
            hdfs(&["ls", "/"]).env("HADOOP_TOKEN_FILE_LOCATION", realm.get_path("token")),
        );
        assert_eq!(listing.lines().collect::<Vec<_>>(), paths);
    });
}

#[test]
#[ignore = "needs Java and a KDC: run tests/run"]
fn hadoops_file_system_gets_uses_renews_and_cancels_a_token() {
    run_in_realm(|realm| {
        let settings = create_site_settings(realm, "privacy");
        let (_server, address) = start_namenode(realm, &settings);
        let mut java = realm.create_java_command("ringcall.SecureClient");
        capture_stdout(
            java.args(realm.get_login_settings("alice").to_args())
                .args(settings.to_args())
                .arg(format!("hdfs://{address}")),
        );
    });
}

#[test]
#[ignore = "needs hdfs-cli and a KDC: run tests/run"]
fn the_go_client_needs_the_opt_in_that_the_log_names() {
    run_in_realm(|realm| {
        realm.run_kinit("alice");
        let hdfs = |address: &str, args: [&str; 2]| {
            let mut command = Command::new("hdfs");
            command.args(args).env("HADOOP_CONF_DIR", &realm.0).env("HADOOP_NAMENODE", address);
            command
        };
        let opt_in = "ringcall.server.sasl.accept.unwrapped";
        let (strict, address) = start_namenode(realm, &create_site_settings(realm, "privacy"));
        assert!(!capture_output(&mut hdfs(&address, ["mkdir", "/go"])).status.success());
        strict.wait_for_log(opt_in);

        for (level, opts_in) in [("authentication", false), ("integrity", true), ("privacy", true)]
        {
            let (_server, address) =
                start_namenode(realm, &create_site_settings(realm, level).with(opt_in, opts_in));
            capture_stdout(&mut hdfs(&address, ["mkdir", "/go"]));
            assert_eq!(capture_stdout(&mut hdfs(&address, ["ls", "/"])), "go\n", "{level}");
        }
    });
}

#[test]
#[ignore = "needs a KDC: run tests/run"]
fn a_renewer_named_by_its_principal_can_renew() {
    run_in_realm(|realm| {
        let (_server, address) =
            start_namenode(realm, &create_site_settings(realm, "authentication"));
        let connect_as = |user| {
            ClientProtocolProxy::new(
                &configure_client(&realm.get_login_settings(user)).connect(&address).unwrap(),
            )
        };
        let request = GetDelegationTokenRequest { renewer: "bob/host@RING.TEST".into() };
        let issued = connect_as("alice").get_delegation_token(request).wait().unwrap();
        let request = RenewDelegationTokenRequest { token: issued.token.unwrap() };
        connect_as("alice").renew_delegation_token(request.clone()).wait().unwrap_err();
        connect_as("bob").renew_delegation_token(request).wait().unwrap();
    });
}
