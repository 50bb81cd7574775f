//! Four real HDFS clients against `examples/namenode.rs`, directly and through the gateway.

mod call;
#[path = "../../examples/namenode/namespace.rs"]
#[allow(dead_code, reason = "only the example uses all of it")]
mod example_namespace;
mod journal;
mod namespace;

use std::net::SocketAddr;
use std::process::Command;

use ringcall::Client;
use ringcall::hadoop::hdfs::{
    ClientProtocolProxy, FsPermission, GetFileInfoRequest, HdfsFileStatus, MkdirsRequest,
};
use ringcall_test_support::{
    ServerProcess, capture_output, capture_stdout, example, java, python, repository_root,
};

#[derive(Clone, Copy, Debug)]
enum Program {
    FsShell,
    HdfsCli,
    HdfsNative,
    Snakebite,
}

impl Program {
    /// `operation` is `mkdir`, `ls`, `mv` or `rm`.
    fn build_command(self, address: SocketAddr, operation: &str, paths: &[&str]) -> Command {
        let flag = match operation {
            "mkdir" => Some("-p"),
            "rm" => Some("-r"),
            _ => None,
        };
        let mut command = match self {
            Self::FsShell => java("org.apache.hadoop.fs.FsShell"),
            Self::HdfsCli => Command::new("hdfs"),
            Self::HdfsNative | Self::Snakebite => python(),
        };
        let script = repository_root().join("tests/hdfs/clients.py");
        let address = address.to_string();
        match self {
            Self::FsShell => command
                .args(["-fs", &format!("hdfs://{address}"), &format!("-{operation}")])
                .args(flag.or((operation == "ls").then_some("-C"))),
            Self::HdfsCli => {
                command.env_clear().env("HADOOP_NAMENODE", address).arg(operation).args(flag)
            }
            Self::HdfsNative => command.arg(script).args(["native", &address, operation]),
            Self::Snakebite => command.arg(script).args(["snakebite", &address, operation]),
        };
        command.args(paths).env("HADOOP_USER_NAME", "alice").env("PYTHONUTF8", "1");
        command
    }
}

fn start_namenode() -> (ServerProcess, ClientProtocolProxy) {
    start_and_connect(&mut example("namenode"))
}

fn start_and_connect(namenode: &mut Command) -> (ServerProcess, ClientProtocolProxy) {
    let server = ServerProcess::start(namenode.args(["--listen", "127.0.0.1:0"]));
    let client = Client::builder().user("bob").connect(server.address()).unwrap();
    (server, ClientProtocolProxy::new(&client))
}

fn build_mkdirs(path: &str) -> MkdirsRequest {
    MkdirsRequest {
        src: path.into(),
        masked: FsPermission { perm: 0o755 },
        create_parent: true,
        unmasked: None,
    }
}

fn get_status(proxy: &ClientProtocolProxy, path: &str) -> Option<HdfsFileStatus> {
    proxy.get_file_info(GetFileInfoRequest { src: path.into() }).wait().unwrap().fs
}

/// Runs `program` against `address`, and checks the result through `proxy`.
fn exercise_client(program: Program, address: SocketAddr, proxy: &ClientProtocolProxy) {
    let run = |operation, paths: &[&str]| {
        capture_stdout(&mut program.build_command(address, operation, paths))
    };
    let list = |path| -> Vec<String> {
        run("ls", &[path]).lines().map(|line| line.rsplit('/').next().unwrap().into()).collect()
    };

    run("mkdir", &["/top/plain/deep", "/top/данные", "/top/目录", "/top/مجلد", "/top/🐘"]);
    assert_eq!(list("/top"), ["plain", "данные", "مجلد", "目录", "🐘"]);
    let created = get_status(proxy, "/top/plain/deep").unwrap();
    assert_eq!((created.owner.as_str(), created.permission.perm), ("alice", 0o755));

    run("mv", &["/top/plain", "/top/目录/moved"]);
    assert_eq!(get_status(proxy, "/top/plain"), None);
    assert_eq!(get_status(proxy, "/top/目录/moved/deep").unwrap().file_id, created.file_id);

    let names: Vec<_> = (0..5000).map(|index| format!("entry-{index:04}")).collect();
    for batch in names.chunks(100) {
        let calls: Vec<_> = batch
            .iter()
            .map(|name| proxy.mkdirs(build_mkdirs(&format!("/top/many/{name}"))))
            .collect();
        for call in calls {
            assert!(call.wait().unwrap().result);
        }
    }
    assert_eq!(list("/top/many"), names);

    run("rm", &["/top"]);
    assert_eq!(get_status(proxy, "/top"), None);
    assert!(!capture_output(&mut program.build_command(address, "ls", &["/top"])).status.success());
}

macro_rules! define_client_tests {
    ($($module:ident: $program:ident,)+) => {$(
        mod $module {
            use super::*;

            #[test]
            #[ignore = "needs HDFS clients: run tests/run"]
            fn directly() {
                let (namenode, proxy) = start_namenode();
                exercise_client(Program::$program, namenode.address(), &proxy);
            }

            #[test]
            #[ignore = "needs HDFS clients: run tests/run"]
            fn through_the_gateway() {
                let (namenode, proxy) = start_namenode();
                let mut gateway = example("gateway");
                gateway.args(["--listen", "127.0.0.1:0", "--upstream", &namenode.address().to_string()]);
                let gateway = ServerProcess::start(&mut gateway);
                exercise_client(Program::$program, gateway.address(), &proxy);
            }
        }
    )+};
}

define_client_tests! {
    fs_shell: FsShell,
    hdfs_cli: HdfsCli,
    hdfs_native: HdfsNative,
    snakebite: Snakebite,
}
