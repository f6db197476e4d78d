//! What each step of a job does to the catalog, and which DDL it gives the feed.
//!
//! A DDL goes out at the step that changes what clients see, which need not be the job's last. The
//! user's text is announced once. Any other step that shows gives a quiet DDL.

use std::sync::Arc;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::definition::{Change, Occasion};
use spanfeed_schema::sql::{Statement, create};
use spanfeed_schema::{Action, Ddl};

use super::{Catalog, CatalogTable, Rewrite, SchemaChange};
use crate::info::{DbInfo, TableInfo, is_visible};
use crate::job::Outcome;
use crate::selection::is_announced;
use crate::{DdlJob, keys};

/// One step of a job, on its way into a schema change.
pub(super) struct JobApplier<'a> {
    pub catalog: &'a mut Catalog,
    pub job: &'a DdlJob,
    pub schema_change: &'a mut SchemaChange,
    pub rewrite: Option<Rewrite>,
}

impl Catalog {
    /// Where the definition lies that this step of the job may have changed. A job that is done
    /// holds its own.
    pub fn key_to_read(&self, job: &DdlJob) -> Option<Vec<u8>> {
        if job.is_done() {
            return None;
        }
        let catalog_table = self.tables.get(&job.table_id)?;
        if job.action == Action::RENAME_TABLE {
            return job.renames_now().then(|| keys::definition(job.schema_id, job.table_id));
        }
        self.selection
            .chooses(catalog_table)
            .then(|| keys::definition(catalog_table.db.id, job.table_id))
    }

    /// Whether the tables of the database that `job` brings back are to be copied.
    pub fn copies_tables_of(&self, job: &DdlJob) -> bool {
        let db = job.binlog.as_ref().and_then(|outcome| outcome.db_info.as_ref());
        db.is_some_and(|db| self.copies_revived(job, db))
    }

    fn copies_revived(&self, job: &DdlJob, db: &DbInfo) -> bool {
        let db = db.db_name.0.clone();
        let ddl = Ddl { action: job.action, db, query: job.query.clone(), ..Ddl::default() };
        self.selection.chooses_database(&ddl.db) && !self.ignores_job(job, &ddl)
    }

    /// Between two clusters that feed each other, only the DDL of the primary one's clients is sent.
    fn ignores_job(&self, job: &DdlJob, ddl: &Ddl) -> bool {
        (self.selection.is_bidirectional && !job.is_of_primary_cluster())
            || self.selection.ignores_ddl(ddl, job.start_ts)
    }

    /// Adds to `schema_change`, whose ts is the job's. `stored` is the value of [`Self::key_to_read`] there.
    /// What it returns must complete its last DDL.
    pub fn apply(
        &mut self,
        mut job: DdlJob,
        stored: Option<&[u8]>,
        schema_change: &mut SchemaChange,
    ) -> Result<Option<Rewrite>> {
        if job.is_at_initial_change() {
            self.jobs.entry(job.id).or_insert(false);
        }
        let outcome = job.binlog.take().unwrap_or_default();
        let mut applying = JobApplier { catalog: self, job: &job, schema_change, rewrite: None };
        let applied =
            if job.is_done() { applying.finish(outcome) } else { applying.advance(stored) };
        let mut applied = applied.map(|()| applying.rewrite);
        if applied.is_ok() && !schema_change.ddls.is_empty() {
            applied = self.refuse_shared_targets().and(applied);
        }
        if job.has_ended() {
            self.jobs.remove(&job.id);
        }
        applied.map_err(|error| {
            let query = format!("{:?}", job.query);
            error.context(format_args!("the DDL {query:.300} at ts {}", schema_change.ts))
        })
    }
}

impl JobApplier<'_> {
    fn advance(&mut self, stored: Option<&[u8]>) -> Result<()> {
        let stored = stored.map(serde_json::from_slice::<TableInfo>).transpose();
        let stored = stored
            .map_err(|why| Error::invalid(format!("cannot read its table's definition: {why}")))?;
        match (self.job.action, stored) {
            (Action::DROP_DATABASE, _) if self.job.has_hidden() => self.drop_database(),
            (Action::RENAME_TABLES, _) if self.job.renames_now() => self.rename_each(),
            (Action::RENAME_TABLE, Some(info)) => self.rename(self.job.schema_id, info),
            (Action::RENAME_TABLES, _) | (_, None) => Ok(()),
            (_, Some(info)) if is_visible(info.state) => self.alter(info),
            (_, Some(_)) => self.drop_table(),
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Result<()> {
        if self.job.action == Action::FLASHBACK_CLUSTER {
            return Err(Error::lost(
                "it rewinds the source, and no change says how; start a new feed with --copy",
            ));
        }
        // Such as dropping a column that is not there.
        if outcome.schema_version == 0 {
            return Ok(());
        }
        let sent = self.schema_change.ddls.len();
        let end = self.unfollowed_end(&outcome);
        self.take_outcome(outcome)?;
        if let Some(ddl) = end
            && self.schema_change.ddls.len() == sent
        {
            self.push(ddl, Change { occasion: Occasion::JobEnd, ..Change::default() });
        }
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome) -> Result<()> {
        let DdlJob { action, table_id, schema_id, .. } = *self.job;
        let info = outcome.table_info.ok_or_else(|| Error::invalid("its job holds no table"));
        let db = outcome.db_info.ok_or_else(|| Error::invalid("its job holds no database"));
        match action {
            Action::CREATE_DATABASE | Action::ALTER_DATABASE | Action::FLASHBACK_DATABASE => {
                self.put_database(db?)
            }
            Action::DROP_DATABASE => self.drop_database(),
            Action::CREATE_TABLE | Action::CREATE_SEQUENCE => self.create(vec![info?]),
            Action::CREATE_TABLES => self.create(outcome.multiple_table_infos),
            Action::CREATE_VIEW => self.put_view(info?),
            Action::RECOVER_TABLE => self.recover(info?),
            Action::DROP_TABLE | Action::DROP_VIEW | Action::DROP_SEQUENCE => self.drop_table(),
            Action::RENAME_TABLE => self.rename(schema_id, info?),
            Action::RENAME_TABLES if self.job.renames_now() => self.rename_each(),
            Action::RENAME_TABLES => Ok(()),
            Action::EXCHANGE_PARTITION => self.exchange(info?),
            _ if is_announced(action) => self.alter(info?),
            _ => match info {
                Ok(info) if self.catalog.tables.contains_key(&info.id) && info.id == table_id => {
                    self.alter(info)
                }
                _ => Ok(()),
            },
        }
    }

    /// A quiet DDL for the end of a job whose first step lies before the feed's start.
    fn unfollowed_end(&self, outcome: &Outcome) -> Option<Ddl> {
        let Catalog { jobs, dbs, selection, .. } = &*self.catalog;
        if jobs.contains_key(&self.job.id) {
            return None;
        }
        let db = dbs.get(&self.job.schema_id).map(|db| &**db).or(outcome.db_info.as_ref())?;
        let table = outcome.table_info.iter().chain(&outcome.multiple_table_infos).next();
        let db = &db.db_name.0;
        let table = table.map_or("", |info| &info.name.0);
        let is_chosen = match table {
            "" => selection.chooses_database(db),
            table => selection.chooses_name(db, table),
        };
        is_chosen.then(|| Ddl {
            action: self.job.action,
            db: db.clone(),
            table: table.into(),
            query: self.statement().portable(),
            is_quiet: true,
            ..Ddl::default()
        })
    }

    fn put_database(&mut self, db: DbInfo) -> Result<()> {
        let is_new = self.job.action == Action::CREATE_DATABASE;
        let query = self.statement().for_database(is_new.then_some((&db.charset, &db.collate)));
        let change = Change {
            before: self.catalog.dbs.get(&db.id).map(|old| old.define()),
            after: Some(db.define()),
            ..Change::default()
        };
        if self.job.action != Action::FLASHBACK_DATABASE {
            self.send_for_database(&db, query, change);
        } else if self.catalog.copies_revived(self.job, &db) {
            self.catalog.join_database(&db, self.schema_change);
        }
        self.catalog.dbs.insert(db.id, db.into());
        Ok(())
    }

    fn drop_database(&mut self) -> Result<()> {
        let Some(db) = self.catalog.dbs.remove(&self.job.schema_id) else { return Ok(()) };
        let tables =
            self.catalog.tables.values().filter(|catalog_table| catalog_table.db.id == db.id);
        let mut dropped = Vec::new();
        for id in Vec::from_iter(tables.map(|catalog_table| catalog_table.info.id)) {
            dropped.extend(self.catalog.take(id, self.schema_change));
        }
        let query = self.statement().for_database(None);
        let name = db.db_name.0.clone();
        if self.ignores(&Ddl { action: self.job.action, db: name, query, ..Ddl::default() }) {
            return Ok(());
        }
        // What lies in another of the target's databases, or in one that stays, goes by itself.
        let target = self.catalog.dropped_target(&db);
        for object in dropped {
            let (db, name) = object.names();
            if target != Some(self.catalog.selection.renames.names(db, name).0) {
                self.send_drop(&object)?;
            }
        }
        if target.is_none() {
            return Ok(());
        }
        let change = Change { before: Some(db.define()), ..Change::default() };
        self.send_for_database(&db, self.statement().for_database(None), change);
        Ok(())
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
            let catalog_table = self.put(self.job.schema_id, info)?;
            if !self.catalog.selection.mirrors(&catalog_table) {
                if self.catalog.selection.chooses(&catalog_table) {
                    tracing::warn!(
                        "the new table {catalog_table} has no key, so it is not replicated"
                    );
                }
                continue;
            }
            let defaults = (&*catalog_table.info.charset, &*catalog_table.info.collate);
            let own = if catalog_table.is_table() { statements.get(index) } else { None };
            let query = match own.and_then(|statement| statement.for_table(defaults)) {
                Some(query) => query,
                None => create::statement(&self.catalog.define(&catalog_table)?),
            };
            let change = self.change(None, Some(&catalog_table))?;
            self.send(&catalog_table, catalog_table.creation(), query, change)?;
        }
        Ok(())
    }

    /// One that replaces another has a new id.
    fn put_view(&mut self, info: TableInfo) -> Result<()> {
        let db = self.catalog.db(self.job.schema_id)?;
        let old = self
            .catalog
            .find(&db.db_name.0, &info.name.0)
            .map(|catalog_table| catalog_table.info.id);
        let before = old.and_then(|id| self.catalog.take(id, self.schema_change));
        let after = self.put(db.id, info)?;
        let change = self.change(before.as_deref(), Some(&after))?;
        self.send(&after, self.job.action, self.statement().portable(), change)
    }

    fn recover(&mut self, info: TableInfo) -> Result<()> {
        let catalog_table = self.put(self.job.schema_id, info)?;
        let ddl = catalog_table.ddl(self.job.action, self.statement().portable())?;
        self.join(&catalog_table, &ddl)
    }

    /// Creates and copies a table in place of `ddl`, which has brought it into the feed.
    pub(super) fn join(&mut self, catalog_table: &CatalogTable, ddl: &Ddl) -> Result<()> {
        if !self.catalog.selection.mirrors(catalog_table) || self.ignores(ddl) {
            return Ok(());
        }
        self.catalog.join(catalog_table, self.schema_change)
    }

    pub(super) fn ignores(&self, ddl: &Ddl) -> bool {
        self.catalog.ignores_job(self.job, ddl)
    }

    fn drop_table(&mut self) -> Result<()> {
        let Some(catalog_table) = self.catalog.take(self.job.table_id, self.schema_change) else {
            return Ok(());
        };
        self.send_drop(&catalog_table)
    }

    fn send_drop(&mut self, object: &CatalogTable) -> Result<()> {
        let (action, what) = match object.creation() {
            Action::CREATE_VIEW => (Action::DROP_VIEW, "VIEW"),
            Action::CREATE_SEQUENCE => (Action::DROP_SEQUENCE, "SEQUENCE"),
            _ => (Action::DROP_TABLE, "TABLE"),
        };
        let change = self.change(Some(object), None)?;
        self.send(object, action, format!("DROP {what} {object}"), change)
    }

    pub(super) fn statement(&self) -> Statement {
        Statement::new(&self.job.query, self.job.sql_mode)
    }

    pub(super) fn catalog_table(&self, id: i64) -> Result<Arc<CatalogTable>> {
        let catalog_table = self.catalog.tables.get(&id).cloned();
        catalog_table.ok_or_else(|| Error::invalid(format!("there is no table with id {id}")))
    }

    pub(super) fn put(&mut self, db: i64, info: TableInfo) -> Result<Arc<CatalogTable>> {
        Ok(self.catalog.put(self.catalog.in_database(db, info)?, self.schema_change))
    }

    /// Unless it `concerns_rows`, those go on being read by `before`.
    pub(super) fn replace(
        &mut self,
        before: &CatalogTable,
        after: CatalogTable,
        concerns_rows: bool,
    ) -> Arc<CatalogTable> {
        let schema_change =
            if concerns_rows { &mut *self.schema_change } else { &mut SchemaChange::default() };
        self.catalog.take(before.info.id, schema_change);
        self.catalog.put(after, schema_change)
    }

    pub(super) fn change(
        &self,
        before: Option<&CatalogTable>,
        after: Option<&CatalogTable>,
    ) -> Result<Change> {
        self.catalog.change(before, after, self.schema_change.ts)
    }

    fn send_for_database(&mut self, db: &DbInfo, query: String, change: Change) {
        let action = self.job.action;
        let db = db.db_name.0.clone();
        if self.catalog.selection.chooses_database(&db) {
            let is_quiet = !is_announced(action);
            self.push(Ddl { action, db, query, is_quiet, ..Ddl::default() }, change);
        }
    }

    fn send(
        &mut self,
        catalog_table: &CatalogTable,
        action: Action,
        query: String,
        change: Change,
    ) -> Result<()> {
        if self.catalog.selection.mirrors(catalog_table) {
            let is_quiet = !self.catalog.selection.carries(catalog_table);
            self.push(Ddl { is_quiet, ..catalog_table.ddl(action, query)? }, change);
        }
        Ok(())
    }

    pub(super) fn push(&mut self, ddl: Ddl, change: Change) {
        if let Some(was_announced) = self.catalog.jobs.get_mut(&self.job.id) {
            *was_announced |= !ddl.is_quiet;
        }
        if !self.ignores(&ddl) {
            let ddl = Ddl { change: Some(change.into()), ..ddl };
            self.schema_change.ddls.push((self.job.start_ts.max(Ts(1)), ddl));
        }
    }

    /// Stops the feed, unless the user has said to go on without the DDL.
    pub(super) fn refuse(&self, ddl: &Ddl, why: String) -> Result<()> {
        let selection = &self.catalog.selection;
        let ts = self.schema_change.ts;
        let start_ts = self.job.start_ts;
        if selection.skips_ddl(ts) {
            tracing::warn!(%ts, "skipped the DDL {:.200}", ddl.query.escape_debug().to_string());
            return Ok(());
        }
        if self.ignores(ddl) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{why}. To go on without it, change filter.rules, pass --skip-ddl {ts}, or add \
             {start_ts} to filter.ignore-txn-start-ts"
        )))
    }
}
