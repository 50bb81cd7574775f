//! Kerberos as a SASL mechanism (RFC 4752), on the system's GSSAPI library.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::protection::{Levels, NoCommonLevel, Protection};
use crate::system::GssError;
use crate::system::gssapi::{self, Context, Credential, CredentialUsage, Name};

/// The advertised limit on a wrapped message, 64 KiB. Java advertises the same, and no peer
/// enforces it.
const MAX_BUFFER_SIZE: [u8; 3] = [1, 0, 0];

/// Why a Kerberos handshake failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum KerberosError {
    // The local configuration or credentials are at fault.
    #[error("cannot use {} from the keytab {}: {cause}", .keytab.principal, .keytab.path.display())]
    UnusableKeytab { keytab: Keytab, cause: GssError },
    #[error("no Kerberos login; run kinit: {0}")]
    NoCachedLogin(GssError),
    #[error("no Kerberos login with {}: {cause}", .path.display())]
    KeytabLoginFailed { path: PathBuf, cause: GssError },
    #[error("no Kerberos ticket for {0}: {1}")]
    NoServiceTicket(String, GssError),
    #[error(transparent)]
    Library(#[from] GssError),

    // The peer is at fault.
    #[error("the Kerberos ticket is rejected: {0}")]
    InvalidTicket(GssError),
    #[error("the server did not prove that it is {0}: {1}")]
    InvalidReply(String, GssError),
    #[error("the Kerberos protection message is rejected: {0}")]
    InvalidLevelMessage(GssError),
    #[error("the Kerberos protection message is shorter than 4 bytes")]
    TruncatedLevelMessage,
    #[error("{0} requests another authorization identity")]
    OtherIdentity(String),

    // The two configurations are incompatible.
    #[error(transparent)]
    NoCommonLevel(#[from] NoCommonLevel),
}

/// A server's principal and the file that contains its keys.
#[derive(Clone, Debug)]
pub(super) struct Keytab {
    pub(super) principal: String,
    pub(super) path: PathBuf,
}

/// The source of a client's tickets.
#[derive(Clone, Debug)]
pub(super) enum Login {
    /// The cache that `kinit` has filled. `None` selects the library's default.
    TicketCache { name: Option<String>, principal: Option<String> },
    /// `principal` defaults to the keytab's first.
    Keytab { path: PathBuf, principal: Option<String> },
}

/// A server's session with a client whose ticket is valid.
pub(super) struct AcceptorSession {
    context: Context,
    pub(super) principal: String,
}

/// A client's session with the principal `server`.
pub(super) struct InitiatorSession {
    context: Context,
    server: String,
}

/// Signs or encrypts messages with a session's key. It does not block.
pub(super) struct KerberosLayer {
    context: Context,
    is_encrypted: bool,
}

impl Keytab {
    /// Checks that the file has a key for the principal. Blocks.
    pub(super) fn validate_keys(&self) -> Result<(), KerberosError> {
        match self.acquire_credential() {
            Ok(_) => Ok(()),
            Err(cause) => Err(KerberosError::UnusableKeytab { keytab: self.clone(), cause }),
        }
    }

    /// Verifies a client's first token. Also returns the reply token, which is empty unless the
    /// client requests mutual authentication. Blocks.
    ///
    /// The file is read on every call, so new keys take effect immediately.
    pub(super) fn accept_ticket(
        &self,
        token: &[u8],
    ) -> Result<(AcceptorSession, Vec<u8>), KerberosError> {
        let (mut context, reply) = Context::accept(&self.acquire_credential()?, token)
            .map_err(KerberosError::InvalidTicket)?;
        Ok((AcceptorSession { principal: context.get_initiator_name()?, context }, reply))
    }

    fn acquire_credential(&self) -> Result<Credential, GssError> {
        let store = [(c"keytab", format_keytab_name(&self.path)?)];
        Credential::acquire(Some(&self.principal), CredentialUsage::Accept, &store)
    }
}

impl AcceptorSession {
    pub(super) fn encode_offer(&mut self, levels: Levels) -> Result<Vec<u8>, KerberosError> {
        wrap_levels(&mut self.context, levels)
    }

    /// Reads from `token` which of `levels` the client has selected.
    pub(super) fn read_selection(
        mut self,
        levels: Levels,
        token: &[u8],
    ) -> Result<(Protection, KerberosLayer), KerberosError> {
        let (selected, identity) = unwrap_levels(&mut self.context, token)?;
        if !identity.is_empty() && identity != self.principal.as_bytes() {
            return Err(KerberosError::OtherIdentity(self.principal));
        }
        // The Go client echoes the whole offer, and uses the first level of the TOKEN offer.
        let level = levels.select_strongest_common(selected)?;
        Ok((level, KerberosLayer::new(self.context, level)))
    }
}

impl Login {
    /// Obtains a ticket for the principal `server`, and returns the first token. Blocks.
    pub(super) fn start_session(
        &self,
        server: &str,
    ) -> Result<(InitiatorSession, Vec<u8>), KerberosError> {
        // With a keytab, the library logs in when it finds the cache empty or half expired, and
        // starts by clearing the cache. No other thread may be using the cache at that time.
        static KEYTAB_CACHE_LOCK: Mutex<()> = Mutex::new(());
        let _guard = matches!(self, Self::Keytab { .. }).then(|| KEYTAB_CACHE_LOCK.lock());
        let credential = self.acquire_credential().map_err(|error| match self {
            Self::TicketCache { .. } => KerberosError::NoCachedLogin(error),
            Self::Keytab { path, .. } => {
                KerberosError::KeytabLoginFailed { path: path.clone(), cause: error }
            }
        })?;
        let (context, token) = Context::initiate(&credential, &Name::new(server)?)
            .map_err(|error| KerberosError::NoServiceTicket(server.into(), error))?;
        Ok((InitiatorSession { context, server: server.into() }, token))
    }

    fn acquire_credential(&self) -> Result<Credential, GssError> {
        let usage = CredentialUsage::Initiate;
        match self {
            Self::TicketCache { name, principal } => {
                let name = name.as_deref().map(to_c_string).transpose()?;
                let store = Vec::from_iter(name.map(|name| (c"ccache", name)));
                let credential = Credential::acquire(principal.as_deref(), usage, &store)?;
                if credential.has_expired() { Err(GssError::TicketExpired) } else { Ok(credential) }
            }
            Self::Keytab { path, principal } => {
                // A memory cache leaves the user's own cache unchanged.
                let cache = to_c_string(format!("MEMORY:ringcall {path:?} {principal:?}"))?;
                let store =
                    [(c"client_keytab", format_keytab_name(path)?), (c"ccache", cache.clone())];
                let credential = Credential::acquire(principal.as_deref(), usage, &store)?;
                if !credential.has_expired() {
                    return Ok(credential);
                }
                // While the cache holds expired tickets, the library does not report why a login
                // failed, and does not retry for 30 seconds.
                gssapi::destroy_cache(&cache)?;
                Credential::acquire(principal.as_deref(), usage, &store)
            }
        }
    }
}

impl InitiatorSession {
    /// Verifies the server's mutual authentication token. Blocks.
    pub(super) fn verify_reply(&mut self, reply: &[u8]) -> Result<(), KerberosError> {
        let result = self.context.verify_reply(&Name::new(&self.server)?, reply);
        result.map_err(|error| KerberosError::InvalidReply(self.server.clone(), error))
    }

    pub(super) fn get_client_principal(&mut self) -> Result<String, GssError> {
        self.context.get_initiator_name()
    }

    /// Selects the strongest of `levels` in the server's `offer`. Also returns the token that
    /// announces the selection.
    pub(super) fn select_level(
        mut self,
        levels: Levels,
        offer: &[u8],
    ) -> Result<(Protection, KerberosLayer, Vec<u8>), KerberosError> {
        let (offered, _) = unwrap_levels(&mut self.context, offer)?;
        let level = levels.select_strongest_common(offered)?;
        let selection = wrap_levels(&mut self.context, Levels::from_iter([level]))?;
        Ok((level, KerberosLayer::new(self.context, level), selection))
    }
}

impl KerberosLayer {
    fn new(context: Context, level: Protection) -> Self {
        Self { context, is_encrypted: level == Protection::Privacy }
    }

    /// Calls `write_token` with the token for `message`.
    pub(super) fn wrap(
        &mut self,
        message: &[u8],
        write_token: impl FnOnce(&[u8]),
    ) -> Result<(), GssError> {
        write_token(self.context.wrap(message, self.is_encrypted)?.bytes());
        Ok(())
    }

    /// Appends the message in `token` to `out`. Fails unless `token` is the peer's next in sequence.
    pub(super) fn unwrap(&mut self, token: &[u8], out: &mut Vec<u8>) -> Result<(), GssError> {
        if !self.context.checks_sequence() {
            return Err(GssError::NoSequenceCheck);
        }
        out.extend_from_slice(self.context.unwrap(token, self.is_encrypted)?.bytes());
        Ok(())
    }
}

fn wrap_levels(context: &mut Context, levels: Levels) -> Result<Vec<u8>, KerberosError> {
    // RFC 4752 requires a buffer size of 0 if there is no security layer.
    let has_layer = levels != Levels::from_iter([Protection::Authentication]);
    let [high, middle, low] = if has_layer { MAX_BUFFER_SIZE } else { [0; 3] };
    Ok(context.wrap(&[levels.0, high, middle, low], false)?.bytes().to_vec())
}

/// Returns the levels, and the authorization identity, which may be empty.
fn unwrap_levels(context: &mut Context, token: &[u8]) -> Result<(Levels, Vec<u8>), KerberosError> {
    match context.unwrap(token, false).map_err(KerberosError::InvalidLevelMessage)?.bytes() {
        [levels, _, _, _, identity @ ..] => Ok((Levels(*levels), identity.to_vec())),
        _ => Err(KerberosError::TruncatedLevelMessage),
    }
}

/// The explicit type prefix keeps the library from splitting `path` at a colon.
fn format_keytab_name(path: &Path) -> Result<CString, GssError> {
    to_c_string([b"FILE:", path.as_os_str().as_bytes()].concat())
}

fn to_c_string(name: impl Into<Vec<u8>>) -> Result<CString, GssError> {
    CString::new(name).map_err(|_| GssError::NulInName)
}
