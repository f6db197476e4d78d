//! Trying a storage before anything relies on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use spanfeed_core::{Error, ErrorKind, Result};
use tokio::time::timeout;

use crate::storage::{PROBE_RETRY_TIMEOUT, Storage};

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

impl Storage {
    /// Fails, and soon, unless an object can be stored now.
    pub async fn probe(&self) -> Result<()> {
        self.run_probe(async |storage, name| storage.put(name, Vec::new()).await).await
    }

    /// The same for [`Storage::swap`]. Some servers take a condition and ignore it.
    pub async fn probe_swap(&self) -> Result<()> {
        self.run_probe(async |storage, name| {
            // A lost reply makes a swap that worked look refused, so only the content counts.
            storage.swap(name, None, "1".into()).await?;
            let first = storage.get(name, 1).await?.map(|(_, version)| version);
            for (version, content) in [(first.as_ref(), "2"), (first.as_ref(), "3"), (None, "4")] {
                storage.swap(name, version, content.into()).await?;
            }
            match storage.get(name, 1).await? {
                Some((content, _)) if content == "2" => Ok(()),
                _ => Err(Error::invalid(format!(
                    "{} does not honour conditional writes, so nothing would stop a deposed writer; \
                     use a server that does",
                    storage.root()
                ))),
            }
        })
        .await
    }

    /// The same for [`Storage::create`].
    pub async fn probe_create(&self) -> Result<()> {
        self.run_probe(async |storage, name| {
            storage.create(name, &["1".into()]).await?;
            if storage.create(name, &["2".into()]).await? {
                return Err(Error::invalid(format!(
                    "{} does not honour conditional writes, so a file could be overwritten; use a \
                     server that does",
                    storage.root()
                )));
            }
            Ok(())
        })
        .await
    }

    /// Runs one of the probes, and removes the local folders that it made. Returns false, and has
    /// written nothing, if this user may read but could not delete the probe's object.
    pub async fn probe_and_clean_up(
        &self,
        probe: impl Future<Output = Result<()>>,
    ) -> Result<bool> {
        let storage = self.with_retry_timeout(PROBE_RETRY_TIMEOUT);
        match storage.delete(&new_name()).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return storage.list().await.map(|_| false);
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

    async fn run_probe(&self, test: impl AsyncFnOnce(&Self, &str) -> Result<()>) -> Result<()> {
        let storage = self.with_retry_timeout(PROBE_RETRY_TIMEOUT);
        let name = new_name();
        let tested = timeout(PROBE_TIMEOUT, test(&storage, &name)).await;
        let tested =
            tested.map_err(|_| Error::unavailable(format!("{} does not answer", self.root())))?;
        let is_unavailable =
            tested.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
        if !is_unavailable {
            // Some users have no right to delete, and need none.
            let _ = timeout(PROBE_TIMEOUT, storage.delete(&name)).await;
        }
        tested
    }
}

fn new_name() -> String {
    format!("spanfeed-probe-{:016x}", fastrand::u64(..))
}
