//! Servers behind HAProxy, restarted one at a time under load.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use ringcall::client::Failover;
use ringcall_test_support::{ServerProcess, TEST_TIMEOUT, binary, io_backend, wait_until};

use crate::{builder, echo};

struct HaProxy(Child);

impl HaProxy {
    /// It takes the listening socket as its standard input.
    fn start(listener: TcpListener, [a, b]: [SocketAddr; 2], directory: &Path) -> Self {
        let configuration = format!(
            "global\n maxconn 100\n nbthread 1\n\
             listen ringcall\n mode tcp\n bind fd@0\n balance leastconn\n\
             retries 3\n option redispatch 1\n\
             timeout connect 1m\n timeout client 5m\n timeout server 5m\n\
             server a {a}\n server b {b}\n"
        );
        let path = directory.join("haproxy.cfg");
        fs::write(&path, configuration).unwrap();
        let mut command = Command::new("/usr/sbin/haproxy");
        Self(command.args(["-db", "-f"]).arg(path).stdin(OwnedFd::from(listener)).spawn().unwrap())
    }
}

impl Drop for HaProxy {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn serve(address: &str) -> ServerProcess {
    let mut command = binary("ringcall");
    ServerProcess::start(command.args(["serve", "--listen", address, "--io", io_backend()]))
}

#[test]
#[ignore = "needs HAProxy: run tests/run"]
fn rolling_restart_fails_no_call() {
    // No other test uses this loopback address, so a port stays free while its server is down.
    let mut servers = [(); 2].map(|()| serve("127.0.0.2:0"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = builder().failover(Failover::default());
    let client = client.connect(listener.local_addr().unwrap()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let addresses = servers.each_ref().map(ServerProcess::address);
    let _haproxy = HaProxy::start(listener, addresses, directory.path());

    let start_time = Instant::now();
    let is_finished = AtomicBool::new(false);
    let rounds = [(); 4].map(|()| AtomicU64::new(0));
    thread::scope(|scope| {
        // These calls are neither idempotent nor at-most-once: none may have an unknown outcome.
        let load = |user: usize| {
            let client = client.as_user(format!("user{user}"));
            while !is_finished.load(Relaxed) && start_time.elapsed() < TEST_TIMEOUT {
                let responses: Vec<_> = (0..32).map(|n| echo(&client, n.to_string())).collect();
                for (n, response) in responses.into_iter().enumerate() {
                    assert_eq!(response.wait().unwrap().value, n.to_string());
                }
                rounds[user].fetch_add(1, Relaxed);
            }
        };
        let users = [0, 1, 2, 3].map(|user| scope.spawn(move || load(user)));
        let wait_for_progress = || {
            for (user, rounds) in users.iter().zip(&rounds) {
                let before = rounds.load(Relaxed);
                wait_until("calls", || rounds.load(Relaxed) > before + 5 || user.is_finished());
            }
        };
        for server_index in [0, 1, 0, 1] {
            wait_for_progress();
            servers[server_index].signal(libc::SIGTERM);
            assert!(servers[server_index].wait().success(), "{}", servers[server_index].log());
            servers[server_index] = serve(&addresses[server_index].to_string());
        }
        wait_for_progress();
        assert!(users.iter().all(|user| !user.is_finished()), "the load ended early");
        is_finished.store(true, Relaxed);
    });
}
