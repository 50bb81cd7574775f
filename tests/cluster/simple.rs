//! A cluster with simple authentication.

use std::net::SocketAddr;

use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall_test_support::ServerProcess;
use ringcall_test_support::fields::Fields;
use ringcall_test_support::hdfs::HdfsCluster;
use ringcall_test_support::raw::{self, RawClient, Reply, Status};

use crate::clients::Program;
use crate::{ANY_PORT, create_gateway_command, find_audit_entry};

#[test]
#[ignore = "needs Hadoop's NameNode and HDFS clients: run tests/run"]
fn namenode_treats_calls_through_gateway_like_direct_calls() {
    let cluster = HdfsCluster::builder()
        .with_datanode()
        .with_setting("hadoop.proxyuser.hive.users", "carol")
        .with_setting("hadoop.proxyuser.hive.hosts", "127.0.0.1")
        .start();
    let mut command = create_gateway_command(ANY_PORT, cluster.address());
    let gateway = ServerProcess::start(command.arg("--conf").arg(cluster.conf_directory()));

    check_files_and_audit_log(&cluster, gateway.address());
    check_proxy_user_in_audit_log(&cluster, gateway.address());
    check_exceptions_are_unchanged(&cluster, gateway.address());
    for (address, path) in [(cluster.address(), "/direct"), (gateway.address(), "/gateway")] {
        check_proxy_rules(address);
        check_resent_delete_runs_once(address, path);
    }
}

fn check_files_and_audit_log(cluster: &HdfsCluster, gateway: SocketAddr) {
    for (program, user) in
        [(Program::FsShell, "alice"), (Program::Go, "bob"), (Program::HdfsNative, "dave")]
    {
        let path = format!("/file-of-{user}");
        program.write_and_read_file(gateway, &path, |command| {
            command.env("HADOOP_USER_NAME", user);
        });
        let mut entries = cluster.read_audit_log("nn1");
        entries.retain(|entry| entry.src.as_ref().is_some_and(|src| src.starts_with(&path)));
        for command in ["create", "open"] {
            assert!(entries.iter().any(|entry| entry.command == command), "{entries:#?}");
        }
        for entry in entries {
            assert_eq!((entry.user.as_str(), entry.real_user), (user, None), "{program:?}");
        }
    }
}

fn check_proxy_user_in_audit_log(cluster: &HdfsCluster, gateway: SocketAddr) {
    Program::FsShell.write_and_read_file(gateway, "/proxied", |command| {
        command.env("HADOOP_USER_NAME", "hive").env("HADOOP_PROXY_USER", "carol");
    });
    let entry = find_audit_entry(cluster, "nn1", "create", "/proxied");
    assert_eq!((entry.user.as_str(), entry.real_user.as_deref()), ("carol", Some("hive")));

    // The same user without a proxy must not reuse that upstream connection.
    call_as(gateway, "carol", 1, "mkdirs", &build_mkdirs("/unproxied")).message();
    let entry = find_audit_entry(cluster, "nn1", "mkdirs", "/unproxied");
    assert_eq!((entry.user.as_str(), entry.real_user), ("carol", None));
}

fn check_exceptions_are_unchanged(cluster: &HdfsCluster, gateway: SocketAddr) {
    call_as(gateway, "alice", 2, "mkdirs", &build_mkdirs("/private")).message();
    for (method, request, expected_class) in [
        ("mkdirs", build_mkdirs("/private/denied"), "AccessControlException"),
        ("getContentSummary", Fields::new().with_bytes(1, "/missing"), "FileNotFoundException"),
        ("noSuchMethod", Fields::new(), "RpcNoSuchMethodException"),
    ] {
        let [direct, forwarded] = [cluster.address(), gateway]
            .map(|address| call_as(address, "bob", 3, method, &request));
        assert!(direct.exception_class().ends_with(expected_class), "{direct:?}");
        assert_eq!(forwarded.exception_class(), direct.exception_class());
        assert_eq!(forwarded.error_code(), direct.error_code(), "{method}");
        // The stack trace below the first line depends on the JVM's state.
        assert_eq!(forwarded.error_text().lines().next(), direct.error_text().lines().next());
    }
}

/// The gateway connects from 127.0.0.1, so only it can apply the host rule to the last case.
fn check_proxy_rules(address: SocketAddr) {
    for (user, real_user, source, is_allowed) in [
        ("carol", "hive", "127.0.0.1", true),
        ("hdfs", "hive", "127.0.0.1", false),
        ("carol", "alice", "127.0.0.1", false),
        ("carol", "hive", "127.0.0.2", false),
    ] {
        let mut client = RawClient::connect_from(source.parse().unwrap(), address);
        let request = Fields::new().with_bytes(1, "/").encode();
        let frames = [
            raw::PREAMBLE,
            &raw::proxy_context(user, real_user, CLIENT_PROTOCOL),
            &raw::call(4, CLIENT_PROTOCOL, "getFileInfo", &request),
        ];
        let reply = client.exchange(&frames.concat());
        let case = format!("{user} via {real_user} from {source} to {address}: {reply:?}");
        assert_eq!(reply.status() == Status::Success, is_allowed, "{case}");
        assert!(
            is_allowed || reply.exception_class().ends_with("AuthorizationException"),
            "{case}"
        );
    }
}

/// The NameNode's retry cache recognizes a call only by the client's own client ID and call ID.
fn check_resent_delete_runs_once(address: SocketAddr, path: &str) {
    let call_id = 1000 + i32::from(address.port());
    let delete = Fields::new().with_bytes(1, path).with_varint(2, 1);
    for _ in 0..2 {
        call_as(address, "alice", 5, "mkdirs", &build_mkdirs(path)).message();
        let reply = call_as(address, "alice", call_id, "delete", &delete);
        assert_eq!(Fields::decode(reply.message()).varint(1), Some(1));
    }
    let reply = call_as(address, "alice", 6, "getFileInfo", &Fields::new().with_bytes(1, path));
    assert!(!reply.message().is_empty(), "the resent delete removed the second {path}");
}

/// Makes one call on a new connection.
fn call_as(address: SocketAddr, user: &str, call_id: i32, method: &str, request: &Fields) -> Reply {
    let frame = raw::call(call_id, CLIENT_PROTOCOL, method, &request.encode());
    RawClient::open(address, user, CLIENT_PROTOCOL).exchange(&frame)
}

fn build_mkdirs(path: &str) -> Fields {
    let permission = Fields::new().with_varint(1, 0o755).encode();
    Fields::new().with_bytes(1, path).with_bytes(2, permission).with_varint(3, 1)
}
