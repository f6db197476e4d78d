//! Sorts changes by commit ts, in memory while they fit and on disk when they do not.
//!
//! Raw changes of one ts keep their arrival order. Transactional ones go by start ts and key, which
//! finds repeats without holding a whole transaction.

mod disk;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod memory;
mod prewrite_spill;
pub(crate) mod record;
mod repeats;
mod run;
mod spill;
mod spool;
#[cfg(test)]
mod tests;

use std::ops::{ControlFlow, RangeInclusive};

use spanfeed_core::{BatchBuilder, Budget, Change, Lease, Mode, Ts};

use self::disk::{BLOCK_BYTES, DiskRun, Route};
pub use self::error::SortError;
use self::memory::MemoryRun;
pub use self::prewrite_spill::{PrewriteSpill, Segment, Slot};
use self::repeats::Repeats;
use self::run::{Run, merge};
pub use self::spill::Spill;
pub use self::spool::Spool;

/// Keeps the pause for sorting one run short.
const RUN_BYTES_MAX: usize = 64 << 20;
/// Within these sizes, a backlog's run is an eighth of what is on disk.
const BACKLOG_RUN_BYTES_MIN: usize = 16 << 20;
const BACKLOG_RUN_BYTES_MAX: usize = 48 << 20;
/// Reading a run in smaller steps is better left to the cache, and larger ones gain nothing.
const AHEAD_BYTES: RangeInclusive<usize> = 128 << 10..=512 << 10;
const BATCH_BYTES: usize = 256 << 10;

pub(crate) struct Sorter {
    mode: Mode,
    /// The last batch ended in the middle of a ts.
    pub is_mid_transaction: bool,
    /// Nothing has been released yet, so what it holds comes from scans, and may have no end.
    is_backlog: bool,
    /// Writing a backlog out early has failed.
    keeps_backlog: bool,
    /// Takes what arrives, and is newer than every other run.
    open: MemoryRun,
    /// Sorted, and oldest first, which is what keeps arrival order on a tie.
    runs: Vec<Run>,
    repeats: Repeats,
    spill: Spill,
    budget: Budget,
    lease: Lease,
}

impl Sorter {
    pub fn new(mode: Mode, budget: &Budget, spill: Spill) -> Self {
        Self {
            mode,
            is_mid_transaction: false,
            is_backlog: true,
            keeps_backlog: false,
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

    /// The same for commits whose prewrites were spilled.
    pub fn push_spilled(&mut self, commits: Vec<(Change, Slot)>) -> Result<(), SortError> {
        prewrite_spill::complete(commits, |change| self.open.push(change))?;
        self.pushed();
        Ok(())
    }

    fn pushed(&mut self) {
        if self.open.memory_bytes() >= RUN_BYTES_MAX && !self.has_backlog_run() {
            self.seal();
        }
        self.account();
    }

    pub fn is_over_budget(&self) -> bool {
        let buffer_bytes = self.disk_runs_max() * BLOCK_BYTES + self.ahead_bytes();
        self.memory_bytes() > self.budget.limit().saturating_sub(buffer_bytes)
    }

    /// Whether to call [`Sorter::spill_backlog`]. Filling a little memory again and again costs
    /// less CPU than filling the budget once. It is done only while the disk has room to spare.
    pub fn has_backlog_run(&self) -> bool {
        let disk = &self.spill.disk;
        let bytes = self.open.record_bytes();
        self.is_backlog
            && !self.keeps_backlog
            && bytes >= BACKLOG_RUN_BYTES_MIN
            && bytes >= BACKLOG_RUN_BYTES_MAX.min(self.disk_bytes() as usize / 8)
            && disk.used() + bytes <= disk.limit() / 8
            && self.disk_runs() < self.disk_runs_max() / 2
    }

    /// Moves the open run to disk, and returns how many changes that was. If it cannot, they and
    /// the rest of the backlog stay in memory for as long as they fit.
    pub fn spill_backlog(&mut self) -> Option<usize> {
        self.open.sort(self.mode);
        let written = self.write(&self.open).ok();
        self.keeps_backlog = written.is_none();
        let (run, changes) = written?;
        self.runs.push(Run::Disk(run));
        self.open.reuse();
        self.account();
        Some(changes)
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
        let mut changes = 0;
        if let Some(index) = largest
            && let Run::Memory(run) = &self.runs[index]
        {
            let written;
            (written, changes) = self.write(run)?;
            self.runs[index] = Run::Disk(written);
        }
        self.account();
        Ok(changes)
    }

    fn write(&self, run: &MemoryRun) -> Result<(DiskRun, usize), SortError> {
        let mut writer = self.spill.new_writer(self.route(run.record_bytes() as u64))?;
        let mut changes = 0;
        for record in run.remaining() {
            writer.push(record)?;
            changes += 1;
        }
        Ok((writer.finish()?, changes))
    }

    fn route(&self, run_bytes: u64) -> Route {
        let is_large = run_bytes >= BACKLOG_RUN_BYTES_MIN as u64;
        if self.is_backlog && is_large { Route::Uncached } else { Route::Cached }
    }

    /// Adds a batch of the changes up to `through` to `out`, splitting those of one ts only in a
    /// large transaction. Returns whether there are more.
    pub fn release(&mut self, through: Ts, out: &mut BatchBuilder) -> Result<bool, SortError> {
        if std::mem::take(&mut self.is_backlog) {
            self.open.shrink();
            self.share_ahead();
        }
        if self.open.lowest().is_some_and(|lowest| lowest <= through) {
            self.seal();
        }
        let mode = self.mode;
        let repeats = &mut self.repeats;
        let out = std::cell::RefCell::new(out);
        let mut last = None;
        let mut more = false;
        let mut is_mid_transaction = false;
        let go_on = |ts: Ts| {
            let cost = out.borrow().cost();
            is_mid_transaction = mode == Mode::Txn && cost >= 2 * BATCH_BYTES && last == Some(ts);
            more = is_mid_transaction || (ts <= through && cost >= BATCH_BYTES && last != Some(ts));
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
        self.is_mid_transaction = is_mid_transaction;
        self.runs.retain(|run| run.next_ts().is_some());
        self.account();
        Ok(more)
    }

    /// Shares out what memory is free, up to an eighth of the budget, for reading uncached runs.
    fn share_ahead(&mut self) {
        let limit = self.budget.limit();
        let block_bytes = self.disk_runs_max() * BLOCK_BYTES;
        let free_bytes = limit.saturating_sub(self.memory_bytes() + block_bytes).min(limit / 8);
        let runs = Vec::from_iter(self.runs.iter_mut().filter_map(|run| match run {
            Run::Disk(run) if run.route == Route::Uncached => Some(run),
            _ => None,
        }));
        let share = free_bytes.checked_div(runs.len()).filter(|it| it >= AHEAD_BYTES.start());
        let step_bytes = share.map(|share| (1 << share.ilog2()).min(*AHEAD_BYTES.end()));
        runs.into_iter().for_each(|run| run.read_ahead(step_bytes));
    }

    fn seal(&mut self) {
        self.open.shrink();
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
        let mut writer = self.spill.new_writer(self.route(needed))?;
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

    fn ahead_bytes(&self) -> usize {
        self.runs.iter().map(Run::ahead_bytes).sum()
    }

    fn disk_runs(&self) -> usize {
        self.runs.iter().filter(|run| matches!(run, Run::Disk(_))).count()
    }

    fn account(&mut self) {
        self.lease
            .resize(self.memory_bytes() + self.disk_runs() * BLOCK_BYTES + self.ahead_bytes());
    }
}
