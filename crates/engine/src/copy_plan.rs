//! Which tables a running feed is copying, and which of their rows go out at which ts. No I/O.
//!
//! A copy reads a few ranges at a time, each at the ts where it joins the stream. Until then their
//! changes are left out. A step is stored before the stream passes it, so a restart sends the same
//! rows at the same ts, and sinks take a copy as they take any other rows.
//!
//! All of this is a stored format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use spanfeed_core::identity::TableChoice;
use spanfeed_core::{Span, Ts};
use spanfeed_sink::CopyPeriod;
use spanfeed_tidb::keys;

/// What a user has asked to be copied.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestedTables {
    /// These are emptied first. Each is a database and a name.
    Named(Vec<(String, String)>),
    /// Those that the feed chooses now, and did not under these earlier settings.
    AddedTo(TableChoice),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct CopyRequest {
    pub tables: RequestedTables,
    /// From here on the sink may lack some of their rows.
    pub since: Ts,
    /// Here the copy begins. No earlier start of the feed has got so far.
    pub ts: Ts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct CopyPlan {
    /// This and `since` are from before the first step.
    pub(crate) uncopied: Uncopied,
    pub(crate) since: Option<Ts>,
    pub(crate) steps: Vec<CopyStep>,
    /// No step will be added at or below it.
    pub planned_ts: Ts,
}

/// It follows the other rows of its ts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct CopyStep {
    pub ts: Ts,
    /// The physical tables whose copy begins, or begins again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<i64>,
    /// Those that have left the feed before their copy's end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<i64>,
    /// The record keys to send. Each range lies in one physical table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<Span>,
    /// Since when some table has lacked rows, if one still does after this step.
    pub since: Option<Ts>,
}

/// The record keys that a copy has yet to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Uncopied {
    /// Physical tables of which nothing has been read.
    tables: BTreeSet<i64>,
    /// What is left of the few others.
    parts: Vec<Span>,
}

impl CopyPlan {
    pub fn uncopied_at(&self, ts: Ts) -> Uncopied {
        let mut uncopied = self.uncopied.clone();
        self.steps_through(ts).for_each(|step| uncopied.apply(step));
        uncopied
    }

    /// Since when some table has lacked rows, if one does at `ts`.
    pub(crate) fn since_at(&self, ts: Ts) -> Option<Ts> {
        self.steps_through(ts).last().map_or(self.since, |step| step.since)
    }

    /// Whether anything is left to do after `ts`.
    pub(crate) fn has_work_after(&self, ts: Ts) -> bool {
        self.since_at(ts).is_some() || self.steps.last().is_some_and(|step| step.ts > ts)
    }

    /// Forgets the steps that `checkpoint` has passed. Returns whether there were any.
    pub(crate) fn fold(&mut self, checkpoint: Ts) -> bool {
        let passed = self.steps_through(checkpoint).count();
        for step in self.steps.drain(..passed) {
            self.uncopied.apply(&step);
            self.since = step.since;
        }
        if !self.has_work_after(checkpoint) {
            *self = Self::default();
        }
        passed > 0
    }

    /// Those that reach past `after`, cut off at `through`.
    pub(crate) fn periods(&self, after: Ts, through: Ts) -> Vec<CopyPeriod> {
        let mut periods = Vec::new();
        let mut open_since = self.since;
        for step in self.steps_through(through) {
            if let Some(since) = open_since
                && step.since.is_none()
                && step.ts > after
            {
                periods.push(CopyPeriod { since, through: step.ts.previous() });
            }
            open_since = step.since;
        }
        periods.extend(open_since.map(|since| CopyPeriod { since, through }));
        periods
    }

    fn steps_through(&self, ts: Ts) -> impl Iterator<Item = &CopyStep> {
        self.steps.iter().take_while(move |step| step.ts <= ts)
    }
}

impl Uncopied {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.parts.is_empty()
    }

    /// What is left of one physical table.
    pub fn of_table(&self, id: i64) -> Vec<Span> {
        if self.tables.contains(&id) {
            return vec![keys::records(id)];
        }
        self.parts.iter().filter(|part| table_of(part) == id).cloned().collect()
    }

    pub(crate) fn has_table(&self, id: i64) -> bool {
        self.tables.contains(&id) || self.parts.iter().any(|part| table_of(part) == id)
    }

    /// How many physical tables have not been begun.
    pub(crate) fn table_count(&self) -> usize {
        self.tables.len()
    }

    #[inline]
    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        keys::table_id(key).is_some_and(|id| self.tables.contains(&id))
            || self.parts.iter().any(|part| part.contains(key))
    }

    /// Those that have been begun come first, so that few are.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Span> {
        self.parts.iter().cloned().chain(self.tables.iter().map(|&id| keys::records(id)))
    }

    pub(crate) fn apply(&mut self, step: &CopyStep) {
        for id in step.dropped.iter().chain(&step.added) {
            self.tables.remove(id);
            self.parts.retain(|part| table_of(part) != *id);
        }
        self.tables.extend(&step.added);
        for read in &step.read {
            if self.tables.remove(&table_of(read)) {
                self.parts.push(keys::records(table_of(read)));
            }
            let rests = self.parts.iter().flat_map(|part| [part.before(read), part.after(read)]);
            self.parts = rests.flatten().collect();
        }
    }
}

/// The physical id of a range of record keys.
pub(crate) fn table_of(range: &Span) -> i64 {
    keys::table_id(&range.start).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN_PLAN: &str = concat!(
        r#"{"uncopied":{"tables":[9],"parts":[["7480000000000000075f728000000000000005","#,
        r#""7480000000000000075f73"]]},"since":10,"steps":[{"ts":20,"read":[["#,
        r#""7480000000000000075f728000000000000005","7480000000000000075f728000000000000008"]],"#,
        r#""since":10},{"ts":30,"dropped":[7,9],"since":null},"#,
        r#"{"ts":40,"added":[11],"since":40}],"planned_ts":45}"#
    );
    const FROZEN_REQUESTS: &str = concat!(
        r#"[{"tables":{"named":[["d","t"]]},"since":5,"ts":9},{"tables":{"added-to":{"rules":["d.*"],"#,
        r#""case_sensitive":false,"force_replicate":true,"exclusions":[]}},"since":5,"ts":10}]"#
    );

    fn frozen_plan() -> CopyPlan {
        serde_json::from_str(FROZEN_PLAN).unwrap()
    }

    #[test]
    fn the_frozen_samples_open_whole() {
        assert_eq!(serde_json::to_string(&frozen_plan()).unwrap(), FROZEN_PLAN);
        let requests: Vec<CopyRequest> = serde_json::from_str(FROZEN_REQUESTS).unwrap();
        assert_eq!(serde_json::to_string(&requests).unwrap(), FROZEN_REQUESTS);
    }

    #[test]
    fn a_row_is_uncopied_until_the_step_that_reads_it() {
        let uncopied_rows = |ts| {
            let uncopied = frozen_plan().uncopied_at(Ts(ts));
            Vec::from_iter((4..=8).filter(|&row| uncopied.contains(&keys::record(7, row))))
        };
        assert_eq!(uncopied_rows(19), [5, 6, 7, 8]);
        assert_eq!(uncopied_rows(20), [8]);
        assert!(frozen_plan().uncopied_at(Ts(30)).is_empty());
    }

    #[test]
    fn folding_changes_nothing_that_follows_the_checkpoint() {
        for checkpoint in [15, 20, 35, 40] {
            let mut folded = frozen_plan();
            folded.fold(Ts(checkpoint));
            for ts in (checkpoint..50).map(Ts) {
                assert_eq!(folded.uncopied_at(ts), frozen_plan().uncopied_at(ts));
                assert_eq!(folded.since_at(ts), frozen_plan().since_at(ts));
            }
        }
    }

    #[test]
    fn a_barrier_tells_of_each_period_since_the_one_before() {
        let periods = |after, through| {
            let periods = frozen_plan().periods(Ts(after), Ts(through));
            Vec::from_iter(periods.iter().map(|it| (it.since.0, it.through.0)))
        };
        assert_eq!(periods(15, 25), [(10, 25)]);
        assert_eq!(periods(25, 42), [(10, 29), (40, 42)]);
        assert_eq!(periods(30, 39), []);
    }
}
