//! Safe handles for GSSAPI's names, credentials and contexts.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use super::gssapi_ffi::{
    Buffer, CredentialStore, EncryptedData, GssError, Handle, Library, Oid, OidSet, OwnedBuffer,
};

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const INDEFINITE_LIFETIME: u32 = u32::MAX;

const MUTUAL: u32 = 2;
const REPLAY: u32 = 4;
const SEQUENCE: u32 = 8;
const CONFIDENTIALITY: u32 = 16;
const INTEGRITY: u32 = 32;

#[derive(Clone, Copy)]
pub(crate) enum CredentialUsage {
    Initiate = 1,
    Accept = 2,
}

pub(crate) struct Name(&'static Library, Handle);

pub(crate) struct Credential {
    library: &'static Library,
    handle: Handle,
    seconds_left: u32,
}

/// A `krb5_context`, for operations that GSSAPI does not offer.
struct Krb5Context(&'static Library, Handle);

/// One endpoint's security context. Wrapping and unwrapping do not block.
pub(crate) struct Context {
    library: &'static Library,
    handle: Handle,
    flags: u32,
}

// SAFETY: the library ties a context to no thread, and `&mut self` prevents concurrent use.
unsafe impl Send for Context {}

/// Calls a function of the library. Any major status but `GSS_S_COMPLETE` is an error.
fn check_status(library: &Library, function: impl FnOnce(&mut u32) -> u32) -> Result<(), GssError> {
    let mut minor = 0;
    match function(&mut minor) {
        COMPLETE => Ok(()),
        major => Err(library.describe_status(major, minor)),
    }
}

/// Returns the `default_realm` of `krb5.conf`.
pub(crate) fn find_default_realm() -> Result<String, GssError> {
    let Krb5Context(library, context) = &Krb5Context::new()?;
    let mut realm = null_mut();
    // SAFETY: the context is live. The realm is used only if it was allocated, and is freed once.
    unsafe {
        if (library.krb5_get_default_realm)(*context, &mut realm) != 0 {
            return Err(GssError::NoDefaultRealm);
        }
        let copy = CStr::from_ptr(realm).to_string_lossy().into_owned();
        (library.krb5_free_default_realm)(*context, realm);
        Ok(copy)
    }
}

/// Returns the realm that `[domain_realm]` in `krb5.conf` maps `host` to, if any.
pub(crate) fn find_host_realm(host: &str) -> Option<String> {
    let host = CString::new(host).ok()?;
    let Krb5Context(library, context) = &Krb5Context::new().ok()?;
    let mut realms = null_mut();
    // SAFETY: the context is live. On success the list has at least one string, and is freed once.
    unsafe {
        if (library.krb5_get_host_realm)(*context, host.as_ptr(), &mut realms) != 0 {
            return None;
        }
        let realm = CStr::from_ptr(*realms).to_string_lossy().into_owned();
        (library.krb5_free_host_realm)(*context, realms);
        // The library returns the empty referral realm for a host without a mapping.
        Some(realm).filter(|realm| !realm.is_empty())
    }
}

/// Writes one entry to the replay cache, as every accepted ticket does. `ciphertext` must be random.
///
/// The library opens the cache only to store an entry, and its public functions do that only for a
/// valid ticket. So this uses `k5_rc_store`, which it has exported since 1.18.
pub(crate) fn check_replay_cache(ciphertext: [u8; 32]) -> Result<(), GssError> {
    const ENCTYPE_AES256_CTS_HMAC_SHA1_96: i32 = 18;
    let krb5 = Krb5Context::new()?;
    let Krb5Context(library, context) = krb5;
    let authenticator = EncryptedData::new(ENCTYPE_AES256_CTS_HMAC_SHA1_96, &ciphertext);
    let mut cache = null_mut();
    // SAFETY: the context is live, and the library ignores the name since 1.18. The cache is used
    // only if it was opened, and is closed once. `authenticator` points into `ciphertext`.
    let code = unsafe {
        let mut code = (library.krb5_get_server_rcache)(context, null(), &mut cache);
        if code == 0 {
            code = (library.k5_rc_store)(context, cache, &authenticator);
            (library.k5_rc_close)(context, cache);
        }
        code
    };
    if code == 0 { Ok(()) } else { Err(GssError::UnwritableReplayCache(krb5.format_error(code))) }
}

/// Deletes the ticket cache `name` and its tickets.
pub(crate) fn destroy_cache(name: &CStr) -> Result<(), GssError> {
    let Krb5Context(library, context) = &Krb5Context::new()?;
    let mut cache = null_mut();
    // SAFETY: the context is live. The cache is used only if it was opened, and this closes it.
    let is_destroyed = unsafe {
        (library.krb5_cc_resolve)(*context, name.as_ptr(), &mut cache) == 0
            && (library.krb5_cc_destroy)(*context, cache) == 0
    };
    if is_destroyed { Ok(()) } else { Err(GssError::CacheNotDestroyed) }
}

impl Krb5Context {
    fn new() -> Result<Self, GssError> {
        let library = Library::get()?;
        let mut context = null_mut();
        // SAFETY: the only pointer is a reference.
        match unsafe { (library.krb5_init_context)(&mut context) } {
            0 => Ok(Self(library, context)),
            _ => Err(GssError::UnreadableConfiguration),
        }
    }

    /// Converts a nonzero `krb5_error_code` to the library's message.
    fn format_error(&self, code: i32) -> String {
        // SAFETY: the context is live. The library always returns a string, which is freed once.
        unsafe {
            let message = (self.0.krb5_get_error_message)(self.1, code);
            let copy = CStr::from_ptr(message).to_string_lossy().into_owned();
            (self.0.krb5_free_error_message)(self.1, message);
            copy
        }
    }
}

impl Name {
    pub(crate) fn new(principal: &str) -> Result<Self, GssError> {
        let mut name = Self(Library::get()?, null_mut());
        let text = Buffer::from_slice(principal.as_bytes());
        // SAFETY: all pointers are references, and `text` points into `principal`.
        check_status(name.0, |minor| unsafe {
            (name.0.gss_import_name)(minor, &text, &Oid::PRINCIPAL, &mut name.1)
        })?;
        Ok(name)
    }
}

impl Credential {
    /// Reads the files that `store` names, or else the default ones. It may contact the KDC.
    pub(crate) fn acquire(
        principal: Option<&str>,
        usage: CredentialUsage,
        store: &[(&CStr, CString)],
    ) -> Result<Self, GssError> {
        let library = Library::get()?;
        let mut credential = Self { library, handle: null_mut(), seconds_left: 0 };
        let name = principal.map(Name::new).transpose()?;
        let entries: Vec<_> =
            store.iter().map(|(kind, name)| [kind.as_ptr(), name.as_ptr()]).collect();
        let store = CredentialStore { count: entries.len() as u32, entries: entries.as_ptr() };
        let kerberos = Oid::KERBEROS;
        // SAFETY: the set, the store and the name point to values that outlive the call. The null
        // pointer is an optional output.
        check_status(library, |minor| unsafe {
            (library.gss_acquire_cred_from)(
                minor,
                name.as_ref().map_or(null_mut(), |name| name.1),
                INDEFINITE_LIFETIME,
                &OidSet { count: 1, oids: &kerberos },
                usage as c_int,
                (store.count > 0).then_some(&store),
                &mut credential.handle,
                null_mut(),
                &mut credential.seconds_left,
            )
        })?;
        Ok(credential)
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.seconds_left == 0
    }
}

impl Context {
    /// Returns the server's context and its reply token, which may be empty.
    pub(crate) fn accept(
        credential: &Credential,
        token: &[u8],
    ) -> Result<(Self, Vec<u8>), GssError> {
        let mut context = Self::new()?;
        let Self { library, handle, flags } = &mut context;
        let mut reply = OwnedBuffer::new();
        // SAFETY: the credential is live, and the null pointers are optional arguments.
        check_status(library, |minor| unsafe {
            (library.gss_accept_sec_context)(
                minor,
                handle,
                credential.handle,
                &Buffer::from_slice(token),
                null(),
                null_mut(),
                null_mut(),
                &mut reply,
                flags,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((context, reply.bytes().to_vec()))
    }

    /// Returns the client's context and its first token. It may contact the KDC.
    pub(crate) fn initiate(
        credential: &Credential,
        target: &Name,
    ) -> Result<(Self, Vec<u8>), GssError> {
        let mut context = Self::new()?;
        let token = context.advance_initiator(credential.handle, target, &[], CONTINUE_NEEDED)?;
        Ok((context, token))
    }

    /// Verifies that the reply `token` comes from `target`.
    pub(crate) fn verify_reply(&mut self, target: &Name, token: &[u8]) -> Result<(), GssError> {
        self.advance_initiator(null_mut(), target, token, COMPLETE).map(drop)
    }

    fn advance_initiator(
        &mut self,
        credential: Handle,
        target: &Name,
        token: &[u8],
        expected: u32,
    ) -> Result<Vec<u8>, GssError> {
        let mut minor = 0;
        let mut reply = OwnedBuffer::new();
        // SAFETY: the handles are live or null, and the null pointers are optional arguments.
        let major = unsafe {
            (self.library.gss_init_sec_context)(
                &mut minor,
                credential,
                &mut self.handle,
                target.1,
                &Oid::KERBEROS,
                MUTUAL | REPLAY | SEQUENCE | CONFIDENTIALITY | INTEGRITY,
                INDEFINITE_LIFETIME,
                null(),
                &Buffer::from_slice(token),
                null_mut(),
                &mut reply,
                &mut self.flags,
                null_mut(),
            )
        };
        if major == expected {
            Ok(reply.bytes().to_vec())
        } else {
            Err(self.library.describe_status(major, minor))
        }
    }

    fn new() -> Result<Self, GssError> {
        Ok(Self { library: Library::get()?, handle: null_mut(), flags: 0 })
    }

    /// Returns the client's principal.
    pub(crate) fn get_initiator_name(&mut self) -> Result<String, GssError> {
        let library = self.library;
        let mut name = Name(library, null_mut());
        let mut text = OwnedBuffer::new();
        // SAFETY: the context is live, and the null pointers are optional outputs.
        check_status(library, |minor| unsafe {
            (library.gss_inquire_context)(
                minor,
                self.handle,
                &mut name.1,
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })?;
        // SAFETY: the name is live, and the name type is an optional output.
        check_status(library, |minor| unsafe {
            (library.gss_display_name)(minor, name.1, &mut text, null_mut())
        })?;
        String::from_utf8(text.bytes().to_vec()).map_err(|_| GssError::PrincipalNotUtf8)
    }

    /// Whether [`Self::unwrap`] rejects duplicate and reordered tokens. The client sets this flag.
    pub(crate) fn checks_sequence(&self) -> bool {
        self.flags & SEQUENCE != 0
    }

    pub(crate) fn wrap(&mut self, message: &[u8], encrypt: bool) -> Result<OwnedBuffer, GssError> {
        let mut encrypted = 0;
        let mut token = OwnedBuffer::new();
        // SAFETY: the context is live, and the input points into `message`.
        check_status(self.library, |minor| unsafe {
            let input = Buffer::from_slice(message);
            (self.library.gss_wrap)(
                minor,
                self.handle,
                encrypt.into(),
                0,
                &input,
                &mut encrypted,
                &mut token,
            )
        })?;
        if encrypt && encrypted == 0 { Err(GssError::EncryptionUnsupported) } else { Ok(token) }
    }

    /// Fails also on the supplementary status codes for a duplicate token or a sequence gap.
    pub(crate) fn unwrap(
        &mut self,
        token: &[u8],
        must_be_encrypted: bool,
    ) -> Result<OwnedBuffer, GssError> {
        let mut encrypted = 0;
        let mut message = OwnedBuffer::new();
        // SAFETY: the context is live, the input points into `token`, and the QOP is optional.
        check_status(self.library, |minor| unsafe {
            let input = Buffer::from_slice(token);
            (self.library.gss_unwrap)(
                minor,
                self.handle,
                &input,
                &mut message,
                &mut encrypted,
                null_mut(),
            )
        })?;
        if must_be_encrypted && encrypted == 0 { Err(GssError::NotEncrypted) } else { Ok(message) }
    }
}

impl Drop for Krb5Context {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.0.krb5_free_context)(self.1) };
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and is not used again.
        unsafe { (self.0.gss_release_name)(&mut 0, &mut self.1) };
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and is not used again.
        unsafe { (self.library.gss_release_cred)(&mut 0, &mut self.handle) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and is not used again.
        unsafe { (self.library.gss_delete_sec_context)(&mut 0, &mut self.handle, null_mut()) };
    }
}
