//! What keeps a log small. The writer of the feed's first keys does it for all.
//!
//! A file is deleted only once no manifest lists it or ever can, so a deposed writer that is still
//! at work here does no harm.

mod compact;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::{Result, Ts};
use tokio::time::{Instant, sleep};

use crate::format::{Checksum, Entry, Index, Kind, Manifest, Name, sealed};
use crate::log::MANIFEST;
use crate::write::Shared;

/// A round takes no request unless there is something to do.
const FLUSHES_PER_ROUND: u32 = 5;
/// Between sweeps, unless a writer has been deposed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// This many files become an index, and this many indexes a volume.
const FILES_PER_INDEX: usize = 64;

pub(crate) struct Upkeep(pub Arc<Shared>);

impl Upkeep {
    pub async fn run(self) -> Infallible {
        if self.0.pen.span.start != self.0.plan.whole.start {
            return std::future::pending().await;
        }
        let round = self.0.settings.flush_interval * FLUSHES_PER_ROUND;
        let warn = |result: Result<()>| {
            if let Err(error) = result {
                tracing::warn!(%error, "the redo log cannot be tidied now");
            }
        };
        // A compaction can take hours, and the manifest must stay short meanwhile.
        let shorten = async {
            loop {
                sleep(round).await;
                warn(self.fold(Kind::Log, Kind::Index).await);
                warn(self.fold(Kind::Index, Kind::Volume).await);
            }
        };
        let remove = async {
            let mut swept: Option<(Instant, Option<u64>)> = None;
            loop {
                sleep(round).await;
                let expired = self.expire().await;
                let newest = self.0.pen.manifest().writers.iter().map(|it| it.number).max();
                let is_clean =
                    |(at, then): (Instant, _)| then == newest && at.elapsed() < SWEEP_INTERVAL;
                if expired.is_err() || !swept.is_some_and(is_clean) {
                    swept = Some((Instant::now(), newest));
                    warn(self.sweep().await);
                }
                warn(expired);
            }
        };
        tokio::select! {
            never = shorten => never,
            never = remove => never,
        }
    }

    /// Moves the manifest's files of one kind, and its old gaps, into an index.
    async fn fold(&self, listed: Kind, kind: Kind) -> Result<()> {
        let (pen, manifest) = (&self.0.pen, self.0.pen.manifest());
        let files: Vec<_> =
            manifest.files.iter().filter(|file| file.kind == listed).cloned().collect();
        if files.len() < FILES_PER_INDEX {
            return Ok(());
        }
        let (resolved, mut gaps) = (manifest.resolved(), manifest.gaps.clone());
        let index = Index { files, gaps: gaps.split_through(resolved) };
        let entry = self.write_index(kind, &index).await?;
        let ranks: HashSet<_> = index.files.iter().map(Entry::rank).collect();
        let is_folded = pen.commit(|manifest| {
            let is_in = |file: &Entry| ranks.contains(&file.rank());
            let has_all = manifest.files.iter().filter(|file| is_in(file)).count() == ranks.len();
            if has_all {
                manifest.files.retain(|file| !is_in(file));
                manifest.files.insert(0, entry.clone());
                manifest.gaps.split_through(resolved);
            }
            has_all
        });
        if is_folded.await? { Ok(()) } else { pen.log.delete([entry.name()]).await }
    }

    async fn write_index(&self, kind: Kind, index: &Index) -> Result<Entry> {
        let (pen, content) = (&self.0.pen, sealed::encode(index));
        let files = index.files.iter().map(|file| (file.min_ts, file.max_ts));
        let ranges = files.chain(index.gaps.all().iter().copied());
        let (min_ts, max_ts) =
            ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let entry = Entry {
            max_ts,
            bytes: content.len() as u64,
            crc32c: Checksum::of([&content]),
            changes: index.files.iter().map(|file| file.changes).sum(),
            total_bytes: index.files.iter().map(|file| file.total_bytes).sum(),
            ..Entry::draft(kind, min_ts, pen.number, pen.next_file_number())
        };
        pen.log.files().put(&entry.name(), vec![content]).await?;
        Ok(entry)
    }

    /// Lets go of what neither the sink nor a restore within the retention needs.
    async fn expire(&self) -> Result<()> {
        let (pen, manifest) = (&self.0.pen, self.0.pen.manifest());
        let retention = self.0.settings.retention;
        let window_start = retention.map_or(Ts::MAX, |it| manifest.resolved().minus(it));
        let mut floor = manifest.checkpoint().min(window_start);
        let mut base = None;
        if old_bytes(&manifest, floor) == 0 {
            return Ok(());
        }
        if let Some(retention) = retention {
            if manifest.is_whole() && !compact::is_due(&manifest, floor, retention) {
                return Ok(());
            }
            // A restore to the start of the window stops at the cut before it.
            let cut = pen.log.cut_at(&manifest, floor).await?;
            let Some(cut) = cut.filter(|&cut| old_bytes(&manifest, cut) > 0) else { return Ok(()) };
            floor = cut;
            if manifest.is_whole() {
                let files = compact::compact(&self.0, &manifest, floor).await?;
                base = Some(
                    self.write_index(Kind::Index, &Index { files, ..Index::default() }).await?,
                );
            }
        }
        let dropped = pen.commit(|manifest| {
            let mut dropped = manifest.collect(floor);
            dropped.extend(std::mem::replace(&mut manifest.base, base.clone()));
            dropped
        });
        let dropped = pen.log.unfold(dropped.await?, |_| true).await?;
        pen.log.delete(dropped.names().collect::<Vec<_>>()).await
    }

    /// Removes what crashes left: files that never got into the manifest, unfinished uploads, and
    /// files that were taken out of it and not deleted.
    async fn sweep(&self) -> Result<()> {
        let pen = &self.0.pen;
        // In this order, every listed file's writer is known to the manifest, or is gone for good.
        let mut names: HashSet<_> = pen.log.files().list().await?.objects.into_iter().collect();
        let manifest = pen.refresh().await?;
        let roots = manifest.files.iter().chain(&manifest.base).cloned().collect();
        for name in pen.log.unfold(roots, |_| true).await?.names() {
            names.remove(&name);
        }
        let is_garbage = |name: Name| {
            manifest.writer(name.writer).is_none()
                || name.kind == Kind::Base
                || name.kind == Kind::Log && name.max_ts <= manifest.floor
        };
        names.retain(|name| Name::parse(name).is_some_and(is_garbage));
        pen.log.delete(names).await?;
        for name in pen.log.own().list().await?.objects {
            // If its writer is alive after all, it fails and writes another.
            if name.strip_prefix(MANIFEST).is_some_and(|rest| rest.starts_with('#')) {
                pen.log.own().delete(&name).await?;
            }
        }
        Ok(())
    }
}

/// What a floor at `ts` would free.
fn old_bytes(manifest: &Manifest, ts: Ts) -> u64 {
    manifest.files.iter().filter(|file| file.max_ts <= ts).map(|file| file.total_bytes).sum()
}
