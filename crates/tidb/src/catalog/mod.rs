//! Every database and table that the source's clients see at one ts, whether or not the feed has
//! chosen it.

mod alter;
mod apply;
mod changes;
mod copy;
mod interner;
mod joining;
mod recopy;
mod rewrite;
mod table;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result, Span, Ts};

use self::interner::intern;
use self::recopy::AlteredTable;
pub use self::rewrite::Rewrite;
pub use self::table::CatalogTable;
use spanfeed_schema::{Ddl, Image, TableSchema, Value, sql};

use crate::decode::Decoder;
use crate::info::{DbInfo, TableInfo, is_visible};
use crate::{Selection, keys};

pub struct Catalog {
    selection: Arc<Selection>,
    dbs: BTreeMap<i64, Arc<DbInfo>>,
    tables: BTreeMap<i64, Arc<CatalogTable>>,
    /// The jobs under way that were seen from their first step, and whether each has been announced.
    jobs: BTreeMap<i64, bool>,
    /// The source is of a release that can move its jobs out of the job table.
    pub has_job_queue: bool,
    compares_bytes: bool,
}

/// What the jobs of one ts mean for a feed.
#[derive(Debug, Default)]
pub struct SchemaChange {
    pub ts: Ts,
    /// What to send, each with its start ts.
    pub ddls: Vec<(Ts, Ddl)>,
    /// In order, the physical tables whose later rows belong to another definition, or to none.
    pub tables: Vec<(i64, Option<Arc<CatalogTable>>)>,
    /// The physical tables whose rows the change stream has not carried, and which must be copied.
    pub copied: BTreeSet<i64>,
    altered: Vec<AlteredTable>,
}

impl SchemaChange {
    /// It changes nothing, and says that no job up to `ts` is still to come.
    pub fn empty(ts: Ts) -> Self {
        Self { ts, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.ddls.is_empty() && self.tables.is_empty()
    }
}

impl Catalog {
    pub fn new(selection: Arc<Selection>) -> Self {
        let (dbs, tables, jobs) = Default::default();
        Self { selection, dbs, tables, jobs, has_job_queue: false, compares_bytes: false }
    }

    /// Takes a pair of [`keys::databases`]. Returns the database's id, unless it is being dropped.
    pub fn add_database(&mut self, key: &[u8], value: &[u8]) -> Result<Option<i64>> {
        let db: DbInfo = serde_json::from_slice(value).map_err(|why| {
            Error::invalid(format!("cannot read the database at key \"{}\": {why}", Readable(key)))
        })?;
        let id = is_visible(db.state).then_some(db.id);
        self.dbs.extend(id.map(|id| (id, db.into())));
        Ok(id)
    }

    /// Takes a pair of [`keys::tables_of`].
    pub fn add_table(
        &mut self,
        db: i64,
        key: &[u8],
        value: &[u8],
        schema_change: &mut SchemaChange,
    ) -> Result<()> {
        let db = self.db(db)?;
        let info: TableInfo = serde_json::from_slice(value).map_err(|why| {
            let loose = serde_json::from_slice::<serde_json::Value>(value).unwrap_or_default();
            let name = sql::qualified(&db.db_name.0, loose["name"]["O"].as_str().unwrap_or("?"));
            let key = Readable(key);
            Error::invalid(format!(
                "cannot read the definition of table {name} at key \"{key}\": {why}"
            ))
        })?;
        if is_visible(info.state) {
            self.put(self.in_database(db.id, info)?, schema_change);
        }
        Ok(())
    }

    /// Whether TiDB's own tables are there, and the job table is not among them, as before 6.2.
    pub fn lacks_job_table(&self) -> bool {
        self.settings().is_some() && !self.tables.contains_key(&keys::JOB_TABLE)
    }

    /// The rows of `mysql.tidb`, where TiDB keeps the settings that it was set up with.
    pub fn settings(&self) -> Option<Span> {
        self.find("mysql", "tidb").map(|catalog_table| keys::records(catalog_table.info.id))
    }

    /// Takes a pair of [`Self::settings`].
    pub fn add_setting(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let Some(catalog_table) = self.find("mysql", "tidb") else { return Ok(()) };
        let mut image = Image::default();
        let decoder =
            Decoder::new(&catalog_table.info, "mysql", catalog_table.info.id, &self.selection.zone);
        let decoded = decoder.and_then(|it| it.decode(key, value, Ts::ZERO, &mut image));
        decoded.map_err(|why| catalog_table.unusable(&why))?;
        if let [Value::Bytes(b"new_collation_enabled"), Value::Bytes(b"False"), ..] =
            Vec::from_iter(image.view().values())[..]
        {
            self.compares_bytes = true;
            for catalog_table in self.tables.values_mut() {
                let info = TableInfo { compares_bytes: true, ..catalog_table.info.clone() };
                *catalog_table = intern(CatalogTable { db: catalog_table.db.clone(), info });
            }
        }
        Ok(())
    }

    /// The tables whose rows the feed carries.
    pub fn replicated(&self) -> impl Iterator<Item = &Arc<CatalogTable>> {
        self.tables.values().filter(|catalog_table| {
            catalog_table.has_rows() && self.selection.carries(catalog_table)
        })
    }

    /// The same as the sink gets them.
    pub fn schemas(&self) -> impl Iterator<Item = Result<Arc<TableSchema>>> {
        self.replicated().map(|table| self.selection.describe(table).map(Arc::new))
    }

    /// The tables that the rules choose, and that `ignore-ineligible-table` leaves out.
    pub fn ineligible(&self) -> impl Iterator<Item = &Arc<CatalogTable>> {
        let is_left_out = |catalog_table: &CatalogTable| {
            self.selection.chooses(catalog_table) && !self.selection.mirrors(catalog_table)
        };
        self.tables.values().filter(move |catalog_table| is_left_out(catalog_table))
    }

    /// The change that leads from nothing to this.
    pub fn initial_change(&self, ts: Ts) -> SchemaChange {
        let ids = |catalog_table: &Arc<CatalogTable>| {
            let catalog_table = catalog_table.clone();
            catalog_table
                .info
                .physical_ids()
                .into_iter()
                .map(move |id| (id, Some(catalog_table.clone())))
        };
        SchemaChange {
            tables: self.replicated().flat_map(ids).collect(),
            ..SchemaChange::empty(ts)
        }
    }

    fn db(&self, id: i64) -> Result<Arc<DbInfo>> {
        let db = self.dbs.get(&id).cloned();
        db.ok_or_else(|| Error::invalid(format!("there is no database with id {id}")))
    }

    fn in_database(&self, db: i64, info: TableInfo) -> Result<CatalogTable> {
        Ok(CatalogTable {
            db: self.db(db)?,
            info: TableInfo { compares_bytes: self.compares_bytes, ..info },
        })
    }

    /// In any letter case, as TiDB does.
    fn find(&self, db: &str, table: &str) -> Option<&Arc<CatalogTable>> {
        self.tables.values().find(|catalog_table| {
            sql::same_name(catalog_table.names().1, table)
                && sql::same_name(catalog_table.names().0, db)
        })
    }

    fn take(&mut self, id: i64, schema_change: &mut SchemaChange) -> Option<Arc<CatalogTable>> {
        let catalog_table = self.tables.remove(&id)?;
        if self.selection.carries(&catalog_table) {
            schema_change
                .tables
                .extend(catalog_table.info.physical_ids().into_iter().map(|id| (id, None)));
        }
        Some(catalog_table)
    }

    fn put(
        &mut self,
        catalog_table: CatalogTable,
        schema_change: &mut SchemaChange,
    ) -> Arc<CatalogTable> {
        let catalog_table = intern(catalog_table);
        if self.selection.carries(&catalog_table) {
            schema_change.tables.extend(
                catalog_table
                    .info
                    .physical_ids()
                    .into_iter()
                    .map(|id| (id, Some(catalog_table.clone()))),
            );
        }
        self.tables.insert(catalog_table.info.id, catalog_table.clone());
        catalog_table
    }
}
