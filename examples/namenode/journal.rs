//! What makes NameNodes a highly available group: a file of edits, which the active one writes and
//! the others follow. A lock on the file keeps a second one from becoming active.
//!
//! A record is a [header](encode_header) and an edit. A record that is truncated by the end of the
//! file is a partial write, and is dropped. Any other corruption is an error, and the file is unchanged.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use ringcall::ha::{self, RequestSource, State};
use ringcall::hadoop::hdfs::DeleteResponse;
use ringcall::prost::Message;
use ringcall::prost::bytes::Buf;
use ringcall::{RemoteException, RetryCache, class};

use super::edit::Edit;
use super::namespace::Namespace;
use super::{Answer, apply_edit, plan_edit};

const MAGIC: &[u8] = b"EDIT";
const HEADER_BYTES: usize = 20;

#[derive(Clone)]
pub struct Journal {
    log: Arc<Mutex<Log>>,
    namespace: Arc<RwLock<Namespace>>,
    pub retry_cache: RetryCache,
}

struct Log {
    file: File,
    /// How many of its bytes the namespace reflects. This serves as the state id.
    applied_bytes: u64,
    is_writer: bool,
}

impl Journal {
    pub fn open(path: &Path, namespace: Arc<RwLock<Namespace>>) -> io::Result<Self> {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let log = Arc::new(Mutex::new(Log { file, applied_bytes: 0, is_writer: false }));
        let retry_cache = RetryCache::new(64 << 20, Duration::from_secs(600));
        Ok(Self { log, namespace, retry_cache })
    }

    pub fn get_state_id(&self) -> i64 {
        self.lock_log().applied_bytes.cast_signed()
    }

    /// Logs `edit`, then applies it. An edit that fails or changes nothing is not logged.
    pub fn commit(&self, edit: &Edit) -> Answer<bool> {
        let mut log = self.lock_log();
        if !log.is_writer {
            return Err(RemoteException::new(class::STANDBY, "this NameNode is no longer active"));
        }
        // The namespace is modified only under the log's lock, so the plan stays valid.
        let (result, mutation) =
            plan_edit(&self.namespace.read().unwrap_or_else(PoisonError::into_inner), edit)?;
        if mutation.is_none() {
            return Ok(result);
        }
        let body = edit.encode_to_vec();
        let record = [encode_header(body.len() as u64, crc32fast::hash(&body)), body].concat();
        if let Err(error) = log.file.write_all_at(&record, log.applied_bytes) {
            log.file.set_len(log.applied_bytes)?;
            return Err(error.into());
        }
        log.applied_bytes += record.len() as u64;
        let result = apply_edit(&self.namespace, edit);
        log.file.sync_data()?;
        result
    }

    /// Applies what the active NameNode has logged since the last time.
    pub fn replay_new_edits(&self) -> io::Result<()> {
        let mut log = self.lock_log();
        let mut bytes = Vec::new();
        let start = log.applied_bytes;
        log.file.seek(SeekFrom::Start(start))?;
        log.file.read_to_end(&mut bytes)?;
        let mut rest = &bytes[..];
        while let Some(edit) = take_record(&mut rest).map_err(|reason| {
            io::Error::other(format!(
                "the journal is damaged at byte {}: {reason}",
                log.applied_bytes
            ))
        })? {
            log.applied_bytes = start + (bytes.len() - rest.len()) as u64;
            // Journals of release 0.1.0 also hold edits that failed, and these fail again.
            let Edit { client_id, call_id, user, method, .. } = &edit;
            if let (Ok(result), Ok(id)) =
                (apply_edit(&self.namespace, &edit), client_id[..].try_into())
            {
                // A client whose response was lost in a failover sends the call again, here.
                // Every response has the result as field 1, which clients of `rename2` skip.
                let response = DeleteResponse { result };
                let cached = self.retry_cache.insert(id, *call_id, user, method, &response);
                cached.map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    fn acquire_writer_lock(&self) -> io::Result<()> {
        let locked = self.lock_log().file.try_lock();
        locked.map_err(|error| io::Error::other(format!("is another NameNode active? {error}")))?;
        self.replay_new_edits().or_else(|error| self.release_writer_lock().and(Err(error)))?;
        let mut log = self.lock_log();
        log.file.set_len(log.applied_bytes)?;
        log.is_writer = true;
        Ok(())
    }

    fn release_writer_lock(&self) -> io::Result<()> {
        let mut log = self.lock_log();
        log.is_writer = false;
        log.file.unlock()
    }

    fn lock_log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ha::Service for Journal {
    fn transition(&self, _: State, to: State, _: RequestSource) -> Result<(), String> {
        let result = if to == State::Active {
            self.acquire_writer_lock()
        } else {
            self.release_writer_lock()
        };
        result.map_err(|error| error.to_string())
    }
}

/// The header has its own checksum, so that a corrupt `body_len` is not taken for a partial write.
fn encode_header(body_len: u64, body_checksum: u32) -> Vec<u8> {
    let mut header = [MAGIC, &body_len.to_be_bytes(), &body_checksum.to_be_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_be_bytes());
    header
}

/// `None` if `rest` ends before the record does.
fn take_record(rest: &mut &[u8]) -> Result<Option<Edit>, String> {
    if !(rest.starts_with(MAGIC) || MAGIC.starts_with(rest)) {
        return Err("no record starts there".into());
    }
    let Some(header) = rest.split_off(..HEADER_BYTES) else { return Ok(None) };
    let mut fields = &header[MAGIC.len()..];
    let len = fields.get_u64();
    let checksum = fields.get_u32();
    if header != encode_header(len, checksum) {
        return Err("the record's header does not match its checksum".into());
    }
    let Some(body) = rest.split_off(..len as usize) else { return Ok(None) };
    if crc32fast::hash(body) != checksum {
        return Err("the record's edit does not match its checksum".into());
    }
    Edit::decode(body).map(Some).map_err(|reason| reason.to_string())
}
