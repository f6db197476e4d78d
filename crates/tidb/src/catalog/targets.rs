//! What the catalog must see to when a feed gives tables other names.

use std::collections::HashMap;

use spanfeed_core::{Error, Result};
use spanfeed_schema::sql::{self, same_name};

use super::Catalog;
use crate::info::DbInfo;

impl Catalog {
    /// Two tables in one would overwrite each other's rows, and each one's DDL would hit both.
    pub fn refuse_shared_targets(&self) -> Result<()> {
        let renames = &self.selection.renames;
        if renames.is_empty() {
            return Ok(());
        }
        let mut taken = HashMap::new();
        for table in self.tables.values().filter(|table| self.selection.mirrors(table)) {
            let (db, name) = renames.names(table.names().0, table.names().1);
            let target = sql::qualified(&db, &name);
            if let Some(other) = taken.insert(target.to_lowercase(), table) {
                return Err(Error::invalid(format!(
                    "sink.dispatchers give both {other} and {table} the name {target}; leave one out \
                     with filter.rules, or put {{schema}} and {{table}} into the target's names"
                )));
            }
        }
        Ok(())
    }

    /// The name of the target's database that can be dropped with `db`, which has left the catalog
    /// with its tables. `None` if that may hold anything else.
    pub(super) fn dropped_target(&self, db: &DbInfo) -> Option<String> {
        let renames = &self.selection.renames;
        let (target, _) = renames.names(&db.db_name.0, "");
        if renames.is_empty() {
            return Some(target);
        }
        let tables = self.tables.values().filter(|table| self.selection.mirrors(table));
        let databases = self.chosen_databases().map(|other| (&*other.db_name.0, ""));
        let mut others = tables.map(|table| table.names()).chain(databases);
        let is_shared = others.any(|(db, table)| same_name(&renames.names(db, table).0, &target));
        (renames.derives_database(&db.db_name.0) && !is_shared).then_some(target)
    }
}
