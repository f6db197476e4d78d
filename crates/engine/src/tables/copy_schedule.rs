//! Adds steps to a feed's [`CopyPlan`], and keeps its barriers behind what is stored of that. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use spanfeed_core::{Error, Result, Span, Ts};
use spanfeed_sink::CopyPeriod;
use spanfeed_tidb::SchemaChange;

use crate::copy_plan::{CopyPlan, CopyRequest, CopyStep, Uncopied, table_of};

/// Steps stay this far behind the resolved ts. That leaves them timestamps to take until it moves
/// again, so a copy goes on in the time that the other tables leave.
const SLACK: Duration = Duration::from_millis(1);
/// A plan is part of each report of its node.
const TABLES_MAX: usize = 50_000;
/// For the same reason. Steps add up only while a held table keeps the checkpoint from passing them.
const STORED_RANGES_MAX: usize = 512;

pub(super) struct CopySchedule {
    plan: CopyPlan,
    requests: Vec<CopyRequest>,
    target_ts: Ts,
    /// The plan has changed since it was last taken to be stored.
    is_changed: bool,
    /// Steps up to here have been given out, and this is what they leave.
    given_ts: Ts,
    uncopied: Uncopied,
}

impl CopySchedule {
    pub fn new(mut plan: CopyPlan, requests: Vec<CopyRequest>, from: Ts, target_ts: Ts) -> Self {
        let is_changed = plan.fold(from);
        let uncopied = plan.uncopied_at(from);
        Self { plan, requests, target_ts, is_changed, given_ts: from, uncopied }
    }

    pub fn uncopied(&self) -> &Uncopied {
        &self.uncopied
    }

    pub fn planned_ts(&self) -> Ts {
        self.plan.planned_ts
    }

    /// Whether rows are left for steps that are yet to be planned.
    pub fn wants_steps(&self) -> bool {
        self.plan.since_at(Ts::MAX).is_some()
            && self.plan.steps.iter().all(|it| it.ts <= self.given_ts)
    }

    pub fn has_room(&self) -> bool {
        self.plan.steps.iter().map(|step| step.read.len()).sum::<usize>() < STORED_RANGES_MAX
    }

    /// The next step up to `through` that an earlier pass has planned.
    pub fn next_planned(&mut self, through: Ts) -> Option<CopyStep> {
        let mut steps = self.plan.steps.iter();
        let step = steps.find(|step| step.ts > self.given_ts && step.ts <= through)?.clone();
        self.give(&step);
        Some(step)
    }

    /// The step that goes with `change`, if one does. All earlier steps must have been given out.
    pub fn follow(&mut self, change: &SchemaChange) -> Result<Option<CopyStep>> {
        let ts = change.ts;
        if ts <= self.plan.planned_ts {
            let step = self.next_planned(ts);
            refuse_other_copies(change, step.as_ref().map_or(&[], |step| &step.added))?;
            return Ok(step);
        }
        if change.is_empty() || (change.copied.is_empty() && self.uncopied.is_empty()) {
            return Ok(None);
        }
        self.refuse_impossible(change)?;
        let step = CopyStep {
            ts,
            added: change.copied.iter().copied().collect(),
            dropped: self.dropped_by(change),
            ..CopyStep::default()
        };
        // Even without a step, none may be planned before a DDL that has been judged without it.
        Ok(self.add(step))
    }

    /// Moves the plan towards `resolved`, with a step that reads what `take_ranges` gives.
    /// `is_final` says that the pass ends at `resolved`, before the feed's target ts.
    pub fn advance(
        &mut self,
        resolved: Ts,
        is_final: bool,
        take_ranges: impl FnOnce() -> Option<Vec<Span>>,
    ) -> Option<CopyStep> {
        let planned_ts = self.plan.planned_ts;
        if !self.wants_steps() || resolved <= planned_ts {
            return None;
        }
        let wanted_ts = if is_final { resolved } else { resolved.minus(SLACK) };
        let ts = wanted_ts.max(Ts(planned_ts.0 + 1));
        let mut read = if ts == self.target_ts {
            self.uncopied.ranges().collect()
        } else {
            take_ranges().unwrap_or_default()
        };
        read.retain(|range| self.uncopied.has_table(table_of(range)));
        if read.is_empty() && wanted_ts <= planned_ts {
            return None;
        }
        self.add(CopyStep { ts, read, ..CopyStep::default() })
    }

    /// How far barriers may go, if the plan is stored as far as `stored_ts`.
    pub fn horizon(&self, stored_ts: Ts) -> Ts {
        if self.plan.since_at(stored_ts).is_some() {
            return stored_ts;
        }
        let unstored = self.plan.steps.iter().find(|step| step.ts > stored_ts);
        unstored.map_or(Ts::MAX, |step| step.ts.previous())
    }

    /// For a barrier at `through` that follows one at `after`.
    pub fn periods(&self, after: Ts, through: Ts) -> Vec<CopyPeriod> {
        let mut periods = self.plan.periods(after, through);
        for CopyRequest { since, ts, .. } in &self.requests {
            if *since <= through && *ts > after {
                periods.push(CopyPeriod { since: *since, through: ts.previous() });
            }
        }
        periods
    }

    /// The plan, if it is to be stored again. It goes with a checkpoint of at least `durable_ts`.
    pub fn take_changed_plan(&mut self, durable_ts: Ts) -> Option<CopyPlan> {
        self.is_changed |= self.plan.fold(durable_ts);
        std::mem::take(&mut self.is_changed).then(|| self.plan.clone())
    }

    fn refuse_impossible(&self, change: &SchemaChange) -> Result<()> {
        let ts = change.ts;
        if ts == self.target_ts {
            return Err(Error::invalid(format!(
                "the target ts {ts} is that of a DDL, after which a table is still to be copied; give \
                 a later one"
            )));
        }
        if self.uncopied.table_count() + change.copied.len() > TABLES_MAX {
            return Err(Error::invalid(format!(
                "at ts {ts} more than {TABLES_MAX} tables and partitions are to be copied; leave some \
                 out by filter.rules, and add them afterwards"
            )));
        }
        Ok(())
    }

    fn dropped_by(&self, change: &SchemaChange) -> Vec<i64> {
        let uncopied = change.tables.iter().filter(|(id, _)| self.uncopied.has_table(*id));
        // The last word on a table counts.
        let is_gone = BTreeMap::from_iter(uncopied.map(|(id, table)| (*id, table.is_none())));
        is_gone.into_iter().filter_map(|(id, is_gone)| is_gone.then_some(id)).collect()
    }

    /// A step that does nothing only moves `planned_ts`.
    fn add(&mut self, mut step: CopyStep) -> Option<CopyStep> {
        self.plan.planned_ts = step.ts;
        self.is_changed = true;
        if step.added.is_empty() && step.dropped.is_empty() && step.read.is_empty() {
            return None;
        }
        self.give(&step);
        if !self.uncopied.is_empty() {
            let requested = self.requests.iter().filter(|it| it.ts == step.ts).map(|it| it.since);
            step.since = requested.chain(self.plan.since_at(step.ts)).chain([step.ts]).min();
        }
        self.plan.steps.push(step.clone());
        Some(step)
    }

    fn give(&mut self, step: &CopyStep) {
        self.given_ts = step.ts;
        self.uncopied.apply(step);
    }
}

/// An earlier pass has planned to copy `added` after `change`, and a sink may have run some of its DDL.
/// So the filters must give it the same DDL again, unless they leave out all of those tables.
fn refuse_other_copies(change: &SchemaChange, added: &[i64]) -> Result<()> {
    let is_carried = |(id, table): &(i64, Option<_>)| table.is_some() && added.contains(id);
    let is_left_out = || change.copied.is_empty() && !change.tables.iter().any(is_carried);
    if change.copied.iter().eq(added) || is_left_out() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "at ts {} the feed has begun to copy other tables than its filters ask for now; put those \
         back until it has passed that ts",
        change.ts
    )))
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::Ddl;
    use spanfeed_tidb::keys;

    use super::*;

    fn ms(unix_ms: u64) -> Ts {
        Ts::from_parts(unix_ms, 0)
    }

    fn ddl(ts: Ts, copied: &[i64]) -> SchemaChange {
        let mut change = SchemaChange::empty(ts);
        change.ddls.push((ts, Ddl::default()));
        change.copied.extend(copied);
        change
    }

    fn rows(first: i64, end: i64) -> Option<Vec<Span>> {
        Some(vec![Span::new(keys::record(7, first), keys::record(7, end))])
    }

    /// Table 7 has joined at 10 ms.
    fn copying(target_ts: Ts) -> CopySchedule {
        let mut schedule = CopySchedule::new(CopyPlan::default(), Vec::new(), ms(1), target_ts);
        schedule.follow(&ddl(ms(10), &[7])).unwrap();
        schedule
    }

    #[test]
    fn the_stream_passes_no_step_before_it_is_stored() {
        let mut schedule = copying(Ts::MAX);
        assert_eq!(schedule.horizon(Ts::ZERO), ms(10).previous());
        assert_eq!(schedule.horizon(ms(10)), ms(10));

        assert_eq!(schedule.advance(ms(20), false, || None), None);
        assert_eq!(schedule.horizon(ms(19)), ms(19));
        let last = schedule.advance(ms(20), false, || Some(vec![keys::records(7)])).unwrap();
        assert_eq!(schedule.horizon(ms(19)), ms(19));
        assert_eq!(schedule.horizon(last.ts), Ts::MAX);
        assert_eq!(schedule.take_changed_plan(last.ts), Some(CopyPlan::default()));
    }

    #[test]
    fn a_restart_gives_the_same_steps_and_plans_only_later_ones() {
        let mut first = copying(Ts::MAX);
        let steps = [1, 2].map(|row| first.advance(ms(20), false, || rows(row, row + 1)).unwrap());
        let plan = first.take_changed_plan(ms(5)).unwrap();

        let mut second = CopySchedule::new(plan, Vec::new(), ms(5), Ts::MAX);
        assert_eq!(second.follow(&ddl(ms(10), &[7])).unwrap().unwrap().added, [7]);
        assert_eq!(second.advance(ms(15), false, || rows(8, 9)), None);
        assert_eq!([(); 2].map(|()| second.next_planned(ms(30)).unwrap()), steps);
        assert!(second.advance(ms(30), false, || rows(8, 9)).unwrap().ts > steps[1].ts);
    }

    #[test]
    fn a_restart_refuses_filters_that_begin_other_copies() {
        let mut first = CopySchedule::new(CopyPlan::default(), Vec::new(), ms(1), Ts::MAX);
        first.follow(&ddl(ms(10), &[7, 8])).unwrap();
        let plan = first.take_changed_plan(ms(1)).unwrap();
        let follows = |copied: &[i64]| {
            let mut second = CopySchedule::new(plan.clone(), Vec::new(), ms(1), Ts::MAX);
            second.follow(&ddl(ms(10), copied)).is_ok()
        };
        assert!(follows(&[7, 8]) && follows(&[]));
        assert!(!follows(&[8]) && !follows(&[7, 8, 9]));
    }

    #[test]
    fn no_step_is_planned_before_a_ddl_that_is_known() {
        let mut schedule = copying(Ts::MAX);
        assert_eq!(schedule.follow(&ddl(ms(30), &[])), Ok(None));
        assert_eq!(schedule.advance(ms(20), false, || rows(1, 2)), None);
    }

    #[test]
    fn the_step_at_the_target_ts_reads_all_that_is_left() {
        let target_ts = Ts(ms(10).0 + 1);
        let step = copying(target_ts).advance(target_ts, false, || None).unwrap();
        assert_eq!((step.read, step.since), (vec![keys::records(7)], None));
        assert!(copying(ms(20)).follow(&ddl(ms(20), &[])).is_err());
    }
}
