//! Requests to a server's admin port, and a browser for its pages.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::process::ServerProcess;
use crate::wait::TEST_TIMEOUT;

/// The address that `server` has logged for its admin pages.
pub fn get_admin_address(server: &ServerProcess) -> SocketAddr {
    let line = server.wait_for_log("the admin pages are on");
    line.rsplit("http://").next().unwrap().parse().unwrap()
}

/// Returns the status code and the body of the response.
pub fn send_http_request(address: SocketAddr, request: &[u8]) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.write_all(request).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

/// Sends a GET request for `target`.
pub fn get_page(address: SocketAddr, target: &str) -> (u16, String) {
    send_http_request(address, format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
}

/// Headless Chromium with its profile in `directory`. Given a URL, it prints the page's DOM to
/// stdout and its console to stderr.
pub fn create_browser_command(directory: &Path) -> Command {
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-sync", "--disable-background-networking"]);
    chromium.args(["--disable-component-update", "--enable-logging=stderr", "--dump-dom"]);
    // As root, Chromium starts only without its sandbox.
    if directory.metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", directory.join("profile").display()));
    chromium
}
