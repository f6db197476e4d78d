//! Changes put aside, to come back in the same order.

use spanfeed_core::ChangeRef;

use super::disk::{DiskRun, Route, RunWriter};
use super::error::SortError;
use super::record::{self, Record};
use super::spill::Spill;

const MEMORY_BYTES: usize = 256 << 10;

/// Fill it, empty it, and use it again. Only a large transaction takes it to disk.
pub struct Spool {
    spill: Spill,
    /// Newer than what is on disk.
    records: Vec<u8>,
    taken_bytes: usize,
    writer: Option<RunWriter>,
    run: Option<DiskRun>,
}

impl Spool {
    pub fn new(spill: Spill) -> Self {
        Self { spill, records: Vec::new(), taken_bytes: 0, writer: None, run: None }
    }

    #[inline]
    pub fn push(&mut self, change: &ChangeRef<'_>) -> Result<(), SortError> {
        if self.records.len() + record::size(change) < MEMORY_BYTES {
            record::append(&mut self.records, change);
            return Ok(());
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(self.spill.new_writer(Route::Cached)?),
        };
        let mut rest = &self.records[..];
        while !rest.is_empty() {
            let record = Record::first(rest);
            rest = &rest[record.0.len()..];
            writer.push(record)?;
        }
        self.records.clear();
        writer.push_alone(change)
    }

    /// Gives the oldest change to `take`. False if there is none.
    #[inline]
    pub fn pop(&mut self, take: impl FnOnce(ChangeRef<'_>)) -> Result<bool, SortError> {
        if let Some(writer) = self.writer.take() {
            self.run = Some(writer.finish()?);
        }
        self.run.take_if(|run| run.next_ts().is_none());
        if let Some(run) = &mut self.run {
            run.pop(|record| take(record.change()))?;
        } else if self.taken_bytes < self.records.len() {
            let record = Record::first(&self.records[self.taken_bytes..]);
            self.taken_bytes += record.0.len();
            take(record.change());
        } else {
            self.records.clear();
            self.taken_bytes = 0;
            return Ok(false);
        }
        Ok(true)
    }
}
