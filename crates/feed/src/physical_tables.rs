//! Where the rows of a feed's tables lie.

use std::sync::Arc;

use spanfeed_core::Ts;
use spanfeed_tidb::{Catalog, CatalogTable};

/// Each table whose rows the feed carries, with its own id or those of its partitions, in order. The
/// first id stands for the table in what a feed records of its checks.
pub fn physical_tables(catalog: &Catalog) -> Vec<(Arc<CatalogTable>, Vec<i64>)> {
    let mut tables: Vec<(Arc<CatalogTable>, Vec<i64>)> = Vec::new();
    for (id, table) in catalog.initial_change(Ts::ZERO).tables {
        let Some(table) = table else { continue };
        // The partitions of a table follow one another.
        match tables.last_mut() {
            Some((last, ids)) if Arc::ptr_eq(last, &table) => ids.push(id),
            _ => tables.push((table, vec![id])),
        }
    }
    for (_, ids) in &mut tables {
        ids.sort_unstable();
    }
    tables
}
