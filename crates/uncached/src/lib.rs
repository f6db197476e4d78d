//! Large files, written and read past the page cache.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! The cache takes a fresh page for every 4 KiB, which costs more CPU than all else that is done
//! to a spilled change. Where a file system refuses direct I/O, the cache is used after all.

mod buffer;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io;

use rustix::fs::{OFlags, fcntl_setfl};

pub use reader::Reader;
pub use writer::Writer;

/// Makes a transfer directly if the file allows it. A refused one has moved nothing.
fn directly<T>(file: &File, mut transfer: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    if fcntl_setfl(file, OFlags::DIRECT).is_err() {
        return transfer();
    }
    let outcome = transfer();
    fcntl_setfl(file, OFlags::empty())?;
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => transfer(),
        outcome => outcome,
    }
}
