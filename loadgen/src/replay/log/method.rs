//! The methods that can be replayed, and their requests.
//!
//! A log records only paths and the resulting permission. Every other argument has the value that
//! Hadoop's client sends by default, or the value with which a logged success succeeds again.

use std::sync::LazyLock;

use ringcall::hadoop::{CLIENT_PROTOCOL, MethodInfo, find_method, hdfs};
use ringcall::prost::Message;
use ringcall::prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};

use super::arguments::{Arguments, RenameOptions};

/// The lease holder of created files.
const CLIENT_NAME: &str = "loadgen-replay";
const BLOCK_BYTES: u64 = 128 << 20;
/// The default of `dfs.client.read.prefetch.size`.
const PREFETCH_BYTES: u64 = 10 * BLOCK_BYTES;
const REPLICATION: u32 = 3;
/// `CreateFlag.CREATE` and `CreateFlag.OVERWRITE`.
const CREATE_OR_OVERWRITE: u32 = 0b11;
const SNAPSHOT_DIRECTORY: &str = "/.snapshot/";

/// Appends a request, or returns `None` if an argument is missing.
type EncodeRequest = fn(&Arguments, &mut Vec<u8>) -> Option<()>;

enum Request {
    Empty,
    /// Only the path field of the method table is set.
    Path,
    Custom(EncodeRequest),
}

/// Sorted by name.
const METHODS: &[(&str, Request)] = &[
    ("checkAccess", Request::Custom(encode_check_access)),
    ("complete", Request::Custom(encode_complete)),
    ("create", Request::Custom(encode_create)),
    ("createSnapshot", Request::Custom(encode_create_snapshot)),
    ("delete", Request::Custom(encode_delete)),
    ("deleteSnapshot", Request::Custom(encode_delete_snapshot)),
    ("getAclStatus", Request::Path),
    ("getBlockLocations", Request::Custom(encode_get_block_locations)),
    ("getContentSummary", Request::Path),
    ("getEZForPath", Request::Path),
    ("getEnclosingRoot", Request::Path),
    ("getErasureCodingPolicy", Request::Path),
    ("getFileInfo", Request::Path),
    ("getFileLinkInfo", Request::Path),
    ("getFsStats", Request::Empty),
    ("getHAServiceState", Request::Empty),
    ("getLinkTarget", Request::Path),
    ("getListing", Request::Custom(encode_get_listing)),
    ("getLocatedFileInfo", Request::Path),
    ("getPreferredBlockSize", Request::Path),
    ("getQuotaUsage", Request::Path),
    ("getServerDefaults", Request::Empty),
    ("getSnapshotListing", Request::Path),
    ("getSnapshottableDirListing", Request::Empty),
    ("getStoragePolicies", Request::Empty),
    ("getStoragePolicy", Request::Path),
    ("getXAttrs", Request::Path),
    ("isFileClosed", Request::Path),
    ("listXAttrs", Request::Path),
    ("mkdirs", Request::Custom(encode_mkdirs)),
    ("msync", Request::Empty),
    ("removeAcl", Request::Path),
    ("removeDefaultAcl", Request::Path),
    ("rename", Request::Custom(encode_rename)),
    ("rename2", Request::Custom(encode_rename2)),
    ("renameSnapshot", Request::Custom(encode_rename_snapshot)),
    ("renewLease", Request::Custom(encode_renew_lease)),
    ("setOwner", Request::Custom(encode_set_owner)),
    ("setPermission", Request::Custom(encode_set_permission)),
    ("unsetStoragePolicy", Request::Path),
];

/// The method table's entry for each of [`METHODS`].
static METHOD_INFOS: LazyLock<Vec<&MethodInfo>> = LazyLock::new(|| {
    let find = |name| find_method(CLIENT_PROTOCOL, name).expect("it is a ClientProtocol method");
    METHODS.iter().map(|(name, _)| find(name)).collect()
});

/// A ClientProtocol method whose request can be built from a log record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayMethod(usize);

impl ReplayMethod {
    pub const COUNT: usize = METHODS.len();

    /// Returns every method, in the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    pub fn find(name: &str) -> Option<Self> {
        METHODS.binary_search_by_key(&name, |(name, _)| name).ok().map(Self)
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub fn name(self) -> &'static str {
        METHODS[self.0].0
    }

    pub fn is_write(self) -> bool {
        !METHOD_INFOS[self.0].class.is_read()
    }

    /// Appends the length-delimited request to `out`, or returns `None` if an argument is missing.
    pub(super) fn encode_request(self, arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
        match METHODS[self.0].1 {
            Request::Empty => put_message(&(), out),
            Request::Path => put_path(METHOD_INFOS[self.0].src_field?, arguments.src()?, out),
            Request::Custom(encode) => encode(arguments, out),
        }
    }
}

fn put_message(message: &impl Message, out: &mut Vec<u8>) -> Option<()> {
    message.encode_length_delimited(out).ok()
}

fn put_path(field_number: u32, path: &str, out: &mut Vec<u8>) -> Option<()> {
    let path_length = path.len() as u64;
    let header_length = key_len(field_number) + encoded_len_varint(path_length);
    encode_varint(header_length as u64 + path_length, out);
    encode_key(field_number, WireType::LengthDelimited, out);
    encode_varint(path_length, out);
    out.extend_from_slice(path.as_bytes());
    Some(())
}

fn get_mode(arguments: &Arguments, default: u32) -> hdfs::FsPermission {
    hdfs::FsPermission { perm: arguments.permission.map_or(default, |logged| logged.mode) }
}

/// Splits `ROOT/.snapshot/NAME`.
fn split_snapshot_path(path: &str) -> Option<(String, String)> {
    let (root, name) = path.split_once(SNAPSHOT_DIRECTORY)?;
    Some((if root.is_empty() { "/" } else { root }.into(), name.into()))
}

/// The mode is `NONE`, which checks only the ancestors.
fn encode_check_access(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let path = arguments.src()?.into();
    put_message(&hdfs::CheckAccessRequest { path, ..Default::default() }, out)
}

fn encode_complete(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let request = hdfs::CompleteRequest {
        src: arguments.src()?.into(),
        client_name: CLIENT_NAME.into(),
        ..Default::default()
    };
    put_message(&request, out)
}

fn encode_create(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let request = hdfs::CreateRequest {
        src: arguments.src()?.into(),
        masked: get_mode(arguments, 0o644),
        client_name: CLIENT_NAME.into(),
        create_flag: CREATE_OR_OVERWRITE,
        create_parent: true,
        replication: REPLICATION,
        block_size: BLOCK_BYTES,
        crypto_protocol_version: vec![hdfs::CryptoProtocolVersion::EncryptionZones.into()],
        ..Default::default()
    };
    put_message(&request, out)
}

fn encode_create_snapshot(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let (snapshot_root, name) = split_snapshot_path(arguments.dst()?)?;
    put_message(&hdfs::CreateSnapshotRequest { snapshot_root, snapshot_name: Some(name) }, out)
}

fn encode_delete(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    put_message(&hdfs::DeleteRequest { src: arguments.src()?.into(), recursive: true }, out)
}

fn encode_delete_snapshot(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let (snapshot_root, snapshot_name) = split_snapshot_path(arguments.src()?)?;
    put_message(&hdfs::DeleteSnapshotRequest { snapshot_root, snapshot_name }, out)
}

fn encode_get_block_locations(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let src = arguments.src()?.into();
    put_message(&hdfs::GetBlockLocationsRequest { src, offset: 0, length: PREFETCH_BYTES }, out)
}

fn encode_get_listing(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let src = arguments.src()?.into();
    put_message(&hdfs::GetListingRequest { src, ..Default::default() }, out)
}

fn encode_mkdirs(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let request = hdfs::MkdirsRequest {
        src: arguments.src()?.into(),
        masked: get_mode(arguments, 0o755),
        create_parent: true,
        unmasked: None,
    };
    put_message(&request, out)
}

fn encode_rename(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let src = arguments.src()?.into();
    put_message(&hdfs::RenameRequest { src, dst: arguments.dst()?.into() }, out)
}

fn encode_rename2(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let options =
        arguments.rename_options.unwrap_or(RenameOptions { overwrite: true, move_to_trash: false });
    let request = hdfs::Rename2Request {
        src: arguments.src()?.into(),
        dst: arguments.dst()?.into(),
        overwrite_dest: options.overwrite,
        move_to_trash: options.move_to_trash.then_some(true),
    };
    put_message(&request, out)
}

fn encode_rename_snapshot(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let (snapshot_root, snapshot_old_name) = split_snapshot_path(arguments.src()?)?;
    let (_, snapshot_new_name) = split_snapshot_path(arguments.dst()?)?;
    let request =
        hdfs::RenameSnapshotRequest { snapshot_root, snapshot_old_name, snapshot_new_name };
    put_message(&request, out)
}

fn encode_renew_lease(_: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let client_name = CLIENT_NAME.into();
    put_message(&hdfs::RenewLeaseRequest { client_name, namespaces: Vec::new() }, out)
}

fn encode_set_owner(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let permission = arguments.permission?;
    let request = hdfs::SetOwnerRequest {
        src: arguments.src()?.into(),
        username: Some(permission.owner.into()),
        groupname: Some(permission.group.into()),
    };
    put_message(&request, out)
}

fn encode_set_permission(arguments: &Arguments, out: &mut Vec<u8>) -> Option<()> {
    let permission = hdfs::FsPermission { perm: arguments.permission?.mode };
    put_message(&hdfs::SetPermissionRequest { src: arguments.src()?.into(), permission }, out)
}
