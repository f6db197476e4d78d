//! Tables that a running feed empties and copies again, and the marks of a copy's start and end.

use std::sync::Arc;

use spanfeed_core::Result;
use spanfeed_schema::definition::{Change, Definition, Occasion};
use spanfeed_schema::{Action, Ddl, Zone, sql};

use super::apply::JobApplier;
use super::{Catalog, CatalogTable, SchemaChange};

/// A carried table that a job has changed, as far as that matters to a copy of it.
#[derive(Debug)]
pub(super) struct AlteredTable {
    pub before: Arc<CatalogTable>,
    pub after: Arc<CatalogTable>,
    /// It has rows under record keys that it did not have, or that held other rows.
    pub has_moved_rows: bool,
    /// The physical ids of the table that it has exchanged rows with.
    pub partner_ids: Vec<i64>,
}

impl Catalog {
    /// Empties and copies the table of this name, if the feed carries one.
    pub fn recopy(&self, db: &str, table: &str, change: &mut SchemaChange) -> Result<()> {
        let Some(table) = self.find(db, table) else { return Ok(()) };
        if table.has_rows() && self.selection.carries(table) {
            change.ddls.push((change.ts, table.recopy_ddl(&self.selection.zone)?));
            change.copied.extend(table.info.physical_ids());
        }
        Ok(())
    }
}

impl JobApplier<'_> {
    /// Precedes a DDL that moves rows to new partitions. TiDB 8.5 gives each a new row id there, and so
    /// doubles those that clients have written to both places meanwhile, unless a key forbids it.
    pub(super) fn recopy_if_keyless(
        &mut self,
        before: &CatalogTable,
        after: &CatalogTable,
    ) -> Result<()> {
        if !after.info.handle_key().is_empty() {
            return Ok(());
        }
        self.recopy_partitions(before, after)
    }

    /// Whether a target could not tell which rows one of its partitions has.
    pub(super) fn has_opaque_partitions(&self, table: &CatalogTable) -> Result<bool> {
        let definition = self.catalog.define(table)?;
        Ok(matches!(definition, Definition::Table(table) if table.has_opaque_partitions()))
    }

    /// Precedes a DDL that makes `after` of `before`.
    pub(super) fn recopy_table(
        &mut self,
        before: &CatalogTable,
        after: &CatalogTable,
    ) -> Result<()> {
        let ddl = before.recopy_ddl(&self.catalog.selection.zone)?;
        self.schema_change.ddls.push((self.schema_change.ts, ddl));
        self.schema_change.copied.extend(after.info.physical_ids());
        Ok(())
    }

    /// Empties the partitions that only `before` has, and copies those that only `after` has.
    pub(super) fn recopy_partitions(
        &mut self,
        before: &CatalogTable,
        after: &CatalogTable,
    ) -> Result<()> {
        let old_ids = before.info.physical_ids();
        let new_ids = after.info.physical_ids();
        let ts = self.schema_change.ts;
        let mut change = self.change(Some(before), Some(before))?;
        let layout = match &mut change.after {
            Some(Definition::Table(table)) => table.partitioning.as_mut(),
            _ => None,
        };
        let keeps_some =
            old_ids.iter().any(|id| new_ids.contains(id)) && !self.has_opaque_partitions(before)?;
        let Some(layout) = layout.filter(|_| keeps_some) else {
            return self.recopy_table(before, after);
        };

        let mut names = Vec::new();
        for partition in layout.partitions.iter_mut().filter(|it| !new_ids.contains(&it.id)) {
            // Another id is what says that a partition has been emptied.
            partition.id = -partition.id;
            names.push(partition.name.clone());
        }
        let names = sql::names(&names);
        let query = format!("ALTER TABLE {before} TRUNCATE PARTITION {names}{}", Ddl::COPY_BEGINS);
        let change = Some(Change { occasion: Occasion::PartitionRecopy, ..change }.into());
        let ddl = Ddl { change, ..before.ddl(Action::TRUNCATE_PARTITION, query)? };
        self.schema_change.ddls.push((ts, ddl));
        self.schema_change.copied.extend(new_ids.into_iter().filter(|id| !old_ids.contains(id)));
        Ok(())
    }
}

impl SchemaChange {
    /// Begins the copy of a table again where this change would spoil it. A copy goes by record keys, and
    /// the rows that come with a DDL may be ones that it has yet to reach.
    pub fn restart_copies(&mut self, is_uncopied: impl Fn(i64) -> bool, zone: &Zone) -> Result<()> {
        let is_partial = |ids: &[i64]| ids.iter().any(|&id| is_uncopied(id));
        for altered in std::mem::take(&mut self.altered) {
            let AlteredTable { before, after, has_moved_rows, partner_ids } = altered;
            if !is_partial(&before.info.physical_ids()) && !is_partial(&partner_ids) {
                continue;
            }
            let has_converted_rows = self.take_converted_rows(&after);
            let ids = after.info.physical_ids();
            // If no rows are left to copy, consumers must still hear of an end.
            if has_moved_rows || has_converted_rows || !is_partial(&ids) {
                self.ddls.insert(0, (self.ts, before.recopy_ddl(zone)?));
                self.copied.extend(ids);
            }
        }
        Ok(())
    }

    /// Returns whether there were any.
    fn take_converted_rows(&mut self, table: &CatalogTable) -> bool {
        let ddls = self.ddls.iter_mut().map(|(_, ddl)| ddl);
        let mut of_table = ddls.filter(|ddl| (&*ddl.db, &*ddl.table) == table.names());
        of_table.any(|ddl| ddl.change.as_mut().is_some_and(|it| it.converted_rows.take().is_some()))
    }
}

impl CatalogTable {
    /// A statement that changes nothing, for the formats that carry DDL.
    pub fn copy_end_ddl(&self) -> Result<Ddl> {
        let ddl =
            self.ddl(Action::TABLE_COMMENT, format!("ALTER TABLE {self}{}", Ddl::COPY_ENDS))?;
        let change = Change { occasion: Occasion::CopyEnd, ..Change::default() };
        Ok(Ddl { change: Some(change.into()), ..ddl })
    }

    pub(super) fn recopy_ddl(&self, zone: &Zone) -> Result<Ddl> {
        let ddl =
            self.ddl(Action::TRUNCATE_TABLE, format!("TRUNCATE TABLE {self}{}", Ddl::COPY_BEGINS))?;
        let after = self.info.define(self.names().0, zone).map_err(|why| self.unusable(&why))?;
        let change = Change { after: Some(after), occasion: Occasion::Recopy, ..Change::default() };
        Ok(Ddl { change: Some(change.into()), ..ddl })
    }
}
