//! A parsed line of either log format, and the classification of commands that are not replayed.

use std::borrow::Cow;

use ringcall::hadoop::{CLIENT_PROTOCOL, find_method};

use super::arguments::Arguments;
use super::entry::SkipReason;
use super::method::ReplayMethod;

pub struct LogRecord<'a> {
    pub time_micros: Option<i64>,
    pub user: Cow<'a, str>,
    pub real_user: Option<Cow<'a, str>>,
    pub context: Option<Cow<'a, str>>,
    /// The command or method as logged.
    pub command: Cow<'a, str>,
    pub method: Result<ReplayMethod, SkipReason>,
    pub arguments: Arguments<'a>,
}

/// Audit commands and ClientProtocol methods that administer the cluster.
const ADMINISTRATIVE_COMMANDS: &[&str] = &[
    "addCacheDirective",
    "addCachePool",
    "addErasureCodingPolicies",
    "allowSnapshot",
    "cancelDelegationToken",
    "checkRestoreFailedStorage",
    "createEncryptionZone",
    "datanodeReport",
    "disableErasureCodingPolicy",
    "disableRestoreFailedStorage",
    "disallowSnapshot",
    "enableErasureCodingPolicy",
    "enableRestoreFailedStorage",
    "finalizeRollingUpgrade",
    "finalizeUpgrade",
    "fsck",
    "getDatanodeReport",
    "getDatanodeStorageReport",
    "getDelegationToken",
    "getNamenodeReconfigurationStatus",
    "getSlowDatanodeReport",
    "listEncryptionZones",
    "listNamenodeReconfigurableProperties",
    "listOpenFiles",
    "listReencryptionStatus",
    "metaSave",
    "modifyCacheDirective",
    "modifyCachePool",
    "queryRollingUpgrade",
    "reencryptEncryptionZone",
    "refreshCallQueue",
    "refreshNodes",
    "refreshServiceAcl",
    "refreshSuperUserGroupsConfiguration",
    "refreshUserToGroupsMappings",
    "removeCacheDirective",
    "removeCachePool",
    "removeErasureCodingPolicy",
    "renewDelegationToken",
    "reportBadBlocks",
    "restoreFailedStorage",
    "rollEditLog",
    "rollEdits",
    "rollingUpgrade",
    "saveNamespace",
    "setBalancerBandwidth",
    "setQuota",
    "setSafeMode",
    "slowDataNodesReport",
    "startNamenodeReconfiguration",
    "startRollingUpgrade",
];

/// Returns the method named `name`, or the reason that it cannot be replayed.
pub fn resolve_method(name: &str) -> Result<ReplayMethod, SkipReason> {
    ReplayMethod::find(name).ok_or_else(|| {
        if ADMINISTRATIVE_COMMANDS.contains(&name) {
            SkipReason::Administrative
        } else if find_method(CLIENT_PROTOCOL, name).is_some() {
            SkipReason::MissingArguments
        } else {
            SkipReason::UnknownCommand
        }
    })
}
