//! An in-memory NameNode that holds only directories, for unmodified HDFS clients.
//!
//! ```sh
//! cargo run --example namenode -- --listen 127.0.0.1:8020
//! hdfs dfs -fs hdfs://127.0.0.1:8020 -mkdir -p /a/b
//! ```
//!
//! With `--journal FILE`, several of them are a highly available group: see docs/operating.md.
//! With a secured cluster's `--conf`, it takes Kerberos and issues tokens: see docs/security.md.
//!
//! The messages and the trait are those of `ringcall::hadoop::hdfs`.

#[path = "namenode/edit.rs"]
mod edit;
#[path = "namenode/journal.rs"]
mod journal;
#[path = "namenode/namespace.rs"]
mod namespace;
#[path = "namenode/tokens.rs"]
mod tokens;

use std::ops::Bound;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use clap::Parser;
use edit::{Change, Edit};
use journal::Journal;
use namespace::{Directory, Mutation, Namespace, build_not_found};
use ringcall::ha::{HighAvailability, RequestSource, State};
use ringcall::hadoop::hdfs::*;
use ringcall::protobuf::Empty;
use ringcall::{Bytes, Call, Protocol, RemoteException, Server, logging};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokens::Tokens;

type Answer<T> = Result<T, RemoteException>;

/// How many entries one `getListing` returns.
const LISTING_PAGE_SIZE: usize = 1000;
/// Java's -1.
const NO_QUOTA: u64 = u64::MAX;

/// An in-memory NameNode that holds only directories.
#[derive(Parser)]
struct Args {
    /// Where to listen. Port 0 picks one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8020")]
    listen: String,
    /// A file of edits, shared by the NameNodes of a highly available group.
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// The state in which to join the group: active, standby or observer.
    #[arg(long, default_value = "standby", requires = "journal")]
    state: State,
    #[command(flatten)]
    conf: ringcall::config::Args,
}

fn main() -> ExitCode {
    logging::run(serve)
}

fn serve() -> anyhow::Result<()> {
    let args = Args::parse();
    let tokens = Tokens::new();
    let mut builder =
        Server::builder().configuration(&args.conf.load()?).token_verifier(tokens.0.clone());
    let mut namenode =
        NameNode { namespace: Arc::new(RwLock::new(Namespace::new())), group: None, tokens };
    if let Some(path) = &args.journal {
        let journal = Journal::open(path, namenode.namespace.clone());
        let journal = journal.with_context(|| format!("cannot open {}", path.display()))?;
        let ha = HighAvailability::new(State::Standby, journal.clone());
        ha.transition(args.state, RequestSource::User).map_err(|reason| anyhow!(reason))?;
        builder = builder.high_availability(&ha).retry_cache(journal.retry_cache.clone());
        namenode.group = Some((journal.clone(), ha.clone()));
        thread::spawn(move || follow_journal(&journal, &ha));
    }
    let protocol = Protocol::from(ClientProtocolServer::new(namenode));
    let protocol = protocol.in_any_state(|method| method == "getHAServiceState");

    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let server = builder.protocol(protocol).start(&args.listen)?;
    logging::write_stdout(format_args!("listening on {}", server.local_addr()));
    let stopper = server.stopper();
    thread::spawn(move || {
        for _ in signals.forever() {
            stopper.drain(Duration::from_secs(30));
        }
    });
    Ok(server.wait()?)
}

fn follow_journal(journal: &Journal, ha: &HighAvailability) {
    let mut last_error = None;
    loop {
        let error = journal.replay_new_edits().err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::error!("cannot read the journal: {error}");
        }
        last_error = error;
        ha.advance_state_id(journal.get_state_id());
        thread::sleep(Duration::from_millis(50));
    }
}

struct NameNode {
    namespace: Arc<RwLock<Namespace>>,
    group: Option<(Journal, HighAvailability)>,
    tokens: Tokens,
}

impl NameNode {
    fn read_namespace(&self) -> RwLockReadGuard<'_, Namespace> {
        self.namespace.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn commit_change(&self, call: &Call, change: Change) -> Answer<bool> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let edit = Edit {
            user: call.user().into(),
            method: call.method().into(),
            client_id: Bytes::copy_from_slice(call.client_id()),
            call_id: call.id(),
            change: Some(change),
            time_ms: Some(now.as_millis() as u64),
        };
        let Some((journal, ha)) = &self.group else {
            return apply_edit(&self.namespace, &edit);
        };
        let result = journal.commit(&edit)?;
        ha.advance_state_id(journal.get_state_id());
        Ok(result)
    }
}

fn apply_edit(namespace: &RwLock<Namespace>, edit: &Edit) -> Answer<bool> {
    let mut namespace = namespace.write().unwrap_or_else(PoisonError::into_inner);
    let (result, mutation) = plan_edit(&namespace, edit)?;
    if let Some(mutation) = mutation {
        namespace.apply(mutation, edit.time_ms.unwrap_or(0));
    }
    Ok(result)
}

/// The result for the caller, and the mutation unless `edit` changes nothing.
fn plan_edit(namespace: &Namespace, edit: &Edit) -> Answer<(bool, Option<Mutation>)> {
    let mutation = match &edit.change {
        Some(Change::Mkdirs(MkdirsRequest { src, masked, create_parent, .. })) => {
            // Go's client also sets its own "directory" bit.
            let permission = masked.perm & 0o1777;
            return Ok((true, namespace.plan_mkdirs(src, &edit.user, permission, *create_parent)?));
        }
        // The older form: it moves into `dst` if that exists, and reports failure as false.
        Some(Change::Rename(RenameRequest { src, dst })) => {
            let name = src.rsplit('/').find(|name| !name.is_empty()).unwrap_or("");
            let dst = namespace.find(dst)?.map_or(dst.clone(), |_| format!("{dst}/{name}"));
            namespace.plan_rename(src, &dst, false).ok()
        }
        Some(Change::Rename2(Rename2Request { src, dst, overwrite_dest, .. })) => {
            Some(namespace.plan_rename(src, dst, *overwrite_dest)?)
        }
        Some(Change::Delete(DeleteRequest { src, recursive })) => {
            namespace.plan_delete(src, *recursive)?
        }
        None => None,
    };
    Ok((mutation.is_some(), mutation))
}

impl ClientProtocol for NameNode {
    fn get_file_info(&self, _: &Call, request: GetFileInfoRequest) -> Answer<GetFileInfoResponse> {
        let status = self
            .read_namespace()
            .find(&request.src)?
            .map(|directory| build_file_status(directory, Bytes::new()));
        Ok(GetFileInfoResponse { fs: status })
    }

    fn get_listing(&self, _: &Call, request: GetListingRequest) -> Answer<GetListingResponse> {
        let namespace = self.read_namespace();
        let listing = namespace.find(&request.src)?.map(|Directory { children, .. }| {
            let start = Bound::Excluded(&request.start_after[..]);
            let mut rest = children.range::<[u8], _>((start, Bound::Unbounded));
            let page = rest.by_ref().take(LISTING_PAGE_SIZE);
            let entries = page
                .map(|(name, id)| build_file_status(namespace.get_directory(*id), name.clone()))
                .collect();
            DirectoryListing { partial_listing: entries, remaining_entries: rest.count() as u32 }
        });
        Ok(GetListingResponse { dir_list: listing })
    }

    fn mkdirs(&self, call: &Call, request: MkdirsRequest) -> Answer<MkdirsResponse> {
        self.commit_change(call, Change::Mkdirs(request)).map(|result| MkdirsResponse { result })
    }

    fn rename(&self, call: &Call, request: RenameRequest) -> Answer<RenameResponse> {
        self.commit_change(call, Change::Rename(request)).map(|result| RenameResponse { result })
    }

    fn rename2(&self, call: &Call, request: Rename2Request) -> Answer<Empty> {
        self.commit_change(call, Change::Rename2(request)).map(|_| Empty {})
    }

    fn delete(&self, call: &Call, request: DeleteRequest) -> Answer<DeleteResponse> {
        self.commit_change(call, Change::Delete(request)).map(|result| DeleteResponse { result })
    }

    /// Clients call this for the state id in the response's header.
    fn msync(&self, _: &Call, _: Empty) -> Answer<Empty> {
        if let Some((journal, ha)) = &self.group {
            ha.advance_state_id(journal.get_state_id());
        }
        Ok(Empty {})
    }

    fn get_ha_service_state(&self, _: &Call, _: Empty) -> Answer<GetHaServiceStateResponse> {
        let state = self.group.as_ref().map_or(State::Active, |(_, ha)| ha.state());
        Ok(GetHaServiceStateResponse { state: state as i32 })
    }

    fn get_fs_stats(&self, _: &Call, _: Empty) -> Answer<GetFsStatsResponse> {
        // Nothing is stored, but some clients divide by the capacity.
        Ok(GetFsStatsResponse {
            capacity: 1 << 30,
            remaining: 1 << 30,
            ..GetFsStatsResponse::default()
        })
    }

    fn get_content_summary(
        &self,
        _: &Call,
        request: GetContentSummaryRequest,
    ) -> Answer<GetContentSummaryResponse> {
        let namespace = self.read_namespace();
        let directory =
            namespace.find(&request.path)?.ok_or_else(|| build_not_found(&request.path))?;
        let summary = ContentSummary {
            directory_count: namespace.collect_subtree(directory.id).len() as u64,
            quota: NO_QUOTA,
            space_quota: NO_QUOTA,
            ..ContentSummary::default()
        };
        Ok(GetContentSummaryResponse { summary })
    }

    fn get_server_defaults(&self, _: &Call, _: Empty) -> Answer<GetServerDefaultsResponse> {
        let defaults = FsServerDefaults {
            block_size: 128 << 20,
            bytes_per_checksum: 512,
            write_packet_size: 64 << 10,
            replication: 1,
            file_buffer_size: 4096,
            ..FsServerDefaults::default()
        };
        Ok(GetServerDefaultsResponse { server_defaults: defaults })
    }

    fn get_delegation_token(
        &self,
        call: &Call,
        request: GetDelegationTokenRequest,
    ) -> Answer<GetDelegationTokenResponse> {
        self.tokens.issue(call, &request.renewer)
    }

    fn renew_delegation_token(
        &self,
        call: &Call,
        request: RenewDelegationTokenRequest,
    ) -> Answer<RenewDelegationTokenResponse> {
        self.tokens.renew(call, request.token)
    }

    fn cancel_delegation_token(
        &self,
        call: &Call,
        request: CancelDelegationTokenRequest,
    ) -> Answer<Empty> {
        self.tokens.cancel(call, request.token)
    }
}

fn build_file_status(directory: &Directory, name: Bytes) -> HdfsFileStatus {
    HdfsFileStatus {
        file_type: hdfs_file_status::FileType::IsDir.into(),
        path: name,
        length: 0,
        permission: FsPermission { perm: directory.permission },
        owner: directory.owner.clone(),
        group: "supergroup".into(),
        modification_time: directory.modified_ms,
        access_time: 0,
        file_id: Some(directory.id),
        children_num: Some(directory.children.len() as i32),
        ..HdfsFileStatus::default()
    }
}
