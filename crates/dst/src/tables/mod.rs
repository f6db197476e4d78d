//! A feed of tables, from a simulated TiDB into a target in memory.

mod checks;
mod ddl_job;
mod definition;
mod history;
mod workload;

use fastrand::Rng;
use spanfeed_cluster::View;
use spanfeed_core::{Progress, Span, Ts};
use spanfeed_redo::{Log, Manifest};

use self::checks::Checks;
use self::workload::Workload;
use crate::plan::FEED;
use crate::scenario::{Claims, Scenario, Verdict};
use crate::table_target::Write;
use crate::world::World;

pub struct TableScenario {
    workload: Workload,
    checkpoint: Progress,
    copy_ts: Ts,
    resync_ts: Ts,
    /// The log that is being replayed says that a table was being copied at its cut.
    is_cut_in_copy: bool,
}

impl TableScenario {
    pub fn new(rng: Rng) -> Self {
        Self {
            workload: Workload::new(rng),
            checkpoint: everywhere(Ts::ZERO),
            copy_ts: Ts::ZERO,
            resync_ts: Ts::ZERO,
            is_cut_in_copy: false,
        }
    }

    fn checks(&self, world: &World) -> Checks<'_> {
        Checks {
            history: &self.workload.history,
            ids_end: world.plan.keys as i64,
            copy_ts: self.copy_ts.0,
            resync_ts: self.resync_ts.0,
        }
    }

    fn apply_writes(&self, world: &mut World, claims: &Claims) -> Verdict {
        let checks = self.checks(world);
        let target = world.table_target.clone();
        let gate = if world.plan.log.is_some() { claims.log_gate(false) } else { Ts::MAX };
        let spans = claims.view.feed(FEED).map_or(0, |feed| feed.slots.len());
        for write in target.take_committed() {
            if write.ts() > gate.0 {
                return Err(format!(
                    "the target got a change at {}, and the log's cut is {gate}",
                    write.ts()
                ));
            }
            let mut database = target.database();
            match write {
                // The log's checkpoint trails the target. A real sink skips these by its journal of DDL.
                Write::Row(row) if claims.is_replaying && row.ts <= database.last_ddl.0 => {}
                Write::Row(row) => checks.write_row(&mut database, row)?,
                Write::Ddl(write) => {
                    if database.has_run(&write) {
                        world.note_seen("ddl-repeated");
                    }
                    if spans > 1 {
                        world.note_seen("ddl-across-spans");
                    }
                    checks.run_ddl(&mut database, &write)?;
                }
            }
        }
        Ok(())
    }

    /// How far the target must have every change.
    fn floor(&self, claims: &Claims) -> Progress {
        let mut floor = self.checkpoint.clone();
        match &claims.manifest {
            Some(manifest) if claims.is_replaying => floor = everywhere(manifest.checkpoint()),
            Some(manifest) => floor.merge(&manifest.applied, Ts::max),
            None => {}
        }
        floor
    }
}

impl Scenario for TableScenario {
    fn prepare(&mut self, world: &World) {
        self.workload.prepare(&world.plan, &world.source);
    }

    fn tick(&mut self, world: &World, writes: bool) {
        self.workload.tick(&world.plan, &world.source, writes);
    }

    fn final_ts(&self) -> Option<Ts> {
        self.workload.is_done().then_some(Ts(self.workload.history.newest_ts))
    }

    fn note_checkpoints(&mut self, _: &World, view: &View) -> Verdict<bool> {
        let Some(feed) = view.feed(FEED) else { return Ok(false) };
        let mut checkpoint = everywhere(view.resume_ts(feed));
        for slot in &feed.slots {
            let state = view.state(feed, slot);
            checkpoint.merge(&state.progress, Ts::max);
            self.copy_ts = state.copy_ts;
            self.resync_ts =
                state.copy_requests.iter().map(|it| it.ts).fold(self.resync_ts, Ts::max);
        }
        let mut highest = self.checkpoint.clone();
        highest.merge(&checkpoint, Ts::max);
        if highest != checkpoint {
            return Err(format!(
                "the checkpoint went back from {} to {checkpoint}",
                self.checkpoint
            ));
        }
        Ok(std::mem::replace(&mut self.checkpoint, checkpoint) != highest)
    }

    /// Every row and DDL that reaches the target is read back from the log, and is judged there.
    fn check_log(&mut self, _: &World, _: &Log, _: &Manifest, _: Ts) -> Verdict {
        Ok(())
    }

    fn check_target(&mut self, world: &mut World, claims: &Claims, is_due: bool) -> Verdict {
        self.apply_writes(world, claims)?;
        if let Some(manifest) = claims.manifest.as_ref().filter(|_| claims.is_replaying) {
            let cut = manifest.cut().unwrap_or_default();
            self.is_cut_in_copy = manifest.copy_periods.iter().any(|period| period.contains(cut));
        }
        if !is_due {
            return Ok(());
        }
        if world.table_target.has_rolled_back() {
            world.note_seen("barrier-refused");
        }
        let checks = self.checks(world);
        let database = world.table_target.database();
        if let Some(feed) = claims.view.feed(FEED) {
            checks.check_whole(&database, claims.view.checkpoint(feed).0)?;
        }
        checks.check_checkpoint(&database, &self.floor(claims))
    }

    fn check_equal(&self, world: &World, _: &str, ts: Ts) -> Verdict {
        self.checks(world).check_equal(&world.table_target.database(), ts.0, self.is_cut_in_copy)
    }
}

fn everywhere(ts: Ts) -> Progress {
    Progress::new(Span::with_prefix(b"t"), ts)
}
