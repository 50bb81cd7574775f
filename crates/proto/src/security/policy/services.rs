//! ServiceAcl ACLs: the users and hosts that may call each protocol.

use std::collections::HashMap;
use std::net::IpAddr;

use super::lists::{HostList, Subject, UserList};
use crate::config::{Configuration, Error};

const AUTHORIZATION: &str = "hadoop.security.authorization";
const PREFIX: &str = "security.";
const SUFFIXES: [&str; 4] = [".acl", ".acl.blocked", ".hosts", ".hosts.blocked"];
const DEFAULT_SERVICE: &str = "service.authorization.default";

/// Hadoop's protocols, after `org.apache.hadoop.`, with their service names in `hadoop-policy.xml`.
/// A protocol's own name is a service name too.
const HADOOP_SERVICES: &[(&str, &str)] = &[
    ("hdfs.protocol.ClientProtocol", "client.protocol"),
    ("hdfs.protocol.ClientDatanodeProtocol", "client.datanode.protocol"),
    ("hdfs.protocol.ReconfigurationProtocol", "reconfiguration.protocol"),
    ("hdfs.server.protocol.DatanodeProtocol", "datanode.protocol"),
    ("hdfs.server.protocol.DatanodeLifelineProtocol", "datanode.lifeline.protocol"),
    ("hdfs.server.protocol.InterDatanodeProtocol", "inter.datanode.protocol"),
    ("hdfs.server.protocol.NamenodeProtocol", "namenode.protocol"),
    ("hdfs.qjournal.protocol.QJournalProtocol", "qjournal.service.protocol"),
    ("hdfs.qjournal.protocol.InterQJournalProtocol", "interqjournal.service.protocol"),
    ("ha.HAServiceProtocol", "ha.service.protocol"),
    ("ha.ZKFCProtocol", "zkfc.protocol"),
    ("ipc.GenericRefreshProtocol", "refresh.generic.protocol"),
    ("ipc.RefreshCallQueueProtocol", "refresh.callqueue.protocol"),
    ("security.RefreshUserMappingsProtocol", "refresh.user.mappings.protocol"),
    ("security.authorize.RefreshAuthorizationPolicyProtocol", "refresh.policy.protocol"),
    ("tools.GetUserMappingsProtocol", "get.user.mappings.protocol"),
    ("yarn.api.ApplicationClientProtocolPB", "applicationclient.protocol"),
    ("yarn.api.ApplicationMasterProtocolPB", "applicationmaster.protocol"),
    ("yarn.api.ApplicationHistoryProtocolPB", "applicationhistory.protocol"),
    ("yarn.api.ContainerManagementProtocolPB", "containermanagement.protocol"),
    ("yarn.server.api.ResourceTrackerPB", "resourcetracker.protocol"),
    (
        "yarn.server.api.ResourceManagerAdministrationProtocolPB",
        "resourcemanager-administration.protocol",
    ),
    ("hdfs.protocolPB.RouterAdminProtocol", "router.admin.protocol"),
    ("mapred.TaskUmbilicalProtocol", "job.task.protocol"),
    ("mapreduce.v2.api.MRClientProtocolPB", "job.client.protocol"),
    ("mapreduce.v2.api.HSClientProtocolPB", "mrhs.client.protocol"),
    ("mapreduce.v2.api.HSAdminRefreshProtocol", "mrhs.admin.refresh.protocol"),
    ("yarn.server.api.CollectorNodemanagerProtocolPB", "collector-nodemanager.protocol"),
    ("yarn.server.api.DistributedSchedulingAMProtocolPB", "distributedscheduling.protocol"),
    ("yarn.server.nodemanager.api.LocalizationProtocolPB", "resourcelocalizer.protocol"),
    ("yarn.service.ClientAMProtocol", "yarn-service.client-am-protocol"),
    // The NodeManager's name for a protocol that the ResourceManager serves too.
    (
        "yarn.api.ApplicationMasterProtocolPB",
        "applicationmaster-nodemanager.applicationmaster.protocol",
    ),
];

/// The protocols, after `org.apache.hadoop.`, that only one kind of daemon may call, each with the
/// key of that daemon's principal.
const CLIENT_PRINCIPAL_KEYS: [(&str, &str); 6] = [
    ("hdfs.server.protocol.DatanodeProtocol", "dfs.datanode.kerberos.principal"),
    ("hdfs.server.protocol.DatanodeLifelineProtocol", "dfs.datanode.kerberos.principal"),
    ("hdfs.server.protocol.InterDatanodeProtocol", "dfs.datanode.kerberos.principal"),
    ("hdfs.qjournal.protocol.QJournalProtocol", "dfs.namenode.kerberos.principal"),
    ("hdfs.qjournal.protocol.InterQJournalProtocol", "dfs.journalnode.kerberos.principal"),
    ("yarn.server.api.ResourceTrackerPB", "yarn.nodemanager.principal"),
];
const HOST_PLACEHOLDER: &str = "/_HOST@";

pub(super) struct ServiceAcls {
    by_name: HashMap<String, ServiceAcl>,
    default_acl: ServiceAcl,
    pub(super) needs_groups: bool,
    /// Keyed by protocol name.
    client_principals: HashMap<String, ClientPrincipal>,
}

/// The configuration key whose value rejects a caller.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct DenyingKey(String);

/// The only principal that may call a protocol.
struct ClientPrincipal {
    key: &'static str,
    /// `_HOST` in it stands for the caller's host name.
    template: String,
}

struct ServiceAcl {
    users: UserList,
    blocked_users: UserList,
    hosts: HostList,
    blocked_hosts: HostList,
}

impl ServiceAcls {
    /// `None` if authorization is off. Blocks while host names are resolved.
    pub(super) fn load(conf: &Configuration, is_secure: bool) -> Result<Option<Self>, Error> {
        if !conf.get_or(AUTHORIZATION, false)? {
            if let Some((key, _)) = list_acl_keys(conf).find(|(key, _)| is_restrictive(conf, key)) {
                let origin = conf.origin(key);
                let key = key.escape_debug();
                tracing::warn!(
                    "{AUTHORIZATION} is off, so no ACL applies, not even {key} ({origin})"
                );
            }
            return Ok(None);
        }
        if list_acl_keys(conf).next().is_none() {
            let problem = "it is on, but no security.*.acl or .hosts key is set; \
                           was hadoop-policy.xml read?";
            return Err(conf.invalid(AUTHORIZATION, problem));
        }
        let unrestricted = ServiceAcl {
            users: UserList::parse("*"),
            blocked_users: UserList::default(),
            hosts: HostList::ALL,
            blocked_hosts: HostList::default(),
        };
        let default_acl = ServiceAcl::load(conf, DEFAULT_SERVICE, &unrestricted)?;
        let mut by_name = HashMap::new();
        for (_, name) in list_acl_keys(conf) {
            if !by_name.contains_key(name) {
                by_name.insert(name.to_owned(), ServiceAcl::load(conf, name, &default_acl)?);
            }
        }
        let needs_groups = by_name
            .values()
            .any(|service| service.users.needs_groups() || service.blocked_users.needs_groups());
        let mut client_principals = HashMap::new();
        for (protocol, key) in CLIENT_PRINCIPAL_KEYS {
            if is_secure && let Some(template) = conf.get(key)? {
                let protocol = format!("org.apache.hadoop.{protocol}");
                client_principals.insert(protocol, ClientPrincipal { key, template });
            }
        }
        Ok(Some(Self { needs_groups, by_name, default_acl, client_principals }))
    }

    /// Whether [`Self::check_principal`] needs the host name of a caller with this principal.
    pub(super) fn needs_host_name(&self, principal: &str) -> bool {
        let templates = self.client_principals.values().map(|required| &required.template);
        templates
            .filter_map(|template| template.split_once(HOST_PLACEHOLDER))
            .any(|(service, _)| principal.split_once('/').is_some_and(|(name, _)| name == service))
    }

    /// Fails if `protocol` requires a principal other than `principal`.
    pub(super) fn check_principal(
        &self,
        protocol: &str,
        principal: Option<&str>,
        host_name: Option<&str>,
    ) -> Result<(), DenyingKey> {
        let Some(ClientPrincipal { key, template }) = self.client_principals.get(protocol) else {
            return Ok(());
        };
        let expected = match template.split_once(HOST_PLACEHOLDER) {
            Some((service, realm)) => {
                host_name.map(|host| format!("{service}/{}@{realm}", host.to_lowercase()))
            }
            None => Some(template.clone()),
        };
        if principal.is_some() && principal == expected.as_deref() {
            Ok(())
        } else {
            Err(DenyingKey((*key).into()))
        }
    }

    pub(super) fn warn_if_unrestricted(&self, protocol: &str) {
        let name = get_service_name(protocol);
        let ServiceAcl { users, hosts, .. } = &self.default_acl;
        let has_acl = self.find_configured(protocol).next().is_some();
        if !has_acl && users.is_wildcard && hosts.is_wildcard {
            tracing::warn!(
                "{protocol} has no ACL, and the default allows every user: set {PREFIX}{name}.acl"
            );
        }
    }

    /// Applies the user and host lists of `protocol`.
    pub(super) fn check_lists(
        &self,
        protocol: &str,
        subject: &Subject<'_>,
        host: IpAddr,
    ) -> Result<(), DenyingKey> {
        let mut services = self.find_configured(protocol).peekable();
        if services.peek().is_none() {
            return self.default_acl.check_lists(get_service_name(protocol), subject, host);
        }
        services.try_for_each(|(name, service)| service.check_lists(name, subject, host))
    }

    /// For a relayed connection whose protocol a gateway cannot know. Fails if some service admits
    /// `gateway_host`, which is the address that the upstream sees, and does not admit `host`.
    pub(super) fn check_relayed_host(
        &self,
        host: IpAddr,
        gateway_host: IpAddr,
    ) -> Result<(), DenyingKey> {
        let is_bypassed =
            |acl: &ServiceAcl| acl.admits_host(gateway_host) && !acl.admits_host(host);
        let services = self.by_name.iter().map(|(name, acl)| (&**name, acl));
        match services
            .chain([(DEFAULT_SERVICE, &self.default_acl)])
            .find(|(_, acl)| is_bypassed(acl))
        {
            Some((name, _)) => Err(DenyingKey(format!("{PREFIX}{name}.hosts"))),
            None => Ok(()),
        }
    }

    /// The names of `protocol` under which a key is set, with their lists. All of them apply.
    fn find_configured<'a>(
        &'a self,
        protocol: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a ServiceAcl)> {
        list_service_names(protocol).filter_map(|name| Some((name, self.by_name.get(name)?)))
    }
}

impl ServiceAcl {
    fn admits_host(&self, host: IpAddr) -> bool {
        self.hosts.contains(host) && !self.blocked_hosts.contains(host)
    }

    fn check_lists(
        &self,
        name: &str,
        subject: &Subject<'_>,
        host: IpAddr,
    ) -> Result<(), DenyingKey> {
        let results = [
            self.users.contains(subject) == Some(true),
            self.blocked_users.contains(subject) == Some(false),
            self.hosts.contains(host),
            !self.blocked_hosts.contains(host),
        ];
        match results.iter().position(|is_allowed| !is_allowed) {
            Some(index) => Err(DenyingKey(format!("{PREFIX}{name}{}", SUFFIXES[index]))),
            None => Ok(()),
        }
    }

    fn load(conf: &Configuration, name: &str, default: &Self) -> Result<Self, Error> {
        let [users, blocked_users, hosts, blocked_hosts] =
            SUFFIXES.map(|suffix| format!("{PREFIX}{name}{suffix}"));
        let load_users = |key: &str, default: &UserList| {
            Ok(conf.text(key)?.map_or_else(|| default.clone(), |text| UserList::parse(&text)))
        };
        let load_hosts = |key: &str, default: &HostList| {
            Ok(HostList::load(conf, key)?.unwrap_or_else(|| default.clone()))
        };
        Ok(Self {
            users: load_users(&users, &default.users)?,
            blocked_users: load_users(&blocked_users, &default.blocked_users)?,
            hosts: load_hosts(&hosts, &default.hosts)?,
            blocked_hosts: load_hosts(&blocked_hosts, &default.blocked_hosts)?,
        })
    }
}

/// The name that messages use for `protocol`.
fn get_service_name(protocol: &str) -> &str {
    list_service_names(protocol).next().unwrap_or(protocol)
}

/// Hadoop's names for `protocol`, and then its own.
fn list_service_names(protocol: &str) -> impl Iterator<Item = &str> {
    let hadoop_name = protocol.strip_prefix("org.apache.hadoop.");
    let known = HADOOP_SERVICES.iter().filter(move |(known, _)| Some(*known) == hadoop_name);
    known.map(|(_, service)| *service).chain([protocol])
}

/// Returns the ACL and host keys that are set, each with its service's name.
fn list_acl_keys(conf: &Configuration) -> impl Iterator<Item = (&str, &str)> {
    conf.keys(PREFIX).filter_map(|key| {
        Some((key, SUFFIXES.iter().find_map(|suffix| key[PREFIX.len()..].strip_suffix(suffix))?))
    })
}

/// Whether the key's list would reject any caller.
fn is_restrictive(conf: &Configuration, key: &str) -> bool {
    let permissive_value = if key.ends_with(".blocked") { "" } else { "*" };
    !matches!(conf.text(key), Ok(Some(list)) if list.trim() == permissive_value)
}
