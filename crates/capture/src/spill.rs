//! A directory for the files that sorting spills.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use spanfeed_core::{Budget, Error, Result};
use spanfeed_engine::Spill;
use tempfile::TempDir;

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

/// A place for sorting, which lasts for as long as the directory is kept.
pub fn scratch(disk_bytes: Option<u64>) -> Result<(Spill, TempDir)> {
    let directory = tempfile::tempdir()
        .map_err(|error| Error::invalid(format!("cannot make a directory for sorting: {error}")))?;
    Ok((prepare(directory.path(), disk_bytes)?, directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runs_of_an_earlier_process_are_removed() {
        let directory = tempfile::tempdir().unwrap();
        let [run, other] = ["1.run", "notes"].map(|name| directory.path().join(name));
        std::fs::write(&run, "").unwrap();
        std::fs::write(&other, "").unwrap();
        assert_eq!(prepare(directory.path(), Some(7)).unwrap().disk.limit(), 7);
        assert!(!run.exists() && other.exists());
    }
}
