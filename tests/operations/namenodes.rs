//! Hadoop's own clients against a highly available group of `examples/namenode.rs`.

use std::fs;
use std::process::Command;
use std::thread;

use ringcall::Client;
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall::hadoop::hdfs::{ClientProtocolProxy, DeleteRequest, DeleteResponse, MkdirsRequest};
use ringcall::prost::Message;
use ringcall_test_support::http::get_admin_address;
use ringcall_test_support::raw::{self, RawClient, Status};
use ringcall_test_support::{ServerProcess, capture_stdout, example, java, wait_until};
use tempfile::{NamedTempFile, TempDir};

use crate::get_page;
use crate::high_availability::call_ha_protocol;

const FS_SHELL: &str = "org.apache.hadoop.fs.FsShell";

struct HaPair {
    directory: TempDir,
    nodes: [ServerProcess; 2],
}

impl HaPair {
    fn start(states: [&str; 2]) -> Self {
        let directory = TempDir::new().unwrap();
        let nodes = states.map(|state| {
            let mut command = example("namenode");
            command.args(["--listen", "127.0.0.1:0", "--state", state, "--journal"]);
            command.arg(directory.path().join("journal"));
            ServerProcess::start(command.arg("-Dringcall.server.admin.address=127.0.0.1:0"))
        });
        Self { directory, nodes }
    }

    /// Creates a client command. `class` is [`FS_SHELL`], or accepts the same options.
    fn create_shell_command(&self, class: &str, provider: &str) -> Command {
        let provider = format!("org.apache.hadoop.hdfs.server.namenode.ha.{provider}");
        let site = crate::configuration::format_site_xml(&[
            ("fs.defaultFS", "hdfs://pair"),
            ("dfs.nameservices", "pair"),
            ("dfs.ha.namenodes.pair", "one,two"),
            ("dfs.namenode.rpc-address.pair.one", &self.nodes[0].address().to_string()),
            ("dfs.namenode.rpc-address.pair.two", &self.nodes[1].address().to_string()),
            ("dfs.client.failover.proxy.provider.pair", &provider),
        ]);
        let path = self.directory.path().join("hdfs-site.xml");
        fs::write(&path, site).unwrap();
        let mut command = java(class);
        command.arg("-conf").arg(path);
        command
    }

    fn run_ha_admin(&self, node_index: usize, command: &str) -> String {
        capture_stdout(
            java("ringcall.HaAdmin").arg(command).arg(self.nodes[node_index].address().to_string()),
        )
    }

    fn get_success_count(&self, node_index: usize, method: &str) -> u64 {
        let (_, page) = get_page(get_admin_address(&self.nodes[node_index]), "/metrics");
        let sample = format!("method=\"{method}\",status=\"success\"}} ");
        page.lines().find_map(|line| line.split_once(&sample)).unwrap().1.parse().unwrap()
    }
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn fs_shell_fails_over_when_active_is_drained() {
    let mut pair = HaPair::start(["active", "standby"]);
    assert_eq!(pair.run_ha_admin(1, "-getServiceState"), "standby\n");
    let continue_marker = NamedTempFile::new().unwrap();
    let mut mkdir =
        pair.create_shell_command("ringcall.MkdirLoop", "ConfiguredFailoverProxyProvider");
    mkdir.arg("/top").arg(continue_marker.path());
    let mkdir_thread = thread::spawn(move || capture_stdout(&mut mkdir));

    wait_until("FsShell to call the first NameNode", || pair.get_success_count(0, "mkdirs") > 10);
    pair.nodes[0].signal(libc::SIGTERM);
    assert!(pair.nodes[0].wait().success());
    pair.run_ha_admin(1, "-transitionToActive");
    wait_until("FsShell to fail over", || {
        pair.get_success_count(1, "mkdirs") > 10 || mkdir_thread.is_finished()
    });
    drop(continue_marker);
    let created_paths = mkdir_thread.join().unwrap();

    let mut list = pair.create_shell_command(FS_SHELL, "ConfiguredFailoverProxyProvider");
    assert_eq!(capture_stdout(list.args(["-ls", "-C", "/top"])), created_paths);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn fs_shell_reads_its_own_writes_from_an_observer() {
    let pair = HaPair::start(["active", "observer"]);
    // Without -p, it reads each parent just after creating it.
    let mut mkdir = pair.create_shell_command(FS_SHELL, "ObserverReadProxyProvider");
    capture_stdout(mkdir.args(["-mkdir", "/a", "/a/b", "/a/b/c", "/a/b/c/d"]));
    assert_eq!((pair.get_success_count(0, "mkdirs"), pair.get_success_count(1, "mkdirs")), (4, 0));
    assert!(pair.get_success_count(1, "getFileInfo") >= 4);
}

#[test]
fn delete_resent_after_failover_runs_once() {
    let pair = HaPair::start(["active", "standby"]);
    let [first, second] = pair.nodes.each_ref().map(ServerProcess::address);
    let mkdir = |address| {
        let request = MkdirsRequest { src: "/a".into(), ..MkdirsRequest::default() };
        let client = Client::builder().connect(address).unwrap();
        ClientProtocolProxy::new(&client).mkdirs(request).wait().unwrap();
    };
    let delete = |address, id| {
        let request = DeleteRequest { src: "/a".into(), recursive: true }.encode_to_vec();
        let mut client = RawClient::open(address, "alice", CLIENT_PROTOCOL);
        let reply = client.exchange(&raw::call(id, CLIENT_PROTOCOL, "delete", &request));
        DeleteResponse::decode(reply.message()).unwrap().result
    };
    mkdir(first);
    assert!(delete(first, 1));

    assert!(
        call_ha_protocol(second, "transitionToActive").error_text().contains("another NameNode")
    );
    assert_eq!(call_ha_protocol(first, "transitionToStandby").status(), Status::Success);
    assert_eq!(call_ha_protocol(second, "transitionToActive").status(), Status::Success);
    mkdir(second);
    assert_eq!([1, 2, 3].map(|id| delete(second, id)), [true, true, false]);
}
