//! DDL jobs: the states that each kind passes through, and what TiDB commits at each step.

use std::collections::VecDeque;

use fastrand::Rng;
use serde_json::Value;
use spanfeed_sim::tidb::{self, Write};

use super::definition::SchemaState::{self, *};
use super::definition::{AddedColumn, Definition};
use crate::plan::{LASTING_TABLE, OUTSIDE_TABLE, Plan};

/// Few, so that a name is soon used again.
const TABLE_NAMES: [&str; 4] = [LASTING_TABLE, "t1", "t2", "t3"];

/// TiDB's numbers for kinds of DDL.
const CREATE_TABLE: u8 = 3;
const DROP_TABLE: u8 = 4;
const ADD_COLUMN: u8 = 5;
const DROP_COLUMN: u8 = 6;
const ADD_INDEX: u8 = 7;
const DROP_INDEX: u8 = 8;
const TRUNCATE_TABLE: u8 = 11;
const RENAME_TABLE: u8 = 14;

pub struct DdlJob {
    /// Its row in the job table, after the last step.
    row: Value,
    db: Value,
    /// The table's definition after the last step, if there is one.
    stored: Option<Definition>,
    steps: VecDeque<Step>,
}

/// One transaction of a job.
pub struct JobCommit {
    pub writes: Vec<Write>,
    /// The table's id before it.
    pub replaces: Option<i64>,
    pub table: Option<Definition>,
}

struct Step {
    job_state: JobState,
    schema_state: SchemaState,
    table: Option<Definition>,
}

/// By TiDB's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JobState {
    Running = 1,
    RollingBack = 2,
    RolledBack = 3,
    Done = 4,
    Synced = 6,
    Queueing = 8,
}

impl DdlJob {
    pub fn random(db: &Value, tables: &[Definition], plan: &Plan, rng: &mut Rng) -> Self {
        let is_free = |name: &&str| tables.iter().all(|table| table.name != *name);
        let free_name = rng.choice(Vec::from_iter(TABLE_NAMES.into_iter().filter(is_free)));
        let Some(table) = rng.choice(tables) else { return Self::create_table(db, LASTING_TABLE) };
        if plan.copies_tables && rng.u8(..3) == 0 {
            match (tables.iter().find(|table| table.name == OUTSIDE_TABLE), free_name) {
                (None, _) => return Self::create_table(db, OUTSIDE_TABLE),
                (Some(outside), Some(name)) => {
                    return Self::rename_table(db, outside, name, rng.bool());
                }
                (Some(_), None) => {}
            }
        }
        let column = rng.choice(&table.added_columns);
        let may_go = !plan.copies_tables || table.name != LASTING_TABLE;
        match (rng.u8(..12), free_name, column) {
            (0..2, Some(name), _) => Self::create_table(db, name),
            (2..4, Some(name), _) if may_go => Self::rename_table(db, table, name, rng.bool()),
            (4, ..) if may_go && tables.len() > 1 => Self::drop_table(db, table),
            (5..7, ..) => Self::truncate_table(db, table),
            (7, ..) | (8, _, None) if table.index_state == Public => Self::drop_index(db, table),
            (7, ..) => Self::add_index(db, table, rng.bool()),
            (8..10, _, Some(column)) => Self::drop_column(db, table, *column),
            _ => Self::add_column(db, table),
        }
    }

    fn create_table(db: &Value, name: &str) -> Self {
        let table = Definition::new(name.into());
        let query = format!("CREATE TABLE {name} (id INT PRIMARY KEY, note VARCHAR(255))");
        let job = Self::new(CREATE_TABLE, db, &table, &query);
        Self { stored: None, ..job }.through([(Public, Some(table))])
    }

    /// `None` after the last.
    pub fn next_commit(&mut self) -> Option<JobCommit> {
        let Step { job_state, schema_state, table } = self.steps.pop_front()?;
        self.row["state"] = (job_state as u8).into();
        self.row["schema_state"] = (schema_state as u8).into();
        if job_state == JobState::Done
            && let Some(table) = table.as_ref().or(self.stored.as_ref())
        {
            self.row["binlog"]["TableInfo"] = table.to_json();
        }
        let (job_key, job_row) = tidb::put_job(&self.row);
        let mut writes = match self.steps.is_empty() {
            true => vec![(job_key, None), tidb::put_history(&self.row)],
            false => vec![(job_key, job_row)],
        };
        let before = std::mem::replace(&mut self.stored, table.clone());
        let replaces = before.as_ref().map(|before| before.id);
        if let Some(before) = before
            && replaces != table.as_ref().map(|table| table.id)
        {
            let (definition_key, _) = tidb::put_table(&self.db, &before.to_json());
            writes.push((definition_key, None));
        }
        if let Some(table) = &table {
            writes.push(tidb::put_table(&self.db, &table.to_json()));
        }
        Some(JobCommit { writes, replaces, table })
    }

    fn drop_table(db: &Value, table: &Definition) -> Self {
        let hidden = |state| (state, Some(Definition { state, ..table.clone() }));
        let job = Self::new(DROP_TABLE, db, table, &format!("DROP TABLE {}", table.name));
        job.through([hidden(WriteOnly), hidden(DeleteOnly), (Absent, None)])
    }

    fn truncate_table(db: &Value, table: &Definition) -> Self {
        let emptied = Definition { id: tidb::new_id(), ..table.clone() };
        let job = Self::new(TRUNCATE_TABLE, db, table, &format!("TRUNCATE TABLE {}", table.name));
        job.through([(Public, Some(emptied))])
    }

    /// Newer releases take one more step.
    fn rename_table(db: &Value, table: &Definition, name: &str, takes_two_steps: bool) -> Self {
        let renamed = Definition { name: name.into(), ..table.clone() };
        let job =
            Self::new(RENAME_TABLE, db, table, &format!("RENAME TABLE {} TO {name}", table.name));
        job.through(vec![(Public, Some(renamed)); if takes_two_steps { 2 } else { 1 }])
    }

    fn add_column(db: &Value, table: &Definition) -> Self {
        let column = AddedColumn { id: table.last_column_id + 1, state: Absent };
        let query = format!(
            "ALTER TABLE {} ADD COLUMN {} INT DEFAULT {}",
            table.name,
            column.name(),
            column.default()
        );
        let states = [DeleteOnly, WriteOnly, WriteReorganization, Public];
        let steps = states.map(|state| (state, Some(table.with_column(column.id, state))));
        Self::new(ADD_COLUMN, db, table, &query).through(steps)
    }

    fn drop_column(db: &Value, table: &Definition, column: AddedColumn) -> Self {
        let query = format!("ALTER TABLE {} DROP COLUMN {}", table.name, column.name());
        let states = [WriteOnly, DeleteOnly, DeleteReorganization, Absent];
        let steps = states.map(|state| (state, Some(table.with_column(column.id, state))));
        Self::new(DROP_COLUMN, db, table, &query).through(steps)
    }

    fn add_index(db: &Value, table: &Definition, is_cancelled: bool) -> Self {
        let query = format!("CREATE UNIQUE INDEX by_note ON {} (note)", table.name);
        let job = Self::new(ADD_INDEX, db, table, &query);
        if !is_cancelled {
            return job
                .through(index_steps(table, [DeleteOnly, WriteOnly, WriteReorganization, Public]));
        }
        let mut job = job.through(index_steps(table, [DeleteOnly, WriteOnly, DeleteOnly, Absent]));
        let rollback = [JobState::RollingBack, JobState::RolledBack, JobState::RolledBack];
        for (step, job_state) in job.steps.iter_mut().rev().zip(rollback.into_iter().rev()) {
            step.job_state = job_state;
        }
        job
    }

    fn drop_index(db: &Value, table: &Definition) -> Self {
        let job =
            Self::new(DROP_INDEX, db, table, &format!("DROP INDEX by_note ON {}", table.name));
        job.through(index_steps(table, [WriteOnly, DeleteOnly, DeleteReorganization, Absent]))
    }

    fn new(action: u8, db: &Value, table: &Definition, query: &str) -> Self {
        let mut row = tidb::job(action, db, &table.to_json(), query);
        row["binlog"]["TableInfo"] = Value::Null;
        Self { row, db: db.clone(), stored: Some(table.clone()), steps: VecDeque::new() }
    }

    /// It is queued first, is done with the last of `states`, and then moves to the history.
    fn through(
        mut self,
        states: impl IntoIterator<Item = (SchemaState, Option<Definition>)>,
    ) -> Self {
        self.steps.push_back(Step {
            job_state: JobState::Queueing,
            schema_state: Absent,
            table: self.stored.clone(),
        });
        for (schema_state, table) in states {
            self.steps.push_back(Step { job_state: JobState::Running, schema_state, table });
        }
        let last = self.steps.back_mut().expect("it has been queued");
        last.job_state = JobState::Done;
        let synced = Step {
            job_state: JobState::Synced,
            schema_state: last.schema_state,
            table: last.table.clone(),
        };
        self.steps.push_back(synced);
        self
    }
}

fn index_steps(
    table: &Definition,
    states: [SchemaState; 4],
) -> [(SchemaState, Option<Definition>); 4] {
    states.map(|index_state| (index_state, Some(Definition { index_state, ..table.clone() })))
}
