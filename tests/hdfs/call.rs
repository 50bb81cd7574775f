//! `ringcall call` and the library's proxies against Hadoop's own NameNode.

use std::process::Command;

use ringcall::Client;
use ringcall::hadoop::ha::{HaServiceProtocolProxy, HaServiceState};
use ringcall::hadoop::hdfs::{ClientProtocolProxy, GetListingRequest};
use ringcall::protobuf::Empty;
use ringcall_test_support::hdfs::{HdfsCluster, NAMESERVICE};
use ringcall_test_support::{binary, capture_output, capture_stdout, capture_terminal, java};
use serde_json::{Value, json};

use crate::build_mkdirs;

/// `arguments` are separated by spaces.
fn build_call(address: impl ToString, user: &str, arguments: &str) -> Command {
    let mut command = binary("ringcall");
    command.args(["call", &address.to_string(), "--user", user]).args(arguments.split(' '));
    command
}

#[track_caller]
fn capture_json(command: &mut Command) -> Value {
    serde_json::from_str(&capture_stdout(command)).unwrap()
}

#[test]
#[ignore = "needs HDFS: run tests/run"]
fn calls_change_the_namespace_and_appear_in_the_audit_log() {
    let cluster = HdfsCluster::builder().with_setting("dfs.namenode.acls.enabled", "true").start();
    let call_as = |user, arguments: &str| {
        capture_json(&mut build_call(cluster.address(), user, &format!("hdfs {arguments}")))
    };
    let call = |arguments: &str| call_as("alice", arguments);
    let setup_entry_count = cluster.read_audit_log("nn1").len();
    let succeeded = json!({"result": true});

    assert_eq!(call("mkdirs src=/a/目录 masked.perm=0750 createParent=true"), succeeded);
    let created = call(
        "create src=/a/f masked.perm=0644 clientName=c createFlag=1 createParent=false \
         replication=1 blockSize=134217728",
    );
    let file_id = created["fs"]["fileId"].as_str().unwrap();
    assert_eq!(call(&format!("complete src=/a/f clientName=c fileId={file_id}")), succeeded);
    assert_eq!(call("rename2 src=/a/f dst=/a/g overwriteDest=false"), json!({}));
    call("setPermission src=/a/g permission.perm=0600");
    assert_eq!(call("setReplication src=/a/g replication=2"), succeeded);
    call("setTimes src=/a/g mtime=86400000 atime=18446744073709551615");
    call_as("hdfs", "setOwner src=/a/g groupname=staff");
    call(
        "modifyAclEntries src=/a/目录 aclSpec[0].type=USER aclSpec[0].scope=ACCESS \
         aclSpec[0].permissions=READ_EXECUTE aclSpec[0].name=bob",
    );
    call("setXAttr src=/a/g xAttr.namespace=USER xAttr.name=k xAttr.value=hi flag=1");
    call_as("hdfs", "allowSnapshot snapshotRoot=/a");
    let snapshot = call("createSnapshot snapshotRoot=/a snapshotName=s");
    assert_eq!(snapshot, json!({"snapshotPath": "/a/.snapshot/s"}));
    assert_eq!(call("delete src=/missing recursive=false"), json!({"result": false}));
    let denied = "hdfs delete src=/a/g recursive=false";
    let output = capture_output(&mut build_call(cluster.address(), "eve", denied));
    assert_eq!(output.status.code(), Some(1));
    // A request that is rejected does not reach the NameNode.
    let ambiguous = "hdfs setPermission src=/a/g permission.perm=777";
    let output = capture_output(&mut build_call(cluster.address(), "alice", ambiguous));
    assert_eq!(output.status.code(), Some(2));

    let entries = cluster.read_audit_log("nn1").into_iter().skip(setup_entry_count).map(|entry| {
        let paths = [entry.src, entry.dst].map(Option::unwrap_or_default).join(" ");
        format!("{} {} {}", entry.user, entry.command, paths.trim_end())
    });
    let expected = [
        "alice mkdirs /a/目录",
        "alice create /a/f",
        "alice rename (options=[NONE]) /a/f /a/g",
        "alice setPermission /a/g",
        "alice setReplication /a/g",
        "alice setTimes /a/g",
        "hdfs setOwner /a/g",
        "alice modifyAclEntries /a/目录",
        "alice setXAttr /a/g",
        "hdfs allowSnapshot /a",
        "alice createSnapshot /a /a/.snapshot/s",
        "alice delete /missing",
        "eve delete /a/g",
    ];
    assert_eq!(Vec::from_iter(entries), expected);

    // Hadoop's own client reads the namespace.
    let mut shell = java("org.apache.hadoop.fs.FsShell");
    shell.args(["-fs", &format!("hdfs://{}", cluster.address()), "-stat", "%n %F %a %u %g %r"]);
    assert_eq!(
        capture_stdout(shell.arg("/a/*").env("HADOOP_USER_NAME", "alice")),
        "g regular file 600 alice staff 2\n目录 directory 750 alice supergroup 0\n"
    );

    let status = &call("getFileInfo src=/a/g")["fs"];
    assert_eq!(status["modification_time"], "86400000");
    assert_eq!(status["access_time"], created["fs"]["access_time"]);
    assert_eq!(call("getXAttrs src=/a/g")["xAttrs"][0]["value"], "aGk=");
    assert_eq!(call("getAclStatus src=/a/目录")["result"]["entries"][0]["name"], "bob");
    assert_eq!(call("getContentSummary path=/a")["summary"]["fileCount"], "1");
    assert_eq!(call("getFsStats")["missing_blocks"], "0");
    assert_eq!(call_as("hdfs", "getDatanodeReport type=ALL"), json!({}));
    assert_eq!(call_as("hdfs", "setSafeMode action=SAFEMODE_ENTER"), succeeded);
}

#[test]
#[ignore = "needs HDFS: run tests/run"]
fn terminal_gets_text_and_no_trace_while_a_pipe_gets_json() {
    let cluster = HdfsCluster::start();
    let client = Client::builder().user("alice").connect(cluster.address()).unwrap();
    let proxy = ClientProtocolProxy::new(&client);
    let name = "目录\"\u{1b}[2J\n\u{9b}\u{202e}";
    proxy.mkdirs(build_mkdirs(&format!("/a/{name}"))).wait().unwrap();
    let request = GetListingRequest { src: "/a".into(), ..GetListingRequest::default() };
    let listing = proxy.get_listing(request).wait().unwrap().dir_list.unwrap();
    assert_eq!(listing.partial_listing[0].path, name);

    let call = |arguments: &str| build_call(cluster.address(), "alice", arguments);
    let list = "hdfs getListing src=/a startAfter= needLocation=false";
    let (status, output) = capture_terminal(call(list));
    assert!(status.success(), "{output}");
    for expected in [r#""path": "目录\"\u001b[2J\n\u009b\u202e","#, r#""perm": "0755""#] {
        assert!(output.contains(expected), "{expected:?} is not in:\n{output}");
    }
    let piped = capture_stdout(&mut call(list));
    assert_eq!(capture_terminal(call(&format!("{list} --json"))).1, piped);
    let entry = &serde_json::from_str::<Value>(&piped).unwrap()["dirList"]["partialListing"][0];
    assert_eq!(entry["path"], "55uu5b2VIhtbMkoKwpvigK4=");
    assert_eq!(entry["permission"], json!({"perm": 493}));

    let missing = "hdfs getContentSummary path=/missing\u{1b}";
    let (status, output) = capture_terminal(call(missing));
    assert_eq!(status.code(), Some(1));
    let expected =
        "ringcall: java.io.FileNotFoundException: File does not exist: /missing\\u001b\n";
    assert_eq!(output, expected);
    let (_, output) = capture_terminal(call(&format!("{missing} --trace")));
    assert!(output.starts_with(&format!("{expected}\tat org.apache.hadoop.")), "{output}");
    let stderr = String::from_utf8(capture_output(&mut call(missing)).stderr).unwrap();
    assert!(stderr.contains("\n\tat org.apache.hadoop."), "{stderr}");
}

#[test]
#[ignore = "needs HDFS: run tests/run"]
fn ha_protocol_fails_over_a_nameservice() {
    let cluster = HdfsCluster::builder().with_high_availability().start();
    let [first, second] = ["nn1", "nn2"].map(|name| cluster.get_rpc_address(name));
    let call = |address, arguments: &str| capture_json(&mut build_call(address, "hdfs", arguments));
    assert_eq!(call(second, "ha getServiceStatus")["state"], "STANDBY");
    call(first, "ha transitionToStandby reqInfo.reqSource=REQUEST_BY_USER");
    call(second, "ha transitionToActive reqInfo.reqSource=REQUEST_BY_USER");
    let client = Client::builder().user("hdfs").connect(second).unwrap();
    let status = HaServiceProtocolProxy::new(&client).get_service_status(Empty {}).wait().unwrap();
    assert_eq!(status.state(), HaServiceState::Active);

    let mkdirs = "hdfs mkdirs src=/a masked.perm=0755 createParent=true --conf";
    let result =
        capture_json(build_call(NAMESERVICE, "alice", mkdirs).arg(cluster.conf_directory()));
    assert_eq!(result, json!({"result": true}));
    let count_mkdirs =
        |name| cluster.read_audit_log(name).iter().filter(|it| it.command == "mkdirs").count();
    assert_eq!(["nn1", "nn2"].map(count_mkdirs), [0, 1]);
}
