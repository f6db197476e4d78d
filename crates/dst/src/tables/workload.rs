//! A TiDB's clients, and its DDL owner.
//!
//! As with TiDB's metadata lock, a transaction writes by the schema that it began with, and may
//! commit after one more step of a job, but not after two.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use spanfeed_sim::tidb::{self, Datum, Write};
use spanfeed_sim::{Cluster, DEFAULT, Txn};

use super::ddl_job::{DdlJob, JobCommit};
use super::definition::{Definition, NOTE_COLUMN_ID, SchemaState};
use super::history::{Cells, History};
use crate::ambient::{TICK_MS, now_ms};
use crate::plan::{OUTSIDE_TABLE, Plan, pick};

const CREATE_DATABASE: u8 = 1;

pub struct Workload {
    pub history: History,
    rng: Rng,
    serial: i64,
    db: Value,
    tables: Vec<Definition>,
    /// Counts the steps of jobs.
    schema_version: u64,
    job: Option<DdlJob>,
    /// When the job takes its next step, or the next job begins.
    job_due_ms: u64,
    open: Vec<OpenTxn>,
}

/// A transaction that holds locks.
struct OpenTxn {
    txn: Txn,
    /// `None` once its primary is committed.
    effect: Option<Effect>,
    schema_version: u64,
    is_job: bool,
    due_ms: u64,
    /// Its client dies before it has settled all its locks.
    dies: bool,
}

enum Effect {
    Rows(Vec<RowChange>),
    Job(JobCommit),
}

struct RowChange {
    table_id: i64,
    id: i64,
    cells: Option<Cells>,
}

impl Workload {
    pub fn new(rng: Rng) -> Self {
        Self {
            history: History::default(),
            rng,
            serial: 0,
            db: tidb::database("d"),
            tables: Vec::new(),
            schema_version: 0,
            job: None,
            job_due_ms: 0,
            open: Vec::new(),
        }
    }

    /// A feed without a copy begins with an empty database. A copy meets tables with rows, and may
    /// meet a job in any of its states.
    pub fn prepare(&mut self, plan: &Plan, source: &Cluster) {
        let writes = tidb::ddl(CREATE_DATABASE, &self.db, &Value::Null, "CREATE DATABASE d");
        source.begin(DEFAULT).commit_in_one_phase(writes);
        if !plan.copies {
            return;
        }
        for _ in 0..self.rng.usize(8..30) {
            if self.job.is_none() {
                self.begin_job(plan);
            }
            self.step_job(source);
            for _ in 0..plan.keys / 10 {
                self.begin_rows(plan, source);
            }
            while let Some(open) = self.open.pop() {
                self.settle(open, plan, source);
            }
        }
        self.job_due_ms = self.rng.u64(..1000);
    }

    /// Takes what is under way a step further, and if `writes` perhaps begins something new.
    pub fn tick(&mut self, plan: &Plan, source: &Cluster, writes: bool) {
        let due = Vec::from_iter(self.open.extract_if(.., |open| open.due_ms <= now_ms()));
        for open in due {
            self.settle(open, plan, source);
        }
        if self.job_due_ms <= now_ms() && self.can_step_job() {
            if writes && self.job.is_none() {
                self.begin_job(plan);
            }
            self.step_job(source);
        }
        // Each state of a job must see writes, however few the plan has.
        let share = if self.job.is_some() { 1000 } else { 2000 };
        if writes && self.rng.u32(..share) < plan.writes_per_sec * TICK_MS as u32 {
            let burst = if self.rng.u8(..30) == 0 { 20 } else { 1 };
            for _ in 0..burst {
                self.begin_rows(plan, source);
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty() && self.job.is_none()
    }

    fn begin_job(&mut self, plan: &Plan) {
        self.job = Some(DdlJob::random(&self.db, &self.tables, plan, &mut self.rng));
    }

    fn can_step_job(&self) -> bool {
        let is_outdated =
            |open: &OpenTxn| open.effect.is_some() && open.schema_version < self.schema_version;
        !self.open.iter().any(|open| open.is_job || is_outdated(open))
    }

    fn step_job(&mut self, source: &Cluster) {
        let Some(job) = &mut self.job else { return };
        let Some(commit) = job.next_commit() else {
            self.job = None;
            let pause_ms_max = pick(&mut self.rng, [100, 2000, 4000]);
            self.job_due_ms = now_ms() + self.rng.u64(..pause_ms_max);
            return;
        };
        let mut txn = source.begin(DEFAULT);
        prewrite(&mut txn, &commit.writes);
        let state_ms_max = pick(&mut self.rng, [50, 200, 800]);
        self.job_due_ms = now_ms() + self.rng.u64(..state_ms_max);
        self.open.push(OpenTxn {
            txn,
            effect: Some(Effect::Job(commit)),
            schema_version: self.schema_version,
            is_job: true,
            due_ms: now_ms() + self.rng.u64(..50),
            dies: false,
        });
    }

    fn begin_rows(&mut self, plan: &Plan, source: &Cluster) {
        let (changes, writes) = self.choose_changes(plan, source);
        if changes.is_empty() {
            return;
        }
        let mut txn = source.begin(DEFAULT);
        if self.rng.u8(..5) == 0 {
            let ts = txn.commit_in_one_phase(writes);
            return self.note_rows(changes, ts);
        }
        // Its locks hold every table back for seconds, so it is rare.
        let dies = self.rng.u8(..200) == 0;
        if dies {
            txn = txn.ttl(Duration::from_secs(2));
        }
        prewrite(&mut txn, &writes);
        let open_ms_max = if !dies && self.rng.u8(..100) == 0 { 3000 } else { 200 };
        self.open.push(OpenTxn {
            txn,
            effect: Some(Effect::Rows(changes)),
            schema_version: self.schema_version,
            is_job: false,
            due_ms: now_ms() + self.rng.u64(..open_ms_max),
            dies,
        });
    }

    fn choose_changes(&mut self, plan: &Plan, source: &Cluster) -> (Vec<RowChange>, Vec<Write>) {
        let locks = source.locks();
        let mut changes = Vec::new();
        let mut writes = Vec::<Write>::new();
        for _ in 0..self.rng.usize(1..6) {
            let Some(table) = self.rng.choice(&self.tables).cloned() else { break };
            // Some rows are hot, and some so cold that no later write hides the loss of one.
            let rank = (self.rng.f64().powi(2) * plan.keys as f64) as usize;
            let id = (rank * 7 % plan.keys) as i64;
            let key = tidb::record_key(table.id, id);
            let is_taken = writes.iter().any(|(other, _)| *other == key)
                || locks.iter().any(|lock| lock.key == key);
            if is_taken || table.state != SchemaState::Public {
                continue;
            }
            let exists = self.history.cells_at(table.id, id, u64::MAX).is_some();
            let (cells, value) = if exists && self.rng.u8(..3) == 0 {
                (None, None)
            } else {
                Some(self.new_row(plan, &table, id)).unzip()
            };
            changes.push(RowChange { table_id: table.id, id, cells });
            writes.push((key, value));
        }
        (changes, writes)
    }

    /// For the history, and as TiDB stores it.
    fn new_row(&mut self, plan: &Plan, table: &Definition, id: i64) -> (Cells, Vec<u8>) {
        self.serial += 1;
        let padding = "x".repeat(self.rng.usize(..plan.value_bytes_max));
        let note = format!("{:06}{padding}", self.serial);
        let mut data = vec![(NOTE_COLUMN_ID, Datum::from(note.as_str()))];
        let mut cells = Cells::from([("id".into(), id.to_string()), ("note".into(), note)]);
        for column in &table.added_columns {
            let value = match column.state {
                SchemaState::Public => 100 * self.serial + i64::from(column.id),
                SchemaState::WriteOnly | SchemaState::WriteReorganization => column.default(),
                _ => continue,
            };
            data.push((column.id, value.into()));
            cells.insert(column.name(), value.to_string());
        }
        data.sort_by_key(|(column_id, _)| *column_id);
        (cells, tidb::row(&data))
    }

    fn settle(&mut self, mut open: OpenTxn, plan: &Plan, source: &Cluster) {
        let Some(effect) = open.effect.take() else {
            open.txn.commit();
            return;
        };
        if !open.is_job && self.rng.u8(..8) == 0 {
            if !open.dies {
                open.txn.roll_back();
            }
            return;
        }
        let ts = open.txn.commit_primary();
        match effect {
            Effect::Rows(changes) => self.note_rows(changes, ts),
            Effect::Job(commit) => self.note_job(commit, ts, plan, source),
        }
        if !open.dies {
            open.due_ms += self.rng.u64(..100);
            self.open.push(open);
        }
    }

    fn note_rows(&mut self, changes: Vec<RowChange>, ts: u64) {
        for RowChange { table_id, id, cells } in changes {
            self.history.add_row(table_id, id, ts, cells);
        }
    }

    fn note_job(&mut self, commit: JobCommit, ts: u64, plan: &Plan, source: &Cluster) {
        self.schema_version += 1;
        self.tables.retain(|table| Some(table.id) != commit.replaces);
        if let Some(table) = commit.table {
            if Some(table.id) != commit.replaces {
                self.split_regions(table.id, plan, source);
            }
            self.tables.push(table);
        }
        let chosen = self.tables.iter().filter(|table| table.name != OUTSIDE_TABLE);
        let visible = chosen.filter_map(|it| Some((it.name.clone(), it.visible()?)));
        self.history.add_schema(ts, visible.collect());
    }

    /// A new table may share a region with others, or have several.
    fn split_regions(&mut self, table_id: i64, plan: &Plan, source: &Cluster) {
        for _ in 0..self.rng.u8(..5) {
            let id = self.rng.i64(0..plan.keys as i64);
            source.split(DEFAULT, tidb::record_key(table_id, id));
        }
    }
}

fn prewrite(txn: &mut Txn, writes: &[Write]) {
    for (key, value) in writes {
        match value {
            Some(value) => txn.put(key, value),
            None => txn.delete(key),
        };
    }
}
