//! The sorter as a step before a sink.

use std::collections::VecDeque;
use std::sync::Arc;

use spanfeed_core::task::joined;
use spanfeed_core::{BatchBuilder, Budget, Change, Mode, Ts};
use spanfeed_sink::{Barrier, Input, Outbox};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use crate::metrics::SorterMetrics;
use crate::sorter::{Segment, Slot, SortError, Sorter, Spill, record};

const SAMPLES_MAX: usize = 128;

#[derive(Debug)]
pub enum SortCommand {
    Changes(Vec<Change>),
    /// Move these prewrites to disk.
    WriteSegment(Arc<Segment>),
    /// Commits without their values, each with its prewrite's slot in a segment.
    SpilledCommits(Vec<(Change, Slot)>),
    /// Send every change up to this ts, and then the barrier. No later change may be at or below it.
    Release(Ts, Barrier),
}

/// It goes on taking changes while a slow sink works off what has been released.
#[derive(Clone, Debug)]
pub struct SortStage {
    pub mode: Mode,
    pub spill: Spill,
    /// For changes that wait to be released, and for those on their way to the sink.
    pub sorting: Budget,
    pub released: Budget,
    pub sink: Outbox,
    /// When the disk is full, count the rest of the backlog before saying so.
    pub measure: bool,
    pub metrics: SorterMetrics,
}

/// Keys taken at even steps through the bytes that came in.
struct Samples {
    keys: Vec<Vec<u8>>,
    step_bytes: usize,
    bytes_since: usize,
}

impl SortStage {
    /// Runs until `commands` closes. What is not released by then is dropped, files included.
    pub async fn run(self, commands: UnboundedReceiver<SortCommand>) -> Result<(), SortError> {
        self.run_tracking(commands, &mut false).await
    }

    /// The same, for a caller that may cancel it and go on with the sink. `is_mid_transaction` says
    /// at all times whether the sink has only a part of the changes of one ts.
    pub async fn run_tracking(
        self,
        mut commands: UnboundedReceiver<SortCommand>,
        is_mid_transaction: &mut bool,
    ) -> Result<(), SortError> {
        let mut sorter = Sorter::new(self.mode, &self.sorting, self.spill.clone());
        let mut samples = Samples { keys: Vec::new(), step_bytes: 1, bytes_since: 0 };
        let mut releases = VecDeque::new();
        let mut disk_full = false;
        let mut waiting_since = None;
        loop {
            self.metrics.disk_bytes.set(sorter.disk_bytes() as i64);
            self.metrics.memory_bytes.set(sorter.memory_bytes() as i64);
            if !releases.is_empty() && self.released.is_full() {
                waiting_since.get_or_insert_with(Instant::now);
            }
            if sorter.has_backlog_run() {
                let spilled;
                (sorter, spilled) = off_thread(sorter, Sorter::spill_backlog).await;
                if let Some(changes) = spilled {
                    self.metrics.spilled.observe(changes as f64);
                }
                continue;
            }
            if sorter.is_over_budget() && !disk_full {
                let spilled;
                (sorter, spilled) = off_thread(sorter, Sorter::spill).await;
                disk_full = matches!(spilled, Err(SortError::Full { .. }));
                if !disk_full {
                    self.metrics.spilled.observe(spilled? as f64);
                } else if releases.is_empty() {
                    return Err(self.give_up(sorter, samples, commands).await);
                }
                continue;
            }
            tokio::select! {
                // With the disk full, input waits for the releases to make room.
                command = commands.recv(), if !disk_full => match command {
                    None => return Ok(()),
                    Some(SortCommand::Release(through, barrier)) => {
                        self.metrics.marks_taken.inc();
                        releases.push_back((through, barrier));
                    }
                    Some(SortCommand::Changes(changes)) => {
                        changes.iter().for_each(|change| samples.offer(change));
                        self.metrics.taken.inc_by(changes.len() as u64);
                        sorter.push(&changes);
                    }
                    Some(SortCommand::WriteSegment(segment)) => {
                        let written;
                        (sorter, written) = off_thread(sorter, move |_| segment.write()).await;
                        written?;
                    }
                    Some(SortCommand::SpilledCommits(commits)) => {
                        commits.iter().for_each(|(commit, _)| samples.offer(commit));
                        self.metrics.taken.inc_by(commits.len() as u64);
                        let read;
                        (sorter, read) = off_thread(sorter, |sorter| sorter.push_spilled(commits)).await;
                        read?;
                    }
                },
                () = self.released.room(), if !releases.is_empty() => {
                    if let Some(since) = waiting_since.take() {
                        self.metrics.waits.observe(since.elapsed().as_secs_f64());
                    }
                    let more;
                    (sorter, more) = self.release(sorter, releases[0].0).await?;
                    *is_mid_transaction = sorter.is_mid_transaction;
                    if !more && let Some((_, barrier)) = releases.pop_front() {
                        self.metrics.marks_released.inc();
                        self.sink.send(Input::Barrier(barrier));
                        disk_full = false;
                    }
                }
            }
        }
    }

    /// Sends as much as there is room for. Returns whether there is more up to `through`.
    async fn release(&self, mut sorter: Sorter, through: Ts) -> Result<(Sorter, bool), SortError> {
        let budget = self.released.clone();
        let mut free_bytes = budget.limit().saturating_sub(budget.used()).min(4 << 20);
        let mut work = move |sorter: &mut Sorter| {
            let mut builder = BatchBuilder::default();
            let mut batches = Vec::new();
            loop {
                let more = sorter.release(through, &mut builder)?;
                free_bytes = free_bytes.saturating_sub(builder.cost());
                if !builder.is_empty() {
                    batches.push(builder.finish(&budget));
                }
                if !more || free_bytes == 0 {
                    return Ok((batches, more));
                }
            }
        };
        let released;
        if sorter.disk_bytes() == 0 {
            released = work(&mut sorter);
            tokio::task::yield_now().await;
        } else {
            (sorter, released) = off_thread(sorter, work).await;
        }
        // Sent from here, so that a stage that has been dropped can send nothing more.
        let (batches, more) = released?;
        for changes in batches {
            self.metrics.merged.observe(changes.len() as f64);
            self.metrics.released.inc_by(changes.len() as u64);
            self.sink.send(Input::Changes(changes));
        }
        Ok((sorter, more))
    }

    async fn give_up(
        &self,
        sorter: Sorter,
        mut samples: Samples,
        mut commands: UnboundedReceiver<SortCommand>,
    ) -> SortError {
        let mut bytes = sorter.disk_bytes() + sorter.memory_bytes() as u64;
        drop(sorter);
        self.metrics.disk_bytes.set(0);
        self.metrics.memory_bytes.set(0);
        while self.measure
            && let Some(command) = commands.recv().await
        {
            bytes += match command {
                SortCommand::Changes(changes) => {
                    changes.iter().map(|one| record::size(&one.view())).sum()
                }
                SortCommand::SpilledCommits(commits) => {
                    commits.iter().map(|(_, slot)| slot.size()).sum()
                }
                SortCommand::WriteSegment(_) => 0,
                SortCommand::Release(..) => break,
            } as u64;
        }
        samples.keys.sort_unstable();
        samples.keys.dedup();
        // With a single key there is nothing to divide.
        let middle =
            (samples.keys.len() > 1).then(|| samples.keys.swap_remove(samples.keys.len() / 2));
        SortError::Full { middle, bytes }
    }
}

impl Samples {
    #[inline]
    fn offer(&mut self, change: &Change) {
        self.bytes_since += change.size() + 1;
        if self.bytes_since < self.step_bytes {
            return;
        }
        self.bytes_since = 0;
        self.keys.push(change.key().to_vec());
        if self.keys.len() == SAMPLES_MAX {
            self.keys = self.keys.drain(..).step_by(2).collect();
            self.step_bytes = (self.step_bytes * 2).max(change.size() * 2);
        }
    }
}

/// Runs file I/O where it holds up no other task.
async fn off_thread<T: Send + 'static>(
    mut sorter: Sorter,
    work: impl FnOnce(&mut Sorter) -> T + Send + 'static,
) -> (Sorter, T) {
    let task = tokio::task::spawn_blocking(move || {
        let outcome = work(&mut sorter);
        (sorter, outcome)
    });
    joined(task).await
}
