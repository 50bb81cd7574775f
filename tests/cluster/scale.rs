//! Many connections and users, with `ringcall serve` as the upstream.

use ringcall_io::sys::resources::raise_descriptor_limit;
use ringcall_test_support::raw::{self, BENCH, RawClient};
use ringcall_test_support::{ServerProcess, ringcall_serve};

use crate::{ANY_PORT, create_gateway_command};

const CONNECTION_COUNT: usize = 10_000;
const USER_COUNT: usize = 1_000;

#[test]
fn gateway_serves_10_000_connections_of_1_000_users() {
    raise_descriptor_limit().unwrap();
    let upstream = ServerProcess::start(&mut ringcall_serve());
    let mut command = create_gateway_command(ANY_PORT, upstream.address());
    // The first connections are idle while the others open, which is slow on a busy machine.
    let gateway = ServerProcess::start(command.arg("-Dipc.client.connection.maxidletime=600000"));
    let mut clients: Vec<_> = (0..CONNECTION_COUNT)
        .map(|index| {
            RawClient::open(gateway.address(), &format!("user-{}", index % USER_COUNT), BENCH)
        })
        .collect();

    // All connections use the same client ID and call ID, so only the payload identifies a call.
    for call_id in 0..2 {
        let build_payload = |index| raw::bytes_value(format!("{call_id} of {index}").as_bytes());
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(&raw::call(call_id, BENCH, "echo", &build_payload(index)));
        }
        for (index, client) in clients.iter_mut().enumerate() {
            let reply = client.reply();
            assert_eq!((reply.call_id(), reply.message()), (call_id, &*build_payload(index)));
        }
    }
}
