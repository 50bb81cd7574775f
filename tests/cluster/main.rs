//! `ringcall gateway` in front of Hadoop's own NameNode, with real HDFS clients.

mod clients;

mod failover;
mod kerberos;
mod scale;
mod simple;

use std::net::SocketAddr;
use std::process::Command;

use ringcall_test_support::hdfs::{AuditEntry, HdfsCluster};
use ringcall_test_support::{binary, io_backend};

const ANY_PORT: &str = "127.0.0.1:0";

/// `upstream` is an address or a nameservice.
fn create_gateway_command(listen_address: impl ToString, upstream: impl ToString) -> Command {
    let mut command = binary("ringcall");
    command.args(["gateway", "--io", io_backend()]);
    command.args(["--listen", &listen_address.to_string(), "--upstream", &upstream.to_string()]);
    command
}

fn format_uri(address: SocketAddr) -> String {
    format!("hdfs://{address}")
}

/// Returns the only entry of `command` for a path that starts with `src` in the log of `namenode`.
#[track_caller]
fn find_audit_entry(cluster: &HdfsCluster, namenode: &str, command: &str, src: &str) -> AuditEntry {
    let mut entries = cluster.read_audit_log(namenode);
    entries.retain(|entry| {
        entry.command == command && entry.src.as_ref().is_some_and(|path| path.starts_with(src))
    });
    assert_eq!(entries.len(), 1, "audit entries of {command} for {src}: {entries:#?}");
    entries.remove(0)
}
