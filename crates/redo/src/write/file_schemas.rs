//! Which tables the open file has described.

use std::collections::HashMap;
use std::sync::Arc;

use spanfeed_schema::PhysicalTable;

use crate::schema_expiry::SPARE_SCHEMA_BYTES;

#[derive(Default)]
pub(super) struct FileSchemas {
    /// By physical id, each with the size of its record.
    described: HashMap<i64, (Arc<PhysicalTable>, usize)>,
    /// The size of the records of tables that have been dropped. A reader holds them until the file's end.
    dropped_bytes: usize,
}

impl FileSchemas {
    /// The value of the schema record that must precede a row of `table`, if the file lacks it.
    #[inline]
    pub fn describe(&mut self, table: &Arc<PhysicalTable>) -> Option<Vec<u8>> {
        if self.described.get(&table.id).is_some_and(|(present, _)| Arc::ptr_eq(present, table)) {
            return None;
        }
        let json = table.schema.encode();
        self.described.insert(table.id, (table.clone(), json.len()));
        Some(json)
    }

    pub fn drop_table(&mut self, id: i64) {
        if let Some((_, bytes)) = self.described.remove(&id) {
            self.dropped_bytes += bytes;
        }
    }

    /// Whether the file should end, for its reader's sake.
    #[inline]
    pub fn has_too_many_dropped(&self) -> bool {
        self.dropped_bytes >= SPARE_SCHEMA_BYTES
    }
}
