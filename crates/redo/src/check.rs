//! Finds damage in a log's files.

use futures::{StreamExt, stream};
use spanfeed_core::Result;
use spanfeed_core::task::joined;

use crate::format::FileEntry;
use crate::log::{AT_ONCE, Log};
use crate::reader::{self, Reader};
use crate::task::spawn;

/// How closely files are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Each is there, with the length and the checksum that it was written with.
    Bytes,
    /// Each also reads as sorted changes.
    Changes,
}

impl Log {
    /// Reads `files` to their ends, and tells `each` what it found.
    pub async fn check(
        &self,
        files: &[FileEntry],
        depth: Depth,
        memory_bytes: usize,
        mut each: impl FnMut(&FileEntry, Result<()>) -> Result<()>,
    ) -> Result<()> {
        let chunk_bytes = reader::chunk_bytes(memory_bytes, 2 * AT_ONCE);
        let check = |entry: &FileEntry| {
            spawn(check_file(Reader::open(self, entry.clone(), chunk_bytes), depth))
        };
        let mut checks = stream::iter(files).map(check).map(joined).buffered(AT_ONCE);
        for entry in files {
            each(entry, checks.next().await.expect("each file has its check"))?;
        }
        Ok(())
    }
}

pub(crate) async fn check_file(mut reader: Reader, depth: Depth) -> Result<()> {
    if depth == Depth::Changes {
        while reader.advance().await? {}
    }
    reader.fetch_rest().await
}
