//! Sorted runs, wherever they lie, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::ControlFlow;

use spanfeed_core::{Mode, Ts};

use super::disk::DiskRun;
use super::error::SortError;
use super::memory::MemoryRun;
use super::record::Record;

/// A start ts and a usual key.
const RANK_BYTES: usize = 64;

pub(super) enum Run {
    Memory(MemoryRun),
    Disk(DiskRun),
}

/// Gives `take` the records of `runs` by ts, then by rank or by run, while `go_on` allows the next ts.
pub(super) fn merge(
    mode: Mode,
    runs: &mut [Run],
    mut go_on: impl FnMut(Ts) -> ControlFlow<()>,
    mut take: impl FnMut(Record<'_>) -> Result<(), SortError>,
) -> Result<(), SortError> {
    // A rank stays empty until its ts is due. It then sorts first, so all that tie are read first.
    let heads = runs.iter().enumerate();
    // With no buffer, an empty rank would point nowhere, and be very slow to compare.
    let rank = || Vec::with_capacity(RANK_BYTES);
    let heads = heads.filter_map(|(index, run)| Some(Reverse((run.next_ts()?, rank(), index))));
    let mut heads: BinaryHeap<_> = heads.collect();
    while let Some(mut head) = heads.peek_mut()
        && go_on(head.0.0).is_continue()
    {
        let Reverse((ts, rank, index)) = &mut *head;
        let run = &mut runs[*index];
        if mode == Mode::Txn && rank.is_empty() {
            run.write_next_rank(rank)?;
            continue;
        }
        match run {
            Run::Memory(run) => take(run.pop())?,
            Run::Disk(run) => run.pop(&mut take)??,
        }
        match run.next_ts() {
            Some(next) if next == *ts && mode == Mode::Txn => run.write_next_rank(rank)?,
            Some(next) => {
                *ts = next;
                rank.clear();
            }
            None => drop(PeekMut::pop(head)),
        }
    }
    Ok(())
}

impl Run {
    #[inline]
    pub fn next_ts(&self) -> Option<Ts> {
        match self {
            Self::Memory(run) => run.next_ts(),
            Self::Disk(run) => run.next_ts(),
        }
    }

    #[inline]
    fn write_next_rank(&mut self, out: &mut Vec<u8>) -> Result<(), SortError> {
        match self {
            Self::Memory(run) => run.peek().write_rank(out),
            Self::Disk(run) => run.peek(|record| record.write_rank(out))?,
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        if let Self::Memory(run) = self { run.memory_bytes() } else { 0 }
    }

    pub fn ahead_bytes(&self) -> usize {
        if let Self::Disk(run) = self { run.ahead_bytes() } else { 0 }
    }

    pub fn disk_bytes(&self) -> u64 {
        if let Self::Disk(run) = self { run.bytes } else { 0 }
    }
}
