//! A Kerberized HA pair.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall_test_support::hdfs::{HdfsCluster, NAMENODE_PRINCIPAL, NAMESERVICE};
use ringcall_test_support::kdc::{SERVICE_PRINCIPAL, java_in_realm};
use ringcall_test_support::raw::{RawClient, Status};
use ringcall_test_support::{ServerProcess, capture_output, capture_stdout};

use crate::clients::Program;
use crate::{ANY_PORT, create_gateway_command, find_audit_entry, format_uri};

const LEVELS: [&str; 3] = ["authentication", "integrity", "privacy"];
const ALICE: &str = "alice@RING.TEST";

/// An address at which `KerberizedHdfsChecks.java` runs. `name` is the prefix of its paths.
struct Target {
    name: &'static str,
    level: &'static str,
    address: SocketAddr,
}

#[test]
#[ignore = "needs Hadoop's NameNode, HDFS clients and a KDC: run tests/run"]
fn gateway_admits_same_callers_as_kerberized_namenode() {
    let mut cluster = start_cluster();
    check_insecure_gateway_does_not_start(&cluster);
    let gateways = LEVELS.map(|level| start_gateway(&cluster, level));
    let mut targets = vec![Target { name: "direct", level: "privacy", address: cluster.address() }];
    for (level, gateway) in LEVELS.into_iter().zip(&gateways) {
        targets.push(Target { name: level, level, address: gateway.address() });
    }

    run_java_checks(&cluster, "nn1", &targets);
    for target in &targets[1..] {
        check_audit_log(&cluster, "nn1", target.name);
        check_simple_client_is_rejected(target.address);
    }
    check_other_clients(&cluster, gateways[0].address(), gateways[2].address());

    // Kerberos callers and token callers must both reach the new active, not the standby.
    cluster.demote_node("nn1");
    cluster.promote_node("nn2");
    let target = Target { name: "failover", level: "privacy", address: gateways[2].address() };
    run_java_checks(&cluster, "nn2", &[target]);
    check_audit_log(&cluster, "nn2", "failover");
}

fn start_cluster() -> HdfsCluster {
    HdfsCluster::builder()
        .with_kerberos()
        .with_high_availability()
        .with_datanode()
        .with_setting("hadoop.rpc.protection", &LEVELS.join(","))
        .with_setting("hadoop.proxyuser.ringcall.users", "*")
        .with_setting("hadoop.proxyuser.ringcall.hosts", "127.0.0.1")
        .with_setting("hadoop.proxyuser.bob.users", "carol,blocked")
        .with_setting("hadoop.proxyuser.bob.hosts", "127.0.0.1")
        .with_setting("hadoop.security.authorization", "true")
        .with_setting("security.client.protocol.acl.blocked", "blocked")
        .with_setting("security.client.protocol.hosts.blocked", "127.0.0.3")
        .start()
}

fn start_gateway(cluster: &HdfsCluster, level: &str) -> ServerProcess {
    let mut command = create_gateway_command(ANY_PORT, NAMESERVICE);
    command.arg("--conf").arg(cluster.conf_directory());
    command.args(["--principal", SERVICE_PRINCIPAL]);
    command.arg("--keytab").arg(cluster.kdc().get_keytab("service"));
    command.arg(format!("-Dhadoop.rpc.protection={level}"));
    ServerProcess::start(cluster.kdc().configure_command(&mut command))
}

fn check_insecure_gateway_does_not_start(cluster: &HdfsCluster) {
    let without_configuration = create_gateway_command(ANY_PORT, cluster.address());
    let mut with_override = create_gateway_command(ANY_PORT, NAMESERVICE);
    with_override.arg("--conf").arg(cluster.conf_directory());
    with_override.arg("-Dhadoop.security.authentication=simple");
    for mut command in [without_configuration, with_override] {
        let output = capture_output(cluster.kdc().configure_command(&mut command));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]), "{stderr}");
        assert!(stderr.contains("hadoop.security.authentication"), "{stderr}");
    }
}

fn run_java_checks(cluster: &HdfsCluster, active: &str, targets: &[Target]) {
    let realm_directory = cluster.kdc().directory();
    let mut command = java_in_realm(realm_directory, "ringcall.KerberizedHdfsChecks");
    command.arg(realm_directory).arg(cluster.get_rpc_address(active).to_string());
    for Target { name, level, address } in targets {
        command.arg(level).arg(format!("{}/{name}", format_uri(*address)));
    }
    capture_stdout(cluster.kdc().configure_command(&mut command));
}

fn check_audit_log(cluster: &HdfsCluster, namenode: &str, name: &str) {
    // A token that was fetched through the gateway records the gateway as its real user.
    for (suffix, user, real_user) in [
        ("kerberos", ALICE, Some(SERVICE_PRINCIPAL)),
        ("proxy", "carol", Some(SERVICE_PRINCIPAL)),
        ("token", ALICE, Some(SERVICE_PRINCIPAL)),
        ("proxy-token", "carol", Some(SERVICE_PRINCIPAL)),
        ("direct-token", ALICE, None),
    ] {
        let entry = find_audit_entry(cluster, namenode, "create", &format!("/{name}-{suffix}/"));
        assert_eq!(
            (entry.user.as_str(), entry.real_user.as_deref()),
            (user, real_user),
            "{entry:?}"
        );
    }
}

fn check_simple_client_is_rejected(gateway: SocketAddr) {
    let reply = RawClient::open(gateway, "hdfs", CLIENT_PROTOCOL).reply();
    assert_eq!(reply.status(), Status::Fatal);
    assert_eq!(reply.exception_class(), "org.apache.hadoop.security.AccessControlException");
}

/// The Go client wraps no request, so it supports only the level `authentication`.
fn check_other_clients(cluster: &HdfsCluster, unwrapped: SocketAddr, encrypted: SocketAddr) {
    let kdc = cluster.kdc();
    let mut kinit = Command::new("kinit");
    capture_stdout(
        kdc.configure_command(kinit.arg("-kt").arg(kdc.get_keytab("alice")).arg("alice")),
    );

    // The clients' files are the cluster's, with the gateway's principal for the NameNode's.
    let conf_directory = tempfile::tempdir().unwrap();
    for name in ["core-site.xml", "hdfs-site.xml"] {
        let text = fs::read_to_string(cluster.conf_directory().join(name)).unwrap();
        let text = text.replace(NAMENODE_PRINCIPAL, SERVICE_PRINCIPAL);
        fs::write(conf_directory.path().join(name), text).unwrap();
    }
    for (program, address, path) in
        [(Program::Go, unwrapped, "/go"), (Program::HdfsNative, encrypted, "/native")]
    {
        program.write_and_read_file(address, path, |command| {
            kdc.configure_command(command).env("HADOOP_CONF_DIR", conf_directory.path());
        });
        let entry = find_audit_entry(cluster, "nn1", "create", path);
        assert_eq!(entry.user, ALICE, "{program:?}");
    }
}
