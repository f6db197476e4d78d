//! Trying a storage without leaving anything in it.

use std::path::{Path, PathBuf};

use spanfeed_core::{ErrorKind, Result};

use crate::Storage;
use crate::storage::PROBE_PATIENCE;

impl Storage {
    /// Runs one of the probes, and removes the local folders that it made. Returns false, and has
    /// written nothing, if this user may read but could not delete the probe's object.
    pub async fn try_without_trace(&self, probe: impl Future<Output = Result<()>>) -> Result<bool> {
        let hasty = self.with_patience(PROBE_PATIENCE);
        match hasty.delete(&format!("spanfeed-probe-{:016x}", fastrand::u64(..))).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return hasty.list().await.map(|_| false);
            }
            deleted => deleted?,
        }
        let folder = PathBuf::from(format!("/{}", self.folder));
        let is_new = |folder: &&Path| self.backend.is_local() && !folder.exists();
        let new: Vec<_> = folder.ancestors().take_while(is_new).collect();
        let outcome = probe.await;
        for folder in new {
            // One that is not empty is somebody else's by now.
            let _ = std::fs::remove_dir(folder);
        }
        outcome.map(|()| true)
    }
}
