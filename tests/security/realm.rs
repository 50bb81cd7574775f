//! A Kerberos realm for each test that needs one.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use ringcall_test_support::capture_stdout;
pub use ringcall_test_support::kdc::SERVICE_PRINCIPAL;
use ringcall_test_support::kdc::{Kdc, java_in_realm};

use crate::{AUTHENTICATION, Settings};

const DIRECTORY_VARIABLE: &str = "RINGCALL_TEST_REALM";

pub struct Realm(pub PathBuf);

/// Runs `test` with its own KDC.
///
/// The Kerberos library finds its settings through the environment, so the calling test is run again
/// in a child process that has them. The programs that it starts inherit them.
pub fn run_in_realm(test: impl FnOnce(&Realm)) {
    if let Some(directory) = env::var_os(DIRECTORY_VARIABLE) {
        return test(&Realm(directory.into()));
    }
    let kdc = Kdc::start(&[]);

    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--include-ignored", "--exact", thread::current().name().unwrap()]);
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("HADOOP_")) {
        child.env_remove(name);
    }
    kdc.configure_command(&mut child).env(DIRECTORY_VARIABLE, kdc.directory());
    // There is no timeout here: the child has its own, and may have to build a program first.
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

impl Realm {
    pub fn get_path(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().into()
    }

    /// Returns the settings that a cluster's servers and clients share. Clients use the ticket cache.
    pub fn get_cluster_settings(&self) -> Settings {
        Settings::default()
            .with(AUTHENTICATION, "kerberos")
            .with("ringcall.server.kerberos.principal", SERVICE_PRINCIPAL)
            .with("ringcall.server.keytab.file", self.get_path("service.keytab"))
    }

    /// The cluster's settings, for a client that logs in with the keytab of `user`.
    pub fn get_login_settings(&self, user: &str) -> Settings {
        self.get_cluster_settings()
            .with("ringcall.client.kerberos.principal", user)
            .with("ringcall.client.keytab.file", self.get_path(&format!("{user}.keytab")))
    }

    /// Fills the ticket cache.
    pub fn run_kinit(&self, user: &str) {
        capture_stdout(Command::new("kinit").args([
            "-kt",
            &self.get_path(&format!("{user}.keytab")),
            user,
        ]));
    }

    /// Changes a principal at the KDC, with the options of kadmin's `modprinc`.
    pub fn modify_principal(&self, user: &str, options: &[&str]) {
        let mut kadmin = Command::new("kadmin.local");
        kadmin.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin:/sbin");
        kadmin.env("KRB5_KDC_PROFILE", self.get_path("kdc.conf"));
        capture_stdout(kadmin.arg("modprinc").args(options).arg(user));
    }

    /// Returns the number of successful logins of `user` in the KDC's log.
    pub fn count_logins(&self, user: &str) -> usize {
        let log = fs::read_to_string(self.get_path("kdc.log")).unwrap();
        let ticket = format!(" {user}@RING.TEST for krbtgt/");
        let is_login =
            |line: &&str| ["AS_REQ", "ISSUE", &ticket].iter().all(|word| line.contains(word));
        log.lines().filter(is_login).count()
    }

    pub fn create_java_command(&self, class: &str) -> Command {
        java_in_realm(&self.0, class)
    }
}
