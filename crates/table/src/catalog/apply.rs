//! What a finished job does to the catalog, and which DDL it gives the feed.

use spanfeed_core::{Error, Result, Ts};

use super::{Catalog, Known, Step, database_ddl};
use crate::info::TableInfo;
use crate::job::Outcome;
use crate::selection::is_replicated;
use crate::sql::{self, Statement};
use crate::{Action, Ddl, Job};

/// One job, on its way into a step.
struct Applying<'a> {
    catalog: &'a mut Catalog,
    job: &'a Job,
    step: &'a mut Step,
}

impl Catalog {
    /// Adds to `step`, whose ts is the job's.
    pub fn apply(&mut self, mut job: Job, step: &mut Step) -> Result<()> {
        let outcome = job.binlog.take().unwrap_or_default();
        // Such as dropping a column that is not there.
        if outcome.schema_version == 0 && job.action != Action::FLASHBACK_CLUSTER {
            return Ok(());
        }
        let applied = Applying { catalog: self, job: &job, step }.apply(outcome);
        applied.map_err(|error| {
            error.context(format_args!(
                "the DDL {:.300} at ts {}",
                format!("{:?}", job.query),
                step.ts
            ))
        })
    }
}

impl Applying<'_> {
    fn apply(&mut self, outcome: Outcome) -> Result<()> {
        let Job { action, table_id, schema_id, .. } = *self.job;
        let info = outcome.table_info.ok_or_else(|| Error::invalid("its job holds no table"));
        match action {
            Action::FLASHBACK_CLUSTER => Err(Error::lost(
                "it rewinds the source, and no change says how; start a new feed with --copy",
            )),
            Action::CREATE_DATABASE | Action::ALTER_DATABASE | Action::FLASHBACK_DATABASE => {
                let db =
                    outcome.db_info.ok_or_else(|| Error::invalid("its job holds no database"))?;
                let defaults =
                    (action == Action::CREATE_DATABASE).then_some((&*db.charset, &*db.collate));
                let query = self.statement().for_database(defaults);
                self.send_for_database(database_ddl(action, &db, query));
                self.catalog.dbs.insert(db.id, db.into());
                Ok(())
            }
            Action::DROP_DATABASE => {
                let Some(db) = self.catalog.dbs.remove(&schema_id) else { return Ok(()) };
                let tables = self.catalog.tables.values().filter(|known| known.db.id == db.id);
                for id in Vec::from_iter(tables.map(|known| known.info.id)) {
                    self.catalog.take(id, self.step);
                }
                self.send_for_database(database_ddl(
                    action,
                    &db,
                    self.statement().for_database(None),
                ));
                Ok(())
            }
            Action::CREATE_TABLE => self.create(vec![info?]),
            Action::CREATE_TABLES => self.create(outcome.multiple_table_infos),
            Action::RECOVER_TABLE | Action::CREATE_VIEW => {
                let known = self.in_database(schema_id, info?)?;
                let known = self.catalog.put(known, self.step);
                self.send(&known, action, self.statement().portable())
            }
            Action::DROP_TABLE | Action::DROP_VIEW => {
                let Some(known) = self.catalog.take(table_id, self.step) else { return Ok(()) };
                let what = if action == Action::DROP_VIEW { "VIEW" } else { "TABLE" };
                self.send(&known, action, format!("DROP {what} {known}"))
            }
            Action::RENAME_TABLE => self.rename(table_id, schema_id, info?),
            Action::RENAME_TABLES => self.rename_each(&outcome.multiple_table_infos),
            Action::EXCHANGE_PARTITION => self.exchange(info?),
            _ if is_replicated(action) => self.alter(info?),
            _ => match info {
                Ok(info) if self.catalog.tables.contains_key(&info.id) && info.id == table_id => {
                    self.alter(info)
                }
                _ => Ok(()),
            },
        }
    }

    fn create(&mut self, infos: Vec<TableInfo>) -> Result<()> {
        let mut statements = self.statement().split();
        if statements.len() != infos.len() {
            statements.clear();
        }
        for (index, info) in infos.into_iter().enumerate() {
            if self.job.is_history && self.catalog.tables.contains_key(&info.id) {
                continue;
            }
            let known = self.in_database(self.job.schema_id, info)?;
            let known = self.catalog.put(known, self.step);
            if known.is_table() && self.catalog.selection.carries(&known) {
                let defaults = (&*known.info.charset, &*known.info.collate);
                let own = statements.get(index).and_then(|statement| statement.for_table(defaults));
                self.send(
                    &known,
                    Action::CREATE_TABLE,
                    own.map_or_else(|| known.create_statement(), Ok)?,
                )?;
            } else if known.is_table() && self.catalog.selection.chooses(&known) {
                tracing::warn!("the new table {known} has no key, so it is not replicated");
            }
        }
        Ok(())
    }

    /// The table's id changes if it is truncated, or partitioned anew.
    fn alter(&mut self, info: TableInfo) -> Result<()> {
        let before = self.take(self.job.table_id)?;
        let after = self.catalog.put(Known { db: before.db.clone(), info }, self.step);
        let (selection, query) = (&self.catalog.selection, self.statement().portable());
        match (selection.carries(&before), selection.carries(&after)) {
            (true, false) => self.refuse(
                &before.ddl(self.job.action, query)?,
                format!("it leaves table {after} without a key; set force-replicate"),
            ),
            (was_carried, true) => {
                if !was_carried {
                    tracing::warn!(
                        "table {after} has a key now; only its later rows are replicated"
                    );
                }
                self.send(&after, self.job.action, query)
            }
            (false, false) => Ok(()),
        }
    }

    fn rename_each(&mut self, infos: &[TableInfo]) -> Result<()> {
        let unreadable = || Error::invalid("its job's arguments cannot be read");
        for rename in self.job.renames().ok_or_else(unreadable)? {
            // Each shows its table's last name, and one table can be renamed twice.
            let info =
                infos.iter().find(|info| info.id == rename.table_id).ok_or_else(unreadable)?;
            let info = TableInfo { name: rename.new_table_name, ..info.clone() };
            self.rename(rename.table_id, rename.new_schema_id, info)?;
        }
        Ok(())
    }

    fn rename(&mut self, id: i64, db: i64, info: TableInfo) -> Result<()> {
        let (before, after) = (self.take(id)?, self.in_database(db, info)?);
        let after = self.catalog.put(after, self.step);
        let carried = [&before, &after].map(|known| self.catalog.selection.carries(known));
        if carried == [false; 2] {
            return Ok(());
        }
        let query = format!("RENAME TABLE {before} TO {after}");
        let ddl = Ddl { other: names(&before), ..after.ddl(Action::RENAME_TABLE, query)? };
        if !carried[0] {
            return self.refuse(
                &ddl,
                format!("it brings {before} into the feed, and the sink lacks that table"),
            );
        }
        self.push(ddl);
        Ok(())
    }

    /// The job's own table is the plain one, and `info` is the partitioned one.
    fn exchange(&mut self, info: TableInfo) -> Result<()> {
        let (plain, before) = (self.take(self.job.table_id)?, self.take(info.id)?);
        let (kept, mut partitions) = (
            info.physical_ids(),
            before.info.partitioning().into_iter().flat_map(|it| &it.definitions),
        );
        let left = partitions.find(|partition| !kept.contains(&partition.id));
        let left = left.ok_or_else(|| Error::invalid("its job shows no partition leaving"))?;
        let swapped = TableInfo { id: left.id, ..plain.info.clone() };
        self.catalog.put(Known { db: plain.db.clone(), info: swapped }, self.step);
        let after = self.catalog.put(Known { db: before.db.clone(), info }, self.step);

        let carried = [&plain, &after].map(|known| self.catalog.selection.carries(known));
        if carried == [false; 2] {
            return Ok(());
        }
        let unchecked =
            if self.statement().skips_validation() { " WITHOUT VALIDATION" } else { "" };
        let partition = sql::name(&left.name.0);
        let query = format!(
            "ALTER TABLE {after} EXCHANGE PARTITION {partition} WITH TABLE {plain}{unchecked}"
        );
        let ddl = Ddl { other: names(&plain), ..after.ddl(self.job.action, query)? };
        if carried != [true; 2] {
            return self.refuse(
                &ddl,
                format!(
                    "it swaps rows between {after} and {plain}, and the feed has only one of them"
                ),
            );
        }
        self.push(ddl);
        Ok(())
    }

    fn statement(&self) -> Statement {
        Statement::new(&self.job.query, self.job.sql_mode)
    }

    fn take(&mut self, id: i64) -> Result<std::sync::Arc<Known>> {
        self.catalog
            .take(id, self.step)
            .ok_or_else(|| Error::invalid(format!("there is no table with id {id}")))
    }

    fn in_database(&self, db: i64, info: TableInfo) -> Result<Known> {
        Ok(Known { db: self.catalog.db(db).map_err(Error::invalid)?, info })
    }

    fn send_for_database(&mut self, ddl: Ddl) {
        if self.catalog.selection.chooses_database(&ddl.db) {
            self.push(ddl);
        }
    }

    fn send(&mut self, known: &Known, action: Action, query: String) -> Result<()> {
        if self.catalog.selection.carries(known) {
            self.push(known.ddl(action, query)?);
        }
        Ok(())
    }

    fn push(&mut self, ddl: Ddl) {
        if !self.catalog.selection.ignores_ddl(&ddl, self.job.start_ts) {
            self.step.ddls.push((self.job.start_ts.max(Ts(1)), ddl));
        }
    }

    /// Stops the feed, unless its filters say to go on without the DDL.
    fn refuse(&self, ddl: &Ddl, why: String) -> Result<()> {
        if self.catalog.selection.ignores_ddl(ddl, self.job.start_ts) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{why}. To go on without it, change filter.rules, or add {} to filter.ignore-txn-start-ts",
            self.job.start_ts
        )))
    }
}

fn names(known: &Known) -> Option<(String, String)> {
    Some((known.names().0.into(), known.names().1.into()))
}
