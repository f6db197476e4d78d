//! Tables that a running feed empties and copies again, and the marks of a copy's start and end.

use std::sync::Arc;

use spanfeed_core::Result;
use spanfeed_schema::definition::{Change, Occasion};
use spanfeed_schema::{Action, Ddl, Zone};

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
