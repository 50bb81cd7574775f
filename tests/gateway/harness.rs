//! Starts gateways, and reads their metrics.

use std::net::SocketAddr;
use std::process::Command;

use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall_test_support::fields::Fields;
use ringcall_test_support::http::{get_admin_address, get_page};
use ringcall_test_support::raw::{self, RawClient};
use ringcall_test_support::{ServerProcess, binary, io_backend, wait_until};

/// A gateway to one address, or to the nameservice of several.
pub fn create_command(upstreams: &[SocketAddr]) -> Command {
    let mut command = binary("ringcall");
    command.args(["gateway", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    command.args(["--io", io_backend(), "--upstream"]);
    if let [address] = upstreams {
        command.arg(address.to_string());
        return command;
    }
    let members = Vec::from_iter((0..upstreams.len()).map(|index| format!("nn{index}")));
    command.arg("ns").arg(format!("-Ddfs.ha.namenodes.ns={}", members.join(",")));
    for (member, address) in members.iter().zip(upstreams) {
        command.arg(format!("-Ddfs.namenode.rpc-address.ns.{member}={address}"));
    }
    command
}

pub fn start_gateway(upstreams: &[SocketAddr], arguments: &[&str]) -> ServerProcess {
    ServerProcess::start(create_command(upstreams).args(arguments))
}

pub fn connect(gateway: &ServerProcess, user: &str) -> RawClient {
    RawClient::open(gateway.address(), user, CLIENT_PROTOCOL)
}

/// A call of `ClientProtocol` whose first field is `path`.
pub fn encode_call(call_id: i32, method: &str, path: &str) -> Vec<u8> {
    raw::call(call_id, CLIENT_PROTOCOL, method, &Fields::new().with_bytes(1, path).encode())
}

/// Sums the samples of `/metrics` that are named `ringcall_{name}` and have all of `labels`.
pub fn sum_metric(server: &ServerProcess, name: &str, labels: &[&str]) -> f64 {
    let (_, page) = get_page(get_admin_address(server), "/metrics");
    let samples = page.lines().filter_map(|line| {
        let rest = line.strip_prefix("ringcall_")?.strip_prefix(name)?;
        let is_match =
            rest.starts_with(['{', ' ']) && labels.iter().all(|label| rest.contains(label));
        is_match.then(|| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
    });
    samples.sum()
}

#[track_caller]
pub fn wait_for_metric(server: &ServerProcess, name: &str, labels: &[&str], expected: u32) {
    wait_until(&format!("{name} {labels:?} to be {expected}"), || {
        sum_metric(server, name, labels) == f64::from(expected)
    });
}

#[track_caller]
pub fn wait_for_state(gateway: &ServerProcess, upstream: SocketAddr, state: &str) {
    let labels = [format!("upstream=\"{upstream}\""), format!("state=\"{state}\"")];
    wait_for_metric(gateway, "gateway_upstream_state", &[&labels[0], &labels[1]], 1);
}
