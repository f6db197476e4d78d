//! A merge sort by key, with its runs in the storage. Of each key it keeps the last record.
//!
//! Every record of a run has the new floor as its ts, so a run reads back in key order.

use spanfeed_core::{ChangeRef, Result, Ts};

use super::run::{Compaction, Run, RunWriter};
use crate::Merge;
use crate::format::block::BLOCK_BYTES;
use crate::format::record::Record;

const RUNS_PER_MERGE: usize = 16;

/// It takes half of the compaction's memory, beside that of a [`RunWriter`].
pub(super) struct Sorter<'a> {
    compaction: &'a Compaction<'a>,
    records: Vec<u8>,
    /// Where each record begins.
    starts: Vec<usize>,
    /// From the oldest to the newest.
    runs: Vec<Run>,
}

/// Reads runs together, in key order.
pub(super) struct SortedRuns {
    /// Those that have not ended, from the oldest to the newest.
    inputs: Vec<Merge>,
    key: Vec<u8>,
}

impl<'a> Sorter<'a> {
    pub fn new(compaction: &'a Compaction<'a>) -> Self {
        let records = Vec::with_capacity(compaction.memory_bytes / 2);
        Self { compaction, records, starts: Vec::new(), runs: Vec::new() }
    }

    pub async fn push(&mut self, change: ChangeRef<'_>) -> Result<()> {
        let used_bytes = self.records.len() + self.starts.len() * 16;
        if used_bytes + BLOCK_BYTES >= self.compaction.memory_bytes / 2 {
            self.write_run().await?;
        }
        self.starts.push(self.records.len());
        let change = ChangeRef { ts: self.compaction.floor, ..change };
        Record { change, repeat: false }.append_to(&mut self.records);
        Ok(())
    }

    /// Few enough runs to be read together, from the oldest to the newest.
    pub async fn finish(mut self) -> Result<Vec<Run>> {
        self.write_run().await?;
        let Self { compaction, records, starts, mut runs } = self;
        drop((records, starts));
        while runs.len() >= RUNS_PER_MERGE {
            let mut merged = Vec::new();
            for group in runs.chunks(RUNS_PER_MERGE) {
                merged.push(merge(compaction, group).await?);
            }
            runs = merged;
        }
        Ok(runs)
    }

    async fn write_run(&mut self) -> Result<()> {
        let Self { compaction, records, starts, runs } = self;
        let at = |start: usize| Record::first(&records[start..]).expect("we wrote it").0.change;
        starts.sort_unstable_by(|a, b| at(*a).key.cmp(at(*b).key).then(b.cmp(a)));
        starts.dedup_by_key(|start| at(*start).key);
        let mut writer = RunWriter::new(compaction);
        for start in starts.drain(..) {
            writer.push(at(start)).await?;
        }
        runs.push(writer.finish().await?);
        records.clear();
        Ok(())
    }
}

impl SortedRuns {
    /// `runs` go from the oldest to the newest.
    pub async fn open(
        compaction: &Compaction<'_>,
        runs: &[Run],
        memory_bytes: usize,
    ) -> Result<Self> {
        let run_bytes = memory_bytes / RUNS_PER_MERGE;
        let mut inputs = Vec::new();
        for run in runs {
            let mut input = Merge::new(compaction.log(), run.clone(), Ts::ZERO, Ts::MAX, run_bytes);
            if input.advance().await? {
                inputs.push(input);
            }
        }
        Ok(Self { inputs, key: Vec::new() })
    }

    /// The newest record of the lowest key that is left.
    pub fn peek(&self) -> Option<ChangeRef<'_>> {
        newest_of_lowest(&self.inputs)
    }

    /// Goes on to the next key.
    pub async fn advance(&mut self) -> Result<()> {
        let Self { inputs, key } = self;
        let Some(present) = newest_of_lowest(inputs) else { return Ok(()) };
        present.key.clone_into(key);
        for index in (0..inputs.len()).rev() {
            if inputs[index].change().key == key.as_slice() && !inputs[index].advance().await? {
                inputs.remove(index);
            }
        }
        Ok(())
    }
}

fn newest_of_lowest(inputs: &[Merge]) -> Option<ChangeRef<'_>> {
    inputs.iter().rev().map(Merge::change).min_by_key(|change| change.key)
}

/// Replaces `runs` with one.
async fn merge(compaction: &Compaction<'_>, runs: &[Run]) -> Result<Run> {
    let mut sorted = SortedRuns::open(compaction, runs, compaction.memory_bytes / 2).await?;
    let mut writer = RunWriter::new(compaction);
    while let Some(change) = sorted.peek() {
        writer.push(change).await?;
        sorted.advance().await?;
    }
    let merged = writer.finish().await?;
    compaction.delete(runs).await?;
    Ok(merged)
}
