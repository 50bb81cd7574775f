//! `--preset namenode-write`: the life of a file, in a directory that belongs to this run alone. Its
//! requests are encoded from generated types, without text or reflection.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use ringcall::hadoop::hdfs::{
    AppendRequest, CompleteRequest, CreateRequest, CryptoProtocolVersion, DeleteRequest,
    FsPermission, GetBlockLocationsRequest, GetFileInfoRequest, MkdirsRequest, RenameRequest,
};
use ringcall::prost::Message;
use ringcall_proto::wire::{FieldValue, iterate_fields};

/// Without `delete`, entries are spread over this many directories, because a NameNode limits the
/// entries of each to about a million.
const SHARD_COUNT: u64 = 64;
const BLOCK_BYTES: u64 = 128 << 20;
/// Hadoop's `CreateFlag.CREATE`, without `OVERWRITE`.
const CREATE_FLAG: u32 = 1;
/// The number of `CreateResponse.fs`.
const STATUS_FIELD: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum WriteStep {
    Mkdirs,
    Create,
    Complete,
    GetFileInfo,
    GetBlockLocations,
    Append,
    Rename,
    Delete,
}

pub struct WritePreset {
    /// `--path`, without a final slash. It is empty for the root.
    pub parent: String,
    /// The new directory that contains every path of the run.
    pub directory: String,
    /// The mode of directories. Several users need to write to them, and one user to delete them.
    pub mode: u32,
    pub shard_count: u64,
    pub steps: Vec<WriteStep>,
    client_name: String,
    has_mkdirs: bool,
    has_rename: bool,
}

impl WriteStep {
    const ALL: [Self; 9] = [
        Self::Mkdirs,
        Self::Create,
        Self::Complete,
        Self::GetFileInfo,
        Self::GetBlockLocations,
        Self::Append,
        Self::Complete,
        Self::Rename,
        Self::Delete,
    ];

    pub fn method_name(self) -> &'static str {
        match self {
            Self::Mkdirs => "mkdirs",
            Self::Create => "create",
            Self::Complete => "complete",
            Self::GetFileInfo => "getFileInfo",
            Self::GetBlockLocations => "getBlockLocations",
            Self::Append => "append",
            Self::Rename => "rename",
            Self::Delete => "delete",
        }
    }
}

impl WritePreset {
    /// `methods` selects steps, and all of them if it is empty.
    pub fn new(path: &str, methods: &[&str], has_several_users: bool) -> Result<Self> {
        ensure!(
            !path.contains("{{"),
            "--path of namenode-write is one directory, and cannot hold a placeholder"
        );
        let parent = path.trim_end_matches('/');
        let is_valid = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(':');
        ensure!(
            path.starts_with('/') && parent.split('/').skip(1).all(is_valid),
            "--path must be an absolute HDFS path without `.`, `..`, `//` or `:`, such as /bench"
        );
        let steps = select_steps(methods)?;
        // The suffix does not come from `--seed`, which two runs normally share.
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let suffix = getrandom::u64().context("cannot read random bytes")?;
        let client_name = format!("loadgen-{}-{suffix:016x}", time.replace(['-', ':'], ""));
        Ok(Self {
            parent: parent.into(),
            directory: format!("{parent}/{client_name}"),
            mode: if has_several_users { 0o777 } else { 0o755 },
            shard_count: if steps.contains(&WriteStep::Delete) { 0 } else { SHARD_COUNT },
            has_mkdirs: steps.contains(&WriteStep::Mkdirs),
            has_rename: steps.contains(&WriteStep::Rename),
            steps,
            client_name,
        })
    }

    /// Appends the request of `step` in sequence number `sequence`. No request creates a missing
    /// parent, so a call that runs after the cleanup cannot create the directory again.
    pub fn encode_request(
        &self,
        step: WriteStep,
        sequence: u64,
        file_id: Option<u64>,
        output: &mut Vec<u8>,
    ) {
        let get_path = |suffix| match sequence.checked_rem(self.shard_count) {
            Some(shard) => format!("{}/{shard}/{sequence}{suffix}", self.directory),
            None => format!("{}/{sequence}{suffix}", self.directory),
        };
        let get_file = || get_path(if self.has_mkdirs { "/file" } else { "" });
        let get_renamed = || get_path(if self.has_mkdirs { "/renamed" } else { "-renamed" });
        let encoded = match step {
            WriteStep::Mkdirs => MkdirsRequest {
                src: get_path(""),
                masked: FsPermission { perm: self.mode },
                ..Default::default()
            }
            .encode_length_delimited(output),
            WriteStep::Create => CreateRequest {
                src: get_file(),
                masked: FsPermission { perm: 0o644 },
                client_name: self.client_name.clone(),
                create_flag: CREATE_FLAG,
                replication: 3,
                block_size: BLOCK_BYTES,
                crypto_protocol_version: vec![CryptoProtocolVersion::EncryptionZones.into()],
                ..Default::default()
            }
            .encode_length_delimited(output),
            WriteStep::Complete => CompleteRequest {
                src: get_file(),
                client_name: self.client_name.clone(),
                last: None,
                file_id,
            }
            .encode_length_delimited(output),
            WriteStep::GetFileInfo => {
                GetFileInfoRequest { src: get_file() }.encode_length_delimited(output)
            }
            WriteStep::GetBlockLocations => {
                GetBlockLocationsRequest { src: get_file(), offset: 0, length: BLOCK_BYTES }
                    .encode_length_delimited(output)
            }
            WriteStep::Append => {
                AppendRequest { src: get_file(), client_name: self.client_name.clone(), flag: None }
                    .encode_length_delimited(output)
            }
            WriteStep::Rename => RenameRequest { src: get_file(), dst: get_renamed() }
                .encode_length_delimited(output),
            WriteStep::Delete => {
                let is_renamed = self.has_rename && !self.has_mkdirs;
                let src = if is_renamed { get_renamed() } else { get_path("") };
                DeleteRequest { src, recursive: self.has_mkdirs }.encode_length_delimited(output)
            }
        };
        encoded.expect("a Vec grows");
    }
}

/// Reads the ID of the file from the response to `create`.
pub fn find_file_id(response: &[u8]) -> Option<u64> {
    /// `HdfsFileStatus` without the fields whose decoding allocates.
    #[derive(Message)]
    #[prost(prost_path = "ringcall::prost")]
    struct FileId {
        #[prost(uint64, optional, tag = "13")]
        value: Option<u64>,
    }
    iterate_fields(response).find_map(|field| match field {
        (STATUS_FIELD, FieldValue::Delimited(status)) => FileId::decode(status).ok()?.value,
        _ => None,
    })
}

/// Adds the steps that those of `methods` depend on.
fn select_steps(methods: &[&str]) -> Result<Vec<WriteStep>> {
    for method in methods {
        ensure!(
            WriteStep::ALL.iter().any(|step| step.method_name() == *method),
            "namenode-write has no step {method}; it has mkdirs, create, complete, getFileInfo, \
             getBlockLocations, append, rename and delete"
        );
    }
    let is_named = |name| methods.is_empty() || methods.contains(&name);
    let needs_file =
        !is_named("mkdirs") || methods.iter().any(|name| !["mkdirs", "delete"].contains(name));
    let mut steps = Vec::new();
    for step in WriteStep::ALL {
        let is_selected = match step {
            WriteStep::Create => needs_file || is_named("create"),
            WriteStep::Complete => {
                matches!(steps.last(), Some(WriteStep::Create | WriteStep::Append))
            }
            _ => is_named(step.method_name()),
        };
        steps.extend(is_selected.then_some(step));
    }
    Ok(steps)
}
