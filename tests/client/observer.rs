//! When requests carry a state ID, without which an observer serves no read.

use ringcall::client::ClientBuilder;
use ringcall::{Client, class};
use ringcall_test_support::raw;

use crate::configuration::configure_builder;
use crate::mock_server::{ERROR, MockConnection, MockServer, header};
use crate::{builder, echo};

const REQUEST_STATE_ID: u64 = 8;
const RESPONSE_STATE_ID: u64 = 9;

/// Completes one call with state ID 7 in its response.
fn receive_state_id(client: &Client, server: &MockServer) -> MockConnection {
    let response = echo(client, "");
    let mut peer = server.accept();
    let header = header(peer.request().id(), 0).with_varint(RESPONSE_STATE_ID, 7);
    peer.wire.send(&raw::frame(&header, &[0]));
    response.wait().unwrap();
    peer
}

fn get_sent_state_id(client: &Client, peer: &mut MockConnection) -> Option<u64> {
    let _response = echo(client, "");
    peer.request().header.varint(REQUEST_STATE_ID)
}

#[test]
fn state_id_is_recorded_but_not_sent_until_observe_state_id() {
    let server = MockServer::new();
    let client = builder().connect(server.address()).unwrap();
    let mut peer = receive_state_id(&client, &server);
    assert_eq!(client.state_id(), Some(7));
    assert_eq!(get_sent_state_id(&client, &mut peer), None);
    client.observe_state_id(5);
    assert_eq!(get_sent_state_id(&client, &mut peer), Some(7));
}

#[test]
fn proxy_provider_selects_observer_reads_unless_the_builder_does() {
    let unchanged: fn(ClientBuilder) -> ClientBuilder = |builder| builder;
    for (provider, customize, expected) in [
        ("ConfiguredFailoverProxyProvider", unchanged, None),
        ("ObserverReadProxyProvider", unchanged, Some(7)),
        ("ObserverReadProxyProviderWithIPFailover", unchanged, Some(7)),
        ("ObserverReadProxyProvider", |builder| builder.observer_reads(false), None),
    ] {
        let server = MockServer::new();
        let class = format!("org.apache.hadoop.hdfs.server.namenode.ha.{provider}");
        let builder = configure_builder(&[
            ("dfs.ha.namenodes.cluster", "nn1"),
            ("dfs.namenode.rpc-address.cluster.nn1", &server.address().to_string()),
            ("dfs.client.failover.proxy.provider.cluster", &class),
        ]);
        let client = customize(builder.unwrap()).connect("cluster").unwrap();
        let mut peer = receive_state_id(&client, &server);
        assert_eq!(get_sent_state_id(&client, &mut peer), expected, "{provider}");
    }
}

/// A new client that adopted a standby's state ID could read from an observer that lags as far.
#[test]
fn state_id_of_a_failed_call_is_ignored() {
    let standby = MockServer::new();
    let client = builder().observer_reads(true).connect(standby.address()).unwrap();
    let response = echo(&client, "");
    let mut peer = standby.accept();
    let header = header(peer.request().id(), ERROR).with_bytes(4, class::STANDBY);
    peer.wire.send(&raw::frame(&header.with_varint(RESPONSE_STATE_ID, 7), &[]));
    response.wait().unwrap_err();
    assert_eq!(get_sent_state_id(&client, &mut peer), None);
}
