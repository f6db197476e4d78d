//! One definition of a table, a view or a sequence.

use std::sync::Arc;

use spanfeed_core::{Error, Result};
use spanfeed_schema::{Action, Ddl, TableSchema, sql};

use crate::info::{DbInfo, TableInfo};

#[derive(Clone, Debug, PartialEq)]
pub struct CatalogTable {
    pub(crate) db: Arc<DbInfo>,
    pub(crate) info: TableInfo,
}

impl CatalogTable {
    /// Its database's name, and its own.
    pub fn names(&self) -> (&str, &str) {
        (&self.db.db_name.0, &self.info.name.0)
    }

    pub fn describe(&self) -> Result<TableSchema> {
        self.info.describe(self.names().0).map_err(|why| self.unusable(&why))
    }

    /// Its own id, or those of its partitions.
    pub fn physical_ids(&self) -> Vec<i64> {
        self.info.physical_ids()
    }

    /// An estimate.
    pub fn memory_bytes(&self) -> usize {
        self.info.memory_bytes()
    }

    /// Whether its rows can go in any order between keys. They cannot if a unique value can pass
    /// from one record key to another. Nor can they without a key: a sink then tells repeats by one
    /// position for the whole table.
    pub fn is_divisible(&self) -> bool {
        let mut unique = self.info.indexes().filter(|index| index.is_unique || index.is_primary);
        !self.info.handle_key().is_empty()
            && unique.all(|index| index.is_primary && self.info.is_common_handle)
    }

    /// A temporary table keeps its rows in each session, and never in TiKV.
    pub(crate) fn has_rows(&self) -> bool {
        self.is_table() && self.info.temp_table_type == 0
    }

    pub(super) fn is_table(&self) -> bool {
        self.info.view.is_none() && self.info.sequence.is_none()
    }

    pub(super) fn unusable(&self, why: &str) -> Error {
        Error::invalid(format!("cannot use the definition of table {self}: {why}"))
    }

    /// The action that creates it.
    pub(super) fn creation(&self) -> Action {
        match (&self.info.view, &self.info.sequence) {
            (Some(_), _) => Action::CREATE_VIEW,
            (_, Some(_)) => Action::CREATE_SEQUENCE,
            _ => Action::CREATE_TABLE,
        }
    }

    pub(super) fn ddl(&self, action: Action, query: String) -> Result<Ddl> {
        let (db, table) = self.names();
        let remains = self.is_table() && action != Action::DROP_TABLE;
        let result = remains.then(|| self.describe()).transpose()?;
        Ok(Ddl { action, db: db.into(), table: table.into(), query, result, ..Ddl::default() })
    }
}

/// Its qualified name, as SQL.
impl std::fmt::Display for CatalogTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&sql::qualified(self.names().0, self.names().1))
    }
}
