//! Three HDFS clients that copy files.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use ringcall_test_support::{capture_stdout, java, python, repository_root};

use crate::format_uri;

#[derive(Clone, Copy, Debug)]
pub enum Program {
    FsShell,
    Go,
    HdfsNative,
}

impl Program {
    /// Writes 3 MiB to `path` and reads them back. `configure` sets each command's environment.
    pub fn write_and_read_file(
        self,
        address: SocketAddr,
        path: &str,
        configure: impl Fn(&mut Command),
    ) {
        let directory = tempfile::tempdir().unwrap();
        let original = directory.path().join("original");
        let copy = directory.path().join("copy");
        let mut contents = vec![0; 3 << 20];
        fastrand::Rng::with_seed(1).fill(&mut contents);
        fs::write(&original, &contents).unwrap();

        let remote = Path::new(path);
        for (operation, paths) in [("put", [&*original, remote]), ("get", [remote, &*copy])] {
            let mut command = self.create_command(address, operation);
            configure(&mut command);
            capture_stdout(command.args(paths));
        }
        assert!(fs::read(copy).unwrap() == contents, "{self:?} read other bytes from {path}");
    }

    fn create_command(self, address: SocketAddr, operation: &str) -> Command {
        let mut command = match self {
            Self::FsShell => java("org.apache.hadoop.fs.FsShell"),
            Self::Go => Command::new("hdfs"),
            Self::HdfsNative => python(),
        };
        let uri = format_uri(address);
        match self {
            Self::FsShell => {
                command.args(["-Ddfs.blocksize=1m", "-fs", &uri, &format!("-{operation}")])
            }
            Self::Go => {
                command.env_clear().env("HADOOP_NAMENODE", address.to_string()).arg(operation)
            }
            Self::HdfsNative => command
                .arg(repository_root().join("tests/cluster/native_client.py"))
                .args([&uri, operation]),
        };
        command
    }
}
