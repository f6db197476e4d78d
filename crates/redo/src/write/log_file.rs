//! A file of changes, on its way from the feed to the sink.

use bytes::Bytes;
use spanfeed_core::Lease;

use crate::format::FileEntry;

/// A file that is being filled.
pub(super) struct Draft {
    pub entry: FileEntry,
    /// With repeats, and before compression.
    pub records: u64,
    pub bytes: usize,
}

/// A file that has been uploaded.
pub(super) struct File {
    pub draft: Draft,
    pub kept: Option<(Vec<Bytes>, Lease)>,
}
