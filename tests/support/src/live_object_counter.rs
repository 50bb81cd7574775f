//! Counts how many responses a server holds in memory at the same time.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// Allocates buffers, and tracks how many of them have not been dropped.
#[derive(Default)]
pub struct LiveObjectCounter {
    /// Each live buffer holds one clone.
    token: Arc<()>,
    peak_count: AtomicUsize,
}

struct CountedBuffer {
    bytes: Vec<u8>,
    _token: Arc<()>,
}

impl LiveObjectCounter {
    /// Returns `len` bytes of value 7, for `Bytes::from_owner`. The buffer is live until dropped.
    pub fn allocate(&self, len: usize) -> impl AsRef<[u8]> + Send + use<> {
        let buffer = CountedBuffer { bytes: vec![7; len], _token: self.token.clone() };
        self.peak_count.fetch_max(Arc::strong_count(&self.token) - 1, SeqCst);
        buffer
    }

    /// The highest number of buffers that were live at the same time.
    pub fn peak_count(&self) -> usize {
        self.peak_count.load(SeqCst)
    }
}

impl AsRef<[u8]> for CountedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
