//! Blocking lookups of users, groups and hosts through the name service switch.

#![expect(clippy::disallowed_methods, reason = "this module owns the lookups")]

use std::ffi::CString;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use nix::unistd::{Group, Uid, User, getgrouplist};

/// Why the host name that replaces `_HOST` in a principal is unknown.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HostNameError {
    #[error("cannot read this host's name: {0}")]
    Unavailable(io::Error),
    #[error("this host's name, {0}, does not resolve")]
    NoAddress(String),
    #[error("{0} has no name for _HOST: {1}")]
    NoName(IpAddr, io::Error),
}

/// The default user name: `$HADOOP_USER_NAME`, or else the process's, as in Hadoop's simple login.
pub(crate) fn find_login_user() -> Option<String> {
    let configured = std::env::var("HADOOP_USER_NAME").ok();
    configured.filter(|user| !user.is_empty()).or_else(find_process_user)
}

/// Returns the name of the process's effective user.
pub(crate) fn find_process_user() -> Option<String> {
    Some(User::from_uid(Uid::effective()).ok()??.name)
}

/// Returns the groups of `user` as `id -Gn` does, or an empty list for an unknown user.
pub(crate) fn find_groups(user: &str) -> io::Result<Vec<String>> {
    let Some(account) = User::from_name(user)? else { return Ok(Vec::new()) };
    let ids = getgrouplist(&CString::new(user)?, account.gid)?;
    let groups = ids.into_iter().filter_map(|id| Group::from_gid(id).transpose());
    groups.map(|group| Ok(group?.name)).collect()
}

pub(crate) fn resolve_host(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

/// Returns the reverse lookup of `address`, which Hadoop substitutes for `_HOST`.
pub(crate) fn find_host_name(address: IpAddr) -> Result<String, HostNameError> {
    dns_lookup::lookup_addr(&address).map_err(|error| HostNameError::NoName(address, error.into()))
}

/// Returns the reverse lookup of this host's first address.
pub(crate) fn find_local_host_name() -> Result<String, HostNameError> {
    let name = dns_lookup::get_hostname().map_err(HostNameError::Unavailable)?;
    match resolve_host(&name).as_deref() {
        Ok([address, ..]) => find_host_name(*address),
        _ => Err(HostNameError::NoAddress(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_found_for_root_and_are_empty_for_an_unknown_user() {
        assert!(find_groups("root").unwrap().contains(&"root".to_owned()));
        assert_eq!(find_groups("no such user").unwrap(), [""; 0]);
    }
}
