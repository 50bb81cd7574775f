//! The crate's only calls into the system's libraries: NSS, DNS and GSSAPI.
//!
//! Those libraries read files and may contact a directory, a name server or a KDC, so a function
//! here blocks unless it says otherwise. Call it only while loading a configuration, or inside a
//! [`BlockingTask`](crate::blocking_task::BlockingTask).

#[expect(unsafe_code)]
mod gssapi_ffi;
#[forbid(unsafe_code)]
pub(crate) mod name_service;

#[expect(unsafe_code)]
pub(crate) mod gssapi;

pub use gssapi_ffi::GssError;
