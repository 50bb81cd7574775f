//! The system's GSSAPI library, loaded at run time so that a build needs no headers.
//!
//! The declarations follow RFC 2744, and MIT's extension for naming keytabs and caches.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{ptr, slice};

const LIBRARY_FILE: &str = "libgssapi_krb5.so.2";

/// Why an operation of the GSSAPI library failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GssError {
    /// The library's own message. Either endpoint may be at fault.
    #[error("{0}")]
    Status(String),

    // The local installation, configuration or credentials are at fault.
    #[error(
        "Kerberos needs MIT's {LIBRARY_FILE}, 1.18 or later (libgssapi-krb5-2 or krb5-libs): {0}"
    )]
    LibraryUnavailable(String),
    #[error("krb5.conf cannot be read")]
    UnreadableConfiguration,
    #[error("krb5.conf names no default_realm")]
    NoDefaultRealm,
    #[error("cannot write the Kerberos replay cache (see KRB5RCACHEDIR and KRB5RCACHENAME): {0}")]
    UnwritableReplayCache(String),
    #[error("cannot destroy the cache of expired tickets")]
    CacheNotDestroyed,
    #[error("the name of a keytab or ticket cache contains a NUL")]
    NulInName,
    #[error("the ticket has expired")]
    TicketExpired,

    // The peer is at fault.
    #[error("the principal is not UTF-8")]
    PrincipalNotUtf8,
    #[error("the session does not support encryption")]
    EncryptionUnsupported,
    #[error("the token is not encrypted")]
    NotEncrypted,
    #[error("the client's Kerberos session does not detect replayed frames")]
    NoSequenceCheck,
}

/// A name, a credential, a ticket cache or a context. Null means none, or the default.
pub(super) type Handle = *mut c_void;

/// `gss_buffer_desc`.
#[repr(C)]
pub(super) struct Buffer {
    len: usize,
    bytes: *const u8,
}

/// A buffer that the library allocates. It is freed on drop.
#[repr(transparent)]
pub(crate) struct OwnedBuffer(Buffer);

#[repr(C)]
pub(super) struct Oid {
    len: u32,
    bytes: *const u8,
}

#[repr(C)]
pub(super) struct OidSet {
    pub(super) count: usize,
    pub(super) oids: *const Oid,
}

/// `gss_key_value_set_desc`: pairs such as `keytab` and its name.
#[repr(C)]
pub(super) struct CredentialStore {
    pub(super) count: u32,
    pub(super) entries: *const [*const c_char; 2],
}

/// MIT's `krb5_data`.
#[repr(C)]
struct Data {
    magic: i32,
    len: u32,
    bytes: *const u8,
}

/// MIT's `krb5_enc_data`.
#[repr(C)]
pub(super) struct EncryptedData {
    magic: i32,
    encryption_type: i32,
    key_version: u32,
    ciphertext: Data,
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        impl Library {
            #[expect(clippy::disallowed_methods, reason = "this module owns the binding")]
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the library's initializers have no preconditions. Each symbol is given its C
                // type, and the library stays loaded for as long as the pointers exist.
                unsafe {
                    let loaded = libloading::Library::new(LIBRARY_FILE)?;
                    Ok(Self { $($name: *loaded.get(stringify!($name))?,)* _library: loaded })
                }
            }
        }
    };
}

functions! {
    fn gss_import_name(minor: &mut u32, text: &Buffer, kind: &Oid, name: &mut Handle) -> u32;
    fn gss_display_name(minor: &mut u32, name: Handle, text: &mut OwnedBuffer, kind: *mut c_void) -> u32;
    fn gss_release_name(minor: &mut u32, name: &mut Handle) -> u32;
    fn gss_acquire_cred_from(
        minor: &mut u32, name: Handle, seconds: u32, mechanisms: &OidSet, usage: c_int,
        store: Option<&CredentialStore>, credential: &mut Handle, granted: *mut c_void, lifetime: *mut u32,
    ) -> u32;
    fn gss_release_cred(minor: &mut u32, credential: &mut Handle) -> u32;
    fn gss_init_sec_context(
        minor: &mut u32, credential: Handle, context: &mut Handle, target: Handle, mechanism: &Oid,
        requested_flags: u32, seconds: u32, bindings: *const c_void, input: &Buffer, used: *mut c_void,
        output: &mut OwnedBuffer, flags: &mut u32, lifetime: *mut u32,
    ) -> u32;
    fn gss_accept_sec_context(
        minor: &mut u32, context: &mut Handle, credential: Handle, input: &Buffer,
        bindings: *const c_void, source: *mut Handle, used: *mut c_void, output: &mut OwnedBuffer,
        flags: &mut u32, lifetime: *mut u32, delegated: *mut Handle,
    ) -> u32;
    fn gss_inquire_context(
        minor: &mut u32, context: Handle, source: &mut Handle, target: *mut Handle,
        lifetime: *mut u32, used: *mut c_void, flags: *mut u32, local: *mut c_int, open: *mut c_int,
    ) -> u32;
    fn gss_delete_sec_context(minor: &mut u32, context: &mut Handle, output: *mut Buffer) -> u32;
    fn gss_wrap(
        minor: &mut u32, context: Handle, encrypt: c_int, quality: u32, input: &Buffer,
        encrypted: &mut c_int, output: &mut OwnedBuffer,
    ) -> u32;
    fn gss_unwrap(
        minor: &mut u32, context: Handle, input: &Buffer, output: &mut OwnedBuffer,
        encrypted: &mut c_int, quality: *mut u32,
    ) -> u32;
    fn gss_display_status(
        minor: &mut u32, status: u32, kind: c_int, mechanism: *const Oid, more: &mut u32,
        text: &mut OwnedBuffer,
    ) -> u32;
    fn gss_release_buffer(minor: &mut u32, buffer: &mut Buffer) -> u32;
    fn krb5_init_context(context: &mut Handle) -> i32;
    fn krb5_get_default_realm(context: Handle, realm: &mut *mut c_char) -> i32;
    fn krb5_free_default_realm(context: Handle, realm: *mut c_char);
    fn krb5_cc_resolve(context: Handle, name: *const c_char, cache: &mut Handle) -> i32;
    fn krb5_cc_destroy(context: Handle, cache: Handle) -> i32;
    fn krb5_get_host_realm(context: Handle, host: *const c_char, realms: &mut *mut *mut c_char) -> i32;
    fn krb5_free_host_realm(context: Handle, realms: *mut *mut c_char) -> i32;
    fn krb5_get_server_rcache(context: Handle, unused_name: *const c_void, cache: &mut Handle) -> i32;
    fn k5_rc_store(context: Handle, cache: Handle, authenticator: &EncryptedData) -> i32;
    fn k5_rc_close(context: Handle, cache: Handle);
    fn krb5_get_error_message(context: Handle, code: i32) -> *const c_char;
    fn krb5_free_error_message(context: Handle, message: *const c_char);
    fn krb5_free_context(context: Handle);
}

impl Library {
    pub(super) fn get() -> Result<&'static Self, GssError> {
        static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(Library::open);
        LIBRARY.as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).unwrap_or(error);
            GssError::LibraryUnavailable(cause.to_string())
        })
    }

    /// Converts a major and a minor status code to the library's message.
    pub(super) fn describe_status(&self, major: u32, minor: u32) -> GssError {
        const GENERAL: c_int = 1;
        const KERBEROS: c_int = 2;
        const UNSPECIFIED: u32 = 13 << 16;
        let format_status = |status, kind| {
            let mut text = OwnedBuffer::new();
            // SAFETY: a null mechanism is the default one; the other pointers are references.
            unsafe {
                (self.gss_display_status)(&mut 0, status, kind, ptr::null(), &mut 0, &mut text)
            };
            String::from_utf8_lossy(text.bytes()).trim_end_matches('\0').to_owned()
        };
        GssError::Status(match (major, minor) {
            (_, 0) => format_status(major, GENERAL),
            (UNSPECIFIED, _) => format_status(minor, KERBEROS),
            _ => format!("{}: {}", format_status(major, GENERAL), format_status(minor, KERBEROS)),
        })
    }
}

impl Buffer {
    /// The result must not outlive `bytes`.
    pub(super) fn from_slice(bytes: &[u8]) -> Self {
        Self { len: bytes.len(), bytes: bytes.as_ptr() }
    }
}

impl EncryptedData {
    /// The result must not outlive `ciphertext`.
    pub(super) fn new(encryption_type: i32, ciphertext: &[u8]) -> Self {
        let ciphertext =
            Data { magic: 0, len: ciphertext.len() as u32, bytes: ciphertext.as_ptr() };
        Self { magic: 0, encryption_type, key_version: 0, ciphertext }
    }
}

impl OwnedBuffer {
    pub(super) fn new() -> Self {
        Self(Buffer { len: 0, bytes: ptr::null() })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if self.0.bytes.is_null() {
            return &[];
        }
        // SAFETY: the library has allocated and written this many bytes, and `self` owns them.
        unsafe { slice::from_raw_parts(self.0.bytes, self.0.len) }
    }
}

impl Drop for OwnedBuffer {
    fn drop(&mut self) {
        if let Ok(library) = Library::get() {
            // SAFETY: the buffer is empty or was allocated by the library.
            unsafe { (library.gss_release_buffer)(&mut 0, &mut self.0) };
        }
    }
}

impl Oid {
    /// 1.2.840.113554.1.2.2
    pub(super) const KERBEROS: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
    /// 1.2.840.113554.1.2.2.1: a name of the form `service/host@REALM`.
    pub(super) const PRINCIPAL: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

    const fn new(bytes: &'static [u8]) -> Self {
        Self { len: bytes.len() as u32, bytes: bytes.as_ptr() }
    }
}
