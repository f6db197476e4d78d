//! Every database and table of the source at one ts, whether or not the feed has chosen it.

mod apply;

use std::collections::BTreeMap;
use std::sync::Arc;

use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result, Ts};

use crate::info::{DbInfo, PUBLIC, TableInfo};
use crate::{Action, Ddl, Job, Selection, Table, sql};

pub struct Catalog {
    selection: Arc<Selection>,
    dbs: BTreeMap<i64, Arc<DbInfo>>,
    tables: BTreeMap<i64, Arc<Known>>,
}

/// One definition of a table, a view or a sequence.
#[derive(Clone, Debug)]
pub struct Known {
    pub(crate) db: Arc<DbInfo>,
    pub(crate) info: TableInfo,
}

/// What the jobs of one ts mean for a feed.
#[derive(Debug, Default)]
pub struct Step {
    pub ts: Ts,
    /// What to send, each with its start ts.
    pub ddls: Vec<(Ts, Ddl)>,
    /// In order, the physical tables whose later rows belong to another definition, or to none.
    pub tables: Vec<(i64, Option<Arc<Known>>)>,
}

impl Catalog {
    pub fn new(selection: Arc<Selection>) -> Self {
        Self { selection, dbs: BTreeMap::new(), tables: BTreeMap::new() }
    }

    /// Takes a pair of [`crate::keys::databases`], and returns the database's id.
    pub fn add_database(&mut self, key: &[u8], value: &[u8]) -> Result<i64> {
        let db: DbInfo = serde_json::from_slice(value).map_err(|why| {
            Error::invalid(format!("cannot read the database at key \"{}\": {why}", Readable(key)))
        })?;
        let id = db.id;
        self.dbs.insert(id, db.into());
        Ok(id)
    }

    /// Takes a pair of [`crate::keys::tables_of`].
    pub fn add_table(&mut self, db: i64, key: &[u8], value: &[u8], step: &mut Step) -> Result<()> {
        let db = self.db(db).map_err(Error::invalid)?;
        let info = serde_json::from_slice(value).map_err(|why| {
            let loose = serde_json::from_slice::<serde_json::Value>(value).unwrap_or_default();
            let name = sql::qualified(&db.db_name.0, loose["name"]["O"].as_str().unwrap_or("?"));
            let key = Readable(key);
            Error::invalid(format!(
                "cannot read the definition of table {name} at key \"{key}\": {why}"
            ))
        })?;
        self.put(Known { db, info }, step);
        Ok(())
    }

    /// A snapshot can fall between the steps of a job. Rows must keep the old definition until its
    /// DDL has been sent, so this takes back what the job has shown too early.
    pub fn hold_back(&mut self, job: &Job) {
        for (rename, old_name) in job.early_renames().into_iter().rev() {
            let Some(known) = self.tables.get_mut(&rename.table_id).map(Arc::make_mut) else {
                continue;
            };
            known.info.name.0 = old_name;
            self.dbs.get(&rename.old_schema_id).into_iter().for_each(|db| known.db = db.clone());
        }
        if let Some(known) =
            self.tables.get_mut(&job.table_id).filter(|_| job.action == Action::DROP_COLUMN)
        {
            Arc::make_mut(known).info.cols.iter_mut().for_each(|column| column.state = PUBLIC);
        }
    }

    /// The tables whose rows the feed carries.
    pub fn replicated(&self) -> impl Iterator<Item = &Arc<Known>> {
        self.tables.values().filter(|known| known.is_table() && self.selection.carries(known))
    }

    /// The tables that the rules choose, and that are left out for want of a key.
    pub fn ineligible(&self) -> impl Iterator<Item = &Arc<Known>> {
        let is_left_out =
            |known: &Known| self.selection.chooses(known) && !self.selection.carries(known);
        self.tables.values().filter(move |known| known.is_table() && is_left_out(known))
    }

    /// The step that leads from nothing to this.
    pub fn first_step(&self, ts: Ts) -> Step {
        let ids = |known: &Arc<Known>| {
            let known = known.clone();
            known.info.physical_ids().into_iter().map(move |id| (id, Some(known.clone())))
        };
        Step { ts, ddls: Vec::new(), tables: self.replicated().flat_map(ids).collect() }
    }

    /// The statements that make the chosen databases and tables, for a copy.
    pub fn creations(&self) -> impl Iterator<Item = Result<Ddl>> {
        let dbs = self.dbs.values().filter(|db| self.selection.chooses_database(&db.db_name.0));
        let dbs =
            dbs.map(|db| Ok(database_ddl(Action::CREATE_DATABASE, db, sql::create_database(db))));
        let table = |known: &Arc<Known>| known.ddl(Action::CREATE_TABLE, known.create_statement()?);
        dbs.chain(self.replicated().map(table))
            .filter(|ddl| !ddl.as_ref().is_ok_and(|ddl| self.selection.ignores_ddl(ddl, Ts::ZERO)))
    }

    fn db(&self, id: i64) -> Result<Arc<DbInfo>, String> {
        self.dbs.get(&id).cloned().ok_or_else(|| format!("there is no database with id {id}"))
    }

    fn take(&mut self, id: i64, step: &mut Step) -> Option<Arc<Known>> {
        let known = self.tables.remove(&id)?;
        if self.selection.carries(&known) {
            step.tables.extend(known.info.physical_ids().into_iter().map(|id| (id, None)));
        }
        Some(known)
    }

    fn put(&mut self, known: Known, step: &mut Step) -> Arc<Known> {
        let known = Arc::new(known);
        if self.selection.carries(&known) {
            step.tables
                .extend(known.info.physical_ids().into_iter().map(|id| (id, Some(known.clone()))));
        }
        self.tables.insert(known.info.id, known.clone());
        known
    }
}

impl Known {
    /// Its database's name, and its own.
    pub fn names(&self) -> (&str, &str) {
        (&self.db.db_name.0, &self.info.name.0)
    }

    pub fn describe(&self) -> Result<Table> {
        self.info.describe(self.names().0).map_err(|why| self.unusable(&why))
    }

    /// Whether its rows can go in any order between keys. They cannot if a unique value can pass
    /// from one record key to another.
    pub fn is_divisible(&self) -> bool {
        self.info.unique_indexes().all(|index| index.is_primary && self.info.is_common_handle)
    }

    pub(crate) fn unusable(&self, why: &str) -> Error {
        Error::invalid(format!("cannot use the definition of table {self}: {why}"))
    }

    fn is_table(&self) -> bool {
        self.info.view.is_none() && self.info.sequence.is_none()
    }

    fn create_statement(&self) -> Result<String> {
        sql::create_table(self.names().0, &self.info).map_err(|why| self.unusable(&why))
    }

    fn ddl(&self, action: Action, query: String) -> Result<Ddl> {
        let (db, table) = self.names();
        let remains = self.is_table() && action != Action::DROP_TABLE;
        let result = remains.then(|| self.describe()).transpose()?;
        Ok(Ddl { action, db: db.into(), table: table.into(), other: None, query, result })
    }
}

/// Its qualified name, as SQL.
impl std::fmt::Display for Known {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&sql::qualified(self.names().0, self.names().1))
    }
}

fn database_ddl(action: Action, db: &DbInfo, query: String) -> Ddl {
    Ddl { action, db: db.db_name.0.clone(), query, ..Ddl::default() }
}
