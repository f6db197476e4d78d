//! Sorts changes by commit ts, in memory while they fit and on disk when they do not.
//!
//! Raw changes of one ts keep their arrival order. Transactional ones go by start ts and key, which
//! finds repeats without holding a whole transaction.

mod disk;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod memory;
pub(crate) mod record;
mod repeats;
mod shelf;
mod spool;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use spanfeed_core::{BatchBuilder, Budget, Change, Lease, Mode, Ts};

use self::disk::{BLOCK_BYTES, DiskRun, RunWriter};
use self::memory::MemoryRun;
use self::record::Record;
use self::repeats::Repeats;
pub use self::shelf::{Segment, Shelf, Slot};
pub use self::spool::Spool;

/// Keeps the pause for sorting one run short.
const RUN_BYTES_MAX: usize = 64 << 20;
const BATCH_BYTES: usize = 256 << 10;
/// A start ts and a usual key.
const RANK_BYTES: usize = 64;

/// Where sorters may put files, and how many bytes of them in all.
#[derive(Clone, Debug, Default)]
pub struct Spill {
    pub directory: PathBuf,
    pub disk: Budget,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SortError {
    /// The backlog fits neither in memory nor on disk.
    Full {
        /// A key from the middle of those seen.
        middle: Option<Vec<u8>>,
        /// The backlog's size: all of it if it was measured, else as far as it had come.
        bytes: u64,
    },
    /// A run cannot be read back. Its changes must come from the source again.
    Damaged(String),
    Unwritable(String),
}

pub(crate) struct Sorter {
    mode: Mode,
    /// The last batch ended in the middle of a ts.
    pub parted: bool,
    /// Takes what arrives, and is newer than every other run.
    open: MemoryRun,
    /// Sorted, and oldest first, which is what keeps arrival order on a tie.
    runs: Vec<Run>,
    repeats: Repeats,
    spill: Spill,
    budget: Budget,
    lease: Lease,
}

enum Run {
    Memory(MemoryRun),
    Disk(DiskRun),
}

impl Spill {
    fn new_path(&self) -> PathBuf {
        // Sorters can share a directory, and one can outlive the start of its successor.
        static FILES_MADE: AtomicU64 = AtomicU64::new(0);
        self.directory.join(format!("{:08}.run", FILES_MADE.fetch_add(1, Ordering::Relaxed)))
    }
}

impl SortError {
    fn full() -> Self {
        Self::Full { middle: None, bytes: 0 }
    }
}

/// For those who cannot read their changes again, or a part at a time.
impl From<SortError> for spanfeed_core::Error {
    fn from(error: SortError) -> Self {
        match error {
            SortError::Full { .. } => Self::invalid(
                "the changes that wait for their turn fill the disk; free some, or raise --disk",
            ),
            SortError::Damaged(what) => Self::unavailable(format!(
                "a spill file is damaged ({what}); a restart reads its changes again"
            )),
            SortError::Unwritable(what) => {
                Self::invalid(format!("cannot write a spill file: {what}"))
            }
        }
    }
}

impl Sorter {
    pub fn new(mode: Mode, budget: &Budget, spill: Spill) -> Self {
        Self {
            mode,
            parted: false,
            open: MemoryRun::default(),
            runs: Vec::new(),
            repeats: Repeats::default(),
            spill,
            budget: budget.clone(),
            lease: budget.lease(0),
        }
    }

    /// Follow with [`Sorter::spill`] for as long as [`Sorter::is_over_budget`].
    pub fn push(&mut self, changes: &[Change]) {
        changes.iter().for_each(|change| self.open.push(&change.view()));
        self.pushed();
    }

    /// The same for commits whose prewrites are on the shelf.
    pub fn unshelve(&mut self, commits: Vec<(Change, Slot)>) -> Result<(), SortError> {
        shelf::complete(commits, |change| self.open.push(change))?;
        self.pushed();
        Ok(())
    }

    fn pushed(&mut self) {
        if self.open.memory_bytes() >= RUN_BYTES_MAX {
            self.seal();
        }
        self.account();
    }

    pub fn is_over_budget(&self) -> bool {
        self.memory_bytes() > self.budget.limit().saturating_sub(self.disk_runs_max() * BLOCK_BYTES)
    }

    /// Their blocks take a quarter of the budget, and records the rest.
    fn disk_runs_max(&self) -> usize {
        (self.budget.limit() / 4 / BLOCK_BYTES).clamp(4, 512)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.runs.iter().map(Run::disk_bytes).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.open.memory_bytes() + self.runs.iter().map(Run::memory_bytes).sum::<usize>()
    }

    /// Moves the largest run in memory to disk. After [`SortError::Full`] nothing is lost, and it
    /// can be tried again. Returns how many changes it moved.
    pub fn spill(&mut self) -> Result<usize, SortError> {
        if self.disk_runs() >= self.disk_runs_max() {
            self.compact()?;
        }
        self.seal();
        let largest = (0..self.runs.len()).max_by_key(|&index| self.runs[index].memory_bytes());
        let mut writer = self.new_writer()?;
        let mut changes = 0;
        if let Some(index) = largest
            && let Run::Memory(run) = &self.runs[index]
        {
            run.remaining().inspect(|_| changes += 1).try_for_each(|record| writer.push(record))?;
            self.runs[index] = Run::Disk(writer.finish()?);
        }
        self.account();
        Ok(changes)
    }

    /// Adds a batch of the changes up to `through` to `out`, parting those of one ts only in a
    /// large transaction. Returns whether there are more.
    pub fn release(&mut self, through: Ts, out: &mut BatchBuilder) -> Result<bool, SortError> {
        if self.open.lowest().is_some_and(|lowest| lowest <= through) {
            self.seal();
        }
        let (mode, repeats, mut last) = (self.mode, &mut self.repeats, None);
        let (out, mut more, mut parted) = (std::cell::RefCell::new(out), false, false);
        let go_on = |ts: Ts| {
            let cost = out.borrow().cost();
            parted = mode == Mode::Txn && cost >= 2 * BATCH_BYTES && last == Some(ts);
            more = parted || (ts <= through && cost >= BATCH_BYTES && last != Some(ts));
            last = Some(ts);
            if more || ts > through { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        merge(mode, &mut self.runs, go_on, |record| {
            let is_new = match mode {
                Mode::Raw => repeats.is_new(record),
                Mode::Txn | Mode::Table => repeats.is_new_in_rank(record),
            };
            if is_new {
                out.borrow_mut().push(record.change());
            }
            Ok(())
        })?;
        self.parted = parted;
        self.runs.retain(|run| run.next_ts().is_some());
        self.account();
        Ok(more)
    }

    fn seal(&mut self) {
        if self.open.lowest().is_some() {
            self.open.sort(self.mode);
            self.runs.push(Run::Memory(std::mem::take(&mut self.open)));
        }
    }

    /// Merges the smallest stretch of neighbouring runs, since each disk run costs a block of memory.
    fn compact(&mut self) -> Result<(), SortError> {
        let on_disk: Vec<_> =
            (0..self.runs.len()).filter(|&index| self.runs[index].disk_bytes() > 0).collect();
        let size = |runs: &[Run]| {
            runs.iter().map(|run| run.disk_bytes() + run.memory_bytes() as u64).sum::<u64>()
        };
        let stretches = on_disk
            .windows((self.disk_runs_max() / 2).min(on_disk.len()).min(16))
            .map(|some| some[0]..=some[some.len() - 1]);
        let stretch = stretches
            .min_by_key(|stretch| size(&self.runs[stretch.clone()]))
            .expect("there are enough runs");
        // Merging consumes the runs, so it must not start unless it can finish.
        let needed = size(&self.runs[stretch.clone()]);
        if self.spill.disk.used() as u64 + needed + needed / 64 > self.spill.disk.limit() as u64 {
            return Err(SortError::full());
        }
        let mut writer = self.new_writer()?;
        let merged = merge(
            self.mode,
            &mut self.runs[stretch.clone()],
            |_| ControlFlow::Continue(()),
            |record| writer.push(record),
        );
        let run = merged.and_then(|()| writer.finish()).map_err(|error| match error {
            SortError::Full { .. } => {
                SortError::Damaged("the disk filled up while runs were merged".into())
            }
            other => other,
        })?;
        self.runs.splice(stretch, [Run::Disk(run)]);
        Ok(())
    }

    fn new_writer(&self) -> Result<RunWriter, SortError> {
        RunWriter::create(self.spill.new_path(), self.spill.disk.clone())
    }

    fn disk_runs(&self) -> usize {
        self.runs.iter().filter(|run| matches!(run, Run::Disk(_))).count()
    }

    fn account(&mut self) {
        self.lease.resize(self.memory_bytes() + self.disk_runs() * BLOCK_BYTES);
    }
}

/// Gives `take` the records of `runs` by ts, then by rank or by run, while `go_on` allows the next ts.
fn merge(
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
    fn next_ts(&self) -> Option<Ts> {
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

    fn memory_bytes(&self) -> usize {
        if let Self::Memory(run) = self { run.memory_bytes() } else { 0 }
    }

    fn disk_bytes(&self) -> u64 {
        if let Self::Disk(run) = self { run.bytes } else { 0 }
    }
}
