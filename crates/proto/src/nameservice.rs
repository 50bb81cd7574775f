//! Finds the servers behind a name in HDFS's configuration.

use crate::address::{AddressError, split_host_port};
use crate::config::{Configuration, Error};

const NAMENODE_PORT: u16 = 8020;
const PROVIDER_PACKAGE: &str = "org.apache.hadoop.hdfs.server.namenode.ha.";
/// The proxy providers with which Java's client sends a state ID.
const OBSERVER_READ_PROVIDERS: [&str; 4] = [
    "ObserverReadProxyProvider",
    "ObserverReadProxyProviderWithIPFailover",
    "RouterObserverReadProxyProvider",
    "RouterObserverReadConfiguredFailoverProxyProvider",
];

/// What the configuration says about a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nameservice {
    /// The `HOST:PORT` of each server, in the configured order. If the name is not a nameservice,
    /// it is itself the only address.
    pub addresses: Vec<String>,
    /// The service of its delegation tokens, if it is an HA nameservice.
    pub token_service: Option<String>,
    /// Whether its proxy provider sends reads to observers.
    pub reads_from_observers: bool,
}

impl Nameservice {
    /// Reads the keys of `name`.
    pub fn resolve(conf: &Configuration, name: &str) -> Result<Self, Error> {
        let provider = conf.get::<String>(&format!("dfs.client.failover.proxy.provider.{name}"))?;
        let class = provider.as_deref().and_then(|class| class.strip_prefix(PROVIDER_PACKAGE));
        let reads_from_observers =
            class.is_some_and(|class| OBSERVER_READ_PROVIDERS.contains(&class));

        let members_key = format!("dfs.ha.namenodes.{name}");
        let address_key = format!("dfs.namenode.rpc-address.{name}");
        let is_ha = conf.contains(&members_key);
        let addresses = if is_ha {
            (conf.get_or(&members_key, Vec::<String>::new())?.iter())
                .map(|member| read_address(conf, &format!("{address_key}.{member}")))
                .collect::<Result<_, _>>()?
        } else if conf.contains(&address_key) {
            vec![read_address(conf, &address_key)?]
        } else {
            vec![name.to_owned()]
        };
        let token_service = is_ha.then(|| format!("ha-hdfs:{name}"));
        Ok(Self { addresses, token_service, reads_from_observers })
    }
}

fn read_address(conf: &Configuration, key: &str) -> Result<String, Error> {
    let address = conf.get::<String>(key)?;
    let address = address.ok_or_else(|| conf.invalid(key, "an address is required"))?;
    match split_host_port(&address) {
        Ok(_) => Ok(address),
        Err(AddressError::MissingPort) => Ok(format!("{address}:{NAMENODE_PORT}")),
        Err(error) => Err(conf.invalid(key, error)),
    }
}
