//! What a feed must remember across a crash.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Mode, Progress, Result, Span, Ts};
use spanfeed_source::{MARGIN, TS_AGE};
use spanfeed_tidb::keys;

use crate::copy_plan::{CopyPlan, CopyRequest, RequestedTables};

/// A requested copy begins this far ahead, which covers the error of a clock that follows PD's.
const REQUEST_LEAD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct State {
    /// Where the feed was asked to start. Zero for a copy.
    pub start_ts: Ts,
    /// For a copy, a ts from before it began; otherwise zero. A raw copy reads from ts 0, and
    /// still must see every delete of a key that it has already sent. A transactional copy is the
    /// snapshot at this ts.
    pub copy_ts: Ts,
    /// The checkpoint of each range.
    pub progress: Progress,
    /// No write of an earlier process can still be on its way to the sink.
    pub clean: bool,
    /// The copies of tables that users have asked for, and that have yet to begin. In ts order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copy_requests: Vec<CopyRequest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy_plan: CopyPlan,
}

/// Where a feed's [`State`] goes.
pub trait Checkpoints: Send + Sync {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>>;
}

impl State {
    /// The latest start that misses no write acknowledged after PD's clock read `now`.
    pub fn start_at(mode: Mode, now: Ts) -> Ts {
        if mode.is_raw() { now.minus(TS_AGE + MARGIN) } else { now }
    }

    pub fn starting(span: Span, start_ts: Ts) -> Self {
        Self {
            start_ts,
            copy_ts: Ts::ZERO,
            progress: Progress::new(span, start_ts),
            clean: true,
            copy_requests: Vec::new(),
            copy_plan: CopyPlan::default(),
        }
    }

    /// For a start that a user gave, which may be a reading of PD's clock. A raw write that is
    /// acknowledged later can be stamped below that, so the checkpoint begins below it too.
    pub fn starting_after(mode: Mode, span: Span, start_ts: Ts) -> Self {
        // Zero would ask for a copy.
        let checkpoint = Self::start_at(mode, start_ts).max(Ts(1));
        Self { start_ts, ..Self::starting(span, checkpoint) }
    }

    /// Only transactional keys have a snapshot at a `target_ts` that has passed.
    pub fn copying(mode: Mode, span: Span, now: Ts, target_ts: Ts) -> Self {
        let latest = if mode.is_raw() { Ts::MAX } else { target_ts };
        Self { copy_ts: Self::start_at(mode, now).min(latest), ..Self::starting(span, Ts::ZERO) }
    }

    /// The checkpoint that users are shown: the sink has every change up to it. While a table is
    /// being copied it stays behind `progress`, from which the feed would resume.
    pub fn checkpoint(&self) -> Ts {
        let resume_ts = self.progress.min();
        let requests = self.copy_requests.iter().filter(|request| request.ts > resume_ts);
        let sinces =
            requests.map(|request| request.since).chain(self.copy_plan.since_at(resume_ts));
        sinces.map(Ts::previous).fold(resume_ts, Ts::min)
    }

    /// Whether it is the only span of a feed of tables.
    pub fn has_all_tables(&self) -> bool {
        self.progress.span() == keys::all()
    }

    /// Whether a table is being copied, or is about to be. Only a feed's only span can do that.
    pub fn copies_tables(&self) -> bool {
        let resume_ts = self.progress.min();
        self.copy_plan.has_work_after(resume_ts)
            || self.copy_requests.iter().any(|request| request.ts > resume_ts)
    }

    /// Whether an edit has added tables, whose copy has yet to begin.
    pub fn adds_tables(&self) -> bool {
        self.copy_requests.iter().any(|it| matches!(it.tables, RequestedTables::AddedTo(_)))
    }

    /// Refuses to copy tables for a feed that would end before the copy begins.
    pub fn check_request(now: Ts, target_ts: Ts) -> Result<()> {
        if target_ts <= now.plus(2 * REQUEST_LEAD) {
            return Err(Error::invalid(
                "tables are to be copied, and a copy is of the present; give a target-ts that is more than \
                 two seconds ahead",
            ));
        }
        Ok(())
    }

    /// A copy that is under way ends by the target ts, unless that has been set among its steps.
    pub fn refuse_unfinished_copy(&self, target_ts: Ts) -> Result<()> {
        if target_ts <= self.checkpoint() {
            return Ok(());
        }
        let plan = &self.copy_plan;
        let is_passed = target_ts <= self.progress.min();
        let is_cut_short = plan.planned_ts >= target_ts && plan.since_at(target_ts).is_some();
        let is_too_early = self.copy_requests.iter().any(|request| request.ts >= target_ts);
        if is_passed || is_cut_short || is_too_early {
            return Err(Error::invalid(format!(
                "a table's copy cannot end by target-ts {target_ts}; give a later one"
            )));
        }
        Ok(())
    }

    /// A user loads a target as of the checkpoint, and the feed resumes further on.
    pub fn refuse_loaded_target(&self) -> Result<()> {
        if self.checkpoint() < self.progress.min() {
            return Err(Error::invalid(
                "--target-has-data cannot be taken while a table is being copied, since the feed has \
                 gone on past its checkpoint; let that copy end first, or copy the whole feed again",
            ));
        }
        Ok(())
    }

    /// No writer of the feed may have run since `now`. The checkpoint stays below `since` until the
    /// copy has ended.
    pub fn request_copy(&mut self, tables: RequestedTables, since: Ts, now: Ts) {
        let latest = self.copy_requests.last().map_or(now, |last| last.ts.max(now));
        // The last ts of a millisecond is no transaction's.
        let ts = Ts::from_parts(latest.plus(REQUEST_LEAD).unix_ms(), 0).previous();
        self.copy_requests.push(CopyRequest { tables, since, ts });
    }

    /// Moves on to `progress`, and forgets the requests that it has passed.
    pub fn set_progress(&mut self, progress: Progress) {
        self.copy_requests.retain(|request| request.ts > progress.min());
        self.progress = progress;
    }

    /// Garbage collection must not pass this.
    pub fn needed_ts(&self) -> Ts {
        self.needed_ts_at(self.progress.min())
    }

    /// The same with another checkpoint. It is never below the start: a backup holds garbage
    /// collection exactly at its ts, and a feed must be able to go on from there.
    pub(crate) fn needed_ts_at(&self, checkpoint: Ts) -> Ts {
        checkpoint.max(self.copy_ts).max(self.start_ts)
    }
}

fn is_default(plan: &CopyPlan) -> bool {
    *plan == CopyPlan::default()
}
