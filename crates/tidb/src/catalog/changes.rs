//! What changed between two definitions, in the form that sinks get.

use std::collections::BTreeSet;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::definition::{Change, Definition, TableDefinition};
use spanfeed_schema::sql;

use super::{Catalog, CatalogTable};
use crate::decode::Fill;
use crate::info::TableInfo;

impl Catalog {
    /// A change that clients saw at `ts`.
    pub(super) fn change(
        &self,
        before: Option<&CatalogTable>,
        after: Option<&CatalogTable>,
        ts: Ts,
    ) -> Result<Change> {
        let table_before = before.filter(|catalog_table| catalog_table.is_table());
        let mut change = Change {
            before: before.map(|catalog_table| self.define(catalog_table)).transpose()?,
            after: after.map(|catalog_table| self.define(catalog_table)).transpose()?,
            schema_before: table_before.map(CatalogTable::describe).transpose()?,
            ..Change::default()
        };
        let (Some(Definition::Table(old)), Some(Definition::Table(new)), Some(before), Some(after)) =
            (&mut change.before, &change.after, before, after)
        else {
            return Ok(change);
        };
        follow_rewritten_columns(old, &before.info, new);
        for added in new.columns.iter().filter(|it| old.column_with_id(it.id).is_none()) {
            let info = after.info.cols.iter().find(|info| info.id == added.id);
            let fill = info.and_then(|it| Fill::of(it, &added.column, &self.selection.zone).ok());
            change.fills.extend(fill.map(|fill| (added.id, fill.text_at(ts))));
        }
        Ok(change)
    }

    /// TiDB keeps the names of other tables as a client typed them, and finds them in any letter
    /// case. MySQL does not, so they are spelled here as they were declared.
    pub(super) fn define(&self, catalog_table: &CatalogTable) -> Result<Definition> {
        let definition = catalog_table.info.define(catalog_table.names().0, &self.selection.zone);
        let mut definition = definition.map_err(|why| catalog_table.unusable(&why))?;
        let spell = |db: &str, table: &str| {
            let (db, table) = self.find(db, table)?.names();
            Some((db.to_owned(), table.to_owned()))
        };
        match &mut definition {
            Definition::View(view) => {
                view.select = sql::respell_tables(&view.select, spell);
                view.needs_tidb = self.needs_tidb(&view.select);
                // Only here can a table be told from an alias and its column.
                let renames = &self.selection.renames;
                if !renames.is_empty() {
                    let rename = |db: &str, table: &str| {
                        spell(db, table).map(|(db, table)| renames.names(&db, &table))
                    };
                    view.select = sql::respell_tables(&view.select, rename);
                }
            }
            Definition::Table(table) => {
                for key in &mut table.foreign_keys {
                    if let Some(parent) = spell(&key.parent_db, &key.parent_table) {
                        (key.parent_db, key.parent_table) = parent;
                    }
                }
            }
            Definition::Database(_) | Definition::Sequence(_) => {}
        }
        Ok(definition)
    }

    fn needs_tidb(&self, select: &str) -> bool {
        let mut waiting = sql::named_tables(select);
        let mut seen = BTreeSet::new();
        while let Some((db, table)) = waiting.pop() {
            let Some(catalog_table) = self.find(&db, &table).filter(|it| seen.insert(it.info.id))
            else {
                continue;
            };
            match &catalog_table.info.view {
                Some(view) => waiting.extend(sql::named_tables(&view.view_select)),
                None if catalog_table.has_rows() => {}
                None => return true,
            }
        }
        false
    }
}

/// TiDB changes a column's type by filling another column, which then takes its place. This gives
/// the old one the id of the new.
fn follow_rewritten_columns(old: &mut TableDefinition, info: &TableInfo, new: &TableDefinition) {
    for gone in old.columns.iter_mut().filter(|it| new.column_with_id(it.id).is_none()) {
        let successor = info.cols.iter().find(|column| {
            let replaced = column.change_state_info.as_ref().map(|it| it.relative_col_offset);
            replaced.and_then(|at| info.cols.get(at)).is_some_and(|it| it.id == gone.id)
        });
        let successor = successor.and_then(|it| new.column_with_id(it.id));
        if let Some(successor) = successor.or_else(|| new.column(&gone.column.name)) {
            gone.id = successor.id;
        }
    }
}
