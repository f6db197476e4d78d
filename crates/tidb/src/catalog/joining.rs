//! Tables that come into a running feed with rows. Each is created, and then copied.

use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::Ddl;
use spanfeed_schema::definition::Occasion;

use super::copy::database_creation;
use super::{Catalog, CatalogTable, SchemaChange};
use crate::Selection;
use crate::info::DbInfo;

impl Catalog {
    /// Goes on under `selection`, which chooses all that the present one does.
    pub fn widen(&mut self, selection: Arc<Selection>, change: &mut SchemaChange) -> Result<()> {
        let earlier = std::mem::replace(&mut self.selection, selection);
        for table in self.replicated().filter(|table| !earlier.carries(table)) {
            let ids = table.info.physical_ids();
            change.tables.extend(ids.into_iter().map(|id| (id, Some(table.clone()))));
        }
        for db in self.chosen_databases().filter(|db| !earlier.chooses_database(&db.db_name.0)) {
            self.join_database(db, change);
        }
        for object in self.objects_in_order().filter(|object| !earlier.mirrors(object)) {
            self.join(object, change)?;
        }
        self.refuse_shared_targets()
    }

    /// For a database that is back, once its tables have been added.
    pub fn join_tables_of(&self, db: i64, change: &mut SchemaChange) -> Result<()> {
        for object in self.objects_in_order().filter(|object| object.db.id == db) {
            self.join(object, change)?;
        }
        self.refuse_shared_targets()
    }

    pub(super) fn join_database(&self, db: &DbInfo, change: &mut SchemaChange) {
        self.push_unless_ignored(database_creation(db), change);
    }

    /// No event filter keeps back the creation of a table, since it also finds rows that are in the way.
    pub(super) fn join(&self, object: &CatalogTable, change: &mut SchemaChange) -> Result<()> {
        let mut ddl = self.creation(object)?;
        if !object.has_rows() {
            self.push_unless_ignored(ddl, change);
            return Ok(());
        }
        ddl.query.push_str(Ddl::COPY_BEGINS);
        ddl.change.get_or_insert_default().occasion = Occasion::Joined;
        change.ddls.push((change.ts, ddl));
        change.copied.extend(object.info.physical_ids());
        Ok(())
    }

    fn push_unless_ignored(&self, ddl: Ddl, change: &mut SchemaChange) {
        if !self.selection.ignores_ddl(&ddl, Ts::ZERO) {
            change.ddls.push((change.ts, ddl));
        }
    }
}
