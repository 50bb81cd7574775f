//! Hadoop's keys.

use std::collections::HashSet;

use ringcall::client::ClientBuilder;
use ringcall::{Configuration, Error, class};

use crate::mock_server::{ClosedPort, ERROR, MockServer};
use crate::{SHORT_TIMEOUT, builder, echo};

pub fn configure_builder(
    settings: &[(&str, &str)],
) -> Result<ClientBuilder, ringcall::config::Error> {
    let mut conf = Configuration::new();
    for (key, value) in settings {
        conf.set(key, value)?;
    }
    builder().configuration(&conf)
}

#[test]
fn nameservice_sets_the_servers_and_the_failover_policy() {
    let down = ClosedPort::new();
    let standby = MockServer::new();
    let builder = configure_builder(&[
        ("dfs.ha.namenodes.cluster", "nn1,\n nn2"),
        ("dfs.namenode.rpc-address.cluster.nn1", &down.address().to_string()),
        ("dfs.namenode.rpc-address.cluster.nn2", &standby.address().to_string()),
        ("dfs.client.failover.random.order.cluster", "false"),
        ("dfs.client.failover.max.attempts", "3"),
        ("dfs.client.failover.sleep.base.millis", "1"),
        ("ipc.client.connect.max.retries", "1000000"),
    ]);
    let response = echo(&builder.unwrap().connect("cluster").unwrap(), "");
    let mut peer = standby.accept();
    for retry_count in [1, 3] {
        let request = peer.request();
        assert_eq!(request.retry_count(), retry_count);
        peer.raise(request.id(), ERROR, class::STANDBY);
    }
    assert_eq!(response.wait().unwrap_err().remote().unwrap().class_name(), class::STANDBY);
}

#[test]
fn nameservice_order_is_random_by_default() {
    let servers = [ClosedPort::new(), ClosedPort::new()];
    let settings = [
        ("dfs.ha.namenodes.cluster", "nn1,nn2"),
        ("dfs.namenode.rpc-address.cluster.nn1", &servers[0].address().to_string()),
        ("dfs.namenode.rpc-address.cluster.nn2", &servers[1].address().to_string()),
    ];
    // The shuffle uses this thread's generator, and a client's `Debug` names its current server.
    fastrand::seed(1);
    let descriptions: HashSet<_> = (0..20)
        .map(|_| format!("{:?}", configure_builder(&settings).unwrap().connect("cluster").unwrap()))
        .collect();
    assert_eq!(descriptions.len(), 2, "{descriptions:?}");
}

#[test]
fn ipc_keys_take_effect() {
    let server = MockServer::new();
    let builder = configure_builder(&[
        ("ipc.client.rpc-timeout.ms", "50"),
        ("ipc.maximum.data.length", "1k"),
    ]);
    let client = builder.unwrap().connect(server.address()).unwrap();
    assert!(matches!(echo(&client, "").wait(), Err(Error::Timeout { timeout: SHORT_TIMEOUT, .. })));
    assert!(matches!(echo(&client, vec![0; 1024]).wait(), Err(Error::Encode(_))));
}

#[test]
fn zero_disables_a_limit() {
    let keys = [
        "ipc.client.rpc-timeout.ms",
        "ipc.client.connect.timeout",
        "ipc.maximum.response.length",
        "ipc.client.connection.maxidletime",
    ];
    let server = MockServer::new();
    let client =
        configure_builder(&keys.map(|key| (key, "0"))).unwrap().connect(server.address()).unwrap();
    let response = echo(&client, "hi");
    let mut peer = server.accept();
    peer.serve();
    assert_eq!(response.wait().unwrap().value, "hi");
    assert!(peer.request_or_close().is_none());
}

#[test]
fn invalid_or_missing_value_names_its_key() {
    let error = configure_builder(&[("ipc.ping.interval", "soon")]).err().unwrap();
    assert!(error.to_string().starts_with("ipc.ping.interval"), "{error}");
    let builder = configure_builder(&[("dfs.ha.namenodes.cluster", "nn1")]).unwrap();
    let error = builder.connect("cluster").unwrap_err();
    assert!(error.to_string().starts_with("dfs.namenode.rpc-address.cluster.nn1"), "{error}");
}
