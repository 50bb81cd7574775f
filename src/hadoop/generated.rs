//! The code that build.rs generates from proto/hdfs.proto and proto/ha.proto.

use std::fmt;

include!(concat!(env!("OUT_DIR"), "/ringcall-hadoop.hdfs.rs"));

/// A NameNode's `ClientProtocol`: [`hdfs::ClientProtocolProxy`] calls it, and
/// [`hdfs::ClientProtocolServer`] serves it.
///
/// ```no_run
/// use ringcall::hadoop::hdfs::{ClientProtocolProxy, GetFileInfoRequest};
///
/// let client = ringcall::Client::builder().connect("nn:8020")?;
/// let request = GetFileInfoRequest { src: "/user/alice".into() };
/// let status = ClientProtocolProxy::new(&client).get_file_info(request).wait()?.fs;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub mod hdfs {
    pub use super::packages::hadoop::hdfs::*;
}

/// `HAServiceProtocol`, which [`ha::HaServiceProtocolProxy`] calls.
pub mod ha {
    pub use super::packages::hadoop::ha::*;
}

/// Omits the password.
impl fmt::Debug for hdfs::Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("identifier", &self.identifier)
            .field("kind", &self.kind)
            .field("service", &self.service)
            .finish_non_exhaustive()
    }
}

/// Omits the key.
impl fmt::Debug for hdfs::DataEncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataEncryptionKey")
            .field("key_id", &self.key_id)
            .field("block_pool_id", &self.block_pool_id)
            .field("expiry_date", &self.expiry_date)
            .finish_non_exhaustive()
    }
}
