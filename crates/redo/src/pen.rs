//! The right to change a manifest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use spanfeed_core::metrics::Histogram;
use spanfeed_core::{Backoff, Error, Progress, Result, Span};
use spanfeed_storage::Version;
use tokio::sync::{Mutex, watch};

use crate::Log;
use crate::format::{Identity, Manifest, sealed};
use crate::log::MANIFEST;

/// Between attempts that lost to another span's.
const BACKOFF: Backoff = Backoff::from_millis(5, 200);

/// Every write is conditional on the manifest that it was made from. A successor strikes its
/// predecessors from the manifest, so they find out before they can change anything.
pub(crate) struct Pen {
    pub log: Log,
    pub number: u64,
    pub span: Span,
    /// The newest manifest that is known to be stored.
    stored: watch::Sender<Arc<Manifest>>,
    /// Its version, and how many commits have been begun.
    turn: Mutex<(Version, u64)>,
    files: AtomicU64,
    writes: Histogram,
}

impl Pen {
    /// Takes over the keys of `from`, and begins the log, for the keys of `whole`, if there is none.
    pub async fn take(
        log: Log,
        (feed, whole): (&Identity, &Span),
        id: u64,
        from: &Progress,
        writes: Histogram,
    ) -> Result<Self> {
        let mut failures = 0;
        loop {
            let mut found = log.load().await?;
            // A new manifest would make orphans of the files, unless they are a new neighbour's.
            if found.is_none() && log.has_files().await? {
                found = Some(log.load().await?.ok_or_else(|| log.missing_manifest())?);
            }
            let (manifest, version) = found.unzip();
            let mut next = manifest.unwrap_or_else(|| Manifest::new(feed.clone(), whole.clone()));
            next.serial += 1;
            let taken = next.take_over(feed, whole, id, from);
            taken
                .map_err(|error| error.context(format_args!("the redo log {}", log.location())))?;
            let content = sealed::encode(&next);
            if let Some(version) = log.own().swap(MANIFEST, version.as_ref(), content).await? {
                return Ok(Self {
                    log,
                    number: next.serial,
                    span: from.span(),
                    stored: watch::Sender::new(Arc::new(next)),
                    turn: Mutex::new((version, 0)),
                    files: AtomicU64::new(0),
                    writes,
                });
            }
            tokio::time::sleep(BACKOFF.delay(failures, fastrand::u64(..))).await;
            failures += 1;
        }
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.stored.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Manifest>> {
        self.stored.subscribe()
    }

    /// Whether the feed has other spans.
    pub fn has_company(&self) -> bool {
        self.stored.borrow().logged.span() != self.span
    }

    pub fn next_file_number(&self) -> u64 {
        self.files.fetch_add(1, Ordering::Relaxed)
    }

    /// Learns what others have stored.
    pub async fn refresh(&self) -> Result<Arc<Manifest>> {
        let mut turn = self.turn.lock().await;
        turn.0 = self.reload().await?;
        Ok(self.manifest())
    }

    /// Makes `change` exactly once, and returns what it returned that time.
    pub async fn commit<T>(&self, change: impl Fn(&mut Manifest) -> T) -> Result<T> {
        let mut turn = self.turn.lock().await;
        let _timer = self.writes.start_timer();
        turn.1 += 1;
        if self.has_company() {
            turn.0 = self.reload().await?;
        }
        let mut failures = 0;
        loop {
            let mut next = Manifest::clone(&self.manifest());
            next.serial += 1;
            let ours = next.writers.iter_mut().filter(|writer| writer.number == self.number);
            ours.for_each(|writer| writer.commits = turn.1);
            let outcome = change(&mut next);
            let content = sealed::encode(&next);
            if let Some(version) = self.log.own().swap(MANIFEST, Some(&turn.0), content).await? {
                turn.0 = version;
                self.stored.send_replace(Arc::new(next));
                return Ok(outcome);
            }
            tokio::time::sleep(BACKOFF.delay(failures, fastrand::u64(..))).await;
            failures += 1;
            turn.0 = self.reload().await?;
            if self.manifest().writer(self.number).is_some_and(|writer| writer.commits == turn.1) {
                return Ok(outcome);
            }
        }
    }

    async fn reload(&self) -> Result<Version> {
        let location = self.log.location();
        let (manifest, version) =
            self.log.load().await?.ok_or_else(|| self.log.missing_manifest())?;
        if manifest.serial < self.manifest().serial {
            return Err(Error::invalid(format!(
                "the manifest of {location} has been replaced by an older one"
            )));
        }
        if manifest.writer(self.number).is_none() {
            return Err(Error::unavailable(format!(
                "another writer has taken over the redo log {location}"
            )));
        }
        self.stored.send_replace(Arc::new(manifest));
        Ok(version)
    }
}
