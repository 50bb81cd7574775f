//! Hadoop's lists of users with groups, and of hosts.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::config::{Configuration, Error};
use crate::system::name_service;

/// Hadoop's `AccessControlList`.
#[derive(Clone, Default)]
pub(super) struct UserList {
    pub(super) is_wildcard: bool,
    users: HashSet<String>,
    groups: HashSet<String>,
}

/// Hadoop's `MachineList`.
#[derive(Clone, Default)]
pub(super) struct HostList {
    pub(super) is_wildcard: bool,
    networks: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a CIDR range such as 10.0.0.0/8")]
struct InvalidRange(String);

/// The user that a [`UserList`] is checked against.
pub(super) struct Subject<'a> {
    pub(super) user: &'a str,
    pub(super) real_user: Option<&'a str>,
    /// `None` if the lookup failed.
    pub(super) groups: Option<&'a [String]>,
}

impl UserList {
    /// Parses `*`, or comma-separated users, one space, and comma-separated groups.
    pub(super) fn parse(text: &str) -> Self {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        Self::new(users, groups)
    }

    pub(super) fn new(users: &str, groups: &str) -> Self {
        let parse_names = |list| split_items(list).map(str::to_owned).collect();
        let is_wildcard = users.trim() == "*" || groups.trim() == "*";
        Self { is_wildcard, users: parse_names(users), groups: parse_names(groups) }
    }

    pub(super) fn needs_groups(&self) -> bool {
        !self.is_wildcard && !self.groups.is_empty()
    }

    /// Returns `None` if the result depends on groups whose lookup failed.
    pub(super) fn contains(&self, subject: &Subject<'_>) -> Option<bool> {
        // The entry "~name" matches the users that "name" impersonates, not a user called "~name".
        let is_named = !subject.user.starts_with('~') && self.users.contains(subject.user);
        let is_proxied =
            || subject.real_user.is_some_and(|real| self.users.contains(&format!("~{real}")));
        if self.is_wildcard || is_named || is_proxied() {
            return Some(true);
        }
        Some(self.needs_groups() && subject.groups?.iter().any(|group| self.groups.contains(group)))
    }
}

impl HostList {
    pub(super) const ALL: Self = Self { is_wildcard: true, networks: Vec::new() };

    /// `None` if the key is not set. Blocks while names are resolved.
    pub(super) fn load(conf: &Configuration, key: &str) -> Result<Option<Self>, Error> {
        conf.text(key)?
            .map(|text| Self::resolve(&text).map_err(|error| conf.invalid(key, error)))
            .transpose()
    }

    /// Parses `*`, or comma-separated addresses, ranges and host names.
    fn resolve(text: &str) -> Result<Self, InvalidRange> {
        if split_items(text).next().is_some() && split_items(text).all(|item| item == "*") {
            return Ok(Self::ALL);
        }
        let mut networks = Vec::new();
        for item in split_items(text) {
            if let Some(network) = parse_ipv4_network(item) {
                networks.push(network.into());
                continue;
            }
            if item.contains('/') {
                networks.push(item.parse().map_err(|_| InvalidRange(item.into()))?);
                continue;
            }
            // Hadoop treats these as host names that do not resolve.
            if item.contains('*') {
                tracing::warn!("ignoring {item:?} in a list of hosts: * is a wildcard only alone");
                continue;
            }
            let host = item.strip_circumfix('[', ']').unwrap_or(item);
            match name_service::resolve_host(host) {
                Ok(addresses) => {
                    networks.extend(addresses.iter().map(|ip| IpNet::from(ip.to_canonical())))
                }
                // As in Hadoop: an unresolvable host must not prevent the server from starting.
                Err(error) => tracing::warn!("ignoring {item:?} in a list of hosts: {error}"),
            }
        }
        Ok(Self { is_wildcard: false, networks })
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.is_wildcard
            || self.networks.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

/// An IPv4 address with an optional prefix length. Java reads numbers with leading zeros as decimal,
/// where the C library reads octal and Rust rejects them.
fn parse_ipv4_network(text: &str) -> Option<Ipv4Net> {
    let (address, prefix_length) = text.split_once('/').unwrap_or((text, "32"));
    let octets: Vec<u8> =
        address.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
    Ipv4Net::new(<[u8; 4]>::try_from(octets).ok()?.into(), prefix_length.parse().ok()?).ok()
}

fn split_items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_space_separates_users_from_groups() {
        let groups = ["staff".to_owned()];
        let bob = Subject { user: "bob", real_user: Some("oozie"), groups: Some(&groups) };
        for list in ["*", " * ", "al *", "al,bob", " staff", "al ops, staff", "~oozie", "bob\r\n"] {
            assert_eq!(UserList::parse(list).contains(&bob), Some(true), "{list:?}");
        }
        for list in ["", " ", "staff", " bob", "al, bob", "oozie", "~bob", "al,*"] {
            assert_eq!(UserList::parse(list).contains(&bob), Some(false), "{list:?}");
        }
        let unknown = Subject { groups: None, ..bob };
        assert_eq!(UserList::parse("al staff").contains(&unknown), None);
        assert_eq!(UserList::parse("al").contains(&unknown), Some(false));
    }

    #[test]
    fn hosts_are_addresses_ranges_or_names() {
        let list = HostList::resolve("10.1.0.0/16, 192.0.2.7,fd00::/8,\nlocalhost").unwrap();
        let contains = |address: &str| list.contains(address.parse().unwrap());
        assert!(["10.1.2.3", "::ffff:192.0.2.7", "fd00::1", "127.0.0.1"].into_iter().all(contains));
        assert!(!["10.2.0.0", "192.0.2.8", "127.0.0.2"].into_iter().any(contains));
        assert!(HostList::resolve("10.0.0.0/33").is_err());
    }
}
