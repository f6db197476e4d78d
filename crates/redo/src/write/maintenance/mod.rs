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

use super::shared::Shared;
use crate::format::{Checksum, FileEntry, FileKind, Index, Name, sealed};
use crate::log::MANIFEST;

/// A round takes no request unless there is something to do.
const FLUSHES_PER_ROUND: u32 = 5;
/// Between sweeps, unless a writer has been deposed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// This many files become an index, and this many indexes a volume.
const FILES_PER_INDEX: usize = 64;

pub(super) struct Maintenance {
    pub shared: Arc<Shared>,
}

impl Maintenance {
    pub async fn run(self) -> Infallible {
        if self.shared.manifest_writer.span.start != self.shared.plan.whole.start {
            return std::future::pending().await;
        }
        let round = self.shared.settings.flush_interval * FLUSHES_PER_ROUND;
        let warn = |result: Result<()>| {
            if let Err(error) = result {
                tracing::warn!(%error, "the redo log cannot be tidied now");
            }
        };
        // A compaction can take hours, and the manifest must stay short meanwhile.
        let shorten = async {
            loop {
                sleep(round).await;
                warn(self.fold(FileKind::Log, FileKind::Index).await);
                warn(self.fold(FileKind::Index, FileKind::Volume).await);
            }
        };
        let remove = async {
            let mut swept: Option<(Instant, Option<u64>)> = None;
            loop {
                sleep(round).await;
                let expired = self.expire().await;
                let newest =
                    self.shared.manifest_writer.manifest().writers.iter().map(|it| it.number).max();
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
    async fn fold(&self, listed: FileKind, kind: FileKind) -> Result<()> {
        let manifest_writer = &self.shared.manifest_writer;
        let manifest = self.shared.manifest_writer.manifest();
        let files: Vec<_> =
            manifest.files.iter().filter(|file| file.kind == listed).cloned().collect();
        if files.len() < FILES_PER_INDEX {
            return Ok(());
        }
        let resolved = manifest.resolved();
        let mut gaps = manifest.gaps.clone();
        let index = Index { files, gaps: gaps.split_through(resolved) };
        let entry = self.write_index(kind, &index).await?;
        let ranks: HashSet<_> = index.files.iter().map(FileEntry::rank).collect();
        let is_folded = manifest_writer.commit(|manifest| {
            let is_in = |file: &FileEntry| ranks.contains(&file.rank());
            let has_all = manifest.files.iter().filter(|file| is_in(file)).count() == ranks.len();
            if has_all {
                manifest.files.retain(|file| !is_in(file));
                manifest.files.insert(0, entry.clone());
                manifest.gaps.split_through(resolved);
            }
            has_all
        });
        if is_folded.await? { Ok(()) } else { manifest_writer.log.delete([entry.name()]).await }
    }

    async fn write_index(&self, kind: FileKind, index: &Index) -> Result<FileEntry> {
        let manifest_writer = &self.shared.manifest_writer;
        let content = sealed::encode(index);
        let files = index.files.iter().map(|file| (file.min_ts, file.max_ts));
        let ranges = files.chain(index.gaps.all().iter().copied());
        let (min_ts, max_ts) =
            ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let entry = FileEntry {
            max_ts,
            bytes: content.len() as u64,
            crc32c: Checksum::of([&content]),
            changes: index.files.iter().map(|file| file.changes).sum(),
            total_bytes: index.files.iter().map(|file| file.total_bytes).sum(),
            ..FileEntry::draft(
                kind,
                min_ts,
                manifest_writer.number,
                manifest_writer.next_file_number(),
            )
        };
        manifest_writer.log.files().put(&entry.name(), vec![content]).await?;
        Ok(entry)
    }

    /// Lets go of what neither the sink nor a restore within the retention needs.
    async fn expire(&self) -> Result<()> {
        let manifest_writer = &self.shared.manifest_writer;
        let manifest = self.shared.manifest_writer.manifest();
        let retention = self.shared.settings.retention;
        let window_start = retention.map_or(Ts::MAX, |it| manifest.resolved().minus(it));
        let mut floor = manifest.checkpoint().min(window_start);
        let mut base = None;
        if manifest.bytes_through(floor) == 0 {
            return Ok(());
        }
        if let Some(retention) = retention {
            if manifest.is_whole() && !compact::is_due(&manifest, floor, retention) {
                return Ok(());
            }
            // A restore to the start of the window stops at the cut before it.
            let cut = manifest_writer.log.cut_at(&manifest, floor).await?;
            let Some(cut) = cut.filter(|&cut| manifest.bytes_through(cut) > 0) else {
                return Ok(());
            };
            floor = cut;
            if manifest.is_whole() {
                let files = compact::compact(&self.shared, &manifest, floor).await?;
                base = Some(
                    self.write_index(FileKind::Index, &Index { files, ..Index::default() }).await?,
                );
            }
        }
        let dropped = manifest_writer.commit(|manifest| {
            let mut dropped = manifest.collect(floor);
            dropped.extend(std::mem::replace(&mut manifest.base, base.clone()));
            dropped
        });
        let dropped = manifest_writer.log.unfold(dropped.await?, |_| true).await?;
        manifest_writer.log.delete(dropped.names().collect::<Vec<_>>()).await
    }

    /// Removes what crashes left: files that never got into the manifest, unfinished uploads, and
    /// files that were taken out of it and not deleted.
    async fn sweep(&self) -> Result<()> {
        let manifest_writer = &self.shared.manifest_writer;
        // In this order, every listed file's writer is known to the manifest, or is gone for good.
        let mut names: HashSet<_> =
            manifest_writer.log.files().list().await?.objects.into_iter().collect();
        let manifest = manifest_writer.refresh().await?;
        let roots = manifest.files.iter().chain(&manifest.base).cloned().collect();
        for name in manifest_writer.log.unfold(roots, |_| true).await?.names() {
            names.remove(&name);
        }
        let is_garbage = |name: Name| {
            manifest.writer(name.writer).is_none()
                || name.kind == FileKind::Base
                || name.kind == FileKind::Log && name.max_ts <= manifest.floor
        };
        names.retain(|name| Name::parse(name).is_some_and(is_garbage));
        manifest_writer.log.delete(names).await?;
        for name in manifest_writer.log.own().list().await?.objects {
            // If its writer is alive after all, it fails and writes another.
            if name.strip_prefix(MANIFEST).is_some_and(|rest| rest.starts_with('#')) {
                manifest_writer.log.own().delete(&name).await?;
            }
        }
        Ok(())
    }
}
