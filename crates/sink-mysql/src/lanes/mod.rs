//! Runs DDL so that a slow one holds only its own table.
//!
//! A DDL that alters one table runs in that table's *lane*, which has a row of its own in the journal.
//! If it takes long, the table's later rows and DDL wait in a backlog, and the other tables go on.
//!
//! The feed's row in the journal says that the target has every change up to it, but for the tables
//! with a lane. Each of those has its changes up to its own row. So after a restart, which begins
//! before the slow DDL, every table gets just what it lacks.

mod backlog;
mod scope;

use std::collections::BTreeMap;
use std::time::Duration;

use spanfeed_core::task::next_joined;
use spanfeed_core::{Budget, Result, Ts};
use spanfeed_order::Spill;
use spanfeed_schema::definition::Occasion;
use spanfeed_schema::{DdlEvent, Row};
use spanfeed_sink::{HeldTable, Holding};
use spanfeed_tidb::keys;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::backlog::Backlog;
use self::scope::{Scope, alters_one_table};
use crate::consistency::Atomicity;
use crate::ddl::{DdlJournal, DdlPlace, LaneId};
use crate::transaction::Writing;

/// All tables wait so long for a DDL, since most take less.
const QUICK_DDL: Duration = Duration::from_millis(300);
/// A feed of several spans waits so long before it has them made one, which interrupts it too.
const MERGE_AFTER: Duration = Duration::from_secs(3);
/// Beyond these, all tables wait.
const HOLDS_MAX: usize = 8;
const BACKLOG_JOBS_MAX: usize = 64;
/// After a restart the other tables go back by at most this.
const RECORD_INTERVAL: Duration = Duration::from_secs(2);
const STATEMENT_CHARS_MAX: usize = 120;

pub(crate) struct Lanes {
    writing: Writing,
    journal: DdlJournal,
    /// What the feed's row said at the start. Rows up to there may no longer fit the target's tables.
    floor: Option<DdlPlace>,
    open: BTreeMap<LaneId, Lane>,
    /// One for each lane with a hold.
    jobs: JoinSet<Result<LaneId>>,
    recorded_at: Instant,
}

struct Lane {
    /// As `floor`, for its table.
    floor: DdlPlace,
    /// Its newest DDL.
    last: DdlPlace,
    hold: Option<Hold>,
}

struct Hold {
    table: HeldTable,
    scope: Scope,
    backlog: Backlog,
}

impl Lanes {
    pub async fn open(writing: Writing) -> Result<Self> {
        let journal = DdlJournal::new(&writing.context.feed_id);
        let (floor, lanes) = journal.read_all(&writing.pool.server).await?;
        if let Some((ts, _)) = floor {
            tracing::info!("the target has this feed's changes up to ts {ts}");
        }
        let lane = |(id, floor)| (id, Lane { floor, last: floor, hold: None });
        let open = lanes.into_iter().map(lane).collect();
        Ok(Self {
            writing,
            journal,
            floor,
            open,
            jobs: JoinSet::new(),
            recorded_at: Instant::now(),
        })
    }

    /// Whether a table is behind the others, while the feed has several spans. One of them could close
    /// its lane, and the others would then take its rows for written.
    pub fn ask_for_merge_if_behind(&self) -> bool {
        let is_behind = self.open.values().any(|lane| Some(lane.floor) < self.floor);
        let Some(holding) = self.holding().filter(|it| is_behind && !it.is_whole_feed) else {
            return false;
        };
        holding.holds.send_modify(|holds| holds.wants_whole_feed = true);
        true
    }

    pub fn is_holding(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Gives the row back if it is to be written now.
    #[inline]
    pub async fn route(&mut self, row: Row) -> Result<Option<Row>> {
        let schema = &row.table().schema;
        let id = (!self.open.is_empty()).then(|| LaneId::of(&schema.db, &schema.name));
        let lane = id.and_then(|id| self.open.get(&id));
        let floor = lane.map(|lane| lane.floor).or(self.floor);
        if floor.is_some_and(|(ts, _)| row.ts() <= ts) {
            return Ok(None);
        }
        match id {
            Some(id) if lane.is_some_and(|it| it.hold.is_some()) => {
                Box::pin(self.hold_row(id, row)).await
            }
            _ => Ok(Some(row)),
        }
    }

    /// Every row before the DDL must be committed, or held.
    pub async fn run(&mut self, event: &DdlEvent) -> Result<()> {
        let ddl = &event.ddl;
        let at = (event.ts, event.index);
        if ddl.occasion() == Some(Occasion::JobEnd) {
            return self.feed_row().run(&self.writing, ddl, at).await;
        }
        let own = LaneId::of(&ddl.db, &ddl.table);
        let may_have_lane = alters_one_table(ddl);
        let scope = Scope::of(ddl);
        let is_in_the_way = |id, hold: &Hold| {
            if id == own && may_have_lane {
                hold.backlog.len() >= BACKLOG_JOBS_MAX
            } else {
                hold.scope.overlaps(&scope)
            }
        };
        self.wait_while(is_in_the_way).await?;
        self.close_idle(before(at)).await?;

        let is_new = self.floor < Some(at) && self.holding().is_some();
        if !may_have_lane || !(is_new || self.open.contains_key(&own)) {
            return self.feed_row().run(&self.writing, ddl, at).await;
        }
        if !self.open.contains_key(&own) {
            let floor = before(at);
            self.journal.open_lane(&self.writing.pool, own, floor).await?;
            self.open.insert(own, Lane { floor, last: floor, hold: None });
        }
        let lane = self.open.get_mut(&own).expect("it has been opened");
        lane.last = lane.last.max(at);
        if let Some(hold) = &mut lane.hold {
            hold.scope.extend(scope);
            hold.backlog.push_ddl(ddl, at);
            return Ok(());
        }
        let mut backlog = Backlog::default();
        backlog.push_ddl(ddl, at);
        let statement = ddl.query.escape_debug().take(STATEMENT_CHARS_MAX).collect();
        let table = HeldTable { db: ddl.db.clone(), table: ddl.table.clone(), statement };
        lane.hold = Some(Hold { table, scope, backlog });
        self.start_job(own);
        self.wait_unless_slow(own).await
    }

    /// The lane whose job has ended. Pass it to [`Lanes::go_on`]. Safe to cancel.
    pub async fn next_done(&mut self) -> Result<LaneId> {
        match next_joined(&mut self.jobs).await {
            Some(done) => done,
            None => std::future::pending().await,
        }
    }

    pub fn try_next_done(&mut self) -> Result<Option<LaneId>> {
        futures::FutureExt::now_or_never(self.next_done()).transpose()
    }

    /// Only between two of the source's transactions.
    pub async fn go_on(&mut self, done: LaneId) -> Result<()> {
        let is_nearly_done = self.hold(done).is_some_and(|hold| hold.backlog.has_only_few_rows());
        self.start_job(done);
        if is_nearly_done {
            self.wait_while(|id, _| id == done).await?;
        }
        self.show_holds();
        Ok(())
    }

    /// Every change up to `through` is committed, or held.
    pub async fn note_written(&mut self, through: Ts) -> Result<()> {
        let place = (through, u32::MAX);
        self.close_idle(place).await?;
        let Some(holding) = self.holding().filter(|_| self.is_holding()) else { return Ok(()) };
        holding.holds.send_modify(|holds| holds.others_ts = holds.others_ts.max(through));
        if self.recorded_at.elapsed() >= RECORD_INTERVAL {
            self.feed_row().raise(&self.writing.pool, place).await?;
            self.recorded_at = Instant::now();
        }
        Ok(())
    }

    fn feed_row(&self) -> DdlJournal {
        self.journal.with_lanes(!self.open.is_empty())
    }

    /// `None` if all tables must wait for each DDL.
    fn holding(&self) -> Option<&Holding> {
        let Writing { context, atomicity, .. } = &self.writing;
        context.holding.as_ref().filter(|_| *atomicity != Atomicity::Feed)
    }

    async fn hold_row(&mut self, id: LaneId, row: Row) -> Result<Option<Row>> {
        let holding = self.holding().expect("only a feed's sink leaves a lane running");
        let spill = Spill { directory: holding.directory.clone(), disk: holding.disk.clone() };
        // The sorter needs the other half.
        let is_disk_full = spill.disk.used() > spill.disk.limit() / 2;
        if is_disk_full && self.hold(id).is_some_and(|hold| !hold.backlog.continues(row.ts())) {
            tracing::warn!(
                "a held table's rows have filled half of --disk; all tables wait for it"
            );
            self.wait_for_lane_alone(id).await?;
        }
        match self.hold(id) {
            Some(hold) => hold.backlog.push_row(&row, &spill).map(|()| None),
            None => Ok(Some(row)),
        }
    }

    /// Other lanes may have half of a transaction in their backlogs, so they get their next job later.
    async fn wait_for_lane_alone(&mut self, id: LaneId) -> Result<()> {
        let mut others = Vec::new();
        while self.hold(id).is_some() {
            match self.next_done().await? {
                done if done == id => self.start_job(id),
                other => others.push(other),
            }
        }
        for other in others {
            self.jobs.spawn(std::future::ready(Ok(other)));
        }
        self.show_holds();
        Ok(())
    }

    async fn wait_unless_slow(&mut self, id: LaneId) -> Result<()> {
        if let Some(holding) = self.holding().cloned() {
            let can_hold = holding.is_whole_feed && self.jobs.len() <= HOLDS_MAX;
            let patience = if can_hold { QUICK_DDL } else { MERGE_AFTER };
            if let Ok(outcome) = timeout(patience, self.wait_while(|it, _| it == id)).await {
                return outcome;
            }
            if can_hold {
                tracing::info!("a DDL takes long, so its table waits, and the others go on");
                self.show_holds();
                return Ok(());
            }
            holding.holds.send_modify(|holds| holds.wants_whole_feed = !holding.is_whole_feed);
        }
        self.wait_while(|it, _| it == id).await
    }

    /// Only between two of the source's transactions. Safe to cancel.
    async fn wait_while(&mut self, blocks: impl Fn(LaneId, &Hold) -> bool) -> Result<()> {
        while self.holds().any(|(id, hold)| blocks(id, hold)) {
            let done = self.next_done().await?;
            self.start_job(done);
        }
        self.show_holds();
        Ok(())
    }

    /// Ends the hold if its backlog is empty.
    fn start_job(&mut self, id: LaneId) {
        let lane = self.open.get_mut(&id).expect("a lane with a hold is not closed");
        let backlog = &mut lane.hold.as_mut().expect("only a hold has jobs").backlog;
        let Some(job) = backlog.pop() else {
            lane.hold = None;
            return;
        };
        let mut writing = self.writing.clone();
        writing.context.budget = Budget::new(writing.context.budget.limit() / HOLDS_MAX);
        let work = job.run(writing, self.journal.of_lane(id));
        self.jobs.spawn(async move { work.await.map(|()| id) });
    }

    /// Closes the lanes whose tables have caught up, once the feed has passed `place`.
    async fn close_idle(&mut self, place: DdlPlace) -> Result<()> {
        let is_leader = self.writing.context.span.contains(&keys::ddl().start);
        if !is_leader || Some(place) < self.floor {
            return Ok(());
        }
        let is_idle = |_: &LaneId, lane: &mut Lane| lane.hold.is_none() && lane.last <= place;
        for (id, lane) in Vec::from_iter(self.open.extract_if(.., is_idle)) {
            self.feed_row().close_lane(&self.writing.pool, id, lane.last).await?;
        }
        Ok(())
    }

    fn hold(&mut self, id: LaneId) -> Option<&mut Hold> {
        self.open.get_mut(&id)?.hold.as_mut()
    }

    fn holds(&self) -> impl Iterator<Item = (LaneId, &Hold)> {
        self.open.iter().filter_map(|(&id, lane)| Some((id, lane.hold.as_ref()?)))
    }

    fn show_holds(&self) {
        let Some(holding) = self.holding() else { return };
        let tables = Vec::from_iter(self.holds().map(|(_, hold)| hold.table.clone()));
        holding.holds.send_modify(|holds| {
            holds.wants_whole_feed = false;
            holds.tables = tables;
        });
    }
}

/// The place just before a DDL.
fn before((ts, index): DdlPlace) -> DdlPlace {
    match index.checked_sub(1) {
        Some(index) => (ts, index),
        None => (ts.previous(), u32::MAX),
    }
}
