//! MIT's KDC, for the realm RING.TEST.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::environment::repository_root;
use crate::port::PortReservation;
use crate::process::ServerProcess;
use crate::programs::jvm;
use crate::wait::wait_until;

/// The principal of `service.keytab`.
pub const SERVICE_PRINCIPAL: &str = "ringcall/localhost@RING.TEST";

/// A running KDC, killed on drop. `tests/security/kdc` lists its files and principals.
#[derive(Debug)]
pub struct Kdc {
    _process: ServerProcess,
    directory: TempDir,
}

impl Kdc {
    /// Starts a KDC. Each of `extra_principals` is `NAME=PRINCIPAL`, and gets `NAME.keytab`.
    pub fn start(extra_principals: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let port = PortReservation::bind();
        let mut command = Command::new(repository_root().join("tests/security/kdc"));
        command.arg(directory.path()).arg(port.address().port().to_string());
        let process = ServerProcess::start(command.args(extra_principals));
        wait_until("the KDC to listen", || TcpStream::connect(process.address()).is_ok());
        Self { _process: process, directory }
    }

    /// The directory of `krb5.conf` and the keytabs.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the path of `NAME.keytab`.
    pub fn get_keytab(&self, name: &str) -> PathBuf {
        self.directory().join(format!("{name}.keytab"))
    }

    /// Makes `command` use this realm and its ticket cache, instead of the user's.
    pub fn configure_command<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("KRB5") {
                command.env_remove(name);
            }
        }
        command
            .env("KRB5_CONFIG", self.directory().join("krb5.conf"))
            .env("KRB5CCNAME", self.directory().join("tickets"))
    }
}

/// Like [`java`](crate::java), in the realm whose [`Kdc::directory`] is `realm_directory`.
pub fn java_in_realm(realm_directory: &Path, class: &str) -> Command {
    let directory = realm_directory.display();
    let mut command = jvm();
    command.arg(format!("-Djava.security.krb5.conf={directory}/krb5.conf"));
    command.arg(format!("-Djdk.net.hosts.file={directory}/hosts")).arg(class);
    command
}
