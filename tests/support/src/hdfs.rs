//! Hadoop's own NameNode and DataNode, run by `tests/support/run-hdfs`.
//!
//! The superuser is `hdfs`, and everyone may write to the root directory. NameNodes are named `nn1`
//! and `nn2`, and the DataNode `dn`.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::environment::repository_root;
use crate::kdc::Kdc;
use crate::process::ServerProcess;

/// The nameservice of an HA pair.
pub const NAMESERVICE: &str = "cluster";
/// The principal of a Kerberized NameNode.
pub const NAMENODE_PRINCIPAL: &str = "hdfs/localhost@RING.TEST";

/// The options of an [`HdfsCluster`]. The default is one NameNode with simple authentication.
#[derive(Debug, Default)]
#[must_use]
pub struct HdfsClusterBuilder {
    arguments: Vec<String>,
    uses_kerberos: bool,
}

impl HdfsClusterBuilder {
    /// Adds a DataNode, which files with contents need.
    pub fn with_datanode(mut self) -> Self {
        self.arguments.push("--datanode".into());
        self
    }

    /// Runs an HA pair, in which `nn1` is active and `nn2` standby.
    pub fn with_high_availability(mut self) -> Self {
        self.arguments.push("--ha".into());
        self
    }

    /// Runs a KDC, and requires Kerberos or a delegation token.
    pub fn with_kerberos(mut self) -> Self {
        self.uses_kerberos = true;
        self
    }

    /// Adds a key to the files in [`HdfsCluster::conf_directory`].
    pub fn with_setting(mut self, key: &str, value: &str) -> Self {
        self.arguments.push(format!("-D{key}={value}"));
        self
    }

    /// Starts the cluster, and waits until it accepts writes.
    #[track_caller]
    pub fn start(self) -> HdfsCluster {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(repository_root().join("tests/support/run-hdfs"));
        command.arg(directory.path()).args(self.arguments);
        let kdc =
            self.uses_kerberos.then(|| Kdc::start(&["hdfs=hdfs/localhost", "http=HTTP/localhost"]));
        if let Some(kdc) = &kdc {
            command.arg("--realm").arg(kdc.directory());
        }
        let process = ServerProcess::start(&mut command);
        HdfsCluster { process, kdc, directory }
    }
}

/// A running cluster on free loopback ports. Its JVMs end on drop, or with the test's process.
#[derive(Debug)]
pub struct HdfsCluster {
    process: ServerProcess,
    kdc: Option<Kdc>,
    directory: TempDir,
}

impl HdfsCluster {
    /// Starts one NameNode with the default options.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Returns the default options.
    pub fn builder() -> HdfsClusterBuilder {
        HdfsClusterBuilder::default()
    }

    /// The RPC address of `nn1`.
    pub fn address(&self) -> SocketAddr {
        self.process.address()
    }

    /// Returns the RPC address of `namenode`.
    pub fn get_rpc_address(&self, namenode: &str) -> SocketAddr {
        self.read_address("rpc", namenode)
    }

    /// Returns the address at which `namenode` serves `/jmx`.
    pub fn get_http_address(&self, namenode: &str) -> SocketAddr {
        self.read_address("http", namenode)
    }

    /// The directory of `core-site.xml`, `hdfs-site.xml` and `hadoop-policy.xml`.
    pub fn conf_directory(&self) -> PathBuf {
        self.directory.path().join("conf")
    }

    /// The KDC of a Kerberized cluster.
    pub fn kdc(&self) -> &Kdc {
        self.kdc.as_ref().expect("the cluster was started without `with_kerberos`")
    }

    /// Returns the path of the audit log of `namenode`, which has Hadoop's default layout.
    pub fn get_audit_log_path(&self, namenode: &str) -> PathBuf {
        self.directory.path().join(format!("{namenode}-audit.log"))
    }

    /// Parses the audit log of `namenode`. It has an entry before the call's response is sent.
    pub fn read_audit_log(&self, namenode: &str) -> Vec<AuditEntry> {
        let log = read_text(&self.get_audit_log_path(namenode));
        // The last line may be incomplete.
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.map(AuditEntry::parse).collect()
    }

    /// Returns what `node` has logged since it last started.
    pub fn read_log(&self, node: &str) -> String {
        read_text(&self.directory.path().join(format!("{node}.log")))
    }

    /// Ends `node` with SIGKILL.
    pub fn kill_node(&mut self, node: &str) {
        self.execute_command("kill", node);
    }

    /// Starts a killed node at its former address. In an HA pair it becomes a standby.
    pub fn start_node(&mut self, node: &str) {
        self.execute_command("start", node);
    }

    /// Stops `node` with SIGSTOP, so that it accepts connections but never responds.
    pub fn suspend_node(&mut self, node: &str) {
        self.execute_command("suspend", node);
    }

    /// Continues a suspended node.
    pub fn resume_node(&mut self, node: &str) {
        self.execute_command("resume", node);
    }

    /// Makes `namenode` active. The other one must be killed, suspended or demoted.
    pub fn promote_node(&mut self, namenode: &str) {
        self.execute_command("promote", namenode);
    }

    /// Makes `namenode` a standby.
    pub fn demote_node(&mut self, namenode: &str) {
        self.execute_command("demote", namenode);
    }

    fn execute_command(&mut self, command: &str, node: &str) {
        self.process.execute_command(&format!("{command} {node}"));
    }

    fn read_address(&self, kind: &str, namenode: &str) -> SocketAddr {
        let text = read_text(&self.directory.path().join("cluster.json"));
        let addresses: serde_json::Value = serde_json::from_str(&text).unwrap();
        let address = addresses[kind][namenode].as_str();
        address.unwrap_or_else(|| panic!("there is no NameNode {namenode:?}")).parse().unwrap()
    }
}

impl Drop for HdfsCluster {
    /// Waits for the JVMs to end, so that they cannot write to `directory` while it is deleted.
    fn drop(&mut self) {
        self.process.close_stdin();
        self.process.wait();
    }
}

/// One line of a NameNode's audit log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    /// False if the permission check failed.
    pub is_allowed: bool,
    /// The effective user, which may be a full principal.
    pub user: String,
    /// How `user` was authenticated: `SIMPLE`, `KERBEROS`, `TOKEN` or `PROXY`.
    pub authentication: String,
    /// The user that acts on behalf of `user`.
    pub real_user: Option<String>,
    /// The operation, such as `mkdirs`, `create`, `open` or `getfileinfo`.
    pub command: String,
    /// The first path argument.
    pub src: Option<String>,
    /// The second path argument.
    pub dst: Option<String>,
}

impl AuditEntry {
    fn parse(line: &str) -> Self {
        let fields = line.split_once("FSNamesystem.audit: ").map_or("", |(_, fields)| fields);
        let get_field = |name: &str| {
            let value = fields.split('\t').find_map(|field| field.strip_prefix(name));
            value.unwrap_or_else(|| panic!("the audit log's line {line:?} lacks {name}"))
        };
        let get_path = |name| Some(get_field(name)).filter(|path| *path != "null").map(From::from);
        // The format is `USER (auth:METHOD)`, optionally followed by ` via ` and the same again.
        let mut users = get_field("ugi=").split(" via ").map(|user| {
            let parts = user.strip_suffix(')').and_then(|user| user.split_once(" (auth:"));
            parts.unwrap_or_else(|| panic!("the audit log's line {line:?} has an unknown user"))
        });
        let (user, authentication) = users.next().unwrap();
        Self {
            is_allowed: get_field("allowed=") == "true",
            user: user.into(),
            authentication: authentication.into(),
            real_user: users.next().map(|(name, _)| name.into()),
            command: get_field("cmd=").into(),
            src: get_path("src="),
            dst: get_path("dst="),
        }
    }
}

fn read_text(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}
