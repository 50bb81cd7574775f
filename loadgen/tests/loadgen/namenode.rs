//! The presets, sequences and replay against Hadoop's NameNode, checked in its audit log and namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use ringcall::Client;
use ringcall::hadoop::hdfs::{
    ClientProtocolProxy, DeleteRequest, FsPermission, GetListingRequest, MkdirsRequest,
};
use ringcall_test_support::hdfs::{AuditEntry, HdfsCluster, NAMESERVICE};
use ringcall_test_support::{io_backend, wait_until};

use crate::faults::interrupt_and_wait;
use crate::{TestDirectory, list_counts, spawn_piped};

const WRITE: &str = "--preset namenode-write --timeout 2m";

fn connect(cluster: &HdfsCluster, namenode: &str) -> ClientProtocolProxy {
    let client = Client::builder().user("hdfs").connect(cluster.get_rpc_address(namenode));
    ClientProtocolProxy::new(&client.unwrap())
}

fn make_directory(namenode: &ClientProtocolProxy, path: &str) {
    let masked = FsPermission { perm: 0o777 };
    let request = MkdirsRequest { src: path.into(), masked, create_parent: true, unmasked: None };
    assert!(namenode.mkdirs(&request).wait().unwrap().result);
}

/// Returns `PATH OWNER MODE` for everything below `directory`, which is empty for the root.
fn list_tree(namenode: &ClientProtocolProxy, directory: &str) -> Vec<String> {
    let request = GetListingRequest { src: format!("{directory}/"), ..Default::default() };
    let listing = namenode.get_listing(&request).wait().unwrap().dir_list.unwrap();
    let mut entries = Vec::new();
    for status in listing.partial_listing {
        let path = format!("{directory}/{}", str::from_utf8(&status.path).unwrap());
        entries.push(format!("{path} {} {:o}", status.owner, status.permission.perm));
        if status.children_num() > 0 {
            entries.extend(list_tree(namenode, &path));
        }
    }
    entries
}

/// Returns the result of `action`, and the entries that it added to the audit log.
fn record_audit<T>(cluster: &HdfsCluster, action: impl FnOnce() -> T) -> (T, Vec<AuditEntry>) {
    let earlier_count = cluster.read_audit_log("nn1").len();
    (action(), cluster.read_audit_log("nn1").split_off(earlier_count))
}

fn count_commands<'a>(entries: impl IntoIterator<Item = &'a AuditEntry>) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    for entry in entries {
        *counts.entry(entry.command.as_str()).or_default() += 1;
    }
    counts.into_iter().collect()
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn presets_run_on_a_namenode_and_leave_its_namespace_unchanged() {
    let cluster = HdfsCluster::start();
    let namenode = connect(&cluster, "nn1");
    make_directory(&namenode, "/bench/0");
    let tree = list_tree(&namenode, "");
    let directory = TestDirectory::new();
    let measure =
        |load: &str| record_audit(&cluster, || directory.measure(cluster.address(), load, 0));

    directory.write("paths", "/bench\n/missing\n");
    let (result, entries) = measure("--preset namenode --path {{line:paths}} --qps 200 -d 500ms");
    let [(_, info_count), (_, listing_count)] = list_counts(&result["methods"], "ok")[..] else {
        panic!("the preset has two methods")
    };
    let expected = [("getfileinfo", info_count as usize), ("listStatus", listing_count as usize)];
    assert_eq!(count_commands(&entries), expected);
    let expected = [("getFileInfo", info_count / 2), ("getListing", listing_count / 2)];
    assert_eq!(list_counts(&result["methods"], "no_effect"), expected);

    let (result, entries) =
        measure(&format!("{WRITE} --path /bench --user admin --users 5 --qps 360 -d 500ms"));
    assert_eq!((&result["ok"], &result["no_effect"]), (&180.into(), &0.into()));
    for (user, count) in list_counts(&result["users"], "ok") {
        let commands = ["append", "create", "delete", "getfileinfo", "mkdirs", "open", "rename"];
        let actual = count_commands(entries.iter().filter(|entry| entry.user == user));
        assert_eq!((count, actual), (36, commands.map(|command| (command, 4)).into()));
    }
    let writes = entries.iter().filter(|entry| entry.command != "getfileinfo");
    let paths = writes.flat_map(|entry| entry.src.iter().chain(&entry.dst));
    let roots: BTreeSet<_> = paths.map(|path| Vec::from_iter(path.split('/').take(3))).collect();
    assert!(roots.len() == 1 && roots.first().unwrap()[2].starts_with("loadgen-"), "{roots:?}");
    assert_eq!(list_tree(&namenode, ""), tree);

    for (methods, expected) in [
        ("create", &["create", "complete"][..]),
        ("mkdirs,delete", &["mkdirs", "delete"]),
        ("rename,delete", &["create", "complete", "rename", "delete"]),
    ] {
        let (result, _) =
            measure(&format!("{WRITE} --path /new/a --method {methods} --qps max -d 50ms"));
        let expected: Vec<_> = expected.iter().map(|step| (*step, 0)).collect();
        assert_eq!(list_counts(&result["methods"], "no_effect"), expected);
    }
    assert_eq!(list_tree(&namenode, ""), tree);

    let earlier_count = cluster.read_audit_log("nn1").len();
    let endless = format!("{WRITE} --path /bench --method create --qps 40 -d 5m");
    let children =
        [0, 1].map(|_| spawn_piped(&mut directory.build_load_command(cluster.address(), &endless)));
    wait_until("files of two runs", || {
        let entries = cluster.read_audit_log("nn1").split_off(earlier_count);
        let files = entries.iter().filter(|entry| entry.command == "create");
        BTreeSet::from_iter(files.map(|file| file.src.as_ref()?.split('/').nth(2))).len() == 2
    });
    for child in children {
        let output = interrupt_and_wait(child).assert_stdout_contains("interrupted");
        output.assert_stdout_contains(" 0 errors");
    }
    assert_eq!(list_tree(&namenode, ""), tree);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn replay_of_an_audit_log_repeats_its_calls_and_rebuilds_its_namespace() {
    let cluster = HdfsCluster::start();
    let namenode = connect(&cluster, "nn1");
    let directory = TestDirectory::new();
    directory.write(
        "steps",
        r#"
        base = '/data/é "{{seq}}"'
        mkdirs src={{base}}/tmp masked.perm=0750 createParent=true
        create src={{base}}/tmp/f masked.perm=0640 clientName=c createFlag=1 createParent=false replication=1 blockSize=1048576
        complete src={{base}}/tmp/f clientName=c fileId={{create.fs.fileId}}
        getFileInfo src={{base}}/tmp/f
        rename src={{base}}/tmp/f dst={{base}}/f
        setPermission src={{base}}/f permission.perm=0600
        delete src={{base}}/tmp recursive=false
        getListing src={{base}} startAfter= needLocation=false
        "#,
    );
    make_directory(&namenode, "/data");
    let load = "--protocol hdfs --sequence steps --users 3 --qps 480 -d 500ms --timeout 2m";
    let (result, mut original) =
        record_audit(&cluster, || directory.measure(cluster.address(), load, 0));
    assert_eq!((&result["ok"], &result["no_effect"]), (&240.into(), &0.into()));
    let log = fs::read_to_string(cluster.get_audit_log_path("nn1")).unwrap();
    let lines: Vec<_> = log.lines().collect();
    directory.write("audit.log", lines[lines.len() - original.len()..].join("\n"));
    let tree = list_tree(&namenode, "/data");
    assert_eq!(tree.iter().filter(|entry| entry.ends_with("/f user1 600")).count(), 10);

    let replay = |options: &str| {
        let arguments = format!(
            "replay {} --audit-log audit.log --out run.json --timeout 2m --io {} {options}",
            cluster.address(),
            io_backend()
        );
        let (_, entries) = record_audit(&cluster, || directory.run(&arguments).assert_exit_code(0));
        (directory.read_result("run.json"), entries)
    };
    let (result, entries) = replay("--speed 4");
    assert_eq!(count_commands(&entries), [("getfileinfo", 30), ("listStatus", 30)]);
    assert_eq!(
        list_counts(&result["methods"], "no_effect"),
        [("getFileInfo", 30), ("getListing", 0)]
    );
    assert_eq!(result["skipped"].as_array().unwrap().len(), 5);

    let request = DeleteRequest { src: "/data".into(), recursive: true };
    assert!(namenode.delete(&request).wait().unwrap().result);
    make_directory(&namenode, "/data");
    let (result, mut entries) = replay("--speed max --allow-writes");
    assert_eq!((&result["ok"], &result["no_effect"]), (&210.into(), &0.into()));
    for entries in [&mut original, &mut entries] {
        entries.sort_by_key(|entry| (entry.src.clone(), entry.command.clone()));
    }
    assert_eq!(entries, original);
    assert_eq!(list_tree(&namenode, "/data"), tree);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn write_preset_follows_a_failover_and_cleans_up_on_the_new_active() {
    let mut cluster = HdfsCluster::builder().with_high_availability().start();
    let directory = TestDirectory::new();
    let load = format!("hdfs://{NAMESERVICE} {WRITE} --path /bench --qps 180 -d 5m --warmup 0");
    let mut command = directory.build_command(&format!("{load} --io {}", io_backend()));
    let child = spawn_piped(command.arg("--conf").arg(cluster.conf_directory()));
    wait_until("calls on nn1", || cluster.read_audit_log("nn1").len() > 50);
    cluster.demote_node("nn1");
    cluster.promote_node("nn2");
    wait_until("calls on nn2", || cluster.read_audit_log("nn2").len() > 50);
    interrupt_and_wait(child)
        .assert_stdout_contains(&format!("failed over from {}", cluster.address()))
        .assert_stdout_contains(" 0 errors");
    assert_eq!(list_tree(&connect(&cluster, "nn2"), ""), [""; 0]);
}
