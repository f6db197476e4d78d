//! Many files as one stream in ts order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use spanfeed_core::{ChangeRef, Mode, Result, Ts};

use crate::Log;
use crate::format::table_record::TableRecord;
use crate::format::{FileEntry, FileKind};
use crate::log::AT_ONCE;
use crate::reader::{self, Reader};

/// A file is opened only when the stream reaches it, so memory depends on how many overlap: about
/// one for each span that wrote at the same time.
pub struct Merge {
    log: Log,
    after: Ts,
    through: Ts,
    chunk_bytes: usize,
    ahead_max: usize,
    waiting: VecDeque<FileEntry>,
    /// The next files, whose first chunks are on their way.
    ahead: VecDeque<Reader>,
    /// The present change is that of the last.
    #[allow(clippy::vec_box, reason = "they change places at almost every step")]
    open: Vec<Box<Reader>>,
    finished_bytes: u64,
    of_tables: bool,
    has_whole_base: bool,
}

impl Merge {
    /// The changes after `after` and up to `through`, and the whole of any base file.
    pub fn new(
        log: &Log,
        mut files: Vec<FileEntry>,
        after: Ts,
        through: Ts,
        memory_bytes: usize,
    ) -> Self {
        files.retain(|file| file.changes > 0);
        files.sort_unstable_by_key(|file| (file.min_ts, file.rank()));
        let ahead_max = (memory_bytes >> 20).clamp(1, AT_ONCE);
        Self {
            log: log.clone(),
            after,
            through,
            chunk_bytes: reader::chunk_bytes(memory_bytes, 2 * overlap(&files) + ahead_max),
            ahead_max,
            waiting: files.into(),
            ahead: VecDeque::new(),
            open: Vec::new(),
            finished_bytes: 0,
            of_tables: false,
            has_whole_base: true,
        }
    }

    /// In table mode a schema counts however old it is, and a DDL follows all rows of its ts.
    #[must_use]
    pub fn in_mode(self, mode: Mode) -> Self {
        Self { of_tables: mode == Mode::Table, ..self }
    }

    /// For a reader that has the base up to `after`. That of tables has changes of many ts.
    #[must_use]
    pub fn resuming(self) -> Self {
        Self { has_whole_base: false, ..self }
    }

    /// Moves to the next change. False at the end.
    pub async fn advance(&mut self) -> Result<bool> {
        if let Some(reader) = self.open.pop() {
            self.step(reader).await?;
        }
        loop {
            while self.ahead.len() < self.ahead_max
                && let Some(entry) = self.waiting.pop_front()
            {
                self.ahead.push_back(Reader::open(&self.log, entry, self.chunk_bytes));
            }
            let present = self.open.last().map(|reader| self.place(reader));
            let is_due = |next: &mut Reader| {
                present.is_none_or(|present| (next.ts(), false, next.entry.rank()) < present)
            };
            match self.ahead.pop_front_if(is_due) {
                Some(reader) => self.step(Box::new(reader)).await?,
                None => return Ok(present.is_some()),
            }
        }
    }

    /// The change that [`Merge::advance`] moved to.
    #[inline]
    pub fn change(&self) -> ChangeRef<'_> {
        self.open.last().expect("advance has found a change").record().change
    }

    /// The last ts of the present change's file.
    pub(crate) fn file_end(&self) -> Ts {
        self.open.last().expect("advance has found a change").entry.max_ts
    }

    /// The size of the files that are done with.
    pub fn finished_bytes(&self) -> u64 {
        self.finished_bytes
    }

    async fn step(&mut self, mut reader: Box<Reader>) -> Result<()> {
        while reader.advance().await? && reader.ts() <= self.through {
            let is_new = reader.ts() > self.after
                || self.has_whole_base && reader.entry.kind == FileKind::Base
                || matches!(self.table_record(&reader), Some(TableRecord::Schema { .. }));
            if is_new && !reader.record().repeat {
                let at = self.open.partition_point(|other| self.place(other) > self.place(&reader));
                self.open.insert(at, reader);
                return Ok(());
            }
        }
        self.finished_bytes += reader.entry.bytes;
        Ok(())
    }

    #[inline]
    fn table_record(&self, reader: &Reader) -> Option<TableRecord> {
        self.of_tables.then(|| TableRecord::of(reader.record().change.key))
    }

    #[inline]
    fn place(&self, reader: &Reader) -> (Ts, bool, (u64, u64)) {
        (
            reader.ts(),
            matches!(self.table_record(reader), Some(TableRecord::Ddl { .. })),
            reader.entry.rank(),
        )
    }
}

/// The most of the sorted `files` that are open at once.
fn overlap(files: &[FileEntry]) -> usize {
    let mut ends = BinaryHeap::new();
    let mut most = 1;
    for file in files {
        while ends.peek().is_some_and(|&Reverse(end)| end < (file.min_ts, file.rank())) {
            ends.pop();
        }
        ends.push(Reverse((file.max_ts, file.rank())));
        most = most.max(ends.len());
    }
    most
}
