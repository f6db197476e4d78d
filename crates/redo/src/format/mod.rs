//! The stored format. Nothing here does I/O, and no input makes it panic.

pub(crate) mod block;
mod bookmark;
mod file_entry;
mod gaps;
mod manifest;
pub(crate) mod record;
pub(crate) mod sealed;
pub(crate) mod table_record;

pub use bookmark::{Bookmark, Origin};
pub use file_entry::{FileEntry, FileKind};
pub(crate) use file_entry::{Index, Name};
pub(crate) use gaps::Gaps;
pub use manifest::{Identity, Manifest};

use crc_fast::{CrcAlgorithm, Digest};

pub(crate) const VERSION: u16 = 1;

/// CRC-32C.
pub(crate) struct Checksum(Digest);

impl Checksum {
    pub fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u32 {
        let mut checksum = Self::new();
        parts.into_iter().for_each(|part| checksum.add(part.as_ref()));
        checksum.value()
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn value(&self) -> u32 {
        self.0.finalize() as u32
    }
}
