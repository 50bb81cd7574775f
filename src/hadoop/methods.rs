//! The table of `ClientProtocol`'s methods. build.rs includes this file too, to mark the generated
//! methods, so it imports nothing from the crate.

use MethodClass::{ActiveRead, AtMostOnce, CoordinatedRead, IdempotentWrite, UncoordinatedRead};

/// The wire name of the protocol between HDFS clients and a NameNode.
pub const CLIENT_PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

/// The wire name of the protocol that `haadmin` and the failover controller call.
pub const HA_PROTOCOL: &str = "org.apache.hadoop.ha.HAServiceProtocol";

/// Which NameNodes may serve a method, and why a call of it may be resent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MethodClass {
    /// A read that an observer serves once it has reached the caller's state ID.
    CoordinatedRead,
    /// A read that an observer serves at once, whatever the caller's state ID.
    UncoordinatedRead,
    /// A read that only the active NameNode serves.
    ActiveRead,
    /// A write that the retry cache runs once for each client ID and call ID.
    AtMostOnce,
    /// A write whose repetition has no further effect.
    IdempotentWrite,
}

impl MethodClass {
    /// Returns whether methods of this class leave the NameNode's state unchanged.
    pub const fn is_read(self) -> bool {
        matches!(self, CoordinatedRead | UncoordinatedRead | ActiveRead)
    }
}

/// What a proxy needs to know about a method without decoding its request.
///
/// A path field is a `string` at the top level of the request. It is repeated in `concat` and
/// `getBatchedListing`. Source and destination are those of the NameNode's audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodInfo {
    /// The method's name on the wire.
    pub name: &'static str,
    /// The class that follows from the method's Java annotations.
    pub class: MethodClass,
    /// The field number of the path that the method acts on.
    pub src_field: Option<u32>,
    /// The field number of the second path, such as the destination of a rename.
    pub dst_field: Option<u32>,
}

impl MethodInfo {
    const fn new(name: &'static str, class: MethodClass) -> Self {
        Self { name, class, src_field: None, dst_field: None }
    }

    const fn with_src(self, field_number: u32) -> Self {
        Self { src_field: Some(field_number), ..self }
    }

    const fn with_dst(self, field_number: u32) -> Self {
        Self { dst_field: Some(field_number), ..self }
    }
}

/// Looks up `method` of `protocol`, both by wire name. Only [`CLIENT_PROTOCOL`] has a table.
pub fn find_method(protocol: &str, method: &str) -> Option<&'static MethodInfo> {
    let methods = if protocol == CLIENT_PROTOCOL { CLIENT_METHODS } else { &[] };
    methods.binary_search_by_key(&method, |info| info.name).ok().map(|index| &methods[index])
}

/// Every method of [`CLIENT_PROTOCOL`] in Hadoop 3.5.0, sorted by name.
pub static CLIENT_METHODS: &[MethodInfo] = &[
    MethodInfo::new("abandonBlock", IdempotentWrite).with_src(2),
    MethodInfo::new("addBlock", IdempotentWrite).with_src(1),
    MethodInfo::new("addCacheDirective", AtMostOnce),
    MethodInfo::new("addCachePool", AtMostOnce),
    MethodInfo::new("addErasureCodingPolicies", AtMostOnce),
    MethodInfo::new("allowSnapshot", IdempotentWrite).with_src(1),
    MethodInfo::new("append", AtMostOnce).with_src(1),
    MethodInfo::new("cancelDelegationToken", IdempotentWrite),
    MethodInfo::new("checkAccess", CoordinatedRead).with_src(1),
    MethodInfo::new("complete", IdempotentWrite).with_src(1),
    MethodInfo::new("concat", AtMostOnce).with_src(2).with_dst(1),
    MethodInfo::new("create", AtMostOnce).with_src(1),
    MethodInfo::new("createEncryptionZone", AtMostOnce).with_src(1),
    MethodInfo::new("createSnapshot", AtMostOnce).with_src(1),
    MethodInfo::new("createSymlink", AtMostOnce).with_src(2).with_dst(1),
    MethodInfo::new("delete", AtMostOnce).with_src(1),
    MethodInfo::new("deleteSnapshot", AtMostOnce).with_src(1),
    MethodInfo::new("disableErasureCodingPolicy", AtMostOnce),
    MethodInfo::new("disallowSnapshot", IdempotentWrite).with_src(1),
    MethodInfo::new("enableErasureCodingPolicy", AtMostOnce),
    MethodInfo::new("finalizeUpgrade", IdempotentWrite),
    MethodInfo::new("fsync", IdempotentWrite).with_src(1),
    MethodInfo::new("getAclStatus", CoordinatedRead).with_src(1),
    MethodInfo::new("getAdditionalDatanode", IdempotentWrite).with_src(1),
    MethodInfo::new("getBatchedListing", CoordinatedRead).with_src(1),
    MethodInfo::new("getBlockLocations", CoordinatedRead).with_src(1),
    MethodInfo::new("getContentSummary", CoordinatedRead).with_src(1),
    MethodInfo::new("getCurrentEditLogTxid", CoordinatedRead),
    MethodInfo::new("getDataEncryptionKey", CoordinatedRead),
    MethodInfo::new("getDatanodeReport", UncoordinatedRead),
    MethodInfo::new("getDatanodeStorageReport", UncoordinatedRead),
    MethodInfo::new("getDelegationToken", IdempotentWrite),
    MethodInfo::new("getECTopologyResultForPolicies", UncoordinatedRead),
    MethodInfo::new("getEZForPath", CoordinatedRead).with_src(1),
    MethodInfo::new("getEditsFromTxid", CoordinatedRead),
    MethodInfo::new("getEnclosingRoot", CoordinatedRead).with_src(1),
    MethodInfo::new("getErasureCodingCodecs", CoordinatedRead),
    MethodInfo::new("getErasureCodingPolicies", CoordinatedRead),
    MethodInfo::new("getErasureCodingPolicy", CoordinatedRead).with_src(1),
    MethodInfo::new("getFileInfo", CoordinatedRead).with_src(1),
    MethodInfo::new("getFileLinkInfo", CoordinatedRead).with_src(1),
    MethodInfo::new("getFsECBlockGroupStats", UncoordinatedRead),
    MethodInfo::new("getFsReplicatedBlockStats", UncoordinatedRead),
    MethodInfo::new("getFsStats", UncoordinatedRead),
    MethodInfo::new("getHAServiceState", UncoordinatedRead),
    MethodInfo::new("getLinkTarget", CoordinatedRead).with_src(1),
    MethodInfo::new("getListing", CoordinatedRead).with_src(1),
    MethodInfo::new("getLocatedFileInfo", CoordinatedRead).with_src(1),
    MethodInfo::new("getPreferredBlockSize", CoordinatedRead).with_src(1),
    MethodInfo::new("getQuotaUsage", ActiveRead).with_src(1),
    MethodInfo::new("getServerDefaults", CoordinatedRead),
    MethodInfo::new("getSlowDatanodeReport", UncoordinatedRead),
    MethodInfo::new("getSnapshotDiffReport", CoordinatedRead).with_src(1),
    MethodInfo::new("getSnapshotDiffReportListing", CoordinatedRead).with_src(1),
    MethodInfo::new("getSnapshotListing", CoordinatedRead).with_src(1),
    MethodInfo::new("getSnapshottableDirListing", CoordinatedRead),
    MethodInfo::new("getStoragePolicies", CoordinatedRead),
    MethodInfo::new("getStoragePolicy", CoordinatedRead).with_src(1),
    MethodInfo::new("getXAttrs", CoordinatedRead).with_src(1),
    MethodInfo::new("isFileClosed", CoordinatedRead).with_src(1),
    MethodInfo::new("listCacheDirectives", CoordinatedRead),
    MethodInfo::new("listCachePools", CoordinatedRead),
    MethodInfo::new("listCorruptFileBlocks", CoordinatedRead).with_src(1),
    MethodInfo::new("listEncryptionZones", CoordinatedRead),
    MethodInfo::new("listOpenFiles", CoordinatedRead).with_src(3),
    MethodInfo::new("listReencryptionStatus", CoordinatedRead),
    MethodInfo::new("listXAttrs", CoordinatedRead).with_src(1),
    MethodInfo::new("metaSave", IdempotentWrite),
    MethodInfo::new("mkdirs", IdempotentWrite).with_src(1),
    MethodInfo::new("modifyAclEntries", IdempotentWrite).with_src(1),
    MethodInfo::new("modifyCacheDirective", AtMostOnce),
    MethodInfo::new("modifyCachePool", AtMostOnce),
    MethodInfo::new("msync", ActiveRead),
    MethodInfo::new("recoverLease", IdempotentWrite).with_src(1),
    MethodInfo::new("reencryptEncryptionZone", AtMostOnce).with_src(2),
    MethodInfo::new("refreshNodes", IdempotentWrite),
    MethodInfo::new("removeAcl", IdempotentWrite).with_src(1),
    MethodInfo::new("removeAclEntries", IdempotentWrite).with_src(1),
    MethodInfo::new("removeCacheDirective", AtMostOnce),
    MethodInfo::new("removeCachePool", AtMostOnce),
    MethodInfo::new("removeDefaultAcl", IdempotentWrite).with_src(1),
    MethodInfo::new("removeErasureCodingPolicy", AtMostOnce),
    MethodInfo::new("removeXAttr", AtMostOnce).with_src(1),
    MethodInfo::new("rename", AtMostOnce).with_src(1).with_dst(2),
    MethodInfo::new("rename2", AtMostOnce).with_src(1).with_dst(2),
    MethodInfo::new("renameSnapshot", AtMostOnce).with_src(1),
    MethodInfo::new("renewDelegationToken", IdempotentWrite),
    MethodInfo::new("renewLease", IdempotentWrite),
    MethodInfo::new("reportBadBlocks", IdempotentWrite),
    MethodInfo::new("restoreFailedStorage", IdempotentWrite),
    MethodInfo::new("rollEdits", IdempotentWrite),
    MethodInfo::new("rollingUpgrade", IdempotentWrite),
    MethodInfo::new("satisfyStoragePolicy", AtMostOnce).with_src(1),
    MethodInfo::new("saveNamespace", AtMostOnce),
    MethodInfo::new("setAcl", IdempotentWrite).with_src(1),
    MethodInfo::new("setBalancerBandwidth", IdempotentWrite),
    MethodInfo::new("setErasureCodingPolicy", AtMostOnce).with_src(1),
    MethodInfo::new("setOwner", IdempotentWrite).with_src(1),
    MethodInfo::new("setPermission", IdempotentWrite).with_src(1),
    MethodInfo::new("setQuota", IdempotentWrite).with_src(1),
    MethodInfo::new("setReplication", IdempotentWrite).with_src(1),
    MethodInfo::new("setSafeMode", IdempotentWrite),
    MethodInfo::new("setStoragePolicy", IdempotentWrite).with_src(1),
    MethodInfo::new("setTimes", IdempotentWrite).with_src(1),
    MethodInfo::new("setXAttr", AtMostOnce).with_src(1),
    MethodInfo::new("truncate", IdempotentWrite).with_src(1),
    MethodInfo::new("unsetErasureCodingPolicy", AtMostOnce).with_src(1),
    MethodInfo::new("unsetStoragePolicy", IdempotentWrite).with_src(1),
    MethodInfo::new("updateBlockForPipeline", IdempotentWrite),
    MethodInfo::new("updatePipeline", AtMostOnce),
    MethodInfo::new("upgradeStatus", IdempotentWrite),
];
