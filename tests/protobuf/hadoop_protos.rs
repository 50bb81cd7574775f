//! Hadoop's own `.proto` files, rebuilt from the descriptors in its jars.

use std::path::Path;

use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall_test_support::{ServerProcess, binary, capture_stdout, example, java};

use crate::new_crate::UserCrate;

const BUILD_SCRIPT: &str = r#"
fn main() -> Result<(), ringcall_build::Error> {
    ringcall_build::protos(["proto/ClientNamenodeProtocol.proto", "proto/HAServiceProtocol.proto"])
        .protocol("ClientNamenodeProtocol", "org.apache.hadoop.hdfs.protocol.ClientProtocol", 1)
        .java_interface(
            "ClientNamenodeProtocol",
            "org.apache.hadoop.hdfs.protocolPB.ClientNamenodeProtocolPB",
        )
        .generate()
}
"#;

const MAIN: &str = r#"
ringcall::include_protos!("hadoop.hdfs");

struct NameNode;

impl ClientNamenodeProtocol for NameNode {}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let protocol = ClientNamenodeProtocolServer::new(NameNode);
    let server = ringcall::Server::builder().protocol(protocol).start("127.0.0.1:0")?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
"#;

pub fn export_protos(directory: &Path) {
    capture_stdout(java("ringcall.ExportProtos").arg(directory).args([
        "org.apache.hadoop.hdfs.protocol.proto.ClientNamenodeProtocolProtos",
        "org.apache.hadoop.ha.proto.HAServiceProtocolProtos",
    ]));
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn external_crate_serves_every_client_protocol_method() {
    let user_crate = UserCrate::new("hadoop-protos");
    user_crate.write("build.rs", BUILD_SCRIPT);
    user_crate.write("src/main.rs", MAIN);
    export_protos(&user_crate.directory.join("proto"));

    let server = user_crate.start();
    let stdout = capture_stdout(java("ringcall.NameNodeMethods").arg(server.address().to_string()));
    assert_eq!(stdout.lines().filter(|line| line.ends_with(" true")).count(), 111, "{stdout}");
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn call_accepts_hadoop_proto_files() {
    let directory = tempfile::tempdir().unwrap();
    export_protos(directory.path());
    let namenode = ServerProcess::start(example("namenode").args(["--listen", "127.0.0.1:0"]));
    let call = |method, json| {
        let mut command = binary("ringcall");
        command.args(["call", &namenode.address().to_string(), CLIENT_PROTOCOL, method]);
        command.args(["--user", "alice", "--data", json, "--proto"]);
        let stdout =
            capture_stdout(command.arg(directory.path().join("ClientNamenodeProtocol.proto")));
        serde_json::from_str::<serde_json::Value>(&stdout).unwrap()
    };
    let response =
        call("mkdirs", r#"{"src": "/a", "masked": {"perm": 448}, "createParent": false}"#);
    assert_eq!(response["result"], true);
    let status = &call("getFileInfo", r#"{"src": "/a"}"#)["fs"];
    assert_eq!(status["fileType"], "IS_DIR");
    assert_eq!(status["owner"], "alice");
    assert_eq!(status["permission"]["perm"], 448);
}
