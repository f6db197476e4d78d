//! One copy of each definition for the whole process, however many catalogs have it.
//!
//! Spans stand at different timestamps and choose different tables, so each must know for itself
//! which definitions are in force. The definitions are nearly all of a catalog's size.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::CatalogTable;

const PRUNE_AT_MIN: usize = 1024;

static DEFINITIONS: Mutex<Interner> = Mutex::new(Interner::new());

struct Interner {
    /// The versions of each table, by its id.
    tables: BTreeMap<i64, Vec<Weak<CatalogTable>>>,
    /// The number of tables at which those that no catalog has any more are forgotten.
    prune_at: usize,
}

/// An equal definition if some catalog has one, and otherwise this one.
pub(super) fn intern(catalog_table: CatalogTable) -> Arc<CatalogTable> {
    DEFINITIONS.lock().expect("no panic under this lock").intern(catalog_table)
}

impl Interner {
    const fn new() -> Self {
        Self { tables: BTreeMap::new(), prune_at: PRUNE_AT_MIN }
    }

    fn intern(&mut self, catalog_table: CatalogTable) -> Arc<CatalogTable> {
        if self.tables.len() >= self.prune_at {
            self.tables.retain(|_, versions| versions.iter().any(is_in_use));
            self.prune_at = PRUNE_AT_MIN.max(2 * self.tables.len());
        }
        let versions = self.tables.entry(catalog_table.info.id).or_default();
        versions.retain(is_in_use);
        if let Some(equal) =
            versions.iter().filter_map(Weak::upgrade).find(|it| **it == catalog_table)
        {
            return equal;
        }
        let catalog_table = Arc::new(catalog_table);
        versions.push(Arc::downgrade(&catalog_table));
        catalog_table
    }
}

fn is_in_use(version: &Weak<CatalogTable>) -> bool {
    version.strong_count() > 0
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Ts;

    use super::*;
    use crate::info::TableInfo;
    use crate::{Catalog, SchemaChange, Selection, SelectionConfig};

    fn load(db: &str, comment: &str) -> Arc<CatalogTable> {
        let config = SelectionConfig::default();
        let mut catalog = Catalog::new(Selection::new(&config).unwrap().into());
        let db = format!(r#"{{"id": 1, "db_name": "{db}"}}"#);
        let table = format!(r#"{{"id": 2, "name": "t", "comment": "{comment}"}}"#);
        catalog.add_database(b"", db.as_bytes()).unwrap();
        catalog.add_table(1, b"", table.as_bytes(), &mut SchemaChange::default()).unwrap();
        catalog.initial_change(Ts::ZERO).tables.remove(0).1.unwrap()
    }

    #[test]
    fn catalogs_share_a_definition_only_if_it_is_equal_in_everything() {
        let first = load("d", "old");
        assert!(Arc::ptr_eq(&first, &load("d", "old")));
        assert_eq!(load("d", "new").info.comment, "new");
        assert_eq!(load("e", "old").names(), ("e", "t"));
    }

    #[test]
    fn tables_that_no_catalog_has_are_forgotten() {
        let mut interner = Interner::new();
        let table = |id| CatalogTable {
            db: Arc::default(),
            info: TableInfo { id, ..TableInfo::default() },
        };
        let kept = interner.intern(table(0));
        for id in 1..10 * PRUNE_AT_MIN as i64 {
            interner.intern(table(id));
        }
        assert!(interner.tables.len() <= PRUNE_AT_MIN);
        assert!(Arc::ptr_eq(&kept, &interner.intern(table(0))));
    }
}
