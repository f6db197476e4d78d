//! A node's own corner of a data directory that other nodes may share.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use spanfeed_core::{Error, Result};
use tempfile::TempDir;

const PREFIX: &str = "spanfeed-node-";

/// Removed when dropped. The lock tells other nodes that it is not left over from a crash.
pub struct SpillDir {
    directory: TempDir,
    _lock: File,
}

impl SpillDir {
    pub fn claim(data_dir: Option<&Path>) -> Result<Self> {
        let default = std::env::temp_dir().join("cdc_data");
        let path = data_dir.unwrap_or(&default);
        let claim = || {
            let mut private = fs::DirBuilder::new();
            private.recursive(true).mode(0o700).create(path)?;
            if data_dir.is_none() {
                tracing::warn!("data-dir is not set; using {}", path.display());
                refuse_another_users(path)?;
            }
            private.create(path.join("tmp"))?;
            Self::claim_in(&path.join("tmp"))
        };
        claim().map_err(|error| {
            Error::invalid(format!("cannot use the data directory {}: {error}", path.display()))
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    fn claim_in(shared: &Path) -> io::Result<Self> {
        // Nodes take turns here, or one could sweep a directory that is made but not yet locked.
        let turn = File::open(shared)?;
        turn.lock()?;
        for entry in fs::read_dir(shared)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && File::open(entry.path()).is_ok_and(|left| left.try_lock().is_ok())
                && let Err(error) = fs::remove_dir_all(entry.path())
            {
                tracing::warn!("cannot remove {}: {error}", entry.path().display());
            }
        }
        let private = fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(shared)?;
        let lock = File::open(directory.path())?;
        lock.lock()?;
        Ok(Self { directory, _lock: lock })
    }
}

/// Anyone can create the default directory first, and its owner could then swap spill files.
fn refuse_another_users(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.uid() == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::other("it belongs to another user; give --data-dir"))
}
