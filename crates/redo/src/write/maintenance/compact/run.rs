//! The files that a compaction writes: the runs of its sorts, and the base itself.

use spanfeed_core::{ChangeRef, Result, Ts};

use crate::Log;
use crate::format::block::{self, BLOCK_BYTES, SIGNATURE};
use crate::format::record::Record;
use crate::format::{Checksum, FileEntry, FileKind};
use crate::write::shared::Shared;

/// Files whose records read back in the order that they were written.
pub(in crate::write::maintenance) type Run = Vec<FileEntry>;

pub(super) struct Compaction<'a> {
    pub shared: &'a Shared,
    pub floor: Ts,
    pub memory_bytes: usize,
}

/// It takes a quarter of the compaction's memory. The ts of its records must not go back.
pub(super) struct RunWriter<'a> {
    compaction: &'a Compaction<'a>,
    run: Run,
    /// The open file, from its first record on.
    entry: Option<FileEntry>,
    file: Vec<u8>,
    block: Vec<u8>,
}

impl Compaction<'_> {
    pub fn log(&self) -> &Log {
        &self.shared.manifest_writer.log
    }

    pub async fn delete(&self, runs: &[Run]) -> Result<()> {
        let names = Vec::from_iter(runs.iter().flatten().map(FileEntry::name));
        self.log().delete(names).await
    }
}

impl<'a> RunWriter<'a> {
    pub fn new(compaction: &'a Compaction<'a>) -> Self {
        Self { compaction, run: Vec::new(), entry: None, file: Vec::new(), block: Vec::new() }
    }

    pub async fn push(&mut self, change: ChangeRef<'_>) -> Result<()> {
        self.make_room(record_bytes(change)).await?;
        self.append(change);
        Ok(())
    }

    /// Ends the block, and perhaps the file, unless records of so many bytes fit.
    pub async fn make_room(&mut self, bytes: usize) -> Result<()> {
        if self.block.len() + bytes > BLOCK_BYTES {
            self.end_block();
            if self.file.len() + 2 * BLOCK_BYTES > self.file_bytes_max() {
                self.end_file().await?;
            }
            // The feed shares these threads.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Whether the next record is the first of a file.
    pub fn is_between_files(&self) -> bool {
        self.entry.is_none()
    }

    /// For a record that [`RunWriter::make_room`] has counted.
    pub fn append(&mut self, change: ChangeRef<'_>) {
        let manifest_writer = &self.compaction.shared.manifest_writer;
        let entry = self.entry.get_or_insert_with(|| {
            let number = manifest_writer.next_file_number();
            FileEntry::draft(FileKind::Base, change.ts, manifest_writer.number, number)
        });
        entry.max_ts = change.ts;
        entry.changes += 1;
        Record { change, repeat: false }.append_to(&mut self.block);
    }

    pub async fn finish(mut self) -> Result<Run> {
        self.end_block();
        self.end_file().await?;
        Ok(self.run)
    }

    fn file_bytes_max(&self) -> usize {
        (self.compaction.memory_bytes / 4).min(self.compaction.shared.settings.file_bytes_max)
    }

    fn end_block(&mut self) {
        if self.block.is_empty() {
            return;
        }
        if self.file.is_empty() {
            self.file.reserve_exact(self.file_bytes_max());
            self.file.extend_from_slice(&SIGNATURE);
        }
        block::pack(&self.block, self.compaction.shared.settings.lz4, &mut self.file);
        self.block.clear();
    }

    async fn end_file(&mut self) -> Result<()> {
        let Some(mut entry) = self.entry.take() else { return Ok(()) };
        let file = std::mem::take(&mut self.file);
        entry.bytes = file.len() as u64;
        entry.total_bytes = entry.bytes;
        entry.crc32c = Checksum::of([&file]);
        let parts = self.compaction.shared.settings.parts;
        self.compaction.log().files().upload(&entry.name(), vec![file.into()], parts).await?;
        self.run.push(entry);
        Ok(())
    }
}

pub(super) fn record_bytes(change: ChangeRef<'_>) -> usize {
    Record { change, repeat: false }.size()
}
