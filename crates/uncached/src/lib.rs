//! Large files, written and read past the page cache.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! The cache takes a fresh page for every 4 KiB, which costs more CPU than all else that is done
//! to a spilled change. Where a file system refuses direct I/O, the cache is used after all.

mod buffer;
mod direct_io;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::Reader;
pub use writer::Writer;
