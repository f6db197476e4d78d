//! A directory for the files that sorting spills.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use spanfeed_core::{Budget, Error, Result};
use spanfeed_engine::Spill;

/// Makes `directory` an empty place for spill files, of half its free space by default.
pub fn prepare(directory: &Path, disk_bytes: Option<u64>) -> Result<Spill> {
    let prepare = || {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        for entry in std::fs::read_dir(directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "run") {
                std::fs::remove_file(path)?;
            }
        }
        let disk = rustix::fs::statvfs(directory)?;
        std::io::Result::Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    };
    let free_bytes = prepare()
        .map_err(|error| Error::invalid(format!("cannot use {}: {error}", directory.display())))?;
    let limit_bytes = usize::try_from(disk_bytes.unwrap_or(free_bytes / 2)).unwrap_or(usize::MAX);
    Ok(Spill { directory: directory.into(), disk: Budget::new(limit_bytes) })
}
