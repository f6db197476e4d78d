//! Turning `O_DIRECT` on for one read or write.

use std::fs::File;
use std::io;

use rustix::fs::{OFlags, fcntl_setfl};

/// Makes a transfer directly if the file allows it. A refused one has moved nothing.
pub(crate) fn with_direct_io<T>(
    file: &File,
    mut transfer: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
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
