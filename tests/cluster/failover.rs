//! Failures of a NameNode or of a gateway under a write load.

use std::net::SocketAddr;

use ringcall_test_support::hdfs::{HdfsCluster, NAMESERVICE};
use ringcall_test_support::{BackgroundProcess, PortReservation, ServerProcess, java};

use crate::{ANY_PORT, create_gateway_command, format_uri};

#[test]
#[ignore = "needs Hadoop's NameNode: run tests/run"]
fn namenode_failover_is_invisible_to_non_ha_client() {
    let mut cluster = HdfsCluster::builder().with_high_availability().start();
    let mut command = create_gateway_command(ANY_PORT, NAMESERVICE);
    let gateway = ServerProcess::start(command.arg("--conf").arg(cluster.conf_directory()));
    let mut load = WriteLoad::start(&format_uri(gateway.address()), &[]);

    // The active crashes.
    cluster.kill_node("nn1");
    cluster.promote_node("nn2");
    load.wait_for_progress();

    // The active hangs: its connections stay open, and it still accepts new ones.
    cluster.start_node("nn1");
    cluster.suspend_node("nn2");
    cluster.promote_node("nn1");
    load.wait_for_progress();
    cluster.kill_node("nn2");

    // An administrator swaps the roles, so both are standbys for a time.
    cluster.start_node("nn2");
    cluster.demote_node("nn1");
    cluster.promote_node("nn2");
    load.wait_for_progress();

    load.stop_and_verify();
}

#[test]
#[ignore = "needs Hadoop's NameNode: run tests/run"]
fn restart_of_either_gateway_of_nameservice_fails_no_call() {
    let cluster = HdfsCluster::start();
    let ports = [PortReservation::bind(), PortReservation::bind()];
    let addresses = ports.each_ref().map(PortReservation::address);
    let start_gateway =
        |address| ServerProcess::start(&mut create_gateway_command(address, cluster.address()));
    let mut gateways = addresses.map(start_gateway);
    let mut load = WriteLoad::start("hdfs://gateways", &format_nameservice_options(addresses));

    // The client uses the first gateway until it fails, so each signal goes to the one in use.
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        for (gateway, address) in gateways.iter_mut().zip(addresses) {
            gateway.signal(signal);
            assert_eq!(gateway.wait().success(), signal == libc::SIGTERM);
            load.wait_for_progress();
            *gateway = start_gateway(address);
        }
    }
    load.stop_and_verify();
}

fn format_nameservice_options([first, second]: [SocketAddr; 2]) -> Vec<String> {
    let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
    vec![
        "-Ddfs.nameservices=gateways".into(),
        "-Ddfs.ha.namenodes.gateways=first,second".into(),
        format!("-Ddfs.namenode.rpc-address.gateways.first={first}"),
        format!("-Ddfs.namenode.rpc-address.gateways.second={second}"),
        format!("-Ddfs.client.failover.proxy.provider.gateways={provider}"),
    ]
}

/// `WriteLoad.java`, which exits at the first error and at a lost or repeated write.
struct WriteLoad(BackgroundProcess);

impl WriteLoad {
    /// Returns once the load is running.
    fn start(uri: &str, options: &[String]) -> Self {
        let mut load =
            Self(BackgroundProcess::start(java("ringcall.WriteLoad").args(options).arg(uri)));
        load.wait_for_progress();
        load
    }

    #[track_caller]
    fn wait_for_progress(&mut self) {
        self.0.execute_command("progress");
    }

    #[track_caller]
    fn stop_and_verify(mut self) {
        self.0.execute_command("verify");
    }
}
