//! Folds the oldest changes of an archive into its base, so that their files can go.
//!
//! It is a merge sort by key, with its runs in the storage. Every record of a run has the new
//! floor as its ts, so a run reads back in the order that it was written.

use std::time::Duration;

use spanfeed_core::{ChangeRef, Op, Result, Ts};

use crate::Merge;
use crate::format::block::{self, BLOCK_BYTES, SIGNATURE};
use crate::format::record::Record;
use crate::format::{Checksum, FileEntry, FileKind, Manifest};
use crate::write::shared::Shared;

const RUNS_PER_MERGE: usize = 16;
/// A compaction takes a quarter of the log's budget.
const PER_BUDGET: usize = 4;
const MEMORY_BYTES_MIN: usize = 256 << 10;

/// Files in key order, with each key once.
type Run = Vec<FileEntry>;

struct Compaction<'a> {
    shared: &'a Shared,
    floor: Ts,
    memory_bytes: usize,
}

struct RunWriter<'a> {
    of: &'a Compaction<'a>,
    run: Run,
    file: Vec<u8>,
    block: Vec<u8>,
    changes: u64,
}

/// Each compaction writes the whole base again, so it waits until it frees a fair share of that.
pub(super) fn is_due(manifest: &Manifest, floor: Ts, retention: Duration) -> bool {
    let base_bytes = manifest.base.as_ref().map_or(0, |base| base.total_bytes);
    let is_worthwhile = manifest.bytes_through(floor) >= base_bytes / 2;
    let wait = if is_worthwhile { retention / 2 } else { retention.saturating_mul(4) };
    floor.since(manifest.floor) >= wait
}

/// Writes the base for `floor`, which must be a consistent point.
pub(super) async fn compact(shared: &Shared, manifest: &Manifest, floor: Ts) -> Result<Run> {
    let budget = &shared.plan.file_budget;
    let log = &shared.manifest_writer.log;
    let memory_bytes = (budget.limit() / PER_BUDGET).max(MEMORY_BYTES_MIN);
    let _lease = budget.lease(memory_bytes);
    let compaction = Compaction { shared, floor, memory_bytes };
    let files = log.catalog(manifest, manifest.floor, floor).await?.files;
    let changes = Merge::new(log, files, manifest.floor, floor, memory_bytes / 4);
    let mut runs = compaction.sort(changes).await?;
    while runs.len() >= RUNS_PER_MERGE {
        let mut merged = Vec::new();
        for group in runs.chunks(RUNS_PER_MERGE) {
            merged.push(compaction.merge(None, group).await?);
        }
        runs = merged;
    }
    compaction.merge(Some(log.base(manifest).await?), &runs).await
}

impl Compaction<'_> {
    /// Runs from the oldest to the newest.
    async fn sort(&self, mut changes: Merge) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        let mut records = Vec::new();
        let mut starts = Vec::new();
        records.reserve_exact(self.memory_bytes / 2);
        let mut has_more = changes.advance().await?;
        while has_more {
            while has_more
                && records.len() + starts.len() * 16 + BLOCK_BYTES < self.memory_bytes / 2
            {
                starts.push(records.len());
                self.restamp(changes.change()).append_to(&mut records);
                has_more = changes.advance().await?;
            }
            let at = |start: usize| Record::first(&records[start..]).expect("we wrote it").0;
            starts.sort_unstable_by(|a, b| at(*a).change.key.cmp(at(*b).change.key).then(b.cmp(a)));
            starts.dedup_by_key(|start| at(*start).change.key);
            let mut writer = RunWriter::new(self);
            for start in starts.drain(..) {
                writer.push(at(start)).await?;
            }
            runs.push(writer.finish().await?);
            records.clear();
        }
        Ok(runs)
    }

    /// Keeps each key's newest value, and deletes `runs`. Together with the old `base` nothing
    /// older is left, and so deleted and expired keys can go.
    async fn merge(&self, base: Option<Run>, runs: &[Run]) -> Result<Run> {
        let log = &self.shared.manifest_writer.log;
        let mut inputs = Vec::new();
        let memory_bytes = self.memory_bytes / 2 / RUNS_PER_MERGE;
        for run in base.iter().chain(runs) {
            let mut input = Merge::new(log, run.clone(), Ts::ZERO, Ts::MAX, memory_bytes);
            if input.advance().await? {
                inputs.push(input);
            }
        }
        let mut writer = RunWriter::new(self);
        let mut key = Vec::new();
        while let Some(change) = inputs.iter().rev().map(Merge::change).min_by_key(|it| it.key) {
            let has_expired = (1..=self.floor.unix_secs()).contains(&change.expires_at);
            if base.is_none() || change.op == Op::Put && !has_expired {
                writer.push(self.restamp(change)).await?;
            }
            change.key.clone_into(&mut key);
            for index in (0..inputs.len()).rev() {
                if inputs[index].change().key == key && !inputs[index].advance().await? {
                    inputs.remove(index);
                }
            }
        }
        let merged = writer.finish().await?;
        log.delete(runs.iter().flatten().map(FileEntry::name).collect::<Vec<_>>()).await?;
        Ok(merged)
    }

    /// As a copy at the floor would have given it.
    fn restamp<'c>(&self, change: ChangeRef<'c>) -> Record<'c> {
        let start_ts = if change.start_ts == Ts::ZERO { Ts::ZERO } else { self.floor };
        let change = ChangeRef { ts: self.floor, start_ts, old_value: &[], ..change };
        Record { change, repeat: false }
    }
}

impl<'a> RunWriter<'a> {
    fn new(of: &'a Compaction<'a>) -> Self {
        Self { of, run: Vec::new(), file: Vec::new(), block: Vec::new(), changes: 0 }
    }

    async fn push(&mut self, record: Record<'_>) -> Result<()> {
        if self.block.len() + record.size() > BLOCK_BYTES {
            self.end_block();
            if self.file.len() + 2 * BLOCK_BYTES > self.file_bytes_max() {
                self.end_file().await?;
            }
            // The feed shares these threads.
            tokio::task::yield_now().await;
        }
        record.append_to(&mut self.block);
        self.changes += 1;
        Ok(())
    }

    async fn finish(mut self) -> Result<Run> {
        self.end_block();
        self.end_file().await?;
        Ok(self.run)
    }

    fn file_bytes_max(&self) -> usize {
        (self.of.memory_bytes / 4).min(self.of.shared.settings.file_bytes_max)
    }

    fn end_block(&mut self) {
        if self.block.is_empty() {
            return;
        }
        if self.file.is_empty() {
            self.file.reserve_exact(self.file_bytes_max());
            self.file.extend_from_slice(&SIGNATURE);
        }
        block::pack(&self.block, self.of.shared.settings.lz4, &mut self.file);
        self.block.clear();
    }

    async fn end_file(&mut self) -> Result<()> {
        let Shared { manifest_writer, settings, .. } = self.of.shared;
        let file = std::mem::take(&mut self.file);
        if file.is_empty() {
            return Ok(());
        }
        let entry = FileEntry {
            bytes: file.len() as u64,
            total_bytes: file.len() as u64,
            crc32c: Checksum::of([&file]),
            changes: std::mem::take(&mut self.changes),
            ..FileEntry::draft(
                FileKind::Base,
                self.of.floor,
                manifest_writer.number,
                manifest_writer.next_file_number(),
            )
        };
        manifest_writer
            .log
            .files()
            .upload(&entry.name(), vec![file.into()], settings.parts)
            .await?;
        self.run.push(entry);
        Ok(())
    }
}
