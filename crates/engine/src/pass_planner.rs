//! Decides from the end of one pass what the next one covers. No I/O.
//!
//! A backlog that does not fit on disk is delivered in parts: keys a subrange at a time, and tables
//! a slice of time at a time.

use bytesize::ByteSize;
use spanfeed_core::{Error, Progress, Result, Span, Ts};
use spanfeed_order::{SortError, Spill};
use spanfeed_sink::Capabilities;

use crate::backlog::Backlog;
use crate::config::PipelineConfig;

/// Damaged runs in a row, with no progress between them, before the disk is blamed.
const DAMAGED_RUNS_MAX: u32 = 5;

pub(crate) struct PassPlanner {
    whole: Span,
    /// The keys of the next pass.
    span: Span,
    /// How far the next pass goes, while a backlog of tables is delivered in slices of time.
    slice_end: Option<Ts>,
    damaged_runs: u32,
    /// The checkpoint when a run was last damaged.
    damaged_at: Option<Progress>,
    has_tables: bool,
    /// The sink promises order across all keys.
    needs_whole_span: bool,
    spill: Spill,
}

pub(crate) enum PassEnd {
    /// The checkpoint has reached the pass's goal.
    Reached,
    /// A signal, or the end of the wait for late writes.
    Interrupted,
    /// The sink has refused a barrier, and wants the changes since the checkpoint again.
    Refused,
    /// The changes of tables have filled the disk. The sink has confirmed all that it was given.
    Overflowed(Backlog),
    SorterFailed(SortError),
}

impl PassPlanner {
    pub fn new(whole: Span, config: &PipelineConfig, capabilities: &Capabilities) -> Self {
        Self {
            span: whole.clone(),
            whole,
            slice_end: None,
            damaged_runs: 0,
            damaged_at: None,
            has_tables: config.tables.is_some(),
            needs_whole_span: capabilities.whole_span,
            spill: config.spill.clone(),
        }
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Whether the next pass delivers only a part of the backlog.
    pub fn is_partial(&self) -> bool {
        self.span != self.whole || self.slice_end.is_some()
    }

    /// Where the next pass ends. A subrange runs until it has caught up with the time when it began.
    pub fn goal(&self, now: Ts, target_ts: Ts) -> Ts {
        if self.span == self.whole {
            self.slice_end.unwrap_or(target_ts)
        } else {
            now.min(target_ts)
        }
    }

    /// Fails if no pass can follow. `is_mid_transaction` says that the sink has only a part of a
    /// transaction, and `durable` is what it has confirmed.
    pub fn plan_next(
        &mut self,
        end: PassEnd,
        is_mid_transaction: bool,
        durable: &Progress,
    ) -> Result<()> {
        match end {
            PassEnd::Interrupted | PassEnd::Refused => {}
            PassEnd::Reached if self.slice_end.is_some() => self.slice_end = None,
            PassEnd::Reached => {
                self.span = self.whole.after(&self.span).unwrap_or_else(|| self.whole.clone());
            }
            PassEnd::Overflowed(backlog) => match backlog.middle(durable.min()) {
                Some(until) if !is_mid_transaction => {
                    tracing::warn!(%until, "the backlog does not fit on disk; delivering its older part first");
                    self.slice_end = Some(until);
                }
                _ => return Err(self.transaction_too_large()),
            },
            // The sink may have rows that no checkpoint covers.
            PassEnd::SorterFailed(error) if self.has_tables => return Err(error.into()),
            PassEnd::SorterFailed(SortError::Full { middle: Some(middle), .. })
                if !self.needs_whole_span && !is_mid_transaction =>
            {
                self.span.end = Some(middle.into());
                tracing::warn!(span = %self.span, "the backlog does not fit on disk; delivering a subrange at a time");
            }
            PassEnd::SorterFailed(SortError::Full { bytes, .. }) => {
                return Err(self.backlog_too_large(bytes));
            }
            PassEnd::SorterFailed(SortError::Damaged(what)) if is_mid_transaction => {
                return Err(Error::unavailable(format!(
                    "a spill file is damaged in the middle of a transaction ({what}); a restart \
                     reads it from the source again"
                )));
            }
            PassEnd::SorterFailed(SortError::Damaged(what)) => self.count_damage(&what, durable)?,
            PassEnd::SorterFailed(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn count_damage(&mut self, what: &str, durable: &Progress) -> Result<()> {
        if self.damaged_at.as_ref() != Some(durable) {
            self.damaged_at = Some(durable.clone());
            self.damaged_runs = 0;
        }
        self.damaged_runs += 1;
        if self.damaged_runs == DAMAGED_RUNS_MAX {
            return Err(Error::invalid(format!(
                "spill files keep being damaged ({what}); check the disk"
            )));
        }
        tracing::warn!(%what, "a spill file is damaged; reading its changes from the source again");
        Ok(())
    }

    fn transaction_too_large(&self) -> Error {
        Error::invalid(format!(
            "a transaction must be sorted as a whole, and does not fit in the {} that --disk \
             allows in {}; free some room and raise --disk",
            ByteSize(self.spill.disk.limit() as u64),
            self.spill.directory.display(),
        ))
    }

    fn backlog_too_large(&self, backlog_bytes: u64) -> Error {
        // Merging runs takes room beside them.
        let needed = ByteSize(backlog_bytes + backlog_bytes / 2);
        Error::invalid(format!(
            "the backlog must be sorted as a whole and needs about {needed} of disk, but --disk allows {} in {}; \
             free that much and raise --disk",
            ByteSize(self.spill.disk.limit() as u64),
            self.spill.directory.display(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Filter;
    use spanfeed_sink::Delivery;

    use super::*;

    fn planner() -> PassPlanner {
        let config =
            PipelineConfig::new(Filter::of_keys(|_| true), Delivery::Ordered, Spill::default());
        PassPlanner::new(Span::new("a", "z"), &config, &Capabilities::default())
    }

    fn at(ts: u64) -> Progress {
        Progress::new(Span::new("a", "z"), Ts(ts))
    }

    fn full(middle: &str) -> PassEnd {
        PassEnd::SorterFailed(SortError::Full { middle: Some(middle.into()), bytes: 0 })
    }

    fn damaged() -> PassEnd {
        PassEnd::SorterFailed(SortError::Damaged("a run".into()))
    }

    fn overflowed(oldest: u64, newest: u64) -> PassEnd {
        let mut backlog = Backlog::EMPTY;
        backlog.add(Ts(oldest));
        backlog.add(Ts(newest));
        PassEnd::Overflowed(backlog)
    }

    /// The pass after `end`, when the checkpoint is at 10, the clock at 50 and the target at 99.
    fn next(planner: &mut PassPlanner, end: PassEnd) -> String {
        planner.plan_next(end, false, &at(10)).unwrap();
        format!("{}@{}", planner.span(), planner.goal(Ts(50), Ts(99)).0)
    }

    #[test]
    fn a_backlog_of_keys_goes_a_subrange_at_a_time_and_then_whole_again() {
        let mut planner = planner();
        assert_eq!(next(&mut planner, full("m")), "a..m@50");
        assert_eq!(next(&mut planner, full("f")), "a..f@50");
        assert_eq!(next(&mut planner, PassEnd::Reached), "f..z@50");
        assert_eq!(next(&mut planner, PassEnd::Reached), "a..z@99");
        assert!(!planner.is_partial());
    }

    #[test]
    fn a_backlog_of_tables_is_halved_by_time_until_one_transaction_is_left() {
        let mut planner = PassPlanner { has_tables: true, ..planner() };
        assert_eq!(next(&mut planner, overflowed(20, 40)), "a..z@30");
        assert_eq!(next(&mut planner, overflowed(20, 30)), "a..z@25");
        assert_eq!(next(&mut planner, PassEnd::Refused), "a..z@25");
        assert_eq!(next(&mut planner, PassEnd::Reached), "a..z@99");
        assert!(planner.plan_next(overflowed(20, 20), false, &at(10)).is_err());
        assert!(planner.plan_next(damaged(), false, &at(10)).is_err());
    }

    #[test]
    fn nothing_is_cut_or_read_again_inside_a_transaction_or_an_ordered_whole() {
        for end in [full("m"), damaged(), overflowed(20, 40)] {
            assert!(planner().plan_next(end, true, &at(10)).is_err());
        }
        let mut whole = PassPlanner { needs_whole_span: true, ..planner() };
        assert!(whole.plan_next(full("m"), false, &at(10)).is_err());
    }

    #[test]
    fn the_disk_is_blamed_for_the_fifth_damaged_run_without_progress() {
        let mut planner = planner();
        for checkpoint in [10, 10, 10, 10, 11, 11, 11, 11] {
            planner.plan_next(damaged(), false, &at(checkpoint)).unwrap();
        }
        assert!(planner.plan_next(damaged(), false, &at(11)).is_err());
    }
}
