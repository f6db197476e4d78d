//! The right to change a manifest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use spanfeed_core::metrics::Histogram;
use spanfeed_core::{Backoff, Error, Pins, Progress, Result, Span, Ts};
use spanfeed_storage::Version;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::Log;
use crate::format::{Identity, Manifest, sealed};
use crate::log::MANIFEST;

/// Between attempts that lost to another span's.
const BACKOFF: Backoff = Backoff::from_millis(5, 200);
/// Holds the location of the log that the feed last wrote.
const LOCATION_PIN: &str = "redo-log";

/// Every write is conditional on the manifest that it was made from. A successor strikes its
/// predecessors from the manifest, so they find out before they can change anything.
pub(crate) struct ManifestWriter {
    pub log: Log,
    pub number: u64,
    pub span: Span,
    /// The newest manifest that is known to be stored.
    stored: watch::Sender<Arc<Manifest>>,
    turn: Mutex<Turn>,
    files: AtomicU64,
    writes: Histogram,
}

struct Turn {
    /// Of the newest manifest that is known to be stored.
    version: Version,
    /// How many have been begun.
    commits: u64,
    last_write: Instant,
}

impl ManifestWriter {
    /// Takes over the keys of `from`, and begins the log, for the keys of `whole`, if the feed has
    /// never had one there.
    pub async fn take(
        log: Log,
        (feed, whole): (&Identity, &Span),
        id: u64,
        from: &Progress,
        pins: &dyn Pins,
        writes: Histogram,
    ) -> Result<Self> {
        // The pin is set after the first manifest, and so is read before it.
        let was_begun = pins.get(LOCATION_PIN).await?.as_deref() == Some(log.location());
        let mut failures = 0;
        loop {
            let mut found = log.load().await?;
            // A new manifest would make orphans of the files, unless they are a new neighbour's.
            if found.is_none() && log.has_files().await? {
                found = Some(log.load().await?.ok_or_else(|| log.missing_manifest())?);
            }
            if found.is_none() && (was_begun || has_archived_its_copy(feed, from)) {
                return Err(vanished(&log, feed));
            }
            let (manifest, version) = found.unzip();
            let mut next = manifest.unwrap_or_else(|| Manifest::new(feed.clone(), whole.clone()));
            next.serial += 1;
            let taken = next.take_over(feed, whole, id, from);
            taken
                .map_err(|error| error.context(format_args!("the redo log {}", log.location())))?;
            let content = sealed::encode(&next);
            if let Some(version) = log.own().swap(MANIFEST, version.as_ref(), content).await? {
                pins.set(LOCATION_PIN, log.location()).await?;
                return Ok(Self {
                    log,
                    number: next.serial,
                    span: from.span(),
                    stored: watch::Sender::new(Arc::new(next)),
                    turn: Mutex::new(Turn { version, commits: 0, last_write: Instant::now() }),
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
    pub fn has_other_spans(&self) -> bool {
        self.stored.borrow().logged.span() != self.span
    }

    pub fn next_file_number(&self) -> u64 {
        self.files.fetch_add(1, Ordering::Relaxed)
    }

    /// Learns what others have stored.
    pub async fn refresh(&self) -> Result<Arc<Manifest>> {
        let mut turn = self.turn.lock().await;
        turn.version = self.reload().await?;
        Ok(self.manifest())
    }

    /// Makes `change` exactly once, and returns what it returned that time.
    pub async fn commit<T>(&self, change: impl Fn(&mut Manifest) -> T) -> Result<T> {
        let mut turn = self.turn.lock().await;
        self.leave_room_for_others(turn.last_write).await;
        let _timer = self.writes.start_timer();
        turn.commits += 1;
        if self.has_other_spans() {
            turn.version = self.reload().await?;
        }
        let mut failures = 0;
        loop {
            let mut next = Manifest::clone(&self.manifest());
            next.serial += 1;
            for writer in next.writers.iter_mut().filter(|writer| writer.number == self.number) {
                writer.commits = turn.commits;
            }
            let outcome = change(&mut next);
            let content = sealed::encode(&next);
            if let Some(version) =
                self.log.own().swap(MANIFEST, Some(&turn.version), content).await?
            {
                turn.version = version;
                turn.last_write = Instant::now();
                self.stored.send_replace(Arc::new(next));
                return Ok(outcome);
            }
            tokio::time::sleep(BACKOFF.delay(failures, fastrand::u64(..))).await;
            failures += 1;
            turn.version = self.reload().await?;
            if self
                .manifest()
                .writer(self.number)
                .is_some_and(|writer| writer.commits == turn.commits)
            {
                return Ok(outcome);
            }
        }
    }

    /// Where a storage limits the writes to one object, each writer takes only its share of them.
    async fn leave_room_for_others(&self, last_write: Instant) {
        let others = self.manifest().writers.len().saturating_sub(1);
        let pause = self.log.own().rewrite_interval() * others as u32;
        if !pause.is_zero() {
            sleep_until(last_write + pause).await;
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

/// Such a feed has had a log, also if it was stored before there were pins.
fn has_archived_its_copy(feed: &Identity, from: &Progress) -> bool {
    let has_progress = from.ranges().iter().any(|(_, ts)| *ts > Ts::ZERO);
    !feed.has_sink && feed.copy_ts > Ts::ZERO && has_progress
}

fn vanished(log: &Log, feed: &Identity) -> Error {
    let otherwise = match feed.has_sink {
        true => "give the feed other storage, for a log that begins now",
        false => "start a new feed with --copy",
    };
    Error::invalid(format!(
        "the redo log {} is gone, and a new one would lack what it held. Put it back, where every \
         node that runs the feed can reach it, or {otherwise}",
        log.location()
    ))
}
